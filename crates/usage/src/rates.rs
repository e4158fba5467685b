//! What each second adds to each tenant's usage.

use std::collections::BTreeMap;

use sublet_api::{Amounts, Price, UsageKey, UsageRow, UsageSettings, WorkloadClass};
use sublet_gpu::{Card, Gpus};
use sublet_planner::Holdings;

use crate::record::Rows;

/// By tenant.
pub type Rates = BTreeMap<String, Vec<UsageRow>>;

/// In characters. An identity provider may put anything there.
const LONGEST_USER: usize = 256;

pub fn rates(holdings: &Holdings, settings: &UsageSettings) -> Rates {
    // Summed exactly first, so that the same holdings always give the same rates.
    let mut sums: BTreeMap<_, [Gpus; 3]> = BTreeMap::new();
    for holding in &holdings.pods {
        let (Some(tenant), pod) = (holding.tenant, holding.pod) else { continue };
        let labels: Vec<_> = settings.labels.iter().filter_map(|key| pod.labels.get_key_value(key)).collect();
        let key = (tenant, holding.pool, holding.model.as_str(), pod.demand.class, pod.submitter.as_str(), labels);
        let [own, borrowed, _] = sums.entry(key).or_default();
        *own += holding.gpus.saturating_sub(holding.borrowed);
        *borrowed += holding.borrowed;
    }
    for &(tenant, pool, gpus) in &holdings.unused {
        sums.entry((tenant, pool, "", None, "", Vec::new())).or_default()[2] += gpus;
    }
    let mut rates: BTreeMap<&str, Rows> = BTreeMap::new();
    for ((tenant, pool, model, class, user, labels), gpus) in sums {
        let [own, borrowed, unused] = gpus.map(Gpus::as_f64);
        let price = settings.prices.iter().find(|price| applies(price, pool, model, class));
        let hourly = price.map_or(0.0, |price| {
            own * price.gpu_hour
                + borrowed * price.borrowed_gpu_hour.unwrap_or(price.gpu_hour)
                + unused * price.unused_gpu_hour.unwrap_or(0.0)
        });
        let key = UsageKey {
            pool: pool.into(),
            model: model.into(),
            class: class.map_or("", WorkloadClass::name).into(),
            user: user.chars().take(LONGEST_USER).collect(),
            labels: labels.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            currency: price.map_or("", |_| settings.currency.as_deref().unwrap_or("USD")).into(),
        };
        rates.entry(tenant).or_default().add(&key, Amounts { own, borrowed, unused, cost: hourly / 3600.0 }, 1.0);
    }
    rates.into_iter().map(|(tenant, rows)| (tenant.into(), rows.into())).collect()
}

fn applies(price: &Price, pool: &str, model: &str, class: Option<WorkloadClass>) -> bool {
    price.pool.as_ref().is_none_or(|only| only == pool)
        && price.class.is_none_or(|only| Some(only) == class)
        && price.model.as_ref().is_none_or(|only| Card { product: model.into(), ..Card::default() }.is_model(only))
}

//! Reads usage records.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sublet_api::{Tenant, UsageRecord, UsageRecordSpec};
use sublet_runtime::{explain, for_each_listed, refusal_code};
use sublet_usage::{Query, Report, Stored};

use crate::member_access::visit;

const CONCURRENCY: usize = 16;

/// Reports on the tenants named, which a member's rights allow for their own, or else on all that there have been.
pub async fn report(client: &Client, tenants: Option<&[String]>, query: &Query) -> Result<Report> {
    Ok(query.report(stored(client, tenants, query).await?, Timestamp::now()))
}

/// Reads what a report is made from.
pub async fn stored(client: &Client, tenants: Option<&[String]>, query: &Query) -> Result<Stored> {
    let (api, now) = (Api::<UsageRecord>::all(client.clone()), Timestamp::now());
    let months = query.months(now);
    let meter = get(&api, [UsageRecord::METER.into()]).await?.pop().unwrap_or_default();
    let (current, months) = match tenants {
        Some(tenants) => {
            let of_months =
                tenants.iter().flat_map(|tenant| months.iter().map(|first| UsageRecord::month_name(tenant, *first)));
            let of_months: Vec<_> = of_months.collect();
            let current: Vec<_> = tenants.iter().map(|tenant| UsageRecord::current_name(tenant)).collect();
            (get(&api, current).await?, get(&api, of_months).await?)
        }
        None => {
            let periods: Vec<_> = months.into_iter().map(UsageRecord::period).collect();
            (list(&api, UsageRecord::CURRENT).await?, list(&api, &periods.join(",")).await?)
        }
    };
    Ok(Stored { watermark: meter.through, labels: meter.settings.unwrap_or_default().labels, current, months })
}

/// Each tenant that the client's user may bill, with its parent. For an admin that includes the deleted ones.
pub async fn family_tree(client: &Client, own: Option<&[String]>) -> Result<BTreeMap<String, Option<String>>> {
    let (api, mut parents) = (Api::<Tenant>::all(client.clone()), BTreeMap::new());
    if own.is_none() {
        let current = list(&Api::all(client.clone()), UsageRecord::CURRENT).await?;
        parents.extend(current.into_iter().map(|record| (record.tenant, record.parent)));
    }
    let mut note = |tenant: Tenant| {
        parents.insert(tenant.name_any(), tenant.in_force().unwrap_or(&tenant.spec).parent.clone());
    };
    match own {
        None => for_each_listed(&api, ListParams::default(), note).await.map_err(unreadable)?,
        Some(names) => {
            for name in names {
                api.get_opt(name).await.map_err(unreadable)?.map(&mut note);
            }
        }
    }
    Ok(parents)
}

/// What each member cluster holds of these tenants, or why it cannot be read, by the cluster's name.
pub async fn in_members(
    client: &Client,
    tenants: Option<&[String]>,
    query: &Query,
) -> Result<Vec<(String, Result<Stored>)>> {
    let (api, mut visits) = (Api::<Tenant>::all(client.clone()), Vec::new());
    let mut note = |tenant: Tenant| {
        let (name, Some(status)) = (tenant.name_any(), &tenant.status) else { return };
        let namespace = tenant.in_force().and_then(|spec| spec.namespaces_of(&name).into_iter().next());
        // Another has never been there, and the name may be one of the member's own.
        let held = status.clusters.iter().filter(|standing| standing.limit.is_some());
        visits.extend(held.filter_map(|standing| Some((standing.name.clone(), name.clone(), namespace.clone()?))));
    };
    match tenants {
        None => for_each_listed(&api, ListParams::default(), note).await.map_err(unreadable)?,
        Some(names) => {
            for name in names {
                api.get_opt(name).await.map_err(unreadable)?.map(&mut note);
            }
        }
    }
    let read = |(cluster, tenant, namespace): (String, String, String)| async move {
        let read = async { stored(&visit(client, &namespace, &cluster).await?, Some(&[tenant]), query).await };
        let read = read.await;
        (cluster, read)
    };
    Ok(stream::iter(visits).map(read).buffered(CONCURRENCY).collect().await)
}

async fn get(api: &Api<UsageRecord>, names: impl IntoIterator<Item = String>) -> Result<Vec<UsageRecordSpec>> {
    let mut found = Vec::new();
    for name in names {
        found.extend(api.get_opt(&name).await.map_err(unreadable)?);
    }
    found.into_iter().map(understood).collect()
}

async fn list(api: &Api<UsageRecord>, periods: &str) -> Result<Vec<UsageRecordSpec>> {
    let (mut found, which) =
        (Vec::new(), ListParams::default().labels(&format!("{} in ({periods})", UsageRecord::PERIOD)));
    for_each_listed(api, which, |record| found.push(record)).await.map_err(unreadable)?;
    found.into_iter().map(understood).collect()
}

pub fn understood(record: UsageRecord) -> Result<UsageRecordSpec> {
    let (name, format) = (record.name_any(), record.spec.format);
    ensure!(format == UsageRecord::FORMAT, "the UsageRecord {name} has format {format}; use the Sublet that wrote it");
    Ok(record.spec)
}

fn unreadable(error: kube::Error) -> anyhow::Error {
    match refusal_code(&error) {
        Some(404) => anyhow!("there are no usage records, since Sublet is not installed in this cluster"),
        _ => anyhow!("cannot read the usage records: {}", explain(&error)),
    }
}

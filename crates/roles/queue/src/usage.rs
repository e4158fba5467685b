//! Writes each Tenant's `status.usage`, at a limited rate and off the path of releases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::{HourBudget, PoolUsage, Shortage, Tenant, Usage, WaitReason, WaitingPod, Wall};
use sublet_cluster::views::bookings;
use sublet_cluster::{Pod, Snapshot};
use sublet_planner::Plan;
use sublet_runtime::{Cache, explain};
use sublet_usage::hour_budget;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::budgets::{Warning, warning};
use crate::caches::CachedTenant;
use crate::events::announce;
use crate::{in_time, now};

/// A Tenant's status is dear to write and has many watchers, so the more have changed, the longer the pause.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const NEXT_PODS: usize = 5;

type Report = BTreeMap<String, Usage>;

pub(crate) struct Reporter {
    latest: watch::Sender<Report>,
    _task: AbortOnDropHandle<()>,
}

impl Reporter {
    pub(crate) fn start(client: &Client, tenants: &Arc<Cache<CachedTenant>>) -> Self {
        let (latest, reports) = watch::channel(Report::new());
        let task = tokio::spawn(write(client.clone(), tenants.clone(), reports));
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn report(&self, plan: &Plan, snapshot: &Snapshot) {
        let mut bookings = bookings(snapshot, now());
        let describe = |(pod, wait): &(&Pod, Arc<WaitReason>)| WaitingPod {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            reason: wait.code().into(),
            message: sublet_api::clip(&wait.to_string()).into(),
        };
        let report = plan.usage.iter().map(|(&tenant, usage)| {
            let waiting = plan.waiting.get(tenant).map_or(&[][..], Vec::as_slice);
            let usage = Usage {
                guaranteed: usage.guaranteed,
                gpus: usage.held.rounded(),
                borrowed: usage.borrowed.rounded(),
                lent: usage.lent.rounded(),
                over_limit: usage.over_limit.rounded(),
                kept: usage.kept.rounded(),
                waiting_gpus: usage.waiting.rounded(),
                waiting_pods: waiting.len().try_into().unwrap_or(u32::MAX),
                next: waiting.iter().take(NEXT_PODS).map(describe).collect(),
                pools: usage.pools.iter().map(in_pool).collect(),
                reservations: bookings.remove(tenant).unwrap_or_default(),
                budgets: budgets(snapshot, tenant),
            };
            (tenant.to_owned(), usage)
        });
        self.latest.send_replace(report.collect());
    }
}

fn budgets(snapshot: &Snapshot, tenant: &str) -> Vec<HourBudget> {
    let of_one = |name: &str| {
        let (gpus, used) = (&snapshot.tenants.get(name)?.gpus, *snapshot.hours_used.get(name)?);
        Some(hour_budget(name, gpus.hours_per_month?, used, gpus.when_spent.unwrap_or_default()))
    };
    snapshot.lineage(tenant).into_iter().filter_map(of_one).collect()
}

fn in_pool(usage: &sublet_planner::PoolUsage) -> PoolUsage {
    PoolUsage {
        name: usage.name.clone(),
        guaranteed: usage.guaranteed,
        gpus: usage.held.rounded(),
        borrowed: usage.borrowed.rounded(),
        lent: usage.lent.rounded(),
        largest_block: usage.largest_block,
        shortage: usage.shortage.as_ref().map(|it| Shortage {
            reason: it.code().into(),
            message: it.to_string(),
            fix: it.fix().into(),
        }),
        free: usage.free.map(|(all, _)| all.rounded()),
        largest_on_one_node: usage.free.map(|(_, most)| most.rounded()),
    }
}

async fn write(client: Client, tenants: Arc<Cache<CachedTenant>>, mut reports: watch::Receiver<Report>) {
    let api = Api::<Tenant>::all(client.clone());
    while reports.changed().await.is_ok() {
        let mut stale = reports.borrow_and_update().clone();
        {
            let cached = tenants.read();
            stale.retain(|name, usage| cached.get(&(String::new(), name.clone())).is_some_and(|t| t.usage != *usage));
        }
        for (name, usage) in &stale {
            warn_of_budgets(&client, &tenants, name, usage).await;
            let patch = Patch::Merge(json!({"status": {"usage": usage}}));
            if let Err(error) = in_time(api.patch_status(name, &PatchParams::default(), &patch)).await {
                tracing::warn!(tenant = name, error = explain(&error), "cannot write usage");
                reports.mark_changed();
            }
        }
        if !stale.is_empty() {
            tokio::time::sleep(PAUSE_FOR_EACH.mul_f64(stale.len() as f64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

/// This comes before the status is written, which is the record of what members have been told.
async fn warn_of_budgets(client: &Client, tenants: &Cache<CachedTenant>, name: &str, usage: &Usage) {
    let (spec, warnings) = {
        let all = tenants.read();
        let find = |name: &str| all.get(&(String::new(), name.to_owned()));
        let Some(tenant) = find(name) else { return };
        let is_enforced =
            |it: &&HourBudget| find(&it.tenant).is_some_and(|holder| holder.spec.rules.enforces(Wall::Gpus));
        let budgets = usage.budgets.iter().filter(is_enforced);
        let warnings = budgets.filter_map(|budget| warning(&tenant.usage.budgets, budget, Timestamp::now()));
        (tenant.spec.clone(), Vec::from_iter(warnings))
    };
    for Warning { id, reason, message } in warnings {
        announce(client, &spec, &id, reason, &message).await;
    }
}

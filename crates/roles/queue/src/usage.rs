//! Writes each Tenant's `status.usage`, at a limited rate and off the path of releases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::{PoolUsage, Shortage, Tenant, Usage, WaitReason, WaitingPod};
use sublet_cluster::Pod;
use sublet_planner::Plan;
use sublet_runtime::{Cache, explain};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::caches::CachedTenant;
use crate::in_time;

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
        let task = tokio::spawn(write(Api::all(client.clone()), tenants.clone(), reports));
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn report(&self, plan: &Plan) {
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
                ..Usage::default()
            };
            (tenant.to_owned(), usage)
        });
        self.latest.send_replace(report.collect());
    }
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

async fn write(api: Api<Tenant>, tenants: Arc<Cache<CachedTenant>>, mut reports: watch::Receiver<Report>) {
    while reports.changed().await.is_ok() {
        let mut stale = reports.borrow_and_update().clone();
        {
            let cached = tenants.read();
            stale.retain(|name, usage| cached.get(&(String::new(), name.clone())).is_some_and(|t| t.usage != *usage));
        }
        for (name, usage) in &stale {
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

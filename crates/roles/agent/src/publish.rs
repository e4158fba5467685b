//! Writes the report when it has really changed, and renews the Lease that says it is still current.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use sublet_api::{GpuNode, GpuNodeSpec, names};
use sublet_gpu::Quantity;
use sublet_runtime::{Cache, Watches, expiry, own_leases};
use tokio::time::Instant;

use crate::Options;

const FIELD_MANAGER: &str = "sublet-agent";
/// In intervals between readings.
const RENEW_AFTER: u32 = 3;
const LEASE_LASTS: u32 = 9;
/// A smaller change in utilization, in percentage points, is not worth a write.
const UTILIZATION_STEP: u32 = 20;

pub(crate) struct Publisher {
    reports: Api<GpuNode>,
    leases: Api<Lease>,
    /// What is compared with, so that a report that someone has deleted or edited is written again.
    stored: Cache<GpuNodeSpec>,
    node: String,
    interval: Duration,
    next_renewal: Instant,
}

impl Publisher {
    pub(crate) async fn open(client: &Client, watches: &Watches, options: &Options) -> Self {
        let own = Config::default().fields(&format!("metadata.name={}", options.node));
        let spec = |report: DeserializeGuard<GpuNode>| Some(report.0.ok()?.spec);
        let stored = watches.cache(Api::all(client.clone()), own, spec);
        stored.synced().await;
        Self {
            reports: Api::all(client.clone()),
            leases: own_leases(client),
            stored,
            node: options.node.clone(),
            interval: options.interval,
            next_renewal: Instant::now(),
        }
    }

    /// The report that an earlier agent left, if that was still at work a moment ago.
    pub(crate) async fn recent(&self) -> Option<GpuNodeSpec> {
        let lease = self.leases.get(&self.lease_name()).await.ok()?;
        self.stored.get(&self.node).filter(|_| expiry(&lease) > Some(Timestamp::now()))
    }

    pub(crate) async fn publish(&mut self, report: GpuNodeSpec, node_uid: &str) -> kube::Result<()> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        if self.stored.get(&self.node).is_none_or(|stored| differs(&report, &stored)) {
            self.reports
                .patch(&self.node, &params, &self.owned::<GpuNode>(&self.node, node_uid, json!(report)))
                .await?;
        }
        if self.next_renewal <= Instant::now() {
            let (name, seconds) = (self.lease_name(), (self.interval * LEASE_LASTS).as_secs().max(1));
            let spec = json!({"holderIdentity": self.node, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())});
            self.leases.patch(&name, &params, &self.owned::<Lease>(&name, node_uid, spec)).await?;
            self.next_renewal = Instant::now() + self.interval * RENEW_AFTER - self.interval / 2;
        }
        Ok(())
    }

    fn lease_name(&self) -> String {
        format!("{}{}", names::AGENT_LEASE_PREFIX, self.node)
    }

    /// It goes when the node does.
    fn owned<K: Resource<DynamicType = ()>>(&self, name: &str, node_uid: &str, spec: Value) -> Patch<Value> {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node_uid});
        let metadata = json!({"name": name, "ownerReferences": [owner]});
        Patch::Apply(
            json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": spec}),
        )
    }
}

/// Measurements that are close count as the same.
fn differs(new: &GpuNodeSpec, old: &GpuNodeSpec) -> bool {
    let snap = |new: &mut Quantity, old: Quantity| {
        if new.saturating_sub(old).max(old.saturating_sub(*new)) < GpuNode::PRECISION {
            *new = old;
        }
    };
    let mut new = new.clone();
    for (new, old) in new.devices.iter_mut().zip(&old.devices) {
        snap(&mut new.used_memory, old.used_memory);
        snap(&mut new.free_memory, old.free_memory);
        snap(&mut new.other_memory, old.other_memory);
        for (new, old) in new.pods.iter_mut().zip(&old.pods) {
            snap(&mut new.used_memory, old.used_memory);
            // A pod that the queue may not evict stays above for ever.
            if new.over_seconds.abs_diff(old.over_seconds) <= old.over_seconds / 8 {
                new.over_seconds = old.over_seconds;
            }
        }
        // A card that has come to rest reads 0, however slowly it got there.
        if new
            .utilization
            .zip(old.utilization)
            .is_some_and(|(new, old)| new > 0 && new.abs_diff(old) < UTILIZATION_STEP)
        {
            new.utilization = old.utilization;
        }
    }
    new != *old
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_change_is_written() {
        let report = |device: Value| serde_json::from_value::<GpuNodeSpec>(json!({"devices": [device]})).unwrap();
        let old = report(json!({"usedMemory": "1000Mi", "utilization": 10}));
        for (device, expected) in [
            (json!({"usedMemory": "1255Mi", "utilization": 29}), false),
            (json!({"usedMemory": "744Mi", "utilization": 10}), true),
            (json!({"usedMemory": "1000Mi", "utilization": 30}), true),
            (json!({"usedMemory": "1000Mi", "utilization": 0}), true),
            (json!({"usedMemory": "1000Mi", "utilization": 10, "fault": "lost"}), true),
            (json!({"usedMemory": "1000Mi", "utilization": 10, "pods": [{"slots": 1}]}), true),
        ] {
            assert_eq!(differs(&report(device.clone()), &old), expected, "{device}");
        }
    }
}

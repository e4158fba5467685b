//! Writes `status.offer` on each hub's share, which is all that the hub sees of this cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::fleet::{self, ClusterStatus, Offer, SharedTenant};
use sublet_api::{Tenant, TenantStatus};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::offer;
use sublet_runtime::{Watches, explain};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::caches::Latest;
use crate::{in_time, now};

const PAUSE: Duration = Duration::from_secs(1);

/// Never returns while the queue runs.
pub(crate) async fn run(client: Client, mut latest: Latest) {
    let (watches, api) = (Watches::default(), Api::<Tenant>::all(client.clone()));
    let tenants = watches.custom(&client, |tenant: Tenant| tenant.spec.share.is_some().then(|| Arc::new(tenant)));
    tenants.synced().await;
    loop {
        let (started, snapshot) = (Instant::now(), latest.borrow_and_update().clone());
        let tenants: Vec<_> = tenants.read().values().cloned().collect();
        let (mut has_written, mut has_failed) = (false, false);
        for (share, snapshot) in tenants.iter().filter_map(|tenant| Some((tenant, snapshot.as_ref()?))) {
            let name = share.name_any();
            let Some(spec) = share.in_force().filter(|spec| spec.within_share(&name).is_none()) else { continue };
            let offer = block_in_place(|| offer(&ClusterState::new(&snapshot.cluster, now()), &name, spec));
            let offer = Offer { tenants: tenants_in(&name, &tenants), ..offer };
            if share.status.as_ref().and_then(|status| status.offer.as_ref()) == Some(&offer) {
                continue;
            }
            let operations = json!([{"op": "add", "path": "/status/offer", "value": offer}]);
            let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap_or_default());
            if let Err(error) = in_time(api.patch_status(&name, &PatchParams::default(), &patch)).await {
                tracing::warn!(share = name, error = explain(&error), "cannot write the offer");
                has_failed = true;
            }
            has_written = true;
        }
        sleep((started.elapsed() * 5).max(if has_written { PAUSE } else { Duration::ZERO })).await;
        tokio::select! {
            () = watches.changed() => {}
            Ok(()) = latest.changed(), if !tenants.is_empty() => {}
            () = async {}, if has_failed => {}
        }
    }
}

fn tenants_in(share: &str, all: &[Arc<Tenant>]) -> BTreeMap<String, SharedTenant> {
    let of_share = all.iter().filter(|tenant| tenant.spec.within_share(&tenant.name_any()) == Some(share));
    of_share.map(|tenant| (tenant.name_any(), describe(tenant))).collect()
}

fn describe(tenant: &Tenant) -> SharedTenant {
    let (status, spec) = (tenant.status.clone().unwrap_or_default(), tenant.in_force());
    let ready = status.condition(TenantStatus::READY).filter(|it| it.observed_generation == tenant.metadata.generation);
    let is_ready = ready.is_some_and(|ready| ready.status == "True");
    let telling = status.condition(TenantStatus::NARROWED).filter(|_| is_ready).or(ready);
    SharedTenant {
        stamp: ready.and(tenant.annotations().get(fleet::STAMP)).cloned().unwrap_or_default(),
        namespaces: spec.and_then(|spec| spec.namespaces.clone()).unwrap_or_default(),
        standing: ClusterStatus {
            ready: is_ready,
            reason: telling.map(|it| it.reason.clone()).unwrap_or_default(),
            message: telling.map(|it| it.message.clone()).unwrap_or_default(),
            guaranteed: spec.map_or(0, |spec| spec.gpus.guaranteed_in_all()),
            limit: spec.and_then(|spec| spec.gpus.limit),
            gpus: status.usage.gpus,
            waiting_gpus: status.usage.waiting_gpus,
            ..ClusterStatus::default()
        },
    }
}

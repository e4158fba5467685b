//! Keeps the hub's tenants in a member.

mod wanted;

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::DeleteParams;
use serde_json::json;
use sublet_api::fleet::ClusterReason;
use sublet_api::{GpuAccount, Kind, Tenant, TenantSpec, TenantStatus, fleet};
use sublet_runtime::{RawApi, explain, is_refusal, refusal_code};
use tokio::time::Instant;

pub(crate) use self::wanted::{Refusal, Tenants, stamp_of, standing};
use crate::link::Link;
use crate::share::{self, ShareStatus};
use crate::{Fleet, MANAGER};

/// How long a write is given to show in the offer, and a refused one rests.
const RETRY: Duration = Duration::from_secs(10);

/// The admission policy `sublet-hubs` refuses with this code.
const NAME_TAKEN: &str = "[name-taken]";

/// The stamp of a tenant that keeps its guarantee for a while.
const RETIRING: &str = "retiring";

/// Without what changes all the time. `None` for a tenant that has nothing to do with the fleet.
pub(crate) fn essentials(tenant: Tenant) -> Option<Tenant> {
    let TenantStatus { in_force, observed_generation, clusters, .. } = tenant.status?;
    let is_in_fleet = in_force.as_ref().is_some_and(|spec| !spec.clusters.is_empty()) || !clusters.is_empty();
    let status = Some(TenantStatus { in_force, observed_generation, clusters, ..TenantStatus::default() });
    is_in_fleet
        .then(|| Tenant { status, ..Tenant::new(&tenant.metadata.name.unwrap_or_default(), TenantSpec::default()) })
}

#[derive(Default)]
pub(crate) struct Upkeep {
    /// The last write for each tenant: a stamp, which is empty for a deletion, and when.
    tried: BTreeMap<String, (String, Instant)>,
    /// Since when each tenant that the member still has is no longer wanted there.
    unwanted: BTreeMap<String, Instant>,
}

impl Upkeep {
    pub(crate) async fn run(&mut self, fleet: &Fleet, link: &Link, share: &ShareStatus) {
        let Some(cluster) = fleet.clusters.get(&link.cluster) else { return };
        let tenants = Tenants(fleet.all_tenants());
        let mut wanted = tenants.for_member(&cluster, &link.share_name);
        self.tried.retain(|_, (_, at)| at.elapsed() < RETRY);
        link.refusals().retain(|name, _| wanted.contains_key(name));

        let (retired, findings) = (wanted::retired(&link.share_name), link.findings().clone());
        self.unwanted.retain(|name, _| !wanted.contains_key(name) && share.offer.tenants.contains_key(name));
        for (name, there) in &share.offer.tenants {
            if wanted.contains_key(name) {
                continue;
            }
            let since = self.unwanted.entry(name.clone()).or_insert_with(Instant::now);
            let is_protected = since.elapsed().as_secs() < GpuAccount::PROTECTED_SECONDS.into();
            if is_protected && there.standing.gpus > 0.0 && there.stamp != stamp_of(&retired) {
                if there.stamp != RETIRING && self.is_due(name, RETIRING) {
                    begin_to_retire(fleet, link, share, name).await;
                }
                continue;
            }
            // Once it is gone, the hub can no longer see its namespaces.
            let is_empty = there
                .namespaces
                .iter()
                .all(|it| findings.get(it).is_some_and(|found| !found.is_busy) && link.syncer.has_nothing_in(it));
            if there.stamp != stamp_of(&retired) || there.standing.gpus > 0.0 || !is_empty {
                wanted.insert(name.clone(), retired.clone());
            } else if self.is_due(name, "") {
                log(link, name, tenants_in(link).delete(name, &DeleteParams::default()).await);
            }
        }
        for (name, spec) in wanted {
            let stamp = stamp_of(&spec);
            if share.offer.tenants.get(&name).is_none_or(|there| there.stamp != stamp) && self.is_due(&name, &stamp) {
                apply(fleet, link, share, &name, spec, stamp).await;
            }
        }
    }

    fn is_due(&mut self, name: &str, stamp: &str) -> bool {
        let is_due = self.tried.get(name).is_none_or(|(tried, _)| tried != stamp);
        if is_due {
            self.tried.insert(name.into(), (stamp.into(), Instant::now()));
        }
        is_due
    }
}

async fn begin_to_retire(fleet: &Fleet, link: &Link, share: &ShareStatus, name: &str) {
    let there = tenants_in(link).get(name).await;
    match there.and_then(|mut there| serde_json::from_value(there["spec"].take()).map_err(kube::Error::SerdeError)) {
        Ok(spec) => apply(fleet, link, share, name, wanted::retiring(spec), RETIRING.into()).await,
        Err(error) => log(link, name, Err(error)),
    }
}

async fn apply(fleet: &Fleet, link: &Link, share: &ShareStatus, name: &str, spec: TenantSpec, stamp: String) {
    let is_its_own = fleet.clusters.get(&link.cluster).is_some_and(|it| it.spec.dedicated_to.as_deref() == Some(name));
    let admins = is_its_own.then(|| wanted::owners(&spec));
    let mut tenant = json!(Tenant::new(name, spec));
    tenant["metadata"] = json!({"name": name, "annotations": {fleet::STAMP: stamp}, "ownerReferences": [share.owner]});
    let applied = async {
        // Before the Tenant, whose stamp then vouches for both.
        if let Some(subjects) = admins {
            let bindings = RawApi::new(&link.client, Kind::CLUSTER_ROLE_BINDING, "");
            bindings.patch(&share::admins(&link.share_name), &json!({"subjects": subjects})).await?;
        }
        tenants_in(link).apply(MANAGER, name, &tenant).await.map(drop)
    };
    let applied = applied.await;
    let refusal = applied.as_ref().err().filter(|error| is_refusal(error)).map(|error| {
        let words = explain(error);
        match name == link.share_name || words.contains(NAME_TAKEN) {
            true => {
                let message =
                    format!("the member has a Tenant {name} of its own, and a hub takes over none; rename one");
                Refusal { stamp, reason: ClusterReason::NameTaken, message }
            }
            false => Refusal {
                stamp,
                reason: ClusterReason::ClusterRefused,
                message: format!("the member refuses it: {words}"),
            },
        }
    });
    let before = match refusal.clone() {
        Some(refusal) => link.refusals().insert(name.into(), refusal),
        None => link.refusals().remove(name),
    };
    if before != refusal {
        fleet.watches.wake();
    }
    if before != refusal || refusal.is_none() {
        log(link, name, applied);
    }
}

fn tenants_in(link: &Link) -> RawApi {
    RawApi::new(&link.client, Kind::TENANT, "")
}

fn log(link: &Link, tenant: &str, written: kube::Result<()>) {
    if let Some(error) = written.err().filter(|error| refusal_code(error) != Some(404)) {
        tracing::warn!(cluster = link.cluster, tenant, error = explain(&error), "cannot write a Tenant");
    }
}

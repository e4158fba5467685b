//! What tenants with `whenFull: refuse` hold and wait for: their pods, as the API server lists them now, and what this
//! replica has just admitted. Two replicas can both admit the last workload that fits. The queue then makes one wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::{ApiResource, ListParams};
use sublet_policy::{Ask, Context, Occupancy};
use sublet_runtime::{Raw, dynamic_api, for_each_listed, refusal_code};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::tenants::Family;

/// Time enough for a pod to be stored, or for a Job to make its pods. A create that failed counts for no longer.
const REMEMBERED: Duration = Duration::from_secs(3);

type Recent = Vec<(Instant, Ask)>;

#[derive(Default)]
pub(crate) struct Admissions {
    /// By the topmost tenant that refuses.
    recent: Mutex<BTreeMap<String, Arc<Mutex<Recent>>>>,
}

/// While this lives, the family's other requests wait.
pub(crate) struct Turn(OwnedMutexGuard<Recent>);

impl Admissions {
    pub(crate) async fn turn(&self, top: &Family) -> Turn {
        let recent = self.recent.lock().await.entry(top.tenant.clone()).or_default().clone();
        let mut recent = recent.lock_owned().await;
        recent.retain(|(at, _)| at.elapsed() < REMEMBERED);
        Turn(recent)
    }
}

impl Turn {
    /// `families` ends with the one that holds all the others.
    pub(crate) async fn count(
        &self,
        client: &Client,
        families: &[Family],
        context: &Context<'_>,
    ) -> kube::Result<Vec<Occupancy>> {
        let mut asks: Vec<_> = self.0.iter().map(|(_, ask)| ask.clone()).collect();
        for namespace in families.last().into_iter().flat_map(|top| &top.namespaces) {
            let api = dynamic_api(client, &ApiResource::erase::<Pod>(&()), namespace);
            let alive = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
            let listed = for_each_listed(&api, alive, |pod| {
                let mut pod = Raw::json(pod);
                pod["kind"] = "Pod".into();
                asks.extend(Ask::of_stored_pod(&pod, &Context { namespace, ..*context }));
            });
            match listed.await {
                // The operator has not bound our role there yet. The queue still keeps the limit.
                Err(error) if refusal_code(&error) == Some(403) => {}
                listed => listed?,
            }
        }
        let of_family = |Family { tenant, limit, namespaces }: &Family| Occupancy {
            tenant: tenant.clone(),
            limit: *limit,
            asks: asks.iter().filter(|ask| namespaces.contains(&ask.namespace)).cloned().collect(),
        };
        Ok(families.iter().map(of_family).collect())
    }

    pub(crate) fn admit(mut self, asks: Vec<Ask>) {
        self.0.extend(asks.into_iter().map(|ask| (Instant::now(), ask)));
    }
}

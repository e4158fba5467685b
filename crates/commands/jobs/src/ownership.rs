//! Who owns whom in a namespace, from its pods up.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use kube::Client;
use kube::api::{ApiResource, ListParams};
use serde_json::Value;
use sublet_client::{Found, Owners};
use sublet_workload::{Owner, text};

use crate::why::look::{list_objects, list_pods};

const MAX_DEPTH: usize = 8;
const CONCURRENCY: usize = 8;

pub(crate) struct Ownership {
    /// The key is the UID. This has the pods too, since some of those own others.
    objects: BTreeMap<String, Value>,
}

/// Pods, and what has made them or is to make them.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) pods: Vec<Value>,
    /// This is the object that was asked for, unless that is a pod or cannot be read.
    pub(crate) owner: Option<Value>,
    /// These lie between it and its pods.
    pub(crate) parts: Vec<Value>,
}

impl Work {
    pub(crate) fn job(&self) -> Option<&Value> {
        self.owner.as_ref().filter(|owner| is_a_job(owner))
    }

    pub(crate) fn add(&mut self, object: &Value) {
        if object["kind"] == "Pod" { &mut self.pods } else { &mut self.parts }.push(object.clone());
    }
}

pub(crate) fn is_a_job(object: &Value) -> bool {
    object["kind"] == "Job" && text(&object["apiVersion"]).starts_with("batch/")
}

impl Ownership {
    pub(crate) async fn read(client: &Client, namespace: &str) -> kube::Result<Self> {
        let mut all = list_pods(client, namespace, ListParams::default()).await?;
        // These are listed, since one whose pods are refused has none that would lead to it.
        let kinds = [
            ApiResource::erase::<Job>(&()),
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<ReplicaSet>(&()),
            ApiResource::erase::<StatefulSet>(&()),
        ];
        for kind in &kinds {
            // An adopted namespace may have users who can read only its pods.
            all.extend(list_objects(client, namespace, kind, ListParams::default()).await.unwrap_or_default());
        }

        let (owners, mut objects) = (Owners::new(client), BTreeMap::new());
        for _ in 0..MAX_DEPTH {
            let mut above: BTreeSet<_> = all.iter().filter_map(Owner::of).collect();
            objects.extend(all.drain(..).map(|object| (text(&object["metadata"]["uid"]).to_owned(), object)));
            above.retain(|owner| !objects.contains_key(&owner.uid));
            let read = stream::iter(above).map(async |owner| owners.read(namespace, &owner).await);
            for found in read.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
                if let Found::Object(owner) = found? {
                    all.push(owner);
                }
            }
        }
        Ok(Self { objects })
    }

    /// Each object comes with its controllers, the nearest first. They are in the order of their names.
    pub(crate) fn all(&self) -> Vec<(&Value, Vec<Owner>)> {
        let above = |owner: &Owner| Owner::of(self.objects.get(&owner.uid)?);
        let chain = |object| std::iter::successors(Owner::of(object), above).take(MAX_DEPTH).collect();
        let mut all: Vec<_> = self.objects.values().map(|object| (object, chain(object))).collect();
        all.sort_by_key(|(object, _)| text(&object["metadata"]["name"]));
        all
    }
}

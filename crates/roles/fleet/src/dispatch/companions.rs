//! What follows a workload into its member: its service account's pull secrets, and a Deployment's Services and
//! disruption budgets. The copy of the Deployment owns those, so they go when it does.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};
use sublet_api::Kind;
use sublet_api::fleet::STAMP;
use sublet_api::virtual_cluster::digest;
use sublet_runtime::{Cache, Watches, dynamic_api};
use sublet_workload::{items, text};

use super::cached::{COMPANIONS, Copy, ORIGINAL, Stored, whole};
use super::copy::remove;

/// On one namespace of the hub, which is all that the fleet role may watch of these kinds.
pub(super) struct Watch {
    accounts: Cache<Vec<String>>,
    /// Only where there is a Deployment.
    objects: Vec<(Kind, Cache<Arc<Stored>>)>,
}

#[derive(Default)]
pub(super) struct Companions {
    /// Changes with all of the below.
    pub(super) version: u64,
    /// By service account.
    pub(super) pull_secrets: BTreeMap<String, Vec<String>>,
    pub(super) objects: BTreeMap<(Kind, String), Arc<Stored>>,
}

/// In one namespace of a member, without those that are in doubt.
pub(super) type CompanionCopies = BTreeMap<(Kind, String), Arc<Copy>>;

impl Watch {
    pub(super) fn open(hub: &Client, watches: &Watches, namespace: &str) -> Self {
        let names = |account: ServiceAccount| Some(account.image_pull_secrets?.into_iter().map(|it| it.name).collect());
        Self {
            accounts: watches.cache(Api::namespaced(hub.clone(), namespace), Config::default(), names),
            objects: Vec::new(),
        }
    }

    pub(super) fn follow_deployments(&mut self, hub: &Client, watches: &Watches, namespace: &str) {
        if self.objects.is_empty() {
            for kind in COMPANIONS {
                let read = move |object| Some(Arc::new(Stored::new(&whole(kind, object))));
                self.objects.push((
                    kind,
                    watches.cache(dynamic_api(hub, &kind.resource(), namespace), Config::default(), read),
                ));
            }
        }
    }

    /// `None` while a watch is stale.
    pub(super) fn read(&self) -> Option<Companions> {
        if !self.accounts.is_fresh() || !self.objects.iter().all(|(_, cache)| cache.is_fresh()) {
            return None;
        }
        let (mut this, mut hasher) = (Companions::default(), DefaultHasher::new());
        this.pull_secrets = self.accounts.read().iter().map(|((_, name), all)| (name.clone(), all.clone())).collect();
        this.pull_secrets.hash(&mut hasher);
        for (kind, cache) in &self.objects {
            for ((_, name), stored) in cache.read().iter() {
                stored.version.hash(&mut hasher);
                this.objects.insert((*kind, name.clone()), stored.clone());
            }
        }
        Some(Companions { version: hasher.finish(), ..this })
    }
}

/// One request to a member.
pub(super) struct Write {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) change: Change,
}

pub(super) enum Change {
    Create(Value),
    Replace(Value),
    Delete { uid: String },
}

impl Companions {
    /// The next write that a Deployment's copy needs. It is one of so many `clusters`.
    pub(super) fn next_write(
        &self,
        deployment: &Value,
        clusters: usize,
        owner: &Copy,
        copies: &CompanionCopies,
    ) -> Option<Write> {
        let labels = BTreeMap::deserialize(&deployment["spec"]["template"]["metadata"]["labels"]).unwrap_or_default();
        let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment["metadata"]["name"], "uid": owner.stored.uid});
        let mut wanted = BTreeMap::new();
        for (key, stored) in &self.objects {
            let original = stored.json();
            if selects(key.0, &original, &labels) {
                wanted.insert(key, copy_of(key.0, &original, clusters));
            }
        }
        let is_ours = |it: &Value| it["uid"] == reference["uid"];
        for (key @ (kind, name), copy) in copies.iter().filter(|(_, copy)| !copy.is_being_deleted) {
            let write = |change| Some(Write { kind: *kind, name: name.clone(), change });
            let mut stored = copy.stored.json();
            let mut owners = items(&stored["metadata"]["ownerReferences"]).to_vec();
            // While its original exists, another Deployment may be about to take it. A new one would get a new address.
            let is_last = owners.len() == 1 && owners.iter().all(is_ours);
            let spare = || self.objects.get(key).filter(|_| is_last).map(|it| copy_of(*kind, &it.json(), clusters));
            match wanted.remove(key).or_else(spare) {
                // Deployments that share one may be spread differently, so only its first owner keeps it up to date.
                Some(wanted)
                    if owners.first().is_some_and(is_ours)
                        && wanted["metadata"]["annotations"][STAMP] != *copy.stamp =>
                {
                    let version = stored["metadata"]["resourceVersion"].take();
                    stored = wanted;
                    stored["metadata"]["resourceVersion"] = version;
                }
                Some(_) if !owners.iter().any(is_ours) => owners.push(reference.clone()),
                None if owners.iter().any(is_ours) => owners.retain(|it| !is_ours(it)),
                _ => continue,
            }
            if owners.is_empty() {
                return write(Change::Delete { uid: copy.stored.uid.clone() });
            }
            stored["metadata"]["ownerReferences"] = owners.into();
            return write(Change::Replace(stored));
        }
        let ((kind, name), mut body) = wanted.into_iter().find(|(key, _)| !copies.contains_key(key))?;
        body["metadata"]["ownerReferences"] = json!([reference]);
        Some(Write { kind: *kind, name: name.clone(), change: Change::Create(body) })
    }
}

fn selects(kind: Kind, object: &Value, labels: &BTreeMap<String, String>) -> bool {
    let written = &object["spec"]["selector"];
    let selector = match kind {
        Kind::SERVICE if written.as_object().is_some_and(|all| !all.is_empty()) => json!({"matchLabels": written}),
        Kind::DISRUPTION_BUDGET if written.is_object() => written.clone(),
        _ => return false,
    };
    let selector = LabelSelector::deserialize(selector).ok().and_then(|it| Selector::try_from(it).ok());
    selector.is_some_and(|selector| selector.matches(labels))
}

fn copy_of(kind: Kind, original: &Value, clusters: usize) -> Value {
    let (mut copy, metadata) = (original.clone(), &original["metadata"]);
    copy["metadata"] =
        json!({"name": metadata["name"], "labels": metadata["labels"], "annotations": metadata["annotations"]});
    copy["metadata"]["labels"][ORIGINAL] = metadata["uid"].clone();
    remove(&mut copy["metadata"]["annotations"], &["kubectl.kubernetes.io/last-applied-configuration"]);
    remove(&mut copy, &["status"]);
    let spec = &mut copy["spec"];
    if kind == Kind::SERVICE {
        // Addresses and node ports are the member's to give.
        remove(
            spec,
            &["clusterIPs", "externalIPs", "healthCheckNodePort", "ipFamilies", "ipFamilyPolicy", "loadBalancerIP"],
        );
        if text(&spec["clusterIP"]) != "None" {
            remove(spec, &["clusterIP"]);
        }
        for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            remove(port, &["nodePort"]);
        }
    } else if let Some(least) = spec["minAvailable"].as_u64() {
        // Each member has only its share of the pods, and could otherwise never drain a node.
        spec["minAvailable"] = json!(least / clusters.max(1) as u64);
    }
    copy["metadata"]["annotations"][STAMP] = json!(digest(&copy.to_string()));
    copy
}

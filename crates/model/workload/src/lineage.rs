//! What a pod's owners say of its workload. The webhook writes that on the pod, as it does the pod's gang.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_api::virtual_cluster;

use crate::membership::gang_owner;
use crate::{Service, items};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// An object's controller.
    pub fn of(object: &Value) -> Option<Self> {
        let controller = items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        Self::deserialize(controller?).ok().filter(Self::is_sound)
    }

    pub fn is_a_job(&self) -> bool {
        self.kind == "Job" && self.api_version.starts_with("batch/")
    }

    /// Kubernetes bounds no field of a reference, and ours end up in the ledger and in Events. No real owner has longer ones.
    pub fn is_sound(&self) -> bool {
        self.uid.len() <= 64 && [&self.api_version, &self.kind, &self.name].iter().all(|field| field.len() <= 317)
    }
}

/// It has only what the pod does not show by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// This is the object that a person has submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top: Option<Owner>,
    /// This owner decides whether the pod is made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<Owner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
}

impl Lineage {
    /// `owners` is the pod's chain of controllers, nearest first.
    pub fn of(pod: &Value, owners: &[Value]) -> Self {
        if let Some(service) = pod["metadata"]["annotations"][virtual_cluster::SERVICE].as_str() {
            return Self { service: serde_json::from_str(service).ok(), ..Self::default() };
        }
        let chain: Vec<_> = [pod].into_iter().chain(owners).map_while(Owner::of).collect();
        let Some(direct) = chain.first() else { return Self::default() };
        let maker = match gang_owner(owners) {
            Some(owner) => chain.iter().find(|it| owner["metadata"]["uid"] == it.uid),
            // Its ReplicaSets come and go with the revisions.
            None if direct.kind == "ReplicaSet" => chain.get(1),
            None => None,
        };
        let service = Service::of(pod, &chain, owners);
        Self {
            top: chain.last().filter(|top| *top != direct).cloned(),
            maker: maker.filter(|maker| *maker != direct).cloned(),
            service: service.filter(|it| Service::of(pod, &chain[..1], &[]).as_ref() != Some(it)),
        }
    }
}

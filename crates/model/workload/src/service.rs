//! Which service a pod is a replica of, and how that service is updated.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Owner, items, text};

const OWNERS_OF_REPLICAS: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];
/// The objects below these are parts that run side by side for good, and no revisions.
const OWNERS_OF_PARTS: [&str; 8] = [
    "DaskCluster",
    "DaskJob",
    "DaskWorkerGroup",
    "InferenceService",
    "LLMInferenceService",
    "RayCronJob",
    "RayJob",
    "Workflow",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// Its controller replaces the pods of this name one by one.
    pub name: String,
    pub revision: String,
    /// Where each revision is a new object, this is the same for all of them. Those run side by side for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// It has this many replicas, and an old one may stop before a new one is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolls_in_place: Option<u64>,
}

impl Service {
    /// `chain` refers to the pod's controllers, nearest first. `owners` has those that could be read.
    pub fn of(pod: &Value, chain: &[Owner], owners: &[Value]) -> Option<Self> {
        let label = |key: &str| pod["metadata"]["labels"][key].as_str();
        let (direct, top) = (chain.first()?, chain.last()?);
        let is_endless = pod["spec"]["restartPolicy"] == "Always" || OWNERS_OF_REPLICAS.contains(&direct.kind.as_str());
        if !is_endless && top.kind != "RayService" {
            return None;
        }

        let containers = || items(&pod["spec"]["containers"]).iter();
        let (name, revision, rolled_by) = if let Some(set) = label("leaderworkerset.sigs.k8s.io/name") {
            let revision = label("leaderworkerset.sigs.k8s.io/template-revision-hash").unwrap_or_default();
            (format!("LeaderWorkerSet/{set}"), revision.into(), chain.iter().find(|it| it.kind == "LeaderWorkerSet"))
        } else if direct.kind == "ReplicaSet" {
            // A Deployment names each ReplicaSet after itself and a hash.
            let name = direct.name.rsplit_once('-').map_or(direct.name.as_str(), |(name, _)| name);
            (format!("Deployment/{name}"), direct.uid.clone(), chain.get(1))
        } else {
            let revision = match label("controller-revision-hash").or(label("pod-template-hash")) {
                Some(hash) => hash.into(),
                None if direct.kind == "RayCluster" => direct.uid.clone(),
                None => containers().map(|container| text(&container["image"])).collect(),
            };
            (format!("{}/{}", direct.kind, direct.name), revision, Some(direct))
        };

        let family = if let Some(configuration) = label("serving.knative.dev/configuration") {
            Some(format!("Configuration/{configuration}"))
        } else if top.kind == "RayService" {
            Some(top.uid.clone())
        } else if rolled_by.is_some_and(|it| it != top) && !OWNERS_OF_PARTS.contains(&top.kind.as_str()) {
            // The parts of one application seldom have containers of the same names, and its revisions do.
            Some(containers().fold(top.uid.clone(), |family, it| family + "/" + text(&it["name"])))
        } else {
            None
        };

        let deployment = owners.get(1).filter(|owner| owner["kind"] == "Deployment" && direct.kind == "ReplicaSet");
        let rolls_in_place = deployment.filter(|it| !Self::needs_a_surge(it)).map(replicas);
        Some(Self { name, revision, family, rolls_in_place })
    }

    /// Whether both are of one service, in whichever revisions.
    pub fn is_akin_to(&self, other: &Self) -> bool {
        self.name == other.name || self.family.is_some() && self.family == other.family
    }

    pub fn is_another_revision_of(&self, other: &Self) -> bool {
        self.is_akin_to(other) && (&self.name, &self.revision) != (&other.name, &other.revision)
    }

    /// Whether no old pod of a Deployment may stop before a new one is ready. The default of 25% rounds down.
    pub fn needs_a_surge(deployment: &Value) -> bool {
        let (strategy, replicas) = (&deployment["spec"]["strategy"], replicas(deployment));
        let amount = |field: &str| match &strategy["rollingUpdate"][field] {
            Value::Null => Some(replicas.saturating_mul(25)),
            Value::String(percent) => percent.trim_end_matches('%').parse().ok().map(|n| replicas.saturating_mul(n)),
            number => number.as_u64().map(|pods| pods.saturating_mul(100)),
        };
        strategy["type"] != "Recreate"
            && amount("maxSurge") != Some(0)
            && amount("maxUnavailable").is_some_and(|n| n < 100)
    }
}

fn replicas(deployment: &Value) -> u64 {
    deployment["spec"]["replicas"].as_u64().unwrap_or(1)
}

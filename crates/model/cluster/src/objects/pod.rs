use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_api::names::{GATE, annotation};
use sublet_api::{WorkloadClass, fleet, virtual_cluster};
use sublet_workload::{Membership, Template, items, text};

use super::demand::Demand;
use super::pin::Pin;
use crate::time::Time;

/// What the model needs of a pod that waits, holds room, or has done its part in a gang.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Time,
    pub labels: BTreeMap<String, String>,
    pub owner: Option<Owner>,
    /// This is empty if it is unknown.
    pub submitter: String,
    /// This orders one tenant's pods of one class.
    pub priority: i32,
    pub demand: Arc<Demand>,
    pub membership: Option<Membership>,
    pub volume_claims: Vec<String>,
    pub state: PodState,
    /// The queue released it at this time. A pod without this predates Sublet, or went around it.
    pub released: Option<Time>,
    pub terms: Option<Terms>,
    /// A pod that is being deleted has its grace period until this time.
    pub ends: Option<Time>,
    /// Once the pod is being deleted, this is the deletion's grace period.
    pub grace_seconds: u32,
    pub has_been_ready: bool,
    /// The scheduler has tried it, and found no node or could not bind it.
    pub is_unschedulable: bool,
    pub is_replacement: bool,
    /// Its gate was lifted with no decision of ours, so it may lie beyond its guarantee whatever its class.
    pub is_unqueued: bool,
    /// This is the mark of the last decision about it that was given up.
    pub abandoned: Option<Time>,
    /// It has no GPUs, and came through admission. Any other pod without GPUs is never evicted by itself.
    pub is_admitted: bool,
    pub restarts_always: bool,
    /// This is its `activeDeadlineSeconds`.
    pub time_limit: Option<u32>,
    /// The scheduler keeps room on this node for the waiting pod.
    pub nominated_node: Option<String>,
}

/// By which right a pod holds its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Capacity {
    /// While the pod is there, this many cards of its tenant's blocks are tied to its node. With 0 it lies outside them.
    Guaranteed(u32),
    Borrowed,
    /// The pod is in no guarantee, and yet cannot be made to leave.
    Fixed,
}

impl Capacity {
    pub fn is_guaranteed(self) -> bool {
        matches!(self, Self::Guaranteed(_))
    }

    /// The value of the pod's label.
    pub fn name(self) -> &'static str {
        if self.is_guaranteed() { "guaranteed" } else { "borrowed" }
    }
}

/// What held when a pod was released. Guaranteed work goes on under these after an admin's change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub capacity: Capacity,
    /// This is `None` where the scheduler chose the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_run_seconds: Option<u32>,
    /// It was guaranteed under a shorter run time than this, and keeps its own even if it borrows later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// The pod is behind our gate.
    Waiting,
    /// The pod is behind another controller's gate too. Releasing it would hold room that it cannot use.
    Blocked(String),
    /// The pod is past the gate, or was never behind it, and is not bound yet.
    Released(Option<Pin>),
    Bound(String),
    /// The pod is of a gang, and ended well at this time.
    Succeeded(Time),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// Kubernetes bounds no field of a reference, and ours end up in the ledger and in Events. No real owner has longer ones.
    fn is_sound(&self) -> bool {
        self.uid.len() <= 64 && [&self.api_version, &self.kind, &self.name].iter().all(|field| field.len() <= 317)
    }
}

impl Pod {
    #[inline]
    pub fn waits(&self) -> bool {
        matches!(self.state, PodState::Waiting | PodState::Blocked(_))
    }

    /// The Deployment, or the like, whose ReplicaSet owns it.
    pub fn service(&self) -> Option<&str> {
        let set = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        Some(set.name.rsplit_once('-').map_or(&set.name, |(service, _)| service))
    }

    /// A name that the pod which takes its place will have too.
    pub fn backoff_key(&self) -> String {
        let gang = self.membership.as_ref().map(|membership| &membership.gang);
        format!("{}/{}", self.namespace, gang.or(self.owner.as_ref().map(|owner| &owner.uid)).unwrap_or(&self.name))
    }
}

/// Reads pods, and lets those that ask for the same share one `Demand`.
#[derive(Default)]
pub struct PodReader {
    demands: HashMap<String, Weak<Demand>>,
}

impl PodReader {
    /// Returns `None` for a pod that holds nothing and never will.
    pub fn read(&mut self, pod: &Value) -> Option<Pod> {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let annotated = |key| &metadata["annotations"][key];
        let condition = |kind| items(&status["conditions"]).iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null);
        let membership = serde_json::from_str(text(annotated(annotation::MEMBER_OF))).ok().filter(Membership::is_sound);
        let (ends, ready_changed) =
            (Time::read(&metadata["deletionTimestamp"]), Time::read(&condition("Ready")["lastTransitionTime"]));
        let gates = || Template::of_pod(pod).gates();
        let state = match (text(&status["phase"]), text(&spec["nodeName"])) {
            // A member cluster's queue counts it.
            _ if spec["schedulerName"] == fleet::SCHEDULER || gates().any(|gate| gate == fleet::STAND_IN) => {
                return None;
            }
            ("Succeeded", _) if membership.is_some() && ends.is_none() => {
                PodState::Succeeded(ready_changed.unwrap_or_default())
            }
            ("Succeeded" | "Failed", _) => return None,
            (_, "") if ends.is_some() => return None,
            (_, "") if gates().any(|gate| gate == GATE) => {
                gates().find(|gate| *gate != GATE).map_or(PodState::Waiting, |other| PodState::Blocked(other.into()))
            }
            // Someone else's pod may be pinned where it never fits, so only ours hold room early.
            (_, "") => PodState::Released(
                WorkloadClass::from_priority_class(text(&spec["priorityClassName"])).and_then(|_| Pin::of(pod)),
            ),
            (_, node) => PodState::Bound(node.into()),
        };
        let waits = matches!(state, PodState::Waiting | PodState::Blocked(_));
        let claims =
            items(&spec["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let controller = items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let virtual_owner = || serde_json::from_str(annotated(virtual_cluster::OWNER).as_str()?).ok();
        // The kubelet first reports `Ready` as false when it takes the pod on. A later change proves that it was true.
        let was_ready =
            ready_changed.zip(Time::read(&status["startTime"])).is_some_and(|(at, start)| at > start.after(5));
        Some(Pod {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            created: Time::read(&metadata["creationTimestamp"]).unwrap_or_default(),
            labels: BTreeMap::deserialize(&metadata["labels"]).unwrap_or_default(),
            owner: controller
                .and_then(|owner| Owner::deserialize(owner).ok())
                .or_else(virtual_owner)
                .filter(Owner::is_sound),
            submitter: text(annotated(annotation::SUBMITTER)).into(),
            priority: text(annotated(annotation::PRIORITY)).parse().unwrap_or(0),
            demand: self.demand(&Demand::scheduling_key(pod, waits)),
            volume_claims: claims.filter(|_| waits).map(String::from).collect(),
            released: Time::read(annotated(annotation::RELEASED)).filter(|_| !waits),
            terms: serde_json::from_str(text(annotated(annotation::TERMS))).ok().filter(|_| !waits),
            grace_seconds: (metadata["deletionGracePeriodSeconds"].as_u64())
                .or(spec["terminationGracePeriodSeconds"].as_u64())
                .map_or(30, |s| s.try_into().unwrap_or(u32::MAX)),
            // Only a gang's readiness matters, and so no other pod's start wakes the queue.
            has_been_ready: membership.is_some() && (condition("Ready")["status"] == "True" || was_ready),
            is_unschedulable: matches!(text(&condition("PodScheduled")["reason"]), "Unschedulable" | "SchedulerError"),
            is_replacement: annotated(annotation::REPLACEMENT) == "true",
            is_unqueued: annotated(annotation::UNQUEUED) == "true" && !waits,
            abandoned: Time::read(annotated(annotation::ABANDONED)),
            is_admitted: annotated(annotation::ADMITTED) == "true",
            restarts_always: spec["restartPolicy"] == "Always",
            time_limit: spec["activeDeadlineSeconds"].as_u64().map(|s| s.try_into().unwrap_or(u32::MAX)),
            nominated_node: status["nominatedNodeName"]
                .as_str()
                .filter(|node| waits && !node.is_empty())
                .map(String::from),
            membership,
            state,
            ends,
        })
    }

    fn demand(&mut self, key: &Value) -> Arc<Demand> {
        if self.demands.len() == self.demands.capacity() {
            self.demands.retain(|_, demand| demand.strong_count() > 0);
            self.demands.reserve(self.demands.len());
        }
        let known = self.demands.entry(key.to_string()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let demand = Arc::new(Demand::of(key));
            *known = Arc::downgrade(&demand);
            demand
        })
    }
}

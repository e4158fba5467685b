use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sublet_gpu::{Gpus, Quantity, Sharing};
use sublet_workload::{CapSource, Lineage, Membership, OwnClaim, Owner, Rank, Service};

use super::demand::Demand;
use super::pin::Pin;
use super::resource_claim::ClaimRef;
use super::start::Start;
use crate::time::Time;

/// What the model needs of a pod that waits, holds room, or has done its part in a gang.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Time,
    /// It stands in line by this time, if it has taken an earlier pod's turn.
    pub turn: Option<Time>,
    pub labels: BTreeMap<String, String>,
    pub owner: Option<Owner>,
    /// Its owner is in a virtual cluster or a hub, and cannot be read here.
    pub is_a_copy: bool,
    pub lineage: Option<Box<Lineage>>,
    /// This is empty if it is unknown.
    pub submitter: String,
    /// This orders one tenant's pods of one class.
    pub priority: i32,
    pub demand: Arc<Demand>,
    pub membership: Option<Membership>,
    pub rank: Rank,
    /// While it waits, these stand for the pods of its gang's later stages. Each has its count, if it follows this pod.
    pub later: Vec<(Pod, Option<u64>)>,
    /// It does not exist. It stands in for a pod that an owner is about to make, and nothing is written to it.
    pub is_a_stand_in: bool,
    pub volume_claims: Vec<String>,
    /// The queue makes this claim for its plain request.
    pub own_claim: Option<Box<OwnClaim>>,
    pub resource_claims: Box<[ClaimRef]>,
    pub cap_source: Option<Box<CapSource>>,
    pub state: PodState,
    /// The queue released it at this time. A pod without this predates Sublet, or went around it.
    pub released: Option<Time>,
    pub terms: Option<Terms>,
    /// A pod that is being deleted has its grace period until this time.
    pub ends: Option<Time>,
    /// Once the pod is being deleted, this is the deletion's grace period.
    pub grace_seconds: u32,
    pub start: Start,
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
    /// It never exits with 0 on a signal, by its author's word.
    pub exit_0_is_done: bool,
    /// This is its `activeDeadlineSeconds`.
    pub time_limit: Option<u32>,
    /// The scheduler keeps room on this node for the waiting pod.
    pub nominated_node: Option<String>,
    /// Each says whether the pod tells that autoscaler to leave it alone. They are in the order of `STAY`.
    pub stays: [Option<bool>; 2],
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
    /// The pod was nominated to this node, and is not tied to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_run_seconds: Option<u32>,
    /// It was guaranteed under a shorter run time than this, and keeps its own even if it borrows later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed: Option<Box<Claimed>>,
    /// The queue has asked the node to cap each of its shares at this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_cap: Option<Quantity>,
    /// The node's agent has found a hard cap in force.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_capped: bool,
    /// It was guaranteed during a reservation. When that ends it may become borrowed, even if it may not borrow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reserved: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Backfill>,
}

impl Terms {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            pool: None,
            node: None,
            max_run_seconds: None,
            is_spared: false,
            claimed: None,
            memory_cap: None,
            is_capped: false,
            is_reserved: false,
            backfill: None,
        }
    }
}

/// How a pod has passed work for which room was held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Backfill {
    /// Its limit ends before that room is needed, so it is not evicted for that work.
    InTime,
    /// The same for what is held within its own tenant. Other tenants' work may still have it evicted.
    InTimeForOwn,
    /// It is evicted once nothing else stands in that work's way.
    Lent,
}

/// The GPUs that a pod has through DRA. They are the queue's choice until its claims are allocated, and then what those
/// hold. This outlasts the claims, which go as the pod ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claimed {
    pub node: String,
    /// The pod is charged this much. A claim that several pods share is charged to one of them.
    pub gpus: Gpus,
    /// Each has its id, and for a share its memory. Those of the queue's own claim come first.
    pub devices: Vec<(String, Option<Quantity>)>,
    /// This is the kind of the least isolated one.
    pub sharing: Option<Sharing>,
    /// The queue has chosen anew at this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
    /// The scheduler did not bind the pod to these nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<String>,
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
    /// It is a stand-in that keeps a place.
    Vacant,
    /// The pod is of a gang, and ended well at this time.
    Succeeded(Time),
}

impl Pod {
    /// The pod that its owner would make in its place.
    pub fn made_again(&self, now: Time) -> Self {
        Self {
            uid: format!("{}+", self.uid),
            created: now,
            state: PodState::Waiting,
            released: None,
            terms: None,
            ends: None,
            start: Start::Pending,
            is_replacement: false,
            abandoned: None,
            ..self.clone()
        }
    }

    #[inline]
    pub fn waits(&self) -> bool {
        matches!(self.state, PodState::Waiting | PodState::Blocked(_))
    }

    /// A stand-in with nothing but a demand.
    pub fn stand_in(namespace: &str, name: &str, uid: String, demand: Arc<Demand>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid,
            created: Time::default(),
            turn: None,
            labels: BTreeMap::new(),
            owner: None,
            is_a_copy: false,
            lineage: None,
            submitter: String::new(),
            priority: 0,
            demand,
            membership: None,
            rank: Rank::default(),
            later: Vec::new(),
            is_a_stand_in: true,
            volume_claims: Vec::new(),
            own_claim: None,
            resource_claims: Box::default(),
            cap_source: None,
            state: PodState::Waiting,
            released: None,
            terms: None,
            ends: None,
            grace_seconds: 0,
            start: Start::Pending,
            is_unschedulable: false,
            is_replacement: false,
            is_unqueued: false,
            abandoned: None,
            is_admitted: false,
            restarts_always: false,
            exit_0_is_done: false,
            time_limit: None,
            nominated_node: None,
            stays: [None; 2],
        }
    }

    /// Whether it has a class or a gang, and the queue decides or has decided on its start.
    pub fn is_queued(&self) -> bool {
        (self.demand.class.is_some() || self.membership.is_some()) && (self.waits() || self.released.is_some())
    }

    pub fn claimed(&self) -> Option<&Claimed> {
        self.terms.as_ref()?.claimed.as_deref()
    }

    pub fn service(&self) -> Option<&Service> {
        self.lineage.as_ref()?.service.as_ref()
    }

    /// The object that a person has submitted, if that is above the pod's own controller.
    pub fn top_owner(&self) -> Option<&Owner> {
        self.lineage.as_ref()?.top.as_ref()
    }

    /// The owner that decides whether the pod is made again.
    pub fn maker(&self) -> Option<&Owner> {
        self.lineage.as_ref().and_then(|lineage| lineage.maker.as_ref()).or(self.owner.as_ref())
    }

    /// The pods of one namespace that have this in common can take each other's places.
    pub fn workload(&self) -> Option<&str> {
        // A Job becomes a gang if it grows.
        match self.membership.as_ref().filter(|membership| !membership.gang.starts_with("Job/")) {
            Some(membership) => Some(&membership.gang),
            None => self.maker().map(|maker| maker.uid.as_str()),
        }
    }

    /// Its stage and its role in its gang.
    pub fn part(&self) -> (u32, &str) {
        self.membership.as_ref().map_or((0, ""), |membership| (membership.stage, &membership.role))
    }

    /// A name that the pod which takes its place will have too.
    pub fn backoff_key(&self) -> String {
        let gang = self.membership.as_ref().map(|membership| &membership.gang);
        format!("{}/{}", self.namespace, gang.or(self.owner.as_ref().map(|owner| &owner.uid)).unwrap_or(&self.name))
    }
}

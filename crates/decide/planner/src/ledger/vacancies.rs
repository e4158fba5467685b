//! The places that are kept for pods which an owner is about to make.

use serde::{Deserialize, Serialize};
use sublet_api::WorkloadClass;
use sublet_cluster::{Capacity, Demand, Owner, Pod, Time};
use sublet_gpu::{Gpus, Quantity, Resources, Source, memory_cap};
use sublet_workload::Membership;

/// The places of some like pods of one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Vacancy {
    #[serde(flatten)]
    pub(crate) shape: Shape,
    pub(crate) cause: Cause,
    /// This is the turn in line of the oldest pod that it has lost.
    pub(crate) turn: Time,
    /// The queue released the first of those at this time.
    pub(crate) released: Option<Time>,
    pub(crate) since: Time,
    /// No room is kept after this time.
    pub(crate) until: Time,
    /// A reservation has guaranteed its places, so they are judged anew when that is over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_reserved: bool,
    pub(crate) seats: Vec<Seat>,
}

/// Which pods are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Shape {
    pub(crate) namespace: String,
    /// This is their `Pod::workload`.
    pub(crate) workload: String,
    pub(crate) maker: Option<Owner>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_a_copy: bool,
    pub(crate) membership: Option<Membership>,
    /// The places count for this person's cap.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) submitter: String,
    pub(crate) class: Option<WorkloadClass>,
    pub(crate) priority: i32,
    pub(crate) may_borrow: bool,
    pub(crate) request: Resources,
    #[serde(default, skip_serializing_if = "Source::is_the_plugin")]
    pub(crate) source: Source,
    /// This is their `gpu-memory`, on a DRA node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_memory: Option<Quantity>,
    pub(crate) pool: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Failed,
    Deleted,
    LaterStage,
}

/// Without a node, it keeps only a part of the guarantee. Without a capacity, it keeps only the turn in line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredSeat", into = "StoredSeat")]
pub(crate) struct Seat {
    pub(crate) node: Option<String>,
    pub(crate) capacity: Option<Capacity>,
}

/// A large gang has thousands of seats, so they are stored without the fields' names.
type StoredSeat = (Option<String>, Option<Capacity>);

impl From<StoredSeat> for Seat {
    fn from((node, capacity): StoredSeat) -> Self {
        Self { node, capacity }
    }
}

impl From<Seat> for StoredSeat {
    fn from(seat: Seat) -> Self {
        (seat.node, seat.capacity)
    }
}

impl Seat {
    pub(crate) fn is_guaranteed(&self) -> bool {
        self.capacity.is_some_and(Capacity::is_guaranteed)
    }
}

impl Shape {
    /// Returns `None` for a bare pod outside any gang.
    pub(crate) fn of(pod: &Pod, pool: Option<String>) -> Option<Self> {
        let membership = pod.membership.clone().map(|it| Membership { needs: Default::default(), leader: None, ..it });
        let (mut request, mut source, mut gpu_memory) =
            (pod.demand.request.clone(), pod.demand.source, pod.demand.gpu_memory());
        // A claim that another pod is charged for stays with that.
        if !pod.demand.claimed_gpus.is_empty() && pod.claimed().is_none_or(|claimed| claimed.gpus > Gpus::ZERO) {
            for (name, &count) in &pod.demand.claimed_gpus {
                *request.entry(name.clone()).or_default() += count;
            }
            let share = pod.claimed().and_then(|claimed| claimed.devices.iter().filter_map(|(_, share)| *share).max());
            (source, gpu_memory) = (Source::Dra, share.map(|share| share.saturating_sub(memory_cap::MARGIN)));
        }
        Some(Self {
            namespace: pod.namespace.clone(),
            workload: pod.workload()?.into(),
            maker: pod.maker().cloned(),
            is_a_copy: pod.is_a_copy,
            membership,
            submitter: pod.submitter.clone(),
            class: pod.demand.class,
            priority: pod.priority,
            may_borrow: pod.demand.may_borrow,
            request,
            source,
            gpu_memory: gpu_memory.filter(|_| source == Source::Dra),
            pool,
        })
    }

    pub(crate) fn key(&self) -> (&str, &str) {
        (&self.namespace, &self.workload)
    }

    /// What its stand-ins ask for.
    pub(crate) fn demand(&self) -> Demand {
        let demand = Demand::of_room(self.class, self.may_borrow, self.request.clone());
        if self.source == Source::Dra { demand.through_dra(self.gpu_memory) } else { demand }
    }

    /// As `Pod::part`.
    pub(crate) fn part(&self) -> (u32, &str) {
        self.membership.as_ref().map_or((0, ""), |membership| (membership.stage, &membership.role))
    }

    /// The owner that has to be read to learn whether it still wants the pods.
    pub(crate) fn readable_maker(&self) -> Option<&Owner> {
        self.maker.as_ref().filter(|_| !self.is_a_copy)
    }
}

/// A workload's places may stay empty for this many more seconds. Its pods earn the time back by running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdleAllowance {
    pub(crate) seconds: u32,
    pub(crate) at: Time,
}

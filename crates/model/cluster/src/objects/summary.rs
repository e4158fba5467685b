use std::cmp::Reverse;
use std::hash::Hasher;

use fnv::FnvHasher;
use sublet_api::WorkloadClass;

use super::pod::{Backfill, Capacity, Pod, PodState};
use super::start::Start;
use crate::ids::PodId;
use crate::time::Time;

const OWNERS_OF_ENDLESS_PODS: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];

/// What each pass asks of every pod, again and again. Summaries lie side by side in memory and pods do not, so on a
/// large cluster this spares most of the cache misses.
#[derive(Clone, Copy)]
pub struct PodSummary {
    pub queue_key: QueueKey,
    pub created: Time,
    pub released: Option<Time>,
    pub ends: Option<Time>,
    /// This is `None` until the queue has recorded it.
    pub capacity: Option<Capacity>,
    pub time_limit: Option<u32>,
    pub person: Person,
    pub is_reserved: bool,
    pub backfill: Option<Backfill>,
    pub waits: bool,
    pub is_blocked: bool,
    pub is_bound: bool,
    /// It has started, and has never crashed.
    pub runs_well: bool,
    pub is_a_stand_in: bool,
    pub is_in_a_gang: bool,
    pub is_of_a_service: bool,
    /// It is meant to run until someone stops it.
    pub is_endless: bool,
    /// An owner makes it again if it is evicted.
    pub is_made_again: bool,
    /// It has no GPUs, and can be evicted for a guarantee that needs its CPU or memory.
    pub yields_cpu: bool,
    pub is_nominated: bool,
    pub is_replacement: bool,
    pub is_unqueued: bool,
    pub has_volume_claims: bool,
    /// Its author has named some.
    pub has_resource_claims: bool,
    pub may_be_capped: bool,
}

impl PodSummary {
    #[inline]
    pub(crate) fn new(id: PodId, pod: &Pod) -> Self {
        let owner = pod.owner.as_ref().map_or("", |owner| &owner.kind);
        Self {
            queue_key: QueueKey::new(id, pod),
            created: pod.created,
            released: pod.released,
            ends: pod.ends,
            capacity: pod.terms.as_ref().map(|terms| terms.capacity),
            time_limit: pod.time_limit,
            person: Person::of(&pod.submitter),
            is_reserved: pod.terms.as_ref().is_some_and(|terms| terms.is_reserved),
            backfill: pod.terms.as_ref().and_then(|terms| terms.backfill),
            waits: pod.waits(),
            is_blocked: matches!(pod.state, PodState::Blocked(_)),
            is_bound: matches!(pod.state, PodState::Bound(_)),
            runs_well: pod.start == Start::Started { crashed_at: None },
            is_a_stand_in: pod.is_a_stand_in,
            is_in_a_gang: pod.membership.is_some(),
            is_of_a_service: pod.service().is_some(),
            is_endless: pod.time_limit.is_none()
                && (pod.restarts_always
                    || pod.demand.class == Some(WorkloadClass::Interactive)
                    || OWNERS_OF_ENDLESS_PODS.contains(&owner)),
            is_made_again: pod.owner.is_some(),
            yields_cpu: pod.is_admitted,
            is_nominated: pod.nominated_node.is_some(),
            is_replacement: pod.is_replacement,
            is_unqueued: pod.is_unqueued,
            has_volume_claims: !pod.volume_claims.is_empty(),
            has_resource_claims: !pod.resource_claims.is_empty(),
            may_be_capped: pod.cap_source.is_some(),
        }
    }
}

/// A digest of a submitter's name. All work with no known submitter is one person's. It is stored, so it must not change
/// with the version of Rust, as the standard library's hash may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Person(pub u64);

impl Person {
    pub const UNKNOWN: Self = Self(0);

    #[inline]
    pub fn of(submitter: &str) -> Self {
        if submitter.is_empty() {
            return Self::UNKNOWN;
        }
        let mut hasher = FnvHasher::default();
        hasher.write(submitter.as_bytes());
        Self(hasher.finish())
    }
}

/// Within a tenant, the pod with the lowest key goes first. The fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    has_no_class: bool,
    class: Option<WorkloadClass>,
    pub priority: Reverse<i32>,
    turn: Time,
    /// Within one second, `worker-9` goes before `worker-10`.
    name_length: u32,
    /// Pods are listed in the order of their namespaces and names.
    position: PodId,
}

impl QueueKey {
    /// People take turns among the pods for which this is the same.
    pub fn standing(self) -> impl Copy + Ord {
        (self.has_no_class, self.class, self.priority)
    }

    #[inline]
    pub(crate) fn new(position: PodId, pod: &Pod) -> Self {
        Self {
            has_no_class: pod.demand.class.is_none(),
            class: pod.demand.class,
            priority: Reverse(pod.priority),
            turn: pod.turn.unwrap_or(pod.created),
            name_length: pod.name.len() as u32,
            position,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_persons_digest_is_the_one_that_ledgers_hold() {
        assert_eq!(Person::of("a"), Person(0xaf63_dc4c_8601_ec8c));
    }
}

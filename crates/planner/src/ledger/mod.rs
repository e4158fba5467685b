//! What the planner has to remember, because the pods do not show it yet or never will. It is stored
//! before any of it is acted on. Pods are named by their UIDs.

mod budget;
mod evictions;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sublet_gpu::mig::Record;

pub(crate) use self::budget::encoded_len;
use crate::history::History;
use crate::{Pin, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub(crate) releases: Vec<Release>,
    #[serde(with = "evictions")]
    pub(crate) evictions: Vec<Eviction>,
    /// Room that is held while it is being freed: for each piece of work, the node of each pod.
    pub(crate) held_room: Vec<BTreeMap<String, String>>,
    /// The claimants that have more victims than are named yet.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unfinished_claims: BTreeSet<String>,
    /// By the namespace, and the gang or the owner.
    pub(crate) setbacks: BTreeMap<String, Setback>,
    pub(crate) history: History,
    /// Each stays until its node shows it.
    pub(crate) relabels: Vec<Relabel>,
    /// Since when each node that we have cut into slices has had no work.
    pub(crate) idle_since: BTreeMap<String, Time>,
    /// Since when each tenant whose pods still run has had no Tenant.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) deleted_since: BTreeMap<String, Time>,
    /// Each leader finds this out for itself.
    #[serde(skip)]
    pub(crate) lowered_budget: Option<usize>,
}

impl Ledger {
    /// For a new leader. The time without one is no reason to give up a release.
    pub fn resume(&mut self, now: Time) {
        self.releases.iter_mut().filter(|release| !release.abandoned).for_each(|release| release.at = now);
    }

    /// The part that bears on whose GPUs are whose, for those who only count.
    pub fn without_decisions(&self) -> Self {
        Self { deleted_since: self.deleted_since.clone(), ..Self::default() }
    }

    /// Whether it holds nothing that is still to be carried out.
    pub fn is_settled(&self) -> bool {
        self.releases.is_empty() && self.evictions.is_empty() && self.held_room.is_empty() && self.relabels.is_empty()
    }

    /// Whether it only leaves out releases that `stored` has. A leader that finds those again does no harm.
    pub fn only_tidies(&self, stored: &Self) -> bool {
        (&self.evictions, &self.held_room, &self.setbacks, &self.history)
            == (&stored.evictions, &stored.held_room, &stored.setbacks, &stored.history)
            && (&self.relabels, &self.idle_since) == (&stored.relabels, &stored.idle_since)
            && (&self.unfinished_claims, &self.deleted_since) == (&stored.unfinished_claims, &stored.deleted_since)
            && self.releases.iter().all(|release| stored.releases.contains(release))
    }
}

/// Pods that start together. Each counts as released until it is seen without its gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) at: Time,
    pub(crate) pods: BTreeMap<String, Option<Pin>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) replacement: bool,
    /// Given up. It stays until each pod has been written to, which stops a late patch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abandoned: bool,
}

/// Pods that go together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Eviction {
    pub(crate) due: Time,
    pub(crate) pods: Vec<String>,
    pub(crate) cause: Cause,
    pub(crate) message: String,
    /// The first pod of the work that it makes room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claimant: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abandoned: bool,
}

/// A step in the change of a node's MIG layout. It may be written only while the node's record is still `from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relabel {
    pub node: String,
    pub from: Option<Record>,
    pub to: Record,
    /// The first pod of the work for which the node is being emptied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claimant: Option<String>,
}

/// Why pods are evicted. Each name is the reason of their Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Reclaimed,
    Preempted,
    NotBound,
    NotReady,
    ReleaseFailed,
    MaxRunTime,
    ReplacementOverdue,
    OverLimit,
    OverGpuMemory,
    Idle,
}

impl Cause {
    pub fn code(self) -> String {
        format!("{self:?}")
    }

    /// What its victim's owner can do about it.
    pub fn help(self) -> &'static str {
        match self {
            Self::Reclaimed => "save checkpoints, or set sublet.dev/borrow to \"false\" to stay within the guarantee",
            Self::Preempted => "save checkpoints, or use a higher class",
            Self::NotBound => "see the scheduler's Events on the pod, and loosen its constraints",
            Self::NotReady => "see why the pod does not become ready, such as an image that cannot be pulled",
            Self::ReleaseFailed => "ask an admin which policy refuses the change to the pod",
            Self::MaxRunTime => "split the work, or ask an admin to raise maxRunSeconds",
            Self::ReplacementOverdue => "see why the rollout is stuck",
            Self::OverLimit => "ask an admin to raise gpus.limit",
            Self::OverGpuMemory => "use less GPU memory, or ask for more with sublet.dev/gpu-memory",
            Self::Idle => "end work that is done, or ask an admin to raise maxIdleSeconds",
        }
    }

    /// A Job that always runs out of time or memory, or idles, would otherwise start again for ever.
    pub fn costs_a_retry(self) -> bool {
        matches!(self, Self::MaxRunTime | Self::OverGpuMemory | Self::Idle)
    }
}

/// Keeps work that failed to start from failing again at once, and in the same place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setback {
    pub(crate) cause: Cause,
    pub(crate) count: u32,
    pub(crate) until: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) avoid: Vec<String>,
}

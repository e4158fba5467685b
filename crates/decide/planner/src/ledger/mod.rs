//! What the planner has to remember, because the pods do not show it yet or never will. It is stored
//! before any of it is acted on. Pods are named by their UIDs.

mod budget;
mod evictions;
mod history;
mod pauses;
mod releases;
mod vacancies;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sublet_api::EvictionReason;
use sublet_cluster::Backfill;
use sublet_cluster::state::Reach;
use sublet_cluster::{Capacity, Claimed, Owner, Pin, Time};
use sublet_gpu::mig::Record;

pub(crate) use self::budget::encoded_len;
pub(crate) use self::history::History;
pub(crate) use self::pauses::{Pause, Pauses};
pub(crate) use self::vacancies::{Cause, IdleAllowance, Seat, Shape, Vacancy};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub(crate) releases: Vec<Release>,
    #[serde(with = "evictions")]
    pub(crate) evictions: Vec<Eviction>,
    /// These are the nominations. Each has the node of each pod of its workload.
    pub(crate) held_room: Vec<BTreeMap<String, String>>,
    /// Each nominee has this right. 0.1.0 stored none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) grants: BTreeMap<String, Grant>,
    /// These nominees have more victims than are named yet.
    #[serde(rename = "unfinishedClaims", skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unfinished_nominations: BTreeSet<String>,
    /// The key is `Pod::backoff_key`.
    #[serde(rename = "setbacks")]
    pub(crate) backoffs: BTreeMap<String, Backoff>,
    /// This work has been reclaimed. The key is `Pod::backoff_key`.
    #[serde(skip_serializing_if = "Pauses::is_empty")]
    pub(crate) borrowing_pauses: Pauses,
    /// This work has had other work evicted. The key is the same, or a nominee's namespace and UID.
    #[serde(skip_serializing_if = "Pauses::is_empty")]
    pub(crate) reclaim_pauses: Pauses,
    /// These running pods have this capacity now, and do not show it yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) capacities: BTreeMap<String, Capacity>,
    /// These DRA devices are chosen for these pods, which do not show it yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) claimed: BTreeMap<String, Claimed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) vacancies: Vec<Vacancy>,
    /// The key is a namespace and a `Pod::workload`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) idle_allowances: BTreeMap<String, IdleAllowance>,
    /// These pods have been unable to start since this time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) stuck_since: BTreeMap<String, Time>,
    pub(crate) history: History,
    /// This is the same for what each person of a tenant has held.
    #[serde(skip_serializing_if = "History::is_empty")]
    pub(crate) people: History,
    /// Each stays until its node shows it.
    pub(crate) relabels: Vec<Relabel>,
    /// Each node that we have cut into slices has had no work since this time.
    pub(crate) idle_since: BTreeMap<String, Time>,
    /// Each tenant whose pods still run has had no Tenant since this time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) deleted_since: BTreeMap<String, Time>,
    /// Each leader finds this out for itself.
    #[serde(skip)]
    pub(crate) lowered_budget: Option<usize>,
}

impl Ledger {
    /// A new leader calls this. The time without one is no reason to give up a release.
    pub fn resume(&mut self, now: Time) {
        for release in self.releases.iter_mut().filter(|release| !release.abandoned) {
            release.at = now;
        }
    }

    /// This belongs in the next snapshot, since it bears on whose GPUs are whose.
    pub fn deleted_since(&self) -> &BTreeMap<String, Time> {
        &self.deleted_since
    }

    /// The owners that the next snapshot should have in `Listers::makers`, each with its namespace.
    pub fn makers(&self) -> BTreeSet<(&str, &Owner)> {
        let all =
            self.vacancies.iter().filter_map(|it| Some((it.shape.namespace.as_str(), it.shape.readable_maker()?)));
        all.filter(|(_, maker)| !maker.is_a_job()).collect()
    }

    /// Whether it holds nothing that is still to be carried out.
    pub fn is_settled(&self) -> bool {
        self.releases.is_empty()
            && self.evictions.is_empty()
            && self.held_room.is_empty()
            && self.relabels.is_empty()
            && self.claimed.is_empty()
    }

    /// Whether it only leaves out releases that `stored` has. A leader that finds those again does no harm.
    pub fn only_tidies(&self, stored: &Self) -> bool {
        (&self.evictions, &self.held_room, &self.backoffs, &self.history)
            == (&stored.evictions, &stored.held_room, &stored.backoffs, &stored.history)
            && (&self.relabels, &self.idle_since, &self.people)
                == (&stored.relabels, &stored.idle_since, &stored.people)
            && (&self.unfinished_nominations, &self.deleted_since)
                == (&stored.unfinished_nominations, &stored.deleted_since)
            && (&self.borrowing_pauses, &self.reclaim_pauses) == (&stored.borrowing_pauses, &stored.reclaim_pauses)
            && (&self.capacities, &self.grants) == (&stored.capacities, &stored.grants)
            && (&self.vacancies, &self.idle_allowances, &self.stuck_since)
                == (&stored.vacancies, &stored.idle_allowances, &stored.stuck_since)
            && self.claimed.iter().all(|(uid, claimed)| stored.claimed.get(uid) == Some(claimed))
            && self.releases.iter().all(|release| stored.releases.contains(release))
    }
}

/// Pods that start together. Each counts as released until it is seen without its gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "releases::StoredRelease")]
pub(crate) struct Release {
    pub(crate) at: Time,
    pub(crate) pods: BTreeMap<String, Option<Pin>>,
    /// Each pod, in that order, has the cards that are tied to its node, or `None` if it borrows. 0.1.0 stored none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ties: Vec<Option<u32>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) replacement: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) backfill: Option<Backfill>,
    /// The release was given up. It stays until each pod has been written to, which stops a late patch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abandoned: bool,
}

/// A `QuotaMode`, in a form that outlasts the pass. With `replaces`, it has the credit of the pods that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Grant {
    Guaranteed {
        reach: Reach,
        mixes_classes: bool,
        replaces: bool,
    },
    /// The account is so many levels above the workload's own.
    Covered {
        levels_up: usize,
        replaces: bool,
    },
    Borrowing,
}

/// Pods that go together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Eviction {
    pub(crate) due: Time,
    pub(crate) pods: Vec<String>,
    pub(crate) cause: EvictionReason,
    pub(crate) message: String,
    /// It makes room for the workload with this pod.
    #[serde(rename = "claimant", default, skip_serializing_if = "Option::is_none")]
    pub(crate) nominee: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abandoned: bool,
}

/// A step in the change of a node's MIG layout. It may be written only while the node's record is still `from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relabel {
    pub node: String,
    pub from: Option<Record>,
    pub to: Record,
    /// The node is being emptied for the workload with this pod.
    #[serde(rename = "claimant", default, skip_serializing_if = "Option::is_none")]
    pub(crate) nominee: Option<String>,
}

/// Keeps work that failed to start from failing again at once, and in the same place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub(crate) cause: EvictionReason,
    pub(crate) count: u32,
    pub(crate) until: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) avoid: Vec<String>,
}

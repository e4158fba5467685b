//! The ledger's budget in bytes. A ConfigMap holds 1 MiB.
//!
//! New nominations stop first, then new evictions, and releases last. So however much is being reclaimed, work that
//! has room can still start. History takes what is left, and is dropped when that is too little.

use std::io;

use serde::Serialize;
use sublet_cluster::PodId;
use sublet_cluster::state::ClusterState;
use sublet_gpu::Source;
use sublet_gpu::dra::MAX_DEVICES;

use super::{Grant, Ledger};

const FULL_BUDGET: usize = 896 << 10;
/// This is enough for one pod's release or eviction.
const LEAST_BUDGET: usize = 768;

#[derive(Clone, Copy)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn for_releases(self) -> usize {
        self.0
    }

    pub(crate) fn for_evictions(self) -> usize {
        self.0 * 11 / 14
    }

    pub(crate) fn for_nominations(self) -> usize {
        self.0 * 10 / 14
    }

    /// The victims of one nomination that are named at a time. The others follow as these go.
    pub(crate) fn for_a_wave(self) -> usize {
        self.0 / 7
    }

    pub(crate) fn for_vacancies(self) -> usize {
        self.0 / 4
    }

    /// A pod's release takes its UID, and a hostname of up to 63 characters. With DRA it takes both again, and the UUIDs.
    pub(crate) fn holds_a_gang_of(self, state: &ClusterState, pods: &[PodId]) -> bool {
        let bytes = |&pod: &PodId| match state.demand(pod) {
            demand if demand.source == Source::Dra => {
                260 + 60 * demand.devices.iter().map(|it| it.count.min(MAX_DEVICES) as usize).sum::<usize>()
            }
            _ => 120,
        };
        pods.iter().map(bytes).sum::<usize>() <= self.0
    }
}

impl Grant {
    /// The longest takes this much, with its nominee's UID.
    pub(crate) const BYTES: usize = 120;
}

impl Ledger {
    pub(crate) fn budget(&self) -> Budget {
        Budget(self.lowered_budget.unwrap_or(FULL_BUDGET))
    }

    /// Call this when the API server has refused `refused` for its size. It drops history, and has the next plans decide
    /// less at a time.
    pub fn lower_budget(&mut self, refused: &Self) {
        self.lowered_budget = Some((encoded_len(refused).min(self.budget().0) * 3 / 4).max(LEAST_BUDGET));
        self.fit_budget();
    }

    pub fn restore_budget(&mut self) {
        self.lowered_budget = None;
    }

    pub(crate) fn fit_budget(&mut self) {
        if encoded_len(self) > self.budget().0 {
            self.forget_history();
            if encoded_len(self) > self.budget().0 {
                self.vacancies.clear();
            }
        }
    }

    /// Drops what only makes later decisions better, and never a decision.
    pub fn forget_history(&mut self) {
        self.history = Default::default();
        self.people = Default::default();
        self.idle_since.clear();
        self.backoffs.clear();
        self.idle_allowances.clear();
        self.stuck_since.clear();
        self.borrowing_pauses = Default::default();
        self.reclaim_pauses = Default::default();
    }
}

/// The length of its JSON.
pub(crate) fn encoded_len(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX, |()| counter.0)
}

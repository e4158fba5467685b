//! Which running work a guarantee covers, and which is borrowing.
//!
//! Each guarantee is filled in the tenant's own order: class, `priority`, then age. A gang that does
//! not fit whole is left out whole. What a tenant's own guarantee leaves out may be covered by an
//! ancestor's, and then only its relatives can reclaim it. That does not hold for a deleted tenant's work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_api::WorkloadClass;
use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Run};
use crate::state::Accounts;

impl Pass<'_> {
    /// Sets each run's shelter, once in a pass.
    pub(super) fn find_shelters(&mut self) {
        if self.memo.loose_runs.is_some() {
            return;
        }
        let accounts = &self.cluster.accounts;
        let mut filled: HashMap<(usize, usize), Gpus> = HashMap::new();
        let mut outside: Vec<Vec<usize>> = vec![Vec::new(); accounts.all.len()];
        for (&leaf, runs) in &self.runs_of {
            outside[leaf] = runs.iter().copied().filter(|&run| self.runs[run].fate != Fate::Leaving).collect();
        }
        for account in (Accounts::ROOT + 1..accounts.all.len()).rev() {
            let mut runs = std::mem::take(&mut outside[account]);
            runs.sort_by_cached_key(|&run| (self.rank(&self.runs[run]), run));
            for index in runs {
                let run = &self.runs[index];
                let mut amounts: BTreeMap<usize, Gpus> = BTreeMap::new();
                let seats = run.pods.iter().filter_map(|&pod| self.cluster.seats[pod].as_ref());
                seats
                    .filter(|seat| seat.gpus > Gpus::ZERO)
                    .for_each(|seat| *amounts.entry(seat.pool).or_default() += seat.gpus);
                let fits = |(&pool, &gpus): (&usize, &Gpus)| {
                    filled.get(&(account, pool)).copied().unwrap_or_default() + gpus
                        <= accounts.balance(account, pool).protected()
                };
                let has_its_core = run.core.is_none_or(|core| self.runs[core].shelter.is_some());
                if !run.may_be_reclaimed() || has_its_core && amounts.iter().all(fits) {
                    for (&above, (&pool, &gpus)) in
                        accounts.all[account].path.iter().flat_map(|a| amounts.iter().map(move |p| (a, p)))
                    {
                        *filled.entry((above, pool)).or_default() += gpus;
                    }
                    self.runs[index].shelter = Some(account);
                } else if !run.is_orphaned {
                    outside[accounts.all[account].path[1]].push(index);
                }
            }
        }
        let is_loose = |run: &Run| run.shelter != run.leaf || matches!(run.fate, Fate::Leaving | Fate::Doomed(_));
        self.memo.loose_runs = Some((0..self.runs.len()).filter(|&run| is_loose(&self.runs[run])).collect());
    }

    fn rank(&self, run: &Run) -> impl Ord + use<> {
        let pods = || run.pods.iter().map(|&pod| self.cluster.pods[pod]);
        let may_borrow = pods().all(|pod| pod.demand.may_borrow || pod.is_unqueued);
        // Otherwise a notebook would become a borrower, and so lose its place, as soon as training starts.
        let class = run.class.filter(|_| !self.protects_interactive(run));
        (
            run.may_be_reclaimed(),
            run.is_elastic,
            may_borrow,
            class,
            Reverse(pods().map(|pod| pod.priority).max()),
            run.since,
        )
    }

    pub(super) fn protects_interactive(&self, run: &Run) -> bool {
        let spec = run.leaf.and_then(|leaf| self.cluster.accounts.specs(leaf).next());
        spec.is_some_and(|(_, spec)| spec.rules.protect_interactive == Some(true))
    }
}

impl Run {
    pub(super) fn may_be_reclaimed(&self) -> bool {
        self.since.is_some() && self.class.is_some_and(|class| class != WorkloadClass::RealTime || self.is_forfeit)
    }
}

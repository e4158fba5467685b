//! Keeps work that has waited long from starving. Nothing is evicted for it: smaller work just stops
//! passing it. A hold is worked out anew in each pass, and stays put because its nodes only get emptier.

use sublet_gpu::Gpus;

use super::Pass;
use super::place::check_budgets;
use super::units::{Fate, Run};
use super::victims::{Cost, Found};
use crate::Wait;
use crate::state::Standing;

/// In each phase. Each looks at all that runs, and each hold keeps GPUs idle.
pub(super) const HOLD_SEARCHES: usize = 8;

/// Keeps the work behind a place in a line from using a budget that the work in that place waits for.
pub(super) struct Barrier {
    place: usize,
    /// `None` for all pools.
    pool: Option<usize>,
    stops_borrowing: bool,
    stops_cpu_pods: bool,
}

impl Pass<'_> {
    pub(super) fn is_old(&mut self, work: usize) -> bool {
        self.is_due(self.works[work].since.after(self.cluster.snapshot.settings.queue.hold_room_after()))
    }

    /// Services and pods that are stuck would be waited for in vain.
    fn will_end(&self, run: &Run) -> bool {
        let pod = self.cluster.pods[run.pods[0]];
        matches!(run.fate, Fate::Leaving | Fate::Doomed(_)) || !pod.is_endless() && pod.ends.is_none()
    }

    /// The seats that will be free soonest, if the work is old and there is something to hold.
    pub(super) fn find_room_to_hold(&mut self, index: usize, pools: &[usize], standing: Standing) -> Option<Found> {
        let work = &self.works[index];
        let has_idle = pools.iter().any(|&pool| self.cluster.rooms.pools[pool].idle > Gpus::ZERO);
        let is_blocked = work.wait.as_ref().is_some_and(Wait::is_for_room) && !self.lines[&work.leaf].holds_room;
        if !has_idle || !is_blocked || self.memo.hold_searches == 0 || !self.is_old(index) {
            return None;
        }
        self.memo.hold_searches -= 1;
        let own = self.works[index].run;
        let ending = self.runs.iter().zip(0..).filter(|(run, index)| Some(*index) != own && self.will_end(run));
        let cost = |run: &Run| if run.fate == Fate::Running { run.gpus.parts() } else { 0 };
        let candidates = ending.map(|(run, index)| (Cost([cost(run).into(), 0, 0, 0, 0, 0, 0, 0]), index)).collect();
        self.find_victims(index, pools, standing, candidates, None)
    }

    pub(super) fn hold(&mut self, work: usize, found: Found) {
        self.cluster.seat_all(found.seats);
        self.holding.push(work);
        self.works[work].stop(Wait::Draining);
        self.lines.entry(self.works[work].leaf).and_modify(|line| line.holds_room = true);
    }

    /// For old work that waits for its own tenant's limits or guarantee, and would fit once that tenant's jobs end.
    pub(super) fn raise_barriers(&mut self, index: usize, place: usize) {
        let leaf = self.works[index].leaf;
        let line = &self.lines[&leaf];
        if !line.barriers.is_empty() || place + 1 == line.works.len() || !self.is_old(index) {
            return;
        }
        // It is about to borrow, and younger work is not to take that away by the guarantee.
        if self.works[index].may_borrow
            && self.could_start(index, &self.lines[&leaf].pools.clone(), Standing::Borrowing)
        {
            return self.keep_ahead(index);
        }
        let within = Standing::Within { account: leaf, credit: Gpus::ZERO };
        for pool in self.lines[&leaf].pools.clone() {
            let may_borrow = self.works[index].may_borrow;
            let balance = self.cluster.accounts.balance(leaf, pool);
            // With no guarantee left, there is nothing that others could take first.
            let standings = [
                may_borrow.then_some(Standing::Borrowing),
                (balance.used < balance.guaranteed || !may_borrow).then_some(within),
            ];
            for standing in standings.into_iter().flatten() {
                let Some(Err(wait)) = self.try_budgets(index, pool, standing) else { continue };
                if matches!(wait, Wait::NotLent { .. }) {
                    continue;
                }
                let runs =
                    self.runs_of.get(&leaf).into_iter().flatten().filter(|&&run| Some(run) != self.works[index].run);
                let ending: Vec<_> = runs
                    .map(|&run| &self.runs[run])
                    .filter(|run| self.will_end(run))
                    .flat_map(|run| run.pods.clone())
                    .collect();
                let seats = self.cluster.unseat_all(&ending);
                let would_fit =
                    matches!(self.try_budgets(index, pool, standing), Some(Ok(()) | Err(Wait::NotLent { .. })));
                self.cluster.seat_all(seats);
                let barrier = Barrier {
                    place,
                    pool: matches!(wait, Wait::Guarantee { .. } | Wait::PoolLimit { .. }).then_some(pool),
                    stops_borrowing: standing == Standing::Borrowing || !may_borrow,
                    stops_cpu_pods: matches!(wait, Wait::Quota { .. }),
                };
                self.lines.entry(leaf).and_modify(|line| line.barriers.extend(would_fit.then_some(barrier)));
            }
        }
    }

    /// The work behind it in its line is not served by the guarantee, and gets its turn with the borrowers.
    fn keep_ahead(&mut self, work: usize) {
        let Some(line) = self.lines.get_mut(&self.works[work].leaf) else { return };
        let place = line.works.iter().position(|other| *other == work).unwrap_or(0);
        line.barriers.push(Barrier { place, pool: None, stops_borrowing: false, stops_cpu_pods: false });
    }

    /// What the budgets alone say to a work in a pool. `None` if it cannot run there.
    fn try_budgets(&mut self, work: usize, pool: usize, standing: Standing) -> Option<Result<(), Wait>> {
        let (work, cluster) = (&self.works[work], &mut self.cluster);
        let outcome = work.pods.iter().find_map(|&pod| {
            match check_budgets(cluster, work, &cluster.wish(pod, work.leaf, standing), pool) {
                Some(Ok(())) => {}
                failure => return Some(failure.map(|outcome| outcome.map_err(|shortfall| shortfall.wait))),
            }
            let mut seat = cluster.seat_in(pod, None);
            if let Some(least) =
                cluster.rooms.least_value(cluster.shape(pod), pool).filter(|_| cluster.shape(pod).is_placed())
            {
                (seat.pool, seat.gpus) = (pool, least + cluster.claimed(pod));
            }
            cluster.seat(pod, seat);
            None
        });
        cluster.unseat_all(&work.pods);
        outcome.unwrap_or(Some(Ok(())))
    }

    /// Whether the work in a place has to stay behind older work, in a pool or, without GPUs, at all.
    pub(super) fn is_barred(&mut self, work: usize, place: usize, pool: Option<usize>, borrows: bool) -> bool {
        let line = &self.lines[&self.works[work].leaf];
        let stops = |barrier: &&Barrier| {
            let is_its_pool = pool.map_or(barrier.stops_cpu_pods, |pool| barrier.pool.is_none_or(|own| own == pool));
            barrier.place < place && is_its_pool && (barrier.stops_borrowing || !borrows)
        };
        let Some(barrier) = line.barriers.iter().find(stops) else { return false };
        let ahead = self.cluster.pods[self.works[line.works[barrier.place]].pods[0]];
        if borrows || barrier.stops_borrowing || !self.works[work].may_borrow {
            self.works[work].note(Wait::Behind(format!("{}/{}", ahead.namespace, ahead.name)));
        }
        true
    }
}

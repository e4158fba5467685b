//! Who may evict whom, and at what cost.

use sublet_api::WorkloadClass;
use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Run};
use super::victims::{Cost, Found};
use crate::ledger::encoded_len;
use crate::state::{Accounts, Seat, Standing};
use crate::{Cause, Time};

/// Each is checked in every pass. Work beyond them gets its turn as these end.
const MOST_CLAIMS: usize = 64;
/// A cheaper victim is worth a wait of up to this many milliseconds for its minimum run time.
const WORTH_WAITING: u64 = 60_000;

impl Pass<'_> {
    /// Every right by which a work could start, the strongest first.
    pub(super) fn standings(&self, index: usize, pools: &[usize]) -> Vec<Standing> {
        let (work, accounts) = (&self.works[index], &self.cluster.accounts);
        let has_guarantee =
            |account: &usize| pools.iter().any(|&pool| accounts.balance(*account, pool).guaranteed > Gpus::ZERO);
        let mut standings = Vec::new();
        if has_guarantee(&work.leaf) {
            let credit = self.replacement_credit(index, pools);
            for credit in [Gpus::ZERO].into_iter().chain((credit > Gpus::ZERO).then_some(credit)) {
                standings.push(Standing::Within { account: work.leaf, credit });
                standings.extend((work.class == Some(WorkloadClass::RealTime)).then_some(Standing::Firm { credit }));
            }
        }
        if work.may_borrow {
            let ancestors = accounts.all[work.leaf].path[1..].iter().copied().filter(has_guarantee);
            standings.extend(ancestors.map(|account| Standing::Within { account, credit: Gpus::ZERO }));
            standings.push(Standing::Borrowing);
        }
        standings
    }

    /// What the pods hold that a service's new pod replaces: all that are stopping, and one of an older revision.
    fn replacement_credit(&self, work: usize, pools: &[usize]) -> Gpus {
        let (work, pods) = (&self.works[work], self.cluster.pods);
        let new = pods[work.pods[0]];
        let is_overdue =
            self.open.setback(new).is_some_and(|s| s.cause == Cause::ReplacementOverdue && self.now < s.until);
        let Some(service) = new.service().filter(|_| work.pods.len() == 1 && !is_overdue) else { return Gpus::ZERO };
        let (mut stopping, mut older) = (Gpus::ZERO, Gpus::ZERO);
        for run in self.runs_of.get(&work.leaf).into_iter().flatten().map(|&run| &self.runs[run]) {
            let (old, seat) = (pods[run.pods[0]], &self.cluster.seats[run.pods[0]]);
            let is_in_pool = seat.as_ref().is_some_and(|seat| pools.contains(&seat.pool));
            if old.service() != Some(service) || old.namespace != new.namespace || !is_in_pool {
                continue;
            }
            match run.fate {
                Fate::Leaving => stopping += run.gpus,
                Fate::Running if old.owner != new.owner && old.created <= new.created => older = older.max(run.gpus),
                _ => {}
            }
        }
        stopping + older
    }

    /// The cheapest way to make a work fit by any of these rights. An open claim, with the seats that it
    /// holds, looks for new victims only while it has not named them all.
    pub(super) fn cheapest(
        &mut self,
        index: usize,
        pools: &[usize],
        standings: Vec<Standing>,
        held: Option<&[(usize, Seat)]>,
    ) -> Option<Found> {
        let is_open = held.is_some();
        let budget = self.open.ledger.budget().for_claims();
        if !is_open && (self.open.ledger.held_room.len() >= MOST_CLAIMS || self.open.bytes >= budget) {
            return None;
        }
        self.find_shelters();
        let mut best: Option<Found> = None;
        for standing in standings {
            if !is_open && !self.can_come_within(index, pools, standing) {
                continue;
            }
            let (work, accounts) = (&self.works[index], &self.cluster.accounts);
            let own = self.runs_of.get(&work.leaf).map_or(&[][..], Vec::as_slice);
            let has_lower_class = own.iter().any(|&run| self.gives_way(&self.runs[run], index));
            let mut key = None;
            match standing {
                _ if is_open => {}
                Standing::Within { account, credit } if !has_lower_class => {
                    // Then the outcome is the same for the twins of every tenant without a family or limits.
                    let has_limits = accounts.specs(work.leaf).any(|(_, spec)| {
                        let gpus = &spec.gpus;
                        gpus.limit.or(gpus.max_per_node).is_some()
                            || !gpus.pools.is_empty()
                            || !spec.rules.quota.compute().is_empty()
                    });
                    let is_plain = account == work.leaf
                        && credit == Gpus::ZERO
                        && !has_limits
                        && self.is_within(index, pools, standing);
                    key = work
                        .twin
                        .filter(|_| is_plain)
                        .map(|twin| (twin, pools.to_vec(), accounts.all[account].path[1]));
                }
                _ if !has_lower_class => continue,
                _ => {}
            }
            if key.as_ref().is_some_and(|key| self.memo.no_victims.contains(key)) {
                continue;
            }
            let claimant = is_open.then(|| self.claimant(index));
            let loose = self.memo.loose_runs.iter().flatten().filter(|&&run| self.runs[run].leaf != Some(work.leaf));
            let price = |&run: &usize| Some((self.price(&self.runs[run], index, standing, claimant.as_ref())?, run));
            let candidates: Vec<_> = own.iter().chain(loose).filter_map(price).collect();
            // Without a guarantee behind it, work holds no room that it does not free itself.
            let is_earned = |found: &Found| is_open || standing != Standing::Borrowing || found.cost > Cost::default();
            let found =
                if candidates.is_empty() { None } else { self.find_victims(index, pools, standing, candidates, held) };
            match found.filter(|found| !found.victims.is_empty() && is_earned(found)) {
                Some(found) if best.as_ref().is_none_or(|best| found.cost < best.cost) => best = Some(found),
                Some(_) => {}
                None => self.memo.no_victims.extend(key),
            }
        }
        best.filter(|found| is_open || self.open.bytes + encoded_len(&self.held_room(found)) <= budget)
    }

    /// Whether it would be within that guarantee without the pods of its own tenant that may go. Most
    /// waiting work is not, which spares a look at every borrower in the cluster.
    fn can_come_within(&mut self, work: usize, pools: &[usize], standing: Standing) -> bool {
        if !matches!(standing, Standing::Within { .. }) || self.is_within(work, pools, standing) {
            return true;
        }
        let own = self.runs_of.get(&self.works[work].leaf).into_iter().flatten().map(|&run| &self.runs[run]);
        let may_go = own.filter(|run| matches!(run.fate, Fate::Leaving | Fate::Doomed(_)) || self.gives_way(run, work));
        let seats = self.cluster.unseat_all(&may_go.flat_map(Run::pods_to_go).collect::<Vec<_>>());
        let is_within = !seats.is_empty() && self.is_within(work, pools, standing);
        self.cluster.seat_all(seats);
        is_within
    }

    /// Whether a work, with nothing evicted, would be within the guarantee that a standing names.
    pub(super) fn is_within(&self, work: usize, pools: &[usize], standing: Standing) -> bool {
        let (work, cluster) = (&self.works[work], &self.cluster);
        let fits = |pool, gpus| cluster.accounts.check_standing(work.leaf, pool, gpus, standing).is_ok();
        let value = |pod: usize, pool| match cluster.shape(pod) {
            shape if shape.is_placed() => Some(cluster.rooms.least_value(shape, pool)? + cluster.claimed(pod)),
            _ => Some(cluster.claimed(pod)),
        };
        match *pools {
            [pool] => {
                work.pods.iter().map(|&pod| value(pod, pool)).sum::<Option<Gpus>>().is_some_and(|gpus| fits(pool, gpus))
            }
            // The search will show whether all of them fit.
            _ => work
                .pods
                .iter()
                .all(|&pod| pools.iter().any(|&pool| value(pod, pool).is_some_and(|gpus| fits(pool, gpus)))),
        }
    }

    /// Whether a run has to yield to its own tenant's work, by their classes.
    pub(super) fn gives_way(&self, run: &Run, work: usize) -> bool {
        let work = &self.works[work];
        run.leaf == Some(work.leaf)
            && work.class.is_some_and(|class| Some(class) < run.class)
            && run.may_be_reclaimed()
            && !(run.class == Some(WorkloadClass::Interactive) && self.protects_interactive(run))
    }

    /// What it costs to evict a run for a work, if that is allowed.
    pub(super) fn price(&self, run: &Run, work: usize, standing: Standing, claimant: Option<&String>) -> Option<Cost> {
        let snapshot = self.cluster.snapshot;
        match run.fate {
            Fate::Leaving => return Some(Cost::default()),
            Fate::Doomed(eviction) => {
                let eviction = &self.open.ledger.evictions[eviction];
                if claimant.is_none()
                    || eviction.claimant.as_ref() != claimant
                    || self.open.has_begun(eviction, self.now)
                {
                    return Some(Cost::default());
                }
            }
            Fate::Running
                if claimant.is_none_or(|claimant| snapshot.ledger.unfinished_claims.contains(claimant))
                    && !snapshot.settings.queue.pause_evictions => {}
            Fate::Running | Fate::Frozen => return None,
        }
        let (accounts, pods) = (&self.cluster.accounts, || run.pods_to_go().map(|pod| self.cluster.pods[pod]));
        let is_borrower = match standing {
            Standing::Within { account, credit } => {
                let is_above = |shelter| shelter != account && accounts.is_under(account, shelter);
                run.shelter.is_none_or(is_above)
                    && !accounts.is_under(run.leaf.unwrap_or(Accounts::ROOT), account)
                    // Two rollouts would otherwise take turns for ever.
                    && !(credit > Gpus::ZERO && pods().any(|pod| pod.is_replacement))
            }
            Standing::Firm { .. } | Standing::Borrowing => false,
        };
        let is_its_own_gang = self.works[work].run.is_some_and(|own| std::ptr::eq(&self.runs[own], run));
        let has_frozen_tail = run.tail.iter().any(|pod| self.open.frozen.contains(pod));
        if !(is_borrower && run.may_be_reclaimed() || self.gives_way(run, work)) || is_its_own_gang || has_frozen_tail {
            return None;
        }
        let seats = run.pods_to_go().filter_map(|pod| self.cluster.seats[pod].as_ref());
        // Never 0, which stands for what leaves anyway.
        let gpus = u128::from(seats.map(|seat| seat.gpus).sum::<Gpus>().parts()).max(1);
        let (when, until_ripe) = (|holds: bool| if holds { gpus } else { 0 }, self.ripe(run).since(self.now));
        let guarded = when(pods().any(|pod| snapshot.surroundings.guard(pod)));
        let lost_work = gpus * u128::from(self.now.since(run.since?));
        if run.is_orphaned {
            // Nobody answers for it, so it goes before any work of a living tenant's.
            return Some(Cost([guarded, 0, 0, 0, 0, gpus, until_ripe.into(), lost_work]));
        }
        Some(Cost([
            guarded,
            when(run.shelter.is_some()),
            when(until_ripe > WORTH_WAITING),
            when(!run.is_elastic),
            gpus,
            gpus * run.class.map_or(0, WorkloadClass::priority).unsigned_abs() as u128,
            until_ripe.into(),
            lost_work,
        ]))
    }

    /// When a run has had its minimum run time.
    pub(super) fn ripe(&self, run: &Run) -> Time {
        let seats =
            run.pods.iter().filter_map(|&pod| self.cluster.seats[pod].as_ref()).filter(|seat| seat.gpus > Gpus::ZERO);
        let min_run = seats.map(|seat| self.cluster.rooms.pools[seat.pool].policy.min_run()).max();
        run.since.unwrap_or_default().after(min_run.unwrap_or(0))
    }
}

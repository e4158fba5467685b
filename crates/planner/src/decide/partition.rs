//! Chooses MIG layouts for work that waits, by giving them to nodes on trial and seating it there.
//! Only work that could really start then has a node changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use sublet_gpu::mig::Layout;
use sublet_gpu::{Gpus, Inventory};

use super::Pass;
use super::units::Progress;
use super::victims::Cost;
use crate::Wait;
use crate::state::Standing;

/// For each tenant in one round, how much work may search for a layout and find none.
const MOST_MISSES: usize = 4;
/// How many more nodes than a work has pods are tried with one layout.
const SPARE_NODES: usize = 8;
const MOST_RELABELS: usize = 64;

/// A node that may be changed, with the runs that would have to leave it.
type Candidate = (Cost, usize, Vec<usize>);

/// What one round needs again and again.
struct Round {
    borrows: bool,
    /// A pod of each shape that waits, and how many have it.
    demand: BTreeMap<usize, (usize, u64)>,
    run_of: Option<HashMap<usize, usize>>,
}

impl Pass<'_> {
    /// One round: for the work within a guarantee, or for the borrowers.
    pub(super) fn partition(&mut self, borrows: bool) {
        let Self { cluster, lines, works, .. } = &*self;
        let is_on_demand =
            |pool: &usize| cluster.snapshot.pools.mig_on_demand(cluster.rooms.pools[*pool].name).is_some();
        let pools: Vec<_> = (0..cluster.rooms.pools.len()).filter(is_on_demand).collect();
        let lines = lines.values().filter(|line| pools.iter().any(|pool| line.pools.contains(pool)));
        let mut turns: Vec<_> = lines.flat_map(|line| line.works.iter().copied().zip(0..)).collect();
        turns.retain(|&(work, _)| {
            let work = &works[work];
            let lacks_room = work.wait.as_ref().is_none_or(lacks_room);
            work.progress == Progress::InLine && work.uses_gpus && lacks_room && (work.may_borrow || !borrows)
        });
        turns.sort_by_key(|&(work, place)| (place, works[work].since));
        let mut round = Round { borrows, demand: BTreeMap::new(), run_of: None };
        for &pod in turns.iter().flat_map(|&(work, _)| &works[work].pods) {
            round.demand.entry(cluster.shape_ids[pod]).or_insert((pod, 0)).1 += 1;
        }
        if turns.is_empty() {
            return;
        }

        self.set_coming_open(true);
        let (mut failed, mut misses) = (BTreeMap::<_, usize>::new(), BTreeMap::<usize, usize>::new());
        for (work, place) in turns {
            let (leaf, twin) = (self.works[work].leaf, self.works[work].twin.map(|twin| (self.works[work].leaf, twin)));
            if let Some(&first) = twin.and_then(|twin| failed.get(&twin)) {
                self.works[work].wait = self.works[first].wait.clone();
                continue;
            }
            let mut open = pools.clone();
            open.retain(|&pool| {
                self.lines[&leaf].pools.contains(&pool) && !self.is_barred(work, place, Some(pool), borrows)
            });
            let misses = misses.entry(leaf).or_default();
            if self.may_have_a_turn(work)
                && open.into_iter().any(|pool| self.find_layout(work, pool, &mut round, misses))
            {
                self.holding.push(work);
                self.works[work].stop(Wait::Repartitioning);
            } else {
                failed.extend(twin.map(|twin| (twin, work)));
            }
        }
        self.set_coming_open(false);
        round.demand.values().for_each(|(pod, _)| self.cluster.forget_kinds(*pod));
    }

    fn set_coming_open(&mut self, is_open: bool) {
        self.layouts.coming.iter().for_each(|&room| self.cluster.rooms.set_open(room, is_open));
        self.memo.forget_failures();
    }

    /// Seats a work on nodes that are being changed, or else begins a change for it.
    fn find_layout(&mut self, work: usize, pool: usize, round: &mut Round, misses: &mut usize) -> bool {
        let leaf = self.works[work].leaf;
        let balance = self.cluster.accounts.balance(leaf, pool);
        let standing = match round.borrows {
            true => Standing::Borrowing,
            false if balance.used < balance.guaranteed => Standing::Within { account: leaf, credit: Gpus::ZERO },
            false => return false,
        };
        if !self.layouts.coming.is_empty() && self.seat_on_coming(work, pool, standing).is_ok() {
            return true;
        }
        let options = self.options(work, pool, round);
        if options.is_empty() {
            return false;
        }
        self.works[work].note(Wait::Layout);
        if *misses >= MOST_MISSES || self.open.ledger.relabels.len() >= MOST_RELABELS {
            return false;
        }
        let may_evict = !round.borrows && self.open.bytes < self.open.ledger.budget().for_claims();
        for evicts in [false].into_iter().chain(may_evict.then_some(true)) {
            for (layout, rooms) in &options {
                let candidates = self.candidates(work, rooms, evicts.then_some((standing, &mut *round)));
                match self.try_layout(work, pool, standing, layout, candidates) {
                    Ok(()) => return true,
                    Err(Wait::Guarantee { .. }) if self.works[work].may_borrow => {}
                    Err(wait) if !lacks_room(&wait) => self.works[work].note(wait),
                    Err(_) => {}
                }
            }
        }
        *misses += 1;
        false
    }

    fn seat_on_coming(&mut self, work: usize, pool: usize, standing: Standing) -> Result<BTreeSet<usize>, Wait> {
        self.works[work].pods.iter().for_each(|&pod| self.cluster.forget_kinds(pod));
        self.seat_work(work, &[pool], standing)?;
        let rooms = self.works[work].pods.iter().filter_map(|&pod| self.cluster.seats[pod].as_ref()?.room);
        let rooms: BTreeSet<_> = rooms.filter(|room| self.layouts.coming.contains(room)).collect();
        if rooms.is_empty() {
            self.cluster.unseat_all(&self.works[work].pods);
            return Err(Wait::NoRoom);
        }
        Ok(rooms)
    }

    /// The layouts that offer what a work asks for, each with the nodes that could have it. First is the one
    /// that serves most of all that waits, then the one that costs the work least, then the most varied.
    fn options(&self, work: usize, pool: usize, round: &Round) -> Vec<(Layout, Vec<usize>)> {
        let shape = self.cluster.shape(self.works[work].pods[0]);
        let served = |inventory: &Inventory| -> u64 {
            let waiting = round.demand.values().map(|&(pod, count)| (self.cluster.shape(pod), count));
            let offered: Vec<_> = waiting.filter(|(shape, _)| shape.is_offered_by(inventory)).collect();
            let asked = |name| {
                let devices =
                    offered.iter().flat_map(|(shape, pods)| shape.devices.iter().map(move |d| (d.0, d.2, pods)));
                devices
                    .filter(|device| device.0 == name)
                    .fold(0u64, |sum, d| sum.saturating_add(d.1.saturating_mul(*d.2)))
            };
            inventory.devices().map(|(name, device)| device.count.min(asked(name))).sum()
        };
        let kinds = self.cluster.rooms.kinds_in(pool).filter(|_| shape.is_placed());
        let mut options: Vec<_> = kinds
            .flat_map(|kind| kind.layouts.iter().map(move |(layout, inventory)| (layout, inventory, &kind.rooms)))
            .filter(|(_, inventory, _)| shape.is_offered_by(inventory))
            .collect();
        options.sort_by_cached_key(|(layout, inventory, _)| {
            let cost = inventory.value_of(&shape.demand.request, &self.cluster.snapshot.settings.catalogue);
            (Reverse(served(inventory)), cost, Reverse(layout.slices.len()))
        });
        options
            .into_iter()
            .map(|(layout, _, rooms)| {
                // The slices of a faulty card would be of no use, and the node would go back and forth.
                let is_of_use = |room: &usize| {
                    self.mig(*room).is_some_and(|mig| mig.layout() != *layout)
                        && (layout.is_whole() || !self.cluster.has_a_fault(*room))
                };
                (layout.clone(), rooms.iter().copied().filter(is_of_use).collect())
            })
            .collect()
    }

    /// The idle ones; and for work with a right to evict, those that hold nothing but what it may evict.
    fn candidates(&mut self, work: usize, rooms: &[usize], right: Option<(Standing, &mut Round)>) -> Vec<Candidate> {
        let mut rooms = rooms.to_vec();
        rooms.retain(|&room| (right.is_some() || self.is_idle(room)) && self.may_change(room));
        let Some((standing, round)) = right else {
            return rooms.into_iter().map(|room| (Cost::default(), room, Vec::new())).collect();
        };
        self.find_shelters();
        let run_of = round.run_of.get_or_insert_with(|| {
            self.runs.iter().zip(0..).flat_map(|(run, index)| run.pods.iter().map(move |&pod| (pod, index))).collect()
        });
        let candidate = |room: usize| {
            let runs: BTreeSet<_> =
                self.cluster.gpu_pods(room).map(|pod| run_of.get(&pod).copied()).collect::<Option<_>>()?;
            let mut prices = runs.iter().map(|&run| self.price(&self.runs[run], work, standing, None));
            Some((prices.try_fold(Cost::default(), |sum, price| Some(sum + price?))?, room, Vec::from_iter(runs)))
        };
        let mut candidates: Vec<_> =
            rooms.into_iter().filter(|&room| !self.cluster.has_strangers(room)).filter_map(candidate).collect();
        candidates.sort();
        candidates
    }

    /// Adds nodes until the work is seated, and keeps those that it uses.
    fn try_layout(
        &mut self,
        work: usize,
        pool: usize,
        standing: Standing,
        layout: &Layout,
        candidates: Vec<Candidate>,
    ) -> Result<(), Wait> {
        let (mut tried, mut outcome) = (Vec::new(), Err(Wait::Layout));
        let (first, catalogue) =
            (self.cluster.pods[self.works[work].pods[0]], &self.cluster.snapshot.settings.catalogue);
        let may_still_cut = if candidates.is_empty() { 0 } else { self.may_still_cut(pool, layout) };
        for (_, room, victims) in candidates {
            let is_whole = self.mig(room).is_some_and(|mig| !mig.is_cut());
            let node = self.cluster.rooms.all[room].node.with_layout(layout, catalogue);
            if is_whole && may_still_cut == 0 || !node.is_some_and(|node| first.demand.constraints.allow(&node)) {
                continue;
            }
            let Some(former) = self.refit(room, layout) else { continue };
            self.layouts.coming.insert(room);
            tried.push((room, former, victims, is_whole));
            outcome = self.seat_on_coming(work, pool, standing);
            if !outcome.as_ref().is_err_and(lacks_room) || tried.len() >= self.works[work].pods.len() + SPARE_NODES {
                break;
            }
        }
        let newly_cut =
            |used: &BTreeSet<usize>| tried.iter().filter(|(room, .., whole)| *whole && used.contains(room)).count();
        if outcome.as_ref().is_ok_and(|used| newly_cut(used) > may_still_cut) {
            self.cluster.unseat_all(&self.works[work].pods);
            outcome = Err(Wait::Layout);
        }
        let mut leaving = Vec::new();
        for (room, former, victims, _) in tried.into_iter().rev() {
            if outcome.as_ref().is_ok_and(|used| used.contains(&room)) {
                self.begin_change(room, layout.clone(), (!victims.is_empty()).then(|| self.claimant(work)));
                leaving.extend(victims);
            } else {
                self.layouts.coming.remove(&room);
                self.restore(room, former);
            }
        }
        self.doom_for(work, pool, leaving, None);
        outcome.map(drop)
    }

    /// How many more of a pool's nodes may get a layout. One that has just failed on two is likely unknown
    /// to mig-manager, and each try restarts a node's device plugin.
    fn may_still_cut(&self, pool: usize, layout: &Layout) -> usize {
        let rooms = &self.cluster.rooms.pools[pool].rooms;
        let has_failed = |&&room: &&usize| {
            let noted = self.open.ledger.relabels.iter().find(|one| one.node == self.cluster.rooms.all[room].node.name);
            let failure = noted.map_or_else(|| self.mig(room)?.failure(), |relabel| relabel.to.failure.as_ref());
            failure.is_some_and(|failure| failure.layout == layout.name && self.now < failure.retry_after.into())
        };
        if rooms.iter().filter(has_failed).count() > 1 {
            return 0;
        }
        let is_cut =
            |room: &&usize| self.mig(**room).is_some_and(|mig| mig.is_cut()) || self.layouts.coming.contains(room);
        let most = rooms.first().and_then(|&room| self.policy(room).max_nodes).map_or(usize::MAX, |most| most as usize);
        most.saturating_sub(rooms.iter().filter(is_cut).count())
    }
}

fn lacks_room(wait: &Wait) -> bool {
    matches!(wait, Wait::NoNode | Wait::Layout | Wait::UnhealthyGpu(_)) || wait.is_for_room()
}

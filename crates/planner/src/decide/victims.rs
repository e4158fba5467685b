//! Finds the cheapest runs whose end makes a work fit, by really taking them out and seating it.
//!
//! For each pod it searches the subsets of the candidates on the most promising nodes. A gang is
//! seated pod by pod. At the end each victim that turns out to be needless is put back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;

use sublet_gpu::Gpus;

use super::Pass;
use super::place::{Scope, check_budgets, find_seat};
use super::units::{Run, Work};
use crate::state::{Cluster, Seat, Shortfall, Standing};

/// Bounds on one search. Within them it is exact for one pod.
const MOST_NODES: usize = 16;
const MOST_STEPS: usize = 512;
const MOST_DOMAINS: usize = 16;

/// Compared from the first part to the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost(pub(super) [u128; 8]);

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
}

pub(super) struct Found {
    pub(super) seats: Vec<(usize, Seat)>,
    pub(super) victims: Vec<usize>,
    pub(super) cost: Cost,
}

impl Pass<'_> {
    /// Seats that are `held` already are kept if they can be. Leaves the cluster as it was.
    pub(super) fn find_victims(
        &mut self,
        work: usize,
        pools: &[usize],
        standing: Standing,
        mut candidates: Vec<(Cost, usize)>,
        held: Option<&[(usize, Seat)]>,
    ) -> Option<Found> {
        candidates.sort();
        let mut by_room: BTreeMap<usize, BTreeMap<usize, Gpus>> = BTreeMap::new();
        for (candidate, &(_, run)) in candidates.iter().enumerate() {
            for seat in self.runs[run].pods_to_go().filter_map(|pod| self.cluster.seats[pod].as_ref()) {
                seat.rooms()
                    .for_each(|room| *by_room.entry(room).or_default().entry(candidate).or_default() += seat.gpus);
            }
        }
        let mut domains = self.domains(work, pools);
        // Those that would have most to offer, and among them those that have most already.
        let freed = |room: &usize| by_room.get(room).into_iter().flat_map(BTreeMap::values).copied().sum::<Gpus>();
        domains.sort_by_cached_key(|(idle, d)| {
            std::cmp::Reverse((*idle + d.rooms.iter().flatten().map(freed).sum(), *idle))
        });
        let mut scopes: Vec<_> = domains.into_iter().take(MOST_DOMAINS).map(|(_, scope)| scope).collect();
        if self.topology(work).is_none_or(|(_, is_required)| !is_required) {
            scopes.push(Scope { pools: pools.to_vec(), rooms: None });
        }
        let (taken, out, estimates) = Default::default();
        let Self { cluster, runs, works, .. } = self;
        let work = &works[work];
        let mut search = Search { cluster, runs, work, standing, candidates, by_room, taken, out, estimates };
        let kept = held.and_then(|seats| search.keep(seats));
        kept.or_else(|| scopes.iter().filter_map(|scope| search.in_scope(scope)).min_by_key(|found| found.cost))
    }
}

struct Search<'p, 'a> {
    cluster: &'p mut Cluster<'a>,
    runs: &'p [Run],
    work: &'p Work,
    standing: Standing,
    /// The cheapest first. The fields below know one by its place here.
    candidates: Vec<(Cost, usize)>,
    /// The candidates on each node, with the GPUs that they have there.
    by_room: BTreeMap<usize, BTreeMap<usize, Gpus>>,
    taken: BTreeSet<usize>,
    /// The pods that are out, each with its seat and the number of taken candidates that it is in.
    out: BTreeMap<usize, (Option<Seat>, u32)>,
    estimates: Estimates,
}

/// What it would cost to make room on each node, kept from one pod of a gang to the next.
#[derive(Default)]
struct Estimates {
    /// The shape that they are for.
    shape: Option<usize>,
    by_room: BTreeMap<usize, Cost>,
    cheapest_first: BTreeSet<(Cost, usize)>,
    /// The rooms that have changed since.
    outdated: Vec<usize>,
}

/// The cheapest way found so far to make room for one pod.
struct Best {
    cost: Cost,
    room: usize,
    victims: Vec<usize>,
}

impl Search<'_, '_> {
    fn in_scope(&mut self, scope: &Scope) -> Option<Found> {
        let work = self.work;
        self.estimates = Estimates::default();
        let is_seated = work.pods.iter().all(|&pod| self.seat(pod, scope));
        let seats = self.cluster.unseat_all(&work.pods);
        self.finish(seats, is_seated)
    }

    fn keep(&mut self, seats: &[(usize, Seat)]) -> Option<Found> {
        let is_usable = |(pod, seat): &(usize, Seat)| match seat.room {
            Some(room) => self.cluster.rooms.suits(self.cluster.shape(*pod), room),
            None => !self.cluster.shape(*pod).is_placed(),
        };
        let are_usable = seats.iter().all(is_usable);
        (0..self.candidates.len()).for_each(|candidate| self.take(candidate));
        let is_seated = are_usable && self.are_valid(seats);
        self.finish(seats.to_vec(), is_seated)
    }

    fn finish(&mut self, seats: Vec<(usize, Seat)>, is_seated: bool) -> Option<Found> {
        if is_seated {
            self.spare_the_needless(&seats);
        }
        let victims = self.taken.iter().map(|&candidate| self.candidates[candidate].1).collect();
        let cost = self.cost_of(self.taken.iter().copied());
        self.taken.clone().into_iter().for_each(|candidate| self.put_back(candidate));
        is_seated.then_some(Found { seats, victims, cost })
    }

    /// Puts back each victim that the seats can do without, the dearest first.
    fn spare_the_needless(&mut self, seats: &[(usize, Seat)]) {
        // What is leaving anyway costs nothing, and need not be tried.
        let costly: Vec<_> =
            self.taken.iter().rev().copied().filter(|&c| self.candidates[c].0 > Cost::default()).collect();
        let mut seats_by_room: BTreeMap<usize, Vec<(usize, Seat)>> = BTreeMap::new();
        for (pod, seat) in seats {
            if let Some(room) = seat.room {
                seats_by_room.entry(room).or_default().push((*pod, seat.clone()));
            }
        }
        // Room on the nodes nearly always decides. Then one look at the whole gang serves for all victims.
        for checks_each in [false, true] {
            let mut spared = Vec::new();
            for &candidate in &costly {
                self.put_back(candidate);
                if self.fit_beside(candidate, &seats_by_room) && (!checks_each || self.are_valid(seats)) {
                    spared.push(candidate);
                } else {
                    self.take(candidate);
                }
            }
            if checks_each || spared.is_empty() || self.are_valid(seats) {
                return;
            }
            spared.into_iter().for_each(|candidate| self.take(candidate));
        }
    }

    /// Whether the nodes of a candidate that stays have room for the seats on them.
    fn fit_beside(&mut self, candidate: usize, seats_by_room: &BTreeMap<usize, Vec<(usize, Seat)>>) -> bool {
        let mut fit = true;
        for room in self.rooms_of(candidate) {
            let Some(seats) = seats_by_room.get(&room) else { continue };
            for (pod, seat) in seats {
                fit &= self.cluster.rooms.fits(&self.cluster.rooms.all[room], self.cluster.shape(*pod));
                self.cluster.seat(*pod, seat.clone());
            }
            for (pod, _) in seats {
                self.cluster.unseat(*pod);
            }
        }
        fit
    }

    /// For a candidate that is not taken.
    fn rooms_of(&self, candidate: usize) -> BTreeSet<usize> {
        let pods = self.runs[self.candidates[candidate].1].pods_to_go();
        pods.filter_map(|pod| self.cluster.seats[pod].as_ref()).flat_map(Seat::rooms).collect()
    }

    fn choose_victim(&mut self, candidate: usize) {
        self.estimates.outdated.extend(self.rooms_of(candidate));
        self.take(candidate);
    }

    fn seat(&mut self, pod: usize, scope: &Scope) -> bool {
        while let Some(shortfall) = self.shortfall(pod, scope) {
            let Some(candidate) = (0..self.candidates.len()).find(|&c| self.would_ease(c, &shortfall)) else {
                return false;
            };
            self.choose_victim(candidate);
        }
        let wish = self.cluster.wish(pod, self.work.leaf, self.standing);
        let seat =
            find_seat(self.cluster, self.work, &wish, scope, &[], (|_| false, &mut Vec::new())).ok().or_else(|| {
                let Best { room, victims, .. } = self.cheapest_node(pod, scope)?;
                victims.into_iter().for_each(|candidate| self.choose_victim(candidate));
                Some(self.cluster.seat_in(pod, Some(room)))
            });
        let Some(seat) = seat else { return false };
        self.estimates.outdated.extend(seat.room);
        self.cluster.seat(pod, seat);
        true
    }

    /// That of the first pool, if no pool's budgets allow the pod.
    fn shortfall(&self, pod: usize, scope: &Scope) -> Option<Shortfall> {
        let wish = self.cluster.wish(pod, self.work.leaf, self.standing);
        let outcomes: Vec<_> =
            scope.pools.iter().filter_map(|&pool| check_budgets(self.cluster, self.work, &wish, pool)).collect();
        if outcomes.iter().any(Result::is_ok) { None } else { outcomes.into_iter().find_map(Result::err) }
    }

    fn would_ease(&self, candidate: usize, shortfall: &Shortfall) -> bool {
        let run = &self.runs[self.candidates[candidate].1];
        let is_in_pool = |seat: &Seat| shortfall.pool.is_none_or(|pool| seat.pool == pool && seat.gpus > Gpus::ZERO);
        !self.taken.contains(&candidate)
            && run.leaf.is_some_and(|leaf| self.cluster.accounts.is_under(leaf, shortfall.account))
            && run.pods_to_go().filter_map(|pod| self.cluster.seats[pod].as_ref()).any(is_in_pool)
    }

    /// The cheapest candidate on a node that is enough alone, or the cheapest few that are together.
    fn estimate(&self, pod: usize, room: usize) -> Option<Cost> {
        let (shape, rooms, here) = (self.cluster.shape(pod), &self.cluster.rooms, self.by_room.get(&room)?);
        let missing = rooms.value(shape, rooms.all[room].kind).saturating_sub(rooms.all[room].idle);
        let here = || here.iter().filter(|(candidate, _)| !self.taken.contains(candidate));
        let alone = here().find(|(_, gpus)| **gpus >= missing).map(|(&candidate, _)| self.candidates[candidate].0);
        let mut sums = here().scan((Cost::default(), Gpus::ZERO), |sum, (&candidate, &gpus)| {
            *sum = (sum.0 + self.candidates[candidate].0, sum.1 + gpus);
            Some(*sum)
        });
        let together = sums.find(|(_, gpus)| *gpus >= missing).map(|(cost, _)| cost);
        alone.into_iter().chain(together).min().filter(|_| rooms.suits(shape, room))
    }

    fn update_estimates(&mut self, pod: usize, scope: &Scope) {
        let shape = Some(self.cluster.shape_ids[pod]);
        if self.estimates.shape != shape {
            self.estimates =
                Estimates { shape, outdated: self.by_room.keys().copied().collect(), ..Default::default() };
        }
        for room in std::mem::take(&mut self.estimates.outdated) {
            if let Some(former) = self.estimates.by_room.remove(&room) {
                self.estimates.cheapest_first.remove(&(former, room));
            }
            if scope.has(self.cluster, room)
                && let Some(estimate) = self.estimate(pod, room)
            {
                self.estimates.by_room.insert(room, estimate);
                self.estimates.cheapest_first.insert((estimate, room));
            }
        }
    }

    fn cheapest_node(&mut self, pod: usize, scope: &Scope) -> Option<Best> {
        self.update_estimates(pod, scope);
        let promising = std::mem::take(&mut self.estimates.cheapest_first);
        let (mut best, mut searched) = (None, 0);
        for &(_, room) in &promising {
            let here: Vec<_> = self.by_room[&room].keys().rev().copied().filter(|c| !self.taken.contains(c)).collect();
            here.iter().for_each(|&candidate| self.take(candidate));
            if self.admits(pod, room) {
                let mut steps = MOST_STEPS.max(here.len());
                self.spare(pod, room, &here, &mut Vec::new(), &mut best, &mut steps);
                searched += 1;
            }
            here.iter().for_each(|&candidate| self.put_back(candidate));
            if searched == MOST_NODES {
                break;
            }
        }
        self.estimates.cheapest_first = promising;
        best
    }

    /// With all of `open` and `victims` out the pod fits. Tries each of `open`, dearest first, in and out.
    fn spare(
        &mut self,
        pod: usize,
        room: usize,
        open: &[usize],
        victims: &mut Vec<usize>,
        best: &mut Option<Best>,
        steps: &mut usize,
    ) {
        let cost = self.cost_of(victims.iter().copied());
        if best.as_ref().is_some_and(|best| best.cost <= cost) {
            return;
        }
        let Some((&candidate, rest)) = open.split_first().filter(|_| *steps > 0) else {
            let victims: Vec<_> = victims.iter().chain(open).copied().collect();
            let cost = self.cost_of(victims.iter().copied());
            if best.as_ref().is_none_or(|best| cost < best.cost) {
                *best = Some(Best { cost, room, victims });
            }
            return;
        };
        *steps -= 1;
        self.put_back(candidate);
        if self.admits(pod, room) {
            self.spare(pod, room, rest, victims, best, steps);
        }
        self.take(candidate);
        victims.push(candidate);
        self.spare(pod, room, rest, victims, best, steps);
        victims.pop();
    }

    fn admits(&self, pod: usize, room: usize) -> bool {
        self.cluster.admits(&self.cluster.wish(pod, self.work.leaf, self.standing), room).is_ok()
    }

    fn are_valid(&mut self, seats: &[(usize, Seat)]) -> bool {
        let are_valid = seats.iter().all(|(pod, seat)| {
            let wish = self.cluster.wish(*pod, self.work.leaf, self.standing);
            let is_valid = match seat.room {
                Some(room) => self.cluster.admits(&wish, room).is_ok(),
                None => check_budgets(self.cluster, self.work, &wish, 0).is_some_and(|outcome| outcome.is_ok()),
            };
            self.cluster.seat(*pod, seat.clone());
            is_valid
        });
        self.cluster.unseat_all(&self.work.pods);
        are_valid
    }

    fn cost_of(&self, candidates: impl Iterator<Item = usize>) -> Cost {
        candidates.map(|candidate| self.candidates[candidate].0).fold(Cost::default(), Add::add)
    }

    fn take(&mut self, candidate: usize) {
        self.taken.insert(candidate);
        for pod in self.runs[self.candidates[candidate].1].pods_to_go() {
            self.out.entry(pod).or_insert_with(|| (self.cluster.unseat(pod), 0)).1 += 1;
        }
    }

    fn put_back(&mut self, candidate: usize) {
        self.taken.remove(&candidate);
        for pod in self.runs[self.candidates[candidate].1].pods_to_go() {
            match self.out.remove(&pod) {
                Some((Some(seat), 1)) => self.cluster.seat(pod, seat),
                Some((seat, count @ 2..)) => _ = self.out.insert(pod, (seat, count - 1)),
                _ => {}
            }
        }
    }
}

//! A claim holds room for a work until the victims have stopped. It is checked anew in each pass, and
//! its evictions are given up as soon as they are no longer needed or allowed.

use std::collections::BTreeSet;

use sublet_api::WorkloadClass;
use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Progress};
use super::victims::Found;
use crate::ledger::Eviction;
use crate::{Cause, Time, Wait};

/// A work, and the pools of its seats.
type Claim = (usize, Vec<usize>);

impl Pass<'_> {
    /// Starts the work whose room has become free, and says whether there was any.
    pub(super) fn start_claims(&mut self) -> bool {
        let claims = self.seat_claims();
        for (work, pools) in &claims {
            let seats = self.cluster.unseat_all(&self.works[*work].pods);
            self.memo.forget_failures();
            let starts = self.may_have_a_turn(*work)
                && self.standings(*work, pools).into_iter().any(|s| self.start(*work, pools, s));
            if !starts {
                self.cluster.seat_all(seats);
            }
        }
        for work in
            claims.into_iter().map(|(work, _)| &self.works[work]).filter(|work| work.progress != Progress::Started)
        {
            self.cluster.unseat_all(&work.pods);
        }
        !self.started.is_empty()
    }

    /// Keeps each other claim with the victims that it still needs and may still evict.
    pub(super) fn renew_claims(&mut self) {
        let claims = self.seat_claims();
        let claimants: BTreeSet<_> = claims.iter().map(|(work, _)| self.claimant(*work)).collect();
        self.abandon(|eviction, _| eviction.claimant.as_ref().is_some_and(|claimant| !claimants.contains(claimant)));
        for (work, pools) in claims {
            let seats = self.cluster.unseat_all(&self.works[work].pods);
            let found = if self.may_have_a_turn(work) {
                self.cheapest(work, &pools, self.standings(work, &pools), Some(&seats))
            } else {
                None
            };
            let needed: Vec<_> =
                found.iter().flat_map(|found| &found.victims).map(|&run| self.runs[run].fate).collect();
            let claimant = Some(self.claimant(work));
            self.abandon(|eviction, index| eviction.claimant == claimant && !needed.contains(&Fate::Doomed(index)));
            match found {
                Some(found) => self.claim(work, found),
                None => self.works[work].wait = None,
            }
        }
        self.memo.forget_failures();
    }

    /// Those of the ledger whose work still waits.
    fn seat_claims(&mut self) -> Vec<Claim> {
        let (stored, pods) = (&self.cluster.snapshot.ledger.held_room, self.cluster.pods);
        let claimants: BTreeSet<_> =
            stored.iter().flat_map(|nodes| nodes.keys()).filter_map(|uid| self.open.pod(uid)).collect();
        let is_named = |&work: &usize| !claimants.is_empty() && claimants.contains(&self.works[work].pods[0]);
        let named: Vec<_> = (0..self.works.len()).filter(is_named).collect();
        let mut claims = Vec::new();
        for nodes in stored {
            let seat = |&pod: &usize| {
                Some((pod, self.cluster.seat_in(pod, self.cluster.rooms.named(nodes.get(&pods[pod].uid)?))))
            };
            let seats_of = |&index: &usize| {
                let work = Some(&self.works[index])
                    .filter(|work| work.progress == Progress::InLine && work.pods.len() == nodes.len())?;
                Some((index, work.pods.iter().map(seat).collect::<Option<Vec<_>>>()?))
            };
            let Some((work, seats)) = named.iter().find_map(seats_of) else { continue };
            let mut pools = self.lines[&self.works[work].leaf].pools.clone();
            pools.retain(|pool| seats.iter().any(|(_, seat)| seat.pool == *pool && seat.gpus > Gpus::ZERO));
            self.cluster.seat_all(seats);
            claims.push((work, pools));
        }
        claims
    }

    fn abandon(&mut self, which: impl Fn(&Eviction, usize) -> bool) {
        for index in 0..self.open.ledger.evictions.len() {
            if which(&self.open.ledger.evictions[index], index) && self.open.abandon_eviction(index, self.now) {
                self.runs
                    .iter_mut()
                    .filter(|run| run.fate == Fate::Doomed(index))
                    .for_each(|run| run.fate = Fate::Frozen);
            }
        }
    }

    pub(super) fn claimant(&self, work: usize) -> String {
        self.works[work].pods.iter().map(|&pod| &self.cluster.pods[pod].uid).min().cloned().unwrap_or_default()
    }

    /// They all go at once, when the last has had its minimum run time.
    pub(super) fn doom_for(&mut self, work: usize, pool: usize, mut victims: Vec<usize>, claimant: Option<String>) {
        victims.retain(|&run| self.runs[run].fate == Fate::Running);
        let due = victims.iter().map(|&run| self.ripe(&self.runs[run])).fold(self.now, Time::max);
        let (leaf, class) = (self.works[work].leaf, self.works[work].class.map_or("", WorkloadClass::name));
        let (tenant, pool) = (self.cluster.accounts.all[leaf].tenant, self.cluster.rooms.pools[pool].name);
        let first = self.cluster.pods[self.works[work].pods[0]];
        for run in victims {
            let (cause, message) = match self.runs[run].leaf == Some(leaf) {
                true => (
                    Cause::Preempted,
                    format!(
                        "Its tenant's {class} pod {}/{} has a higher class and needs the GPUs.",
                        first.namespace, first.name
                    ),
                ),
                false => (
                    Cause::Reclaimed,
                    format!(
                        "Tenant {tenant} reclaimed GPUs that it is guaranteed in pool {pool}, and this work was borrowing."
                    ),
                ),
            };
            self.doom(run, due, cause, message, claimant.clone());
        }
    }

    /// Holds the seats, and dooms the victims.
    pub(super) fn claim(&mut self, work: usize, Found { seats, victims, .. }: Found) {
        self.doom_for(work, seats[0].1.pool, victims, Some(self.claimant(work)));
        let node =
            |room: Option<usize>| room.map(|room| self.cluster.rooms.all[room].node.name.clone()).unwrap_or_default();
        let nodes = seats.iter().map(|(pod, seat)| (self.cluster.pods[*pod].uid.clone(), node(seat.room))).collect();
        self.open.ledger.held_room.push(nodes);
        self.cluster.seat_all(seats);
        self.holding.push(work);
        self.works[work].stop(Wait::Reclaiming);
    }

    pub(super) fn doom(&mut self, run: usize, mut due: Time, cause: Cause, message: String, claimant: Option<String>) {
        let pods: Vec<_> = self.runs[run].pods_to_go().filter(|pod| !self.open.doomed.contains_key(pod)).collect();
        if pods.is_empty() {
            return;
        }
        // The time is also the mark by which this eviction would be given up, so it must not be on a pod already.
        while pods.iter().any(|&pod| self.cluster.pods[pod].abandoned == Some(due)) {
            due.0 += 1;
        }
        let pods = pods.into_iter().map(|pod| self.open.name(pod)).collect();
        let eviction = self.open.add_eviction(Eviction { due, pods, cause, message, claimant, abandoned: false });
        let family = self.runs[run].leaf.and_then(|leaf| self.runs_of.get(&leaf)).into_iter().flatten().copied();
        for member in family.filter(|&other| other == run || self.runs[other].core == Some(run)).collect::<Vec<_>>() {
            if self.runs[member].pods.iter().all(|pod| self.open.doomed.get(pod) == Some(&eviction)) {
                self.runs[member].fate = Fate::Doomed(eviction);
            }
        }
    }
}

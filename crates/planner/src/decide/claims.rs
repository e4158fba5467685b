//! A claim holds room for a work until the victims have stopped. It is checked anew in each pass, and
//! its evictions are given up as soon as they are no longer needed or allowed. Where the ledger cannot name all its
//! victims at once, it names them in waves.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::WorkloadClass;
use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Progress};
use super::victims::Found;
use crate::ledger::{Eviction, encoded_len};
use crate::{Cause, Time, Wait};

struct Claim {
    work: usize,
    /// Those of its seats.
    pools: Vec<usize>,
    /// What it takes in the stored ledger.
    bytes: usize,
}

impl Pass<'_> {
    /// Starts the work whose room has become free, and says whether there was any.
    pub(super) fn start_claims(&mut self) -> bool {
        let claims = self.seat_claims();
        for Claim { work, pools, bytes } in &claims {
            let seats = self.cluster.unseat_all(&self.works[*work].pods);
            self.memo.forget_failures();
            let starts = self.may_have_a_turn(*work)
                && self.standings(*work, pools).into_iter().any(|s| self.start(*work, pools, s));
            if starts {
                self.open.bytes -= bytes;
            } else {
                self.cluster.seat_all(seats);
            }
        }
        for work in
            claims.into_iter().map(|claim| &self.works[claim.work]).filter(|work| work.progress != Progress::Started)
        {
            self.cluster.unseat_all(&work.pods);
        }
        !self.started.is_empty()
    }

    /// Keeps each other claim with the victims that it still needs and may still evict.
    pub(super) fn renew_claims(&mut self) {
        let claims = self.seat_claims();
        let claimants: BTreeSet<_> = claims.iter().map(|claim| self.claimant(claim.work)).collect();
        self.abandon(|eviction, _| eviction.claimant.as_ref().is_some_and(|claimant| !claimants.contains(claimant)));
        for Claim { work, pools, bytes } in claims {
            self.open.bytes -= bytes;
            let seats = self.cluster.unseat_all(&self.works[work].pods);
            let found = if self.may_have_a_turn(work) {
                self.cheapest(work, &pools, self.standings(work, &pools), Some(&seats))
            } else {
                None
            };
            let needed: BTreeSet<_> =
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
            claims.push(Claim { work, pools, bytes: encoded_len(nodes) });
        }
        claims
    }

    fn abandon(&mut self, which: impl Fn(&Eviction, usize) -> bool) {
        let mut abandoned = BTreeSet::new();
        for index in 0..self.open.ledger.evictions.len() {
            if which(&self.open.ledger.evictions[index], index) && self.open.abandon_eviction(index, self.now) {
                abandoned.insert(Fate::Doomed(index));
            }
        }
        if !abandoned.is_empty() {
            for run in self.runs.iter_mut().filter(|run| abandoned.contains(&run.fate)) {
                run.fate = Fate::Frozen;
            }
        }
    }

    pub(super) fn claimant(&self, work: usize) -> String {
        self.works[work].pods.iter().map(|&pod| &self.cluster.pods[pod].uid).min().cloned().unwrap_or_default()
    }

    /// None goes before the last has had its minimum run time.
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
            let Some(eviction) = self.eviction_of(run, due, cause, message, claimant.clone()) else { continue };
            if let Some(claimant) = claimant.as_ref().filter(|_| !self.open.has_room_for(&eviction)) {
                self.open.ledger.unfinished_claims.insert(claimant.clone());
                return;
            }
            self.doom(run, eviction);
        }
    }

    /// The node of each pod, as the ledger records it.
    pub(super) fn held_room(&self, found: &Found) -> BTreeMap<String, String> {
        let node =
            |room: Option<usize>| room.map(|room| self.cluster.rooms.all[room].node.name.clone()).unwrap_or_default();
        found.seats.iter().map(|(pod, seat)| (self.cluster.pods[*pod].uid.clone(), node(seat.room))).collect()
    }

    /// Holds the seats, and dooms the victims.
    pub(super) fn claim(&mut self, work: usize, found: Found) {
        let nodes = self.held_room(&found);
        self.open.bytes += encoded_len(&nodes) + 1;
        self.open.ledger.held_room.push(nodes);
        self.doom_for(work, found.seats[0].1.pool, found.victims, Some(self.claimant(work)));
        self.cluster.seat_all(found.seats);
        self.holding.push(work);
        self.works[work].stop(Wait::Reclaiming);
    }

    /// `None` if all its pods are doomed already.
    pub(super) fn eviction_of(
        &mut self,
        run: usize,
        mut due: Time,
        cause: Cause,
        message: String,
        claimant: Option<String>,
    ) -> Option<Eviction> {
        let pods: Vec<_> = self.runs[run].pods_to_go().filter(|pod| !self.open.doomed.contains_key(pod)).collect();
        if pods.is_empty() {
            return None;
        }
        // The time is also the mark by which this eviction would be given up, so it must not be on a pod already.
        while pods.iter().any(|&pod| self.cluster.pods[pod].abandoned == Some(due)) {
            due.0 += 1;
        }
        let pods = pods.into_iter().map(|pod| self.open.name(pod)).collect();
        Some(Eviction { due, pods, cause, message: sublet_api::clip(&message).into(), claimant, abandoned: false })
    }

    pub(super) fn doom(&mut self, run: usize, eviction: Eviction) {
        let eviction = self.open.add_eviction(eviction);
        let mut members = vec![run];
        if let Some(leaf) = self.runs[run].leaf.filter(|_| !self.runs[run].tail.is_empty()) {
            members.extend(self.runs_of[&leaf].iter().filter(|&&other| self.runs[other].core == Some(run)));
        }
        for member in members {
            if self.runs[member].pods.iter().all(|pod| self.open.doomed.get(pod) == Some(&eviction)) {
                self.runs[member].fate = Fate::Doomed(eviction);
            }
        }
    }
}

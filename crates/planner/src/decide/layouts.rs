//! Sees each change of a MIG layout through, from the ledger to the node's record, and turns idle
//! nodes back. A node takes no pods from the decision until it offers the new devices.

use std::borrow::Cow;
use std::collections::BTreeSet;

use sublet_api::MigOnDemand;
use sublet_gpu::mig::{Failure, Layout, Outcome, Partitioning, Phase, Record};

use super::Pass;
use super::units::STUCK_SECONDS;
use crate::state::Seat;
use crate::{Cause, Node, Relabel, Time};

/// A node that cannot be written to for this long takes pods again, and is left alone for a while.
const WRITE_SECONDS: u32 = 60;
const PAUSE_AFTER_VAIN_EVICTION: u32 = 3600;

#[derive(Default)]
pub(super) struct Layouts {
    /// The rooms that are closed now, and stand as they will be after their change.
    pub(super) coming: BTreeSet<usize>,
    /// Those that the ledger names.
    named: BTreeSet<usize>,
    /// What may be written now.
    pub(super) due: Vec<Relabel>,
}

/// What a room was before `refit`: its node, and the seats of the pods that have to leave it.
pub(super) struct Former<'a>(Cow<'a, Node>, Vec<(usize, Seat)>);

impl<'a> Pass<'a> {
    pub(super) fn follow_layouts(&mut self) {
        for relabel in &self.cluster.snapshot.ledger.relabels {
            let is_unwritten = |room: &usize| self.mig(*room).is_some_and(|mig| mig.record == relabel.from);
            if let Some(room) = self.cluster.rooms.named(&relabel.node).filter(is_unwritten) {
                self.resume_relabel(room, relabel.clone());
            }
        }
        for room in 0..self.cluster.rooms.all.len() {
            if self.mig(room).is_some_and(|mig| mig.changing_to().is_some()) && !self.layouts.named.contains(&room) {
                self.layouts.coming.insert(room);
                self.check_change(room);
            }
        }
    }

    fn resume_relabel(&mut self, room: usize, mut relabel: Relabel) {
        let still_waits = |uid: &String| self.cluster.pods.iter().any(|pod| pod.uid == *uid && pod.waits());
        if relabel.claimant.as_ref().is_some_and(|claimant| !still_waits(claimant)) && self.spare_victims(room) {
            return;
        }
        let leaves = |pod: usize| match self.cluster.pods[pod].ends {
            Some(end) => self.now < end.after(STUCK_SECONDS),
            None => self.open.doomed.contains_key(&pod),
        };
        let is_idle = self.is_idle(room);
        let is_emptying = self.cluster.gpu_pods(room).map(leaves).reduce(|all, one| all && one) == Some(true);
        if is_emptying && self.is_due(Time::from(relabel.to.since).after(WRITE_SECONDS / 2)) {
            relabel.to.since = self.now.into();
        }
        let given_up = Time::from(relabel.to.since).after(WRITE_SECONDS);
        let pause =
            self.policy(room).hold().max(if relabel.claimant.is_some() { PAUSE_AFTER_VAIN_EVICTION } else { 0 });
        if self.is_due(given_up.after(pause)) {
            return;
        }
        if !self.is_due(given_up) {
            self.cluster.rooms.set_open(room, false);
            if (is_idle || is_emptying) && self.refit(room, &relabel.to.layout).is_some() {
                self.layouts.coming.insert(room);
            }
            self.layouts.due.extend((is_idle || relabel.to.phase == Phase::Settled).then(|| relabel.clone()));
        }
        self.layouts.named.insert(room);
        self.open.ledger.relabels.push(relabel);
    }

    /// Says whether any stays. The node has then never been empty, so no write to it can be on its way.
    fn spare_victims(&mut self, room: usize) -> bool {
        let mut evictions: BTreeSet<_> =
            self.cluster.gpu_pods(room).filter_map(|pod| self.open.doomed.get(&pod)).copied().collect();
        evictions
            .retain(|&index| matches!(self.open.ledger.evictions[index].cause, Cause::Reclaimed | Cause::Preempted));
        evictions.into_iter().filter(|&index| self.open.abandon_eviction(index, self.now)).count() > 0
    }

    fn check_change(&mut self, room: usize) {
        let Some(Partitioning { record: Some(record), outcome, .. }) = self.mig(room).cloned() else { return };
        let (hold, timeout) = (self.policy(room).hold(), self.policy(room).timeout());
        let reason = match outcome {
            Outcome::Arrived => {
                let failure = record.failure.filter(|_| record.phase == Phase::Undoing);
                return self.relabel(room, record.layout, Phase::Settled, failure, None);
            }
            Outcome::Failed => "mig-manager says so; read its log".into(),
            Outcome::Open if self.is_due(Time::from(record.since).after(timeout)) => {
                format!("the node did not offer the new devices within {timeout} s")
            }
            Outcome::Open => return,
        };
        let count = record.failure.as_ref().map_or(0, |failure| failure.count);
        let retry_after = self.now.after(hold.saturating_mul(2 << count.min(5))).into();
        let failure =
            Failure { layout: record.layout.name.clone(), reason, count: count.saturating_add(1), retry_after };
        match record.phase {
            Phase::Changing { from } if self.is_idle(room) => {
                self.relabel(room, from, Phase::Undoing, Some(failure), None)
            }
            _ => self.relabel(room, record.layout, Phase::Settled, Some(failure), None),
        }
        self.layouts.coming.remove(&room);
    }

    /// After the turns, since work that waits may have taken the slices.
    pub(super) fn turn_back_idle_nodes(&mut self) {
        for room in 0..self.cluster.rooms.all.len() {
            let is_cut = self.mig(room).is_some_and(|mig| mig.is_cut() && mig.changing_to().is_none());
            if !is_cut || self.layouts.named.contains(&room) || !self.is_idle(room) {
                continue;
            }
            let name = self.cluster.rooms.all[room].node.name.clone();
            let since = self.cluster.snapshot.ledger.idle_since.get(&name).copied().unwrap_or(self.now);
            if self.is_due(since.after(self.policy(room).hold())) && self.may_change(room) {
                self.cluster.rooms.set_open(room, false);
                self.begin_change(room, Layout::whole(), None);
            } else {
                self.open.ledger.idle_since.insert(name, since);
            }
        }
    }

    /// Whether it has kept its layout long enough, and no failure is being waited out.
    pub(super) fn may_change(&mut self, room: usize) -> bool {
        let Some(mig) = self.mig(room) else { return false };
        let held = mig.record.as_ref().map(|record| Time::from(record.since).after(self.policy(room).hold()));
        let earliest = held.max(mig.failure().map(|failure| failure.retry_after.into()));
        self.cluster.rooms.all[room].is_open
            && !self.layouts.named.contains(&room)
            && !self.layouts.coming.contains(&room)
            && earliest.is_none_or(|earliest| self.is_due(earliest))
    }

    /// With a `claimant` it has to be emptied first.
    pub(super) fn begin_change(&mut self, room: usize, layout: Layout, claimant: Option<String>) {
        let Some((from, failure)) = self.mig(room).map(|mig| (mig.layout(), mig.failure().cloned())) else { return };
        self.relabel(room, layout, Phase::Changing { from }, failure, claimant);
    }

    fn relabel(
        &mut self,
        room: usize,
        layout: Layout,
        phase: Phase,
        failure: Option<Failure>,
        claimant: Option<String>,
    ) {
        let Some(mig) = self.mig(room) else { return };
        let to = Record { layout, phase, since: self.now.into(), cards: mig.cards.clone(), failure };
        let relabel =
            Relabel { node: self.cluster.rooms.all[room].node.name.clone(), from: mig.record.clone(), to, claimant };
        self.layouts.named.insert(room);
        self.layouts.due.extend(relabel.claimant.is_none().then(|| relabel.clone()));
        self.open.ledger.relabels.push(relabel);
    }

    /// Gives a room a layout, for this pass only. Its pods with GPUs stay in their budgets, but in no room.
    pub(super) fn refit(&mut self, room: usize, layout: &Layout) -> Option<Former<'a>> {
        let node = self.cluster.rooms.all[room].node.with_layout(layout, &self.cluster.snapshot.settings.catalogue)?;
        let seats = self.cluster.unseat_all(&self.cluster.gpu_pods(room).collect::<Vec<_>>());
        for (pod, seat) in &seats {
            self.cluster.seat(*pod, Seat { room: None, spares: Vec::new(), ..seat.clone() });
        }
        self.memo.forget_failures();
        Some(Former(self.cluster.rooms.refit(room, Cow::Owned(node)), seats))
    }

    pub(super) fn restore(&mut self, room: usize, Former(node, seats): Former<'a>) {
        self.cluster.rooms.refit(room, node);
        seats.iter().for_each(|(pod, _)| _ = self.cluster.unseat(*pod));
        self.cluster.seat_all(seats);
        self.memo.forget_failures();
    }

    pub(super) fn is_idle(&self, room: usize) -> bool {
        self.cluster.gpu_pods(room).next().is_none() && !self.cluster.has_strangers(room)
    }

    pub(super) fn mig(&self, room: usize) -> Option<&Partitioning> {
        self.cluster.rooms.all[room].node.mig.as_deref()
    }

    /// A node whose pool no longer opts in is still turned back.
    pub(super) fn policy(&self, room: usize) -> &'a MigOnDemand {
        static DEFAULT: MigOnDemand =
            MigOnDemand { max_nodes: None, hold_seconds: None, timeout_seconds: None, layouts: None };
        let rooms = &self.cluster.rooms;
        self.cluster.snapshot.pools.mig_on_demand(rooms.pools[rooms.all[room].pool].name).unwrap_or(&DEFAULT)
    }
}

//! Sees each change of a MIG layout through, from the ledger to the node's record, and turns idle nodes back. A node
//! takes no pods from the decision until it offers the new devices.

use std::collections::BTreeSet;

use sublet_api::{EvictionReason, MigOnDemand};
use sublet_cluster::state::{ClusterState, STUCK_SECONDS};
use sublet_cluster::{NodeId, PodId, Time};
use sublet_gpu::mig::{Failure, Layout, Outcome, Partitioning, Phase, Record};

use crate::decisions::Decisions;
use crate::ledger::{Ledger, Relabel};
use crate::timer::Timer;

/// A node that cannot be written to for this long takes pods again, and is left alone for a while.
const WRITE_SECONDS: u32 = 60;
const PAUSE_AFTER_VAIN_EVICTION: u32 = 3600;

#[derive(Default)]
pub(crate) struct LayoutChanges {
    /// These nodes are closed now, and stand in the state as they will be after their change.
    pub(super) coming: BTreeSet<NodeId>,
    /// The ledger names these nodes.
    named: BTreeSet<NodeId>,
    /// These may be written now.
    pub(crate) due: Vec<Relabel>,
}

/// What a node's record is to say next.
struct Step {
    layout: Layout,
    phase: Phase,
    failure: Option<Failure>,
    /// With this, the node has to be emptied first.
    nominee: Option<String>,
}

impl LayoutChanges {
    /// Takes over the changes that the ledger and the nodes show as under way.
    pub(crate) fn follow(state: &mut ClusterState, decisions: &mut Decisions, timer: &Timer) -> Self {
        let mut this = Self::default();
        for relabel in &decisions.stored.relabels {
            let is_unwritten = |node: &NodeId| mig(state, *node).is_some_and(|mig| mig.record == relabel.from);
            if let Some(node) = state.nodes.named(&relabel.node).filter(is_unwritten) {
                this.resume(state, decisions, timer, node, relabel.clone());
            }
        }
        for node in state.nodes.ids() {
            if mig(state, node).is_some_and(|mig| mig.changing_to().is_some()) && !this.named.contains(&node) {
                this.coming.insert(node);
                this.check_progress(state, &mut decisions.ledger, timer, node);
            }
        }
        this
    }

    fn resume(
        &mut self,
        state: &mut ClusterState,
        decisions: &mut Decisions,
        timer: &Timer,
        node: NodeId,
        mut relabel: Relabel,
    ) {
        let still_waits = |uid: &String| decisions.pod(uid).is_some_and(|pod| state.pod(pod).waits());
        if relabel.nominee.as_ref().is_some_and(|nominee| !still_waits(nominee))
            && spare_victims(state, decisions, node)
        {
            return;
        }
        let is_leaving = |pod: PodId| match state.pod(pod).ends {
            Some(end) => state.now < end.after(STUCK_SECONDS),
            None => decisions.evicting.contains_key(&pod),
        };
        let is_idle = is_idle(state, node);
        let is_emptying = state.gpu_pods_on(node).next().is_some() && state.gpu_pods_on(node).all(is_leaving);
        if is_emptying && timer.poll(Time::from(relabel.to.since).after(WRITE_SECONDS / 2)).is_ready() {
            relabel.to.since = state.now.into();
        }
        let given_up = Time::from(relabel.to.since).after(WRITE_SECONDS);
        let least_pause = if relabel.nominee.is_some() { PAUSE_AFTER_VAIN_EVICTION } else { 0 };
        if timer.poll(given_up.after(policy(state, node).hold().max(least_pause))).is_ready() {
            return;
        }
        if timer.poll(given_up).is_pending() {
            state.set_open(node, false);
            if (is_idle || is_emptying) && state.assume_layout(node, &relabel.to.layout) {
                self.coming.insert(node);
            }
            if is_idle || relabel.to.phase == Phase::Settled {
                self.due.push(relabel.clone());
            }
        }
        self.named.insert(node);
        decisions.ledger.relabels.push(relabel);
    }

    fn check_progress(&mut self, state: &ClusterState, ledger: &mut Ledger, timer: &Timer, node: NodeId) {
        let Some(Partitioning { record: Some(record), outcome, .. }) = mig(state, node).cloned() else { return };
        let (hold, timeout) = (policy(state, node).hold(), policy(state, node).timeout());
        let reason = match outcome {
            Outcome::Arrived => {
                let failure = record.failure.filter(|_| record.phase == Phase::Undoing);
                let step = Step { layout: record.layout, phase: Phase::Settled, failure, nominee: None };
                return self.record(state, ledger, node, step);
            }
            Outcome::Failed => "mig-manager says so; read its log".into(),
            Outcome::Open if timer.poll(Time::from(record.since).after(timeout)).is_ready() => {
                format!("the node did not offer the new devices within {timeout} s")
            }
            Outcome::Open => return,
        };
        let count = record.failure.as_ref().map_or(0, |failure| failure.count);
        let retry_after = state.now.after(hold.saturating_mul(2 << count.min(5))).into();
        let failure =
            Failure { layout: record.layout.name.clone(), reason, count: count.saturating_add(1), retry_after };
        let (layout, phase) = match record.phase {
            Phase::Changing { from } if is_idle(state, node) => (from, Phase::Undoing),
            _ => (record.layout, Phase::Settled),
        };
        self.record(state, ledger, node, Step { layout, phase, failure: Some(failure), nominee: None });
        self.coming.remove(&node);
    }

    /// This comes after the turns, since work that waits may have taken the slices.
    pub(crate) fn turn_back_idle_nodes(&mut self, state: &mut ClusterState, decisions: &mut Decisions, timer: &Timer) {
        for node in state.nodes.ids() {
            let is_cut = mig(state, node).is_some_and(|mig| mig.is_cut() && mig.changing_to().is_none());
            if !is_cut || self.named.contains(&node) || !is_idle(state, node) {
                continue;
            }
            let name = state.nodes[node].node.name.clone();
            let since = decisions.stored.idle_since.get(&name).copied().unwrap_or(state.now);
            if timer.poll(since.after(policy(state, node).hold())).is_ready() && self.may_change(state, timer, node) {
                state.set_open(node, false);
                self.begin(state, &mut decisions.ledger, node, Layout::whole(), None);
            } else {
                decisions.ledger.idle_since.insert(name, since);
            }
        }
    }

    /// Whether a node has kept its layout long enough, and no failure is being waited out.
    pub(super) fn may_change(&self, state: &ClusterState, timer: &Timer, node: NodeId) -> bool {
        let Some(mig) = mig(state, node) else { return false };
        let held_until = mig.record.as_ref().map(|record| Time::from(record.since).after(policy(state, node).hold()));
        let earliest = held_until.max(mig.failure().map(|failure| failure.retry_after.into()));
        state.nodes[node].is_open
            && !self.named.contains(&node)
            && !self.coming.contains(&node)
            && earliest.is_none_or(|earliest| timer.poll(earliest).is_ready())
    }

    pub(super) fn begin(
        &mut self,
        state: &ClusterState,
        ledger: &mut Ledger,
        node: NodeId,
        layout: Layout,
        nominee: Option<String>,
    ) {
        let Some(mig) = mig(state, node) else { return };
        let step =
            Step { layout, phase: Phase::Changing { from: mig.layout() }, failure: mig.failure().cloned(), nominee };
        self.record(state, ledger, node, step);
    }

    fn record(&mut self, state: &ClusterState, ledger: &mut Ledger, node: NodeId, step: Step) {
        let Some(mig) = mig(state, node) else { return };
        let Step { layout, phase, failure, nominee } = step;
        let to = Record { layout, phase, since: state.now.into(), cards: mig.cards.clone(), failure };
        let relabel = Relabel { node: state.nodes[node].node.name.clone(), from: mig.record.clone(), to, nominee };
        self.named.insert(node);
        if relabel.nominee.is_none() {
            self.due.push(relabel.clone());
        }
        ledger.relabels.push(relabel);
    }
}

/// Says whether any victim stays. The node has then never been empty, so no write to it can be on its way.
fn spare_victims(state: &ClusterState, decisions: &mut Decisions, node: NodeId) -> bool {
    let evictions: BTreeSet<_> =
        state.gpu_pods_on(node).filter_map(|pod| decisions.evicting.get(&pod)).copied().collect();
    let mut any_stays = false;
    for id in evictions {
        if matches!(decisions.eviction(id).cause, EvictionReason::Reclaimed | EvictionReason::Preempted) {
            any_stays |= decisions.abandon_eviction(id);
        }
    }
    any_stays
}

pub(super) fn is_idle(state: &ClusterState, node: NodeId) -> bool {
    state.gpu_pods_on(node).next().is_none() && !state.nodes[node].has_unmanaged_processes()
}

pub(super) fn mig(state: &ClusterState, node: NodeId) -> Option<&Partitioning> {
    state.nodes[node].node.mig.as_deref()
}

/// A node whose pool no longer opts in is still turned back.
pub(super) fn policy(state: &ClusterState, node: NodeId) -> &MigOnDemand {
    static DEFAULT: MigOnDemand =
        MigOnDemand { max_nodes: None, hold_seconds: None, timeout_seconds: None, layouts: None };
    state.snapshot.pools.mig_on_demand(&state.nodes.pools[state.nodes[node].pool].name).unwrap_or(&DEFAULT)
}

//! One pass over a snapshot.

use std::sync::Arc;

use sublet_cluster::state::ClusterState;
use sublet_cluster::{Snapshot, Time};

use crate::admission::Admission;
use crate::deadlines::{self, GpuWarnings};
use crate::decisions::Decisions;
use crate::held_room::nominations;
use crate::ledger::Ledger;
use crate::mig::{LayoutChanges, LayoutChoice, Round};
use crate::output;
use crate::plan::Plan;
use crate::timer::Timer;
use crate::workloads::grouping::group;

/// `ledger` is that of the last plan. `batch` is the most pods to have in flight, though a larger gang still goes whole.
pub fn plan<'a>(snapshot: &'a Arc<Snapshot>, ledger: &Ledger, now: Time, batch: usize) -> Plan<'a> {
    let timer = Timer::new(now);
    let (mut decisions, mut state) = Decisions::resume(snapshot, ledger, now);
    let mut layouts = LayoutChanges::follow(&mut state, &mut decisions, &timer);
    let mut workloads = group(&state, &decisions, &timer);

    let warnings = GpuWarnings::new(snapshot);
    if deadlines::enforce(&state, &mut workloads, &mut decisions, &timer, &warnings) {
        workloads = group(&state, &decisions, &timer);
    }

    // Work that room was freed for comes before all other work.
    nominations::start_ready(&mut state, &mut workloads, &mut decisions);
    if !workloads.started.is_empty() {
        output::record_releases(&mut state, &mut workloads, &mut decisions, &timer, usize::MAX);
        workloads = group(&state, &decisions, &timer);
    }
    nominations::renew(&mut state, &mut workloads, &mut decisions);

    for round in [Round::Guarantees, Round::Borrowers] {
        let admission = Admission::new(&mut state, &mut workloads, &mut decisions, &timer);
        match round {
            Round::Guarantees => admission.serve_guarantees(),
            Round::Borrowers => admission.lend(),
        }
        LayoutChoice::new(&mut state, &mut workloads, &mut decisions, &timer, &mut layouts, round).run();
    }
    layouts.turn_back_idle_nodes(&mut state, &mut decisions, &timer);

    output::release_held_room(&mut state, &mut workloads);
    output::record_releases(&mut state, &mut workloads, &mut decisions, &timer, batch);
    record_history(&state, &mut decisions.ledger, &timer);
    let orders = output::orders(snapshot, &state, &workloads, &decisions, &timer);
    let mut usage = output::usage(snapshot, &state);
    let waiting = output::waiting(snapshot, &state, &workloads, &mut usage);
    Plan {
        ledger: decisions.ledger,
        orders,
        relabels: layouts.due,
        warnings: warnings.with_pods(snapshot),
        waiting,
        usage,
        wake: timer.earliest(),
    }
}

fn record_history(state: &ClusterState, ledger: &mut Ledger, timer: &Timer) {
    let half_life = state.snapshot.settings.queue.half_life();
    match ledger.history.with(crate::fair_share::borrowing_levels(state), state.now, half_life) {
        Ok(history) => ledger.history = history,
        Err(later) => timer.wake_at(later),
    }
    ledger.fit_budget();
    for until in state.accounts.iter().filter_map(|(_, account)| account.protected_until()) {
        timer.wake_at(until);
    }
}

//! One pass over a snapshot.

use std::sync::Arc;

use sublet_cluster::state::{ClusterState, NEAR_MAINTENANCE_SECONDS};
use sublet_cluster::{Snapshot, Time};

use crate::admission::Admission;
use crate::calendar::{self, budgets, maintenance};
use crate::capacity::{self, Promote};
use crate::deadlines::{self, GpuWarnings};
use crate::decisions::Decisions;
use crate::fair_share::{borrowing_levels, levels_of_use};
use crate::held_room::{self, backfill, nominations};
use crate::ledger::Ledger;
use crate::mig::{LayoutChanges, LayoutChoice, Round};
use crate::places::Places;
use crate::plan::{MaintenanceNotice, Plan};
use crate::scale_up::{ScaleUp, nodes_to_clear};
use crate::timer::Timer;
use crate::workloads::grouping::group;
use crate::{devices, output, pauses, rollouts};

/// `ledger` is that of the last plan. `batch` is the most pods to have in flight, though a larger gang still goes whole.
pub fn plan<'a>(snapshot: &'a Arc<Snapshot>, ledger: &Ledger, now: Time, batch: usize) -> Plan<'a> {
    plan_with(snapshot, ledger, now, batch, Assumption::AsItIs)
}

/// How a pass treats what other work to come could take away.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Assumption {
    #[default]
    AsItIs,
    /// The same, for a step of an estimate. Nobody reads why work waits then, so that is not looked into.
    Likely,
    /// Nothing can be borrowed, and no gap ahead in line can be filled. Only estimates assume this.
    Worst,
}

pub(crate) fn plan_with<'a>(
    snapshot: &'a Arc<Snapshot>,
    ledger: &Ledger,
    now: Time,
    batch: usize,
    assumption: Assumption,
) -> Plan<'a> {
    let timer = Timer::new(now);
    for time in calendar::turning_points(snapshot) {
        timer.wake_at(time);
    }
    let (mut places, with_stand_ins) = Places::new(snapshot, ledger, now, &timer);
    let (mut decisions, mut state) = Decisions::resume(&with_stand_ins, ledger, now);
    devices::choose_again(&mut state, &mut decisions, &timer);
    places.seat(&mut state);
    let mut layouts = LayoutChanges::follow(&mut state, &mut decisions, &timer);
    let mut workloads = group(&state, &decisions, &timer);
    capacity::settle(&mut state, &workloads, &mut decisions);

    let warnings = GpuWarnings::new(snapshot);
    let has_enforced = deadlines::enforce(&state, &mut workloads, &mut decisions, &timer, &warnings);
    let horizon = now.after(NEAR_MAINTENANCE_SECONDS);
    let maintenance = maintenance::empty_nodes(&state, &mut workloads, &mut decisions, &timer, horizon);
    let has_evicted_gangs = places.evict_incomplete_gangs(&state, &mut workloads, &mut decisions, &timer);
    if has_enforced || maintenance.has_changed_victims || has_evicted_gangs {
        workloads = group(&state, &decisions, &timer);
    }
    workloads.assume(assumption);

    // Work that room was kept or freed for comes before all other work.
    places.hand_over(&mut state, &mut workloads, &mut decisions);
    rollouts::hold_back_surges(&state, &mut workloads);
    nominations::renew(&mut state, &mut workloads, &mut decisions);
    places.serve_heirs(&mut state, &mut workloads, &mut decisions, &timer);
    output::record_releases(&mut state, &mut workloads, &mut decisions, &timer, usize::MAX);
    workloads.thaw_released(&decisions);
    budgets::hold_back(&state, &mut workloads, &decisions, &timer);
    capacity::promote(&mut state, &mut workloads, &mut decisions, Promote::AheadOfTheLine);

    for round in [Round::Guarantees, Round::Borrowers] {
        match round {
            Round::Guarantees => Admission::new(&mut state, &mut workloads, &mut decisions, &timer).serve_guarantees(),
            Round::Borrowers => {
                places.lend_to_heirs(&mut state, &mut workloads, &mut decisions, &timer);
                Admission::new(&mut state, &mut workloads, &mut decisions, &timer).lend();
            }
        }
        LayoutChoice::new(&mut state, &mut workloads, &mut decisions, &timer, &mut layouts, round).run();
    }
    layouts.turn_back_idle_nodes(&mut state, &mut decisions, &timer);

    let was_not_lent = backfill::lend(&mut state, &mut workloads);
    capacity::promote(&mut state, &mut workloads, &mut decisions, Promote::All);

    let mut scale_up = ScaleUp::new(&mut state, &workloads, &places, &decisions, &timer);
    let nominated = output::nominated_nodes(snapshot, &state, &workloads, &decisions);
    let has_held_room = held_room::let_go(&mut state, &mut workloads) || was_not_lent;
    output::record_releases(&mut state, &mut workloads, &mut decisions, &timer, batch);
    places.record(&state, &workloads, &mut decisions, &timer);
    let kept = places.let_go(&mut state);
    let has_held_room = has_held_room || !kept.is_empty();
    if assumption == Assumption::AsItIs {
        output::explain_waits(&mut state, &mut workloads, &decisions, has_held_room);
    }
    scale_up.explain(&mut workloads);
    decisions.record_capacities(&state);
    pauses::note_evictions(&state, &mut decisions);
    record_history(&state, &mut decisions.ledger, &timer);
    let mut orders = output::orders(snapshot, &state, &workloads, &decisions, &timer, nominated);
    orders.extend(places.turns(snapshot, &workloads));
    let mut usage = output::usage(snapshot, &state, &kept);
    let waiting = output::waiting(snapshot, &state, &workloads, &mut usage);
    let notice = |it: maintenance::Notice| {
        Some(MaintenanceNotice { pod: snapshot.real_pod(it.pod)?, at: it.at, message: it.message })
    };
    Plan {
        cordons: maintenance.cordons,
        maintenance_notices: maintenance.notices.into_iter().filter_map(notice).collect(),
        node_requests: scale_up.requests,
        nodes_to_clear: nodes_to_clear(&state, &decisions),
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
    let all = [(&mut ledger.history, borrowing_levels(state)), (&mut ledger.people, levels_of_use(state))];
    for (history, levels) in all {
        match history.with(levels, state.now, half_life) {
            Ok(next) => *history = next,
            Err(later) => timer.wake_at(later),
        }
    }
    ledger.fit_budget();
    for until in state.accounts.iter().filter_map(|(_, account)| account.protected_until()) {
        timer.wake_at(until);
    }
}

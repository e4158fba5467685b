//! Judges what happens on the nodes of maintenance windows.

use super::{Judge, MIN_RUN_SECONDS, Promise, SLACK_SECONDS};
use crate::raw::GRACE_SECONDS;
use crate::scenario::{Owner, Window, Workload};
use crate::world::{Changes, Run, Slot, World};

/// Services move first, by the default of `disruptionBudgetSeconds`.
const SERVICES_LEAD_SECONDS: u32 = 300;
/// It takes this long to empty a node.
const DRAIN_SECONDS: u32 = GRACE_SECONDS + SLACK_SECONDS;

/// A window that is made too late has its nodes empty as soon as they can be.
pub(super) fn empty_from(window: &Window) -> u32 {
    window.start.max(window.made + DRAIN_SECONDS)
}

/// A workload may be evicted this long before a window.
fn lead(workload: &Workload) -> u32 {
    DRAIN_SECONDS + if workload.owner == Owner::Service { SERVICES_LEAD_SECONDS } else { 0 }
}

fn gone_by(workload: &Workload, start: u32) -> u32 {
    workload.time_limit.map_or(u32::MAX, |limit| start + limit + GRACE_SECONDS)
}

/// The windows whose nodes are closed to work that starts at a time. A node from which a service without GPUs has to move
/// is cordoned ahead of its window, since that pod does not ask the queue.
pub(super) fn windows_in_its_way<'w>(
    world: &'w World,
    workload: &Workload,
    pool: usize,
    start: u32,
) -> Vec<&'w Window> {
    let mut windows = world.calendar.windows_during(pool, start..u32::MAX);
    let has_a_cordon = |window: &Window| window.nodes.iter().any(|&node| world.is_cordoned(node));
    windows.retain(|it| it.start < needs_its_nodes_until(workload, start) || is_near(world, it) && has_a_cordon(it));
    windows
}

/// Whether a window's nodes may be cordoned by now.
fn is_near(world: &World, window: &Window) -> bool {
    window.start <= world.now() + DRAIN_SECONDS + SERVICES_LEAD_SECONDS
}

/// Work cannot start on a node that closes before this time. It has to end first, or else have its minimum run time and
/// then be evicted.
fn needs_its_nodes_until(workload: &Workload, start: u32) -> u32 {
    let evicted_by = if workload.may_borrow() { start + MIN_RUN_SECONDS + lead(workload) } else { u32::MAX };
    gone_by(workload, start).min(evicted_by)
}

/// The windows of a node that are not over.
fn windows_of<'w>(world: &'w World, node: usize) -> impl Iterator<Item = &'w Window> {
    world.calendar.windows.iter().copied().filter(move |it| it.nodes.contains(&node) && world.now() < it.end)
}

pub(super) fn may_start_on(world: &World, workload: &Workload, node: usize) -> bool {
    !world.is_cordoned(node)
        && windows_of(world, node).all(|it| needs_its_nodes_until(workload, world.now()) <= it.start)
}

/// Whether work that starts now might still run when a node closes that it may use.
pub(super) fn may_meet_a_window(world: &World, workload: &Workload) -> bool {
    let mut pools = (0..world.scenario.pools.len()).filter(|pool| world.scenario.may_use(workload, *pool));
    pools.any(|pool| !world.calendar.windows_during(pool, world.now()..gone_by(workload, world.now())).is_empty())
}

/// The windows that a pod runs into, unless it ends before its limit and its grace period are over.
fn windows_ahead<'w>(world: &'w World, run: &Run, slot: &Slot) -> impl Iterator<Item = &'w Window> {
    let end = gone_by(run.workload, slot.started);
    slot.node().into_iter().flat_map(|node| windows_of(world, node)).filter(move |window| window.start < end)
}

impl Judge {
    pub(super) fn check_windows(&mut self, world: &World, changes: &Changes) {
        let now = world.now();
        for node in 0..world.scenario.nodes.len() {
            if windows_of(world, node).any(|window| empty_from(window) <= now) && world.slots_on(node).next().is_some()
            {
                self.report(world, Promise::EmptiesAWindowsNodes, format!("node {node} is not empty"));
            }
            if world.is_cordoned(node) && !windows_of(world, node).any(|window| is_near(world, window)) {
                self.report(world, Promise::EmptiesAWindowsNodes, format!("node {node} is cordoned"));
            }
        }
        for eviction in changes.evictions.iter().filter(|eviction| eviction.reason == "Maintenance") {
            let run = &world.runs[eviction.run];
            let mut ahead = run.slots.iter().flat_map(|slot| windows_ahead(world, run, slot));
            if !ahead.any(|window| window.start <= now + lead(run.workload)) {
                let message = format!("workload {} is evicted without need", eviction.run);
                self.report(world, Promise::EvictsLittleForAWindow, message);
            }
        }
        for &(number, _) in &changes.starts {
            let run = &world.runs[number];
            if self.is_new(number)
                && run.workload.is_queued()
                && !run.workload.may_borrow()
                && run.slots.iter().any(|slot| windows_ahead(world, run, slot).next().is_some())
            {
                let message = format!("workload {number} may not borrow, and starts ahead of a window");
                self.report(world, Promise::EvictsLittleForAWindow, message);
            }
        }
    }
}

//! What a waiting workload is owed now: by its tenant's own cluster, by a reservation, or by idle GPUs.

use std::ops::Range;

use super::MIN_RUN_SECONDS;
use super::maintenance::{may_start_on, windows_in_its_way};
use super::reservations::is_later_window;
use crate::own_cluster::{Bin, Item, OwnCluster, can_fit, would_start};
use crate::raw::GRACE_SECONDS;
use crate::scenario::{CARD, Reservation, Window, Workload};
use crate::world::{Run, World};

/// Work that starts at a time might run into any loan that starts in this period. A reclaim begins ahead of that start.
fn lifetime(workload: &Workload, start: u32) -> Range<u32> {
    start..workload.time_limit.map_or(u32::MAX, |limit| start + limit + GRACE_SECONDS + MIN_RUN_SECONDS)
}

/// Whether a workload would start now on the own cluster that its tenant has without any reservation of its own.
pub(super) fn is_within_own_cluster(world: &World, number: usize) -> bool {
    let (workload, calendar, now) = (world.runs[number].workload, &world.calendar, world.now());
    let moments = calendar.moments(lifetime(workload, now));
    (0..world.scenario.pools.len()).any(|pool| {
        let closed = windows_in_its_way(world, workload, pool, now);
        let sizes = moments.iter().map(|&time| calendar.unlent(workload.tenant, pool, time).unwrap_or(0));
        moments.iter().all(|&time| calendar.has_enough(pool, time, &closed))
            && fits_in_each(world, number, pool, sizes, &closed)
    })
}

/// The reservations with which a workload would start on its tenant's own cluster, now or at their start.
pub(super) fn reservations_for(world: &World, number: usize) -> Vec<usize> {
    let (workload, calendar) = (world.runs[number].workload, &world.calendar);
    let covers_it = |reservation: &Reservation| {
        let (pool, start) = (reservation.pool, reservation.start.max(world.now()));
        let moments = calendar.moments(start..lifetime(workload, start).end.min(reservation.end));
        // A later window is an excuse only if the reservation's status says so.
        let mut closed = windows_in_its_way(world, workload, pool, start);
        closed.retain(|window| !is_later_window(window, reservation));
        let sizes = moments.iter().map(|&time| calendar.guarantee(workload.tenant, pool, time));
        moments.iter().all(|&time| calendar.has_enough(pool, time, &closed))
            && fits_in_each(world, number, pool, sizes, &closed)
    };
    let own = calendar.reservations.iter().filter(|(_, it)| it.tenant == workload.tenant && world.now() < it.end);
    own.filter(|(_, it)| covers_it(it)).map(|(position, _)| *position).collect()
}

/// Whether a workload is sure to start on own clusters of each of these sizes. Caps and budgets apply there too.
fn fits_in_each(
    world: &World,
    number: usize,
    pool: usize,
    sizes: impl Iterator<Item = u32>,
    closed: &[&Window],
) -> bool {
    let workload = world.runs[number].workload;
    let (mut own, mut all) = (Vec::new(), Vec::new());
    for (_, run) in world.runs.iter().enumerate().filter(|(other, run)| *other != number && run.is_active()) {
        all.push((run.workload, run.workload.gpus()));
        if run.workload.tenant == workload.tenant {
            own.push(run.workload);
        }
    }
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable();
    sizes.dedup();
    let (is_of_mixed_models, returned) =
        (!fits_one_model(world, workload, pool, closed), returned(world, workload, pool));
    let own_cluster = |cards: u32| OwnCluster { pool, cards, returned: returned.min(cards), is_of_mixed_models };
    workload.is_queued()
        && world.spent_budgets(workload.tenant).next().is_none()
        && world.scenario.is_within_caps(workload, &all)
        && sizes.into_iter().all(|cards| would_start(world.scenario, workload, &own, own_cluster(cards)))
}

/// A guarantee is for any of a pool's cards. So a gang can count on several blocks of one model only where the open nodes
/// of that model hold it, without those that other guaranteed work may have tied.
fn fits_one_model(world: &World, workload: &Workload, pool: usize, closed: &[&Window]) -> bool {
    let nodes = || world.scenario.nodes.iter().enumerate().filter(|(_, node)| node.pool == pool);
    let is_free = |node: usize| {
        closed.iter().all(|window| !window.nodes.contains(&node))
            && !world.slots_on(node).any(|(run, _)| run.is_labelled_guaranteed && !std::ptr::eq(run.workload, workload))
    };
    let fits = |is_newer_model: bool| {
        let own = nodes().filter(|(number, node)| node.is_newer_model == is_newer_model && is_free(*number));
        let bins = Vec::from_iter(own.map(|(_, node)| Bin { free: node.size(), classes: Vec::new() }));
        can_fit(&bins, &Vec::from_iter(Item::all_of(workload)))
    };
    let has_one_model = nodes().all(|(_, it)| it.is_newer_model) || nodes().all(|(_, it)| !it.is_newer_model);
    has_one_model || fits(false) || fits(true)
}

/// The cards of a tenant's loans that have ended, and during which its running guaranteed work was placed.
fn returned(world: &World, workload: &Workload, pool: usize) -> u32 {
    let own = world.runs.iter().filter(|it| it.workload.tenant == workload.tenant && it.is_labelled_guaranteed);
    let slots = own.flat_map(|run| &run.slots).filter(|slot| slot.node().is_some());
    let Some(since) = slots.map(|slot| slot.started).min() else { return 0 };
    let ended = world
        .calendar
        .reservations
        .iter()
        .filter(|(_, it)| it.pool == pool && (since + 1..=world.now()).contains(&it.end));
    let loans = ended.flat_map(|(_, it)| &it.from).filter(|(lender, _)| *lender == workload.tenant);
    loans.map(|(_, cards)| cards).sum()
}

pub(super) fn fits_on_idle_gpus(world: &World, number: usize) -> bool {
    let (scenario, run) = (world.scenario, &world.runs[number]);
    let workload = run.workload;
    // Room may be kept for a retry or a later stage, and be taken over from a victim that is still stopping.
    let needs_room_at_once = |other: &Run| {
        let has_begun = other.has_failed || other.is_moving || other.slots.iter().any(|slot| slot.node().is_some());
        other.is_active() && has_begun && !other.is_running()
    };
    if !workload.may_borrow() || world.runs.iter().any(needs_room_at_once) {
        return false;
    }
    let items = Vec::from_iter(run.slots.iter().map(|slot| Item::new(workload, slot.stage)));
    let fits_in = |pool: usize, is_newer_model: bool| {
        let mut bins = Vec::new();
        for (node, it) in scenario.nodes.iter().enumerate() {
            if (it.pool, it.is_newer_model) == (pool, is_newer_model) && may_start_on(world, workload, node) {
                let classes = world.slots_on(node).filter_map(|(run, slot)| Item::new(run.workload, slot.stage).class);
                bins.push(Bin { free: world.free_on(node).unwrap_or_default(), classes: classes.collect() });
            }
        }
        can_fit(&bins, &items)
    };
    let needed = needed_for_reservations(world);
    let is_open = |pool: usize| scenario.may_use(workload, pool) && needed.iter().all(|(its, _)| *its != pool);
    let limit = scenario.tenants[workload.tenant].limit;
    let mut holders = Vec::from_iter(world.runs.iter().map(|other| (other.workload, other.held())));
    // What is held for a reservation counts for limits and caps.
    holders.extend(needed.iter().map(|(_, it)| (*it, it.gpus())));
    let held: u32 = holders.iter().filter(|(it, _)| it.tenant == workload.tenant).map(|(_, gpus)| gpus).sum();
    limit.is_none_or(|limit| held + workload.gpus() <= limit * CARD)
        && scenario.is_within_caps(workload, &holders)
        && world.spent_budgets(workload.tenant).all(|budget| !budget.waits)
        && (0..scenario.pools.len()).any(|pool| is_open(pool) && (fits_in(pool, false) || fits_in(pool, true)))
}

/// The work that waits for a reservation which starts so soon that a new borrower could not be evicted by then. Each
/// has that reservation's pool.
fn needed_for_reservations<'w>(world: &'w World) -> Vec<(usize, &'w Workload)> {
    let mut needed = Vec::new();
    for (_, it) in &world.calendar.reservations {
        if (it.start.saturating_sub(MIN_RUN_SECONDS)..it.start).contains(&world.now()) {
            let own = world.runs.iter().filter(|run| run.is_waiting() && run.workload.tenant == it.tenant);
            needed.extend(
                own.filter(|run| world.scenario.may_use(run.workload, it.pool)).map(|run| (it.pool, run.workload)),
            );
        }
    }
    needed
}

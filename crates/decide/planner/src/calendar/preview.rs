//! What new reservations and windows would do at their starts to the work that runs now, and to the guarantees.

use std::collections::BTreeSet;
use std::sync::Arc;

use sublet_api::WorkloadClass;
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::Shortage;
use sublet_cluster::{Calendar, Demand, Pod, PodId, PodState, Reservation, Snapshot, Time, Window};
use sublet_gpu::{Gpus, Quantity, Source};

use super::maintenance;
use crate::decisions::Decisions;
use crate::harm::{Effect, Harm, shortages};
use crate::ledger::Ledger;
use crate::pass::plan;
use crate::timer::Timer;
use crate::workloads::grouping::group;

#[derive(Debug, Default)]
pub struct Displacement {
    pub harms: Vec<Harm>,
    /// Each of these tenants could not count on all of its guarantee from this time on, and could without the change.
    pub shortages: Vec<(String, Time, Shortage)>,
}

/// The snapshot has the new calendar. Running work is taken to last as long as its limit lets it.
pub fn displacement(snapshot: &Arc<Snapshot>, former: &Calendar, now: Time) -> Displacement {
    let (calendar, mut found, mut starts) = (&snapshot.calendar, Displacement::default(), BTreeSet::new());
    for window in calendar.windows.iter().filter(|it| now < it.period.end && !former.windows.contains(it)) {
        let evicted = by_a_window(snapshot, window, now);
        let displaced = by_moving_work(snapshot, window, &evicted, now);
        found.harms.extend(evicted.into_iter().chain(displaced));
        starts.extend(calendar.tight_times(window.period.start.max(now)..window.period.end));
    }
    for new in calendar.reservations.iter().filter(|it| now < it.period.end && !former.reservations.contains(it)) {
        found.harms.extend(by_a_reservation(snapshot, new, now));
        starts.insert(new.period.start.max(now));
    }
    // A pod is evicted only once.
    found.harms.sort_by_key(|harm| (harm.effect != Effect::Evict, harm.at));
    let mut seen = BTreeSet::new();
    found.harms.retain(|harm| seen.insert((harm.namespace.clone(), harm.pod.clone())));
    for at in starts {
        let then = lasting(snapshot, now, at);
        let unchanged = Snapshot { calendar: Arc::new(former.clone()), ..then.clone() };
        let [known, all] = [unchanged, then].map(|it| shortages(&Arc::new(it), &Ledger::default(), at));
        for (tenant, shortage) in all.into_iter().filter(|it| !known.contains(it)) {
            if found.shortages.iter().all(|(other, _, its)| (other, its) != (&tenant, &shortage)) {
                found.shortages.push((tenant, at, shortage));
            }
        }
    }
    found
}

/// The cluster with only the pods that hold room now, and may still do so at a later time.
fn lasting(snapshot: &Arc<Snapshot>, now: Time, at: Time) -> Snapshot {
    let state = ClusterState::new(snapshot, now);
    let lasts = |id: PodId| state.allocation(id).is_some() && state.gone_by(id).is_none_or(|gone| at < gone);
    let pods = (0..).map(PodId::from).zip(&snapshot.pods).filter(|(id, _)| lasts(*id)).map(|(_, pod)| pod.clone());
    Snapshot { pods: pods.collect(), departures: Vec::new(), ..Snapshot::clone(snapshot) }
}

fn by_a_window(snapshot: &Snapshot, window: &Window, now: Time) -> Vec<Harm> {
    let calendar = Arc::new(Calendar { reservations: Vec::new(), windows: vec![window.clone()] });
    let (snapshot, ledger) = (Arc::new(Snapshot { calendar, ..snapshot.clone() }), Ledger::default());
    let (mut decisions, state) = Decisions::resume(&snapshot, &ledger, now.min(window.period.start.before(1)));
    // For this timer every eviction is still to come.
    let timer = Timer::new(Time(i64::MIN));
    let mut workloads = group(&state, &decisions, &timer);
    let outcome = maintenance::empty_nodes(&state, &mut workloads, &mut decisions, &timer, window.period.start);
    let notices = outcome.notices.into_iter();
    notices.filter_map(|it| harm(&state, it.pod, Effect::Evict, (now < it.at).then_some(it.at), it.message)).collect()
}

/// The victims of the guaranteed work that a window evicts, when that starts again on other nodes.
fn by_moving_work(snapshot: &Arc<Snapshot>, window: &Window, evicted: &[Harm], now: Time) -> Vec<Harm> {
    let at = window.period.start.max(now);
    let evicted = BTreeSet::from_iter(evicted.iter().map(|harm| (&harm.namespace, &harm.pod)));
    let mut then = lasting(snapshot, now, at);
    then.pods.retain_mut(|pod| {
        if !evicted.contains(&(&pod.namespace, &pod.name)) {
            return true;
        }
        let moves = pod.owner.is_some() && pod.terms.as_ref().is_some_and(|terms| terms.capacity.is_guaranteed());
        *pod = Arc::new(pod.made_again(at));
        moves
    });
    let message = format!("It borrows GPUs that guaranteed work may need when it leaves for window {}.", window.name);
    victims(&Arc::new(then), now, at, &message)
}

/// The victims of work that takes all of a reservation, in pods as large as the nodes.
fn by_a_reservation(snapshot: &Arc<Snapshot>, reservation: &Reservation, now: Time) -> Vec<Harm> {
    let at = reservation.period.start.max(now);
    let mut then = lasting(snapshot, now, at);
    // The tenant's real pods would tolerate the taints of its pool.
    then.nodes.iter_mut().for_each(|node| Arc::make_mut(node).taints.clear());
    then.pods.extend(filling(snapshot, reservation).into_iter().flatten().map(Arc::new));
    then.pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    victims(&Arc::new(then), now, at, &format!("It borrows GPUs that reservation {} may need.", reservation.name))
}

/// The pods that would be reclaimed for those that wait.
fn victims(then: &Arc<Snapshot>, now: Time, at: Time, message: &str) -> Vec<Harm> {
    let evictions = plan(then, &Ledger::default(), at, usize::MAX).ledger.evictions;
    let victims: BTreeSet<_> = evictions.iter().filter(|it| it.nominee.is_some()).flat_map(|it| &it.pods).collect();
    let state = ClusterState::new(then, at);
    let pods = then.pods_with_ids().filter(|(_, pod)| victims.contains(&pod.uid));
    pods.filter_map(|(id, _)| harm(&state, id, Effect::Unprotect, (now < at).then_some(at), message.into())).collect()
}

fn filling(snapshot: &Snapshot, reservation: &Reservation) -> Option<Vec<Pod>> {
    let namespace = snapshot.tenants.get(&reservation.tenant)?.namespaces.as_ref()?.first()?;
    let nodes = snapshot.nodes.iter().filter(|node| snapshot.pools.of_node(&node.labels) == reservation.pool);
    let inventory = &nodes.max_by_key(|node| node.inventory.total())?.inventory;
    let (resource, device) = inventory.devices().max_by_key(|(_, device)| device.value.times(device.count))?;
    let (mut left, mut pods) = (Gpus::cards(reservation.gpus).holds(device.value), Vec::new());
    while left > 0 && device.count > 0 && pods.len() < snapshot.nodes.len() + u64::BITS as usize {
        let count = if left >= device.count { device.count } else { 1 << left.ilog2() };
        let request = [(resource.to_owned(), Quantity::from_units(count))].into();
        let mut demand = Demand::of_room(Some(WorkloadClass::Training), true, request);
        demand.pools = Some(vec![reservation.pool.clone()]);
        if inventory.source() == Source::Dra {
            demand = demand.through_dra(None);
        }
        let name = format!("reserved-{}", pods.len());
        let pod = Pod::stand_in(namespace, &name, name.clone(), Arc::new(demand));
        pods.push(Pod { is_a_stand_in: false, state: PodState::Waiting, ..pod });
        left -= count;
    }
    Some(pods)
}

fn harm(state: &ClusterState, id: PodId, effect: Effect, at: Option<Time>, message: String) -> Option<Harm> {
    let (pod, gpus) = (state.pod(id), state.allocation(id)?.gpus);
    let (namespace, name, owner) = (pod.namespace.clone(), pod.name.clone(), pod.owner.clone());
    let tenant = state.accounts[state.account_of(id)?].tenant.clone();
    Some(Harm { tenant, namespace, pod: name, owner, gpus, effect, at, message })
}

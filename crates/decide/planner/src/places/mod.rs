//! A place belongs to its workload, and not to a pod. It is kept while an owner makes the next pod: after one has
//! failed or was deleted, and for a gang's later stage.
//!
//! The rest of the planner knows only pods. So each place gets a stand-in, which is added to the snapshot for one pass,
//! and holds the room and the guarantee as its pod would.
//!
//! - `vacancies` says which places are open.
//! - `later_stages` adds waiting stand-ins to a gang, so that all of its stages are seated as one.
//! - `handover` gives places to the pods that they were kept for.
//! - `record` puts what is left into the ledger.

mod handover;
mod later_stages;
mod record;
mod vacancies;

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_cluster::state::{Allocation, ClusterState};
use sublet_cluster::{Capacity, Demand, Pod, PodId, PodState, Snapshot, Start, Terms, Time};
use sublet_gpu::Gpus;

use self::vacancies::Open;
use crate::ledger::{IdleAllowance, Ledger, Seat, Vacancy};
use crate::timer::Timer;
use crate::workloads::grouping::standstill;
use crate::workloads::{AdmittedId, PendingId, Status, Workloads};

pub(crate) struct Places {
    /// Their seats are in `all`.
    vacancies: Vec<Open>,
    /// The places of one workload lie side by side.
    all: Vec<Place>,
    allowances: BTreeMap<String, IdleAllowance>,
    /// All stand-ins have this id or a higher one.
    first_stand_in: usize,
    heirs: Vec<handover::Heir>,
}

struct Place {
    vacancy: usize,
    seat: Seat,
    stand_in: PodId,
    /// This pod is still stopping in the place, and holds the room itself.
    predecessor: Option<PodId>,
    /// This workload has come for it.
    heir: Option<PendingId>,
}

impl Places {
    /// Also returns the snapshot with the stand-ins. The other pods keep their ids.
    pub(crate) fn new(snapshot: &Arc<Snapshot>, ledger: &Ledger, now: Time, timer: &Timer) -> (Self, Arc<Snapshot>) {
        let (mut vacancies, allowances) = vacancies::open(snapshot, ledger, now, timer);
        let (first_stand_in, mut all, mut stand_ins) = (snapshot.pods.len(), Vec::new(), Vec::new());
        for (position, Open { vacancy, predecessors, .. }) in vacancies.iter_mut().enumerate() {
            let demand = Arc::new(vacancy.shape.demand());
            for (seat, &predecessor) in std::mem::take(&mut vacancy.seats).into_iter().zip(&*predecessors) {
                let stand_in = PodId::from(first_stand_in + stand_ins.len());
                stand_ins.push(Arc::new(seated_stand_in(vacancy, all.len(), &demand)));
                all.push(Place { vacancy: position, seat, stand_in, predecessor, heir: None });
            }
        }
        stand_ins.extend(later_stages::stand_ins(snapshot, ledger));
        let mut extended = snapshot.clone();
        if !stand_ins.is_empty() {
            Arc::make_mut(&mut extended).stand_ins = stand_ins;
        }
        (Self { vacancies, all, allowances, first_stand_in, heirs: Vec::new() }, extended)
    }

    fn vacancy_of(&self, place: &Place) -> &Vacancy {
        &self.vacancies[place.vacancy].vacancy
    }

    /// Puts each stand-in on its seat. One whose node is lost keeps only its part of the guarantee.
    pub(crate) fn seat(&mut self, state: &mut ClusterState) {
        for place in &mut self.all {
            let (id, shape) = (place.stand_in, &self.vacancies[place.vacancy].vacancy.shape);
            let is_served = |account| state.accounts[account].enforces_gpus && standstill(state, account).is_none();
            if !state.account_of(id).is_some_and(is_served) {
                place.seat = Seat::default();
            }
            place.predecessor = place.predecessor.filter(|&pod| state.allocation(pod).is_some());
            let (Some(capacity), None) = (place.seat.capacity, place.predecessor) else { continue };
            let demand = state.demand(id);
            let has_room = |&node: &_| state.nodes[node].idle >= state.nodes.value_on(demand, node);
            let node = place.seat.node.as_ref().and_then(|name| state.nodes.named(name)).filter(has_room);
            let pool = shape.pool.as_ref().and_then(|name| state.nodes.pool_named(name));
            let allocation = match pool.filter(|_| capacity.is_guaranteed()) {
                _ if node.is_some() || !demand.uses_gpus() => Allocation { capacity, ..state.allocation_on(id, node) },
                Some(pool) => {
                    place.seat.node = None;
                    let least = state.least_allocation(id, pool).unwrap_or_else(|| state.allocation_on(id, None));
                    Allocation { pool, capacity: Capacity::Guaranteed(0), ..least }
                }
                None => {
                    place.seat = Seat::default();
                    continue;
                }
            };
            state.assume(id, allocation);
        }
    }

    /// The stand-ins that keep a part of the guarantee for a workload, which has found no room.
    pub(crate) fn kept_for(&self, id: PendingId) -> Vec<PodId> {
        self.all.iter().filter(|place| place.heir == Some(id)).map(|place| place.stand_in).collect()
    }

    /// Takes the stand-ins out of the state, once they are recorded. Returns the GPUs of each that had an allocation.
    pub(crate) fn let_go(&self, state: &mut ClusterState) -> Vec<(PodId, Gpus)> {
        let all = self.first_stand_in..self.first_stand_in + state.snapshot.stand_ins.len();
        let allocations = state.forget_all(&Vec::from_iter(all.map(PodId::from)));
        allocations.into_iter().map(|(pod, allocation)| (pod, allocation.gpus)).collect()
    }
}

fn seated_stand_in(vacancy: &Vacancy, number: usize, demand: &Arc<Demand>) -> Pod {
    let shape = &vacancy.shape;
    let name = shape.maker.as_ref().map_or("", |maker| &maker.name);
    Pod {
        created: vacancy.turn,
        owner: shape.maker.clone(),
        submitter: shape.submitter.clone(),
        terms: vacancy.is_reserved.then(|| Terms { is_reserved: true, ..Terms::new(Capacity::Guaranteed(0)) }),
        priority: shape.priority,
        state: PodState::Vacant,
        released: Some(vacancy.released.unwrap_or(vacancy.since)),
        start: Start::Started { crashed_at: None },
        ..Pod::stand_in(&shape.namespace, name, format!("place-{number}"), demand.clone())
    }
}

/// The part of a vacancy's gang that runs and stays.
fn running_gang(state: &ClusterState, workloads: &Workloads, vacancy: &Vacancy) -> Option<AdmittedId> {
    let account =
        state.accounts.of_namespace(&vacancy.shape.namespace).filter(|_| vacancy.shape.membership.is_some())?;
    workloads.admitted_ids_in(account).iter().copied().find(|&id| {
        let (workload, first) = (&workloads.admitted[id], workloads.admitted[id].pods[0]);
        state.summary(first).is_in_a_gang
            && state.summary(first).ends.is_none()
            && !workload.is_elastic
            && matches!(workload.status, Status::Running | Status::Frozen)
            && (state.pod(first).namespace.as_str(), state.pod(first).workload().unwrap_or_default())
                == vacancy.shape.key()
    })
}

//! Puts pods in place and takes them out again, and says whether one more may go somewhere.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::WorkloadClass;
use sublet_gpu::{Gpus, Inventory, Resources};

use super::accounts::Shortfall;
use super::company::Company;
use super::{Accounts, Rooms, Shape, Standing};
use crate::input::{Relation, Storage, any_matches};
use crate::{Demand, Pod, Snapshot, Wait};

/// Where a pod is, and what it counts there.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seat {
    /// `None` on a node without GPUs, or while the scheduler has the choice.
    pub(crate) room: Option<usize>,
    /// The other rooms that the scheduler may choose. It is charged to each until it is bound.
    pub(crate) spares: Vec<usize>,
    pub(crate) pool: usize,
    pub(crate) gpus: Gpus,
    /// It can never be a borrower.
    pub(crate) is_firm: bool,
}

impl Seat {
    pub(crate) fn rooms(&self) -> impl Iterator<Item = usize> {
        self.room.into_iter().chain(self.spares.iter().copied())
    }
}

/// All that a waiting pod asks of a node just now.
pub(crate) struct Wish<'a> {
    pub(crate) pod: usize,
    pub(crate) leaf: usize,
    pub(crate) standing: Standing,
    pub(crate) storage: Storage<'a>,
    company: Company,
}

pub(crate) struct Cluster<'a> {
    pub(crate) snapshot: &'a Snapshot<'a>,
    pub(crate) pods: &'a [&'a Pod],
    pub(crate) rooms: Rooms<'a>,
    pub(crate) accounts: Accounts<'a>,
    /// By pod: its account, its shape and its seat.
    pub(crate) leaves: Vec<Option<usize>>,
    pub(crate) shape_ids: Vec<usize>,
    pub(crate) seats: Vec<Option<Seat>>,
    shapes: Vec<Shape<'a>>,
    /// The pods with anti-affinity, by account.
    pub(crate) repellers: BTreeMap<Option<usize>, Vec<usize>>,
    pub(super) pods_by_leaf: OnceCell<BTreeMap<Option<usize>, Vec<usize>>>,
    /// How many pods use each shared DRA claim, by namespace and name.
    shared_claims: BTreeMap<(&'a str, &'a str), u32>,
}

impl<'a> Cluster<'a> {
    /// With no pod in place yet.
    pub(crate) fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let (pods, mut rooms) = (&snapshot.pods[..], Rooms::new(snapshot));
        let accounts = Accounts::new(snapshot, &rooms);
        let (mut shapes, mut known) = (Vec::new(), HashMap::<*const Demand, usize>::new());
        let (mut leaves, mut shape_ids) = (Vec::with_capacity(pods.len()), Vec::with_capacity(pods.len()));
        let mut repellers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, pod) in pods.iter().enumerate() {
            let id = *known.entry(Arc::as_ptr(&pod.demand)).or_insert_with(|| {
                shapes.push(Shape::new(&pod.demand, &rooms, &snapshot.settings.catalogue));
                shapes.len() - 1
            });
            shapes[id].count += 1;
            shape_ids.push(id);
            let leaf = *leaves.push_mut(accounts.leaf_of(&pod.namespace));
            if pod.demand.neighbours.rules.iter().any(|rule| rule.relation == Relation::Apart) {
                repellers.entry(leaf).or_default().push(index);
            }
        }
        rooms.learn_mix(&shapes);
        let (seats, pods_by_leaf, shared_claims) = (vec![None; pods.len()], OnceCell::new(), BTreeMap::new());
        Self {
            snapshot,
            pods,
            rooms,
            accounts,
            leaves,
            shape_ids,
            seats,
            shapes,
            repellers,
            pods_by_leaf,
            shared_claims,
        }
    }

    pub(crate) fn shape(&self, pod: usize) -> &Shape<'a> {
        &self.shapes[self.shape_ids[pod]]
    }

    /// For after a room has been refitted.
    pub(crate) fn forget_kinds(&mut self, pod: usize) {
        self.shapes[self.shape_ids[pod]].kinds.iter_mut().for_each(|kinds| _ = kinds.take());
    }

    /// The pods in a room that hold or await its GPUs.
    pub(crate) fn gpu_pods(&self, room: usize) -> impl Iterator<Item = usize> {
        self.rooms.all[room].pods.iter().copied().filter(|&pod| self.shape(pod).uses_gpus())
    }

    /// The seat that a pod would have in a room, or in none.
    pub(crate) fn seat_in(&self, pod: usize, room: Option<usize>) -> Seat {
        let (shape, room_itself) = (self.shape(pod), room.map(|room| &self.rooms.all[room]));
        let devices = room_itself.map_or_else(|| shape.value_by_name(), |room| self.rooms.value(shape, room.kind));
        let predates_us = self.pods[pod].released.is_none() && !self.pods[pod].waits();
        Seat {
            room,
            spares: Vec::new(),
            pool: room_itself.map_or(0, |room| self.former_pool(pod, room.pool).unwrap_or(room.pool)),
            gpus: devices + self.claimed(pod),
            is_firm: !shape.demand.may_borrow && !self.pods[pod].is_unqueued || predates_us,
        }
    }

    /// The pool that a pod was released in, if its node is now in another, and its guarantee has not moved along. It goes on
    /// counting there, so that a new pool around a busy node makes no borrower of guaranteed work.
    fn former_pool(&self, pod: usize, present: usize) -> Option<usize> {
        let (name, present_name) = (self.pods[pod].terms.as_ref()?.pool.as_deref()?, self.rooms.pools[present].name);
        if name == present_name || self.snapshot.pools.spec(present_name).is_some_and(|pool| pool.evict_running_work) {
            return None;
        }
        let (leaf, former) = (self.leaves[pod]?, self.rooms.pools.iter().position(|pool| pool.name == name)?);
        let is_guaranteed = |account: usize, pool| self.accounts.balance(account, pool).protected() > Gpus::ZERO;
        let was_guaranteed = self.accounts.all[leaf].path.iter().any(|&account| is_guaranteed(account, former));
        let [there, here] = [former, present].map(|pool| self.accounts.balance(leaf, pool).protected());
        if here == Gpus::ZERO || there == Gpus::ZERO {
            return (was_guaranteed && here == Gpus::ZERO).then_some(former);
        }
        let is_from_there = |&other: &usize| {
            self.leaves[other] == Some(leaf)
                && self.pods[other].terms.as_ref().is_some_and(|it| it.pool.as_deref() == Some(name))
        };
        let held: Gpus =
            (0..self.pods.len()).filter(is_from_there).map(|other| self.shape(other).value_by_name()).sum();
        // A guarantee that was divided between the two has to cover the pods of both.
        (held <= there || held > there + here && there > here).then_some(former)
    }

    pub(crate) fn max_run_seconds(&self, leaf: usize, class: WorkloadClass) -> Option<u32> {
        self.accounts.specs(leaf).next()?.1.rules.max_run_seconds.get(class)
    }

    /// The GPUs of its DRA claims that nobody has been charged for.
    pub(crate) fn claimed(&self, pod: usize) -> Gpus {
        let Pod { namespace, demand, .. } = self.pods[pod];
        let is_new =
            |(name, _): &(&String, &Resources)| self.shared_claims.get(&(namespace, name)).is_none_or(|n| *n == 0);
        let value = |(_, gpus)| Inventory::default().value_of(gpus, &self.snapshot.settings.catalogue);
        demand.claims.iter().filter(is_new).map(value).sum()
    }

    pub(crate) fn seat(&mut self, pod: usize, seat: Seat) {
        let shape = &self.shapes[self.shape_ids[pod]];
        seat.rooms().for_each(|room| self.rooms.enter(room, pod, shape));
        self.leaves[pod].into_iter().for_each(|leaf| self.accounts.book(leaf, &seat, shape, true));
        for name in shape.demand.claims.keys().filter(|name| !name.is_empty()) {
            *self.shared_claims.entry((&self.pods[pod].namespace, name)).or_default() += 1;
        }
        self.seats[pod] = Some(seat);
    }

    pub(crate) fn unseat(&mut self, pod: usize) -> Option<Seat> {
        let (shape, seat) = (&self.shapes[self.shape_ids[pod]], self.seats[pod].take()?);
        seat.rooms().for_each(|room| self.rooms.leave(room, pod, shape));
        self.leaves[pod].into_iter().for_each(|leaf| self.accounts.book(leaf, &seat, shape, false));
        for name in shape.demand.claims.keys() {
            self.shared_claims.entry((&self.pods[pod].namespace, name)).and_modify(|users| *users -= 1);
        }
        Some(seat)
    }

    pub(crate) fn unseat_all(&mut self, pods: &[usize]) -> Vec<(usize, Seat)> {
        pods.iter().filter_map(|&pod| Some((pod, self.unseat(pod)?))).collect()
    }

    pub(crate) fn seat_all(&mut self, seats: Vec<(usize, Seat)>) {
        seats.into_iter().for_each(|(pod, seat)| self.seat(pod, seat));
    }

    pub(crate) fn wish(&self, pod: usize, leaf: usize, standing: Standing) -> Wish<'a> {
        let storage = self.snapshot.surroundings.storage_of(self.pods[pod]).unwrap_or_default();
        Wish { pod, leaf, standing, storage, company: self.company(pod) }
    }

    /// Whether the budgets allow a pod that counts this much in a pool.
    pub(crate) fn affords(&self, wish: &Wish, pool: usize, gpus: Gpus) -> Result<(), Shortfall> {
        let shape = self.shape(wish.pod);
        self.accounts.check_limits(wish.leaf, pool, gpus, shape.compute)?;
        self.accounts.check_standing(wish.leaf, pool, gpus, wish.standing)?;
        let idle = self.rooms.pools[pool].idle;
        if shape.is_placed() && self.borrows(wish, pool, gpus) && idle >= gpus {
            let unlent = self.accounts.unlent_after(wish.leaf, pool, gpus);
            if idle < gpus + unlent {
                return Err(Shortfall { account: Accounts::ROOT, pool: Some(pool), wait: self.not_lent(pool) });
            }
        }
        Ok(())
    }

    fn borrows(&self, wish: &Wish, pool: usize, gpus: Gpus) -> bool {
        let own = self.accounts.balance(wish.leaf, pool);
        match wish.standing {
            Standing::Firm { .. } => false,
            Standing::Within { account, .. } => account != wish.leaf,
            Standing::Borrowing => own.used + gpus > own.guaranteed,
        }
    }

    fn not_lent(&self, pool: usize) -> Wait {
        Wait::NotLent { pool: self.rooms.pools[pool].name.into() }
    }

    /// For a room that suits the pod.
    pub(crate) fn admits(&self, wish: &Wish, index: usize) -> Result<(), Wait> {
        let (shape, room) = (self.shape(wish.pod), &self.rooms.all[index]);
        let (pool, gpus) = (&self.rooms.pools[room.pool], self.seat_in(wish.pod, Some(index)).gpus);
        if !self.rooms.fits(room, shape) {
            return Err(Wait::NoRoom);
        }
        self.affords(wish, room.pool, gpus).map_err(|shortfall| shortfall.wait)?;
        if self.borrows(wish, room.pool, gpus) && self.takes_headroom(wish.pod, index) {
            return Err(self.not_lent(room.pool));
        }
        if pool.is_elastic {
            return self.accounts.check_node(wish.leaf, None, room.node.inventory.total());
        }
        self.accounts.check_node(wish.leaf, Some(index), gpus)?;
        if let Some(rival) = room.rival_of(shape.class_on_node()).filter(|_| !pool.policy.mix_real_time_and_training) {
            return Err(Wait::Separation(rival.name()));
        }
        let taken_ports = || room.pods.iter().flat_map(|&other| &self.pods[other].demand.host_ports);
        let suits = !shape.demand.host_ports.iter().any(|port| taken_ports().any(|taken| port.clashes_with(taken)))
            && wish.storage.terms.iter().all(|terms| any_matches(terms, &room.node))
            && wish.company.allows(&room.node);
        if suits { self.check_cards(wish.pod, index) } else { Err(Wait::Placement) }
    }

    /// Whether it would leave real-time work fewer idle GPUs than the pool keeps for that.
    pub(crate) fn takes_headroom(&self, pod: usize, room: usize) -> bool {
        let (shape, room) = (self.shape(pod), &self.rooms.all[room]);
        let pool = &self.rooms.pools[room.pool];
        let are_apart = !pool.policy.mix_real_time_and_training && !pool.is_elastic;
        let taken = match shape.class_on_node() {
            _ if pool.policy.real_time_headroom == 0 => return false,
            Some(WorkloadClass::RealTime) => return false,
            _ if are_apart && room.rival_of(Some(WorkloadClass::RealTime)).is_some() => return false,
            Some(WorkloadClass::Training) if are_apart => room.idle,
            _ => self.rooms.value(shape, room.kind),
        };
        pool.idle_for_real_time < taken + Gpus::cards(pool.policy.real_time_headroom)
    }
}

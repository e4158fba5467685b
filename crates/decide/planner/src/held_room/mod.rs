//! Room that is kept for work which cannot start yet. A `Hold` has an owner, seats and a time.
//!
//! - `nominations` hold the room that evictions free. That is needed at once, and is in the ledger.
//! - `draining` holds nodes for work that has waited long, as other work ends.
//! - `head_of_line` holds a tenant's own guarantee and limits for such work.
//!
//! The last two are worked out anew in each pass, and `backfill` lends them. Unless its limit ends in time, what passes
//! their owner is borrowed, and is evicted once nothing else stands in the owner's way. Since that right is not tied to
//! the seats, those can move to wherever the older work ends first.

pub(crate) mod backfill;
pub(crate) mod draining;
pub(crate) mod head_of_line;
pub(crate) mod nominations;

use sublet_cluster::state::ClusterState;
use sublet_cluster::{Backfill, Person, PoolId, QueueKey, Time};
use sublet_gpu::Gpus;

use crate::timer::Timer;
use crate::workloads::{Admitted, Pending, PendingId, Progress, Workloads};

pub(crate) struct Hold {
    pub(crate) owner: PendingId,
    pub(crate) seats: Seats,
    pub(crate) needed: Needed,
}

impl Hold {
    fn drains(&self) -> bool {
        matches!((&self.seats, self.needed), (Seats::Nodes, Needed::Later(_)))
    }

    /// Whether a workload that started now would have reached its limit when this is needed.
    fn is_over_in_time(&self, state: &ClusterState, workload: &Pending) -> bool {
        matches!((self.needed, workload.latest_end(state)), (Needed::Later(Some(needed)), Some(end)) if end <= needed)
    }
}

pub(crate) enum Seats {
    /// The owner's pods have their allocations.
    Nodes,
    Budget(HeldBudget),
}

/// What the work behind a position in the tenant's line is kept from.
pub(crate) struct HeldBudget {
    pub(crate) position: usize,
    /// `None` stands for all pools.
    pub(crate) pool: Option<PoolId>,
    /// The owner waits for a limit, which borrowers use up too.
    pub(crate) is_a_limit: bool,
    pub(crate) is_compute: bool,
    /// It is this person's cap, which is no reason to hold the others back.
    pub(crate) person: Option<Person>,
}

impl HeldBudget {
    fn binds(&self, person: Person) -> bool {
        self.person.is_none_or(|own| own == person)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needed {
    /// Such room is not lent.
    AtOnce,
    /// It is needed once other work has ended, which is at this time at the latest if that is known.
    Later(Option<Time>),
}

pub(crate) fn has_waited_long(state: &ClusterState, timer: &Timer, workload: &Pending) -> bool {
    timer.poll(workload.holds_from(state)).is_ready()
}

/// Whether running work has passed a workload while room was held for that.
pub(crate) fn has_passed(state: &ClusterState, running: &Admitted, owner: &Pending) -> bool {
    if running.account == Some(owner.account) {
        return has_passed_its_own(state, running, owner);
    }
    if running.since < Some(owner.holds_from(state)) || running.backfill == Some(Backfill::InTime) {
        return false;
    }
    // Another tenant's work that is older, or no smaller, has had its fair turn.
    let (theirs, own) = (state.demand(running.pods[0]), state.demand(owner.pods[0]));
    let is_smaller = running.pods.len() < owner.pods.len()
        || theirs.value_by_name() < own.value_by_name()
        || theirs.compute.iter().zip(&own.compute).any(|(theirs, own)| theirs < own);
    let all_gpus = owner.pods.iter().map(|&pod| state.demand(pod).value_by_name()).sum();
    is_smaller && running.gpus <= all_gpus && state.summary(running.pods[0]).created > owner.since
}

fn has_passed_its_own(state: &ClusterState, running: &Admitted, owner: &Pending) -> bool {
    let held_from = match running.backfill {
        Some(Backfill::InTime | Backfill::InTimeForOwn) => return false,
        Some(Backfill::Lent) => owner.since,
        None => owner.holds_from(state),
    };
    if running.since < Some(held_from) {
        return false;
    }
    let (theirs, own) = (running.key(state), owner.key(state));
    let (person, account) = (state.summary(running.pods[0]).person, &state.accounts[owner.account]);
    if person == owner.person(state) || theirs.map(QueueKey::standing) != own.map(QueueKey::standing) {
        return theirs > own;
    }
    // People take turns by their use, whoever came first.
    let its_part = if running.backfill.is_some() { Gpus::ZERO } else { running.gpus };
    account.held_by(person) > account.held_by(owner.person(state)) + its_part
}

/// Whether a borrower has been lent what is held for its own tenant's work. It stays borrowed while that waits.
pub(crate) fn is_lent_to(state: &ClusterState, workloads: &Workloads, borrower: &Admitted) -> bool {
    let holds =
        borrower.account.and_then(|account| workloads.queues.get(&account)).into_iter().flat_map(|it| &it.holds);
    let person = state.summary(borrower.pods[0]).person;
    let budgets = holds.filter(|hold| matches!(&hold.seats, Seats::Budget(budget) if budget.binds(person)));
    let mut owners = budgets.map(|hold| &workloads.pending[hold.owner]).filter(|it| it.progress != Progress::Started);
    owners.any(|owner| has_passed(state, borrower, owner))
}

/// The owners that have seats on nodes which are needed only later.
fn draining_for(workloads: &Workloads) -> impl Iterator<Item = PendingId> {
    workloads.queues.values().flat_map(|queue| &queue.holds).filter(|hold| hold.drains()).map(|hold| hold.owner)
}

/// Takes all owners off their nodes, at the end of a pass. Says whether there were any.
pub(crate) fn let_go(state: &mut ClusterState, workloads: &mut Workloads) -> bool {
    let mut has_freed_room = false;
    for hold in
        workloads.queues.values().flat_map(|queue| &queue.holds).filter(|hold| matches!(hold.seats, Seats::Nodes))
    {
        has_freed_room |= !state.forget_all(&workloads.pending[hold.owner].pods).is_empty();
    }
    workloads.failures.clear();
    has_freed_room
}

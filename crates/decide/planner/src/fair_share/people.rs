//! Turns between the people of one tenant. Within a class and a priority, whoever holds and has held least goes first.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_cluster::gangs::LineKey;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, Person};
use sublet_gpu::Gpus;
use typed_index_collections::TiSlice;

use crate::ledger::History;
use crate::workloads::{Pending, PendingId, Progress};

/// The ledger follows the use of so many people, those who hold most.
const MAX_PEOPLE: usize = 512;

pub(crate) struct RecentUse<'h> {
    history: &'h History,
    averages: OnceCell<HashMap<&'h str, u64>>,
}

impl<'h> RecentUse<'h> {
    pub(crate) fn new(history: &'h History) -> Self {
        Self { history, averages: OnceCell::new() }
    }

    fn of(&self, state: &ClusterState, account: AccountId, person: Person) -> Gpus {
        let half_life = state.snapshot.settings.queue.half_life();
        let averages = self.averages.get_or_init(|| self.history.averages(state.now, half_life).collect());
        Gpus::from_thousandths(averages.get(key(state, account, person).as_str()).copied().unwrap_or(0))
    }
}

fn key(state: &ClusterState, account: AccountId, person: Person) -> String {
    format!("{}/{:x}", state.accounts[account].tenant, person.0)
}

/// What each person holds now, as the history records it.
pub(crate) fn levels_of_use(state: &ClusterState) -> BTreeMap<String, u64> {
    let mut all = Vec::new();
    for (id, account) in state.accounts.iter().filter(|(_, account)| account.children.is_empty()) {
        // Work with no submitter has nobody to take turns with, unless the tenant has other work too.
        let people = account.by_person.iter().filter(|(it, _)| **it != Person::UNKNOWN || account.by_person.len() > 1);
        all.extend(people.map(|(&person, &gpus)| (Reverse(gpus), id, person)));
    }
    all.sort_unstable();
    all.truncate(MAX_PEOPLE);
    all.into_iter().map(|(Reverse(gpus), id, person)| (key(state, id, person), gpus.thousandths())).collect()
}

/// The line is in the order of its keys. Each workload counts as if its person's earlier ones had started, so that two
/// sweeps are interleaved.
pub(crate) fn take_turns(
    state: &ClusterState,
    pending: &TiSlice<PendingId, Pending>,
    recent: &RecentUse,
    line: &mut [(LineKey, PendingId)],
) {
    let person = |id: PendingId| pending[id].person(state);
    if line.iter().all(|&(_, id)| person(id) == person(line[0].1)) {
        return;
    }
    let (mut used, mut turns) = (HashMap::new(), HashMap::<PendingId, Gpus>::new());
    for &(_, id) in &*line {
        let (workload, person) = (&pending[id], person(id));
        let so_far = used.entry(person).or_insert_with(|| {
            state.accounts[workload.account].held_by(person) + recent.of(state, workload.account, person)
        });
        // The parts of a gang stay together.
        turns.insert(id, workload.after.and_then(|first| turns.get(&first).copied()).unwrap_or(*so_far));
        if workload.progress == Progress::InLine {
            *so_far += workload.pods.iter().map(|&pod| state.demand(pod).value_by_name()).sum();
        }
    }
    line.sort_by_cached_key(|(key, id)| (key.standing(), turns[id]));
}

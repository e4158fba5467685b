//! The pods that go on waiting, and why.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::WaitReason;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, Pod, PodId, PoolId, Snapshot};
use sublet_gpu::Gpus;

use crate::plan::Usage;
use crate::quota::is_within;
use crate::start::could_borrow;
use crate::workloads::{Pending, Progress, Workloads};

/// Only so many workloads at the head of a line decide whether their tenant is owed room.
const HEAD_OF_THE_LINE: usize = 16;

/// Lets go of the held room. Work that would have fitted but for it is told so, since those GPUs look idle.
pub(crate) fn release_held_room(state: &mut ClusterState, workloads: &mut Workloads) {
    if workloads.holding_room.is_empty() {
        return;
    }
    for id in std::mem::take(&mut workloads.holding_room) {
        state.forget_all(&workloads.pending[id].pods);
    }
    workloads.failures.clear();
    let (mut known, room_held) = (HashMap::new(), Arc::new(WaitReason::RoomHeld));
    let askers: BTreeMap<_, _> =
        workloads.queues.iter().map(|(&id, queue)| (id, asker(state, id, &queue.pools))).collect();
    for id in workloads.pending.keys() {
        let workload = &workloads.pending[id];
        if workload.progress != Progress::InLine || workload.reason() != Some(&WaitReason::NoRoom) {
            continue;
        }
        let fits = match workload.equivalence {
            Some(class) => {
                *known.entry((askers[&workload.account], class)).or_insert_with(|| could_borrow(state, workloads, id))
            }
            None => could_borrow(state, workloads, id),
        };
        if fits {
            workloads.pending[id].reason = Some(room_held.clone());
        }
    }
}

/// The root stands for all accounts that may borrow whatever is idle, since like work of theirs gets the same answer.
fn asker(state: &ClusterState, account: AccountId, open: &[PoolId]) -> AccountId {
    let lends_all = |&pool: &PoolId| {
        state.nodes.pools[pool].policy.real_time_headroom == 0
            && state.accounts.balance(AccountId::ROOT, pool).unlent() == Gpus::ZERO
    };
    let is_unbounded = state.accounts[account].enforces_gpus
        && !state.accounts.has_limits(account)
        && open.len() == state.nodes.pools.len()
        && open.iter().all(lends_all);
    if is_unbounded { AccountId::ROOT } else { account }
}

/// Each tenant's waiting pods, in the order of its line. It adds what they ask for to `usage`.
pub(crate) fn waiting<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    workloads: &Workloads,
    usage: &mut BTreeMap<&'a str, Usage>,
) -> BTreeMap<&'a str, Vec<(&'a Pod, Arc<WaitReason>)>> {
    let (mut waiting, no_node) = (BTreeMap::new(), Arc::new(WaitReason::NoNode));
    for (&account, queue) in &workloads.queues {
        let Some((tenant, _)) = snapshot.tenants.get_key_value(&state.accounts[account].tenant) else { continue };
        let line = || queue.line.iter().map(|&id| &workloads.pending[id]);
        let usage = usage.entry(tenant).or_default();
        usage.is_owed = line().take(HEAD_OF_THE_LINE).any(|workload| is_owed(state, workload, &queue.pools));
        let (mut pods, mut values) = (Vec::with_capacity(queue.line.len()), HashMap::new());
        for workload in line().filter(|workload| workload.progress != Progress::Started) {
            for &pod in &workload.pods {
                let devices =
                    values.entry(state.demand_id(pod)).or_insert_with(|| least_value(state, pod, &queue.pools));
                usage.waiting += *devices + state.uncharged_claims(pod);
                pods.push((snapshot.pod(pod), workload.reason.as_ref().unwrap_or(&no_node).clone()));
            }
        }
        waiting.insert(tenant.as_str(), pods);
    }
    waiting
}

fn least_value(state: &ClusterState, pod: PodId, pools: &[PoolId]) -> Gpus {
    let demand = state.demand(pod);
    pools
        .iter()
        .filter_map(|&pool| state.nodes.least_value(demand, pool))
        .min()
        .unwrap_or_else(|| demand.value_by_name())
}

/// Whether a workload would be within its guarantee, and lacks only room.
fn is_owed(state: &ClusterState, workload: &Pending, pools: &[PoolId]) -> bool {
    use WaitReason::{Draining, Layout, NodeCap, Reclaiming, Repartitioning, RoomHeld};
    let lacks_room = match workload.reason() {
        Some(RoomHeld | Draining | Reclaiming | Layout | Repartitioning) => true,
        Some(NodeCap { .. }) | None => false,
        Some(reason) => reason.is_for_room(),
    };
    let own = QuotaMode::guaranteed_by(workload.account);
    workload.progress != Progress::Started
        && lacks_room
        && pools.iter().any(|&pool| is_within(state, workload, &[pool], own))
}

//! Makes the workloads and the tenants' queues from the pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use sublet_api::{EvictionReason, WaitReason, WorkloadClass};
use sublet_cluster::gangs::{Gang, GangPod, LineKey};
use sublet_cluster::state::{ClusterState, STUCK_SECONDS};
use sublet_cluster::{AccountId, PodId, PodState};

use super::admitted::{Admitted, AdmittedId, Status};
use super::all::Workloads;
use super::pending::{EquivalenceClass, Pending, PendingId, Progress};
use crate::decisions::Decisions;
use crate::fair_share::{RecentUse, take_turns};
use crate::pauses::has_a_reclaim_pause;
use crate::timer::Timer;
use crate::topology::segments;

pub(crate) fn group(state: &ClusterState, decisions: &Decisions, timer: &Timer) -> Workloads {
    let pauses = [&decisions.ledger.borrowing_pauses, &decisions.ledger.reclaim_pauses];
    let namespaces = pauses.into_iter().flat_map(|pauses| pauses.namespaces_at(state.now));
    let with_pauses = namespaces.filter_map(|namespace| state.accounts.of_namespace(namespace)).collect();
    let mut grouping = Grouping { state, decisions, timer, with_pauses, workloads: Workloads::default() };
    grouping.workloads.pending.reserve(state.snapshot.pods.len());
    grouping.add_pods();
    grouping.form_queues();
    grouping.note_limits();
    grouping.workloads
}

struct Grouping<'p> {
    state: &'p ClusterState,
    decisions: &'p Decisions<'p>,
    timer: &'p Timer,
    /// Only these accounts' pods are looked up among the pauses.
    with_pauses: BTreeSet<AccountId>,
    workloads: Workloads,
}

impl Grouping<'_> {
    fn add_pods(&mut self) {
        let state = self.state;
        let mut gang_pods = Vec::new();
        let mut evictions: BTreeMap<_, Vec<PodId>> = BTreeMap::new();
        for (id, pod) in state.snapshot.pods_with_ids() {
            let (summary, account, allocation) = (state.summary(id), state.account_of(id), state.allocation(id));
            let eviction = self.decisions.evicting.get(&id);
            if let Some(time) = state.lost_at(id)
                && self.timer.poll(time).is_ready()
            {
                self.workloads.lost.push(id);
                continue;
            }
            let is_in_a_gang = summary.is_in_a_gang && account.is_some_and(|it| state.accounts[it].enforces_gpus);
            if is_in_a_gang && let Some(membership) = &pod.membership {
                gang_pods.push(GangPod {
                    id,
                    pod,
                    membership,
                    is_released: allocation.is_some(),
                    released_at: self.decisions.released_at(state, id),
                    is_leaving: summary.ends.is_some() || eviction.is_some(),
                });
            }
            if let (Some(allocation), Some(end)) = (allocation, summary.ends) {
                if allocation.has_gpus() || allocation.node.is_some() {
                    self.workloads.has_unqueued_rivals |= summary.yields_cpu;
                    let lingers = pod.grace_seconds > state.max_grace_seconds(id).max(1)
                        || self.timer.poll(end.after(STUCK_SECONDS)).is_ready();
                    self.add_admitted(&[id], if lingers { Status::Frozen } else { Status::Terminating });
                }
            } else if let Some(&eviction) = eviction {
                self.workloads.has_unqueued_rivals |= summary.yields_cpu;
                evictions.entry(eviction).or_default().push(id);
            } else if is_in_a_gang {
                continue;
            } else if allocation.is_some_and(|allocation| allocation.has_gpus() || state.demand(id).uses_gpus()) {
                self.add_admitted(&[id], Status::Running);
            } else if let Some(allocation) = allocation.filter(|_| summary.yields_cpu) {
                self.workloads.has_unqueued_rivals |= allocation.node.is_some() || !summary.is_bound;
                if allocation.node.is_some() {
                    self.add_admitted(&[id], Status::Running);
                }
            } else if let Some(account) = account.filter(|_| allocation.is_none() && summary.waits) {
                // Without a tenant there is no budget, and the pod stays where it is.
                self.add_pending(account, smallvec![id], Vec::new(), None);
            }
        }
        for (eviction, pods) in evictions {
            self.add_admitted(&pods, Status::Evicting(eviction));
        }
        // They are nearly in this order already, since a gang's pods have like names.
        gang_pods.sort_by_key(GangPod::gang);
        for pods in gang_pods.chunk_by(|a, b| a.gang() == b.gang()) {
            if let Some(account) = state.account_of(pods[0].id) {
                self.add_gang(account, Gang::new(pods.to_vec(), &state.snapshot));
            }
        }
    }

    fn add_gang(&mut self, account: AccountId, Gang { waiting, mut core, elastic, is_finishing }: Gang) {
        // Real-time pods stay whatever happens to the others, or one of them would shield a borrower.
        let state = self.state;
        let is_real_time = |pod: &PodId| state.demand(*pod).demand.class == Some(WorkloadClass::RealTime);
        let is_mixed = core.iter().any(|pod| !is_real_time(pod) && state.demand(*pod).uses_gpus());
        let apart: Vec<_> = core.extract_if(.., |pod| is_mixed && is_real_time(pod)).collect();
        if !apart.is_empty() {
            self.add_admitted(&apart, Status::Running);
        }
        let gang = (!core.is_empty()).then(|| self.add_admitted(&core, Status::Running));
        if let Some(gang) = gang {
            self.workloads.admitted[gang].is_finishing = is_finishing;
        }
        // A borrowed gang goes whole. Of a guaranteed one, a pod without GPUs may still lie in another tenant's block.
        let is_guaranteed = gang.is_some_and(|gang| self.workloads.admitted[gang].is_guaranteed(state));
        for &pod in core.iter().filter(|&&pod| state.summary(pod).yields_cpu) {
            let is_on_a_gpu_node = state.allocation(pod).is_some_and(|allocation| allocation.node.is_some());
            self.workloads.has_unqueued_rivals |= is_on_a_gpu_node || !state.summary(pod).is_bound;
            if is_guaranteed && is_on_a_gpu_node {
                self.add_admitted(&[pod], Status::Running);
            }
        }
        for pod in elastic {
            let worker = self.add_admitted(&[pod], Status::Running);
            let admitted = &mut self.workloads.admitted;
            admitted[worker].core = gang;
            admitted[worker].is_finishing = is_finishing;
            admitted[worker].is_elastic = true;
            if let Some(gang) = gang.filter(|_| !is_real_time(&pod)) {
                admitted[gang].elastic_pods.push(pod);
                admitted[gang].workers.push(worker);
            }
        }

        let mut ids = Vec::new();
        for unit in waiting {
            let id = self.add_pending(account, unit.pods.into(), unit.peers, unit.after.map(|position| ids[position]));
            let workload = &mut self.workloads.pending[id];
            workload.gang = gang;
            workload.completes_the_gang = unit.completes_the_gang;
            if let Some(reason) = unit.obstacle {
                workload.stop(reason);
            }
            ids.push(id);
        }
    }

    fn add_admitted(&mut self, pods: &[PodId], status: Status) -> AdmittedId {
        self.workloads.add_admitted(Admitted::new(self.state, self.decisions, pods, status))
    }

    fn add_pending(
        &mut self,
        account: AccountId,
        mut pods: SmallVec<[PodId; 1]>,
        peers: Vec<PodId>,
        after: Option<PendingId>,
    ) -> PendingId {
        let state = self.state;
        pods.sort_by_key(|&pod| Reverse((state.demand(pod).value_by_name(), state.demand(pod).compute)));
        let (first, demand) = (state.pod(pods[0]), state.demand_id(pods[0]));
        let with_gpus = || pods.iter().map(|&pod| state.demand(pod)).filter(|it| it.uses_gpus()).map(|it| &it.demand);
        let backoff = self.decisions.backoff(first);
        let pause = backoff.filter(|backoff| backoff.cause != EvictionReason::ReplacementOverdue);
        let may_pause = self.with_pauses.contains(&account);
        let is_paused =
            may_pause && self.decisions.borrowing_pause(first).is_some_and(|it| self.timer.poll(it.until).is_pending());
        let has_a_reclaim_pause = may_pause && has_a_reclaim_pause(state, self.decisions, first);
        let is_plain = |&pod: &PodId| {
            state.demand_id(pod) == demand
                && !state.summary(pod).has_volume_claims
                && !state.demand(pod).has_pod_affinity()
        };
        let segments = segments::of(state, &pods, &peers);
        let has_equals = pods.iter().all(is_plain)
            && segments.is_empty()
            && (peers.is_empty() || state.demand(pods[0]).topology().is_none() && state.nodes.models.len() == 1)
            && after.is_none()
            && pause.is_none()
            && !is_paused
            && !has_a_reclaim_pause
            && !state.has_anti_affinity_in(account);

        let mut obstacle = pods.iter().find_map(|&pod| self.obstacle_of(pod));
        if !self.decisions.ledger.budget().holds_a_gang_of(state, &pods) {
            obstacle = Some(WaitReason::LedgerFull);
        }
        if let Some(pause) = pause.filter(|pause| self.timer.poll(pause.until).is_pending()) {
            obstacle = Some(WaitReason::Backoff(pause.cause));
        }
        let person = state.accounts.caps_people(account).then(|| state.summary(pods[0]).person);
        let workload = Pending {
            account,
            gang: None,
            completes_the_gang: false,
            after,
            class: with_gpus().filter_map(|demand| demand.class).max(),
            may_borrow: with_gpus().all(|demand| demand.may_borrow),
            is_paused,
            has_waived_a_right: false,
            has_a_reclaim_pause,
            uses_gpus: with_gpus().next().is_some() && state.accounts[account].enforces_gpus,
            since: pods.iter().map(|&pod| state.summary(pod).created).min().unwrap_or_default(),
            is_an_heir: false,
            only_borrows: false,
            shuns_maintenance: false,
            time_limit: super::time_limit(state, &pods),
            backfill: None,
            is_of_a_service: state.summary(pods[0]).is_of_a_service,
            equivalence: has_equals.then_some(EquivalenceClass { demand, pods: pods.len() as u32, person }),
            avoided_nodes: backoff.map(|backoff| backoff.avoid.as_slice().into()).unwrap_or_default(),
            progress: if obstacle.is_some() { Progress::Stopped } else { Progress::InLine },
            reason: obstacle.map(Arc::new),
            peers: peers.into(),
            segments: segments.into(),
            pods,
        };
        self.workloads.pending.push_and_get_key(workload)
    }

    fn obstacle_of(&self, id: PodId) -> Option<WaitReason> {
        let state = self.state;
        if state.summary(id).is_blocked
            && let PodState::Blocked(gate) = &state.pod(id).state
        {
            return Some(WaitReason::OtherGate(gate.clone()));
        }
        state.claim_obstacle(id).or_else(|| state.volume_affinity(id).err().filter(|_| state.demand(id).uses_gpus()))
    }

    fn note_limits(&mut self) {
        for workload in &self.workloads.admitted {
            if let Some(queue) = workload.account.and_then(|account| self.workloads.queues.get_mut(&account))
                && !queue.keeps_time
            {
                queue.keeps_time = workload.latest_end(self.state).is_some();
            }
        }
    }

    fn form_queues(&mut self) {
        let recent = RecentUse::new(&self.decisions.stored.people);
        let (state, Workloads { pending, queues, .. }) = (self.state, &mut self.workloads);
        for (id, workload) in pending.iter_enumerated() {
            queues.entry(workload.account).or_default().line.push(id);
        }
        let pools = state.nodes.pools_in_order();
        for (&account, queue) in queues {
            let keyed = |&id: &PendingId| {
                let mut first = &pending[id];
                while let Some(earlier) = first.after {
                    first = &pending[earlier];
                }
                let keys = first.pods.iter().map(|&pod| state.summary(pod).queue_key);
                (LineKey::new(keys, first.completes_the_gang), id)
            };
            let mut line: Vec<_> = queue.line.iter().map(keyed).collect();
            line.sort();
            take_turns(state, pending, &recent, &mut line);
            queue.line = line.into_iter().map(|(_, id)| id).collect();
            let lineage = state.accounts.lineage(account);
            queue.pools.clone_from(&pools);
            queue.pools.retain(|&pool| state.snapshot.pools.is_open_to(&state.nodes.pools[pool].name, &lineage));
            if let Some(reason) = standstill(state, account).map(Arc::new) {
                for &id in &queue.line {
                    pending[id].stop(reason.clone());
                }
            }
        }
    }
}

/// Why none of an account's work may start.
pub(crate) fn standstill(state: &ClusterState, account: AccountId) -> Option<WaitReason> {
    let accounts = &state.accounts;
    if accounts[account].deleted_at.is_some() {
        return Some(WaitReason::NoTenant);
    }
    let (held, _) = accounts.specs(account).find(|(_, spec)| spec.hold && accounts[account].enforces_gpus)?;
    Some(WaitReason::OnHold(accounts[held].tenant.clone()))
}

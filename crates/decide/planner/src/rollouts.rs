//! How a service's new pods replace its old ones. They may pass the guarantee by what those hold. Where old pods can
//! stop first, the new ones take their places instead.

use std::collections::BTreeMap;

use sublet_api::{EvictionReason, WaitReason};
use sublet_cluster::state::{ClusterState, STUCK_SECONDS};
use sublet_cluster::{AccountId, Pod, PodId, PoolId};
use sublet_gpu::Gpus;
use sublet_workload::Service;

use crate::decisions::Decisions;
use crate::workloads::{Admitted, AdmittedId, Pending, Progress, Status, Workloads};

/// The admitted workloads of a pod's service, in all revisions. Each comes with its first pod.
fn of_its_service<'s>(
    state: &'s ClusterState,
    workloads: &'s Workloads,
    account: AccountId,
    pod: &'s Pod,
) -> impl Iterator<Item = (AdmittedId, &'s Admitted, &'s Pod, &'s Service)> {
    workloads.admitted_ids_in(account).iter().filter_map(move |&id| {
        let workload = Some(&workloads.admitted[id]).filter(|it| state.summary(it.pods[0]).is_of_a_service)?;
        let other = state.pod(workload.pods[0]);
        let (own, its) = (pod.service()?, other.service()?);
        (other.namespace == pod.namespace && own.is_akin_to(its)).then_some((id, workload, other, its))
    })
}

/// Whether a pod is of an earlier revision of another's service.
fn is_superseded(old: &Pod, new: &Pod) -> bool {
    old.created <= new.created
        && old.service().zip(new.service()).is_some_and(|(old, new)| old.is_another_revision_of(new))
}

/// What the pods hold that a service's new pods replace: all that are stopping, and one replica of an older revision.
/// Where each revision is a new object, the old one goes only when all of the new one is ready, so all of it counts.
pub(crate) fn credit(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    workload: &Pending,
    pools: &[PoolId],
) -> Gpus {
    if !workload.is_of_a_service {
        return Gpus::ZERO;
    }
    let new = state.pod(workload.pods[0]);
    let is_overdue =
        decisions.backoff(new).is_some_and(|it| it.cause == EvictionReason::ReplacementOverdue && state.now < it.until);
    let Some(service) = new.service().filter(|_| !is_overdue) else { return Gpus::ZERO };
    let (mut leaving, mut replica) = (Gpus::ZERO, Gpus::ZERO);
    for (_, other, old, its) in of_its_service(state, workloads, workload.account, new) {
        let is_older = is_superseded(old, new);
        match other.status {
            _ if !other.pool(state).is_some_and(|pool| pools.contains(&pool)) => {}
            Status::Terminating if !other.is_kept || workload.is_an_heir => leaving += other.gpus,
            Status::Running if is_older && its.name == service.name => replica = replica.max(other.gpus),
            Status::Running if is_older => leaving += other.gpus,
            _ => {}
        }
    }
    leaving + replica
}

/// Whether a workload runs beside the pods that it replaces. For as long as a rollout may take, it makes no borrower of
/// its tenant's other work.
pub(crate) fn is_extra(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    workload: &Admitted,
) -> bool {
    let (new, seconds) = (state.pod(workload.pods[0]), state.snapshot.settings.queue.replacement_time());
    let Some(account) = workload.account.filter(|_| new.service().is_some()) else { return false };
    let may_replace = workload.is_new || new.is_replacement || decisions.in_flight.contains_key(&workload.pods[0]);
    may_replace
        && workload.since.is_none_or(|since| state.now < since.after(seconds))
        && of_its_service(state, workloads, account, new)
            .any(|(_, other, old, _)| other.is_guaranteed(state) && is_superseded(old, new))
}

/// Whether a replacement is the latest of a rollout that keeps work which may not borrow above the guarantee.
pub(crate) fn is_above_the_guarantee(state: &ClusterState, workloads: &Workloads, id: AdmittedId, pod: PodId) -> bool {
    let (account, allocation, pod) = (workloads.admitted[id].account, state.allocation(pod), state.pod(pod));
    let Some((account, allocation)) = account.zip(allocation) else { return false };
    let balance = state.accounts.balance(account, allocation.pool);
    if !allocation.is_non_preemptible || balance.non_preemptible <= balance.guaranteed {
        return false;
    }
    let mut has_an_older_revision = false;
    for (other_id, other, sibling, _) in of_its_service(state, workloads, account, pod) {
        if other_id != id && other.status == Status::Running {
            if other.since > workloads.admitted[id].since {
                return false;
            }
            has_an_older_revision |= is_superseded(sibling, pod);
        }
    }
    has_an_older_revision
}

/// A Deployment's extra pod waits for an old one's place, if its strategy lets that one stop first. Anywhere else it
/// would evict in vain, or leave the service spread over more blocks than before.
pub(crate) fn hold_back_surges(state: &ClusterState, workloads: &mut Workloads) {
    // Each revision has the number of its pods that may still start. There is none where no rollout is under way.
    let mut room = BTreeMap::<_, Option<u64>>::new();
    for id in workloads.pending.keys() {
        let workload = &workloads.pending[id];
        if !workload.is_of_a_service || workload.progress != Progress::InLine {
            continue;
        }
        let pod = state.pod(workload.pods[0]);
        let Some((service, replicas)) = pod.service().and_then(|it| Some((it, it.rolls_in_place?))) else { continue };
        let left = room.entry((&pod.namespace, &service.revision, replicas)).or_insert_with(|| {
            let (mut present, mut has_an_older_revision) = (0, false);
            for (_, _, old, its) in of_its_service(state, workloads, workload.account, pod) {
                if its.name == service.name && old.ends.is_none_or(|end| state.now < end.after(STUCK_SECONDS)) {
                    present += 1;
                    has_an_older_revision |= is_superseded(old, pod);
                }
            }
            has_an_older_revision.then(|| replicas.saturating_sub(present))
        });
        match left {
            Some(0) => workloads.pending[id].stop(WaitReason::Replacing),
            Some(left) => *left -= 1,
            None => {}
        }
    }
}

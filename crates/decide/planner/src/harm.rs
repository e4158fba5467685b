//! What an admin's change would do to the work that runs, by planning with and without it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use sublet_api::EvictionReason;
use sublet_cluster::views::Shortage;
use sublet_cluster::{Owner, PodId, Snapshot, Time};
use sublet_gpu::Gpus;

use crate::capacity::{self, Promote};
use crate::deadlines::run_time;
use crate::decisions::Decisions;
use crate::ledger::Ledger;
use crate::pass::plan;
use crate::preemption::coverage;
use crate::timer::Timer;
use crate::workloads::Status;
use crate::workloads::grouping::group;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// It is evicted, and that counts as a failure of its Job.
    Fail,
    Evict,
    /// It becomes a borrower, which any reclaim may evict.
    Unprotect,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Harm {
    pub tenant: String,
    pub namespace: String,
    pub pod: String,
    pub owner: Option<Owner>,
    pub gpus: Gpus,
    pub effect: Effect,
    /// `None` stands for at once.
    pub at: Option<Time>,
    pub message: String,
}

/// Whose guarantee covers a pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    None,
    Family,
    Own,
}

/// What is in store for one running pod.
struct Prospect {
    tenant: String,
    gpus: Gpus,
    cover: Cover,
    end: Option<(Time, EvictionReason, String)>,
}

/// Both snapshots have the same pods, in the same order.
pub fn harm(before: &Arc<Snapshot>, after: &Arc<Snapshot>, ledger: &Ledger, now: Time) -> Vec<Harm> {
    let former = prospects(before, ledger, now);
    let mut harms = Vec::new();
    for (id, Prospect { tenant, gpus, cover, end }) in prospects(after, ledger, now) {
        let former = former.get(&id);
        let former_end = former.and_then(|former| Some(former.end.as_ref()?.0));
        let (effect, at, message) = match end.filter(|(at, ..)| former_end.is_none_or(|former| *at < former)) {
            Some((at, cause, message)) => {
                let effect = if cause.costs_a_retry() { Effect::Fail } else { Effect::Evict };
                (effect, (at > now).then_some(at), message)
            }
            None if cover < former.map_or(Cover::Family, |former| former.cover) => {
                let message = match cover {
                    Cover::None => "No guarantee would cover it any more, so it could be reclaimed.",
                    _ => "It would borrow its place, so a relative or another tenant's guarantee could reclaim it.",
                };
                (Effect::Unprotect, None, message.into())
            }
            None => continue,
        };
        let pod = after.pod(id);
        let (namespace, name, owner) = (pod.namespace.clone(), pod.name.clone(), pod.owner.clone());
        harms.push(Harm { tenant, namespace, pod: name, owner, gpus, effect, at, message });
    }
    harms.sort_by_key(|harm| harm.effect);
    harms
}

/// Each tenant that could not count on all of its guarantee, and why.
pub fn shortages(snapshot: &Arc<Snapshot>, ledger: &Ledger, now: Time) -> Vec<(String, Shortage)> {
    let mut found = Vec::new();
    for (tenant, usage) in plan(snapshot, ledger, now, usize::MAX).usage {
        found.extend(usage.pools.into_iter().filter_map(|pool| Some((tenant.to_owned(), pool.shortage?))));
    }
    found
}

/// It has the pods that the queue may evict at all.
fn prospects(snapshot: &Arc<Snapshot>, ledger: &Ledger, now: Time) -> BTreeMap<PodId, Prospect> {
    let evictions = plan(snapshot, ledger, now, usize::MAX).ledger.evictions;
    let by_uid: BTreeMap<_, _> = evictions.iter().flat_map(|it| it.pods.iter().map(move |uid| (uid, it))).collect();
    let (mut decisions, mut state) = Decisions::resume(snapshot, ledger, now);
    let mut workloads = group(&state, &decisions, &Timer::new(now));
    capacity::settle(&mut state, &workloads, &mut decisions);
    capacity::promote(&mut state, &mut workloads, &mut decisions, Promote::All);
    coverage::compute(&state, &mut workloads);
    let mut prospects = BTreeMap::new();
    for id in workloads.admitted.keys() {
        let run_time = run_time::end(&state, &workloads, id).filter(|_| !snapshot.settings.queue.pause_evictions);
        let run_time = run_time.map(|(at, message)| (at, EvictionReason::MaxRunTime, message));
        let workload = &workloads.admitted[id];
        let Some(account) = workload
            .account
            .filter(|_| workload.status == Status::Running && workload.since.is_some() && workload.class.is_some())
        else {
            continue;
        };
        let cover = match workload.covered_by {
            // A deleted tenant's guarantee is about to end.
            _ if workload.is_orphaned => Cover::None,
            _ if workload.is_guaranteed(&state) => Cover::Own,
            Some(_) => Cover::Family,
            None => Cover::None,
        };
        for &pod in &workload.pods {
            let eviction = by_uid.get(&snapshot.pod(pod).uid).map(|it| (it.due, it.cause, it.message.clone()));
            let prospect = Prospect {
                tenant: state.accounts[account].tenant.clone(),
                gpus: state.allocation(pod).map_or(Gpus::ZERO, |allocation| allocation.gpus),
                cover,
                end: eviction.or_else(|| run_time.clone()),
            };
            prospects.insert(pod, prospect);
        }
    }
    prospects
}

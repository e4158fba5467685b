//! What an admin's change would do to the work that runs, by planning with and without it.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_gpu::Gpus;

use super::units::Fate;
use super::{Pass, plan, police};
use crate::{Cause, Owner, Snapshot, Time};

/// The worst first.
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
    /// `None` for at once.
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
struct Prospect<'a> {
    tenant: &'a str,
    gpus: Gpus,
    cover: Cover,
    end: Option<(Time, Cause, String)>,
}

/// Both snapshots have the same pods, in the same order.
pub fn harm(before: &Snapshot, after: &Snapshot) -> Vec<Harm> {
    let warnings = [police::warnings(before), police::warnings(after)];
    let former = prospects(before, &warnings[0]);
    let mut harms = Vec::new();
    for (index, Prospect { tenant, gpus, cover, end }) in prospects(after, &warnings[1]) {
        let former = former.get(&index);
        let former_end = former.and_then(|former| Some(former.end.as_ref()?.0));
        let (effect, at, message) = match end.filter(|(at, ..)| former_end.is_none_or(|former| *at < former)) {
            Some((at, cause, message)) => {
                let effect = if cause.costs_a_retry() { Effect::Fail } else { Effect::Evict };
                (effect, (at > after.now).then_some(at), message)
            }
            None if cover < former.map_or(Cover::Family, |former| former.cover) => {
                let message = match cover {
                    Cover::None => "No guarantee would cover it any more, so it could be reclaimed.",
                    _ => "Only an ancestor's guarantee would cover it, so a relative could reclaim it.",
                };
                (Effect::Unprotect, None, message.into())
            }
            None => continue,
        };
        let pod = after.pods[index];
        let (namespace, name, owner) = (pod.namespace.clone(), pod.name.clone(), pod.owner.clone());
        harms.push(Harm { tenant: tenant.into(), namespace, pod: name, owner, gpus, effect, at, message });
    }
    harms.sort_by_key(|harm| harm.effect);
    harms
}

/// By the pod's index, for those that the queue may evict at all.
fn prospects<'a>(snapshot: &'a Snapshot<'a>, warnings: &'a police::Warnings<'a>) -> BTreeMap<usize, Prospect<'a>> {
    let evictions = plan(snapshot).ledger.evictions;
    let by_uid: BTreeMap<_, _> = evictions.iter().flat_map(|it| it.pods.iter().map(move |uid| (uid, it))).collect();
    let mut pass = Pass::new(snapshot, warnings);
    pass.group();
    pass.find_shelters();
    let mut prospects = BTreeMap::new();
    for index in 0..pass.runs.len() {
        let run = &pass.runs[index];
        let Some(leaf) = run.leaf.filter(|_| run.fate == Fate::Running && run.since.is_some()) else { continue };
        let run_time = pass.end_of_run_time(index).map(|(at, message)| (at, Cause::MaxRunTime, message));
        let run_time = run_time.filter(|_| !snapshot.settings.queue.pause_evictions);
        let cover = match pass.runs[index].shelter {
            // A deleted tenant's guarantee is about to end.
            _ if pass.runs[index].is_orphaned => Cover::None,
            Some(account) if account == leaf => Cover::Own,
            Some(_) => Cover::Family,
            None => Cover::None,
        };
        for &pod in &pass.runs[index].pods {
            let eviction = by_uid.get(&snapshot.pods[pod].uid).map(|it| (it.due, it.cause, it.message.clone()));
            let prospect = Prospect {
                tenant: pass.cluster.accounts.all[leaf].tenant,
                gpus: pass.cluster.seats[pod].as_ref().map_or(Gpus::ZERO, |seat| seat.gpus),
                cover,
                end: eviction.or_else(|| run_time.clone()),
            };
            prospects.insert(pod, prospect);
        }
    }
    prospects
}

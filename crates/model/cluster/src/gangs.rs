//! Divides a gang's pods into what has been released, and the units that still have to start together.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use sublet_api::WaitReason;
use sublet_workload::Membership;

use crate::ids::PodId;
use crate::objects::{Listers, Pod, PodState, QueueKey};
use crate::time::Time;

/// One pod of a gang, as the queue sees it. That can be ahead of what the pod itself shows.
#[derive(Clone, Copy)]
pub struct GangPod<'a> {
    pub id: PodId,
    pub pod: &'a Pod,
    pub membership: &'a Membership,
    pub is_released: bool,
    pub released_at: Option<Time>,
    /// The pod is being deleted or evicted.
    pub is_leaving: bool,
}

impl<'a> GangPod<'a> {
    /// Its namespace, and its gang's name there.
    pub fn gang(&self) -> (&'a str, &'a str) {
        (&self.pod.namespace, &self.membership.gang)
    }
}

/// Waiting pods that start together: the rest of a stage's minimum, or one elastic worker.
pub struct Unit {
    pub pods: Vec<PodId>,
    /// These pods of the stage's minimum have been released.
    pub peers: Vec<PodId>,
    /// The unit at this position has to start first.
    pub after: Option<usize>,
    /// Its peers run, and cannot do without it.
    pub completes_the_gang: bool,
    pub obstacle: Option<WaitReason>,
}

#[derive(Default)]
pub struct Gang {
    pub waiting: Vec<Unit>,
    /// These released pods are in the minimum of their stage.
    pub core: Vec<PodId>,
    /// These released pods are beyond it.
    pub elastic: Vec<PodId>,
}

/// Within a tenant, the unit with the lowest key goes first. A unit that follows another has that one's key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    /// A gang that has lost a pod is first, since its other pods hold GPUs.
    is_new: bool,
    first_pod: Option<QueueKey>,
}

impl LineKey {
    pub fn new(pods: impl Iterator<Item = QueueKey>, completes_the_gang: bool) -> Self {
        Self { is_new: !completes_the_gang, first_pod: pods.min() }
    }
}

impl Gang {
    pub fn new(pods: Vec<GangPod>, listers: &Listers) -> Self {
        let mut stages: BTreeMap<u32, Vec<GangPod>> = BTreeMap::new();
        for pod in pods {
            stages.entry(pod.membership.stage).or_default().push(pod);
        }
        let mut gang = Self::default();
        // A later stage would only fail while an earlier one waits or is on its way out.
        let (mut earlier, mut earlier_is_leaving) = (None, false);
        for mut stage in stages.into_values() {
            let has_leavers = stage.extract_if(.., |pod| pod.is_leaving).count() > 0;
            let Stage { minimum, extra, missing } = Stage::new(stage, listers);
            let (released, waiting): (Vec<_>, Vec<_>) = minimum.into_iter().partition(|pod| pod.is_released);
            let peers: Vec<_> = released.iter().map(|pod: &GangPod| pod.id).collect();
            if let Some(first) = waiting.first() {
                let obstacle = match missing {
                    Some(size) => Some(WaitReason::GangIncomplete { gang: first.membership.title(), size }),
                    None => earlier_is_leaving.then(|| WaitReason::GangFirst(first.membership.title())),
                };
                let pods = waiting.iter().map(|pod| pod.id).collect();
                let completes_the_gang = !peers.is_empty();
                gang.waiting.push(Unit { pods, peers: peers.clone(), after: earlier, completes_the_gang, obstacle });
                earlier = Some(gang.waiting.len() - 1);
            }
            for pod in extra {
                if pod.is_released {
                    gang.elastic.push(pod.id);
                } else {
                    let (pods, peers) = (vec![pod.id], peers.clone());
                    gang.waiting.push(Unit { pods, peers, after: earlier, completes_the_gang: false, obstacle: None });
                }
            }
            earlier_is_leaving |= has_leavers && peers.is_empty();
            gang.core.extend(peers);
        }
        gang
    }
}

/// The living pods of one stage.
#[derive(Default)]
struct Stage<'a> {
    minimum: Vec<GangPod<'a>>,
    extra: Vec<GangPod<'a>>,
    /// This is the size of the minimum, if some of its pods do not exist.
    missing: Option<u64>,
}

impl<'a> Stage<'a> {
    fn new(mut pods: Vec<GangPod<'a>>, listers: &Listers) -> Self {
        let done: Vec<_> = pods.extract_if(.., |it| matches!(it.pod.state, PodState::Succeeded(_))).collect();
        pods.sort_by_key(|it| (!it.is_released, it.released_at, it.pod.created, it.pod.name.len(), &it.pod.name));
        // If the owner was resized, its newest pod knows.
        let Some(newest) = pods.iter().copied().max_by_key(|it| it.pod.created) else { return Self::default() };
        let (membership, size) = (newest.membership, newest.membership.size);
        let has_one_owner = pods.iter().all(|it| it.pod.owner == newest.pod.owner);
        // Most stages have all their pods, and then the Job is not looked up.
        let job = LazyCell::new(|| {
            let job = listers.job_of(newest.pod).filter(|_| has_one_owner)?;
            let is_its_own = membership.gang.starts_with("Job/") || membership.is_stated() && job.parallelism >= size;
            is_its_own.then_some(job)
        });
        // A name in a label may be used again, so a pod that ended before these came was of another gang.
        let first_made = pods.iter().map(|it| it.pod.created).min().unwrap_or_default();
        let still_counts = |it: &GangPod| {
            job.is_none()
                && !matches!(it.pod.state, PodState::Succeeded(at) if membership.is_stated() && at <= first_made)
        };

        let (mut by_role, mut total) = (BTreeMap::<&str, u64>::new(), 0);
        let mut takes_a_place = |it: &GangPod<'a>| {
            let Membership { role, role_size, size: its_size, .. } = it.membership;
            let places = if role_size == its_size { size } else { *role_size };
            let filled = by_role.entry(role).or_default();
            if *filled >= places || total >= size {
                return false;
            }
            *filled += 1;
            total += 1;
            true
        };
        let places_done = done.iter().filter(|it| still_counts(it) && takes_a_place(it)).count();
        let (minimum, extra): (Vec<_>, Vec<_>) = pods.into_iter().partition(takes_a_place);
        let present = (places_done + minimum.len()) as u64;
        let needed = if present < size { job.map_or(size, |job| size.min(job.wanted)) } else { size };
        let missing = (present < needed).then_some(needed);
        Self { minimum, extra, missing }
    }
}

//! Divides a gang's pods into what has been released, and the units that still have to start together.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use sublet_api::WaitReason;
use sublet_workload::Membership;

use crate::ids::PodId;
use crate::objects::{Pod, PodState, QueueKey};
use crate::snapshot::Snapshot;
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

    fn has_succeeded(&self) -> bool {
        matches!(self.pod.state, PodState::Succeeded(_))
    }
}

/// Waiting pods that start together: the rest of a gang's minimum, or one elastic worker.
pub struct Unit {
    pub pods: Vec<PodId>,
    /// These pods of the gang's minimum have been released.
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
    /// Its Job would make none of its pods again.
    pub is_finishing: bool,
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

    /// People take turns among the units for which this is the same.
    pub fn standing(self) -> impl Copy + Ord {
        (self.is_new, self.first_pod.map(QueueKey::standing))
    }
}

impl Gang {
    pub fn new(mut pods: Vec<GangPod>, snapshot: &Snapshot) -> Self {
        let mut gang = Self::default();
        // A new group would only fail, or look for other room, while an earlier one is on its way out.
        let mut is_behind_leavers = gang.set_strays_apart(&mut pods);
        let has_begun = pods.iter().any(|it| it.is_released && !it.is_leaving);
        let stages: BTreeSet<_> = pods.iter().map(|it| it.membership.stage).collect();
        let mut last: Option<usize> = None;
        let mut extras = Vec::new();
        for number in stages {
            let Stage { minimum, extra, missing, is_short } = Stage::new(number, &pods, has_begun, snapshot);
            let (released, waiting): (Vec<_>, Vec<_>) = minimum.into_iter().partition(|pod| pod.is_released);
            if let Some(first) = waiting.first() {
                let obstacle = match missing {
                    Some(size) => Some(WaitReason::GangIncomplete { gang: first.membership.title(), size }),
                    None => is_behind_leavers.then(|| WaitReason::GangFirst(first.membership.title())),
                };
                let ids = waiting.iter().map(|pod| pod.id);
                match last {
                    // All stages are seated as one. Only one that has pods which nothing stands in for goes by itself.
                    Some(unit) if missing.is_none() => gang.waiting[unit].pods.extend(ids),
                    _ => {
                        let unit =
                            Unit { after: last, completes_the_gang: has_begun, obstacle, ..Unit::of(ids.collect()) };
                        last = Some(gang.waiting.len());
                        gang.waiting.push(unit);
                    }
                }
            }
            let has_leavers = pods.iter().any(|it| it.membership.stage == number && it.is_leaving);
            is_behind_leavers |= has_leavers && released.is_empty() && waiting.is_empty();
            gang.is_finishing |= is_short && released.first().is_some_and(|it| snapshot.is_of_a_finishing_job(it.pod));
            gang.core.extend(released.iter().map(|pod| pod.id));
            extras.extend(extra.into_iter().map(|pod| (pod, last)));
        }
        for (pod, after) in extras {
            if pod.is_released {
                gang.elastic.push(pod.id);
            } else {
                gang.waiting.push(Unit { after, ..Unit::of(vec![pod.id]) });
            }
        }
        for unit in &mut gang.waiting {
            unit.peers.clone_from(&gang.core);
        }
        gang
    }

    /// Takes out the workers whose leader has gone. Says whether any of them still runs.
    fn set_strays_apart(&mut self, pods: &mut Vec<GangPod>) -> bool {
        let leaders: Vec<_> = pods.iter().filter_map(|it| it.membership.leads_as(&it.pod.uid)).collect();
        let is_a_stray = |it: &mut GangPod| it.membership.leader.as_deref().is_some_and(|uid| !leaders.contains(&uid));
        for stray in pods.extract_if(.., is_a_stray).filter(|it| !it.is_leaving) {
            if stray.is_released {
                self.elastic.push(stray.id);
            } else if stray.pod.waits() {
                let obstacle = Some(WaitReason::GangFirst(stray.membership.title()));
                self.waiting.push(Unit { obstacle, ..Unit::of(vec![stray.id]) });
            }
        }
        !self.elastic.is_empty()
    }
}

impl Unit {
    fn of(pods: Vec<PodId>) -> Self {
        Self { pods, peers: Vec::new(), after: None, completes_the_gang: false, obstacle: None }
    }
}

/// The living pods of one stage.
#[derive(Default)]
struct Stage<'a> {
    minimum: Vec<GangPod<'a>>,
    extra: Vec<GangPod<'a>>,
    /// This is the size of the minimum, if some of its pods are still to come.
    missing: Option<u64>,
    /// Some of its pods have gone or have ended.
    is_short: bool,
}

impl<'a> Stage<'a> {
    fn new(number: u32, gang: &[GangPod<'a>], has_begun: bool, snapshot: &Snapshot) -> Self {
        let own = gang.iter().filter(|it| it.membership.stage == number && !it.is_leaving).copied();
        let (done, mut pods): (Vec<_>, Vec<_>) = own.partition(GangPod::has_succeeded);
        pods.sort_by_key(|it| (!it.is_released, it.released_at, it.pod.created, it.pod.name.len(), &it.pod.name));
        // If the owner was resized, its newest pod knows. But a gang that runs needs no more than it began with.
        let Some(newest) = pods.iter().copied().max_by_key(|it| (!it.pod.is_a_stand_in, it.pod.created)) else {
            return Self::default();
        };
        let membership = newest.membership;
        let size = pods.iter().filter(|it| it.is_released).map(|it| it.membership.size).fold(membership.size, u64::min);

        // Most stages have all their pods, and then the Job is not looked up.
        let has_one_owner = pods.iter().all(|it| it.pod.owner == newest.pod.owner);
        let job = LazyCell::new(|| {
            let job = snapshot.listers.job_of(newest.pod).filter(|_| has_one_owner)?;
            let is_its_own = membership.gang.starts_with("Job/") || membership.is_stated() && job.parallelism >= size;
            is_its_own.then_some(job)
        });
        // A name in a label may be used again, so a pod that ended before these or their Jobs came was of another gang.
        let made = |it: &GangPod| snapshot.listers.job_of(it.pod).map_or(it.pod.created, |job| job.created);
        let first_made = (!done.is_empty()).then(|| pods.iter().map(made).min()).flatten();
        let still_counts = |it: &GangPod| {
            job.is_none()
                && !matches!(it.pod.state, PodState::Succeeded(at) if membership.is_stated() && Some(at) <= first_made)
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
        let (mut minimum, mut extra): (Vec<_>, Vec<_>) = pods.into_iter().partition(takes_a_place);
        let is_short = (minimum.len() as u64) < size;
        let mut present = (places_done + minimum.len()) as u64;
        let needed = if present < size { job.map_or(size, |job| size.min(job.wanted)) } else { size };
        if present < needed && job.is_some_and(|job| job.has_changed) {
            present += pods_from_before_the_gang(newest.pod, snapshot);
        }

        let mut missing = None;
        if minimum.iter().any(|it| !it.is_released) {
            let lacks_pods = match membership.needs.is_empty() {
                true => present < needed,
                false => lacks_a_role(newest, gang, snapshot),
            };
            missing = lacks_pods.then_some(needed.max(membership.needs.values().copied().fold(0, u64::saturating_add)));
        }
        if has_begun && minimum.iter().any(|it| it.membership.fails_alone) {
            extra.extend(minimum.extract_if(.., |it| it.membership.fails_alone));
            missing = None;
        }
        Self { minimum, extra, missing, is_short }
    }
}

/// A Job that ran in several waves has no gang until it grows.
fn pods_from_before_the_gang(member: &Pod, snapshot: &Snapshot) -> u64 {
    let is_earlier = |pod: &Pod| pod.owner == member.owner && pod.membership.is_none() && pod.ends.is_none();
    snapshot.pods_in(&member.namespace).filter(|(_, pod)| is_earlier(pod)).count() as u64
}

/// Whether its owner has yet to make a pod that this member needs.
fn lacks_a_role(member: GangPod, gang: &[GangPod], snapshot: &Snapshot) -> bool {
    member.membership.needs.iter().any(|(role, &needed)| {
        let has_it = |it: &&GangPod| it.membership.role == *role && it.membership.stage <= member.membership.stage;
        let (done, living): (Vec<&GangPod>, Vec<_>) =
            gang.iter().filter(has_it).filter(|it| !it.is_leaving).partition(|it| it.has_succeeded());
        let lacking = needed.saturating_sub(living.len() as u64);
        lacking > done.len() as u64
            && lacking > snapshot.listers.finished(&member.pod.namespace, member.membership, role)
    })
}

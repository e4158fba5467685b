//! How long finished work has run, and what that says of work that has not. Nothing is ever ended by this.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use sublet_api::WorkloadClass;
use sublet_cluster::{Person, Pod, Time};
use sublet_gpu::resource;

const MAX_A_NAMESPACE: usize = 200;
/// These take less than half of a ConfigMap.
const MAX_IN_ALL: usize = 6000;
/// With fewer than these, less like work is asked too.
const ENOUGH: usize = 5;

/// The last runs in each namespace, with the oldest first. No tenant's work is judged by another's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTimes(BTreeMap<String, VecDeque<Run>>);

/// It has the kind of work, the seconds that it ran, and its limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run(Likeness, u32, Option<u32>);

/// It has the person, the class and the GPUs of all its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Likeness(u64, Option<WorkloadClass>, u64);

impl Likeness {
    fn of(pod: &Pod) -> Self {
        let requests = pod.demand.request.iter().chain(&pod.demand.claimed_gpus);
        let gpus: u64 = requests.filter(|(name, _)| resource::is_gpu(name)).map(|(_, count)| count.units()).sum();
        let pods = pod.membership.as_ref().map_or(1, |membership| membership.size);
        Self(Person::of(&pod.submitter).0, pod.demand.class, gpus.saturating_mul(pods))
    }
}

impl RunTimes {
    /// This is for one pod of a workload that has ended by itself.
    pub fn note(&mut self, pod: &Pod, end: Time) {
        let Some(start) = pod.released else { return };
        let seconds = (end.since(start) / 1000).try_into().unwrap_or(u32::MAX);
        let limit = pod.time_limit.into_iter().chain(pod.terms.as_ref().and_then(|terms| terms.max_run_seconds)).min();
        let runs = self.0.entry(pod.namespace.clone()).or_default();
        runs.push_back(Run(Likeness::of(pod), seconds.max(1), limit));
        if runs.len() > MAX_A_NAMESPACE {
            runs.pop_front();
        } else if self.0.values().map(VecDeque::len).sum::<usize>() > MAX_IN_ALL {
            self.0.values_mut().max_by_key(|runs| runs.len()).map(VecDeque::pop_front);
            self.0.retain(|_, runs| !runs.is_empty());
        }
    }
}

/// The runs of ever less like work: the same person's of the same size, the same person's, and all of the class.
type Levels = [Vec<f64>; 3];

pub(super) struct Predictor<'a> {
    run_times: &'a RunTimes,
    /// The flag says that these are parts of a limit, and not seconds. Each list is sorted.
    known: HashMap<(&'a str, Likeness, bool), Levels>,
}

impl<'a> Predictor<'a> {
    pub(super) fn new(run_times: &'a RunTimes) -> Self {
        Self { run_times, known: HashMap::new() }
    }

    /// The seconds that a pod will have run in all, at a quantile of what is likely once it has run for `age`.
    /// Returns `None` if nothing says when it ends.
    pub(super) fn seconds(&mut self, pod: &'a Pod, limit: Option<u32>, age: f64, quantile: f64) -> Option<f64> {
        let Some(limit) = limit.map(f64::from) else {
            let levels = self.levels(pod, false);
            // Work that has outlasted all its like is as likely as not to run as long again.
            return draw(levels, age, quantile).or((!levels[2].is_empty()).then(|| age.max(1.0) / (1.0 - quantile)));
        };
        let parts = self.levels(pod, true);
        if parts[2].len() >= ENOUGH {
            return Some(draw(parts, age / limit, quantile).map_or(limit, |part| limit * part.min(1.0)));
        }
        let levels = self.levels(pod, false);
        Some(draw(levels, age, quantile).filter(|_| levels[2].len() >= ENOUGH).map_or(limit, |it| it.min(limit)))
    }

    fn levels(&mut self, pod: &'a Pod, of_limits: bool) -> &Levels {
        let own = Likeness::of(pod);
        self.known.entry((&pod.namespace, own, of_limits)).or_insert_with(|| {
            let mut levels = Levels::default();
            for &Run(its, seconds, limit) in self.run_times.0.get(&pod.namespace).into_iter().flatten() {
                let Some(unit) = (if of_limits { limit } else { Some(1) }).filter(|_| its.1 == own.1) else { continue };
                let nearest = if its == own {
                    0
                } else if its.0 == own.0 {
                    1
                } else {
                    2
                };
                for level in &mut levels[nearest..] {
                    level.push(f64::from(seconds) / f64::from(unit.max(1)));
                }
            }
            for level in &mut levels {
                level.sort_by(f64::total_cmp);
            }
            levels
        })
    }
}

/// Only the runs that are longer than `age` count.
fn draw(levels: &Levels, age: f64, quantile: f64) -> Option<f64> {
    let longer = levels.each_ref().map(|level| &level[level.partition_point(|run| *run <= age)..]);
    let runs = longer.into_iter().find(|runs| runs.len() >= ENOUGH).unwrap_or(longer[2]);
    runs.get((runs.len() as f64 * quantile) as usize).copied()
}

//! Stands in for the cluster: makes each job's pods, carries out the planner's orders, and moves the
//! clock from one event to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use sublet_api::names::{GATE, annotation};
use sublet_api::{Estimate, WorkloadClass};
use sublet_cluster::{Owner, Pin, Pod, PodReader, PodState, Snapshot, Start, Terms, Time};
use sublet_gpu::resource::GPU;
use sublet_planner::{Ledger, Order, RunTimes, estimate};
use sublet_workload::Membership;

use crate::{Compute, Policy, Scenario, own_cluster};

/// Bounds the memory of a replay.
const MAX_PODS: usize = 50_000;
/// A replay ends once nothing has happened for this long, and nothing more is to come.
const QUIET_SECONDS: u32 = 62 * 86_400;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{second} s into it, more than {MAX_PODS} pods would wait or run under the policy {:?}", policy.title())]
pub struct Overload {
    policy: Policy,
    second: u64,
}

/// One try of a job, from the making of its pods to their end.
struct Try {
    pods: Vec<Arc<Pod>>,
    /// In milliseconds.
    work_left: i64,
    started: Option<Time>,
    ends: Option<Time>,
    /// Whether another try follows.
    is_requeued: bool,
}

/// What happened to each job, by its number, in the order of time.
#[derive(Default)]
pub struct Log(pub(crate) Vec<(Time, usize, Event)>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Event {
    Arrives,
    Starts,
    IsEvicted { lost_milliseconds: i64 },
    Stops { is_requeued: bool },
}

/// What an order comes to, for one pod or for its whole job.
enum Step {
    Start { node: String, terms: Option<Terms> },
    Record(Terms),
    Abandon(Time),
    Evict { grace: u32, is_requeued: bool },
}

/// All that a pod asks for.
type Shape = (WorkloadClass, u32, Compute, Option<String>);

struct Replay<'a> {
    scenario: &'a Scenario,
    /// This has all but the pods, which are in `tries`.
    cluster: Arc<Snapshot>,
    largest_pods: &'a LargestPods,
    templates: BTreeMap<Shape, Option<Pod>>,
    now: Time,
    tries: BTreeMap<usize, Try>,
    pods: usize,
    ledger: Ledger,
    log: Log,
    /// Each tenant with a budget has held so many GPUs since the last pass, with its sub-tenants.
    held: Vec<(String, f64)>,
    run_times: RunTimes,
}

/// The GPUs of a job's largest pod, by the pool that it names.
pub(crate) type LargestPods = BTreeMap<Option<String>, u32>;

pub fn replay(scenario: &Scenario, policy: Policy) -> Result<Log, Overload> {
    let (largest_pods, scenario) = (largest_pods(scenario), policy.disguise(scenario));
    let log = match policy {
        Policy::OwnCluster => own_cluster::replay(&scenario, &largest_pods),
        _ => play(&scenario, &largest_pods),
    };
    log.map_err(|second| Overload { policy, second })
}

fn largest_pods(scenario: &Scenario) -> LargestPods {
    let mut largest_pods = LargestPods::new();
    for job in &scenario.jobs {
        largest_pods.entry(job.pool.clone()).or_insert_with(|| scenario.largest_pod(job.pool.as_ref()));
    }
    largest_pods
}

type Estimates = BTreeMap<usize, Estimate>;

/// What each of these jobs is told as it arrives.
pub(crate) fn replay_with_estimates(scenario: &Scenario, jobs: &BTreeSet<usize>) -> Result<Estimates, Overload> {
    let policy = Policy::Sublet;
    let outcome = play_and_estimate(&policy.disguise(scenario), &largest_pods(scenario), jobs);
    outcome.map(|(_, estimates)| estimates).map_err(|second| Overload { policy, second })
}

/// The error is the second at which there are too many pods.
pub(crate) fn play(scenario: &Scenario, largest_pods: &LargestPods) -> Result<Log, u64> {
    play_and_estimate(scenario, largest_pods, &BTreeSet::new()).map(|(log, _)| log)
}

fn play_and_estimate(
    scenario: &Scenario,
    largest_pods: &LargestPods,
    to_estimate: &BTreeSet<usize>,
) -> Result<(Log, Estimates), u64> {
    let mut replay = Replay {
        scenario,
        cluster: Arc::new(scenario.snapshot()),
        largest_pods,
        templates: BTreeMap::new(),
        now: Time(0),
        tries: BTreeMap::new(),
        pods: 0,
        ledger: Ledger::default(),
        log: Log::default(),
        held: Vec::new(),
        run_times: RunTimes::default(),
    };
    let mut arrivals: Vec<_> = scenario.jobs.iter().zip(0..).map(|(job, index)| (Time(job.submitted), index)).collect();
    arrivals.sort();
    let start = arrivals.first().map_or(Time(0), |(at, _)| *at);
    let calendar = &scenario.calendar;
    let ends =
        calendar.reservations.iter().map(|it| it.period.end).chain(calendar.windows.iter().map(|it| it.period.end));
    let (last_date, mut estimates) =
        (ends.chain(arrivals.last().map(|(at, _)| *at)).fold(start, Time::max), Estimates::new());
    let (mut arrivals, mut wake, capacity) = (arrivals.into_iter().peekable(), None, scenario.gpus());
    while let Some(next) = [arrivals.peek().map(|(at, _)| *at), replay.next_end(), wake].into_iter().flatten().min() {
        replay.advance(next);
        replay.end_tries(!to_estimate.is_empty());
        let mut asking = Vec::new();
        while let Some((_, job)) = arrivals.next_if(|(at, _)| *at == next) {
            replay.note(job, Event::Arrives);
            if u64::from(scenario.jobs[job].gpus) <= capacity {
                replay.submit(job, scenario.jobs[job].duration);
                asking.extend(to_estimate.get(&job));
            }
            if replay.pods > MAX_PODS {
                return Err(next.since(start) / 1000);
            }
        }
        // A budget of 0 would otherwise be waited for month after month.
        let last = replay.log.0.last().map_or(start, |(time, ..)| *time).max(last_date);
        wake = replay.plan().filter(|wake| *wake < last.after(QUIET_SECONDS) || replay.next_end().is_some());
        estimates.extend(replay.estimate(&asking));
    }
    Ok((replay.log, estimates))
}

fn waiting_pod((class, gpus, compute, pool): &Shape) -> Option<Pod> {
    let limits = json!({GPU: gpus, "cpu": format!("{}m", compute.cpu), "memory": format!("{}Mi", compute.memory)});
    PodReader::default().read(&json!({
        "metadata": {"annotations": {annotation::POOL: pool}},
        "spec": {
            "priorityClassName": class.priority_class(),
            "schedulingGates": [{"name": GATE}],
            "containers": [{"resources": {"limits": limits}}],
        },
    }))
}

impl Replay<'_> {
    fn note(&mut self, job: usize, event: Event) {
        self.log.0.push((self.now, job, event));
    }

    fn next_end(&self) -> Option<Time> {
        self.tries.values().filter_map(|attempt| attempt.ends).min()
    }

    fn advance(&mut self, next: Time) {
        if !self.held.is_empty() {
            Arc::make_mut(&mut self.cluster).spend_hours(&self.held, self.now..next);
        }
        self.now = next;
    }

    fn estimate(&mut self, jobs: &[usize]) -> Estimates {
        if jobs.is_empty() {
            return Estimates::new();
        }
        let pods = self.tries.values().flat_map(|attempt| &attempt.pods).cloned().collect();
        let snapshot = Arc::new(Snapshot { pods, ..Snapshot::clone(&self.cluster) });
        let uids: Vec<_> = jobs.iter().map(|job| self.tries[job].pods[0].uid.as_str()).collect();
        jobs.iter().copied().zip(estimate(&snapshot, &self.ledger, &self.run_times, self.now, &uids)).collect()
    }

    fn end_tries(&mut self, notes_run_times: bool) {
        let ended: Vec<_> = self.tries.extract_if(.., |_, attempt| attempt.ends == Some(self.now)).collect();
        for (job, attempt) in ended {
            self.pods -= attempt.pods.len();
            self.note(job, Event::Stops { is_requeued: attempt.is_requeued });
            if attempt.is_requeued {
                self.submit(job, attempt.work_left);
            } else if notes_run_times && attempt.pods[0].ends.is_none() {
                self.run_times.note(&attempt.pods[0], self.now);
            }
        }
    }

    fn submit(&mut self, index: usize, work_left: i64) {
        let job = &self.scenario.jobs[index];
        let size = job.gpus.div_ceil(self.largest_pods[&job.pool]);
        let membership = (size > 1).then(|| Membership {
            gang: format!("Job/{index}"),
            size: size.into(),
            role_size: size.into(),
            ..Membership::default()
        });
        let (name, uid) = (index.to_string(), index.to_string());
        let owner = Owner { api_version: "batch/v1".into(), kind: "Job".into(), name, uid };
        let pod = |member| {
            let gpus = (job.gpus + member) / size;
            let shape = (job.class, gpus, job.compute.part(gpus, job.gpus), job.pool.clone());
            let template = self.templates.entry(shape).or_insert_with_key(waiting_pod).clone()?;
            Some(Pod {
                namespace: job.tenant.clone(),
                name: format!("{index}-{member:04}"),
                uid: format!("{index}-{member}-{}", self.now.0),
                created: self.now,
                membership: membership.clone(),
                owner: Some(owner.clone()),
                time_limit: job.limit,
                submitter: job.user.clone(),
                ..template
            })
        };
        let pods = (0..size).filter_map(pod).map(Arc::new).collect();
        self.pods += size as usize;
        self.tries.insert(index, Try { pods, work_left, started: None, ends: None, is_requeued: false });
    }

    /// Returns when the planner wants to be asked again.
    fn plan(&mut self) -> Option<Time> {
        if self.tries.is_empty() && self.ledger == Ledger::default() && self.held.is_empty() {
            return None;
        }
        Arc::make_mut(&mut self.cluster).pods.extend(self.tries.values().flat_map(|attempt| &attempt.pods).cloned());
        let plan = sublet_planner::plan(&self.cluster, &self.ledger, self.now, usize::MAX);
        let place = |pod: &Pod| {
            let (job, member) = pod.name.split_once('-')?;
            Some((job.parse().ok()?, member.parse().ok()?))
        };
        let mut steps = Vec::new();
        for order in &plan.orders {
            let Some((job, member)) = order.pods().next().and_then(place) else { continue };
            let step = match order {
                Order::Release { pin: Some(Pin::Hostname(node)), terms, .. } => {
                    Step::Start { node: node.clone(), terms: terms.clone() }
                }
                Order::Record { terms, .. } => Step::Record(terms.clone()),
                Order::Evict { pods, cause, .. } => {
                    Step::Evict { grace: pods[0].1, is_requeued: !cause.costs_a_retry() }
                }
                Order::Abandon { mark, .. } => Step::Abandon(*mark),
                Order::Mark { .. } | Order::KeepTurn { .. } | Order::DeclareLost { .. } => {
                    unreachable!("a replay makes each job's pods again itself, and loses no node")
                }
                Order::Release { .. } | Order::Claim { .. } | Order::Nominate { .. } | Order::ShortenGrace { .. } => {
                    unreachable!("each pod has GPUs and is pinned by hostname, and only evictions delete one")
                }
            };
            steps.push((job, member, step));
        }
        // A decision that is given up frees its pods for the next one.
        let has_given_up = steps.iter().any(|(.., step)| matches!(step, Step::Abandon(_)));
        let wake = if has_given_up { Some(self.now) } else { plan.wake };
        let held = |tenant: &String| Some((tenant.clone(), plan.usage.get(tenant.as_str())?.held.as_f64()));
        self.held = self.cluster.hours_used.keys().filter_map(held).collect();
        self.ledger = plan.ledger;
        // Each pod has one owner again, so changing it copies nothing.
        Arc::make_mut(&mut self.cluster).pods.clear();
        for (job, member, step) in steps {
            self.take(job, member, step);
        }
        wake
    }

    fn take(&mut self, job: usize, member: usize, step: Step) {
        let (now, Some(attempt)) = (self.now, self.tries.get_mut(&job)) else { return };
        let pod = Arc::make_mut(&mut attempt.pods[member]);
        match step {
            Step::Start { node, terms } => {
                pod.terms = terms;
                (pod.state, pod.released) = (PodState::Bound(node), Some(now));
                pod.start = Start::Started { crashed_at: None };
                if attempt.started.replace(now).is_none() {
                    let limit = self.scenario.jobs[job].limit.map_or(i64::MAX, |seconds| i64::from(seconds) * 1000);
                    attempt.ends = Some(Time(now.0 + attempt.work_left.min(limit)));
                    self.note(job, Event::Starts);
                }
            }
            Step::Record(terms) => pod.terms = Some(terms),
            Step::Abandon(mark) => pod.abandoned = Some(mark),
            Step::Evict { grace, is_requeued } => {
                // It spends the whole grace period on its checkpoint.
                let ran = attempt.started.map_or(0, |started| now.0 - started.0);
                let kept = (ran - i64::from(self.scenario.lost_seconds) * 1000).max(0);
                (attempt.work_left, attempt.ends, attempt.is_requeued) =
                    (attempt.work_left - kept, Some(now.after(grace)), is_requeued);
                for pod in attempt.pods.iter_mut().map(Arc::make_mut) {
                    pod.ends = attempt.ends;
                    pod.grace_seconds = grace;
                }
                self.note(job, Event::IsEvicted { lost_milliseconds: ran - kept + i64::from(grace) * 1000 });
            }
        }
    }
}

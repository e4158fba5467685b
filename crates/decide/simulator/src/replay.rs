//! Stands in for the cluster: makes each job's pods, carries out the planner's orders, and moves the
//! clock from one event to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use sublet_api::WorkloadClass;
use sublet_api::names::GATE;
use sublet_cluster::{Node, Pin, Pod, PodReader, PodState, Snapshot, Terms, Time};
use sublet_gpu::resource::GPU;
use sublet_planner::{Ledger, Order};
use sublet_workload::Membership;

use crate::measure::Meter;
use crate::{Outcome, Policy, Scenario};

/// Bounds the memory of a replay.
const MAX_PODS: usize = 50_000;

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

/// What an order comes to, for the job of that number.
enum Step {
    Start { job: usize, member: usize, node: String, terms: Option<Terms> },
    Evict { job: usize, grace: u32, is_requeued: bool },
}

struct Replay<'a> {
    scenario: Scenario,
    /// This has all but the pods, which are in `tries`.
    cluster: Arc<Snapshot>,
    largest_node: u32,
    /// A pod of each class and number of GPUs.
    templates: BTreeMap<(WorkloadClass, u32), Option<Pod>>,
    now: Time,
    tries: BTreeMap<usize, Try>,
    pods: usize,
    ledger: Ledger,
    meter: Meter<'a>,
}

pub fn replay(scenario: &Scenario, policy: Policy) -> Result<Outcome, Overload> {
    let node = |(index, gpus)| {
        let name = format!("node-{index}");
        let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
        let node = json!({"metadata": metadata, "status": {"allocatable": {GPU: gpus, "pods": gpus}}});
        Arc::new(Node::from_object(&node, &scenario.settings.catalogue))
    };
    let disguised = policy.disguise(scenario);
    let cluster = Snapshot {
        settings: Arc::new(disguised.settings.clone()),
        tenants: disguised.tenants.iter().map(|(name, spec)| (name.clone(), Arc::new(spec.clone()))).collect(),
        nodes: scenario.nodes.iter().enumerate().map(node).collect(),
        ..Snapshot::default()
    };
    let mut replay = Replay {
        scenario: disguised,
        cluster: Arc::new(cluster),
        largest_node: scenario.nodes.iter().copied().max().unwrap_or(1).max(1),
        templates: BTreeMap::new(),
        now: Time(0),
        tries: BTreeMap::new(),
        pods: 0,
        ledger: Ledger::default(),
        meter: Meter::new(scenario),
    };
    let mut arrivals: Vec<_> = scenario.jobs.iter().zip(0..).map(|(job, index)| (Time(job.submitted), index)).collect();
    arrivals.sort();
    let start = arrivals.first().map_or(Time(0), |(at, _)| *at);
    let (mut arrivals, mut wake, capacity) = (arrivals.into_iter().peekable(), None, scenario.gpus());
    while let Some(next) = [arrivals.peek().map(|(at, _)| *at), replay.next_end(), wake].into_iter().flatten().min() {
        replay.now = next;
        replay.meter.advance(next);
        replay.end_tries();
        while let Some((_, job)) = arrivals.next_if(|(at, _)| *at == next) {
            replay.meter.arrives(job);
            if u64::from(scenario.jobs[job].gpus) <= capacity {
                replay.submit(job, scenario.jobs[job].duration);
            }
            if replay.pods > MAX_PODS {
                return Err(Overload { policy, second: next.since(start) / 1000 });
            }
        }
        wake = replay.plan();
    }
    Ok(replay.meter.outcome(policy))
}

fn waiting_pod(class: WorkloadClass, gpus: u32) -> Option<Pod> {
    PodReader::default().read(&json!({"spec": {
        "priorityClassName": class.priority_class(),
        "schedulingGates": [{"name": GATE}],
        "containers": [{"resources": {"limits": {GPU: gpus}}}],
    }}))
}

impl Replay<'_> {
    fn next_end(&self) -> Option<Time> {
        self.tries.values().filter_map(|attempt| attempt.ends).min()
    }

    fn end_tries(&mut self) {
        let ended: Vec<_> = self.tries.extract_if(.., |_, attempt| attempt.ends == Some(self.now)).collect();
        for (job, attempt) in ended {
            self.pods -= attempt.pods.len();
            self.meter.stops(job, attempt.is_requeued);
            if attempt.is_requeued {
                self.submit(job, attempt.work_left);
            }
        }
    }

    /// A job that is larger than any node is a gang of nearly equal pods.
    fn submit(&mut self, index: usize, work_left: i64) {
        let job = &self.scenario.jobs[index];
        let size = job.gpus.div_ceil(self.largest_node);
        let membership = (size > 1).then(|| Membership {
            gang: format!("Job/{index}"),
            stage: 0,
            size: size.into(),
            role: String::new(),
            role_size: size.into(),
        });
        let pod = |member| {
            let (class, gpus) = (job.class, (job.gpus + member) / size);
            let template = self.templates.entry((class, gpus)).or_insert_with(|| waiting_pod(class, gpus)).clone()?;
            Some(Pod {
                namespace: job.tenant.clone(),
                name: format!("{index}-{member:04}"),
                uid: format!("{index}-{member}-{}", self.now.0),
                created: self.now,
                membership: membership.clone(),
                ..template
            })
        };
        let pods = (0..size).filter_map(pod).map(Arc::new).collect();
        self.pods += size as usize;
        self.tries.insert(index, Try { pods, work_left, started: None, ends: None, is_requeued: false });
    }

    /// Returns when the planner wants to be asked again.
    fn plan(&mut self) -> Option<Time> {
        if self.tries.is_empty() && self.ledger == Ledger::default() {
            return None;
        }
        Arc::make_mut(&mut self.cluster).pods.extend(self.tries.values().flat_map(|attempt| &attempt.pods).cloned());
        let plan = sublet_planner::plan(&self.cluster, &self.ledger, self.now, usize::MAX);
        let place = |pod: &Pod| {
            let (job, member) = pod.name.split_once('-')?;
            Some((job.parse().ok()?, member.parse().ok()?))
        };
        let (mut steps, mut marks) = (Vec::new(), Vec::new());
        for order in &plan.orders {
            let Some((job, member)) = order.pods().next().and_then(place) else { continue };
            match order {
                Order::Release { pin: Some(Pin::Hostname(node)), terms, .. } => {
                    steps.push(Step::Start { job, member, node: node.clone(), terms: terms.clone() })
                }
                Order::Release { .. } | Order::Record { .. } | Order::ShortenGrace { .. } => {
                    unreachable!("each pod is pinned by hostname and gets its terms, and only evictions delete one")
                }
                Order::Evict { pods, cause, .. } => {
                    steps.push(Step::Evict { job, grace: pods[0].1, is_requeued: !cause.costs_a_retry() });
                }
                Order::Abandon { mark, .. } => marks.push((job, member, *mark)),
            }
        }
        // A decision that is given up frees its pods for the next one.
        let wake = if marks.is_empty() { plan.wake } else { Some(self.now) };
        self.ledger = plan.ledger;
        // Each pod has one owner again, so changing it copies nothing.
        Arc::make_mut(&mut self.cluster).pods.clear();
        for (job, member, mark) in marks {
            self.tries.entry(job).and_modify(|attempt| Arc::make_mut(&mut attempt.pods[member]).abandoned = Some(mark));
        }
        for step in steps {
            self.take(step);
        }
        wake
    }

    fn take(&mut self, step: Step) {
        let (now, Step::Start { job, .. } | Step::Evict { job, .. }) = (self.now, &step);
        let (job, Some(attempt)) = (*job, self.tries.get_mut(job)) else { return };
        match step {
            Step::Start { member, node, terms, .. } => {
                let pod = Arc::make_mut(&mut attempt.pods[member]);
                pod.terms = terms;
                (pod.state, pod.released, pod.has_been_ready) = (PodState::Bound(node), Some(now), true);
                if attempt.started.replace(now).is_none() {
                    attempt.ends = Some(Time(now.0 + attempt.work_left));
                    self.meter.starts(job);
                }
            }
            Step::Evict { grace, is_requeued, .. } => {
                // It spends the whole grace period on its checkpoint.
                let ran = attempt.started.map_or(0, |started| now.0 - started.0);
                let kept = (ran - i64::from(self.scenario.lost_seconds) * 1000).max(0);
                (attempt.work_left, attempt.ends, attempt.is_requeued) =
                    (attempt.work_left - kept, Some(now.after(grace)), is_requeued);
                for pod in attempt.pods.iter_mut().map(Arc::make_mut) {
                    pod.ends = attempt.ends;
                    pod.grace_seconds = grace;
                }
                self.meter.is_evicted(job, ran - kept + i64::from(grace) * 1000);
            }
        }
    }
}

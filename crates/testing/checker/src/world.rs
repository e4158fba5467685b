//! Plays all of Kubernetes but the queue: the clock, the owners of pods, the scheduler and the kubelets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::calendar::Calendar;
use crate::dra;
use crate::raw::{self, GRACE_SECONDS, RawCluster};
use crate::scenario::{Amount, Budget, CARD, Owner, Scenario, Workload};

/// What is being checked.
pub trait Queue {
    /// Makes one pass, and writes to the pods. To evict one is to give it a `deletionTimestamp`.
    fn pass(&mut self, cluster: &mut RawCluster) -> Answer;

    /// Whether a new GpuReservation is accepted.
    fn accepts(&mut self, cluster: &RawCluster, reservation: &Value) -> bool;

    /// Whether the status of an accepted GpuReservation says that it is short.
    fn is_short(&mut self, cluster: &RawCluster, reservation: &Value) -> bool;
}

#[derive(Default)]
pub struct Answer {
    /// The queue wants its next pass at this second, if nothing happens before.
    pub wake: Option<u32>,
    /// The reason of each eviction, by the pod's name.
    pub evictions: BTreeMap<String, String>,
    /// The same for each pod that waits. It is quoted in a violation, and excuses nothing.
    pub waits: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// Its owner makes it at this time, or with `None` once the earlier stages run.
    Absent(Option<u32>),
    Gated,
    Unbound,
    Running(usize),
    Terminating {
        node: Option<usize>,
        until: u32,
    },
}

/// A place in a workload, which one pod after another fills.
pub(crate) struct Slot {
    pub(crate) stage: usize,
    pub(crate) phase: Phase,
    /// Its present pod has this name.
    pod: String,
    /// That pod was bound at this time.
    pub(crate) started: u32,
}

impl Slot {
    pub(crate) fn node(&self) -> Option<usize> {
        match self.phase {
            Phase::Running(node) => Some(node),
            Phase::Terminating { node, .. } => node,
            _ => None,
        }
    }
}

pub(crate) struct Run<'a> {
    pub(crate) workload: &'a Workload,
    /// It has none before it arrives, and none after its end.
    pub(crate) slots: Vec<Slot>,
    has_arrived: bool,
    /// All its pods have run together for this many seconds.
    worked: u32,
    pub(crate) has_failed: bool,
    /// A pod of it was evicted for a window, and its owner has yet to make the next.
    pub(crate) is_moving: bool,
    /// This is what its pods' labels said when it last had any on a node.
    pub(crate) is_labelled_guaranteed: bool,
}

impl Run<'_> {
    pub(crate) fn is_active(&self) -> bool {
        !self.slots.is_empty()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_active() && self.slots.iter().all(|slot| matches!(slot.phase, Phase::Running(_)))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.phase, Phase::Gated | Phase::Unbound))
    }

    /// The GPUs of its pods that are past the queue.
    pub(crate) fn held(&self) -> u32 {
        let past = self.slots.iter().filter(|slot| slot.node().is_some() || slot.phase == Phase::Unbound);
        past.map(|slot| self.workload.request(slot.stage).gpus()).sum()
    }

    /// When the first of its running pods reaches the time limit.
    fn deadline(&self) -> Option<u32> {
        let running = self.slots.iter().filter(|slot| matches!(slot.phase, Phase::Running(_)));
        Some(running.map(|slot| slot.started).min()? + self.workload.time_limit?)
    }

    /// It fails or ends once it has worked this long.
    fn next_milestone(&self) -> Option<u32> {
        self.workload.fails_after.filter(|_| !self.has_failed).into_iter().chain(self.workload.runs_for).min()
    }
}

pub(crate) struct Eviction {
    pub(crate) run: usize,
    pub(crate) node: Option<usize>,
    pub(crate) reason: String,
}

/// What one pass of the queue has led to.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) evictions: Vec<Eviction>,
    /// Each has a workload, and the node on which one of its pods has started.
    pub(crate) starts: Vec<(usize, usize)>,
    /// Work has just ended by itself on these nodes.
    pub(crate) freed: Vec<usize>,
    /// These reservations were asked for before the pass, in this order. Each says whether it was accepted.
    pub(crate) requests: Vec<(usize, bool)>,
    /// These workloads were guaranteed by then.
    pub(crate) guaranteed_before: Vec<usize>,
}

pub(crate) struct World<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) runs: Vec<Run<'a>>,
    pub(crate) raw: RawCluster,
    pub(crate) calendar: Calendar<'a>,
    /// Each tenant and its children have used so many seconds of a seventh of a card.
    used: Vec<u32>,
    /// The time of the last step. There is none before the first.
    last_step: Option<u32>,
    wake: Option<u32>,
    waits: BTreeMap<String, String>,
    pods_made: u32,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        let run = |workload| Run {
            workload,
            slots: Vec::new(),
            has_arrived: false,
            worked: 0,
            has_failed: false,
            is_moving: false,
            is_labelled_guaranteed: false,
        };
        let runs = scenario.workloads.iter().map(run).collect();
        let (raw, calendar, used) =
            (RawCluster::new(scenario), Calendar::new(scenario), vec![0; scenario.tenants.len()]);
        Self { scenario, runs, raw, calendar, used, last_step: None, wake: None, waits: BTreeMap::new(), pods_made: 0 }
    }

    pub(crate) fn now(&self) -> u32 {
        self.raw.now
    }

    /// Returns `None` for a node that has been given more than it has.
    pub(crate) fn free_on(&self, node: usize) -> Option<Amount> {
        let mut free = self.scenario.nodes[node].size();
        for (run, slot) in self.slots_on(node) {
            free = free.less(run.workload.request(slot.stage))?;
        }
        Some(free)
    }

    pub(crate) fn slots_on(&self, node: usize) -> impl Iterator<Item = (&Run<'a>, &Slot)> {
        let all = self.runs.iter().flat_map(|run| run.slots.iter().map(move |slot| (run, slot)));
        all.filter(move |(_, slot)| slot.node() == Some(node))
    }

    /// Whether the pod of a workload that was released last has the label of a borrower.
    pub(crate) fn is_borrowed(&self, number: usize) -> bool {
        let is_its = |pod: &&Value| self.runs[number].slots.iter().any(|slot| pod["metadata"]["name"] == *slot.pod);
        let last = self.raw.pods.iter().filter(is_its).rfind(|pod| pod["spec"]["nodeName"].is_string());
        last.is_some_and(|pod| pod["metadata"]["labels"]["sublet.dev/capacity"] == "borrowed")
    }

    /// The GPUs of a tenant's pods that are past the queue.
    pub(crate) fn held_by(&self, tenant: usize) -> u32 {
        self.runs.iter().filter(|run| run.workload.tenant == tenant).map(Run::held).sum()
    }

    fn held_by_family(&self, head: usize) -> u32 {
        self.runs.iter().filter(|run| self.scenario.is_under(run.workload.tenant, head)).map(Run::held).sum()
    }

    /// What is left of a tenant's own budget, in the unit of `used`.
    fn budget_left(&self, tenant: usize) -> Option<u32> {
        Some((self.scenario.tenants[tenant].budget?.gpu_minutes * 60 * CARD).saturating_sub(self.used[tenant]))
    }

    /// The budgets of a tenant and of its parent that are spent.
    pub(crate) fn spent_budgets(&self, tenant: usize) -> impl Iterator<Item = Budget> {
        let spent = self.scenario.lineage(tenant).filter(|head| self.budget_left(*head) == Some(0));
        spent.filter_map(|head| self.scenario.tenants[head].budget)
    }

    pub(crate) fn wait_reason(&self, number: usize) -> &str {
        self.runs[number].slots.iter().find_map(|slot| self.waits.get(&slot.pod)).map_or("", String::as_str)
    }

    pub(crate) fn is_cordoned(&self, node: usize) -> bool {
        self.raw.nodes[node]["spec"]["unschedulable"] == true
    }

    pub(crate) fn next_event(&self) -> Option<u32> {
        let mut times = Vec::from_iter(self.wake);
        let (reservations, windows) = (&self.scenario.reservations, &self.scenario.windows);
        let made = reservations.iter().map(|it| it.made).chain(windows.iter().map(|it| it.made));
        times.extend(made.filter(|made| Some(*made) > self.last_step));
        for tenant in 0..self.scenario.tenants.len() {
            if let (Some(left @ 1..), held @ 1..) = (self.budget_left(tenant), self.held_by_family(tenant)) {
                times.push(self.now() + left.div_ceil(held));
            }
        }
        for run in &self.runs {
            times.extend(run.deadline());
            if !run.has_arrived {
                times.push(run.workload.arrives);
            }
            if let Some(milestone) = run.next_milestone().filter(|_| run.is_running()) {
                times.push(self.now() + milestone.saturating_sub(run.worked));
            }
            for slot in &run.slots {
                if let Phase::Absent(Some(at)) | Phase::Terminating { until: at, .. } = slot.phase {
                    times.push(at);
                }
            }
        }
        times.into_iter().min()
    }

    /// Moves the clock on, and lets the owners and then the queue and the scheduler act.
    pub(crate) fn step(&mut self, to: u32, queue: &mut impl Queue) -> Changes {
        let passed = to - std::mem::replace(&mut self.raw.now, to);
        for tenant in 0..self.used.len() {
            self.used[tenant] += self.held_by_family(tenant) * passed;
            self.raw.hours_used.insert(format!("t{tenant}"), f64::from(self.used[tenant]) / f64::from(CARD * 3600));
        }
        let mut freed = Vec::new();
        for number in 0..self.runs.len() {
            let running = |run: &Run| {
                Vec::from_iter(
                    run.slots.iter().filter(|slot| matches!(slot.phase, Phase::Running(_))).filter_map(Slot::node),
                )
            };
            let before = running(&self.runs[number]);
            self.progress(number, passed);
            if running(&self.runs[number]) != before {
                freed.extend(before);
            }
            self.make_pods(number);
        }
        let present = |name: &Value| {
            let mut slots = self.runs.iter().flat_map(|run| &run.slots);
            slots.any(|slot| *name == *slot.pod && !matches!(slot.phase, Phase::Absent(_)))
        };
        self.raw.pods.retain(|pod| present(&pod["metadata"]["name"]) || pod["status"]["phase"] == "Failed");
        dra::follow_pods(&mut self.raw);
        let active = self.runs.iter().enumerate().filter(|(_, run)| run.is_active());
        self.raw.owners = active.filter_map(|(number, run)| raw::owner(&format!("w{number}"), run.workload)).collect();

        let requests = if self.last_step.replace(to) == Some(to) { Vec::new() } else { self.add_dates(queue) };
        let guaranteed_before = (0..self.runs.len()).filter(|&it| self.runs[it].is_labelled_guaranteed).collect();

        let before = (self.raw.pods.clone(), self.raw.claims.clone(), self.raw.nodes.clone());
        let answer = queue.pass(&mut self.raw);
        let changes = Changes { freed, requests, guaranteed_before, ..self.follow_queue(&answer) };
        // The queue's watches would show it every change at once.
        let is_the_same = (&self.raw.pods, &self.raw.claims, &self.raw.nodes) == (&before.0, &before.1, &before.2);
        self.wake = if is_the_same { answer.wake } else { Some(to) };
        self.waits = answer.waits;
        for number in 0..self.runs.len() {
            plan_next_stage(&mut self.runs[number], to);
            if self.runs[number].slots.iter().any(|slot| slot.node().is_some()) {
                self.runs[number].is_labelled_guaranteed =
                    self.runs[number].workload.is_queued() && !self.is_borrowed(number);
            }
        }
        changes
    }

    /// Makes the windows of this second, and then asks for its reservations.
    fn add_dates(&mut self, queue: &mut impl Queue) -> Vec<(usize, bool)> {
        let (now, mut requests) = (self.now(), Vec::new());
        for (number, window) in self.scenario.windows.iter().enumerate().filter(|(_, it)| it.made == now) {
            self.calendar.windows.push(window);
            self.raw.calendar.push(raw::window(number, window));
        }
        for (number, reservation) in self.scenario.reservations.iter().enumerate().filter(|(_, it)| it.made == now) {
            let object = raw::reservation(number, reservation);
            let is_accepted = queue.accepts(&self.raw, &object);
            if is_accepted {
                self.calendar.reservations.push((number, reservation));
                self.raw.calendar.push(object);
            }
            requests.push((number, is_accepted));
        }
        requests
    }

    fn progress(&mut self, number: usize, passed: u32) {
        let (now, run) = (self.raw.now, &mut self.runs[number]);
        let workload = run.workload;
        if !run.has_arrived && workload.arrives <= now {
            run.has_arrived = true;
            let slot = |stage| Slot {
                stage,
                phase: Phase::Absent((stage == 0).then_some(now)),
                pod: String::new(),
                started: 0,
            };
            run.slots = workload.pod_stages().map(slot).collect();
        } else if run.deadline().is_some_and(|deadline| deadline <= now) {
            run.slots.clear();
        } else if run.is_running() {
            run.worked += passed;
            if workload.runs_for.is_some_and(|seconds| run.worked >= seconds) {
                run.slots.clear();
            } else if !run.has_failed && workload.fails_after.is_some_and(|seconds| run.worked >= seconds) {
                run.has_failed = true;
                run.slots[0].phase = Phase::Absent(Some(now + workload.delay));
                for pod in self.raw.pods.iter_mut().filter(|pod| pod["metadata"]["name"] == *run.slots[0].pod) {
                    pod["status"] = json!({"phase": "Failed"});
                }
            }
        }
        for slot in &mut run.slots {
            if matches!(slot.phase, Phase::Terminating { until, .. } if until <= now) {
                slot.phase = Phase::Absent((slot.stage == 0).then_some(now + workload.delay));
            }
        }
        let has_lost_a_pod =
            run.slots.iter().any(|slot| matches!(slot.phase, Phase::Absent(_)) && !slot.pod.is_empty());
        if workload.owner == Owner::None && has_lost_a_pod {
            run.slots.clear();
        }
    }

    fn make_pods(&mut self, number: usize) {
        let (now, run) = (self.raw.now, &mut self.runs[number]);
        for slot in run.slots.iter_mut().filter(|slot| matches!(slot.phase, Phase::Absent(Some(at)) if at <= now)) {
            self.pods_made += 1;
            slot.pod = format!("w{number}-{}", self.pods_made);
            slot.phase = Phase::Gated;
            self.raw.pods.push(raw::pod(&slot.pod, &format!("w{number}"), run.workload, slot.stage, now));
            run.is_moving = false;
        }
    }

    fn follow_queue(&mut self, answer: &Answer) -> Changes {
        let mut changes = Changes::default();
        let mut unbound = Vec::new();
        for (number, run) in self.runs.iter_mut().enumerate() {
            for (place, slot) in run.slots.iter_mut().enumerate() {
                let Some(pod) = self.raw.pods.iter().find(|pod| pod["metadata"]["name"] == *slot.pod) else { continue };
                let node = pod["spec"]["nodeName"].as_str().and_then(|name| name[1..].parse().ok());
                match slot.phase {
                    Phase::Absent(_) | Phase::Terminating { .. } => {}
                    _ if pod["metadata"]["deletionTimestamp"].is_string() => {
                        slot.phase = Phase::Terminating { node, until: self.raw.now + GRACE_SECONDS };
                        let reason = answer.evictions.get(&slot.pod).cloned().unwrap_or_default();
                        run.is_moving = reason == "Maintenance";
                        changes.evictions.push(Eviction { run: number, node, reason });
                    }
                    Phase::Gated | Phase::Unbound if let Some(node) = node => {
                        (slot.phase, slot.started) = (Phase::Running(node), self.raw.now);
                        changes.starts.push((number, node));
                    }
                    Phase::Gated | Phase::Unbound if pod["spec"]["schedulingGates"][0].is_null() => {
                        slot.phase = Phase::Unbound;
                        unbound.push((number, place));
                    }
                    _ => {}
                }
            }
        }
        // The scheduler takes the higher priority first, and pods without GPUs have none.
        unbound.sort_by_key(|&(number, _)| !self.runs[number].workload.is_queued());
        for (number, place) in unbound {
            if let Some(node) = self.schedule(number, place) {
                changes.starts.push((number, node));
            }
        }
        changes
    }

    /// The scheduler leaves room for the pods that are nominated to a node.
    fn unpromised_on(&self, node: usize) -> Option<Amount> {
        let mut free = self.free_on(node)?;
        for run in &self.runs {
            for slot in run.slots.iter().filter(|slot| slot.phase == Phase::Gated) {
                let pod = self.raw.pods.iter().find(|pod| pod["metadata"]["name"] == *slot.pod)?;
                if pod["status"]["nominatedNodeName"] == format!("n{node}") {
                    free = free.less(run.workload.request(slot.stage))?;
                }
            }
        }
        Some(free)
    }

    /// Binds a pod that has a claim, or that the queue has not tied to a node.
    fn schedule(&mut self, number: usize, place: usize) -> Option<usize> {
        let (workload, slot) = (self.runs[number].workload, &self.runs[number].slots[place]);
        let position = self.raw.pods.iter().position(|pod| pod["metadata"]["name"] == *slot.pod)?;
        let pod = &self.raw.pods[position];
        let fits = |node: &usize| {
            let name = format!("n{node}");
            pod["spec"]["nodeSelector"]["kubernetes.io/hostname"].as_str().is_none_or(|pin| pin == name)
                && !self.is_cordoned(*node)
                && dra::cards_for(&self.raw, pod, &name).is_some()
                && self.scenario.may_use(workload, self.scenario.nodes[*node].pool)
                && self.unpromised_on(*node).and_then(|free| free.less(workload.request(slot.stage))).is_some()
        };
        let node = (0..self.scenario.nodes.len()).find(fits);
        let unschedulable = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        self.raw.pods[position]["status"]["conditions"] = unschedulable;
        let node = node?;
        dra::allocate(&mut self.raw, position, &format!("n{node}"));
        let pod = &mut self.raw.pods[position];
        pod["spec"]["nodeName"] = json!(format!("n{node}"));
        pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "resourceClaimStatuses": pod["status"]["resourceClaimStatuses"]});
        let slot = &mut self.runs[number].slots[place];
        (slot.phase, slot.started) = (Phase::Running(node), self.raw.now);
        Some(node)
    }
}

fn plan_next_stage(run: &mut Run, now: u32) {
    let Some(stage) = run.slots.iter().find(|slot| !matches!(slot.phase, Phase::Running(_))).map(|slot| slot.stage)
    else {
        return;
    };
    for slot in run.slots.iter_mut().filter(|slot| slot.stage == stage && slot.phase == Phase::Absent(None)) {
        slot.phase = Phase::Absent(Some(now + run.workload.delay));
    }
}

//! Runs the planner forward from a snapshot, with no new work arriving.

use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::EvictionReason;
use sublet_cluster::{Node, Pin, Pod, PodState, Snapshot, Start, Time};
use sublet_workload::HOSTNAME;

use super::fates::{Fates, Outcome};
use crate::calendar::turning_points;
use crate::ledger::Ledger;
use crate::pass::{Assumption, plan_with};
use crate::plan::{Cordon, Order, Plan};

/// All steps of one run look at about so many pods and nodes together.
const WORK_A_RUN: usize = 200_000;
const STEPS: [usize; 2] = [24, 200];
/// What happens within so many seconds is one step, even at the beginning.
const SHORTEST_STEP: u32 = 5;

/// How long a pod runs, in milliseconds. `None` stands for ever.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Span {
    /// This is from its next start.
    pub(super) whole: Option<u64>,
    /// This is from now, if it runs.
    pub(super) rest: Option<u64>,
}

struct Entry {
    pod: Arc<Pod>,
    whole: Option<u64>,
    /// A pod that waits has this only by its Job's deadline.
    ends: Option<Time>,
    is_made_again: bool,
}

pub(super) struct Forward {
    /// Its pods are in `entries` between two passes.
    cluster: Arc<Snapshot>,
    entries: Vec<Option<Entry>>,
    by_uid: HashMap<String, usize>,
    /// This has each node's name.
    by_hostname: HashMap<String, String>,
    ledger: Ledger,
    began: Time,
    now: Time,
    assumption: Assumption,
    /// Each start is taken to be so many seconds late.
    delay: u32,
}

impl Forward {
    /// `spans` has one for each pod.
    pub(super) fn new(snapshot: &Snapshot, ledger: &Ledger, now: Time, spans: &[Span]) -> Self {
        let hostname = |node: &Arc<Node>| Some((node.labels.get(HOSTNAME)?.to_owned(), node.name.clone()));
        let by_hostname = snapshot.nodes.iter().filter_map(hostname).collect();
        let mut entries = Vec::with_capacity(spans.len());
        for (pod, span) in snapshot.pods.iter().zip(spans) {
            let mut pod = pod.clone();
            let runs = matches!(pod.state, PodState::Released(_) | PodState::Bound(_));
            // The queue would time such a pod out, since no kubelet starts it here.
            if runs && pod.released.is_some() && !(matches!(pod.state, PodState::Bound(_)) && has_started(&pod)) {
                let pin = if let PodState::Released(pin) = &pod.state { pin.clone() } else { None };
                get_going(&by_hostname, Arc::make_mut(&mut pod), pin.as_ref());
            }
            let own_end = pod.ends.or(span.rest.filter(|_| runs).map(|rest| later(now, rest)));
            let grace = if runs { pod.grace_seconds } else { 0 };
            let deadline = snapshot.listers.job_of(&pod).and_then(|job| job.deadline).map(|it| it.after(grace));
            let ends = own_end.into_iter().chain(deadline).min();
            entries.push(Some(Entry {
                pod,
                whole: span.whole,
                ends: ends.map(|end| end.max(now.after(1))),
                is_made_again: false,
            }));
        }
        Self {
            cluster: Arc::new(Snapshot { pods: Vec::new(), departures: Vec::new(), ..snapshot.clone() }),
            by_uid: snapshot.pods.iter().map(|pod| pod.uid.clone()).zip(0..).collect(),
            entries,
            by_hostname,
            ledger: ledger.clone(),
            began: now,
            now,
            assumption: Assumption::Likely,
            delay: 0,
        }
    }

    /// Nothing is lent, no work passes other work, and each start waits for a reclaim of so many seconds.
    pub(super) fn at_the_worst(self, delay: u32) -> Self {
        Self { assumption: Assumption::Worst, delay, ..self }
    }

    /// Returns what becomes of each of the pods with these UIDs.
    pub(super) fn run(mut self, uids: &[&str]) -> Vec<Outcome> {
        let steps = (WORK_A_RUN / (self.entries.len() + self.cluster.nodes.len()).max(1)).clamp(STEPS[0], STEPS[1]);
        let (mut fates, calendar) = (Fates::new(uids), turning_points(&self.cluster));
        let has_allowances =
            self.cluster.tenants.values().any(|it| it.gpus.max_per_user.is_some() || it.gpus.hours_per_month.is_some());
        for _ in 0..steps {
            Arc::make_mut(&mut self.cluster).pods = self.entries.iter().flatten().map(|it| it.pod.clone()).collect();
            let cluster = self.cluster.clone();
            let plan = plan_with(&cluster, &self.ledger, self.now, usize::MAX, self.assumption);
            fates.note_starts(&plan, self.now.after(self.delay));
            if fates.are_all_known() {
                break;
            }
            if has_allowances {
                fates.note_allowances(&plan);
            }
            self.carry_out(&plan);
            let mut next = self.next_time(&plan, &calendar, steps).filter(|_| !fates.is_at_a_standstill());
            if next.is_none() && self.assumption != Assumption::Worst {
                if !fates.is_at_a_standstill() {
                    fates.note_standstill(&plan_with(&cluster, &self.ledger, self.now, usize::MAX, Assumption::AsItIs));
                }
                // This tells the work that waits for endless work from the work that could never start.
                next = self.end_all();
                if next.is_none() {
                    fates.note_hopeless(&plan);
                }
            }
            let Some(next) = next else { break };
            let held: Vec<_> =
                plan.usage.iter().map(|(&tenant, usage)| (tenant.to_owned(), usage.held.as_f64())).collect();
            let cordons = plan.cordons;
            self.ledger = plan.ledger;
            drop(cluster);
            for uid in self.advance(next, &held, &cordons) {
                fates.note_expiry(&uid);
            }
        }
        fates.into_outcomes()
    }

    /// Has all queued work that runs end in a moment. Returns that moment, if there is any such work.
    fn end_all(&mut self) -> Option<Time> {
        let mut end = None;
        for entry in self.entries.iter_mut().flatten().filter(|it| it.pod.is_queued() && !it.pod.waits()) {
            end = Some(self.now.after(1));
            (entry.ends, entry.is_made_again) = (end, false);
        }
        end
    }

    fn carry_out(&mut self, plan: &Plan) {
        let (now, start) = (self.now, self.now.after(self.delay));
        for order in &plan.orders {
            for (member, pod) in order.pods().enumerate() {
                let Some(entry) = self.by_uid.get(&pod.uid).and_then(|&it| self.entries[it].as_mut()) else { continue };
                let pod = Arc::make_mut(&mut entry.pod);
                match order {
                    Order::Release { pin, terms, replacement, .. } => {
                        (pod.released, pod.terms, pod.is_replacement) = (Some(start), terms.clone(), *replacement);
                        get_going(&self.by_hostname, pod, pin.as_ref());
                        let deadline = entry.ends.map(|deadline| deadline.after(pod.grace_seconds));
                        entry.ends = entry.whole.map(|whole| later(start, whole)).into_iter().chain(deadline).min();
                    }
                    Order::Evict { pods, force: false, .. } if is_held(&self.cluster, pods) => {}
                    Order::Evict { pods, cause, .. } => {
                        // It keeps its place, and so is back before all that waits.
                        pod.turn = (*cause == EvictionReason::Maintenance).then_some(pod.turn.unwrap_or(pod.created));
                        let end = now.after(pods[member].1.max(1));
                        entry.is_made_again =
                            pod.owner.is_some() && !cause.costs_a_retry() && entry.ends.is_none_or(|own| end < own);
                        entry.ends = Some(entry.ends.map_or(end, |own| own.min(end)));
                        (pod.ends, pod.grace_seconds) = (entry.ends, pods[member].1);
                    }
                    Order::Record { terms, .. } => pod.terms = Some(terms.clone()),
                    Order::Abandon { mark, .. } => pod.abandoned = Some(*mark),
                    Order::KeepTurn { turn, .. } => pod.turn = Some(*turn),
                    Order::Nominate { node, .. } => pod.nominated_node.clone_from(node),
                    Order::Claim { .. }
                    | Order::Mark { .. }
                    | Order::ShortenGrace { .. }
                    | Order::DeclareLost { .. } => {}
                }
            }
        }
    }

    /// The steps grow with the time that has passed, so that a bounded number reaches days ahead. All that happens
    /// within one is taken to happen with the last of it.
    fn next_time(&self, plan: &Plan, calendar: &[Time], steps: usize) -> Option<Time> {
        let step = later(self.now, self.now.since(self.began) * 10 / steps as u64).max(self.now.after(SHORTEST_STEP));
        // The nodes take work again as soon as that is written.
        if plan.cordons.iter().any(|cordon| !cordon.is_on) {
            return Some(later(self.now, 1));
        }
        let has_given_up = plan.orders.iter().any(|order| matches!(order, Order::Abandon { .. }));
        let ends = self.entries.iter().flatten().filter_map(|entry| entry.ends);
        let dues = plan.ledger.evictions.iter().map(|eviction| eviction.due);
        let others = plan.wake.map(|wake| wake.max(step)).into_iter().chain(has_given_up.then(|| self.now.after(1)));
        let (mut last_within, mut first_beyond) = (None, None::<Time>);
        for time in ends.chain(dues).chain(others).filter(|time| self.now < *time) {
            if time < step {
                last_within = last_within.max(Some(time));
            } else if first_beyond.is_none_or(|first| time < first) {
                first_beyond = Some(time);
            }
        }
        // A reservation must not come and go within one step.
        calendar.iter().copied().filter(|time| self.now < *time).chain(last_within.or(first_beyond)).min()
    }

    /// `held` has each tenant's GPUs meanwhile. Returns the UIDs of the pods that have ended without a start.
    fn advance(&mut self, next: Time, held: &[(String, f64)], cordons: &[Cordon]) -> Vec<String> {
        let cluster = Arc::make_mut(&mut self.cluster);
        cluster.spend_hours(held, self.now..next);
        for Cordon { node: name, is_on } in cordons {
            if let Some(node) = cluster.nodes.iter_mut().find(|node| node.name == *name).map(Arc::make_mut) {
                // A node that is down during its window is taken to come back.
                (node.is_cordoned, node.has_our_cordon, node.schedulable) = (*is_on, *is_on, !is_on);
                node.is_down &= is_on;
            }
        }

        self.now = next;
        let (mut freed_claims, mut expired) = (Vec::new(), Vec::new());
        for (position, slot) in self.entries.iter_mut().enumerate() {
            let Some(Entry { pod, whole, is_made_again, .. }) =
                slot.take_if(|it| it.ends.is_some_and(|end| end <= next))
            else {
                continue;
            };
            if pod.waits() {
                expired.push(pod.uid.clone());
            }
            let own = pod.own_claim.iter().map(|claim| claim.name.as_str());
            let named = pod.resource_claims.iter().filter_map(|claim| claim.claim());
            freed_claims.extend(own.chain(named).map(|name| (pod.namespace.clone(), name.to_owned())));
            if is_made_again && pod.is_queued() {
                let pod = pod.made_again(next);
                self.by_uid.insert(pod.uid.clone(), position);
                *slot = Some(Entry { pod: Arc::new(pod), whole, ends: None, is_made_again: false });
            }
        }
        cluster.listers.resource_claims.remove(&freed_claims);
        expired
    }
}

fn later(time: Time, milliseconds: u64) -> Time {
    Time(time.0.saturating_add_unsigned(milliseconds.max(1)))
}

fn is_held(cluster: &Snapshot, pods: &[(&Pod, u32)]) -> bool {
    pods.iter().any(|(pod, _)| cluster.listers.is_held_by_a_budget(pod))
}

fn has_started(pod: &Pod) -> bool {
    matches!(pod.start, Start::Started { .. })
}

fn get_going(by_hostname: &HashMap<String, String>, pod: &mut Pod, pin: Option<&Pin>) {
    let named = |hostname: &String| by_hostname.get(hostname).cloned();
    let node = match pin {
        Some(Pin::Name(node) | Pin::Claim(node) | Pin::Movable { node, .. }) => Some(node.clone()),
        Some(Pin::Hostname(hostname)) => named(hostname),
        Some(Pin::AnyOf(hostnames)) => hostnames.first().and_then(named),
        None => None,
    };
    if !matches!(pod.state, PodState::Bound(_)) {
        pod.state = node.map_or(PodState::Released(None), PodState::Bound);
    }
    (pod.start, pod.is_unschedulable, pod.nominated_node) = (Start::Started { crashed_at: None }, false, None);
}

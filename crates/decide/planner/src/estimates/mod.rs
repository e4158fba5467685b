//! When waiting work is expected to start, by running the planner forward.
//!
//! Several runs draw each workload's run time from those of like work, and give the likely range. One more assumes the
//! worst: all work runs to its limit, nothing is lent, and nothing passes. Work that is guaranteed a start there has a
//! latest one, since `head_of_line` lets later arrivals pass only where they end in time or can be evicted.

mod fates;
mod forward;
mod run_times;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::{Basis, Estimate, StartEstimate, WaitReason, WorkloadEstimate};
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, Pod, PodId, Snapshot, Time};
use sublet_workload::Membership;

use self::fates::{Allowance, Outcome};
use self::forward::{Forward, Span};
use self::run_times::Predictor;
pub use self::run_times::RunTimes;
use crate::ledger::Ledger;
use crate::pass::plan;

/// So many runs give the likely range. A large cluster gets fewer.
const RUNS: [usize; 2] = [5, 3];
const LARGE_CLUSTER_PODS: usize = 10_000;
/// Those runs know of no later arrivals, and are few. So the range is widened by these factors.
const WIDENING: [f64; 2] = [0.5, 2.0];
/// The scheduler and the queue take this long for a start, beyond any reclaim.
const START_SECONDS: u32 = 15;
const OUT_OF_HOURS: &str = "its tenant's GPU-hours for the month run out before its turn";

/// The workloads at the head of each tenant's line, each by its first pod.
pub fn estimate_waiting<'a>(
    snapshot: &'a Arc<Snapshot>,
    ledger: &Ledger,
    run_times: &RunTimes,
    now: Time,
) -> Vec<(&'a Pod, WorkloadEstimate)> {
    let mut heads = Vec::new();
    for line in plan(snapshot, ledger, now, usize::MAX).waiting.into_values() {
        let mut gangs = BTreeSet::new();
        let pods = line.into_iter().map(|(pod, _)| pod).zip(1..);
        let firsts = pods.filter(|(pod, _)| pod.membership.is_none() || gangs.insert(pod.backoff_key()));
        heads.extend(firsts.take(StartEstimate::MAX_WORKLOADS));
    }
    let uids: Vec<_> = heads.iter().map(|(pod, _)| pod.uid.as_str()).collect();
    let all = heads.iter().zip(estimate(snapshot, ledger, run_times, now, &uids));
    all.map(|(&(pod, place), estimate)| (pod, WorkloadEstimate { uid: pod.uid.clone(), place, estimate })).collect()
}

/// The same for a gang of so many pods like this one, if it were made now.
pub fn estimate_new(
    snapshot: &Snapshot,
    ledger: &Ledger,
    run_times: &RunTimes,
    now: Time,
    (pod, count): (&Pod, u32),
) -> Estimate {
    let (mut with_it, size) = (snapshot.clone(), u64::from(count));
    let gang = Membership { gang: "Job/to come".into(), size, role_size: size, ..Membership::default() };
    let names: Vec<_> = (0..count.max(1)).map(|member| format!("to come {member}")).collect();
    for name in &names {
        let (name, uid, membership) = (name.clone(), name.clone(), (count > 1).then(|| gang.clone()));
        with_it.pods.push(Arc::new(Pod { name, uid, created: now, turn: None, membership, ..pod.clone() }));
    }
    with_it.pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    estimate(&Arc::new(with_it), ledger, run_times, now, &[&names[0]]).pop().unwrap_or_default()
}

/// Returns one for each of the waiting pods with these UIDs.
pub fn estimate(
    snapshot: &Arc<Snapshot>,
    ledger: &Ledger,
    run_times: &RunTimes,
    now: Time,
    uids: &[&str],
) -> Vec<Estimate> {
    if uids.is_empty() {
        return Vec::new();
    }
    let state = ClusterState::new(snapshot, now);
    let runs = if snapshot.pods.len() < LARGE_CLUSTER_PODS { RUNS[0] } else { RUNS[1] };
    let (mut predictor, mut likely, mut last_spans) = (Predictor::new(run_times), Vec::<Vec<_>>::new(), Vec::new());
    for run in 0..runs {
        let part = (run as f64 + 0.5) / runs as f64;
        let spans = Vec::from_iter(snapshot.pods_with_ids().map(|it| likely_span(&state, &mut predictor, it, part)));
        // Where there is nothing to draw from, all runs are the same.
        let known = likely.last().filter(|_| spans == last_spans).cloned();
        likely.push(known.unwrap_or_else(|| Forward::new(snapshot, ledger, now, &spans).run(uids)));
        last_spans = spans;
    }
    let spans = Vec::from_iter(snapshot.pods_with_ids().map(|(id, _)| longest_span(&state, id)));
    let worst = Forward::new(snapshot, ledger, now, &spans).at_the_worst(longest_reclaim(&state)).run(uids);
    let best = soonest(&state, ledger, uids);
    let accounts =
        HashMap::<_, _>::from_iter(snapshot.pods_with_ids().map(|(id, pod)| (&*pod.uid, state.account_of(id))));
    let of_one = |(position, worst): (usize, &Outcome)| {
        let account = accounts.get(uids[position]).copied().flatten();
        let latest = account.and_then(|account| latest_start(&state, account, worst));
        let floor = if let Some(&Outcome::Starts { at, .. }) = best.get(position) { at } else { now };
        summarise(now, floor, &Vec::from_iter(likely.iter().map(|run| &run[position])), latest)
    };
    worst.iter().enumerate().map(of_one).collect()
}

/// The start of the worst run, unless work that is still to come could delay that too.
fn latest_start(state: &ClusterState, account: AccountId, worst: &Outcome) -> Option<Time> {
    let &Outcome::Starts { at, borrows: false, after } = worst else { return None };
    // Nothing but the cap is held for work that waits for that, so colleagues may take the guarantee meanwhile.
    (after != Some(Allowance::PersonsCap) && !may_run_out_of_hours(state, account, at)).then_some(at)
}

/// Whether a budget of the account's could be spent at a time, if its tenant held all that it may until then.
fn may_run_out_of_hours(state: &ClusterState, account: AccountId, at: Time) -> bool {
    let mut since = state.now;
    while since.next_month() <= at {
        since = since.next_month();
    }
    state.accounts.specs(account).any(|(id, spec)| {
        let Some(hours) = spec.gpus.hours_per_month else { return false };
        let used = state.snapshot.hours_used.get(&state.accounts[id].tenant).filter(|_| since == state.now);
        let all: f64 = state.nodes.pools.iter().map(|pool| pool.capacity.as_f64()).sum();
        let most = spec.gpus.limit.map_or(all, |limit| all.min(limit.into()));
        used.unwrap_or(&0.0) + most * at.since(since) as f64 / 3_600_000.0 >= hours
    })
}

/// What the dates allow if all jobs end at once. It is empty where no date can matter.
fn soonest(state: &ClusterState, ledger: &Ledger, uids: &[&str]) -> Vec<Outcome> {
    let snapshot = &state.snapshot;
    if snapshot.calendar.is_empty() && state.accounts.iter().all(|(_, account)| account.spent.is_none()) {
        return Vec::new();
    }
    let span = |(id, _)| Some(0).filter(|_| state.demand(id).uses_gpus() && !state.is_a_replica(id));
    let spans = Vec::from_iter(snapshot.pods_with_ids().map(span).map(|it| Span { whole: it, rest: it }));
    Forward::new(snapshot, ledger, state.now, &spans).run(uids)
}

/// A gang's pods draw alike. Each workload goes through all quantiles over the runs, and the same ones each time.
fn likely_span<'a>(
    state: &ClusterState,
    predictor: &mut Predictor<'a>,
    (id, pod): (PodId, &'a Pod),
    part: f64,
) -> Span {
    let limit = state.time_limit(id);
    if !state.demand(id).uses_gpus() && limit.is_none() || state.is_a_replica(id) {
        return Span::default();
    }
    let hash = BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(pod.membership.as_ref().map_or(&pod.uid, |it| &it.gang));
    let quantile = ((hash >> 32) as f64 / (1_u64 << 32) as f64 + part).fract().min(0.99);
    let age = pod.released.or((!pod.waits()).then_some(pod.created)).map_or(0, |start| state.now.since(start));
    let mut milliseconds =
        |age: u64| Some((predictor.seconds(pod, limit, age as f64 / 1000.0, quantile)? * 1000.0) as u64);
    Span { whole: milliseconds(0), rest: milliseconds(age).map(|total| total.saturating_sub(age)) }
}

fn longest_span(state: &ClusterState, id: PodId) -> Span {
    let whole = state.time_limit(id).map(|limit| (u64::from(limit) + u64::from(state.grace_seconds(id))) * 1000);
    Span { whole, rest: state.gone_by(id).map(|gone| gone.since(state.now)) }
}

/// The seconds for which borrowers, even those that are still to come, can delay guaranteed work.
fn longest_reclaim(state: &ClusterState) -> u32 {
    let snapshot = &state.snapshot;
    let min_run = state.nodes.pools.iter().map(|pool| pool.policy.min_run()).max().unwrap_or(0);
    let has_budgets = snapshot.listers.has_disruption_budgets();
    let budgets = if has_budgets { snapshot.settings.queue.disruption_budget_wait() } else { 0 };
    [min_run, budgets, snapshot.longest_grace_period()].into_iter().fold(START_SECONDS, u32::saturating_add)
}

/// No start is possible before `floor`.
fn summarise(now: Time, floor: Time, likely: &[&Outcome], latest: Option<Time>) -> Estimate {
    let mut starts = Vec::new();
    for outcome in likely {
        if let Outcome::Starts { at, borrows, .. } = outcome {
            starts.push((*at, *borrows));
        }
    }
    starts.sort_unstable();
    let median = starts.get(likely.len() / 2).copied();
    let widened =
        |(at, _): &(Time, bool), factor: f64| Time(now.0.saturating_add((at.since(now) as f64 * factor) as i64));
    let earliest = starts.first().map(|first| widened(first, WIDENING[0]));
    let (basis, (start, borrows), latest) = match (latest, median) {
        (Some(at), _) => (Basis::Limits, median.filter(|(start, _)| *start <= at).unwrap_or((at, false)), Some(at)),
        (_, Some(median)) => {
            let last = starts.last().filter(|_| starts.len() == likely.len());
            (Basis::Likely, median, last.map(|last| widened(last, WIDENING[1]).after(START_SECONDS)))
        }
        (_, None) => return Estimate::unknown(why_unknown(likely)),
    };
    let needs_new_hours =
        |it: &&Outcome| matches!(it, Outcome::Starts { at, after: Some(Allowance::Hours), .. } if *at <= start);
    let reason = if likely.iter().any(needs_new_hours) { OUT_OF_HOURS } else { "" };
    let earliest = earliest.unwrap_or(now).max(floor).min(start);
    let whole_second = |time: Time, slack: i64| Time(time.0.saturating_add(slack) / 1000 * 1000).into();
    Estimate {
        basis,
        start: Some(whole_second(start, 500)),
        earliest: Some(whole_second(earliest, 500)),
        // This is a bound, so it is rounded up.
        latest: latest.map(|time| whole_second(time, 999)),
        borrows,
        reason: reason.into(),
    }
}

/// It names nothing of another tenant's.
fn why_unknown(likely: &[&Outcome]) -> String {
    use WaitReason as Wait;

    let outcome = likely.iter().find(|outcome| !matches!(outcome, Outcome::Starts { .. } | Outcome::TooFar));
    match outcome {
        None | Some(Outcome::Starts { .. } | Outcome::TooFar) => "too much has to happen before it".into(),
        Some(Outcome::Expires) => "its Job's activeDeadlineSeconds will be over before its turn".into(),
        Some(Outcome::OutOfHours) => OUT_OF_HOURS.into(),
        Some(Outcome::Never(reason)) => {
            format!("by its turn it could not start even if all other work had ended [{}]", reason.code())
        }
        Some(Outcome::Waits(reason)) => match **reason {
            Wait::BudgetSpent { .. } => OUT_OF_HOURS.into(),
            Wait::NodesAsked { .. } => "it waits for new nodes".into(),
            Wait::Layout | Wait::Repartitioning => "it waits for a node to change its MIG layout".into(),
            _ if reason.is_for_other_work() => {
                "work that is in its way has no time limit, and no like work has finished to tell its run time".into()
            }
            _ => format!("no work's end lets it start [{}]", reason.code()),
        },
    }
}

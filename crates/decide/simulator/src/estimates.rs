//! How good the start estimates are: each is made as its job arrives, and is held against the start that follows.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sublet_api::{Basis, Estimate};
use sublet_cluster::Time;

use crate::replay::{Event, Log, Overload, replay_with_estimates};
use crate::{Job, Scenario, percent, rounded};

/// The baseline is the mean of so many of the tenant's last waits.
const RECENT_WAITS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Accuracy {
    /// So many jobs that had to wait were given an estimate.
    pub jobs: usize,
    pub unknown: usize,
    pub median_wait_seconds: Option<f64>,
    /// This and the next are over the jobs whose estimate was not unknown.
    pub median_error_seconds: Option<f64>,
    /// The error of "the mean of the tenant's recent waits".
    pub baseline_median_error_seconds: Option<f64>,
    /// The start lay between the earliest and the latest stated.
    pub in_range_percent: Option<f64>,
    /// So many were told a latest start.
    pub promised: usize,
    /// So many of those started later, though nothing that outranks them arrived meanwhile.
    pub late: usize,
    /// So many more did after such an arrival.
    pub outranked: usize,
}

/// Gives each job that has none a limit of its run time, times a random factor from 1 to `most`.
pub fn invent_limits(jobs: &mut [Job], most: f64, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for job in jobs {
        let seconds = job.duration as f64 / 1000.0 * (1.0 + rng.f64() * (most - 1.0));
        job.limit.get_or_insert((seconds.ceil() as u32).max(1));
    }
}

/// `log` is that of Sublet's policy. It takes up to `most` of the jobs that waited there, evenly over the trace.
pub fn judge_estimates(scenario: &Scenario, log: &Log, most: usize) -> Result<Accuracy, Overload> {
    let mut starts = BTreeMap::new();
    for &(time, job, _) in log.0.iter().filter(|(.., event)| *event == Event::Starts) {
        starts.entry(job).or_insert(time);
    }
    starts.retain(|&job, start| scenario.jobs[job].submitted < start.0);
    let chosen: BTreeSet<_> = starts.keys().copied().step_by(starts.len().div_ceil(most.max(1)).max(1)).collect();
    let estimates = replay_with_estimates(scenario, &chosen)?;

    let mut accuracy = Accuracy { jobs: estimates.len(), ..Accuracy::default() };
    let (mut waits, mut errors, mut baseline, mut in_range) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for (number, estimate) in &estimates {
        let (job, start) = (&scenario.jobs[*number], starts[number]);
        let wait = start.since(Time(job.submitted)) as f64;
        waits.push(wait);
        let Some(expected) = estimate.start else {
            accuracy.unknown += 1;
            continue;
        };
        errors.push(Time::from(expected).0.abs_diff(start.0) as f64);
        baseline.push((mean_of_recent_waits(scenario, &starts, job) - wait).abs());
        in_range += usize::from(is_in_range(estimate, start));
        if estimate.basis == Basis::Limits {
            accuracy.promised += 1;
            if estimate.latest.is_some_and(|latest| Time::from(latest) < start) {
                *(if is_outranked(scenario, job, start) { &mut accuracy.outranked } else { &mut accuracy.late }) += 1;
            }
        }
    }
    accuracy.in_range_percent = percent(in_range as f64, errors.len() as f64);
    [accuracy.median_wait_seconds, accuracy.median_error_seconds, accuracy.baseline_median_error_seconds] =
        [waits, errors, baseline].map(median_seconds);
    Ok(accuracy)
}

fn is_in_range(estimate: &Estimate, start: Time) -> bool {
    estimate.earliest.is_none_or(|earliest| Time::from(earliest) <= start.after(1))
        && estimate.latest.is_none_or(|latest| start <= Time::from(latest))
}

/// It counts the jobs that had to wait, as this one does, and had started when it arrived.
fn mean_of_recent_waits(scenario: &Scenario, starts: &BTreeMap<usize, Time>, job: &Job) -> f64 {
    let mut recent = Vec::new();
    for (&number, &start) in starts {
        let other = &scenario.jobs[number];
        if other.tenant == job.tenant && start.0 <= job.submitted {
            recent.push((start, start.since(Time(other.submitted)) as f64));
        }
    }
    recent.sort_by_key(|(start, _)| *start);
    let last = &recent[recent.len().saturating_sub(RECENT_WAITS)..];
    last.iter().map(|(_, wait)| wait).sum::<f64>() / last.len().max(1) as f64
}

/// A colleague's job of the same class may go first too, by their lower use.
fn is_outranked(scenario: &Scenario, job: &Job, start: Time) -> bool {
    scenario.jobs.iter().any(|other| {
        other.tenant == job.tenant
            && (job.submitted..start.0).contains(&other.submitted)
            && (other.class < job.class || other.class == job.class && other.user != job.user)
    })
}

fn median_seconds(mut milliseconds: Vec<f64>) -> Option<f64> {
    milliseconds.sort_by(f64::total_cmp);
    milliseconds.get(milliseconds.len() / 2).map(|median| rounded(median / 1000.0, 1))
}

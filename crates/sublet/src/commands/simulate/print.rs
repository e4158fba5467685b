//! The simulator's reports, as tables.

use anyhow::Result;
use sublet_simulator::openb::Allocation;
use sublet_simulator::{Accuracy, Outcome, Scenario, TenantOutcome};

use crate::output;

pub(super) fn policies(scenario: &Scenario, outcomes: &[Outcome; 4]) -> Result<()> {
    let (jobs, nodes, gpus) = (scenario.jobs.len(), scenario.nodes.len(), scenario.gpus());
    output::line(format!("Jobs: {jobs}. Nodes: {nodes}. GPUs: {gpus}."))?;
    output::line("")?;
    let summary = |outcome: &Outcome| {
        [
            outcome.policy.title().into(),
            format!("{:.1}%", outcome.use_percent),
            time(outcome.waits.mean_wait_seconds),
            time(outcome.waits.p95_wait_seconds),
            format!("{:.3}", outcome.fairness),
            outcome.waits.evictions.to_string(),
            format!("{} ({}%)", outcome.lost_gpu_hours, outcome.lost_percent),
            outcome.waits.never_ran.to_string(),
        ]
    };
    let head = ["POLICY", "USE", "MEAN WAIT", "P95 WAIT", "FAIRNESS", "EVICTIONS", "LOST GPU-HOURS", "NEVER RAN"];
    output::table(head, outcomes.iter().map(summary))?;

    output::line("\nEach tenant's mean wait, and how much of its fair share it got:")?;
    let cell = |tenant: &TenantOutcome| {
        let never =
            if tenant.waits.never_ran > 0 { format!(", {} never ran", tenant.waits.never_ran) } else { String::new() };
        format!("{}, {:.0}%{never}", time(tenant.waits.mean_wait_seconds), tenant.fair_share_percent)
    };
    let rows = outcomes[0].tenants.iter().enumerate().map(|(row, tenant)| {
        let [sublet, quotas, first_come, own] = outcomes.each_ref().map(|outcome| cell(&outcome.tenants[row]));
        let excess = match tenant.excess_wait_seconds {
            Some(seconds) if seconds < 0.0 => format!("-{}", time(Some(-seconds))),
            seconds => time(seconds),
        };
        let (guaranteed, jobs) = (tenant.guaranteed.to_string(), tenant.waits.jobs.to_string());
        [tenant.name.clone(), guaranteed, jobs, sublet, quotas, first_come, own, excess]
    });
    let head = ["TENANT", "GUARANTEED", "JOBS", "SUBLET", "STATIC QUOTAS", "FIRST COME", "OWN CLUSTER", "EXCESS WAIT"];
    output::table(head, rows)?;
    output::line("\nThe excess wait is Sublet's over the own cluster's, for the jobs that could run there.")
}

pub(super) fn accuracy(accuracy: &Accuracy) -> Result<()> {
    let Accuracy { jobs, unknown, promised, late, outranked, .. } = accuracy;
    let [wait, error, baseline] =
        [accuracy.median_wait_seconds, accuracy.median_error_seconds, accuracy.baseline_median_error_seconds].map(time);
    let in_range = accuracy.in_range_percent.map_or("-".into(), |percent| format!("{percent:.0}%"));
    output::line(format!(
        "\nStart estimates for {jobs} jobs that waited, with a median wait of {wait}. Unknown: {unknown}.\n\
         Median error: {error}. By the mean of recent waits: {baseline}. Starts in the stated range: {in_range}.\n\
         Latest starts stated: {promised}. Missed: {late}, and {outranked} more after work that outranks them arrived."
    ))
}

/// Sublet's score and best fit, for the requests as they are and then for whole cards.
pub(super) fn packing(found: &[Allocation; 4]) -> Result<()> {
    let titles = [
        ("as in the trace", "Sublet"),
        ("as in the trace", "best fit"),
        ("whole cards", "Sublet"),
        ("whole cards", "best fit"),
    ];
    let rows = titles.iter().zip(found).map(|((requests, score), found)| {
        let [at_100, at_130] =
            [found.allocation_percent_at_100, found.allocation_percent].map(|part| format!("{part:.2}%"));
        [requests.to_string(), score.to_string(), at_100, at_130]
    });
    output::table(["REQUESTS", "SCORE", "ALLOCATED AT 100%", "AT 130%"], rows)?;
    output::line(
        "\nThe trace's fractions need a DRA driver that shares cards by memory. The device plugin gives whole cards.",
    )
}

fn time(seconds: Option<f64>) -> String {
    match seconds {
        None => "-".into(),
        Some(seconds @ ..120.0) => format!("{seconds:.0} s"),
        Some(seconds @ ..7200.0) => format!("{:.0} min", seconds / 60.0),
        Some(seconds) => format!("{:.1} h", seconds / 3600.0),
    }
}

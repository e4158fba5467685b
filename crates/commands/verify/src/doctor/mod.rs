//! The quick look, which changes nothing. `snapshot` reads the cluster, and the checks judge what it found.

mod add_ons;
mod agents;
mod calendar;
mod hardware;
mod installation;
mod objects;
mod platform;
mod snapshot;

use kube::Client;
use serde::Serialize;

use self::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It may be meant, or cannot be told for sure.
    Warning,
    Error,
    /// What the check needs could not be read, or does not exist.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// Every warning and error has one.
    pub fix: Option<String>,
}

/// A check's findings, or why it cannot run.
type Verdict = Result<Vec<Finding>, String>;
type Check = fn(&Snapshot) -> Verdict;

const CHECKS: [(&str, Check); 22] = [
    ("versions", installation::versions),
    ("platform", platform::limits),
    ("leader", installation::leader),
    ("progress", installation::progress),
    ("webhook", installation::webhook),
    ("certificates", installation::certificates),
    ("objects", objects::readable),
    ("deleted-tenants", objects::deleted_tenants),
    ("in-doubt", objects::in_doubt),
    ("cni", add_ons::cni),
    ("gpu-labels", hardware::labels),
    ("device-plugin", add_ons::device_plugin),
    ("agents", agents::reports),
    ("cards", agents::cards),
    ("memory-caps", agents::memory_caps),
    ("mig-on-demand", hardware::mig_on_demand),
    ("guarantees", hardware::guarantees),
    ("reservations", calendar::reservations),
    ("maintenance", calendar::maintenance),
    ("mixed-pools", hardware::mixed_pools),
    ("autoscaling", hardware::autoscaling),
    ("rival-queues", add_ons::rival_queues),
];

/// At least one finding for each check.
pub async fn examine(client: &Client) -> Vec<Finding> {
    let snapshot = Snapshot::take(client).await;
    let run = |(check, run): (&'static str, Check)| {
        let findings = run(&snapshot).unwrap_or_else(|reason| vec![finding(Status::Skipped, reason, None)]);
        findings.into_iter().map(move |finding| Finding { check, ..finding })
    };
    CHECKS.into_iter().flat_map(run).collect()
}

fn finding(status: Status, detail: impl Into<String>, fix: Option<String>) -> Finding {
    Finding { check: "", status, detail: detail.into(), fix }
}

fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    finding(Status::Warning, detail, Some(fix.into()))
}

fn error(detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    finding(Status::Error, detail, Some(fix.into()))
}

/// The problems, or else that all is well.
fn or_well(problems: impl IntoIterator<Item = Finding>, detail: impl Into<String>) -> Verdict {
    let problems: Vec<_> = problems.into_iter().collect();
    Ok(if problems.is_empty() { vec![finding(Status::Ok, detail, None)] } else { problems })
}

/// The first few, since there may be thousands.
fn some_of(names: &[impl AsRef<str>]) -> String {
    let first = names.iter().take(4).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > 4 { format!("{first} and {} more", names.len() - 4) } else { first }
}

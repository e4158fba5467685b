//! Reservations and maintenance windows, by what the queue has said of them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use sublet_api::names::annotation::CORDONED;
use sublet_api::{GpuReservationStatus, MaintenanceWindowStatus, TenantStatus};
use sublet_workload::text;

use super::{Snapshot, Verdict, or_well, some_of, warning};

fn message<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a str> {
    conditions.iter().find(|it| it.type_ == kind && it.status == status).map(|it| it.message.as_str())
}

pub(super) fn reservations(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let mut problems = Vec::new();
    for reservation in snapshot.reservations.as_ref()? {
        let (name, Some(status)) = (reservation.name_any(), &reservation.status) else { continue };
        if let Some(why) = message(&status.conditions, TenantStatus::READY, "False") {
            problems.push(warning(format!("reservation {name} is refused: {why}"), "change it, or delete it"));
        }
        if let Some(why) = message(&status.conditions, GpuReservationStatus::SHORT, "True") {
            let fix = "add nodes, move what is in its way, or make it smaller";
            problems.push(warning(format!("reservation {name} is short: {why}"), fix));
        }
    }
    or_well(problems, "no reservation is refused or short")
}

pub(super) fn maintenance(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let (mut problems, mut are_all_over) = (Vec::new(), true);
    for window in snapshot.windows.as_ref()? {
        let (name, period) = (window.name_any(), window.spec.period().unwrap_or_default());
        let conditions = window.status.as_ref().map_or(&[][..], |status| &status.conditions);
        are_all_over &= period.end <= snapshot.now;
        if let Some(why) = message(conditions, TenantStatus::READY, "False") {
            problems.push(warning(format!("window {name} does nothing: {why}"), "change it, or delete it"));
        }
        let busy = message(conditions, MaintenanceWindowStatus::DRAINED, "False");
        if let Some(why) = busy.filter(|_| period.contains(&snapshot.now)) {
            let fix = "see status.busyNodes for what keeps each node";
            problems.push(warning(format!("window {name} has begun, and {why}"), fix));
        }
    }
    let cordoned = snapshot.nodes.as_ref()?.iter().filter(|node| node["metadata"]["annotations"][CORDONED] == "true");
    let cordoned = Vec::from_iter(cordoned.map(|node| text(&node["metadata"]["name"])));
    if are_all_over && !cordoned.is_empty() {
        let detail = format!("no window is left, and the queue's cordon is still on {}", some_of(&cordoned));
        problems.push(warning(detail, "start sublet serve, which lifts it, or read its log"));
    }
    or_well(problems, "no window is invalid, or has begun with busy nodes")
}

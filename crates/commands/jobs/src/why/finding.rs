//! What a pod or a Job is doing, in words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_api::fleet::{self, DispatchReason, Placement};
use sublet_api::{EvictionReason, Notice};
use sublet_cluster::Start;
use sublet_workload::{items, text};

use super::devices::Devices;
use super::has_ended;
use super::reason::Reason;
use crate::ExpectedStart;
use crate::ending::{Ending, ending};
use crate::ownership::Work;
use crate::warnings::Warnings;

/// Pods that are in the same state for the same reason.
#[derive(Serialize)]
pub struct Finding {
    pub(super) pods: Vec<String>,
    pub waits: bool,
    pub(crate) reason: Reason,
    pub(crate) message: String,
    help: Option<String>,
    /// Of the first of them, among the tenant's waiting pods.
    pub place: Option<usize>,
    /// Of the first of them too.
    #[serde(flatten)]
    pub(crate) start: ExpectedStart,
    /// The member cluster that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cluster: Option<String>,
    /// An earlier pod of the same work was evicted within the last hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) evicted: Option<Evicted>,
    #[serde(flatten)]
    devices: Devices,
}

/// It leaves out the Event's message, which names the tenant that reclaimed.
#[derive(Serialize)]
pub(super) struct Evicted {
    pub(super) reason: EvictionReason,
    pub(super) at: Timestamp,
}

/// `line` is the UIDs of its tenant's waiting pods.
pub(crate) fn explain_pod(pod: &Value, line: &[String], warnings: &Warnings) -> Finding {
    let (metadata, status, node) = (&pod["metadata"], &pod["status"], text(&pod["spec"]["nodeName"]));
    let place = line.iter().position(|uid| metadata["uid"] == **uid).map(|index| index + 1);
    let condition = |kind| items(&status["conditions"]).iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null);
    let finding = |waits, reason: Reason, message: String, help: Option<&str>| {
        let (pods, help) = (vec![text(&metadata["name"]).into()], help.map(String::from));
        Finding {
            pods,
            waits,
            reason,
            message,
            help,
            place,
            start: ExpectedStart::default(),
            cluster: Placement::of(pod).and_then(|mut it| it.clusters.pop()),
            evicted: None,
            devices: Devices::of(pod),
        }
    };
    let stuck = items(&status["containerStatuses"])
        .iter()
        .find_map(|container| container["state"]["waiting"]["reason"].as_str());
    match text(&status["phase"]) {
        _ if place.is_some() => match Notice::read(text(&status["message"])) {
            Some(notice) => {
                finding(true, Reason::Reported(notice.code.into()), notice.message.into(), Some(notice.help))
            }
            None => {
                let help = "try again in a second; if this lasts, ask an admin whether Sublet runs";
                finding(true, Reason::Unseen, "the queue has not said why yet".into(), Some(help))
            }
        },
        "Failed" if let Some(reason) = status["reason"].as_str() => {
            let message = format!("it has failed ({reason}: {})", text(&status["message"]).trim_end_matches('.'));
            finding(false, Reason::Reported("Failed".into()), message, None)
        }
        phase @ ("Succeeded" | "Failed") => {
            finding(false, Reason::Reported(phase.into()), format!("it has {}", phase.to_lowercase()), None)
        }
        _ if metadata["deletionTimestamp"].is_string() => finding(
            false,
            Reason::Terminating,
            "it is being stopped".into(),
            Some("if it was evicted, kubectl events says by whom and why"),
        ),
        _ if let Some(words) = obstacle(pod, warnings) => {
            let message = format!("its node cannot start it: {}", words.trim_end_matches('.'));
            finding(true, Reason::CannotStart, message, Some(EvictionReason::CannotStart.help()))
        }
        "Running" => finding(false, Reason::Running, "it runs".into(), None),
        _ if !node.is_empty() => {
            let detail = stuck.map(|reason| format!(" ({reason})")).unwrap_or_default();
            finding(
                false,
                Reason::Bound { container_waits: stuck.is_some() },
                format!("it has a node, which is starting it{detail}"),
                None,
            )
        }
        _ if pod["spec"]["schedulerName"] == fleet::SCHEDULER => match Notice::read(text(&status["message"])) {
            Some(notice) => {
                finding(true, Reason::Reported(notice.code.into()), notice.message.into(), Some(notice.help))
            }
            None if status["reason"].is_string() => {
                let is_ready = condition("Ready")["status"] == "True";
                finding(
                    !is_ready,
                    Reason::Reported(text(&status["reason"]).into()),
                    text(&status["message"]).into(),
                    None,
                )
            }
            None => finding(true, Reason::Unseen, "it is on its way to a member cluster".into(), None),
        },
        _ => {
            let said = condition("PodScheduled")["message"].as_str().filter(|said| Notice::read(said).is_none());
            let message =
                format!("Sublet does not hold it back, and the scheduler says: {}", said.unwrap_or("nothing yet"));
            finding(
                true,
                Reason::Unscheduled { scheduler_has_tried: said.is_some() },
                message.trim_end_matches('.').into(),
                None,
            )
        }
    }
}

/// What keeps the kubelet from starting a pod, in its words. It tells of a volume only in an Event.
fn obstacle(pod: &Value, warnings: &Warnings) -> Option<String> {
    match Start::of(pod) {
        Start::Stuck { words, .. } => Some(words.into()),
        Start::Pending if pod["spec"]["nodeName"].is_string() => {
            let reasons = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"];
            let warning = warnings.last(pod, |warning| reasons.contains(&warning.reason.as_str()))?;
            Some(format!("{}: {}", warning.reason, warning.message))
        }
        _ => None,
    }
}

/// What its pods do not say: that an owner has ended or is suspended, or why it lacks pods.
pub(crate) fn explain_owner(work: &Work, warnings: &Warnings) -> Option<Finding> {
    let (owner, has_no_pods) = (work.owner.as_ref().unwrap_or(&Value::Null), work.pods.iter().all(has_ended));
    let spec = &owner["spec"];
    if let Some(ending) = ending(owner, &work.pods, warnings) {
        let (code, message) = match ending {
            Ending::Succeeded => ("Complete", "it has ended".into()),
            Ending::Failed { .. } => ("Failed", format!("it {ending}")),
        };
        return has_no_pods.then(|| of_an_owner(false, Reason::Reported(code.into()), &message, None));
    }
    for (suspend, field) in
        [(&spec["suspend"], "spec.suspend"), (&spec["runPolicy"]["suspend"], "spec.runPolicy.suspend")]
    {
        if *suspend == true {
            return Some(of_an_owner(
                true,
                Reason::Suspended,
                "it is suspended",
                Some(&format!("set {field} to false")),
            ));
        }
    }
    // Under exclusive placement, JobSet itself refuses the other pods for as long as the first one waits.
    let is_its_own = |message: &str| message.contains("vpod.kb.io") && !has_no_pods;
    if let Some(refusal) = warnings.refusal(work).filter(|refusal| !is_its_own(&refusal.message)) {
        let message = format!("its pods are refused: {}", refusal.message.trim_end_matches('.'));
        return Some(of_an_owner(true, Reason::FailedCreate, &message, None));
    }
    if !has_no_pods || work.owner.is_none() {
        None
    } else if spec["schedule"].is_string() {
        Some(of_an_owner(false, Reason::Scheduled, "it waits for the time of its next run", None))
    } else if spec["replicas"] == 0 {
        Some(of_an_owner(false, Reason::NoPods, "it is scaled to 0", None))
    } else {
        Some(of_an_owner(true, Reason::NoPods, "its controller has yet to make its next pod", None))
    }
}

/// By the hub's word, for a Job or a Deployment of the fleet's.
pub(crate) fn explain_dispatch(original: &Value) -> Finding {
    let said = items(&original["status"]["conditions"]).iter().find(|it| it["type"] == fleet::DISPATCHED);
    let Some(said) = said else {
        let help = "try again in a second; if this lasts, ask an admin whether Sublet's fleet role runs";
        return of_an_owner(true, Reason::Unseen, "it has not been sent to a member cluster yet", Some(help));
    };
    let message = text(&said["message"]);
    let Ok(reason) = DispatchReason::deserialize(&said["reason"]) else {
        return of_an_owner(true, Reason::Reported(text(&said["reason"]).into()), message, None);
    };
    let (waits, help) = match reason {
        DispatchReason::Running
        | DispatchReason::Finished
        | DispatchReason::ClusterLeft
        | DispatchReason::CopyDeleted => (false, None),
        DispatchReason::NoCluster | DispatchReason::Unreachable => {
            (true, Some("sublet fleet status shows how its clusters are"))
        }
        _ => (true, None),
    };
    of_an_owner(waits, Reason::Dispatch(reason), message, help)
}

fn of_an_owner(waits: bool, reason: Reason, message: &str, help: Option<&str>) -> Finding {
    Finding {
        pods: Vec::new(),
        waits,
        reason,
        message: message.into(),
        help: help.map(String::from),
        place: None,
        start: ExpectedStart::default(),
        cluster: None,
        evicted: None,
        devices: Devices::default(),
    }
}

/// Those that wait come first.
pub(super) fn group(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| finding.place);
    let mut groups = BTreeMap::new();
    for finding in findings {
        let (key, pods) =
            ((finding.reason.to_string(), finding.message.clone(), finding.devices.clone()), finding.pods.clone());
        groups.entry(key).and_modify(|group: &mut Finding| group.pods.extend(pods)).or_insert(finding);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (!group.waits, group.place));
    groups
}

impl Finding {
    pub fn in_words(&self, asked: &str, line_length: usize) -> String {
        let subject = match &self.pods[..] {
            [] => asked.into(),
            [pod] => format!("Pod {pod}"),
            [pod, others @ ..] => format!("Pod {pod}, like {} more", others.len()),
        };
        let cluster = self.cluster.as_ref().map(|cluster| format!(", in cluster {cluster}")).unwrap_or_default();
        let [served_by, memory_cap] = self.devices.in_words();
        let lines = [
            Some(format!("{subject}{cluster}: {} [{}].", self.message, self.reason)),
            self.evicted.as_ref().map(|Evicted { reason, at }| {
                format!("  An earlier pod was evicted at {at:.0} ({}); against that, {}.", reason.code(), reason.help())
            }),
            served_by,
            memory_cap,
            self.place.map(|place| format!("  Place in its tenant's line: {place} of {line_length}.")),
            self.start.in_words().map(|words| format!("  {words}")),
            self.help.as_ref().map(|help| format!("  To help: {help}.")),
        ];
        lines.into_iter().flatten().map(|line| line.replace(char::is_control, " ")).collect::<Vec<_>>().join("\n")
    }
}

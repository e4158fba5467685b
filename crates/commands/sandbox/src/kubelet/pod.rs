//! The life of one simulated pod.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sublet_gpu::Quantity;
use sublet_workload::{ContainerKind, Resources, Template, text};
use tokio::time::Instant;

/// How long the pod stays pending once it is bound, as if it pulled its image. Default: no time.
const START_IN: &str = "sandbox.sublet.dev/start-in";
/// How long the pod runs, such as `30s`. Without it, the pod runs until it is deleted.
const RUN_FOR: &str = "sandbox.sublet.dev/run-for";
/// What it then exits with. Default: 0.
const EXIT_CODE: &str = "sandbox.sublet.dev/exit-code";
/// How long it takes to stop when deleted, up to its grace period. Default: no time.
const STOP_IN: &str = "sandbox.sublet.dev/stop-in";
/// What it exits with when it is stopped. Default: `TERMINATED`.
const STOP_CODE: &str = "sandbox.sublet.dev/stop-code";
/// The pod does not start while it has this. Its containers wait with this reason, such as `ImagePullBackOff`.
const STUCK: &str = "sandbox.sublet.dev/stuck";
/// That of a process that SIGTERM ended.
const TERMINATED: i32 = 143;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Pending,
    Stuck,
    Starting(Instant),
    Running(Instant),
    Stopping(Instant),
    /// It is stopping for its deadline, and fails whatever it exits with.
    Expiring(Instant),
    Ended,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    GetStuck,
    BeginToStart,
    Start,
    Reject { reason: String, message: String },
    BeginToStop,
    BeginToExpire,
    Exit(i32),
    Remove,
}

#[derive(Clone, PartialEq)]
pub(super) struct SimulatedPod {
    pub(super) uid: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) node: String,
    request: Resources,
    /// The name and the image of each container, and its kind.
    containers: Vec<(Value, ContainerKind)>,
    script: Result<Script, String>,
    /// Its `activeDeadlineSeconds`.
    deadline: Option<Duration>,
    stuck: Option<String>,
    has_ended: bool,
    /// Set once it is deleted.
    grace: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
struct Script {
    start_in: Duration,
    run_for: Option<Duration>,
    exit_code: i32,
    stop_in: Duration,
    stop_code: i32,
}

impl Script {
    fn of(pod: &Value) -> Result<Self, String> {
        let annotation = |key| pod["metadata"]["annotations"][key].as_str();
        let duration = |key| {
            let parse = |text: &str| Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
            let wrong = || format!("{key} must be a duration such as 30s or 5m");
            let year = Duration::from_secs(365 * 86_400);
            annotation(key).map(|text| parse(text).map(|time| time.min(year)).ok_or_else(wrong)).transpose()
        };
        let code = |key, default| {
            annotation(key).map_or(Ok(default), str::parse).map_err(|_| format!("{key} must be a number"))
        };
        let exit_code = code(EXIT_CODE, 0)?;
        let restarts = match text(&pod["spec"]["restartPolicy"]) {
            "Never" => false,
            "OnFailure" => exit_code != 0,
            _ => true,
        };
        let run_for = duration(RUN_FOR)?.filter(|_| !restarts);
        Ok(Self {
            start_in: duration(START_IN)?.unwrap_or_default(),
            run_for,
            exit_code,
            stop_in: duration(STOP_IN)?.unwrap_or_default(),
            stop_code: code(STOP_CODE, TERMINATED)?,
        })
    }
}

impl SimulatedPod {
    pub(super) fn new(pod: &Value) -> Self {
        let (metadata, template) = (&pod["metadata"], Template::of_pod(pod));
        let mut request = template.request();
        request.insert("pods".into(), Quantity::from_units(1));
        let containers = template.containers().map(|c| (json!({"name": c.name(), "image": c.value["image"]}), c.kind));
        Self {
            uid: text(&metadata["uid"]).into(),
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            node: text(&pod["spec"]["nodeName"]).into(),
            containers: containers.collect(),
            script: Script::of(pod),
            deadline: pod["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs),
            stuck: metadata["annotations"][STUCK].as_str().map(String::from),
            has_ended: matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"),
            grace: metadata["deletionGracePeriodSeconds"].as_u64().map(Duration::from_secs),
            request,
        }
    }

    /// What happens next, and when. Takes from `room` what the pod holds.
    pub(super) fn next_step(&self, phase: Phase, room: &mut Resources) -> Option<(Instant, Step)> {
        let now = Instant::now();
        let script = match (phase, &self.script) {
            (Phase::Removed, _) => return None,
            _ if self.has_ended || phase == Phase::Ended => return self.grace.map(|_| (now, Step::Remove)),
            (_, Err(message)) => {
                return Some((now, Step::Reject { reason: "InvalidAnnotation".into(), message: message.clone() }));
            }
            (_, Ok(script)) => script,
        };
        let left = |name: &String| room.get(name).copied().unwrap_or_default();
        if let (Phase::Pending, Some((name, asked))) =
            (phase, self.request.iter().find(|(name, asked)| **asked > left(name)))
        {
            let message = format!("Pod was rejected: it requests {asked} {name}, and the node has {} left", left(name));
            return Some((now, Step::Reject { reason: format!("OutOf{name}"), message }));
        }
        for (name, left) in room {
            *left = left.saturating_sub(self.request.get(name).copied().unwrap_or_default());
        }
        let deadline = self.deadline.filter(|deadline| script.run_for.is_none_or(|time| time > *deadline));
        let expiry = || {
            let message = "it has run for longer than its activeDeadlineSeconds".into();
            Step::Reject { reason: "DeadlineExceeded".into(), message }
        };
        match (phase, self.grace) {
            (Phase::Pending, None) if self.stuck.is_some() => Some((now, Step::GetStuck)),
            (Phase::Stuck, None) => self.stuck.is_none().then_some((now, Step::Start)),
            (Phase::Pending, None) if script.start_in.is_zero() => Some((now, Step::Start)),
            (Phase::Pending, None) => Some((now, Step::BeginToStart)),
            (Phase::Starting(since), None) => Some((since + script.start_in, Step::Start)),
            (Phase::Running(since), grace)
                if let Some(at) = deadline.map(|time| since + time)
                    && (grace.is_none() || at <= now) =>
            {
                Some((at, if script.stop_in.is_zero() { expiry() } else { Step::BeginToExpire }))
            }
            (Phase::Expiring(since), grace) => {
                Some((since + script.stop_in.min(grace.unwrap_or(Duration::MAX)), expiry()))
            }
            (Phase::Running(since), None) => Some((since + script.run_for?, Step::Exit(script.exit_code))),
            (Phase::Running(_), Some(_)) if script.stop_in.is_zero() => Some((now, Step::Exit(script.stop_code))),
            (Phase::Running(_), Some(_)) => Some((now, Step::BeginToStop)),
            (Phase::Stopping(since), Some(grace)) if script.stop_in > grace => {
                Some((since + grace, Step::Exit(TERMINATED)))
            }
            (Phase::Stopping(since), _) => Some((since + script.stop_in, Step::Exit(script.stop_code))),
            _ => Some((now, Step::Exit(TERMINATED))),
        }
    }

    /// Its phase after a step, and the status that says so.
    pub(super) fn after(&self, step: &Step) -> (Phase, Option<Value>) {
        match step {
            Step::GetStuck => {
                let mut status = self.status(None);
                for container in status["containerStatuses"].as_array_mut().into_iter().flatten() {
                    container["state"] =
                        json!({"waiting": {"reason": self.stuck, "message": format!("it has {STUCK}")}});
                    (container["ready"], container["started"]) = (json!(false), json!(false));
                }
                (status["phase"], status["conditions"]) = (json!("Pending"), conditions(false));
                (Phase::Stuck, Some(status))
            }
            Step::BeginToExpire => (Phase::Expiring(Instant::now()), None),
            Step::BeginToStart => {
                (Phase::Starting(Instant::now()), Some(json!({"startTime": now(), "conditions": conditions(false)})))
            }
            Step::Start => (Phase::Running(Instant::now()), Some(self.status(None))),
            Step::Reject { reason, message } => {
                (Phase::Ended, Some(json!({"phase": "Failed", "reason": reason, "message": message})))
            }
            Step::BeginToStop => (Phase::Stopping(Instant::now()), Some(json!({"conditions": conditions(false)}))),
            Step::Exit(code) => (Phase::Ended, Some(self.status(Some(*code)))),
            Step::Remove => (Phase::Removed, None),
        }
    }

    fn status(&self, exit_code: Option<i32>) -> Value {
        let statuses = |kinds: &[ContainerKind]| {
            let of_kinds = self.containers.iter().filter(|(_, kind)| kinds.contains(kind));
            let status = |(container, kind): &(Value, ContainerKind)| {
                let exit_code = if *kind == ContainerKind::Init { Some(0) } else { exit_code };
                let mut status = container.clone();
                status["state"] = match exit_code {
                    None => json!({"running": {"startedAt": now()}}),
                    Some(code) => {
                        let reason = if code == 0 { "Completed" } else { "Error" };
                        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now()}})
                    }
                };
                status["ready"] = json!(exit_code.is_none());
                // Tells the API server that this kubelet can resize a pod.
                status["resources"] = json!({});
                status["started"] = json!(exit_code.is_none());
                status
            };
            of_kinds.map(status).collect::<Value>()
        };
        let mut status = json!({
            "phase": match exit_code { None => "Running", Some(0) => "Succeeded", Some(_) => "Failed" },
            // A kubelet keeps these only while the phase stays the same.
            "reason": null,
            "message": null,
            "conditions": conditions(exit_code.is_none()),
            "initContainerStatuses": statuses(&[ContainerKind::Init, ContainerKind::Sidecar]),
            "containerStatuses": statuses(&[ContainerKind::App]),
        });
        if exit_code.is_none() {
            status["startTime"] = now();
        }
        status
    }
}

fn conditions(ready: bool) -> Value {
    let condition = |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()});
    json!([condition("Initialized", true), condition("ContainersReady", ready), condition("Ready", ready)])
}

fn now() -> Value {
    json!(format!("{:.0}", Timestamp::now()))
}

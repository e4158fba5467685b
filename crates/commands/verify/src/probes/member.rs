//! The one member of a throwaway tenant. The tenant, its namespace and the user have one name.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, LogParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use sublet_api::Notice;
use sublet_api::names::{NO_PREEMPTION, label};
use sublet_gpu::resource::GPU;
use sublet_runtime::{Raw, Target, dynamic_api, explain};
use sublet_workload::{items, text};
use tokio::time::{Instant, sleep};

/// Nodes that run no container: the sandbox's, KWOK's and Virtual Kubelet's.
pub(super) const SIMULATED: &str = "sandbox.sublet.dev/simulated";
pub(super) const PRETEND_TYPES: [&str; 2] = ["kwok", "virtual-kubelet"];

/// Long enough to pull the image.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(250);
/// A probe prints one line that starts with this.
pub(super) const SAYS: &str = "found:";

pub(super) struct Member {
    pub(super) name: String,
    pub(super) client: Client,
    image: String,
}

/// How far a probe got.
pub(super) enum Progress {
    /// The pod, and the words after `SAYS`.
    Said(Value, Vec<String>),
    /// Why the queue or the scheduler holds it back.
    Waits(String),
}

impl Member {
    pub(super) async fn connect(target: &Target, name: String, image: &str) -> Result<Self> {
        let client = target.connect_as(&name).await.context("verify needs an admin's rights, to act as a member")?;
        Ok(Self { client, name, image: image.into() })
    }

    pub(super) fn api<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Api<DynamicObject> {
        dynamic_api(&self.client, &ApiResource::erase::<K>(&()), namespace)
    }

    /// A small pod that meets `restricted`, keeps to real nodes, and ends by itself if it is forgotten.
    pub(super) fn pod(&self, name: &str, script: &str) -> Value {
        let real = json!([{"key": SIMULATED, "operator": "DoesNotExist"}, {"key": "type", "operator": "NotIn", "values": PRETEND_TYPES}]);
        json!({
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "restartPolicy": "Never",
                "priorityClassName": NO_PREEMPTION,
                "activeDeadlineSeconds": 900,
                "terminationGracePeriodSeconds": 1,
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": real}]}}},
                "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": "probe",
                    "image": self.image,
                    // Kubernetes expands `$` in a command, unless it is doubled.
                    "command": ["sh", "-c", format!("{}\nexec sleep 900", script.replace('$', "$$"))],
                    "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "64Mi"}},
                    "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                }],
            },
        })
    }

    pub(super) fn gpu_pod(&self, name: &str, script: &str) -> Value {
        let mut pod = self.pod(name, script);
        pod["metadata"]["labels"][label::CLASS] = json!("training");
        pod["spec"]["containers"][0]["resources"]["limits"][GPU] = json!(1);
        pod["spec"]["tolerations"] = json!([{"key": GPU, "operator": "Exists"}]);
        pod
    }

    /// In its own namespace. Returns the object as the API server made it.
    pub(super) async fn submit<K: Resource<DynamicType = ()>>(
        &self,
        mut object: Value,
        dry_run: bool,
    ) -> kube::Result<Value> {
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        let object = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
        self.api::<K>(&self.name).create(&PostParams { dry_run, field_manager: None }, &object).await.map(Raw::json)
    }

    pub(super) async fn start(&self, pod: Value) -> Result<Value, String> {
        self.submit::<Pod>(pod, false).await.map_err(|error| format!("a probe was refused: {}", explain(&error)))
    }

    /// Polls a pod until `is_done` gives something.
    pub(super) async fn watch<T>(
        &self,
        name: &str,
        mut is_done: impl AsyncFnMut(&Value) -> Option<T>,
    ) -> Result<T, String> {
        let (api, deadline) = (self.api::<Pod>(&self.name), Instant::now() + TIMEOUT);
        loop {
            let pod =
                api.get(name).await.map(Raw::json).map_err(|error| format!("a probe is lost: {}", explain(&error)))?;
            if let Some(found) = is_done(&pod).await {
                return Ok(found);
            }
            let (obstacle, is_final) = obstacle(&pod);
            if is_final || Instant::now() > deadline {
                return Err(format!("the probe {name} did not run: {obstacle}"));
            }
            sleep(POLL).await;
        }
    }

    /// Until the probe has said what it found, or it is known why it waits.
    pub(super) async fn follow(&self, name: &str) -> Result<Progress, String> {
        let (api, params) = (
            Api::<Pod>::namespaced(self.client.clone(), &self.name),
            LogParams { container: Some("probe".into()), ..Default::default() },
        );
        let progress = async |pod: &Value| {
            if let Some(notice) =
                Notice::read(text(&pod["status"]["message"])).filter(|_| pod["spec"]["schedulingGates"].is_array())
            {
                return Some(Progress::Waits(notice.message.into()));
            }
            if let Some(condition) = unscheduled(pod) {
                return Some(Progress::Waits(text(&condition["message"]).into()));
            }
            let log =
                if pod["status"]["phase"] == "Running" { api.logs(name, &params).await.ok()? } else { return None };
            let words = log.lines().find_map(|line| line.strip_prefix(SAYS))?.split_whitespace();
            Some(Progress::Said(pod.clone(), words.map(String::from).collect()))
        };
        self.watch(name, progress).await
    }

    pub(super) async fn run(&self, pod: Value) -> Result<(Value, Vec<String>), String> {
        match self.follow(text(&self.start(pod).await?["metadata"]["name"])).await? {
            Progress::Said(pod, words) => Ok((pod, words)),
            Progress::Waits(message) => Err(format!("a probe has to wait, and evicts nobody: {message}")),
        }
    }
}

fn unscheduled(pod: &Value) -> Option<&Value> {
    items(&pod["status"]["conditions"]).iter().find(|condition| condition["reason"] == "Unschedulable")
}

/// What a pod is at, and whether there is no use in waiting.
fn obstacle(pod: &Value) -> (String, bool) {
    let status = &pod["status"];
    let state = &status["containerStatuses"][0]["state"];
    let said = [&state["waiting"], &state["terminated"], status].map(|part| {
        let words = [&part["reason"], &part["message"]].map(text);
        words.join(" ").trim().to_owned()
    });
    let is_final = matches!(text(&status["phase"]), "Failed" | "Succeeded")
        || matches!(text(&state["waiting"]["reason"]), "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName");
    (said.into_iter().find(|words| !words.is_empty()).unwrap_or_else(|| "it said nothing in time".into()), is_final)
}

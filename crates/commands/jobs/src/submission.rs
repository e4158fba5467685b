//! From a few words to a Job. Pure.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;
use serde_json::{Value, json};
use sublet_api::names::{annotation, label};
use sublet_api::{PodSecurity, WorkloadClass, is_label_key, is_subdomain};
use sublet_gpu::{Need, Quantity, resource};

/// With a pod's index after it, this is still a host's name.
const LONGEST_NAME: usize = 52;
const KEEP_SECONDS: u32 = 7 * 24 * 3600;
/// torchrun's own default.
const PORT: u16 = 29500;
/// For a tenant whose pods may not be root.
const USER: u32 = 1000;
/// The label that the Job controller gives each pod.
pub(crate) const JOB_NAME: &str = "batch.kubernetes.io/job-name";

/// The flags of `sublet run`, and the body of the console's request.
#[derive(Args, Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Submission {
    /// The container image
    image: String,
    /// What to run in it [default: the image's own command]
    #[arg(last = true)]
    command: Vec<String>,
    /// The Job's name [default: the image's, and a random ending]
    #[arg(long)]
    name: Option<String>,
    /// real-time, training, batch-inference or interactive [default: the tenant's default class]
    #[arg(long)]
    class: Option<String>,
    /// GPUs for each pod [default: 1]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Pods that start together, with the variables that torchrun reads [default: 1]
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    /// The memory needed on each GPU, such as 20Gi; a small amount may get a slice of a card
    #[arg(long, value_name = "QUANTITY")]
    gpu_memory: Option<String>,
    /// Only these cards, such as H100 or A100,H100
    #[arg(long, value_name = "LIST")]
    gpu_model: Option<String>,
    /// CPUs for each pod
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<String>,
    /// Memory for each pod, which /dev/shm counts against
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,
    /// A variable; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A Secret's keys as variables, or with a path as files; may be repeated
    #[arg(long = "secret", value_name = "NAME[:PATH]")]
    secrets: Vec<String>,
    /// A PersistentVolumeClaim to mount; may be repeated
    #[arg(short, long = "volume", value_name = "CLAIM:PATH[:ro]")]
    volumes: Vec<String>,
    /// A label, such as one that usage is recorded by; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,
    /// Stop it after running this long, such as 90m or 2d; the wait in the queue does not count
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<String>,
    /// Higher goes first among your tenant's work of one class
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Wait for room in the tenant's guarantee, and never run on GPUs that can be reclaimed
    #[arg(long)]
    no_borrow: bool,
    /// Run it in one of the tenant's member clusters
    #[arg(long)]
    fleet: bool,
    /// Only in a member cluster with these labels, such as region=eu; implies --fleet
    #[arg(long, value_name = "SELECTOR")]
    cluster_selector: Option<String>,
    /// Start it again in another member cluster if its own stays unreachable; implies --fleet
    #[arg(long)]
    failover: bool,
}

impl Submission {
    /// The Job, and for several pods their Service. `random` ends a name that was not given.
    pub(crate) fn objects(&self, namespace: &str, security: PodSecurity, random: u32) -> Result<Vec<Value>> {
        let (name, nodes) = (self.name(random)?, self.nodes.unwrap_or(1));
        ensure!(nodes > 0, "nodes cannot be 0; ask for 1 or more");
        let (metadata, mut pod) = (self.metadata()?, self.pod(security)?);
        let mut spec = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": KEEP_SECONDS});
        // A drain or a lost node is not the program's failure.
        spec["podFailurePolicy"] =
            json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
        let mut variables = vec![variable("PET_NPROC_PER_NODE", &self.gpus.unwrap_or(1).max(1).to_string())];
        if nodes > 1 {
            (spec["completionMode"], spec["parallelism"], spec["completions"]) =
                (json!("Indexed"), json!(nodes), json!(nodes));
            pod["subdomain"] = json!(name);
            let index = json!({"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"});
            variables.extend([
                variable("PET_NNODES", &nodes.to_string()),
                json!({"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": index}}),
                variable("PET_MASTER_ADDR", &format!("{name}-0.{name}")),
                variable("PET_MASTER_PORT", &PORT.to_string()),
            ]);
        }
        // A user without an entry in the image's passwd has no home that can be written to.
        variables.extend((security == PodSecurity::Restricted).then(|| variable("HOME", "/tmp")));
        for pair in &self.env {
            let (key, value) =
                split(pair, '=').with_context(|| format!("the variable {pair:?} has no value; write NAME=VALUE"))?;
            variables.retain(|earlier| earlier["name"] != key);
            variables.push(variable(key, value));
        }
        pod["containers"][0]["env"] = json!(variables);
        spec["template"] = json!({"metadata": metadata, "spec": pod});

        let mut own = json!({"namespace": namespace, "name": name, "labels": metadata["labels"]});
        if self.fleet || self.failover || self.cluster_selector.is_some() {
            own["labels"][label::FLEET] = json!("true");
            own["annotations"] = json!({annotation::CLUSTER_SELECTOR: self.cluster_selector, annotation::FAILOVER: self.failover.then_some("true")});
        }
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": own, "spec": spec});
        // The first pod's name has to resolve before any of them is ready.
        let headless = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {JOB_NAME: name}});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": headless});
        Ok([job].into_iter().chain((nodes > 1).then_some(service)).map(without_empties).collect())
    }

    fn name(&self, random: u32) -> Result<String> {
        let is_a_name = |name: &str| {
            name.len() <= LONGEST_NAME
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && is_subdomain(name)
                && !name.contains('.')
        };
        if let Some(name) = &self.name {
            ensure!(
                is_a_name(name),
                "the name cannot be {name:?}; use up to {LONGEST_NAME} lower-case letters, digits and -, a letter first"
            );
            return Ok(name.clone());
        }
        let last = self
            .image
            .split('@')
            .next()
            .and_then(|image| image.rsplit('/').next()?.split(':').next())
            .unwrap_or_default();
        let made = |stem: &str| format!("{}-{:05x}", stem.replace(['.', '_'], "-"), random & 0xf_ffff);
        Ok(Some(made(last)).filter(|name| is_a_name(name)).unwrap_or_else(|| made("job")))
    }

    fn metadata(&self) -> Result<Value> {
        let mut labels = json!({});
        for pair in &self.labels {
            let found = split(pair, '=').filter(|(key, _)| is_label_key(key));
            let (key, value) =
                found.with_context(|| format!("the label cannot be {pair:?}; write one such as project=apollo"))?;
            labels[key] = json!(value);
        }
        if let Some(class) = &self.class {
            let known = WorkloadClass::ALL.map(WorkloadClass::name).join(", ");
            labels[label::CLASS] = json!(
                WorkloadClass::from_name(class)
                    .with_context(|| format!("there is no class {class:?}; use one of {known}"))?
            );
        }
        let annotations = json!({
            Need::MEMORY: self.gpu_memory,
            "sublet.dev/gpu-model": self.gpu_model,
            annotation::PRIORITY: self.priority.map(|priority| priority.to_string()),
            annotation::BORROW: self.no_borrow.then_some("false"),
        });
        Ok(json!({"labels": labels, "annotations": annotations}))
    }

    fn pod(&self, security: PodSecurity) -> Result<Value> {
        let is_an_image = !self.image.is_empty() && !self.image.contains(char::is_whitespace);
        ensure!(
            is_an_image,
            "the image cannot be {:?}; write one such as pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime",
            self.image
        );
        let amount = |what: &str, text: &Option<String>| {
            text.as_deref().map(str::parse::<Quantity>).transpose().context(what.to_owned())
        };
        let (cpu, memory) = (amount("cpu", &self.cpu)?, amount("memory", &self.memory)?);
        if let Some(tiny) = self.memory.as_ref().filter(|_| memory < Some(Quantity::from_mebibytes(1))) {
            bail!("the memory cannot be {tiny:?}, which is less than 1Mi; write a unit, as in 16Gi");
        }
        let gpus = Some(self.gpus.unwrap_or(1)).filter(|gpus| *gpus > 0);
        let Sources { volumes, mounts, variables } = self.sources()?;
        let mut pod = json!({
            "restartPolicy": "Never",
            // On the pod it counts from its start. On the Job it would count the wait too.
            "activeDeadlineSeconds": self.time_limit.as_deref().map(seconds).transpose()?,
            "volumes": volumes,
            "containers": [{
                "name": "main",
                "image": self.image,
                "command": self.command.iter().map(|word| verbatim(word)).collect::<Value>(),
                "envFrom": variables,
                "volumeMounts": mounts,
                "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory, resource::GPU: gpus}},
            }],
        });
        if security == PodSecurity::Restricted {
            let seccomp = json!({"type": "RuntimeDefault"});
            pod["securityContext"] =
                json!({"runAsNonRoot": true, "runAsUser": USER, "fsGroup": USER, "seccompProfile": seccomp});
            pod["containers"][0]["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        }
        Ok(pod)
    }

    fn sources(&self) -> Result<Sources> {
        let mut sources = Sources::default();
        // The runtime's own 64 MiB are too little for PyTorch's data loaders. This has as much as the pod may use.
        sources.mount("/dev/shm", false, "emptyDir", json!({"medium": "Memory"}));
        for secret in &self.secrets {
            let (name, path) =
                secret.split_once(':').map_or((secret.as_str(), None), |(name, path)| (name, Some(path)));
            let is_valid = is_subdomain(name) && path.is_none_or(|path| path.starts_with('/'));
            ensure!(is_valid, "the secret cannot be {secret:?}; write a Secret's name, or NAME:/path for files");
            match path {
                Some(path) => sources.mount(path, true, "secret", json!({"secretName": name})),
                None => sources.variables.push(json!({"secretRef": {"name": name}})),
            }
        }
        for volume in &self.volumes {
            let (place, is_read_only) =
                volume.strip_suffix(":ro").map_or((volume.as_str(), false), |place| (place, true));
            let found = split(place, ':')
                .filter(|(claim, path)| is_subdomain(claim) && path.starts_with('/') && !path.contains(':'));
            let (claim, path) = found.with_context(|| {
                format!("the volume cannot be {volume:?}; write a claim and a path, as in data:/data")
            })?;
            sources.mount(path, is_read_only, "persistentVolumeClaim", json!({"claimName": claim}));
        }
        Ok(sources)
    }
}

#[derive(Default)]
struct Sources {
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    variables: Vec<Value>,
}

impl Sources {
    /// A pod that lists one claim as two volumes never starts.
    fn mount(&mut self, path: &str, is_read_only: bool, kind: &str, source: Value) {
        let place = self.volumes.iter().position(|volume| volume[kind] == source).unwrap_or(self.volumes.len());
        let name = format!("volume-{place}");
        self.volumes.extend((place == self.volumes.len()).then(|| json!({"name": name, kind: source})));
        self.mounts.push(json!({"name": name, "mountPath": path, "readOnly": is_read_only.then_some(true)}));
    }
}

fn split(pair: &str, mark: char) -> Option<(&str, &str)> {
    pair.split_once(mark).filter(|(first, _)| !first.is_empty())
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": verbatim(value)})
}

/// The kubelet replaces `$(NAME)` and `$$` in commands and values.
fn verbatim(text: &str) -> String {
    text.replace('$', "$$")
}

fn seconds(text: &str) -> Result<i64> {
    let time = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok();
    let seconds = time.map(|time| time.as_secs()).filter(|seconds| (1..=i32::MAX.into()).contains(seconds));
    seconds.with_context(|| format!("the time limit cannot be {text:?}; write one such as 90m, 8h or 2d"))
}

/// So that `--dry-run` prints only what matters.
fn without_empties(value: Value) -> Value {
    let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, without_empties(value)))
            .filter(|(_, value)| !is_empty(value))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_empties).collect(),
        plain => plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(mut submission: Value) -> Result<Vec<Value>> {
        submission["image"] = submission.get("image").cloned().unwrap_or(json!("busybox"));
        serde_json::from_value::<Submission>(submission)?.objects("team", PodSecurity::Baseline, 0xabc)
    }

    #[test]
    fn any_image_gives_a_name() {
        for (image, name) in [
            ("nvcr.io:443/nvidia/py_torch:24.01@sha256:77", "py-torch-00abc"),
            ("7zip", "job-00abc"),
            ("Ünïcode", "job-00abc"),
            (&"x".repeat(60), "job-00abc"),
        ] {
            assert_eq!(objects(json!({"image": image})).unwrap()[0]["metadata"]["name"], name);
        }
    }

    #[test]
    fn a_claim_is_one_volume_and_the_users_variable_goes_before_ours() {
        let asked = json!({"volumes": ["d:/a", "d:/b:ro"], "env": ["PET_NPROC_PER_NODE=a=b"], "timeLimit": "1d 2h"});
        let pod = objects(asked).unwrap()[0]["spec"]["template"]["spec"].take();
        assert_eq!((pod["volumes"].as_array().unwrap().len(), &pod["activeDeadlineSeconds"]), (2, &json!(93_600)));
        assert_eq!(
            pod["containers"][0]["volumeMounts"][2],
            json!({"name": "volume-1", "mountPath": "/b", "readOnly": true})
        );
        assert_eq!(pod["containers"][0]["env"], json!([{"name": "PET_NPROC_PER_NODE", "value": "a=b"}]));
    }

    #[test]
    fn each_slip_is_named_with_its_fix() {
        for (slip, words) in [
            (json!({"image": "busybox sh"}), "the image cannot be"),
            (json!({"name": "My.Job"}), "lower-case letters"),
            (json!({"class": "train"}), "use one of real-time, training"),
            (json!({"nodes": 0}), "ask for 1 or more"),
            (json!({"env": ["TOKEN"]}), "write NAME=VALUE"),
            (json!({"labels": ["a b=c"]}), "project=apollo"),
            (json!({"volumes": ["./data:/data"]}), "data:/data"),
            (json!({"volumes": ["data:/data:rw"]}), "data:/data"),
            (json!({"secrets": ["token:relative"]}), "NAME:/path"),
            (json!({"timeLimit": "60"}), "such as 90m"),
            (json!({"timeLimit": "-1h"}), "such as 90m"),
            (json!({"memory": "lots"}), "memory: \"lots\" is not a quantity"),
            (json!({"memory": "16"}), "write a unit, as in 16Gi"),
            (json!({"gpu": 2}), "unknown field `gpu`"),
        ] {
            let error = format!("{:#}", objects(slip).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}

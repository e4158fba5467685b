//! What a Job or a Deployment looks like in a member. Pure. It changes raw objects, so unknown fields survive.

use serde_json::{Value, json};
use sublet_api::fleet::{STAMP, STAND_IN};
use sublet_api::names::{annotation, label};
use sublet_api::virtual_cluster::digest;
use sublet_workload::{FleetRequest, VirtualNode, stand_in};

use super::cached::{Copy, ORIGINAL};

/// The stamp of a Job that was made suspended, and has never been let run.
pub(super) const HELD: &str = "held";
/// That of one which was suspended again, to be moved.
pub(super) const RECALLED: &str = "recalled";

/// Of the finished indexes that a placement keeps, in bytes. An annotation has little room.
pub(crate) const LONGEST_INDEXES: usize = 32 << 10;

/// A label on the pods of a Job that has a `subdomain`.
const SUBDOMAIN: &str = "fleet.sublet.dev/subdomain";

/// The Job controller's, which each API server makes for itself.
const GENERATED: [&str; 4] =
    ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"];
const CHANGEABLE_IN_A_JOB: [&str; 5] =
    ["suspend", "parallelism", "completions", "activeDeadlineSeconds", "backoffLimit"];

pub(super) fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(all) = map.as_object_mut() {
        all.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// What a copy has that its original does not say.
#[derive(Default)]
pub(super) struct Setting {
    pub(super) node: VirtualNode,
    /// The UID that it is labelled with.
    pub(super) identity: String,
    /// Those of its service account. In the member, that account may be another's too.
    pub(super) pull_secrets: Vec<String>,
}

fn workload(original: &Value, setting: &Setting) -> Value {
    let (mut copy, metadata) = (original.clone(), &original["metadata"]);
    copy["metadata"] =
        json!({"name": metadata["name"], "labels": metadata["labels"], "annotations": metadata["annotations"]});
    copy["spec"]["template"] = stand_in::written(&original["spec"]["template"]);
    remove(&mut copy, &["status"]);
    remove(&mut copy["metadata"]["labels"], &[label::FLEET]);
    let of_the_hub = [
        annotation::PLACEMENT,
        annotation::REMINDED,
        "kubectl.kubernetes.io/last-applied-configuration",
        "deployment.kubernetes.io/revision",
    ];
    remove(&mut copy["metadata"]["annotations"], &[&of_the_hub[..], &FleetRequest::ANNOTATIONS].concat());
    copy["metadata"]["labels"][ORIGINAL] = json!(setting.identity);
    copy["spec"]["template"]["metadata"]["labels"][ORIGINAL] = json!(setting.identity);
    let pod = &mut copy["spec"]["template"]["spec"];
    if !setting.pull_secrets.is_empty() {
        pod["imagePullSecrets"] = setting.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    }
    setting.node.carry_over(pod);
    copy
}

/// It lasts as long as the original, whose own time to live ends both.
pub(super) fn held_job(original: &Value, setting: &Setting) -> Value {
    let mut copy = workload(original, setting);
    remove(&mut copy["spec"], &["managedBy", "ttlSecondsAfterFinished"]);
    if copy["spec"]["manualSelector"] != true {
        remove(&mut copy["spec"], &["selector"]);
        remove(&mut copy["metadata"]["labels"], &GENERATED);
        remove(&mut copy["spec"]["template"]["metadata"]["labels"], &GENERATED);
    }
    if let Some(subdomain) = original["spec"]["template"]["spec"].get("subdomain") {
        copy["spec"]["template"]["metadata"]["labels"][SUBDOMAIN] = subdomain.clone();
    }
    (copy["spec"]["suspend"], copy["metadata"]["annotations"][STAMP]) = (json!(true), json!(HELD));
    copy
}

pub(super) fn deployment(original: &Value, setting: &Setting, replicas: u64) -> Value {
    let mut copy = workload(original, setting);
    // It says which of the hub's stand-ins its up-to-date pods belong to.
    copy["metadata"]["annotations"][STAND_IN] = original["spec"]["template"]["metadata"]["labels"][STAND_IN].clone();
    copy["spec"]["replicas"] = json!(replicas);
    copy["metadata"]["annotations"][STAMP] = json!(digest(&copy.to_string()));
    copy
}

/// The pods of a gang find each other by this, under the name in their `subdomain`.
pub(super) fn service(job: &Value) -> Option<Value> {
    let (metadata, name) = (&job["metadata"], job["spec"]["template"]["spec"]["subdomain"].as_str()?);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"]});
    Some(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": {ORIGINAL: ""}, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {SUBDOMAIN: name}},
    }))
}

/// It fails if anyone has stamped the copy since, so a leader that was paused cannot undo what its successor did.
fn edit(copy: &Copy, changes: impl IntoIterator<Item = (String, Value)>) -> Value {
    let at = sublet_workload::pointer("/metadata/annotations", STAMP);
    let tests = [("/metadata/uid", &copy.stored.uid), (&at, &copy.stamp)];
    let tests = tests.map(|(path, value)| json!({"op": "test", "path": path, "value": value}));
    tests
        .into_iter()
        .chain(changes.into_iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value})))
        .collect()
}

fn stamping(stamp: &str) -> (String, Value) {
    (sublet_workload::pointer("/metadata/annotations", STAMP), json!(stamp))
}

/// `None` if the copy is as the original asks. The first of these lets it run.
pub(super) fn job_edit(original: &Value, copy: &Copy) -> Option<Value> {
    let mut changes =
        Vec::from(CHANGEABLE_IN_A_JOB.map(|field| (format!("/spec/{field}"), original["spec"][field].clone())));
    // Its new pods take their class and their priority from these.
    let wanted = held_job(original, &Setting { identity: copy.original.clone(), ..Setting::default() });
    changes.extend(["labels", "annotations"].map(|map| (format!("/metadata/{map}"), wanted["metadata"][map].clone())));
    let stamp = digest(&json!(changes).to_string());
    (copy.stamp != stamp).then(|| edit(copy, changes.into_iter().chain([stamping(&stamp)])))
}

pub(super) fn recall(copy: &Copy) -> Value {
    edit(copy, [("/spec/suspend".into(), json!(true)), stamping(RECALLED)])
}

pub(super) fn deployment_edit(wanted: &Value, copy: &Copy) -> Option<Value> {
    let changes = ["/spec", "/metadata/labels", "/metadata/annotations"];
    let changes = changes.map(|path| (path.to_owned(), wanted.pointer(path).cloned().unwrap_or_default()));
    (wanted["metadata"]["annotations"][STAMP] != *copy.stamp).then(|| edit(copy, changes))
}

/// `None` unless the copy has more replicas than this.
pub(super) fn shrinking(copy: &Copy, replicas: u64) -> Option<Value> {
    let has_more = copy.stored.json()["spec"]["replicas"].as_u64() > Some(replicas);
    has_more.then(|| edit(copy, [("/spec/replicas".into(), json!(replicas)), stamping("shrunk")]))
}

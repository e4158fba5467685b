//! Sequences of an admin's changes: moves, renames, bad commits and restores. None may leak a Secret, end running work
//! or run finished work again.

mod access;
mod fleet_deployments;
mod fleet_jobs;
mod fleet_owners;
mod lost_hubs;
mod storm;
mod undoing;
mod virtual_clusters;
mod walls;
mod watcher;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::harness::*;

/// For tests that have tenants of their own, and leave the member as it is.
struct Fleet {
    hub: Cluster,
    member: Cluster,
}

fn fleet() -> &'static Fleet {
    static SHARED: LazyLock<Fleet> = LazyLock::new(|| {
        let hub = Cluster::private("changes");
        Fleet { member: hub.with_member("research", "--gpus 32"), hub }
    });
    &SHARED
}

impl Fleet {
    /// Returns the team, and the member's admin in its first namespace.
    #[track_caller]
    fn team(&self, name: &str, spec: Value) -> (Team, Kubectl) {
        let team = Team::on(&self.hub, name, in_research(spec));
        let there = team.there(&self.member);
        (team, there)
    }
}

fn in_research(spec: Value) -> Value {
    spec.set("/clusters", json!([{"name": "research"}]))
}

fn users(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"user": name})).collect()
}

fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": value}})
}

/// `None` if the Secret is missing or forbidden.
fn read_secret(reader: &Kubectl, name: &str) -> Option<String> {
    reader.run(&format!("get secret {name} -o 'go-template={{{{.data.value | base64decode}}}}'")).result().ok()
}

fn using_secret(name: &str, pod: Value) -> Value {
    pod.set("/spec/containers/0/envFrom", json!([{"secretRef": {"name": name}}]))
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("it is missing: {object}")).into()
}

fn running_uids(place: &Kubectl) -> BTreeSet<String> {
    let pods = place.list("pods --field-selector status.phase=Running");
    pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(uid).collect()
}

/// Waits until just so many pods run, and returns their UIDs.
#[track_caller]
fn sees_pods(place: &Kubectl, count: usize) -> BTreeSet<String> {
    eventually(|| {
        Some(running_uids(place)).filter(|all| all.len() == count).ok_or_else(|| place.run("get pods").stdout)
    })
}

#[track_caller]
fn sees_complete(place: &Kubectl, job: &str) {
    eventually(|| {
        let status = place.get(&format!("job {job}"))["status"].take();
        if status["completionTime"].is_string() { Ok(()) } else { Err(status) }
    });
}

/// How many pods whose names start like this the scheduler has bound there.
fn starts(place: &Kubectl, prefix: &str) -> usize {
    let events = place.list("events --field-selector reason=Scheduled");
    events.iter().filter(|event| event["involvedObject"]["name"].as_str().unwrap().starts_with(prefix)).count()
}

/// The finding of `doctor` on what is in doubt.
fn doubts(cluster: &Cluster) -> Vec<String> {
    let findings: Vec<Value> = serde_json::from_str(&cluster.sublet("doctor -o json").stdout).unwrap();
    let errors = findings.iter().filter(|it| it["check"] == "in-doubt" && it["status"] == "error");
    errors.map(|it| format!("{} {}", it["detail"], it["fix"])).collect()
}

/// As the manual says: the new Tenant lists the namespaces, the old one lets go, and then that is deleted.
#[track_caller]
fn rename(admin: &Kubectl, (old, new): (&str, &str), spec: &Value) {
    admin.apply(&tenant(new, spec.clone())).ok();
    admin.sees_condition(&format!("tenant {new}"), "Ready", "NamespaceTaken");
    admin.apply(&tenant(old, spec.clone().set("/namespaces", json!([])))).ok();
    admin.sees_ready(new);
    admin.run(&format!("delete tenant {old}")).ok();
}

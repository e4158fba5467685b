//! Which of a namespace's grants go when it moves to another team, and when. Pure.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::api::rbac::v1::{RoleBinding, Subject as Bound};
use kube::ResourceExt;
use sublet_api::names::label;
use sublet_api::virtual_cluster::digest;
use sublet_api::{Holder, Subject};

/// For each service account, what runs with it or is about to: the start of the UID of each pod's controller.
pub(super) type Work = BTreeMap<String, BTreeSet<String>>;

/// Enough to tell a namespace's objects apart, and short enough for thousands in an annotation.
pub(super) fn short(uid: &str) -> String {
    uid.chars().take(8).collect()
}

fn account(spec: &PodSpec) -> String {
    spec.service_account_name.clone().unwrap_or_else(|| "default".into())
}

pub(super) fn add_pod(work: &mut Work, pod: &Pod) {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let mut uid = controller.map_or_else(|| pod.uid().unwrap_or_default(), |owner| owner.uid.clone());
    // A Deployment goes on through its rollouts, and its ReplicaSets are named after it.
    if let (Some(owner), Some(hash)) = (controller, pod.labels().get("pod-template-hash"))
        && let Some(deployment) = owner.name.strip_suffix(hash)
    {
        uid = digest(deployment);
    }
    if let Some(spec) = &pod.spec {
        work.entry(account(spec)).or_default().insert(short(&uid));
    }
}

/// A Job may be between two pods.
pub(super) fn add_job(work: &mut Work, job: &Job) {
    let mut conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
    let has_ended = conditions.any(|it| it.status == "True" && ["Complete", "Failed"].contains(&it.type_.as_str()));
    if let Some(spec) = job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()).filter(|_| !has_ended) {
        work.entry(account(spec)).or_default().insert(short(&job.uid().unwrap_or_default()));
    }
}

/// One namespace on its way from one team to another.
pub(crate) struct Move {
    pub(crate) namespace: String,
    /// The other namespaces that the former team has or had.
    pub(crate) siblings: BTreeSet<String>,
    /// See `Holder::leavers`.
    pub(crate) leavers: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Stays,
    GoesNow,
    /// Running work needs it.
    GoesLater,
}

impl Move {
    /// Of one subject of a binding, which is in the namespace itself or in a sibling.
    pub(super) fn fate(&self, binding: &RoleBinding, bound: &Bound, work: &Work) -> Fate {
        let (place, name) = (binding.namespace().unwrap_or_default(), binding.name_any());
        let is_the_platforms = binding.labels().contains_key(label::MANAGED) || name.starts_with("system:");
        let Some(subject) = subject(bound, &place).filter(|_| !is_the_platforms) else { return Fate::Stays };
        match subject {
            // Across the two teams it cannot wait, since either could use the other's account meanwhile.
            Subject::ServiceAccount { namespace, .. } if place != self.namespace => {
                if namespace == self.namespace {
                    Fate::GoesNow
                } else {
                    Fate::Stays
                }
            }
            _ if place != self.namespace => Fate::Stays,
            Subject::ServiceAccount { namespace, name } if namespace == self.namespace => {
                if work.contains_key(name) {
                    Fate::GoesLater
                } else {
                    Fate::GoesNow
                }
            }
            Subject::ServiceAccount { namespace, .. } if self.siblings.contains(namespace) => Fate::GoesNow,
            _ if self.leavers.contains(&Holder::mark(subject)) => Fate::GoesNow,
            _ => Fate::Stays,
        }
    }
}

/// `place` is the namespace of the binding.
pub(super) fn subject<'a>(bound: &'a Bound, place: &'a str) -> Option<Subject<'a>> {
    let as_account = bound.name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    match (bound.kind.as_str(), as_account) {
        ("User", Some((namespace, name))) => Some(Subject::ServiceAccount { namespace, name }),
        ("User", None) => Some(Subject::User(&bound.name)),
        ("Group", _) => Some(Subject::Group(&bound.name)),
        ("ServiceAccount", _) => {
            let namespace = bound.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(place);
            Some(Subject::ServiceAccount { namespace, name: &bound.name })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn the_former_teams_grants_go_and_the_platforms_stay() {
        let leavers = [Holder::mark(Subject::User("rita"))].into();
        let moved = Move { namespace: "proj".into(), siblings: ["home".into()].into(), leavers };
        let work = Work::from([("trainer".into(), BTreeSet::new())]);
        let fate = |place: &str, bound: Value| {
            let role = json!({"apiGroup": "", "kind": "Role", "name": "r"});
            let binding = from_value(json!({"metadata": {"namespace": place, "name": "b"}, "roleRef": role})).unwrap();
            moved.fate(&binding, &from_value(bound).unwrap(), &work)
        };
        let account = |namespace: &str, name| json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
        let user = |name| json!({"kind": "User", "name": name});
        for (place, bound, expected) in [
            ("proj", account("", "ci"), Fate::GoesNow),
            ("proj", user("system:serviceaccount:proj:ci"), Fate::GoesNow),
            ("proj", account("proj", "trainer"), Fate::GoesLater),
            ("proj", account("home", "trainer"), Fate::GoesNow),
            ("home", account("proj", "trainer"), Fate::GoesNow),
            ("proj", user("rita"), Fate::GoesNow),
            ("home", user("rita"), Fate::Stays),
            ("home", account("", "ci"), Fate::Stays),
            ("proj", account("monitoring", "prometheus"), Fate::Stays),
            ("proj", user("on-call"), Fate::Stays),
        ] {
            assert_eq!(fate(place, bound.clone()), expected, "{bound} in {place}");
        }
    }
}

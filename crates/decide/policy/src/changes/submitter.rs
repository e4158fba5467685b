use serde_json::{Value, json};
use sublet_api::Wall;
use sublet_api::names::annotation::SUBMITTER;

use super::annotation_path;
use crate::Requester;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "submitter",
    Wall::Gpus,
    "writes on a workload who submitted it, and the same on its GPU pods, for the usage records, people's turns and `gpus.maxPerUser`",
)
.always();

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let (user, lookups) = (pod.context.user, pod.context.lookups);
    let submitter = if is_by_a_controller(pod.object, user, lookups.requester) {
        of_owners(&lookups.owners)
    } else {
        Some(on_behalf(pod.object, user))
    };
    write(submitter.filter(|_| pod.uses_gpus), patch);
}

/// The nearest owner counts, since a member can give their own workload a colleague's as its owner. But some controllers
/// copy a template's annotations to what they make, so nothing counts below an owner with a submitter in its spec.
fn of_owners(owners: &[Value]) -> Option<&str> {
    let first = owners.iter().rposition(|owner| names_one(&owner["spec"])).unwrap_or(0);
    owners[first..].iter().find_map(written)
}

fn names_one(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.contains_key(SUBMITTER) || fields.values().any(names_one),
        Value::Array(items) => items.iter().any(names_one),
        _ => false,
    }
}

/// For a workload, which keeps its first submitter whoever changes it.
pub(super) fn sign(object: &Value, old: Option<&Value>, user: &str, requester: Requester, patch: &mut Patch) {
    // A controller that copies its owner's annotations would put them back for ever.
    if !is_by_a_controller(object, user, requester) {
        write(old.map_or(Some(on_behalf(object, user)), written), patch);
    }
}

/// A hub says who submitted it there.
fn on_behalf<'a>(object: &'a Value, user: &'a str) -> &'a str {
    written(object).filter(|_| sublet_api::fleet::is_a_hub(user)).unwrap_or(user)
}

/// A tenant's own controller, such as Spark's driver, counts as a person: members can give its pods any owner.
fn is_by_a_controller(object: &Value, user: &str, requester: Requester) -> bool {
    user.starts_with("system:")
        && requester != Requester::TenantsAccount
        && object["metadata"]["ownerReferences"][0].is_object()
}

fn written(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][SUBMITTER].as_str()
}

fn write(submitter: Option<&str>, patch: &mut Patch) {
    match submitter.filter(|name| !name.is_empty()) {
        Some(name) => patch.set(&annotation_path(SUBMITTER), json!(name)),
        None => patch.discard(&annotation_path(SUBMITTER)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, gpu_pod, job, with};
    use crate::mutate_workload;

    const AT: &str = "/metadata/annotations/sublet.dev~1submitter";
    const CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";
    const DRIVER: &str = "system:serviceaccount:alpha:spark";

    fn owned(object: Value) -> Value {
        with(object, "/metadata/ownerReferences", json!([{"kind": "Job", "name": "any", "controller": true}]))
    }

    fn job_of(name: &str) -> Value {
        with(job(1, gpu_pod(Some("training"))), AT, name)
    }

    /// Of a pod that says it is Mallory's.
    fn submitter(user: &'static str, requester: Requester, owners: &[Value]) -> Option<String> {
        let mut case = Case::new(json!({}));
        (case.user, case.lookups.requester, case.lookups.owners) = (user, requester, owners.into());
        written(&case.mutated(&owned(with(gpu_pod(Some("training")), AT, "mallory")))).map(String::from)
    }

    #[test]
    fn only_a_controller_of_the_platform_speaks_for_an_owner() {
        assert_eq!(submitter(CONTROLLER, Requester::Other, &[job_of("ida")]).unwrap(), "ida");
        assert_eq!(submitter(CONTROLLER, Requester::Other, &[]), None);
        for owners in [&[job_of("ida")][..], &[]] {
            assert_eq!(submitter("tom", Requester::Other, owners).unwrap(), "tom");
            assert_eq!(submitter(DRIVER, Requester::TenantsAccount, owners).unwrap(), DRIVER);
        }
    }

    #[test]
    fn neither_a_colleagues_workload_as_the_owner_nor_a_copy_from_a_template_changes_the_person() {
        assert_eq!(submitter(CONTROLLER, Requester::Other, &[job_of("tom"), job_of("ida")]).unwrap(), "tom");
        let parent = with(job_of("tom"), &format!("/spec/template{AT}"), "ida");
        assert_eq!(submitter(CONTROLLER, Requester::Other, &[job_of("ida"), parent]).unwrap(), "tom");
    }

    #[test]
    fn a_tenants_account_signs_its_workloads_whatever_their_owners() {
        let (forged, own) = (owned(job_of("ida")), owned(job_of(DRIVER)));
        for old in [None, Some(&own)] {
            assert_eq!(mutate_workload(&forged, old, DRIVER, Requester::TenantsAccount).patch[0]["value"], DRIVER);
            assert_eq!(mutate_workload(&forged, old, CONTROLLER, Requester::Other).patch, [Value::Null; 0]);
        }
    }
}

//! Decides which objects to make and to delete, so that autoscalers see just what is wanted.

use std::collections::BTreeSet;

use serde_json::Value;
use sublet_api::Kind;
use sublet_cluster::Time;
use sublet_planner::NodeRequest;
use sublet_workload::{items, text};

use super::{Wanted, objects};

/// The CRD can be installed where no autoscaler acts on it, or on this class.
const ACCEPTANCE_SECONDS: u32 = 60;
const RETRY_SECONDS: u32 = 300;
/// Cluster Autoscaler takes up one request in each of its rounds, so further lone pods are quicker with placeholders.
const MAX_FOR_LONE_PODS: usize = 4;
const MAX_POD_SETS: usize = 32;
/// Placeholders that get bound where the work cannot run are followed by others, up to so many more than it has pods.
const MAX_SPARE: usize = 256;

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Create(Kind, Value),
    Delete(Kind, String),
}

impl Change {
    pub(super) fn request(&self) -> &str {
        request_of(match self {
            Self::Create(_, object) => text(&object["metadata"]["name"]),
            Self::Delete(_, name) => name,
        })
    }
}

/// Each object's name is that of its request, and then a dot and more.
pub(super) fn request_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placeholder {
    pub(super) name: String,
    /// It holds room on this node.
    pub(super) node: Option<String>,
    has_ended: bool,
}

impl Placeholder {
    pub(super) fn read(pod: &Value) -> Self {
        let has_ended = matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded");
        let node = pod["spec"]["nodeName"].as_str().filter(|_| !has_ended).map(String::from);
        Self { name: text(&pod["metadata"]["name"]).into(), node, has_ended }
    }
}

/// A ProvisioningRequest.
#[derive(Clone, Debug, Default)]
pub(super) struct Provisioning {
    pub(super) name: String,
    pub(super) answer: Option<String>,
    created: Time,
    is_heard: bool,
    has_failed: bool,
    /// Its nodes are ordered. The autoscaler does nothing more for it, even if other work takes them.
    is_done: bool,
}

impl Provisioning {
    pub(super) fn read(request: &Value) -> Self {
        let conditions = items(&request["status"]["conditions"]);
        let holds = |kind: &str| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
        let last = conditions.iter().max_by_key(|it| (it["type"] != "Accepted", Time::read(&it["lastTransitionTime"])));
        let words = |it: &Value| {
            let [kind, status, message] = ["type", "status", "message"].map(|field| text(&it[field]));
            format!("its ProvisioningRequest says {kind}={status}: {}", message.trim_end_matches('.'))
        };
        Self {
            name: text(&request["metadata"]["name"]).into(),
            answer: last.map(words),
            created: Time::read(&request["metadata"]["creationTimestamp"]).unwrap_or_default(),
            is_heard: !conditions.is_empty(),
            has_failed: holds("Failed"),
            is_done: holds("Provisioned") || holds("BookingExpired") || holds("CapacityRevoked"),
        }
    }

    /// Placeholders take over once it has been deleted. An autoscaler counts the nodes that are on their way, and buys none twice.
    pub(super) fn is_given_up(&self, now: Time) -> bool {
        self.is_done || !self.is_heard && now >= self.created.after(ACCEPTANCE_SECONDS)
    }
}

/// `provisioning` is `None` where ProvisioningRequests are not served. Those in `given_up` are not made anew. Deletions
/// come first.
pub(super) fn due(
    wanted: &Wanted,
    templates: &[(Kind, String)],
    provisioning: Option<&[Provisioning]>,
    given_up: &BTreeSet<String>,
    now: Time,
) -> Vec<Change> {
    let names: BTreeSet<_> = wanted.requests.iter().map(|request| request.name.as_str()).collect();
    let (pods, mut changes, mut kept) = (&wanted.placeholders, Vec::new(), Vec::new());
    for pod in pods {
        let is_in_the_way = pod.node.as_ref().is_some_and(|node| wanted.nodes_to_clear.contains(node));
        if is_in_the_way || pod.has_ended || !names.contains(request_of(&pod.name)) {
            changes.push(Change::Delete(Kind::POD, pod.name.clone()));
        } else {
            kept.push(pod);
        }
    }
    for it in provisioning.into_iter().flatten() {
        let is_to_be_retried = it.has_failed && now >= it.created.after(RETRY_SECONDS);
        if !names.contains(it.name.as_str()) || it.is_given_up(now) || is_to_be_retried {
            changes.push(Change::Delete(Kind::PROVISIONING_REQUEST, it.name.clone()));
        }
    }
    for (kind, name) in templates.iter().filter(|(_, name)| !names.contains(request_of(name))) {
        changes.push(Change::Delete(*kind, name.clone()));
    }

    let mut open = provisioning.map_or(0, |all| all.iter().filter(|it| !it.is_given_up(now)).count());
    let template = |changes: &mut Vec<Change>, kind, object: Value| {
        if !templates.iter().any(|(other, name)| *other == kind && object["metadata"]["name"] == *name) {
            changes.push(Change::Create(kind, object));
        }
    };
    for request in &wanted.requests {
        let own: Vec<_> = kept.iter().copied().filter(|pod| request_of(&pod.name) == request.name).collect();
        let has_placeholders = !own.is_empty() || given_up.contains(&request.name);
        match provisioning.map(|all| all.iter().any(|it| it.name == request.name)) {
            // Its nodes are booked until it has gone, so a placeholder beside it would buy another.
            Some(true) => {}
            Some(false) if !has_placeholders && suits_a_provisioning_request(request, open) => {
                for set in 0..request.sets.len() {
                    template(&mut changes, Kind::POD_TEMPLATE, objects::pod_template(request, set));
                }
                changes.push(Change::Create(Kind::PROVISIONING_REQUEST, objects::provisioning_request(request)));
                open += 1;
            }
            _ => {
                for set in 0..request.sets.len() {
                    if !request.sets[set].claim.is_empty() {
                        template(&mut changes, Kind::RESOURCE_CLAIM_TEMPLATE, objects::claim_template(request, set));
                    }
                    changes.extend(placeholders(request, set, &own, pods));
                }
            }
        }
    }
    changes
}

/// Cluster Autoscaler reads no claims in a request's templates.
fn suits_a_provisioning_request(request: &NodeRequest, open: usize) -> bool {
    let pods: u32 = request.sets.iter().map(|set| set.count).sum();
    request.sets.len() <= MAX_POD_SETS
        && request.sets.iter().all(|set| set.claim.is_empty())
        && request.sets.iter().any(|set| set.missing > 0)
        && (pods > 1 || open < MAX_FOR_LONE_PODS)
}

/// Only those that wait buy nodes. Those that are bound stay, and keep their nodes from being removed meanwhile.
fn placeholders(request: &NodeRequest, set: usize, own: &[&Placeholder], all: &[Placeholder]) -> Vec<Change> {
    let prefix = format!("{}.", objects::set_name(request, set));
    let own: Vec<_> = own.iter().filter(|pod| pod.name.starts_with(&prefix)).collect();
    let waiting: Vec<_> = own.iter().filter(|pod| pod.node.is_none()).collect();
    let missing = request.sets[set].missing as usize;
    let mut changes =
        Vec::from_iter(waiting.iter().skip(missing).map(|pod| Change::Delete(Kind::POD, pod.name.clone())));
    // The lowest free names are taken, so a write that the cache does not show yet is not made twice.
    let taken: BTreeSet<_> = all.iter().map(|pod| &pod.name).filter(|name| name.starts_with(&prefix)).collect();
    let names = (0..request.sets[set].count as usize + MAX_SPARE).map(|index| format!("{prefix}{index}"));
    for name in names.filter(|name| !taken.contains(name)).take(missing.saturating_sub(waiting.len())) {
        changes.push(Change::Create(Kind::POD, objects::placeholder(request, set, &name)));
    }
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_planner::PlaceholderSet;

    use super::*;

    fn wanted(missing: u32) -> Wanted {
        let sets = vec![PlaceholderSet { missing, count: 2, ..PlaceholderSet::default() }];
        Wanted { requests: vec![NodeRequest { name: "for-a".into(), work: "a/g".into(), sets }], ..Wanted::default() }
    }

    fn pod(name: &str, node: Option<&str>) -> Placeholder {
        Placeholder { name: name.into(), node: node.map(String::from), has_ended: false }
    }

    fn told(changes: Vec<Change>) -> Vec<String> {
        let tell = |change| match change {
            Change::Create(kind, object) => format!("+{} {}", kind.name, text(&object["metadata"]["name"])),
            Change::Delete(kind, name) => format!("-{} {name}", kind.name),
        };
        changes.into_iter().map(tell).collect()
    }

    #[test]
    fn just_the_missing_placeholders_wait_and_a_bound_one_stays_until_its_room_is_needed() {
        let changes = |wanted: &Wanted, pods: &[Placeholder]| {
            told(due(&Wanted { placeholders: pods.into(), ..wanted.clone() }, &[], None, &BTreeSet::new(), Time(0)))
        };
        assert_eq!(
            changes(&wanted(2), &[pod("for-b.0.0", None)]),
            ["-Pod for-b.0.0", "+Pod for-a.0.0", "+Pod for-a.0.1"]
        );
        let pods = [pod("for-a.0.0", Some("n")), pod("for-a.0.1", None)];
        assert_eq!(changes(&wanted(1), &pods), [""; 0]);
        assert_eq!(changes(&wanted(2), &pods), ["+Pod for-a.0.2"]);
        assert_eq!(changes(&wanted(0), &pods), ["-Pod for-a.0.1"]);
        assert_eq!(changes(&Wanted { nodes_to_clear: ["n".into()].into(), ..wanted(1) }, &pods), ["-Pod for-a.0.0"]);
    }

    #[test]
    fn a_provisioning_request_goes_if_nobody_answers_or_it_has_brought_its_nodes_and_has_no_placeholder_beside_it() {
        let changes = |conditions: Value, seconds| {
            let request = json!({"metadata": {"name": "for-a"}, "status": {"conditions": conditions}});
            let listed = [Provisioning::read(&request)];
            told(due(&wanted(1), &[], Some(&listed), &BTreeSet::new(), Time(0).after(seconds)))
        };
        let deleted = ["-ProvisioningRequest for-a"];
        assert_eq!(changes(json!([]), 59), [""; 0]);
        assert_eq!(changes(json!([]), 60), deleted);
        assert_eq!(changes(json!([{"type": "Provisioned", "status": "False"}]), 9999), [""; 0]);
        assert_eq!(changes(json!([{"type": "Provisioned", "status": "True"}]), 1), deleted);
        assert_eq!(changes(json!([{"type": "BookingExpired", "status": "True"}]), 600), deleted);
        assert_eq!(changes(json!([{"type": "Failed", "status": "True"}]), 299), [""; 0]);
        assert_eq!(changes(json!([{"type": "Failed", "status": "True"}]), 300), deleted);
    }

    #[test]
    fn placeholders_take_over_from_a_provisioning_request_that_was_given_up() {
        let changes = |wanted: &Wanted, given_up| told(due(wanted, &[], Some(&[]), &given_up, Time(0)));
        assert_eq!(changes(&wanted(1), BTreeSet::new()), ["+PodTemplate for-a.0", "+ProvisioningRequest for-a"]);
        assert_eq!(changes(&wanted(1), BTreeSet::from(["for-a".into()])), ["+Pod for-a.0.0"]);
        // A new leader knows it by the placeholders alone.
        let taken_over = Wanted { placeholders: vec![pod("for-a.0.0", None)], ..wanted(2) };
        assert_eq!(changes(&taken_over, BTreeSet::new()), ["+Pod for-a.0.1"]);
    }
}

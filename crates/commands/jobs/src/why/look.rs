//! What `why` reads, all of it with a member's rights.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod};
use kube::api::{ApiResource, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::{annotation, label};
use sublet_api::{EvictionReason, Tenant};
use sublet_cluster::PodReader;
use sublet_cluster::views::line;
use sublet_runtime::{Raw, dynamic_api, for_each_listed};
use sublet_workload::{items, text};

use super::finding::Evicted;

/// The pods that a name stands for, and the Job if it is one's.
pub(super) async fn find(
    client: &Client,
    namespace: &str,
    kind: &str,
    name: &str,
) -> kube::Result<(Vec<Value>, Option<Value>)> {
    if matches!(kind, "" | "po" | "pod")
        && let Some(pod) = get::<Pod>(client, namespace, name).await?
    {
        return Ok((vec![pod], None));
    }
    let job = if matches!(kind, "" | "job") { get::<Job>(client, namespace, name).await? } else { None };
    let is_meant =
        |its_kind: &str, its_name: &str| its_name == name && (kind.is_empty() || its_kind.eq_ignore_ascii_case(kind));
    let belongs = |pod: &Value| {
        let gang: Value =
            serde_json::from_str(text(&pod["metadata"]["annotations"][annotation::MEMBER_OF])).unwrap_or_default();
        let mut gang = text(&gang["gang"]).split('/');
        let owners = items(&pod["metadata"]["ownerReferences"]);
        // A Deployment names each ReplicaSet after itself and a hash.
        let deployment = |owner: &Value| {
            let suffix = format!("-{}", text(&pod["metadata"]["labels"]["pod-template-hash"]));
            text(&owner["name"])
                .strip_suffix(&suffix)
                .is_some_and(|own| is_meant("Deployment", own) || is_meant("deploy", own))
        };
        is_meant(gang.next().unwrap_or_default(), gang.next().unwrap_or_default())
            || owners.iter().any(|owner| is_meant(text(&owner["kind"]), text(&owner["name"])) || deployment(owner))
    };
    Ok((list_pods(client, namespace, ListParams::default(), belongs).await?, job))
}

pub(crate) async fn get<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
    name: &str,
) -> kube::Result<Option<Value>> {
    Ok(dynamic_api(client, &ApiResource::erase::<K>(&()), namespace).get_opt(name).await?.map(Raw::json))
}

pub(crate) async fn list_pods(
    client: &Client,
    namespace: &str,
    which: ListParams,
    keep: impl Fn(&Value) -> bool,
) -> kube::Result<Vec<Value>> {
    let (api, mut pods) = (dynamic_api(client, &ApiResource::erase::<Pod>(&()), namespace), Vec::new());
    for_each_listed(&api, which, |pod| pods.extend(Some(Raw::json(pod)).filter(&keep))).await?;
    Ok(pods)
}

/// An adopted namespace may have users of its own, who can read its pods and nothing of the tenant.
pub(crate) async fn tenant_of(client: &Client, namespace: &str) -> Option<Tenant> {
    let found = Api::<Namespace>::all(client.clone()).get(namespace).await.ok()?;
    Api::<Tenant>::all(client.clone()).get(found.labels().get(label::TENANT)?).await.ok()
}

/// A tenant's waiting pods, by UID, in the order of their turns.
pub(super) struct Line {
    pub(super) tenant: Option<Tenant>,
    pub(super) uids: Vec<String>,
}

impl Line {
    pub(super) async fn of(client: &Client, namespace: &str) -> kube::Result<Self> {
        let tenant = tenant_of(client, namespace).await;
        let namespaces = tenant.as_ref().and_then(|tenant| Some(tenant.in_force()?.namespaces_of(&tenant.name_any())));
        let (mut reader, mut pods) = (PodReader::default(), Vec::new());
        for namespace in namespaces.unwrap_or_else(|| vec![namespace.into()]) {
            let api = dynamic_api(client, &ApiResource::erase::<Pod>(&()), &namespace);
            let mut found = Vec::new();
            let unbound = ListParams::default().fields("spec.nodeName=");
            for_each_listed(&api, unbound, |pod| found.extend(reader.read(&Raw::json(pod)))).await?;
            // A gang's running pods bear on the place of those that wait.
            if found.iter().any(|pod| pod.waits() && pod.membership.is_some()) {
                found.clear();
                let unfinished = ListParams::default().fields("status.phase!=Failed,status.phase!=Succeeded");
                for_each_listed(&api, unfinished, |pod| found.extend(reader.read(&Raw::json(pod)))).await?;
            }
            pods.append(&mut found);
        }
        let uids = line(&Vec::from_iter(&pods)).into_iter().map(|pod| pod.uid.clone()).collect();
        Ok(Self { tenant, uids })
    }
}

/// The last reason that the API server gave the Job's controller for refusing a pod.
pub(super) async fn last_refusal(client: &Client, namespace: &str, job: &Value) -> Option<String> {
    let fields = format!("involvedObject.uid={},reason=FailedCreate", text(&job["metadata"]["uid"]));
    let events = Api::<Event>::namespaced(client.clone(), namespace).list(&ListParams::default().fields(&fields)).await;
    events.ok()?.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
}

/// The last eviction of a pod with the same owner, or else the same name, as long as Kubernetes keeps its Event.
pub(super) async fn last_eviction(client: &Client, namespace: &str, pod: &Value) -> Option<Evicted> {
    let owner = items(&pod["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
    let fields = match owner {
        Some(owner) => format!("involvedObject.uid={}", text(&owner["uid"])),
        None => format!("involvedObject.kind=Pod,involvedObject.name={}", text(&pod["metadata"]["name"])),
    };
    let events = Api::<Event>::namespaced(client.clone(), namespace).list(&ListParams::default().fields(&fields)).await;
    let evicted = |event: Event| {
        let reason = EvictionReason::deserialize(Value::from(event.reason?)).ok()?;
        Some(Evicted { reason, at: event.last_timestamp?.0 })
    };
    events.ok()?.into_iter().filter_map(evicted).max_by_key(|evicted| evicted.at)
}

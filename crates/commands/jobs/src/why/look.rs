//! What `why` reads, all of it with a member's rights.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::{annotation, label};
use sublet_api::{Estimate, EvictionReason, Tenant};
use sublet_cluster::PodReader;
use sublet_cluster::views::line;
use sublet_runtime::{Raw, dynamic_api, for_each_listed, refusal_code};
use sublet_workload::{Owner, items, text};

use super::estimates::Estimates;
use super::finding::Evicted;
use crate::kinds::kinds_named;
use crate::ownership::{Ownership, Work};
use crate::submission::JOB_NAME;

/// What a name stands for. Without a kind, that is a pod, a Job, or else any owner or gang.
pub(super) async fn find(client: &Client, namespace: &str, kind: &str, name: &str) -> kube::Result<Work> {
    let kinds = match kind {
        "" => vec![ApiResource::erase::<Pod>(&()), ApiResource::erase::<Job>(&())],
        _ => kinds_named(client, kind).await?,
    };
    let mut work = Work::default();
    for kind in &kinds {
        match dynamic_api(client, kind, namespace).get_opt(name).await {
            Ok(Some(pod)) if kind.kind == "Pod" => return Ok(Work { pods: vec![with_its_kind(pod, kind)], ..work }),
            Ok(found) => work.owner = work.owner.or(found.map(|owner| with_its_kind(owner, kind))),
            // Its pods may still be found by their references.
            Err(error) if refusal_code(&error) == Some(403) && kind.kind != "Pod" => {}
            Err(error) => return Err(error),
        }
    }
    if let Some(job) = work.job() {
        let own = format!("{JOB_NAME}={name}");
        let which = if job["spec"]["manualSelector"] == true {
            ListParams::default()
        } else {
            ListParams::default().labels(&own)
        };
        let mut pods = list_pods(client, namespace, which).await?;
        pods.retain(|pod| Owner::of(pod).is_some_and(|owner| job["metadata"]["uid"] == owner.uid));
        return Ok(Work { pods, ..work });
    }

    let is_meant = |its_kind: &str, its_name: &str| {
        its_name == name
            && (kind.is_empty() || kind == its_kind.to_lowercase() || kinds.iter().any(|it| it.kind == its_kind))
    };
    for (object, owners) in Ownership::read(client, namespace).await?.all() {
        let membership: Value =
            serde_json::from_str(text(&object["metadata"]["annotations"][annotation::MEMBER_OF])).unwrap_or_default();
        let mut gang = text(&membership["gang"]).split('/');
        if is_meant(gang.next().unwrap_or_default(), gang.next().unwrap_or_default())
            || owners.iter().any(|owner| is_meant(&owner.kind, &owner.name))
        {
            work.add(object);
        } else if work.owner.is_none() && is_meant(text(&object["kind"]), text(&object["metadata"]["name"])) {
            work.owner = Some(object.clone());
        }
    }
    Ok(work)
}

pub(crate) async fn get<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
    name: &str,
) -> kube::Result<Option<Value>> {
    let kind = ApiResource::erase::<K>(&());
    Ok(dynamic_api(client, &kind, namespace).get_opt(name).await?.map(|object| with_its_kind(object, &kind)))
}

pub(crate) async fn list_pods(client: &Client, namespace: &str, which: ListParams) -> kube::Result<Vec<Value>> {
    list_objects(client, namespace, &ApiResource::erase::<Pod>(&()), which).await
}

pub(crate) async fn list_objects(
    client: &Client,
    namespace: &str,
    kind: &ApiResource,
    which: ListParams,
) -> kube::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for_each_listed(&dynamic_api(client, kind, namespace), which, |object| objects.push(with_its_kind(object, kind)))
        .await?;
    Ok(objects)
}

fn with_its_kind(object: DynamicObject, kind: &ApiResource) -> Value {
    let mut object = Raw::json(object);
    (object["apiVersion"], object["kind"]) = (kind.api_version.as_str().into(), kind.kind.as_str().into());
    object
}

/// An adopted namespace may have users of its own, who can read its pods and nothing of the tenant.
pub(crate) async fn tenant_of(client: &Client, namespace: &str) -> Option<Tenant> {
    let found = Api::<Namespace>::all(client.clone()).get(namespace).await.ok()?;
    Api::<Tenant>::all(client.clone()).get(found.labels().get(label::TENANT)?).await.ok()
}

/// A tenant's waiting pods, by UID, in the order of their turns.
pub(crate) struct Line {
    pub(super) tenant: Option<Tenant>,
    pub(crate) uids: Vec<String>,
    /// One for each of those.
    pub(crate) estimates: Vec<Estimate>,
}

impl Line {
    pub(crate) async fn of(client: &Client, namespace: &str) -> kube::Result<Self> {
        let tenant = tenant_of(client, namespace).await;
        let namespaces = tenant.as_ref().and_then(|tenant| Some(tenant.in_force()?.namespaces_of(&tenant.name_any())));
        let (mut reader, mut pods) = (PodReader::default(), Vec::new());
        let (mut estimates, now) = (Estimates::default(), Timestamp::now());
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
            if found.iter().any(|pod| pod.waits()) {
                estimates.read(client, &namespace, now).await;
            }
            pods.append(&mut found);
        }
        let (uids, estimates) = estimates.apply(&line(&Vec::from_iter(&pods)), now).into_iter().unzip();
        Ok(Self { tenant, uids, estimates })
    }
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

//! What a restore would end: the pods and Services on the host that a snapshot does not have.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sublet_api::virtual_cluster::{ORIGINAL, OWNER, host_namespace};
use sublet_runtime::{eventually, explained, for_each_listed};
use sublet_workload::text;

use crate::Access;
use crate::snapshot::Reader;

#[derive(Debug)]
pub struct Ending {
    /// Such as `pod train`.
    pub object: String,
    /// Its virtual one, if the snapshot has that, or else the host's.
    pub namespace: String,
    /// It has a Job, a CronJob or a ReplicaSet that the snapshot has, which keeps it if it still needs as many pods.
    pub may_stay: bool,
}

/// The folders of etcd, each with its kind.
const FOLDERS: [(&str, &str); 5] = [
    ("cronjobs/", "CronJob"),
    ("pods/", "Pod"),
    ("services/specs/", "Service"),
    ("jobs/", "Job"),
    ("replicasets/", "ReplicaSet"),
];

/// A Tenant lists a new host namespace a moment before its members may read that.
const FOR_RIGHTS: Duration = Duration::from_secs(30);

pub async fn endings(host: &Client, access: &Access, snapshot: impl Read) -> Result<Vec<Ending>> {
    let ((mut reader, _), mut stored, mut guests) = (Reader::new(snapshot)?, BTreeMap::new(), BTreeMap::new());
    while let Some((key, value)) = reader.next()? {
        let key = key.trim_start_matches(crate::etcd::PREFIX);
        if let Some(namespace) = key.strip_prefix("namespaces/") {
            guests.insert(host_namespace(&access.name, namespace), namespace.to_owned());
        }
        for (folder, kind) in FOLDERS {
            if let Some((namespace, name)) = key.strip_prefix(folder).and_then(|rest| rest.split_once('/')) {
                stored
                    .insert((host_namespace(&access.name, namespace), kind.to_owned(), name.to_owned()), value.clone());
            }
        }
    }
    let mut endings = Vec::new();
    for place in &access.host_namespaces {
        // A stored object has its UID as plain text, whatever its encoding.
        let has = |kind: &str, name: &str, uid: &str| {
            let found = stored.get(&(place.clone(), kind.into(), name.into()));
            found.is_some_and(|value| uid.is_empty() || value.windows(uid.len()).any(|bytes| bytes == uid.as_bytes()))
        };
        let namespace = || guests.get(place).unwrap_or(place).clone();
        let ours = || ListParams::default().labels(ORIGINAL);
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(host.clone(), place);
        eventually(FOR_RIGHTS, async || pods.list(&ours().limit(1)).await.map_err(explained)).await?;
        let note = |pod: PartialObjectMeta<Pod>| {
            if !has("Pod", &pod.name_any(), pod.labels().get(ORIGINAL).map_or("", String::as_str)) {
                let owner: Value =
                    pod.annotations().get(OWNER).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
                let cron_job = text(&owner["name"]).rsplit_once('-').filter(|_| owner["kind"] == "Job");
                let may_stay = has(text(&owner["kind"]), text(&owner["name"]), text(&owner["uid"]))
                    || cron_job.is_some_and(|(name, _)| has("CronJob", name, ""));
                endings.push(Ending { object: format!("pod {}", pod.name_any()), namespace: namespace(), may_stay });
            }
        };
        for_each_listed(&pods, ours().fields("status.phase!=Succeeded,status.phase!=Failed"), note)
            .await
            .map_err(explained)?;
        let note = |service: PartialObjectMeta<Service>| {
            if !has("Service", &service.name_any(), "") {
                endings.push(Ending {
                    object: format!("Service {}", service.name_any()),
                    namespace: namespace(),
                    may_stay: false,
                });
            }
        };
        for_each_listed(&Api::namespaced(host.clone(), place), ours(), note).await.map_err(explained)?;
    }
    Ok(endings)
}

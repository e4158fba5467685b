//! Tells the operator which namespaces and names are needed and what is in doubt, and the members where the API server is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::virtual_cluster::{NAMESPACE, PROPAGATED, Report, SETTLED, WITHOUT_HOST_NAMESPACE, control_plane};
use sublet_runtime::Watches;
use sublet_syncer::{MAX_NAMED, Syncer};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use crate::persistently;

/// More than any cap allows, and few enough for a ConfigMap.
const MAX_NAMESPACES: usize = 1000;

/// The syncer's findings wake nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The ConfigMap, with what the operator and an admin have put there.
#[derive(Clone, Default, PartialEq)]
struct Written {
    report: Report,
    propagated: BTreeSet<String>,
    settled: Option<String>,
}

impl Written {
    fn read(map: ConfigMap) -> Option<Self> {
        let propagated =
            map.annotations().get(PROPAGATED).into_iter().flat_map(|all| all.split(',')).map(String::from).collect();
        let data = map.data.unwrap_or_default();
        Some(Self { report: Report::from_data(&data), propagated, settled: data.get(SETTLED).cloned() })
    }
}

/// Before the API server answers. It always has these two namespaces, so the operator can begin on them.
pub(crate) async fn introduce(host: &Client, tenant: &str, report: &Report) {
    let namespaces = ["default", "kube-system"].map(String::from).into();
    write(host, tenant, Report { namespaces, ..report.clone() }.to_data()).await;
}

/// Never returns.
pub(crate) async fn follow(
    host: &Client,
    guest: &Client,
    tenant: &str,
    report: &Report,
    syncer: &SetOnce<Arc<Syncer>>,
) {
    let (watches, own) =
        (Watches::default(), Config::default().fields(&format!("metadata.name={}", control_plane(tenant))));
    let namespaces = Api::<PartialObjectMeta<Namespace>>::all(guest.clone());
    let namespaces = watches.cache_with_last(namespaces, Config::default(), age);
    let written = watches.cache(reports(host), own, Written::read);
    tokio::join!(namespaces.synced(), written.synced());
    loop {
        let mut by_age: Vec<_> =
            namespaces.read().iter().map(|((_, name), made)| (made.clone(), name.clone())).collect();
        by_age.sort();
        let needed =
            by_age.into_iter().map(|(_, name)| name).filter(|name| !WITHOUT_HOST_NAMESPACE.contains(&name.as_str()));
        let mut report = Report { namespaces: needed.take(MAX_NAMESPACES).collect(), ..report.clone() };
        let written = written.read().values().next().cloned().unwrap_or_default();
        match syncer.get().and_then(|syncer| Some((syncer, syncer.census()?))) {
            Some((syncer, census)) => {
                for (namespace, object) in
                    census.iter().flat_map(|(name, it)| it.in_doubt.iter().map(move |it| (name, it)))
                {
                    report.in_doubt.push(object.replacen(' ', &format!(" {namespace}/"), 1));
                }
                if report.in_doubt.len() > MAX_NAMED {
                    let more = report.in_doubt.split_off(MAX_NAMED).len();
                    report.in_doubt.push(format!("{more} more"));
                }
                if !report.in_doubt.is_empty() && written.settled.as_ref() == Some(&report.session) {
                    syncer.settle();
                }
                report.taken = syncer.names_in_use(&written.propagated);
                report.checked = Some(written.propagated);
            }
            None => {
                let Report { in_doubt, checked, taken, .. } = written.report.clone();
                report = Report { in_doubt, checked, taken, ..report };
            }
        }
        if written.report != report {
            write(host, tenant, report.to_data()).await;
        }
        timeout(LOOK_AGAIN, watches.changed()).await.ok();
    }
}

/// A creation time has whole seconds. Within one, the version at which a namespace was first seen tells the order.
fn age(namespace: PartialObjectMeta<Namespace>, last: Option<&(Time, u64)>) -> Option<(Time, u64)> {
    let created = namespace.metadata.creation_timestamp?;
    match last {
        Some((same, version)) if *same == created => Some((created, *version)),
        _ => Some((created, namespace.metadata.resource_version?.parse().unwrap_or(0))),
    }
}

async fn write(host: &Client, tenant: &str, data: BTreeMap<&str, String>) {
    let (name, patch) = (control_plane(tenant), Patch::Merge(json!({"data": data})));
    persistently("the host", async || Ok(reports(host).patch_metadata(&name, &PatchParams::default(), &patch).await?))
        .await;
}

pub(crate) fn reports(host: &Client) -> Api<ConfigMap> {
    Api::namespaced(host.clone(), NAMESPACE)
}

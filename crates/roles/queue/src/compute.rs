//! CPU and memory that tenants' pods ask for, against what the metrics API says they use. Prometheus
//! cannot scrape that API itself.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use sublet_api::Compute;
use sublet_cluster::PodState;
use sublet_gpu::{Quantity, quantities};
use sublet_runtime::metrics::Gauges;
use sublet_runtime::{dynamic_api, for_each_listed};
use sublet_workload::items;

use crate::caches::Latest;

static REQUESTED: Gauges<3> = Gauges::new(
    "sublet_namespace_requests",
    ["tenant", "namespace", "resource"],
    "What its bound pods request: cpu in cores, and memory in bytes.",
);
static USED: Gauges<3> = Gauges::new(
    "sublet_namespace_usage",
    ["tenant", "namespace", "resource"],
    "What its pods use, by the metrics API, in the same units.",
);
static IS_UP: Gauges<0> = Gauges::new("sublet_metrics_api_up", [], "1 if the metrics API answers.");

/// As often as metrics-server measures.
const PAUSE: Duration = Duration::from_secs(15);

pub(crate) async fn watch(client: Client, mut latest: Latest) {
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    let api = dynamic_api(&client, &ApiResource::from_gvk_with_plural(&kind, "pods"), "");
    while latest.wait_for(Option::is_some).await.is_ok() {
        let mut used = BTreeMap::<(String, &str), Quantity>::new();
        let listed = for_each_listed(&api, ListParams::default(), |pod| {
            for usage in items(&pod.data["containers"]).iter().map(|container| quantities(&container["usage"])) {
                for resource in Compute::RESOURCES {
                    let namespace = pod.metadata.namespace.clone().unwrap_or_default();
                    *used.entry((namespace, resource)).or_default() += usage.get(resource).copied().unwrap_or_default();
                }
            }
        });
        let is_up = listed.await.is_ok();
        let Some(snapshot) = latest.borrow().clone() else { continue };
        let series = |namespace: &str, resource, amount: Quantity| {
            let (namespace, tenant) = snapshot.tenant_of.get_key_value(namespace)?;
            Some(([tenant.as_str(), namespace, resource], amount.millis() as f64 / 1000.0))
        };
        let bound =
            snapshot.pods.iter().map(|cached| &cached.pod).filter(|pod| matches!(pod.state, PodState::Bound(_)));
        REQUESTED.replace(
            bound
                .flat_map(|pod| {
                    Compute::RESOURCES.map(|name| {
                        series(&pod.namespace, name, pod.demand.request.get(name).copied().unwrap_or_default())
                    })
                })
                .flatten(),
        );
        USED.replace(
            used.iter()
                .filter(|_| is_up)
                .filter_map(|((namespace, resource), amount)| series(namespace, resource, *amount)),
        );
        IS_UP.replace([([], is_up.into())]);
        drop(snapshot);
        tokio::time::sleep(PAUSE).await;
    }
}

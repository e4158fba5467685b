//! All that the checks need of the cluster. A part that cannot be read holds the reason instead.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Pod};
use k8s_openapi::api::resource::v1::ResourceSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, ListParams, PostParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sublet_api::autoscaling::Autoscaling;
use sublet_api::names::{self, label};
use sublet_api::{
    GpuNode, GpuPool, GpuPoolStatus, GpuReservation, MaintenanceWindow, Pools, Settings, Tenant, Unreadable,
};
use sublet_client::Orphans;
use sublet_gpu::Catalogue;
use sublet_runtime::{Leaders, Problem, Raw, dynamic_api, explain, for_each_listed, refusal_code};
use sublet_workload::text;

/// Longer than the API server waits for our webhook.
const TIMEOUT: Duration = Duration::from_secs(20);

pub(super) type Part<T> = Result<T, String>;

pub(super) struct Snapshot {
    pub(super) now: Timestamp,
    /// Such as `v1.34.3`.
    pub(super) kubernetes: Part<String>,
    /// The version of Sublet, if it is installed.
    pub(super) installed: Part<Option<String>>,
    pub(super) leaders: Part<Leaders>,
    pub(super) missing_parts: Part<Vec<Problem>>,
    pub(super) orphans: Part<Vec<Orphans>>,
    pub(super) doubts: Part<Vec<sublet_fleet::Doubts>>,
    pub(super) unreadable_settings: Option<Unreadable>,
    /// Our mutating and our validating configuration, where they exist.
    pub(super) webhooks: Part<Vec<Value>>,
    /// What became of a dry run of a GPU pod in a tenant's namespace: the pod, or the refusal.
    pub(super) dry_run: Part<Result<Value, String>>,
    pub(super) nodes: Part<Vec<Value>>,
    pub(super) resource_slices: Part<Vec<Value>>,
    pub(super) daemon_sets: Part<Vec<Value>>,
    pub(super) api_groups: Part<Vec<String>>,
    pub(super) has_cluster_autoscaler: bool,
    /// EKS Auto Mode enforces network policies only if its ConfigMap says so.
    pub(super) has_eks_network_policies: bool,
    pub(super) tenants: Part<Vec<Tenant>>,
    pub(super) pools: Part<Pools>,
    /// Of each pool that opts in, its name and its condition.
    pub(super) mig_on_demand: Part<Vec<(String, Condition)>>,
    pub(super) reports: Part<Vec<GpuNode>>,
    pub(super) reservations: Part<Vec<GpuReservation>>,
    pub(super) windows: Part<Vec<MaintenanceWindow>>,
    pub(super) catalogue: Catalogue,
}

impl Snapshot {
    pub(super) async fn take(client: &Client) -> Self {
        let config_map =
            async |namespace, name| Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await;
        let ours = || ListParams::default().fields(&format!("metadata.name={}", names::WEBHOOK_CONFIGURATION));
        let (mutating, validating) = (
            list::<MutatingWebhookConfiguration>(client, ours()).await,
            list::<ValidatingWebhookConfiguration>(client, ours()).await,
        );
        let marker = read(config_map(names::SYSTEM_NAMESPACE, names::INSTALLATION)).await;
        let vpc_cni = read(config_map("kube-system", "amazon-vpc-cni")).await;
        let vpc_cni = vpc_cni.ok().flatten().and_then(|map| map.data).unwrap_or_default();
        let settings = typed::<Settings>(client).await.ok().and_then(|mut settings| settings.pop());
        let pools = typed::<GpuPool>(client).await;
        let learnt = read(config_map(names::SYSTEM_NAMESPACE, Autoscaling::CONFIG_MAP)).await.ok().flatten();
        let autoscaling = Autoscaling::read(learnt.and_then(|map| map.data).as_ref());
        let mig_condition = |pool: &GpuPool| {
            let found = pool.status.as_ref()?.conditions.iter().find(|c| c.type_ == GpuPoolStatus::MIG_ON_DEMAND)?;
            Some((pool.metadata.name.clone()?, found.clone()))
        };
        Self {
            now: Timestamp::now(),
            kubernetes: read(client.apiserver_version()).await.map(|version| version.git_version),
            installed: marker.map(|marker| {
                marker.map(|marker| marker.data.unwrap_or_default().remove("version").unwrap_or_default())
            }),
            leaders: read(Leaders::read(client)).await,
            missing_parts: read(sublet_install::missing_parts(client)).await,
            orphans: read(Orphans::find(client)).await,
            doubts: read(sublet_fleet::doubts(client)).await,
            unreadable_settings: settings.as_ref().and_then(|settings| settings.spec.unreadable.clone()),
            webhooks: mutating.and_then(|mutating| Ok([mutating, validating?].concat())),
            dry_run: dry_run(client).await,
            nodes: list::<Node>(client, ListParams::default()).await,
            resource_slices: list::<ResourceSlice>(client, ListParams::default()).await,
            daemon_sets: list::<DaemonSet>(client, ListParams::default()).await,
            api_groups: read(client.list_api_groups())
                .await
                .map(|list| list.groups.into_iter().map(|group| group.name).collect()),
            has_cluster_autoscaler: read(config_map("kube-system", "cluster-autoscaler-status"))
                .await
                .is_ok_and(|map| map.is_some()),
            has_eks_network_policies: vpc_cni.get("enable-network-policy-controller").is_some_and(|it| it == "true"),
            tenants: typed(client).await,
            pools: pools.clone().map(|pools| Pools::new(&pools).with_autoscaling(autoscaling.into())),
            mig_on_demand: pools.map(|pools| pools.iter().filter_map(mig_condition).collect()),
            reports: typed(client).await,
            reservations: typed(client).await,
            windows: typed(client).await,
            catalogue: settings.map(|settings| settings.spec.catalogue).unwrap_or_default(),
        }
    }

    pub(super) fn require_installation(&self) -> Part<()> {
        self.installed.as_ref()?.as_ref().map(drop).ok_or("Sublet is not installed".into())
    }
}

async fn read<T>(request: impl Future<Output = kube::Result<T>>) -> Part<T> {
    let answer = tokio::time::timeout(TIMEOUT, request).await.map_err(|_| "the API server did not answer")?;
    answer.map_err(|error| explain(&error))
}

/// A kind that the cluster does not know has no objects.
async fn list<K: Resource<DynamicType = ()>>(client: &Client, params: ListParams) -> Part<Vec<Value>> {
    let (api, mut objects) = (Raw::api::<K>(client), Vec::new());
    match for_each_listed(&api, params, |object| objects.push(Raw::json(object))).await {
        Err(error) if refusal_code(&error) != Some(404) => Err(explain(&error)),
        _ => Ok(objects),
    }
}

async fn typed<K: Resource<DynamicType = ()> + DeserializeOwned>(client: &Client) -> Part<Vec<K>> {
    let typed =
        |object| serde_json::from_value(object).map_err(|error| format!("cannot read a {}: {error}", K::kind(&())));
    list::<K>(client, ListParams::default()).await?.into_iter().map(typed).collect()
}

/// Only the API server can tell whether it reaches the webhook.
async fn dry_run(client: &Client) -> Part<Result<Value, String>> {
    let enforced = format!("{},{}=enforce,!{}", label::TENANT, label::MODE, label::BYPASS);
    let namespaces = list::<Namespace>(client, ListParams::default().labels(&enforced)).await?;
    let namespace = namespaces.iter().find(|namespace| namespace["status"]["phase"] == "Active");
    let namespace = namespace.ok_or("no tenant is enforced and without a bypass, so nothing calls it")?;
    let container = json!({"name": "probe", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let resource = ApiResource::erase::<Pod>(&());
    let mut pod = DynamicObject::new("", &resource).data(json!({"spec": {"containers": [container]}}));
    (pod.metadata.name, pod.metadata.generate_name) = (None, Some("sublet-doctor-".into()));
    let (api, params) = (
        dynamic_api(client, &resource, text(&namespace["metadata"]["name"])),
        PostParams { dry_run: true, field_manager: None },
    );
    Ok(read(api.create(&params, &pod)).await.map(Raw::json))
}

#[cfg(test)]
impl Snapshot {
    /// Of a cluster with Sublet and nothing else.
    pub(super) fn empty() -> Self {
        Self {
            now: Timestamp::from_second(1_800_000_000).expect("a time in range"),
            kubernetes: Ok("v1.34.3".into()),
            installed: Ok(Some(env!("CARGO_PKG_VERSION").into())),
            leaders: Ok(Leaders { are_running: true, problems: Vec::new() }),
            missing_parts: Ok(Vec::new()),
            orphans: Ok(Vec::new()),
            doubts: Ok(Vec::new()),
            unreadable_settings: None,
            webhooks: Ok(Vec::new()),
            dry_run: Err(String::new()),
            nodes: Ok(Vec::new()),
            resource_slices: Ok(Vec::new()),
            daemon_sets: Ok(Vec::new()),
            api_groups: Ok(Vec::new()),
            has_cluster_autoscaler: false,
            has_eks_network_policies: false,
            tenants: Ok(Vec::new()),
            pools: Ok(Pools::default()),
            mig_on_demand: Ok(Vec::new()),
            reports: Ok(Vec::new()),
            reservations: Ok(Vec::new()),
            windows: Ok(Vec::new()),
            catalogue: Catalogue::default(),
        }
    }
}

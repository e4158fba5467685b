//! The queue's watches, and the copy of them that one plan is made from.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use k8s_openapi::api::{batch, core::v1 as core, policy, storage};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::Value;
use sublet_api::names::{self, annotation, label};
use sublet_api::{
    GpuNode, GpuPool, Mode, Pools, Settings, SettingsSpec, Tenant, TenantSpec, TenantStatus, Usage, Wall, Walls,
};
use sublet_planner::{
    Claim, DisruptionBudget, Job, Ledger, Namespace, Node, Pod, PodReader, Report, Snapshot, Surroundings, Time, Volume,
};
use sublet_runtime::{Key, Mirror, Nodes, Problem, Raw, Watches};
use sublet_workload::{items, text};
use tokio::sync::watch;

use crate::notices::fingerprint;
use crate::orders::Tracking;

pub(crate) struct SeenPod {
    pub(crate) pod: Pod,
    pub(crate) version: String,
    /// The fingerprint of the notice that it shows.
    pub(crate) notice: Option<u64>,
    pub(crate) tracking: Tracking,
}

/// Only what the planner reads is worth waking for.
impl PartialEq for SeenPod {
    fn eq(&self, other: &Self) -> bool {
        self.pod == other.pod
    }
}

impl SeenPod {
    fn read(pod: &Value, reader: &mut PodReader) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let tracking = match items(&metadata["finalizers"]).iter().any(|finalizer| finalizer == names::JOB_TRACKING) {
            true => Tracking::Tracked,
            false if metadata["annotations"][annotation::UNTRACKED].is_string() => Tracking::Untracked,
            false => Tracking::Never,
        };
        Some(Self {
            pod: reader.read(pod)?,
            version: text(&metadata["resourceVersion"]).into(),
            notice: (status["reason"] == names::QUEUED).then(|| fingerprint(text(&status["message"]))),
            tracking,
        })
    }
}

#[derive(PartialEq)]
pub(crate) struct SeenTenant {
    spec: Arc<TenantSpec>,
    pub(crate) is_bypassed: bool,
    pub(crate) usage: Usage,
}

impl SeenTenant {
    fn read(tenant: Tenant) -> Option<Self> {
        let status = tenant.status?;
        let is_bypassed = status.condition(TenantStatus::BYPASSED).is_some();
        let mut spec = status.in_force?;
        if is_bypassed {
            // Its pods are still counted, and no longer evicted.
            (spec.rules.mode, spec.rules.walls) = (Some(Mode::Audit), Walls::default());
        }
        Some(Self { spec: Arc::new(spec), is_bypassed, usage: status.usage })
    }
}

pub(crate) struct View {
    pub(crate) pods: Arc<Mirror<Arc<SeenPod>>>,
    pub(crate) tenants: Arc<Mirror<SeenTenant>>,
    nodes: Nodes<Arc<Node>>,
    pools: Mirror<GpuPool>,
    settings: Mirror<Settings>,
    jobs: Mirror<Job>,
    disruption_budgets: Mirror<DisruptionBudget>,
    claims: Mirror<Claim>,
    volumes: Mirror<Volume>,
    late_classes: Mirror<()>,
    reports: Mirror<Arc<Report>>,
    namespaces: Mirror<Arc<Namespace>>,
}

impl View {
    /// Returns once every list is complete: a plan made on less would overspend.
    pub(crate) async fn open(client: &Client, watches: &Watches) -> Self {
        let (reader, not_failed) = (Mutex::<PodReader>::default(), Config::default().fields("status.phase!=Failed"));
        let pods = watches.mirror(Raw::api::<core::Pod>(client), not_failed, move |pod| {
            SeenPod::read(&Raw::json(pod), &mut reader.lock().unwrap_or_else(PoisonError::into_inner)).map(Arc::new)
        });
        let is_late = |class: &Value| (class["volumeBindingMode"] == "WaitForFirstConsumer").then_some(());
        let view = Self {
            pods: Arc::new(pods),
            tenants: Arc::new(watches.custom(client, SeenTenant::read)),
            nodes: Nodes::new(client, watches, |node, catalogue| Some(Arc::new(Node::from_object(node, catalogue)))),
            pools: watches.pools(client),
            settings: watches.settings(client),
            jobs: all::<batch::v1::Job, _>(client, watches, Job::from_object),
            disruption_budgets: all::<policy::v1::PodDisruptionBudget, _>(
                client,
                watches,
                DisruptionBudget::from_object,
            ),
            claims: all::<core::PersistentVolumeClaim, _>(client, watches, Claim::from_object),
            volumes: all::<core::PersistentVolume, _>(client, watches, |volume| Some(Volume::from_object(volume))),
            late_classes: all::<storage::v1::StorageClass, _>(client, watches, is_late),
            reports: watches.custom(client, |node: GpuNode| Some(Arc::new(Report::new(&node)))),
            namespaces: watches.mirror(
                Api::<PartialObjectMeta<core::Namespace>>::all(client.clone()),
                Config::default().labels(label::TENANT),
                |namespace| Namespace::new(namespace.labels(), namespace.annotations()).map(Arc::new),
            ),
        };
        tokio::join!(
            view.pods.synced(),
            view.tenants.synced(),
            view.pools.synced(),
            view.jobs.synced(),
            view.reports.synced()
        );
        tokio::join!(
            view.disruption_budgets.synced(),
            view.claims.synced(),
            view.volumes.synced(),
            view.late_classes.synced(),
            view.namespaces.synced()
        );
        view
    }

    pub(crate) async fn catch_up(&mut self) {
        self.nodes.follow(&self.settings).await;
    }

    /// A copy, so that a long pass holds up no watch.
    pub(crate) fn seen(&self, ledger: &Ledger) -> Seen {
        let tenants: Vec<_> =
            self.tenants.read().iter().map(|((_, name), tenant)| (name.clone(), tenant.spec.clone())).collect();
        let held = tenants
            .iter()
            .flat_map(|(name, spec)| spec.namespaces.iter().flatten().map(move |held| (held.clone(), name.clone())));
        Seen {
            pods: self.pods.read().values().cloned().collect(),
            tenant_of: held.collect(),
            tenants,
            nodes: self.nodes.read().values().cloned().collect(),
            pools: Pools::new(self.pools.read().values()),
            settings: self.settings.get(names::SETTINGS).map(|settings| settings.spec).unwrap_or_default(),
            jobs: self.jobs.read().clone(),
            disruption_budgets: self.disruption_budgets.read().clone(),
            claims: self.claims.read().clone(),
            volumes: self.volumes.read().clone(),
            late_classes: self.late_classes.read().clone(),
            reports: self.reports.read().clone(),
            namespaces: self.namespaces.read().clone(),
            ledger: ledger.without_decisions(),
        }
    }
}

fn all<K, T>(client: &Client, watches: &Watches, read: fn(&Value) -> Option<T>) -> Mirror<T>
where
    K: Resource<DynamicType = ()>,
    T: PartialEq + Send + Sync + 'static,
{
    watches.mirror(Raw::api::<K>(client), Config::default(), move |object| read(&Raw::json(object)))
}

/// The last one that was planned on, for those who work at their own pace. `None` while none can be.
pub(crate) type Latest = watch::Receiver<Option<Arc<Seen>>>;

pub(crate) struct Seen {
    /// In the order of their namespaces and names.
    pub(crate) pods: Vec<Arc<SeenPod>>,
    pub(crate) pools: Pools,
    /// By name.
    pub(crate) tenants: Vec<(String, Arc<TenantSpec>)>,
    /// By namespace.
    pub(crate) tenant_of: BTreeMap<String, String>,
    nodes: Vec<Arc<Node>>,
    pub(crate) settings: SettingsSpec,
    jobs: BTreeMap<Key, Job>,
    disruption_budgets: BTreeMap<Key, DisruptionBudget>,
    claims: BTreeMap<Key, Claim>,
    volumes: BTreeMap<Key, Volume>,
    late_classes: BTreeMap<Key, ()>,
    reports: BTreeMap<Key, Arc<Report>>,
    namespaces: BTreeMap<Key, Arc<Namespace>>,
    /// The part of it that bears on counting.
    pub(crate) ledger: Ledger,
}

impl Seen {
    pub(crate) fn snapshot(&self, now: Time, ledger: Ledger, batch: usize) -> Snapshot<'_> {
        let Self { jobs, disruption_budgets, claims, volumes, late_classes, reports, namespaces, .. } = self;
        Snapshot {
            now,
            settings: &self.settings,
            tenants: self.tenants.iter().map(|(name, spec)| (name.as_str(), spec.as_ref())).collect(),
            pools: &self.pools,
            nodes: self.nodes.iter().map(Arc::as_ref).collect(),
            pods: self.pods.iter().map(|seen| &seen.pod).collect(),
            surroundings: Surroundings { jobs, disruption_budgets, claims, volumes, late_classes, reports, namespaces },
            ledger,
            batch,
        }
    }

    /// Whether none of a tenant's GPU pods can start without the queue. A deleted tenant's cannot be made at all.
    pub(crate) fn is_gated(&self, tenant: &str) -> bool {
        let place = self.tenants.binary_search_by_key(&tenant, |(name, _)| name);
        place.ok().is_none_or(|place| self.tenants[place].1.rules.enforces(Wall::Gpus))
    }

    /// The objects that keep work from starting, since they have no last good value.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::from_iter(Problem::of_settings(&self.settings));
        for (pool, spec) in self.pools.specs() {
            if let Some(unreadable) = spec.unreadable.as_ref().filter(|unreadable| !unreadable.has_last_good) {
                let cause = format!("no work can start in pool {pool}, since its {unreadable}");
                problems.push(Problem::new("PoolUnreadable", cause, format!("correct the GpuPool {pool}")));
                break;
            }
        }
        problems
    }

    pub(crate) fn find(&self, pod: &Pod) -> Option<&Arc<SeenPod>> {
        let order = |seen: &Arc<SeenPod>| (&seen.pod.namespace, &seen.pod.name).cmp(&(&pod.namespace, &pod.name));
        self.pods.get(self.pods.binary_search_by(order).ok()?)
    }
}

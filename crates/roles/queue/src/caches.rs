//! The queue's watches, and the copy of them that one plan is made from.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};

use k8s_openapi::api::{batch, core::v1 as core, policy, resource, storage};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::Value;
use sublet_api::names::{self, annotation, label};
use sublet_api::{
    GpuNode, GpuPool, GpuReservation, MaintenanceWindow, Mode, Notice, Pools, Settings, Tenant, TenantSpec,
    TenantStatus, Usage, Wall, Walls,
};
use sublet_cluster::{
    Calendar, ClaimReader, DisruptionBudget, GpuReport, Job, Lister, Listers, Named, Namespace, Node, Pod, PodReader,
    Reservation, ResourceClaim, Snapshot, StorageClass, Volume, VolumeClaim, Window,
};
use sublet_gpu::dra::{ClaimSpec, DeviceClass};
use sublet_planner::Ledger;
use sublet_runtime::{Cache, Nodes, Problem, Raw, Watches};
use sublet_workload::{items, text};
use tokio::sync::{mpsc, watch};

use crate::autoscaling::AutoscalingCaches;
use crate::budgets::Hours;
use crate::calendar::acceptance::in_force;
use crate::calendar::statuses::valid_window;
use crate::departures::Departures;
use crate::disruptions::is_disrupted;
use crate::estimates::run_times::Finished;
use crate::in_time;
use crate::makers::Makers;

/// Whether a pod's Job would count its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tracking {
    Never,
    Tracked,
    /// We have removed the finalizer.
    Untracked,
}

/// Stands in for a notice, of which there may be tens of thousands.
pub(crate) fn fingerprint(notice: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(notice)
}

pub(crate) struct CachedPod {
    pub(crate) pod: Arc<Pod>,
    pub(crate) version: String,
    /// The fingerprint of the notice that it shows.
    pub(crate) notice: Option<u64>,
    pub(crate) tracking: Tracking,
}

/// Only what the planner reads is worth waking for.
impl PartialEq for CachedPod {
    fn eq(&self, other: &Self) -> bool {
        self.pod == other.pod
    }
}

impl CachedPod {
    fn read(pod: &Value, reader: &mut PodReader) -> Option<Self> {
        let (metadata, status, message) = (&pod["metadata"], &pod["status"], text(&pod["status"]["message"]));
        let tracking = match items(&metadata["finalizers"]).iter().any(|finalizer| finalizer == names::JOB_TRACKING) {
            true => Tracking::Tracked,
            false if metadata["annotations"][annotation::UNTRACKED].is_string() => Tracking::Untracked,
            false => Tracking::Never,
        };
        Some(Self {
            pod: Arc::new(reader.read(pod)?),
            version: text(&metadata["resourceVersion"]).into(),
            // The kubelet can bring the message back without the reason.
            notice: (status["reason"] == names::QUEUED || Notice::read(message).is_some())
                .then(|| fingerprint(message)),
            tracking,
        })
    }
}

#[derive(PartialEq)]
pub(crate) struct CachedTenant {
    pub(crate) spec: Arc<TenantSpec>,
    pub(crate) is_bypassed: bool,
    pub(crate) usage: Usage,
}

impl CachedTenant {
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

pub(crate) struct Caches {
    pub(crate) pods: Arc<Cache<Arc<CachedPod>>>,
    pub(crate) tenants: Arc<Cache<CachedTenant>>,
    pub(crate) departures: Arc<Departures>,
    pub(crate) finished: Arc<Finished>,
    pub(crate) makers: Makers,
    pub(crate) autoscaling: AutoscalingCaches,
    nodes: Nodes<Node>,
    is_1_34: bool,
    pools: Cache<GpuPool>,
    settings: Cache<Settings>,
    /// Those that have ended are here too, since a new leader bills the time that it has missed.
    reservations: Cache<Reservation>,
    windows: Cache<Window>,
    pub(crate) hours: Hours,
    jobs: Listed<Job>,
    disruption_budgets: Listed<DisruptionBudget>,
    volume_claims: Listed<VolumeClaim>,
    volumes: Listed<Volume>,
    late_binding_classes: Listed<StorageClass>,
    resource_claims: Listed<ResourceClaim>,
    claim_templates: Listed<Arc<ClaimSpec>>,
    device_classes: Listed<DeviceClass>,
    gpu_reports: Listed<GpuReport>,
    namespaces: Listed<Namespace>,
}

/// A snapshot shares these objects, and copies none.
type Listed<T> = Cache<Arc<Named<T>>>;

impl Caches {
    /// Returns once every list is complete: a plan made on less would overspend.
    /// The pods of Jobs that someone evicts are sent to `disrupted`.
    pub(crate) async fn open(client: &Client, watches: &Watches, disrupted: mpsc::Sender<Arc<CachedPod>>) -> Self {
        let (reader, departures) = (Mutex::<PodReader>::default(), Arc::<Departures>::default());
        let finished = Arc::<Finished>::default();
        let (noted, finishing) = (departures.clone(), finished.clone());
        let read = move |pod, before: Option<&Arc<CachedPod>>| {
            let (pod, reader) = (Raw::json(pod), &mut reader.lock().unwrap_or_else(PoisonError::into_inner));
            if is_disrupted(&pod) {
                // It may have exited already.
                let mut stopping = pod.clone();
                stopping["status"]["phase"] = "Running".into();
                if let Some(cached) = CachedPod::read(&stopping, reader).filter(|it| it.tracking == Tracking::Tracked) {
                    disrupted.try_send(Arc::new(cached)).ok();
                }
            } else if let Some(before) = before {
                finishing.note(&pod, &before.pod);
            }
            let cached = CachedPod::read(&pod, reader);
            if cached.is_none() {
                noted.note(&pod, before.map(|before| &before.pod), reader);
            }
            cached.map(Arc::new)
        };
        let pods = watches.cache_with_last(Raw::api::<core::Pod>(client), Config::default(), read);
        // Nothing that is stored shows a fault of the scheduler's. Without an answer, to reckon with it is the safe side.
        let version = in_time(client.apiserver_version()).await;
        let caches = Self {
            is_1_34: version.map_or(true, |version| version.git_version.starts_with("v1.34.")),
            pods: Arc::new(pods),
            departures,
            finished,
            makers: Makers::start(client, watches),
            autoscaling: AutoscalingCaches::open(client, watches).await,
            tenants: Arc::new(watches.custom(client, CachedTenant::read)),
            nodes: Nodes::new(client, watches, Node::from_object, Node::with_slices),
            pools: watches.pools(client),
            settings: watches.settings(client),
            reservations: watches.custom(client, |it: GpuReservation| in_force(&it)),
            windows: watches.custom(client, |it: MaintenanceWindow| valid_window(&it)),
            hours: Hours::new(client, watches),
            jobs: all::<batch::v1::Job, _>(client, watches, Job::from_object),
            disruption_budgets: all::<policy::v1::PodDisruptionBudget, _>(
                client,
                watches,
                DisruptionBudget::from_object,
            ),
            volume_claims: all::<core::PersistentVolumeClaim, _>(client, watches, VolumeClaim::from_object),
            volumes: all::<core::PersistentVolume, _>(client, watches, |volume| Some(Volume::from_object(volume))),
            late_binding_classes: all::<storage::v1::StorageClass, _>(client, watches, StorageClass::from_object),
            resource_claims: of_claims::<resource::v1::ResourceClaim, _>(client, watches, ClaimReader::read),
            claim_templates: of_claims::<resource::v1::ResourceClaimTemplate, _>(client, watches, ClaimReader::spec),
            device_classes: all::<resource::v1::DeviceClass, _>(client, watches, |it| {
                Some(DeviceClass::from_object(it))
            }),
            gpu_reports: watches
                .custom(client, |node: GpuNode| Some(Named::new("", &node.name_any(), GpuReport::new(&node)))),
            namespaces: watches.cache(
                Api::<PartialObjectMeta<core::Namespace>>::all(client.clone()),
                Config::default().labels(label::TENANT),
                |namespace| {
                    let read = Namespace::new(namespace.labels(), namespace.annotations())?;
                    Some(Named::new("", &namespace.name_any(), read))
                },
            ),
        };
        tokio::join!(
            caches.pods.synced(),
            caches.tenants.synced(),
            caches.pools.synced(),
            caches.jobs.synced(),
            caches.gpu_reports.synced()
        );
        tokio::join!(
            caches.disruption_budgets.synced(),
            caches.volume_claims.synced(),
            caches.volumes.synced(),
            caches.late_binding_classes.synced(),
            caches.namespaces.synced()
        );
        tokio::join!(caches.resource_claims.synced(), caches.claim_templates.synced(), caches.device_classes.synced());
        tokio::join!(caches.reservations.synced(), caches.windows.synced());
        caches
    }

    pub(crate) async fn catch_up(&mut self) {
        let has_budgets = self.tenants.read().values().any(|tenant| tenant.spec.gpus.hours_per_month.is_some());
        self.hours.follow(has_budgets).await;
        self.nodes.follow(&self.settings).await;
    }

    /// A copy, so that a long pass holds up no watch.
    pub(crate) fn snapshot(&mut self, ledger: &Ledger) -> QueueSnapshot {
        let tenants: BTreeMap<_, _> =
            self.tenants.read().iter().map(|((_, name), tenant)| (name.clone(), tenant.spec.clone())).collect();
        let mut tenant_of = BTreeMap::new();
        for (name, spec) in &tenants {
            for namespace in spec.namespaces.iter().flatten() {
                tenant_of.insert(namespace.clone(), name.clone());
            }
        }
        let (cached_pods, pods): (_, Vec<_>) =
            self.pods.read().values().map(|cached| (cached.clone(), cached.pod.clone())).unzip();
        let settings = self.settings.get(names::SETTINGS).map(|settings| settings.spec).unwrap_or_default();
        let nodes = self.nodes.all();
        let pools = self.autoscaling.learn(Pools::new(self.pools.read().values()), &nodes, &settings.catalogue);
        let calendar = Calendar {
            reservations: self.reservations.read().values().cloned().collect(),
            windows: self.windows.read().values().cloned().collect(),
        };
        let hours_used = self.hours.used(&tenants);
        let knows_the_hours = hours_used.is_some();
        let cluster = Snapshot {
            settings: Arc::new(settings),
            tenants,
            deleted_since: ledger.deleted_since().clone(),
            pools: Arc::new(pools),
            calendar: Arc::new(calendar),
            hours_used: hours_used.unwrap_or_default(),
            nodes,
            placeholders: self.autoscaling.placeholders(),
            has_the_scheduler_of_1_34: self.is_1_34,
            departures: self.departures.up_to(&pods),
            pods,
            stand_ins: Vec::new(),
            listers: Listers {
                makers: self.makers.answers(),
                jobs: lister(&self.jobs),
                disruption_budgets: lister(&self.disruption_budgets),
                volume_claims: lister(&self.volume_claims),
                volumes: lister(&self.volumes),
                late_binding_classes: lister(&self.late_binding_classes),
                resource_claims: lister(&self.resource_claims),
                claim_templates: lister(&self.claim_templates),
                device_classes: lister(&self.device_classes),
                gpu_reports: lister(&self.gpu_reports),
                namespaces: lister(&self.namespaces),
            },
        };
        QueueSnapshot { cluster: Arc::new(cluster), pods: cached_pods, tenant_of, knows_the_hours }
    }
}

fn all<K, T>(client: &Client, watches: &Watches, read: impl Fn(&Value) -> Option<T> + Send + 'static) -> Listed<T>
where
    K: Resource<DynamicType = ()>,
    T: PartialEq + Send + Sync + 'static,
{
    watches.cache(Raw::api::<K>(client), Config::default(), move |object| {
        let object = Raw::json(object);
        Some(Named::after(&object, read(&object)?))
    })
}

fn of_claims<K, T>(client: &Client, watches: &Watches, read: fn(&mut ClaimReader, &Value) -> T) -> Listed<T>
where
    K: Resource<DynamicType = ()>,
    T: PartialEq + Send + Sync + 'static,
{
    let reader = Mutex::<ClaimReader>::default();
    all::<K, _>(client, watches, move |it| {
        // A placeholder's devices are free for any work.
        let counts = it["metadata"]["namespace"] != names::PLACEHOLDER_NAMESPACE;
        counts.then(|| read(&mut reader.lock().unwrap_or_else(PoisonError::into_inner), it))
    })
}

fn lister<T>(cache: &Listed<T>) -> Lister<T> {
    Lister::from_sorted(cache.read().values().cloned().collect())
}

/// The last snapshot that was planned on, for those who work at their own pace. It is `None` while none can be.
pub(crate) type Latest = watch::Receiver<Option<Arc<QueueSnapshot>>>;

/// The cluster's snapshot, with what the queue needs to write to its pods.
pub(crate) struct QueueSnapshot {
    pub(crate) cluster: Arc<Snapshot>,
    /// These are the same pods, in the order of their namespaces and names.
    pub(crate) pods: Vec<Arc<CachedPod>>,
    /// The key is a namespace.
    pub(crate) tenant_of: BTreeMap<String, String>,
    /// This is false if the first budget has come after the caches caught up.
    pub(crate) knows_the_hours: bool,
}

impl QueueSnapshot {
    /// Whether none of a tenant's GPU pods can start without the queue. A deleted tenant's cannot be made at all.
    pub(crate) fn is_gated(&self, tenant: &str) -> bool {
        self.cluster.tenants.get(tenant).is_none_or(|spec| spec.rules.enforces(Wall::Gpus))
    }

    /// The objects that keep work from starting, since they have no last good value.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::from_iter(Problem::of_settings(&self.cluster.settings));
        for (pool, spec) in self.cluster.pools.specs() {
            if let Some(unreadable) = spec.unreadable.as_ref().filter(|unreadable| !unreadable.has_last_good) {
                let cause = format!("no work can start in pool {pool}, since its {unreadable}");
                problems.push(Problem::new("PoolUnreadable", cause, format!("correct the GpuPool {pool}")));
                break;
            }
        }
        problems
    }

    pub(crate) fn find(&self, pod: &Pod) -> Option<&Arc<CachedPod>> {
        let order =
            |cached: &Arc<CachedPod>| (&cached.pod.namespace, &cached.pod.name).cmp(&(&pod.namespace, &pod.name));
        self.pods.get(self.pods.binary_search_by(order).ok()?)
    }
}

//! All that the console knows at one moment, for any viewer. Pure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde::Serialize;
use serde_json::Value;
use sublet_api::names::annotation;
use sublet_api::{
    EvictionReason, GpuBudget, GpuNode, MemberCluster, Notice, Pools, SettingsSpec, Tenant, TenantSpec, WorkloadClass,
    names,
};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{Holding, holdings, line};
use sublet_cluster::{Node, Pod, PodReader, PodState, Snapshot, Time};
use sublet_gpu::Gpus;
use sublet_workload::text;

#[derive(PartialEq)]
pub(crate) struct CachedPod {
    pod: Arc<Pod>,
    /// Why it waits.
    notice: String,
}

impl CachedPod {
    pub(crate) fn read(raw: &Value, reader: &mut PodReader) -> Option<Self> {
        let pod = reader.read(raw).filter(|pod| {
            pod.waits()
                || pod.demand.class.is_some()
                || !pod.resource_claims.is_empty()
                || pod.demand.request.keys().any(|name| name.contains('/'))
        })?;
        Some(Self {
            notice: if pod.waits() { text(&raw["status"]["message"]).into() } else { String::new() },
            pod: Arc::new(pod),
        })
    }
}

/// Since when each idle pod of one node has been so, by its UID. Only from a report that can be relied on.
#[derive(PartialEq)]
pub(crate) struct Idlers(Vec<(String, Timestamp)>);

impl Idlers {
    pub(crate) fn read(report: &GpuNode) -> Option<Self> {
        let idle = report.spec.users().filter_map(|(_, user)| Some((user.uid.clone(), user.idle_since.as_ref()?.0)));
        report.doubt().is_none().then(|| Self(idle.collect()))
    }
}

/// A refusal, an eviction or a warning.
#[derive(PartialEq, Serialize)]
pub(crate) struct Trouble {
    pub(crate) time: Timestamp,
    pub(crate) namespace: String,
    kind: String,
    name: String,
    reason: String,
    message: String,
    fix: Option<String>,
}

impl Trouble {
    pub(crate) fn read(event: Event) -> Option<Self> {
        let (reason, message) = (event.reason?, event.message?);
        let (message, fix) = match serde_json::from_value::<EvictionReason>(reason.as_str().into()) {
            Ok(cause) => (message, Some(cause.help().into())),
            Err(_) => {
                let mut annotations = event.metadata.annotations.unwrap_or_default();
                (annotations.remove(annotation::FAULT).unwrap_or(message), annotations.remove(annotation::FIX))
            }
        };
        let (kind, name) = (event.involved_object.kind?, event.involved_object.name.unwrap_or_default());
        Some(Self {
            time: event.last_timestamp?.0,
            namespace: event.metadata.namespace?,
            kind,
            name,
            reason,
            message,
            fix,
        })
    }
}

/// `None` stands for what may not be read.
pub(crate) struct Sources {
    pub(crate) members: Vec<Arc<MemberCluster>>,
    pub(crate) tenants: Vec<(String, Arc<Tenant>)>,
    pub(crate) pods: Vec<Arc<CachedPod>>,
    pub(crate) events: Vec<Arc<Trouble>>,
    pub(crate) nodes: Vec<Arc<Node>>,
    pub(crate) pools: Option<Pools>,
    pub(crate) settings: SettingsSpec,
    pub(crate) reports: Option<Vec<Arc<Idlers>>>,
}

pub(crate) struct ConsoleSnapshot {
    pub(crate) members: Vec<Arc<MemberCluster>>,
    pub(crate) tenants: Vec<(String, Arc<Tenant>)>,
    /// By tenant.
    pub(crate) namespaces: HashMap<String, Vec<String>>,
    /// By name.
    pub(crate) nodes: BTreeMap<String, NodeView>,
    /// Each tenant's first, then each one's second, and so on.
    pub(crate) queue: Vec<Waiting>,
    /// The latest first.
    pub(crate) troubles: Vec<Arc<Trouble>>,
    /// How many nodes have a good report, if those may be read.
    pub(crate) reports: Option<usize>,
    /// Otherwise it lacks other tenants' pods, and which pool a node is in.
    pub(crate) is_whole: bool,
}

pub(crate) struct NodeView {
    pub(crate) pool: String,
    pub(crate) model: String,
    pub(crate) gpus: Gpus,
    pub(crate) is_usable: bool,
    pub(crate) holds: Vec<PodView>,
}

pub(crate) struct PodView {
    pub(crate) tenant: Option<String>,
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) user: String,
    pub(crate) class: Option<WorkloadClass>,
    pub(crate) gpus: Gpus,
    pub(crate) borrowed: Gpus,
    pub(crate) idle_since: Option<Timestamp>,
}

/// The pods of one owner that wait for one reason.
#[derive(Serialize)]
pub(crate) struct Waiting {
    tenant: String,
    pub(crate) namespace: String,
    name: String,
    user: String,
    class: Option<WorkloadClass>,
    /// Of the first of them, in their tenant's line.
    place: usize,
    pods: usize,
    gpus: f64,
    since: Timestamp,
    reason: Option<String>,
    message: Option<String>,
    help: Option<String>,
}

impl ConsoleSnapshot {
    pub(crate) fn new(
        Sources { tenants, pods, mut events, mut nodes, pools, settings, reports, members }: Sources,
        now: Timestamp,
    ) -> Self {
        nodes.retain(|node| !node.inventory.is_empty());
        let (is_whole, pools) = (pools.is_some(), pools.unwrap_or_default());
        // Without the pools, all guarantees have to count as one.
        let as_seen = |spec: TenantSpec| match is_whole {
            true => spec,
            false => TenantSpec {
                gpus: GpuBudget { guaranteed: spec.gpus.guaranteed_in_all(), ..GpuBudget::default() },
                ..spec
            },
        };
        let specs: BTreeMap<_, _> = tenants
            .iter()
            .filter_map(|(name, tenant)| Some((name.clone(), Arc::new(as_seen(with_reservations(tenant, now)?)))))
            .collect();
        let namespaces: HashMap<_, _> =
            specs.iter().map(|(name, spec)| (name.clone(), spec.namespaces_of(name))).collect();
        let snapshot = Arc::new(Snapshot {
            settings: Arc::new(settings),
            tenants: specs,
            pools: Arc::new(pools),
            nodes,
            pods: pods.iter().map(|cached| cached.pod.clone()).collect(),
            ..Snapshot::default()
        });
        let Snapshot { settings, pools, nodes, .. } = snapshot.as_ref();
        let place = |node: &Arc<Node>| {
            let model = node.inventory.devices().next().map(|(_, device)| device.card.name()).unwrap_or_default();
            let (pool, gpus) = (pools.of_node(&node.labels).into(), node.inventory.total());
            (node.name.clone(), NodeView { pool, model, gpus, is_usable: node.schedulable, holds: Vec::new() })
        };
        let mut places: BTreeMap<_, _> = nodes.iter().map(place).collect();
        let idle: HashMap<_, _> =
            reports.iter().flatten().flat_map(|idlers| &idlers.0).map(|(uid, since)| (uid, *since)).collect();
        for Holding { pod, tenant, gpus, borrowed, .. } in holdings(&ClusterState::new(&snapshot, Time::default())).pods
        {
            if let PodState::Bound(node) = &pod.state
                && let Some(place) = places.get_mut(node)
            {
                place.holds.push(PodView {
                    tenant: tenant.map(String::from),
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    user: pod.submitter.clone(),
                    class: pod.demand.class,
                    gpus,
                    borrowed,
                    idle_since: idle.get(&pod.uid).copied(),
                });
            }
        }

        // An eviction leaves an Event on each pod and one on their owner, which says it all.
        let same = |event: &Trouble| {
            (event.namespace.clone(), event.reason.clone(), event.message.clone(), event.time.as_second() / 10)
        };
        let of_owners: HashSet<_> = events
            .iter()
            .filter(|event| event.kind != "Pod" && event.reason != names::REFUSED)
            .map(|event| same(event))
            .collect();
        events.retain(|event| event.kind != "Pod" || !of_owners.contains(&same(event)));
        events.sort_by_key(|event| std::cmp::Reverse(event.time));
        let queue = queue(&pods, &namespaces, settings);
        Self {
            namespaces,
            nodes: places,
            queue,
            members,
            troubles: events,
            reports: reports.map(|all| all.len()),
            is_whole,
            tenants: tenants.clone(),
        }
    }
}

/// The spec in force, with the guarantees that it has now. They come from its status, since a member cannot read
/// reservations.
fn with_reservations(tenant: &Tenant, now: Timestamp) -> Option<TenantSpec> {
    let (mut spec, mut changes) = (tenant.in_force()?.clone(), BTreeMap::<_, i64>::new());
    for booking in tenant.status.as_ref()?.usage.reservations.iter().filter(|it| (it.start..it.end).contains(&now)) {
        *changes.entry(&booking.pool).or_default() += booking.gpus;
    }
    for (pool, change) in changes {
        let guaranteed = (i64::from(spec.gpus.guaranteed_in(pool)) + change).try_into().unwrap_or(0);
        if pool == names::DEFAULT_POOL {
            spec.gpus.guaranteed = guaranteed;
        } else {
            spec.gpus.pools.entry(pool.clone()).or_default().guaranteed = guaranteed;
        }
    }
    Some(spec)
}

fn queue(pods: &[Arc<CachedPod>], namespaces: &HashMap<String, Vec<String>>, settings: &SettingsSpec) -> Vec<Waiting> {
    let tenant_of: HashMap<_, _> =
        namespaces.iter().flat_map(|(tenant, held)| held.iter().map(move |name| (name, tenant))).collect();
    let mut by_tenant: BTreeMap<&String, Vec<&Pod>> = BTreeMap::new();
    let mut notices = HashMap::new();
    for cached in pods {
        if let Some(&tenant) = tenant_of.get(&cached.pod.namespace) {
            by_tenant.entry(tenant).or_default().push(&cached.pod);
            notices.insert((&cached.pod.namespace, &cached.pod.name), &cached.notice);
        }
    }
    let mut rows = Vec::new();
    for (tenant, pods) in by_tenant {
        let mut known = HashMap::new();
        for (pod, place) in line(&pods).into_iter().zip(1..) {
            let notice = Notice::read(notices[&(&pod.namespace, &pod.name)]);
            let service = pod.service().and_then(|service| service.name.split('/').nth(1));
            let name = service.or(pod.owner.as_ref().map(|owner| owner.name.as_str())).unwrap_or(&pod.name);
            let rank = known.len();
            let row = *known.entry((&pod.namespace, name, notice.map(|notice| notice.code))).or_insert_with(|| {
                let [reason, message, help] = notice
                    .map(|one| [one.code, one.message, one.help].map(|text| Some(text.into())))
                    .unwrap_or_default();
                let (tenant, namespace, user) = (tenant.clone(), pod.namespace.clone(), pod.submitter.clone());
                let (name, class, since) = (name.into(), pod.demand.class, pod.created.into());
                rows.push((
                    rank,
                    Gpus::ZERO,
                    Waiting {
                        tenant,
                        namespace,
                        name,
                        user,
                        class,
                        place,
                        pods: 0,
                        gpus: 0.0,
                        since,
                        reason,
                        message,
                        help,
                    },
                ));
                rows.len() - 1
            });
            rows[row].1 += [&pod.demand.request, &pod.demand.claimed_gpus]
                .map(|it| settings.catalogue.value_by_name(it))
                .into_iter()
                .sum();
            rows[row].2.pods += 1;
        }
    }
    rows.sort_by_key(|(rank, _, row)| (*rank, row.since));
    rows.into_iter().map(|(_, gpus, row)| Waiting { gpus: gpus.rounded(), ..row }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_drawn_as_borrowed_only_outside_its_tenants_reservation() {
        let at = |hour: u32| format!("2027-03-02T{hour:02}:00:00Z");
        let booking = json!({"name": "r", "pool": "default", "gpus": 3, "start": at(8), "end": at(10)});
        let status =
            json!({"inForce": {"namespaces": ["a"], "gpus": {"guaranteed": 1}}, "usage": {"reservations": [booking]}});
        let tenant =
            Arc::new(serde_json::from_value::<Tenant>(json!({"metadata": {}, "spec": {}, "status": status})).unwrap());
        let node = json!({"metadata": {"name": "n"}, "status": {"allocatable": {"nvidia.com/gpu": 8}}});
        let containers = json!([{"resources": {"limits": {"nvidia.com/gpu": 4}}}]);
        let pod = json!({"metadata": {"namespace": "a"}, "spec": {"nodeName": "n", "containers": containers}});
        for pools in [None, Some(Pools::default())] {
            let borrowed = [7, 8, 10].map(|hour| {
                let sources = Sources {
                    members: Vec::new(),
                    tenants: vec![("a".into(), tenant.clone())],
                    pods: vec![Arc::new(CachedPod::read(&pod, &mut PodReader::default()).unwrap())],
                    events: Vec::new(),
                    nodes: vec![Arc::new(Node::from_object(&node, &Default::default()))],
                    pools: pools.clone(),
                    settings: SettingsSpec::default(),
                    reports: None,
                };
                ConsoleSnapshot::new(sources, at(hour).parse().unwrap()).nodes["n"].holds[0].borrowed
            });
            assert_eq!(borrowed, [3, 0, 3].map(Gpus::cards));
        }
    }
}

//! What the operator would do if some files were applied. Only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sublet_api::{GpuPool, GpuReservation, Kind, MaintenanceWindow, Settings, Tenant, TenantStatus};
use sublet_policy::KubernetesVersion;
use sublet_runtime::{Watches, explain, explained, refusal_code};
use sublet_tenancy::{Environment, Fault, Id, Object, Tree};
use tokio::time::timeout;

use crate::breaches::{self, Breach, State};
use crate::changes::{Action, changes};
use crate::desired::Desired;
use crate::live::Detail;
use crate::observe::Caches;
use crate::snapshot::Snapshot;
use crate::{namespaces, warnings};

/// Objects that would be applied over the live ones. Those that it does not name stay, unless it prunes.
#[derive(Default)]
pub struct Proposal {
    pub tenants: Vec<Tenant>,
    pub pools: Vec<GpuPool>,
    pub settings: Option<Settings>,
    pub reservations: Vec<GpuReservation>,
    pub windows: Vec<MaintenanceWindow>,
    pub prunes: bool,
}

/// `before` is `None` for an object that would be made, and `after` for one that would be deleted.
#[derive(Debug)]
pub struct Difference {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

pub struct Preview {
    /// The proposed objects themselves first, then what follows from them.
    pub differences: Vec<Difference>,
    pub breaches: Vec<Breach>,
    pub warnings: Vec<String>,
    /// A sentence for each namespace that would go to another team.
    pub withdrawals: Vec<String>,
    pub tree: Tree,
    /// With the pools and the settings that would be in force.
    pub environment: Environment,
    /// The proposed tenants that would not be ready, and the others that the proposal would break.
    pub faults: BTreeMap<String, Fault>,
}

pub async fn preview(client: &Client, proposal: Proposal) -> Result<Preview> {
    // A watch would retry this for ever. Without the CRD, there simply are no Tenants yet.
    match Api::<Tenant>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await {
        Err(error) if refusal_code(&error) != Some(404) => return Err(explained(error)),
        _ => {}
    }
    let mut observer = Caches::open(client, &Watches::default(), Detail::Whole);
    let read = timeout(Duration::from_secs(60), observer.catch_up()).await.ok();
    read.context("cannot read all that Sublet manages; plan needs an admin's rights to list")?;

    let proposed: BTreeSet<_> = proposal.tenants.iter().map(ResourceExt::name_any).collect();
    let proposed_pools: Vec<_> = proposal.pools.iter().map(ResourceExt::name_any).collect();
    let (mut current, mut live) = (Desired::default(), observer.snapshot());
    live.derive_cluster();
    current.update(&live);
    let mut snapshot = observer.snapshot();
    let mut dated = differences_of(client, &proposal.reservations, proposal.prunes).await?;
    dated.extend(differences_of(client, &proposal.windows, proposal.prunes).await?);
    let mut differences = propose(&mut snapshot, proposal);
    differences.append(&mut dated);
    snapshot.derive_cluster();
    // It shows how things end up, and a namespace is closed only for a moment of its handover.
    for record in snapshot.cluster.records.values_mut() {
        Arc::make_mut(record).handovers_done = u32::MAX;
    }
    let mut desired = Desired::default();
    desired.update(&snapshot);

    for (tenant, changes) in changes(&desired, &snapshot) {
        let rendered = desired.tenants.get(tenant).map(|rendered| rendered.blueprint.objects(&desired.environment));
        let rendered = rendered.unwrap_or_else(|| desired.pool_roles.clone());
        differences.extend(changes.into_iter().filter_map(|(id, action)| difference(id, action, &rendered, &snapshot)));
    }
    let is_ready = |tenant: &Tenant| {
        tenant.status.as_ref().and_then(|s| s.condition(TenantStatus::READY)).is_some_and(|c| c.status == "True")
    };
    let concerned = snapshot.tenants.iter().filter(|(name, tenant)| proposed.contains(*name) || is_ready(tenant));
    let fault = |name: &String| {
        let gap = || desired.tenants.get(name)?.blueprint.gap(&desired.environment);
        Some((name.clone(), desired.tree.get(name)?.fault.clone().or_else(gap)?))
    };
    let version =
        KubernetesVersion::of_server(&client.apiserver_version().await.map_err(explained)?).unwrap_or_default();
    let (before, after) = (State::new(&current, &live, version), State::new(&desired, &snapshot, version));
    let breaches = breaches::find(client, &before, &after).await;
    let breaches = breaches.map_err(|error| anyhow!("cannot read the running pods: {}", explain(&error)))?;
    let of_limits = warnings::of_limits(client, &current, &desired).await.map_err(explained)?;
    let withdrawals = warnings::of_moves(client, &desired, &live).await.map_err(explained)?;
    Ok(Preview {
        withdrawals,
        warnings: [
            warnings::of_pools(&desired, &snapshot, &proposed_pools),
            of_limits,
            warnings::of_clusters(&current, &desired),
        ]
        .concat(),
        differences,
        breaches,
        faults: concerned.filter_map(|(name, _)| fault(name)).collect(),
        tree: desired.tree,
        environment: desired.environment,
    })
}

fn propose(snapshot: &mut Snapshot, proposal: Proposal) -> Vec<Difference> {
    let mut differences = Vec::new();
    if proposal.prunes {
        let pools: BTreeSet<_> = proposal.pools.iter().map(ResourceExt::name_any).collect();
        let tenants: BTreeSet<_> = proposal.tenants.iter().map(ResourceExt::name_any).collect();
        differences.extend(snapshot.pools.extract_if(.., |name, _| !pools.contains(name)).map(|(_, it)| deletion(&it)));
        let pruned = snapshot.tenants.extract_if(.., |name, _| !tenants.contains(name));
        differences.extend(pruned.map(|(_, tenant)| deletion(tenant.as_ref())));
    }
    if let Some(settings) = proposal.settings {
        differences.extend(spec_difference(snapshot.settings.as_ref(), &settings));
        snapshot.settings = Some(settings);
    }
    for pool in proposal.pools {
        differences.extend(spec_difference(snapshot.pools.get(&pool.name_any()), &pool));
        snapshot.pools.insert(pool.name_any(), pool);
    }
    for tenant in proposal.tenants {
        let live = snapshot.tenants.get(&tenant.name_any()).map(AsRef::as_ref);
        differences.extend(spec_difference(live, &tenant));
        let proposed = Tenant { spec: tenant.spec.clone(), ..live.unwrap_or(&tenant).clone() };
        snapshot.tenants.insert(tenant.name_any(), Arc::new(proposed));
    }
    differences
}

/// For a kind that the operator does not watch.
async fn differences_of<K>(client: &Client, proposed: &[K], prunes: bool) -> Result<Vec<Difference>>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::Serialize + DeserializeOwned,
{
    if proposed.is_empty() && !prunes {
        return Ok(Vec::new());
    }
    let mut live: BTreeMap<_, _> = match Api::<K>::all(client.clone()).list(&ListParams::default()).await {
        Ok(list) => list.into_iter().map(|object| (object.name_any(), object)).collect(),
        Err(error) if refusal_code(&error) == Some(404) => BTreeMap::new(),
        Err(error) => return Err(explained(error)),
    };
    let mut differences: Vec<_> =
        proposed.iter().filter_map(|new| spec_difference(live.remove(&new.name_any()).as_ref(), new)).collect();
    if prunes {
        differences.extend(live.values().map(deletion));
    }
    Ok(differences)
}

fn deletion<K: Resource<DynamicType = ()> + serde::Serialize>(live: &K) -> Difference {
    let before = Some(json!({"spec": json!(live)["spec"]}));
    Difference { kind: K::kind(&()).into(), namespace: String::new(), name: live.name_any(), before, after: None }
}

fn spec_difference<K: Resource<DynamicType = ()> + serde::Serialize>(live: Option<&K>, new: &K) -> Option<Difference> {
    let spec = |object: &K| json!({"spec": json!(object)["spec"]});
    let (before, after) = (live.map(spec), Some(spec(new)));
    let (kind, name) = (K::kind(&()).into(), new.name_any());
    (before != after).then_some(Difference { kind, namespace: String::new(), name, before, after })
}

fn difference(id: &Id, action: Action, rendered: &[Object], snapshot: &Snapshot) -> Option<Difference> {
    let live = snapshot.objects.get(id).and_then(|live| live.whole.as_ref());
    let mut before = live.map(|live| live.ours.clone());
    let mut after = match action {
        Action::Apply(_) => rendered.iter().find(|object| object.id == *id).cloned(),
        Action::Prune => None,
        Action::Release => before.as_ref().map(sublet_tenancy::released_namespace),
    };
    if let (Some(after), Some(live), Kind::NAMESPACE) = (&mut after, live, id.kind) {
        let given_back = namespaces::give_back(live, after, action == Action::Release);
        let labels = given_back["labels"].as_object().into_iter().flatten();
        after.labels.extend(labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))));
    }
    // Shows the values that we would take over from others, such as a Pod Security level.
    if let (Some(before), Some(after), Some(live)) = (&mut before, &after, live) {
        let taken = live.labels.iter().filter(|(key, _)| after.labels.contains_key(*key));
        before.labels.extend(taken.map(|(key, value)| (key.clone(), value.clone())));
    }
    // What others have filled in is no difference.
    if let Some(before) = before.as_mut().filter(|_| id.is_filled_in()) {
        before.body = after.as_ref().map(|after| after.body.clone()).unwrap_or_default();
    }
    if before == after {
        return None;
    }
    if id.kind == Kind::SECRET {
        let data = |object: &Option<Object>| object.as_ref().map(|object| object.body.get("data").cloned());
        let new = if data(&before) == data(&after) { "(hidden)" } else { "(hidden, new)" };
        for (object, mask) in [(&mut before, "(hidden)"), (&mut after, new)] {
            object.iter_mut().for_each(|object| drop(object.body.insert("data".into(), json!(mask))));
        }
    }
    let [before, after] = [before, after].map(|object| object.as_ref().map(Object::to_json));
    Some(Difference {
        kind: id.kind.name.into(),
        namespace: id.namespace.clone(),
        name: id.name.clone(),
        before,
        after,
    })
}

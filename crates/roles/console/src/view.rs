//! The part of the snapshot that one viewer may see. Nothing leaves the console but through here. Pure.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use sublet_api::{MemberCluster, Tenant, TenantStatus};
use sublet_gpu::Gpus;

use crate::rights::Rights;
use crate::snapshot::{ConsoleSnapshot, NodeView, PodView};

/// Of each list. Its total is given too.
const MAX_ROWS: usize = 100;

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    pool: &'a str,
    model: &'a str,
    gpus: f64,
    usable: bool,
    held: Vec<Share<'a>>,
}

#[derive(Serialize)]
struct Share<'a> {
    tenant: Option<&'a str>,
    gpus: f64,
    borrowed: bool,
    idle: bool,
}

#[derive(Serialize)]
struct State<'a> {
    nodes: Vec<Node<'a>>,
    #[serde(flatten)]
    rest: Value,
}

pub(crate) fn state(snapshot: &ConsoleSnapshot, rights: &Rights) -> impl Serialize {
    let places = || snapshot.nodes.iter().filter(|(name, _)| rights.nodes.has(name));
    let holds = places().flat_map(|(node, place)| place.holds.iter().map(move |hold| (node, hold)));
    let mut idle: Vec<_> =
        holds.filter(|(_, hold)| hold.idle_since.is_some() && rights.pods.has(&hold.namespace)).collect();
    idle.sort_by_key(|(_, hold)| hold.idle_since);
    let tenants = snapshot.tenants.iter().filter(|(name, _)| rights.tenants.has(name));
    let rest = json!({
        "seesAllHolders": snapshot.is_whole,
        "reportingNodes": snapshot.reports,
        "tenants": tenants.map(|(name, one)| tenant(name, one)).collect::<Value>(),
        "members": snapshot.members.iter().filter(|_| rights.sees_members).map(|one| member(one)).collect::<Value>(),
        "queue": some(snapshot.queue.iter().filter(|row| rights.pods.has(&row.namespace)), |row| json!(row)),
        "idle": some(idle.into_iter(), |(node, hold)| pod(node, hold)),
        "events": some(snapshot.troubles.iter().filter(|event| rights.events.has(&event.namespace)), |event| json!(**event)),
    });
    State { nodes: places().map(|(name, place)| node(name, place, rights)).collect(), rest }
}

/// `None` for a node that is not there, or not the viewer's to see.
pub(crate) fn pods_on(snapshot: &ConsoleSnapshot, rights: &Rights, node: &str) -> Option<Value> {
    let holds = snapshot.nodes.get(node).filter(|_| rights.nodes.has(node))?.holds.iter();
    Some(
        json!({"pods": holds.filter(|hold| rights.pods.has(&hold.namespace)).map(|hold| pod(node, hold)).collect::<Value>()}),
    )
}

fn some<T>(mut all: impl Iterator<Item = T>, show: impl Fn(T) -> Value) -> Value {
    let items: Vec<_> = all.by_ref().take(MAX_ROWS).map(show).collect();
    json!({"total": items.len() + all.count(), "items": items})
}

/// Of other tenants' work it says only how many GPUs are taken.
fn node<'a>(name: &'a str, place: &'a NodeView, rights: &Rights) -> Node<'a> {
    let mut shares: BTreeMap<_, Gpus> = BTreeMap::new();
    for hold in &place.holds {
        let tenant =
            hold.tenant.as_deref().filter(|tenant| rights.tenants.has(tenant) && rights.pods.has(&hold.namespace));
        for (borrowed, gpus) in [(false, hold.gpus.saturating_sub(hold.borrowed)), (true, hold.borrowed)] {
            let is_seen = tenant.is_some();
            *shares
                .entry((!is_seen, tenant, is_seen && borrowed, is_seen && hold.idle_since.is_some()))
                .or_default() += gpus;
        }
    }
    let held = shares.into_iter().filter(|(_, gpus)| *gpus > Gpus::ZERO);
    let held = held
        .map(|((_, tenant, borrowed, idle), gpus)| Share { tenant, gpus: gpus.rounded(), borrowed, idle })
        .collect();
    Node { name, pool: &place.pool, model: &place.model, gpus: place.gpus.rounded(), usable: place.is_usable, held }
}

fn pod(node: &str, hold: &PodView) -> Value {
    json!({
        "node": node,
        "tenant": hold.tenant,
        "namespace": hold.namespace,
        "name": hold.pod,
        "user": hold.user,
        "class": hold.class,
        "gpus": hold.gpus.rounded(),
        "borrowed": hold.borrowed.rounded(),
        "idleSince": hold.idle_since,
    })
}

fn tenant(name: &str, tenant: &Tenant) -> Value {
    let (status, spec) = (tenant.status.clone().unwrap_or_default(), tenant.in_force());
    json!({
        "name": name,
        "parent": spec.and_then(|spec| spec.parent.as_ref()),
        "problem": status.condition(TenantStatus::READY).filter(|ready| ready.status != "True").map(|ready| &ready.message),
        "namespaces": spec.map(|spec| spec.namespaces_of(name)).unwrap_or_default(),
        "classes": spec.map(|spec| spec.rules.allowed_classes()).unwrap_or_default(),
        "defaultClass": spec.and_then(|spec| spec.rules.default_class),
        "limit": spec.and_then(|spec| spec.gpus.limit),
        "guaranteed": status.usage.guaranteed,
        "used": status.usage.gpus,
        "borrowed": status.usage.borrowed,
        "lent": status.usage.lent,
        "waiting": status.usage.waiting_gpus,
        "clusters": status.clusters,
    })
}

fn member(member: &MemberCluster) -> Value {
    let status = member.status.clone().unwrap_or_default();
    json!({
        "name": member.metadata.name,
        "state": member.health(),
        "message": member.ready().map(|ready| &ready.message),
        "limit": status.limit,
        "used": status.used_gpus,
        "free": status.free_gpus,
        "largestFreeNode": status.largest_free_node,
        "cards": status.cards,
    })
}

//! Shows on the hub what is known of each member: in its MemberCluster, its Node, the Tenants and the metrics.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use serde_json::{Value, json};
use sublet_api::fleet::{ClusterReason, ClusterStatus, Health, MemberClusterStatus};
use sublet_api::{Kind, MemberCluster, Tenant, TenantStatus};
use sublet_runtime::metrics::Gauges;
use sublet_runtime::{RawApi, condition, explain, refusal_code};
use tokio::time::{sleep, timeout};

use crate::member::State;
use crate::tenants::{self, Tenants};
use crate::{Fleet, doubts, node};

static STATES: Gauges<2> =
    Gauges::new("sublet_member_state", ["cluster", "state"], "1 for the state that a member is in.");
static CARDS: Gauges<2> =
    Gauges::new("sublet_member_cards", ["cluster", "model"], "The cards in the pools that a member lets the hub use.");
static GPUS: Gauges<2> = Gauges::new(
    "sublet_member_gpus",
    ["cluster", "measure"],
    "The hub's share of a member (limit, guaranteed, used, waiting), and the room there (free, largest_free_node).",
);
static TENANT_GPUS: Gauges<3> = Gauges::new(
    "sublet_member_tenant_gpus",
    ["cluster", "tenant", "measure"],
    "What a tenant has in a member: guaranteed, used and waiting.",
);

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// Each write wakes every role on the hub.
const PAUSE_AFTER_WRITING: Duration = Duration::from_millis(750);
const AT_LEAST_EVERY: Duration = Duration::from_secs(2);

/// Never returns.
pub(crate) async fn run(fleet: Arc<Fleet>, kubelet: Option<SocketAddr>) {
    let (mut changes, mut nodes) = (fleet.changes.subscribe(), BTreeMap::<_, node::Upkeep>::new());
    loop {
        let (members, tenants, mut writes) = (fleet.states(), Tenants(fleet.all_tenants()), Vec::new());
        nodes.retain(|uid, _| members.iter().any(|(cluster, _)| cluster.uid() == *uid));
        for (cluster, state) in &members {
            let status = status_of(cluster, state);
            if cluster.status.as_ref() != Some(&status) {
                writes.push((Kind::MEMBER_CLUSTER, cluster.name_any(), "/status", json!(status)));
            }
            let current = MemberCluster { status: Some(status), ..MemberCluster::clone(cluster) };
            nodes.entry(cluster.uid()).or_default().run(&fleet.hub, &current, kubelet).await;
        }
        for (name, tenant) in &tenants.0 {
            let standings = standings(&tenants, tenant, &members);
            if tenant.status.as_ref().is_some_and(|status| status.clusters != standings) {
                writes.push((Kind::TENANT, name.clone(), "/status/clusters", json!(standings)));
            }
        }
        show(&members, &tenants);
        for (kind, name, field, value) in &writes {
            let operations: Value = json!([{"op": "add", "path": field, "value": value}]);
            match RawApi::new(&fleet.hub, *kind, "").status().json_patch(name, &operations).await {
                Err(error) if refusal_code(&error) != Some(404) => {
                    tracing::warn!(kind = kind.name, name, error = explain(&error), "cannot write a status")
                }
                _ => {}
            }
        }
        sleep(if writes.is_empty() { MIN_PAUSE } else { PAUSE_AFTER_WRITING }).await;
        timeout(AT_LEAST_EVERY, changes.changed()).await.ok();
    }
}

/// The time of an outage's start is kept here, so no restart of the hub sets the clock of a failover back.
fn status_of(cluster: &MemberCluster, state: &State) -> MemberClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let share = state.link.as_ref().and_then(|link| link.share());
    if state.health != Health::Connecting || status.conditions.is_empty() {
        let holds = (!state.health.is_out_of_sight()).then_some(state.health == Health::Ready);
        let (generation, reason) = (cluster.metadata.generation, state.health.name());
        let ready =
            condition(&status.conditions, generation, (TenantStatus::READY, holds), &reason, state.message.clone());
        status.conditions.retain(|it| it.type_ != TenantStatus::READY);
        status.conditions.insert(0, ready);
    }
    if let Some(link) = &state.link {
        doubts::note(&mut status, cluster, link.census());
    }
    let Some(share) = share else { return status };
    let largest = share.offer.free_nodes().map(|(_, node, _)| node.inventory.total()).max();
    MemberClusterStatus {
        limit: share.limit,
        guaranteed: share.usage.guaranteed,
        used_gpus: share.usage.gpus,
        waiting_gpus: share.usage.waiting_gpus,
        cards: share.offer.hardware.cards(),
        free_gpus: share.offer.free,
        largest_free_node: largest.unwrap_or_default().rounded(),
        hardware: share.offer.hardware.clone(),
        ..status
    }
}

fn standings(tenants: &Tenants, tenant: &Tenant, members: &[(Arc<MemberCluster>, State)]) -> Vec<ClusterStatus> {
    let (name, Some(status)) = (tenant.name_any(), &tenant.status) else { return Vec::new() };
    let standing = |member: &str| {
        let Some((cluster, state)) = members.iter().find(|(cluster, _)| cluster.name_any() == member) else {
            return ClusterStatus::not_ready(
                ClusterReason::NotJoined,
                "no member of this name has joined; run sublet fleet join, or correct spec.clusters",
            );
        };
        let (link, share) = (state.link.as_ref(), state.link.as_ref().and_then(|link| link.share()));
        let refusal = link.and_then(|link| link.refusals().get(&name).cloned());
        let heard =
            link.zip(share.as_ref()).map(|(link, share)| (link.share_name.as_str(), &share.offer, refusal.as_ref()));
        let last =
            status.clusters.iter().find(|it| it.name == member && it.observed_generation == status.observed_generation);
        match (tenants::standing(tenants, &name, cluster, heard), state.health) {
            (Some(standing), Health::Ready) => standing,
            (Some(standing), _) if !standing.ready => standing,
            (_, Health::Ready | Health::Connecting) => last.cloned().unwrap_or_else(|| {
                ClusterStatus::not_ready(ClusterReason::ClusterPending, "the member has not put this spec in force yet")
            }),
            _ => ClusterStatus {
                ready: false,
                reason: ClusterReason::ClusterUnavailable.code().into(),
                message: state.message.clone(),
                ..last.cloned().unwrap_or_default()
            },
        }
    };
    let listed =
        tenant.in_force().iter().flat_map(|spec| spec.clusters.clone()).map(|cluster| cluster.name).collect::<Vec<_>>();
    listed
        .into_iter()
        .map(|name| ClusterStatus {
            observed_generation: status.observed_generation,
            name: name.clone(),
            ..standing(&name)
        })
        .collect()
}

fn show(members: &[(Arc<MemberCluster>, State)], tenants: &Tenants) {
    let members: Vec<_> = members
        .iter()
        .map(|(cluster, state)| (cluster.name_any(), state.health.name(), cluster.status.as_ref()))
        .collect();
    STATES.replace(members.iter().map(|(name, state, _)| ([name.as_str(), state], 1.0)));
    let known = || members.iter().filter_map(|(name, _, status)| Some((name.as_str(), (*status)?)));
    CARDS
        .replace(known().flat_map(|(name, status)| {
            status.cards.iter().map(move |(model, cards)| ([name, model.as_str()], *cards))
        }));
    GPUS.replace(known().flat_map(|(name, status)| {
        let measures = [
            ("guaranteed", status.guaranteed.into()),
            ("used", status.used_gpus),
            ("waiting", status.waiting_gpus),
            ("free", status.free_gpus),
            ("largest_free_node", status.largest_free_node),
        ];
        measures
            .into_iter()
            .chain(status.limit.map(|limit| ("limit", limit.into())))
            .map(move |(measure, gpus)| ([name, measure], gpus))
    }));
    let standings = tenants
        .0
        .iter()
        .flat_map(|(name, tenant)| tenant.status.iter().flat_map(|it| &it.clusters).map(move |it| (name, it)));
    TENANT_GPUS.replace(standings.flat_map(|(tenant, it)| {
        [("guaranteed", it.guaranteed.into()), ("used", it.gpus), ("waiting", it.waiting_gpus)]
            .map(|(measure, gpus)| ([it.name.as_str(), tenant.as_str(), measure], gpus))
    }));
}

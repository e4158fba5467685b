use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use sublet_api::fleet::{ClusterStatus, Health};
use sublet_api::{ConditionReason, MemberCluster, Tenant};
use sublet_runtime::{NamedRights, Target, explained, may_list};

use crate::Answer;
use crate::output::{self, Format};

/// Show each member's health and room, and how each tenant stands there
///
/// A tenant's member sees that tenant's part. Exits with 1 if a cluster or a tenant in one is not ready.
#[derive(Args)]
pub(crate) struct Status {
    /// Print JSON or YAML instead of tables
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    name: String,
    state: Health,
    message: String,
    labels: BTreeMap<String, String>,
    dedicated_to: Option<String>,
    drain: bool,
    virtual_node: bool,
    limit: Option<u32>,
    guaranteed: u32,
    used_gpus: f64,
    waiting_gpus: f64,
    free_gpus: f64,
    largest_free_node: f64,
    cards: BTreeMap<String, f64>,
}

#[derive(Serialize)]
struct Row {
    tenant: String,
    cluster: String,
    #[serde(flatten)]
    standing: ClusterStatus,
}

impl Status {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (clusters, rows) = read(&target.connect().await?).await.map_err(explained)?;
        match self.output {
            Some(format) => output::value(&json!({"clusters": clusters, "tenants": rows}), format)?,
            None if clusters.is_empty() && rows.is_empty() => {
                output::line("There are no member clusters; sublet fleet join adds one.")?
            }
            None => print(&clusters, &rows)?,
        }
        Ok((clusters.iter().all(|it| it.state == Health::Ready) && rows.iter().all(|row| row.standing.ready)).into())
    }
}

async fn read(client: &Client) -> kube::Result<(Vec<Cluster>, Vec<Row>)> {
    let (all, api) = (ListParams::default(), Api::<Tenant>::all(client.clone()));
    let (mut clusters, mut tenants) = (Vec::new(), Vec::new());
    if may_list::<MemberCluster>(client, "").await? {
        clusters.extend(Api::all(client.clone()).list(&all).await?.into_iter().map(cluster));
    }
    if may_list::<Tenant>(client, "").await? {
        tenants = api.list(&all).await?.items;
    } else {
        for name in NamedRights::of(client).await?.tenants {
            tenants.extend(api.get_opt(&name).await?);
        }
    }
    let rows = |tenant: Tenant| {
        let name = tenant.name_any();
        let standings = tenant.status.unwrap_or_default().clusters.into_iter();
        standings.map(move |standing| Row { tenant: name.clone(), cluster: standing.name.clone(), standing })
    };
    Ok((clusters, tenants.into_iter().flat_map(rows).collect()))
}

fn cluster(member: MemberCluster) -> Cluster {
    let status = member.status.clone().unwrap_or_default();
    Cluster {
        name: member.name_any(),
        state: member.health(),
        message: member.ready().map_or("the fleet role has not looked at it yet".into(), |ready| ready.message.clone()),
        labels: member.labels().clone(),
        dedicated_to: member.spec.dedicated_to,
        drain: member.spec.drain,
        virtual_node: member.spec.virtual_node,
        limit: status.limit,
        guaranteed: status.guaranteed,
        used_gpus: status.used_gpus,
        waiting_gpus: status.waiting_gpus,
        free_gpus: status.free_gpus,
        largest_free_node: status.largest_free_node,
        cards: status.cards,
    }
}

fn print(clusters: &[Cluster], rows: &[Row]) -> Result<()> {
    let limit = |limit: Option<u32>| limit.map_or("-".into(), |limit| limit.to_string());
    if !clusters.is_empty() {
        let cells = |it: &Cluster| {
            let cards: Vec<_> = it.cards.iter().map(|(model, count)| format!("{count} {model}")).collect();
            let state = it.state.name() + if it.drain { ", draining" } else { "" };
            let gpus = [it.used_gpus, it.waiting_gpus, it.free_gpus, it.largest_free_node].map(|gpus| gpus.to_string());
            [it.name.clone(), state, limit(it.limit)].into_iter().chain(gpus).chain([cards.join(", ")])
        };
        output::table(
            ["CLUSTER", "STATE", "LIMIT", "USED", "WAITING", "FREE", "LARGEST FREE NODE", "CARDS"],
            clusters.iter().map(cells),
        )?;
    }
    if !rows.is_empty() {
        let cells = |Row { tenant, cluster, standing: it }: &Row| {
            let ready = if it.ready { "yes".into() } else { format!("no ({})", it.reason) };
            [
                tenant.clone(),
                cluster.clone(),
                ready,
                it.guaranteed.to_string(),
                limit(it.limit),
                it.gpus.to_string(),
                it.waiting_gpus.to_string(),
            ]
        };
        clusters.first().map_or(Ok(()), |_| output::line(""))?;
        output::table(
            ["TENANT", "CLUSTER", "READY", "GUARANTEED", "LIMIT", "USED", "WAITING"],
            rows.iter().map(cells),
        )?;
    }
    let down = clusters.iter().filter(|it| it.state != Health::Ready).map(|it| format!("{}: {}.", it.name, it.message));
    let telling = |row: &&Row| {
        row.standing.reason != ConditionReason::InForce.code()
            && (!row.standing.is_unavailable() || clusters.is_empty())
    };
    let faults =
        rows.iter().filter(telling).map(|row| format!("{} in {}: {}.", row.tenant, row.cluster, row.standing.message));
    // A member's words must not steer the terminal.
    let notes: Vec<_> = down.chain(faults).map(|note| note.replace(char::is_control, " ")).collect();
    if notes.is_empty() { Ok(()) } else { output::line(format!("\n{}", notes.join("\n"))) }
}

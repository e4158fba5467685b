use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use futures::future::try_join_all;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use sublet_api::{Audit, GpuNode, PoolUsage, Tenant, TenantStatus, Usage};
use sublet_client::Orphans;
use sublet_runtime::{Leaders, NamedRights, Problem, Target, explained, refusal_code};

use crate::output::{self, Format};
use crate::{Answer, allowances};

/// Show whether Sublet runs, and what each tenant holds and waits for
///
/// Exits with 1 if Sublet is not installed, not running or stuck, or a tenant is not ready.
#[derive(Args)]
pub(crate) struct Status {
    /// Only this tenant [default: all, or for a member their own]
    tenant: Option<String>,
    /// Print JSON or YAML instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    ready: bool,
    reason: String,
    message: String,
    guaranteed: u32,
    limit: Option<u32>,
    usage: Usage,
    audit: Audit,
    bypassed: bool,
}

impl Status {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        let mut tenants = self.tenants(&client).await?;
        // The switch itself is right while `serve` is dead too, but only an admin may read it.
        let bypass = sublet_install::bypass(&client).await.ok();
        for (row, bypass) in tenants.iter_mut().filter_map(|row| Some((row, bypass.as_ref()?))) {
            row.bypassed = bypass.covers(&row.name);
        }
        let all_bypassed = bypass.map(|bypass| bypass.all);
        // What a member may not read is unknown.
        let installed = sublet_install::installed_version(&client).await.ok().map(|version| version.is_some());
        let leaders = Leaders::read(&client).await.ok();
        let running = leaders.as_ref().map(|leaders| leaders.are_running);
        let mut problems = Vec::from_iter(leaders.into_iter().flat_map(|leaders| leaders.problems));
        if installed == Some(true) {
            let missing = sublet_install::missing_parts(&client).await.unwrap_or_default();
            problems.extend(missing.into_iter().map(|problem| ("webhook", problem)));
        }
        let mut orphans = Orphans::find(&client).await.ok();
        if let (Some(orphans), Some(tenant)) = (&mut orphans, &self.tenant) {
            orphans.retain(|orphans| orphans.tenant == *tenant);
        }
        let reports = Api::<GpuNode>::all(client.clone()).list(&ListParams::default()).await.ok();
        let doubts: Option<BTreeMap<_, _>> = reports
            .as_ref()
            .map(|reports| reports.iter().filter_map(|one| Some((one.name_any(), one.doubt()?))).collect());
        let healthy = installed != Some(false)
            && running != Some(false)
            && problems.is_empty()
            && tenants.iter().all(|row| row.ready);

        if let Some(format) = self.output {
            let problem =
                |(role, it): &(_, Problem)| json!({"role": role, "code": it.code, "cause": it.cause, "fix": it.fix});
            let status = json!({
                "installed": installed,
                "running": running,
                "problems": Vec::from_iter(problems.iter().map(problem)),
                "bypass": all_bypassed,
                "doubtfulReports": doubts,
                "tenants": tenants,
                "deletedTenants": orphans,
            });
            output::value(&status, format)?;
            return Ok(healthy.into());
        }
        match (installed, running) {
            (Some(false), _) => output::line("Sublet is not installed; run sublet install.")?,
            (_, Some(false)) => output::line("Sublet is installed but not running; start sublet serve.")?,
            (_, Some(true)) if !problems.is_empty() => output::line("Sublet is running, but it is stuck.")?,
            (_, Some(true)) if tenants.is_empty() => output::line("Sublet is running. There are no Tenants yet.")?,
            (_, Some(true)) => output::line("Sublet is running.")?,
            (_, None) => {}
        }
        for (role, problem) in &problems {
            output::line(format!("The {role}: {problem}"))?;
        }
        for orphans in orphans.iter().flatten() {
            output::line(format!("Warning: {orphans}. Fix: {}.", orphans.fix()))?;
        }
        let bypassed: Vec<_> = tenants.iter().filter(|row| row.bypassed).map(|row| row.name.as_str()).collect();
        if all_bypassed == Some(true) || !bypassed.is_empty() {
            let whom = if all_bypassed == Some(true) { "all tenants".into() } else { bypassed.join(", ") };
            output::line(format!("The bypass is on for {whom}: their pods skip admission and the queue."))?;
        }
        if let Some(((node, doubt), count)) = doubts.iter().find_map(|all| Some((all.first_key_value()?, all.len()))) {
            let others =
                if count > 1 { format!(", and on {} more; see sublet doctor", count - 1) } else { String::new() };
            output::line(format!("The queue goes by labels alone on {node} ({doubt}){others}."))?;
        }
        if !tenants.is_empty() {
            print(&tenants)?;
        }
        Ok(healthy.into())
    }

    async fn tenants(&self, client: &Client) -> Result<Vec<Row>> {
        let api = Api::<Tenant>::all(client.clone());
        let found = match &self.tenant {
            Some(name) if !sublet_api::is_subdomain(name) => return Err(anyhow!("{name:?} is no tenant's name")),
            Some(name) => api.get(name).await.map(|tenant| vec![tenant]),
            None => api.list(&ListParams::default()).await.map(|list| list.items),
        };
        match (found, &self.tenant) {
            (Ok(tenants), _) => Ok(tenants.into_iter().map(row).collect()),
            (Err(error), None) if refusal_code(&error) == Some(404) => Ok(Vec::new()),
            (Err(error), named) if refusal_code(&error) == Some(403) => {
                let own = Vec::from_iter(NamedRights::of(client).await.map_err(explained)?.tenants);
                ensure!(!own.is_empty(), "you are a member of no tenant; ask an admin to add you to one");
                ensure!(named.is_none(), "you may read only these tenants: {}", own.join(", "));
                let tenants = try_join_all(own.iter().map(|name| api.get_opt(name))).await.map_err(explained)?;
                Ok(tenants.into_iter().flatten().map(row).collect())
            }
            (Err(error), _) => Err(explained(error)),
        }
    }
}

fn row(tenant: Tenant) -> Row {
    let (status, budget) = (tenant.status.clone().unwrap_or_default(), tenant.in_force().map(|spec| &spec.gpus));
    let current = status.condition(TenantStatus::READY).filter(|c| c.observed_generation == tenant.metadata.generation);
    let unseen = ("Pending".to_owned(), "the operator has not acted on this spec yet".to_owned());
    let (reason, message) = current.map_or(unseen, |ready| (ready.reason.clone(), ready.message.clone()));
    // Only the queue counts reservations in. The spec is right while that is down too.
    let standing = budget.map_or(0, |budget| budget.guaranteed_in_all());
    let guaranteed = if status.usage.reservations.is_empty() { standing } else { status.usage.guaranteed };
    Row {
        name: tenant.name_any(),
        ready: current.is_some_and(|ready| ready.status == "True"),
        reason,
        message,
        guaranteed,
        limit: budget.and_then(|budget| budget.limit),
        bypassed: status.condition(TenantStatus::BYPASSED).is_some(),
        usage: status.usage,
        audit: status.audit,
    }
}

fn print(tenants: &[Row]) -> Result<()> {
    output::line("")?;
    let cells = |row: &Row| {
        [
            row.name.clone(),
            if row.ready { "yes".into() } else { format!("no ({})", row.reason) },
            row.guaranteed.to_string(),
            row.limit.map_or("none".into(), |limit| limit.to_string()),
            row.usage.gpus.to_string(),
            row.usage.borrowed.to_string(),
            row.usage.lent.to_string(),
            row.usage.waiting_gpus.to_string(),
            row.usage.waiting_pods.to_string(),
        ]
    };
    let head = ["TENANT", "READY", "GUARANTEED", "LIMIT", "USED", "BORROWED", "LENT", "WAITING GPUS", "WAITING PODS"];
    output::table(head, tenants.iter().map(cells))?;

    let in_pools: Vec<_> = tenants.iter().flat_map(|row| row.usage.pools.iter().map(move |pool| (row, pool))).collect();
    if !in_pools.is_empty() {
        let cells = |(row, pool): &(&Row, &PoolUsage)| {
            let (largest, guaranteed) =
                (pool.largest_block.map_or("-".into(), |gpus| gpus.to_string()), pool.guaranteed);
            let [used, borrowed, lent] = [pool.gpus, pool.borrowed, pool.lent].map(|gpus| gpus.to_string());
            [pool.name.clone(), row.name.clone(), guaranteed.to_string(), largest, used, borrowed, lent]
        };
        let mut rows: Vec<_> = in_pools.iter().map(cells).collect();
        rows.sort();
        output::line("")?;
        output::table(["POOL", "TENANT", "GUARANTEED", "LARGEST BLOCK", "USED", "BORROWED", "LENT"], rows)?;
    }

    let short = in_pools.iter().filter_map(|(row, pool)| {
        let shortage = pool.shortage.as_ref()?;
        Some(format!("{} is short: {}.", row.name, shortage.message))
    });
    let faults =
        tenants.iter().filter(|row| !row.ready).map(|row| format!("{} is not ready: {}.", row.name, row.message));
    let over = tenants.iter().filter(|row| row.usage.over_limit > 0.0).map(|row| {
        format!(
            "{} holds {} GPUs above its limit; gpus.evictOverLimit would take them back.",
            row.name, row.usage.over_limit
        )
    });
    let heads = tenants.iter().filter_map(|row| row.usage.next.first());
    let waits = heads.map(|pod| format!("{}/{} waits: {}.", pod.namespace, pod.name, pod.message));
    let audits = tenants.iter().filter(|row| row.audit.warnings > 0).map(|row| {
        let codes: Vec<_> = row.audit.by_code.iter().map(|(code, count)| format!("{code} {count}")).collect();
        format!("{} has had {} audit warnings: {}.", row.name, row.audit.warnings, codes.join(", "))
    });
    // Each sub-tenant lists its ancestors' budgets too.
    let mut said = BTreeSet::new();
    let allowed = tenants.iter().flat_map(|row| allowances::in_words(&row.name, &row.usage));
    let allowed = allowed.filter(|sentence| said.insert(sentence.clone()));
    let notes: Vec<_> = faults.chain(short).chain(over).chain(allowed).chain(waits).chain(audits).collect();
    if notes.is_empty() { Ok(()) } else { output::line(format!("\n{}", notes.join("\n"))) }
}

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use jiff::civil::Date;
use jiff::{Span, Timestamp};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::{Settings, UsageRecord, fleet, names};
use sublet_client::usage_records;
use sublet_manifest::suggest;
use sublet_runtime::{NamedRights, Target, explain, may_list};
use sublet_usage::{Dimension, Line, Query, Report, Stored, day_of};

use crate::Answer;
use crate::output::{self, Format};

const NO_PRICE: &str = "no price";

/// Show GPU-hours: own, borrowed, and guarantee left unused, with their cost
///
/// Days are in UTC. An admin sees every tenant, deleted ones too, and a member their own. On a hub it covers
/// the member clusters, and exits with 1 if one of them cannot be read.
#[derive(Args)]
pub(crate) struct Usage {
    /// The first day: 2026-12-01, a month such as 2026-12, or 7d for the last seven days [default: 30 days up to --until]
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// The last day, which is included; a month stands for its last [default: today]
    #[arg(long, value_name = "DAY")]
    until: Option<String>,
    /// Any of tenant, cluster, pool, model, class, user, day, month and label:KEY, with commas between them
    #[arg(long, value_delimiter = ',', default_value = "tenant", value_name = "LIST")]
    by: Vec<Dimension>,
    /// Only this tenant; may be repeated
    #[arg(long, value_name = "NAME")]
    tenant: Vec<String>,
    /// Count each sub-tenant under its nearest ancestor that --tenant names, or else under its topmost one
    #[arg(long)]
    roll_up: bool,
    /// Print this instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Json,
    Yaml,
    Csv,
}

impl Usage {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let mut query = self.query(day_of(Timestamp::now()))?;
        let client = target.connect().await?;
        let tenants = self.tenants(&client, &mut query).await?;
        let mut all = vec![(fleet::HUB.into(), usage_records::stored(&client, tenants.as_deref(), &query).await?)];
        let mut missing = BTreeMap::new();
        for (cluster, stored) in usage_records::in_members(&client, tenants.as_deref(), &query).await? {
            match stored {
                Ok(stored) => all.push((cluster, stored)),
                Err(error) => drop(missing.insert(cluster, error)),
            }
        }
        check_labels(&client, &query, &all).await?;
        for (cluster, error) in &missing {
            eprintln!("warning: cluster {cluster} is left out, since it cannot be read: {error:#}");
        }
        let (report, is_whole) = (query.report_on_fleet(all, Timestamp::now()), Answer::from(missing.is_empty()));
        match self.output {
            Some(Output::Json) => return output::value(&json!(report), Format::Json).map(|()| is_whole),
            Some(Output::Yaml) => return output::value(&json!(report), Format::Yaml).map(|()| is_whole),
            Some(Output::Csv) => print_csv(&query, &report)?,
            None if report.rows.is_empty() => {
                output::line(format!("No usage is recorded from {} to {}.", query.since, query.until))?
            }
            None => print_table(&query, &report)?,
        }
        let unpriced: f64 = report.rows.iter().filter(|line| !line.priced).map(|line| line.gpu_hours).sum();
        if report.rows.iter().any(|line| line.priced) && unpriced > 0.0 {
            eprintln!("warning: no price applied to {unpriced:.2} of these GPU-hours, so no cost includes them");
        }
        for gap in &report.gaps {
            eprintln!("Gap: usage from {:.0} to {:.0} is known only in part.", gap.from, gap.until);
        }
        if !report.gaps.is_empty() {
            eprintln!("Tenants with gaps: {}.", Vec::from_iter(report.tenants_with_gaps).join(", "));
        }
        Ok(is_whole)
    }

    fn query(&self, today: Date) -> Result<Query> {
        let days_up_to = |last: Date, days: u16| last.saturating_sub(Span::new().days(i32::from(days) - 1));
        let day = |flag: &str, text: &str, in_month: fn(Date) -> Date| {
            let days = text.strip_suffix('d').and_then(|days| days.parse().ok()).filter(|days| *days > 0);
            let dated = || text.parse().ok().or_else(|| format!("{text}-01").parse().ok().map(in_month));
            let found = days.map(|days| days_up_to(today, days)).or_else(dated);
            found.ok_or_else(|| {
                anyhow!("{flag} cannot be {text:?}; write a day such as 2026-12-01, a month such as 2026-12, or 7d")
            })
        };
        let until = self.until.as_ref().map_or(Ok(today), |text| day("--until", text, Date::last_of_month))?;
        let since =
            self.since.as_ref().map_or(Ok(days_up_to(until, 30)), |text| day("--since", text, Date::first_of_month))?;
        ensure!(since <= until, "--since is {since}, which is after {until}; choose an earlier day");
        Ok(Query { since, until, by: self.by.clone(), rolled_up: BTreeMap::new() })
    }

    /// Those to read, or `None` for all. Tells the query which of them count under an ancestor.
    async fn tenants(&self, client: &Client, query: &mut Query) -> Result<Option<Vec<String>>> {
        let failed = |error| anyhow!("cannot tell what you may read: {}", explain(&error));
        let mut own = None;
        if !may_list::<UsageRecord>(client, "").await.map_err(failed)? {
            let names = own.insert(Vec::from_iter(NamedRights::of(client).await.map_err(failed)?.tenants));
            ensure!(!names.is_empty(), "you are a member of no tenant; ask an admin to add you to one");
        }
        if self.tenant.is_empty() && !self.roll_up {
            return Ok(own);
        }
        let parents = usage_records::family_tree(client, own.as_deref()).await?;
        if let Some(unknown) = self.tenant.iter().find(|name| !parents.contains_key(*name)) {
            let unknown = &unknown.escape_debug().to_string();
            let problem = if own.is_some() { "you are a member of no tenant" } else { "there has been no tenant" };
            ensure!(!parents.is_empty(), "{problem} {unknown}, nor any other");
            bail!("{problem} {unknown}; {}", suggest(unknown, parents.keys().map(String::as_str)));
        }
        if self.roll_up {
            query.rolled_up = roll_up(&parents, &self.tenant);
        }
        let named = BTreeSet::from_iter(self.tenant.iter().chain(query.rolled_up.keys()).cloned());
        Ok(if self.tenant.is_empty() { own } else { Some(named.into_iter().collect()) })
    }
}

/// For each tenant, the nearest of `heads` at or above it. Without any, its topmost ancestor.
fn roll_up(parents: &BTreeMap<String, Option<String>>, heads: &[String]) -> BTreeMap<String, String> {
    let mut rolled_up = BTreeMap::new();
    for tenant in parents.keys() {
        let parent_of = |name: &&String| parents.get(*name)?.as_ref().filter(|parent| parents.contains_key(*parent));
        let mut lineage = std::iter::successors(Some(tenant), parent_of).take(parents.len());
        let head = if heads.is_empty() { lineage.last() } else { lineage.find(|name| heads.contains(name)) };
        if let Some(head) = head {
            rolled_up.insert(tenant.clone(), head.clone());
        }
    }
    rolled_up
}

async fn check_labels(client: &Client, query: &Query, all: &[(String, Stored)]) -> Result<()> {
    for dimension in &query.by {
        let Dimension::Label(label) = dimension else { continue };
        // The records learn of a new label a moment later, and only an admin may read the Settings.
        let settings = Api::<Settings>::all(client.clone()).get_opt(names::SETTINGS).await.ok().flatten();
        let mut known: BTreeSet<_> = all.iter().flat_map(|(_, stored)| stored.known_labels()).collect();
        known.extend(settings.iter().flat_map(|settings| &settings.spec.usage.labels).map(String::as_str));
        if !known.contains(label.as_str()) {
            let hint =
                if known.is_empty() { String::new() } else { format!(" ({})", suggest(label, known.into_iter())) };
            bail!("usage is not recorded by the label {label}{hint}; an admin can add it to usage.labels in Settings");
        }
    }
    Ok(())
}

fn hours(line: &Line) -> [f64; 4] {
    [line.gpu_hours, line.own_gpu_hours, line.borrowed_gpu_hours, line.unused_gpu_hours]
}

fn print_table(query: &Query, report: &Report) -> Result<()> {
    let names: Vec<_> = query.by.iter().map(|dimension| dimension.to_string().to_uppercase()).collect();
    let head = names.iter().map(String::as_str).chain(["GPU-HOURS", "OWN", "BORROWED", "UNUSED", "COST"]);
    let cells = |line: &Line| {
        let keys = query.by.iter().map(|by| Some(line.key[&by.to_string()].clone()).filter(|key| !key.is_empty()));
        let cost = line.cost.zip(line.currency.as_ref()).map(|(cost, currency)| format!("{cost:.2} {currency}"));
        let cells =
            keys.chain(hours(line).map(|hours| Some(format!("{hours:.2}")))).chain([cost.or(Some(NO_PRICE.into()))]);
        cells.map(|cell| cell.unwrap_or_else(|| "-".into())).collect::<Vec<_>>()
    };
    output::line(format!("From {} to {}, in UTC:", query.since, query.until))?;
    output::table(head.collect::<Vec<_>>(), report.rows.iter().map(cells))
}

fn print_csv(query: &Query, report: &Report) -> Result<()> {
    // A spreadsheet would take these for the start of a formula.
    let as_text = |text: &str| {
        format!("{}{text}", if text.starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) { "'" } else { "" })
    };
    let (mut csv, names) = (csv::Writer::from_writer(Vec::new()), query.by.iter().map(Dimension::to_string));
    let amounts = ["gpuHours", "ownGpuHours", "borrowedGpuHours", "unusedGpuHours", "cost", "currency"];
    csv.write_record(names.clone().chain(amounts.map(String::from)))?;
    for line in &report.rows {
        let keys = names.clone().map(|name| as_text(&line.key[&name]));
        let price = [line.cost.map(|cost| cost.to_string()), line.currency.as_deref().or(Some(NO_PRICE)).map(as_text)];
        csv.write_record(
            keys.chain(hours(line).map(|hours| hours.to_string())).chain(price.map(Option::unwrap_or_default)),
        )?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &csv.into_inner()?)?)
}

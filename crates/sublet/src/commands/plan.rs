use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};
use similar::TextDiff;
use sublet_operator::{Breach, Difference, Proposal};
use sublet_planner::{Effect, Harm};
use sublet_queue::{CalendarChange, Forecast, forecast};
use sublet_runtime::Target;

use crate::Answer;
use crate::args::Files;
use crate::config::{locate, warn_of_narrowing};
use crate::output::{self, Format};

/// The exit status for a change that would harm running work.
const HARMFUL: u8 = 3;

/// Show what applying Tenants, GpuPools, Settings, GpuReservations or MaintenanceWindows would change in the cluster
///
/// Also lists the running work that the change would evict, fail or leave without its guarantee, and the pods that
/// would then break a rule. It names the grants that a namespace's move would withdraw. It warns of a limit below what a tenant holds and of each tenant that could not count on its guarantee.
/// For a reservation or a window, it shows what that would displace at its start, and who would be short from when.
///
/// Like `kubectl diff`, exits with 0 if nothing would change and with 1 otherwise. A tenant in the
/// files that would not become ready also gives 1, and so does a reservation that would be refused. A change that would harm running work gives 3.
#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    files: Files,
    /// Take the Tenants, GpuPools, reservations and windows that the files do not name for deleted
    #[arg(long)]
    prune: bool,
    /// Print JSON or YAML instead of a diff
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Plan {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let config = self.files.config()?;
        let calendar = CalendarChange {
            reservations: config.reservations_in_order().into_iter().map(|it| it.value.clone()).collect(),
            windows: config.windows.values().map(|window| window.value.clone()).collect(),
            prunes: self.prune,
        };
        let proposal = Proposal {
            tenants: config.tenants.values().map(|tenant| tenant.value.clone()).collect(),
            pools: config.pools.values().map(|pool| pool.value.clone()).collect(),
            settings: config.settings().cloned(),
            reservations: calendar.reservations.clone(),
            windows: calendar.windows.clone(),
            prunes: self.prune,
        };
        let client = target.connect().await?;
        let mut preview = sublet_operator::preview(&client, proposal).await?;
        let in_force = preview.tree.iter().filter_map(|(name, resolved)| Some((name, resolved.in_force.as_ref()?)));
        let (pools, settings) = (&preview.environment.pools, &preview.environment.settings);
        let deleted = preview.differences.iter().filter(|it| it.kind == "Tenant" && it.after.is_none());
        let Forecast { harms, shortages, later_shortages, refusals, short_reservations, empty_windows } =
            forecast(&client, in_force, deleted.map(|it| it.name.as_str()), pools, settings, &calendar).await?;
        let present = shortages.into_iter().map(|(tenant, shortage)| (tenant, None, shortage));
        let later = later_shortages.into_iter().map(|(tenant, at, shortage)| (tenant, Some(at.into()), shortage));
        let shortages: Vec<(_, Option<Timestamp>, _)> = present.chain(later).collect();
        for (tenant, from, shortage) in &shortages {
            let when = from.map(|from| format!(" from {from:.0}")).unwrap_or_default();
            preview.warnings.push(format!("tenant {tenant} would be short{when}: {shortage}"));
        }
        for (name, shortfall) in &short_reservations {
            preview.warnings.push(format!("reservation {name} would be short: {shortfall}"));
        }
        for name in empty_windows {
            preview.warnings.push(format!("maintenance window {name} selects no node; check its nodeSelector"));
        }
        let (differences, faults) = (&preview.differences, &preview.faults);

        if let Some(format) = self.output {
            let change = |d: &Difference| {
                json!({
                    "action": action(d), "kind": d.kind, "namespace": d.namespace, "name": d.name,
                    "before": d.before, "after": d.after,
                })
            };
            let faults =
                faults.iter().map(|(name, f)| json!({"tenant": name, "reason": f.reason(), "message": f.to_string()}));
            let breach = |b: &Breach| json!({"tenant": b.tenant, "namespace": b.namespace, "pod": b.pod, "violations": b.violations});
            let shortages = shortages.iter().map(|(tenant, from, shortage)| {
                json!({"tenant": tenant, "from": from, "reason": shortage.code(), "message": shortage.to_string()})
            });
            let of_reservations = |all: &[(String, String)]| {
                all.iter().map(|(name, message)| json!({"reservation": name, "message": message})).collect::<Value>()
            };
            let plan = json!({
                "changes": differences.iter().map(change).collect::<Value>(),
                "notReady": faults.collect::<Value>(),
                "breaches": preview.breaches.iter().map(breach).collect::<Value>(),
                "harm": harms.iter().map(harm_as_json).collect::<Value>(),
                "refusals": of_reservations(&refusals),
                "shortages": shortages.collect::<Value>(),
                "shortReservations": of_reservations(&short_reservations),
                "warnings": preview.warnings,
                "withdrawals": preview.withdrawals,
            });
            output::value(&plan, format)?;
        } else {
            differences.iter().try_for_each(print)?;
            warn_of_narrowing(&preview.tree);
            preview.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            for withdrawal in &preview.withdrawals {
                output::line(format!("access: {}", withdrawal.replace(char::is_control, " ")))?;
            }
            for (name, fault) in faults {
                output::line(format!("not ready: {}", locate(&config, name, fault)))?;
            }
            for (name, conflict) in &refusals {
                let document = config.reservations.get(name).map(|reservation| &reservation.document);
                let place = document.map(|it| format!("{}:{}: ", it.file, it.line("spec"))).unwrap_or_default();
                output::line(format!("refused: {place}reservation {name}: {conflict}"))?;
            }
            for Breach { namespace, pod, violations, .. } in &preview.breaches {
                violations
                    .iter()
                    .try_for_each(|violation| output::line(format!("in breach: pod {namespace}/{pod}: {violation}")))?;
            }
            harms.iter().try_for_each(print_harm)?;
            let count = |verb| differences.iter().filter(|difference| action(difference) == verb).count();
            output::line(match ["create", "update", "delete"].map(count) {
                [0, 0, 0] => "No changes.".into(),
                [create, update, delete] => format!("{create} to create, {update} to update, {delete} to delete."),
            })?;
            if !harms.is_empty() {
                output::line(format!("It would harm {} running pods.", harms.len()))?;
            }
        }
        if !harms.is_empty() {
            return Ok(Answer::Status(HARMFUL));
        }
        Ok((differences.is_empty() && faults.is_empty() && refusals.is_empty()).into())
    }
}

fn harm_as_json(harm: &Harm) -> Value {
    json!({
        "tenant": harm.tenant,
        "namespace": harm.namespace,
        "pod": harm.pod,
        "owner": harm.owner.as_ref().map(|owner| json!({"kind": owner.kind, "name": owner.name})),
        "gpus": harm.gpus.rounded(),
        "effect": harm.effect,
        "at": harm.at.map(|at| at.to_string()),
        "message": harm.message,
    })
}

fn print_harm(Harm { namespace, pod, owner, effect, at, message, .. }: &Harm) -> Result<()> {
    let verb = match effect {
        Effect::Fail => "would fail",
        Effect::Evict => "would be evicted",
        Effect::Unprotect => "could be evicted",
    };
    let owner = owner.as_ref().map(|owner| format!(" of {} {}", owner.kind, owner.name)).unwrap_or_default();
    let when = at.map(|at| format!(" at {:.0}", Timestamp::from(at))).unwrap_or_default();
    output::line(format!("{verb}: pod {namespace}/{pod}{owner}{when}: {message}").replace(char::is_control, " "))
}

fn action(difference: &Difference) -> &'static str {
    match (&difference.before, &difference.after) {
        (None, _) => "create",
        (_, None) => "delete",
        _ => "update",
    }
}

fn print(difference: &Difference) -> Result<()> {
    let yaml =
        |side: &Option<Value>| side.as_ref().map(sublet_manifest::to_yaml).transpose().map(Option::unwrap_or_default);
    let (before, after) = (yaml(&difference.before)?, yaml(&difference.after)?);
    let Difference { kind, namespace, name, .. } = difference;
    let path = if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") };
    output::line(format!("# {} {kind} {path}", action(difference)))?;
    output::line(TextDiff::from_lines(&before, &after).unified_diff().to_string())?;
    output::line("")
}

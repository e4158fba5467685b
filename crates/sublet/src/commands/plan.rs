use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use similar::TextDiff;
use sublet_operator::{Breach, Difference, Proposal};
use sublet_runtime::Target;

use crate::Answer;
use crate::args::Files;
use crate::config::{locate, warn_of_narrowing};
use crate::output::{self, Format};

/// Show what applying Tenants, GpuPools or Settings would change in the cluster
///
/// Also lists the running pods that would then break a rule, and warns of a limit below what a tenant holds and of
/// guarantees that a pool cannot meet.
///
/// Like `kubectl diff`, exits with 0 if nothing would change and with 1 otherwise. A tenant in the
/// files that would not become ready also gives 1.
#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    files: Files,
    /// Print JSON or YAML instead of a diff
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Plan {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let config = self.files.config()?;
        let proposal = Proposal {
            tenants: config.tenants.values().map(|tenant| tenant.value.clone()).collect(),
            pools: config.pools.values().map(|pool| pool.value.clone()).collect(),
            settings: config.settings().cloned(),
        };
        let preview = sublet_operator::preview(&target.connect().await?, proposal).await?;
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
            let plan = json!({
                "changes": differences.iter().map(change).collect::<Value>(),
                "notReady": faults.collect::<Value>(),
                "breaches": preview.breaches.iter().map(breach).collect::<Value>(),
                "warnings": preview.warnings,
            });
            output::value(&plan, format)?;
        } else {
            differences.iter().try_for_each(print)?;
            warn_of_narrowing(&preview.tree);
            preview.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            for (name, fault) in faults {
                output::line(format!("not ready: {}", locate(&config, name, fault)))?;
            }
            for Breach { namespace, pod, violations, .. } in &preview.breaches {
                violations
                    .iter()
                    .try_for_each(|violation| output::line(format!("in breach: pod {namespace}/{pod}: {violation}")))?;
            }
            let count = |verb| differences.iter().filter(|difference| action(difference) == verb).count();
            output::line(match ["create", "update", "delete"].map(count) {
                [0, 0, 0] => "No changes.".into(),
                [create, update, delete] => format!("{create} to create, {update} to update, {delete} to delete."),
            })?;
        }
        Ok((differences.is_empty() && faults.is_empty()).into())
    }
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

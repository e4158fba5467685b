//! The manual's page of all rules.

use crate::rule::Rule;
use crate::{changes, rules};

const INTRODUCTION: &str = "\
# Admission rules

A rule follows the mode of its wall. An admin can waive it with an [exemption](../admission.md#exemptions) unless the last
column says no. [Admission](../admission.md) explains the rules by topic.
";

/// In Markdown.
pub fn reference() -> String {
    let table = |title: &str, head: &str, rules: Vec<&Rule>| {
        let row = |rule: &Rule| {
            let waivable = if rule.waivable { "yes" } else { "no" };
            format!("| `{}` | `{}` | {} | {waivable} |\n", rule.code, rule.wall.name(), rule.summary)
        };
        let rows: String = rules.into_iter().map(row).collect();
        format!("\n## {title}\n\n| Code | Wall | {head} | Can be waived |\n|---|---|---|---|\n{rows}")
    };
    INTRODUCTION.to_owned()
        + &table("Refusals", "Refuses", rules::all().collect())
        + &table("Changes to pods", "Does", changes::rules().collect())
}

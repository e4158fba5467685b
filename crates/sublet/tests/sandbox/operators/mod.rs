//! Other projects' workloads: the manual's recipes, the operators that PyPI has, and what members see of those.

mod dask;
mod jupyterhub;
mod recipes;
mod staged;

use std::process::Command;

use crate::harness::*;

/// The YAML under a heading of the manual's recipes.
fn recipe(heading: &str) -> Value {
    let page = std::fs::read_to_string(repository("docs/recipes.md")).unwrap();
    let (_, section) = page.split_once(&format!("## {heading}\n")).unwrap();
    let yaml = section.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap();
    serde_saphyr::from_str(yaml).unwrap()
}

/// It reaches only this cluster.
fn python(cluster: &Cluster) -> Command {
    let mut command = Command::new("python3");
    command.env("PYTHONPATH", sublet_sandbox::programs::python_operators().unwrap());
    command.env("KUBECONFIG", cluster.kubeconfig()).env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// Waits until a member's command prints these words, and returns its exit status.
#[track_caller]
fn sees_printed(team: &Team, command: &str, words: &str) -> Option<i32> {
    eventually(|| match team.sublet(command) {
        outcome if outcome.stdout.contains(words) => Ok(outcome.code),
        outcome => Err(outcome),
    })
}

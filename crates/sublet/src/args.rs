//! The flags that several commands share, after kubectl's.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use sublet_manifest::Config;
use sublet_runtime::Target;
use sublet_tenancy::{Fault, Tree};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl From<Cluster> for Target {
    fn from(Cluster { kubeconfig, context }: Cluster) -> Self {
        Self { kubeconfig, context }
    }
}

#[derive(Args)]
pub(crate) struct Files {
    /// A YAML or JSON file, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl Files {
    pub(crate) fn config(&self) -> Result<Config> {
        let config = Config::new(sublet_manifest::read(&self.files, self.recursive)?)?;
        let names: Vec<_> = self.files.iter().map(|file| file.display().to_string()).collect();
        let is_empty = config.tenants.is_empty() && config.pools.is_empty() && config.settings.is_empty();
        ensure!(!is_empty, "{}: found no Tenant, GpuPool or Settings of sublet.dev", names.join(", "));
        for other in &config.others {
            let kind = other.object["kind"].as_str().unwrap_or_default();
            eprintln!("warning: {}", other.error("", format!("skipped a {kind}, which is not one of Sublet's kinds")));
        }
        Ok(config)
    }
}

/// A fault in words, at its place in the files if the tenant is in them.
pub(crate) fn locate(config: &Config, tenant: &str, fault: &Fault) -> String {
    let message = format!("tenant {tenant}: {fault}");
    match config.tenants.get(tenant) {
        Some(found) => format!("{}:{}: {message}", found.document.file, found.document.line(fault.field())),
        None => message,
    }
}

pub(crate) fn warn_of_narrowing(tree: &Tree) {
    for (tenant, resolved) in tree.iter().filter(|(_, resolved)| !resolved.narrowed.is_empty()) {
        eprintln!("warning: tenant {tenant} is cut back by its parent: {}", resolved.narrowed.join("; "));
    }
}

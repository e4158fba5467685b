//! The flags that several commands share, after kubectl's.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sublet_manifest::{Config, Document};
use sublet_runtime::Target;

use crate::config;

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
    pub(crate) fn read(&self) -> Result<Vec<Document>> {
        Ok(sublet_manifest::read(&self.files, self.recursive)?)
    }

    pub(crate) fn config(&self) -> Result<Config> {
        config::read(&self.files, self.recursive)
    }
}

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use sublet_tenancy::{Blueprint, Object};

use crate::Answer;
use crate::args::Files;
use crate::config::{locate, resolve, warn_of_narrowing};
use crate::output::{self, Format};

/// Print the objects that Tenants stand for, with no cluster
///
/// What only a cluster knows is left out: its addresses, its node names and the resource names of
/// its MIG slices. `sublet plan` includes them.
#[derive(Args)]
pub(crate) struct Render {
    #[command(flatten)]
    files: Files,
    /// An address of the API server that pods may reach; may be repeated
    #[arg(long, value_name = "IP:PORT")]
    api_server: Vec<SocketAddr>,
    /// YAML documents, or one JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Render {
    pub(crate) fn run(self) -> Result<Answer> {
        let config = self.files.config()?;
        let (tree, mut cluster) = resolve(&config)?;
        cluster.environment.api_server = self.api_server.into_iter().collect();
        warn_of_narrowing(&tree);

        let mut objects = Vec::new();
        for (name, blueprint) in
            tree.iter().filter_map(|(name, _)| Some((name, Blueprint::new(name, &tree, &cluster)?)))
        {
            if let Some(gap) = blueprint.gap(&cluster.environment) {
                eprintln!("warning: {}", locate(&config, name, &gap));
            }
            objects.extend(blueprint.objects(&cluster.environment).iter().map(Object::to_json));
        }
        match self.output {
            Format::Json => {
                output::value(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), Format::Json)?
            }
            Format::Yaml => {
                for object in &objects {
                    output::line("---")?;
                    output::value(object, Format::Yaml)?;
                }
            }
        }
        Ok(Answer::Yes)
    }
}

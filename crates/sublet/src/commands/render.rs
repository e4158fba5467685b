use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use sublet_tenancy::Blueprint;

use crate::Answer;
use crate::args::Files;
use crate::config::{locate, resolve, warn_of_narrowing};
use crate::output::{self, Format, Streamed};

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<T> {
    api_version: &'static str,
    items: T,
    kind: &'static str,
}

impl Render {
    pub(crate) fn run(self) -> Result<Answer> {
        let config = self.files.config()?;
        let (tree, mut cluster) = resolve(&config)?;
        cluster.environment.api_server = self.api_server.into_iter().collect();
        warn_of_narrowing(&tree);

        // One tenant's at a time, since all of them can be a thousand times the size of the files.
        let objects_of = |(name, _)| {
            let Some(blueprint) = Blueprint::new(name, &tree, &cluster) else { return Vec::new() };
            if let Some(gap) = blueprint.gap(&cluster.environment) {
                eprintln!("warning: {}", locate(&config, name, &gap));
            }
            blueprint.objects(&cluster.environment)
        };
        let objects = tree.iter().flat_map(objects_of).map(|object| object.to_json());
        match self.output {
            Format::Json => output::json(&List { api_version: "v1", items: Streamed::new(objects), kind: "List" })?,
            Format::Yaml => {
                for object in objects {
                    output::line("---")?;
                    output::value(&object, Format::Yaml)?;
                }
            }
        }
        Ok(Answer::Yes)
    }
}

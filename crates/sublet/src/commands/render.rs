use std::net::SocketAddr;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use sublet_api::Pools;
use sublet_tenancy::{Blueprint, Cluster, Fault, Object, Tree};

use crate::Answer;
use crate::args::{Files, locate, warn_of_narrowing};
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
        let mut cluster = Cluster::default();
        cluster.environment.settings = config.settings().map(|settings| settings.spec.clone()).unwrap_or_default();
        cluster.environment.pools = Pools::new(config.pools.values().map(|pool| &pool.value));
        cluster.environment.api_server = self.api_server.into_iter().collect();

        let tree = Tree::resolve(config.tenants.values().map(|tenant| &tenant.value), &cluster);
        let faults = tree.iter().filter_map(|(name, resolved)| Some((name, resolved.fault.as_ref()?)));
        // The cause, and not a child that only suffers from it.
        if let Some((name, fault)) = faults.min_by_key(|(_, fault)| matches!(fault, Fault::ParentNotReady(_))) {
            bail!("{}", locate(&config, name, fault));
        }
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

//! The flags that several commands share, after kubectl's.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use kube::{Api, Client};
use sublet_api::Tenant;
use sublet_manifest::{Config, Document};
use sublet_runtime::{NamedRights, Target, explained};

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

#[derive(Args)]
pub(crate) struct Namespace {
    /// The namespace [default: that of the context, or else your one tenant's first]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl Namespace {
    pub(crate) async fn resolve(self, client: Option<&Client>) -> Result<String> {
        let namespace = match (self.namespace, client) {
            (Some(namespace), _) => namespace,
            (None, Some(client)) if client.default_namespace() != "default" => client.default_namespace().into(),
            (None, Some(client)) if let Some(own) = own_namespace(client).await.map_err(explained)? => own,
            _ => "default".into(),
        };
        ensure!(sublet_api::is_subdomain(&namespace), "{namespace:?} is not the name of a namespace");
        Ok(namespace)
    }
}

async fn own_namespace(client: &Client) -> kube::Result<Option<String>> {
    let tenants = Vec::from_iter(NamedRights::of(client).await?.tenants);
    let [name] = &tenants[..] else { return Ok(None) };
    let tenant = Api::<Tenant>::all(client.clone()).get_opt(name).await?;
    Ok(tenant.and_then(|tenant| tenant.in_force()?.namespaces_of(name).into_iter().next()))
}

#[derive(Args)]
pub(crate) struct VirtualCluster {
    #[arg(value_parser = tenant_name)]
    pub(crate) tenant: String,
    /// Another address than the one that its control plane reports, such as that of a port-forward
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub(crate) server: Option<String>,
}

fn tenant_name(text: &str) -> Result<String, &'static str> {
    sublet_api::is_subdomain(text).then(|| text.into()).ok_or("this is not the name of a tenant")
}

pub(crate) fn https_url(text: &str) -> Result<String, &'static str> {
    text.starts_with("https://").then(|| text.into()).ok_or("write https://HOST:PORT, such as https://127.0.0.1:6443")
}

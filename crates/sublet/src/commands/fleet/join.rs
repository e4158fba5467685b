use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use kube::Api;
use sublet_api::fleet::{HUB, Health};
use sublet_api::{MemberCluster, is_label_key, is_label_value};
use sublet_fleet::{Joining, Share};
use sublet_runtime::{Target, eventually};

use super::name;
use crate::args::https_url;
use crate::{Answer, output};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Make another cluster a member, with a share of its GPUs that the member itself enforces
///
/// The member's kubeconfig is used once, to make a narrow credential, and is not stored. Run it again to change the
/// share or to replace the credential. Exits with 1 if the hub cannot reach the member afterwards.
#[derive(Args)]
pub(crate) struct Join {
    /// What the hub calls it
    #[arg(value_parser = name)]
    name: String,
    /// That of an admin of the member, which has Sublet installed
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: PathBuf,
    /// The context in it [default: its current one]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
    /// The most GPUs that the hub's tenants may hold there together
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    gpus: u32,
    /// How many of those are guaranteed, so that the member takes them back from its own borrowers [default: all]
    #[arg(long, value_name = "N")]
    guaranteed: Option<u32>,
    /// A pool of the member's that the hub may use, with a cap of its own if given; may be repeated [default: default]
    #[arg(long = "pool", value_name = "NAME[=N]", value_parser = pool)]
    pools: Vec<(String, Option<u32>)>,
    /// A label that work can select it by, such as region=eu; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Show it on the hub as a tainted Node, for plain pods
    #[arg(long)]
    virtual_node: bool,
    /// Give it to this tenant alone, whose owners become its admins; the hub can then make anyone an admin there
    #[arg(long, value_name = "TENANT", value_parser = name)]
    dedicated_to: Option<String>,
    /// Give this hub the share of that name and its namespaces, with their work and data, if they were an earlier hub's
    #[arg(long)]
    take_over: bool,
    /// The name of the Tenant that holds the share on the member; each hub needs its own
    #[arg(long, value_name = "NAME", default_value = "fleet", value_parser = name)]
    share: String,
    /// Where the hub reaches its API server [default: the kubeconfig's address]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
}

impl Join {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let Self { name, gpus, pools, share, .. } = self;
        let guaranteed = self.guaranteed.unwrap_or(gpus);
        ensure!(name != HUB, "the name {HUB} stands for the hub itself; choose another");
        ensure!(guaranteed <= gpus, "--guaranteed is above --gpus; lower it");
        ensure!(
            BTreeSet::from_iter(pools.iter().map(|(pool, _)| pool)).len() == pools.len(),
            "a --pool is given twice"
        );
        let joining = Joining {
            name: name.clone(),
            member: Target { kubeconfig: Some(self.member_kubeconfig), context: self.member_context },
            server: self.server,
            share: Share { name: share.clone(), gpus, guaranteed, pools },
            labels: self.labels.into_iter().collect(),
            virtual_node: self.virtual_node,
            dedicated_to: self.dedicated_to,
            take_over: self.take_over,
        };
        let hub = target.connect().await?;
        let leftovers = sublet_fleet::join(&hub, &joining).await?;
        if !leftovers.is_empty() {
            output::line(match joining.take_over {
                true => "An earlier hub has left these, which now go to this hub's tenants of the same names:",
                false => {
                    "An earlier hub has left these. They stay closed to this hub, unless you join again with --take-over:"
                }
            })?;
            leftovers.iter().try_for_each(|leftover| output::line(format!("  {leftover}")))?;
        }
        output::line(format!(
            "{name} has joined, with up to {gpus} GPUs.\n  \
             Use it, here:        add clusters: [{{name: {name}}}] to a Tenant\n  \
             Lower it, there:     kubectl edit tenant {share}\n  \
             Withdraw it, there:  kubectl delete tenant {share}"
        ))?;
        let api = Api::<MemberCluster>::all(hub);
        let reached = eventually(TIMEOUT, async || {
            let cluster = api.get(&name).await?;
            let ready =
                cluster.ready().context("the hub's fleet role does not run; with the chart, set fleet.enabled=true")?;
            ensure!(cluster.health() == Health::Ready, "{}", ready.message);
            ensure!(cluster.status.is_some_and(|status| status.limit == Some(gpus)), "it shows another share");
            Ok(())
        });
        Ok(reached.await.inspect_err(|why| eprintln!("The hub cannot use it yet: {why:#}.")).is_ok().into())
    }
}

fn pool(text: &str) -> Result<(String, Option<u32>), &'static str> {
    let (pool, cap) = text.split_once('=').map_or((text, None), |(pool, cap)| (pool, Some(cap)));
    let cap = cap
        .map(|cap| cap.parse().ok().filter(|cap| *cap <= 1_000_000).ok_or("write a pool and a number, such as h100=8"));
    Ok((name(pool)?, cap.transpose()?))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write a label such as region=eu")
}

//! Writes the steps of MIG changes to nodes. A step comes again in each plan until its node shows it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use sublet_gpu::mig::{self, Phase};
use sublet_gpu::{Catalogue, NodeHardware};
use sublet_planner::Relabel;
use sublet_runtime::{Raw, explain, refusal_code};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::in_time;

/// Between two tries on one node.
pub(crate) const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Relabels {
    tried: BTreeMap<String, Instant>,
    running: JoinSet<()>,
}

impl Relabels {
    pub(crate) fn due(&mut self, all: &[Relabel]) -> Vec<Relabel> {
        while self.running.try_join_next().is_some() {}
        self.tried.retain(|_, at| at.elapsed() < PAUSE);
        all.iter().filter(|relabel| !self.tried.contains_key(&relabel.node)).cloned().collect()
    }

    pub(crate) fn carry_out(&mut self, client: &Client, due: Vec<Relabel>, catalogue: &Catalogue) {
        for relabel in due {
            self.tried.insert(relabel.node.clone(), Instant::now());
            let (client, catalogue) = (client.clone(), catalogue.clone());
            self.running.spawn(async move {
                if let Err(error) = in_time(write(&client, &relabel, &catalogue)).await
                    && !matches!(refusal_code(&error), Some(404 | 409))
                {
                    tracing::warn!(node = relabel.node, error = explain(&error), "cannot change its MIG layout");
                }
            });
        }
    }
}

/// A node's version changes with each heartbeat, so the swap is on its record, read just before.
async fn write(client: &Client, Relabel { node, from, to, .. }: &Relabel, catalogue: &Catalogue) -> kube::Result<()> {
    let api = Raw::api::<Node>(client);
    let found = Raw::json(api.get(node).await?);
    if NodeHardware::from_object(&found, catalogue).mig.is_none_or(|mig| mig.record != *from) {
        return Ok(());
    }
    let mut metadata = json!({"resourceVersion": found["metadata"]["resourceVersion"], "annotations": {mig::RECORD: json!(to).to_string()}});
    if to.phase != Phase::Settled {
        metadata["labels"] = json!({mig::CONFIG: to.layout.name, mig::STATE: null});
    }
    api.patch_metadata(node, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?;
    let failure = to.failure.as_ref().map(|failure| &failure.reason);
    tracing::info!(node, layout = to.layout.name, settled = to.phase == Phase::Settled, failure, "set its MIG layout");
    Ok(())
}

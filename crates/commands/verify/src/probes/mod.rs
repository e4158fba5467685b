//! Tries each wall as a member of a throwaway tenant. Those tenants are guaranteed nothing, so no probe
//! can evict anyone's work.
//!
//! Only the checks that run containers have `gpu` or `network` in their names.

mod cards;
mod member;
mod packets;
mod queue;
mod refusals;
mod stage;
mod virtual_clusters;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use sublet_runtime::{Target, explain};

use self::stage::{MARK, Stage};
use crate::{Outcome, Report, Status};

/// Any image with busybox's `sh`, `httpd`, `wget` and `nslookup` will do.
pub const DEFAULT_IMAGE: &str = "busybox:1.36";

/// A check's result with its detail, or why it could not run.
type Verdict = Result<(Status, String), String>;

/// Removes what it has made before it returns, also if `stop` ends it early.
pub async fn verify(target: &Target, image: &str, stop: impl Future<Output = ()>) -> Result<Report> {
    let (at, admin) = (Timestamp::now(), target.connect().await?);
    let unreadable = |error| anyhow!("verify needs an admin's rights: {}", explain(&error));
    let cluster = Api::<Namespace>::all(admin.clone()).get("kube-system").await.map_err(unreadable)?.metadata.uid;
    let kubernetes = admin.apiserver_version().await.map_err(unreadable)?.git_version;
    let stage = Stage::name(target, admin, image).await?;
    let outcomes = async {
        // Not to be cut short, or a tenant could appear after it has been looked for.
        stage.create().await?;
        tokio::select! {
            outcomes = probe(&stage) => outcomes,
            () = stop => Err(anyhow!("interrupted")),
        }
    };
    let outcomes = outcomes.await;
    let left_behind = stage.clear().await.err().map(|error| format!("{error:#}; delete what has the label {MARK}"));
    let outcomes = outcomes.map_err(|error| match &left_behind {
        Some(left) => anyhow!("{error:#}, and {left}"),
        None => error,
    })?;
    Ok(Report { at, cluster: cluster.unwrap_or_default(), kubernetes, image: image.into(), left_behind, outcomes })
}

async fn probe(stage: &Stage) -> Result<Vec<Outcome>> {
    stage.ready().await?;
    let (refusals, queue, cards, packets) =
        tokio::join!(refusals::all(stage), queue::all(stage), cards::all(stage), packets::all(stage));
    let virtual_clusters = virtual_clusters::all(stage).await?;
    let outcome = |(check, verdict): (&'static str, Verdict)| {
        let (status, detail) = verdict.unwrap_or_else(|reason| (Status::Skipped, reason));
        Outcome { check, status, detail }
    };
    Ok(refusals.into_iter().chain(queue).chain(cards).chain(packets).chain(virtual_clusters).map(outcome).collect())
}

fn pass(detail: impl Into<String>) -> Verdict {
    Ok((Status::Pass, detail.into()))
}

fn fail(detail: impl Into<String>) -> Verdict {
    Ok((Status::Fail, detail.into()))
}

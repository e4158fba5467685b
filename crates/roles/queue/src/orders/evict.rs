//! The writes of one eviction. Each step is done for all its pods before the next begins, and can be
//! done again after a crash.

use std::collections::BTreeMap;
use std::fmt;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{EvictParams, PostParams};
use serde_json::json;
use sublet_api::EvictionReason;
use sublet_runtime::{WarningEvent, explain, refusal_code};

use super::target::{Target, is_for_size};
use crate::events::subject;
use crate::in_time;

const CONCURRENCY: usize = 16;

pub(super) struct Eviction {
    /// Each with its grace period in seconds.
    pub(super) victims: Vec<(Target, u32)>,
    pub(super) cause: EvictionReason,
    pub(super) message: String,
    pub(super) force: bool,
}

impl Eviction {
    pub(super) async fn carry_out(self) -> kube::Result<()> {
        let Self { mut victims, cause, message, force } = self;
        if !force
            && let Err(refusal) = all(victims.iter().map(|(victim, grace)| evict(victim, *grace, true)).collect()).await
        {
            if !matches!(refusal_code(&refusal), Some(404 | 409)) {
                all(victims.iter_mut().map(|(victim, _)| victim.track_again()).collect()).await?;
            }
            return Err(refusal);
        }
        if !cause.costs_a_retry() {
            all(victims.iter_mut().map(|(victim, _)| unless_too_large(victim.untrack())).collect()).await?;
        }
        // Before the pods go, since afterwards nothing would remind a new leader of it.
        if let Err(error) = record_events(&victims, cause, &message).await {
            tracing::warn!(error = explain(&error), "cannot write the Event of an eviction");
        }
        match force {
            true => all(victims.iter_mut().map(|(victim, grace)| delete(victim, *grace, &message)).collect()).await,
            false => all(victims.iter().map(|(victim, grace)| evict(victim, *grace, false)).collect()).await,
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.victims.first().map(|(victim, _)| victim.to_string()).unwrap_or_default();
        write!(f, "{first} and {} more ({}): {}", self.victims.len().saturating_sub(1), self.cause.code(), self.message)
    }
}

/// Makes every write, and returns the first error.
async fn all(writes: Vec<impl Future<Output = kube::Result<()>>>) -> kube::Result<()> {
    stream::iter(writes).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}

async fn evict(victim: &Target, grace: u32, dry_run: bool) -> kube::Result<()> {
    let params = EvictParams {
        delete_options: Some(victim.deletion(grace)),
        post_options: PostParams { dry_run, field_manager: None },
    };
    in_time(victim.api.evict(&victim.pod().name, &params)).await.map(drop)
}

/// As the Eviction API would, but past any disruption budget.
async fn delete(victim: &mut Target, grace: u32, message: &str) -> kube::Result<()> {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "EvictionBySublet",
        "message": message,
        "lastTransitionTime": Time(Timestamp::now()),
    });
    unless_too_large(victim.patch_status(json!({"conditions": [condition]}))).await?;
    victim.delete(grace).await
}

/// A pod with no room for a courtesy goes without it.
async fn unless_too_large(write: impl Future<Output = kube::Result<()>>) -> kube::Result<()> {
    write.await.or_else(|error| if is_for_size(&error) { Ok(()) } else { Err(error) })
}

/// One Event for each pod, and one for each owner, where people look once the pods have gone.
async fn record_events(victims: &[(Target, u32)], cause: EvictionReason, message: &str) -> kube::Result<()> {
    let mut subjects = BTreeMap::new();
    for (victim, _) in victims {
        let pod = victim.pod();
        for (owner, word) in [(None, "pod")].into_iter().chain(pod.owner.as_ref().map(|owner| (Some(owner), "owner"))) {
            let (subject, reason) = (subject(pod, owner), cause.code());
            subjects.entry(subject.uid.clone()).or_insert_with(|| {
                let warning_event = WarningEvent {
                    name: format!("{}.{reason}.{word}", pod.uid),
                    subject,
                    reason,
                    message: message.into(),
                };
                in_time(warning_event.make(victim.api.clone().into_client()))
            });
        }
    }
    all(subjects.into_values().collect()).await
}

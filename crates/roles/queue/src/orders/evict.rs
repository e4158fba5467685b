//! The writes of one eviction. Each step is done for all its pods before the next begins, and can be
//! done again after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures::{StreamExt, stream};
use kube::api::{EvictParams, PostParams};
use serde_json::json;
use sublet_api::EvictionReason;
use sublet_runtime::{WarningEvent, explain, refusal_code};

use super::target::{Target, disruption, is_for_size};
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
        // One write for each Job is enough.
        let mut owners = BTreeSet::new();
        for (victim, _) in victims.iter().filter(|(victim, _)| owners.insert(&victim.pod().owner)) {
            victim.fail_a_finishing_job(&cause.code(), &message).await?;
        }
        all(victims.iter_mut().map(|(victim, grace)| stop(victim, *grace, cause, &message, force)).collect()).await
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

async fn stop(victim: &mut Target, grace: u32, cause: EvictionReason, message: &str, force: bool) -> kube::Result<()> {
    if cause.costs_a_retry() || victim.is_judged_by_an_operator() {
        unless_too_large(victim.expire()).await?;
    }
    if cause.costs_a_retry() {
        // It is no disruption, which a Job's policy could ignore for ever.
        victim.delete(grace).await
    } else if force {
        // This is what the Eviction API does, but past any disruption budget.
        unless_too_large(victim.patch_status(json!({"conditions": [disruption(message)]}))).await?;
        victim.delete(grace).await
    } else {
        evict(victim, grace, false).await
    }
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
        let owners = [(pod.owner.as_ref(), "owner"), (pod.maker(), "maker"), (pod.top_owner(), "top")];
        for (owner, word) in [(None, "pod")].into_iter().chain(owners.into_iter().filter(|(owner, _)| owner.is_some()))
        {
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

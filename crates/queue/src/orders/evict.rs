//! The writes of one eviction. Each step is done for all its pods before the next begins, and can be
//! done again after a crash.

use std::collections::BTreeMap;
use std::fmt;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{EvictParams, ObjectMeta, PostParams};
use serde_json::json;
use sublet_planner::{Cause, Owner};
use sublet_runtime::{explain, refusal_code};

use super::target::{Target, is_for_size};
use crate::in_time;

const AT_ONCE: usize = 16;

pub(super) struct Eviction {
    /// Each with its grace period in seconds.
    pub(super) victims: Vec<(Target, u32)>,
    pub(super) cause: Cause,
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
        if let Err(error) = announce(&victims, cause, &message).await {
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
    stream::iter(writes).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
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
async fn announce(victims: &[(Target, u32)], cause: Cause, message: &str) -> kube::Result<()> {
    let mut subjects = BTreeMap::new();
    for (victim, _) in victims {
        let pod = victim.pod();
        let itself =
            Owner { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), uid: pod.uid.clone() };
        for subject in [itself].into_iter().chain(pod.owner.clone()) {
            subjects.entry(subject.uid.clone()).or_insert((victim, subject));
        }
    }
    all(subjects.into_values().map(|(victim, subject)| record(victim, subject, cause, message)).collect()).await
}

async fn record(victim: &Target, subject: Owner, cause: Cause, message: &str) -> kube::Result<()> {
    let (pod, now) = (victim.pod(), Some(Time(Timestamp::now())));
    // The same name on each try, so that a repeated eviction is told only once.
    let name = format!("{}.{}.{}", pod.uid, cause.code(), if subject.uid == pod.uid { "pod" } else { "owner" });
    let event = Event {
        metadata: ObjectMeta { name: Some(name.to_lowercase()), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some(subject.api_version),
            kind: Some(subject.kind),
            namespace: Some(pod.namespace.clone()),
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..Default::default()
        },
        type_: Some("Warning".into()),
        reason: Some(cause.code()),
        message: Some(message.into()),
        source: Some(EventSource { component: Some("sublet".into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Default::default()
    };
    let events = Api::<Event>::namespaced(victim.api.clone().into_client(), &pod.namespace);
    match in_time(events.create(&PostParams::default(), &event)).await {
        Err(error) if refusal_code(&error) != Some(409) => Err(error),
        _ => Ok(()),
    }
}

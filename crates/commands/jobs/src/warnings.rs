//! What the Events of a namespace say has gone wrong. Kubernetes keeps those for an hour.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::EvictionReason;
use sublet_api::names::QUEUED;
use sublet_runtime::for_each_listed;
use sublet_workload::{Owner, text};

use crate::ownership::Work;
use crate::why::has_ended;

/// The key is the UID of the Events' subject.
#[derive(Default)]
pub(crate) struct Warnings(BTreeMap<String, Vec<Warning>>);

pub(crate) struct Warning {
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) at: Timestamp,
}

impl Warning {
    pub(crate) fn eviction(&self) -> Option<EvictionReason> {
        EvictionReason::deserialize(Value::from(self.reason.as_str())).ok()
    }

    /// Each operator has a reason of its own, such as `FailedCreatePod` or `FailedToCreateHeadPod`.
    fn is_a_refusal(&self) -> bool {
        ["FailedCreate", "FailedToCreate"].iter().any(|start| self.reason.starts_with(start))
            || self.message.contains("denied the request")
    }
}

impl Warnings {
    /// They only add detail, so it is no error if they cannot be read.
    pub(crate) async fn read(client: &Client, namespace: &str) -> Self {
        let which = ListParams::default().fields(&format!("type!=Normal,reason!={QUEUED}"));
        let mut all = Self::default();
        let take = |event: Event| {
            let at = event.last_timestamp.or(event.metadata.creation_timestamp).map(|time| time.0).unwrap_or_default();
            let warning =
                Warning { reason: event.reason.unwrap_or_default(), message: event.message.unwrap_or_default(), at };
            all.0.entry(event.involved_object.uid.unwrap_or_default()).or_default().push(warning);
        };
        for_each_listed(&Api::<Event>::namespaced(client.clone(), namespace), which, take).await.ok();
        all
    }

    pub(crate) fn last(&self, object: &Value, which: impl Fn(&Warning) -> bool) -> Option<&Warning> {
        self.0.get(text(&object["metadata"]["uid"]))?.iter().filter(|it| which(it)).max_by_key(|it| it.at)
    }

    /// The last eviction of one of an owner's pods.
    pub(crate) fn last_eviction(&self, owner: &Value) -> Option<&Warning> {
        self.last(owner, |warning| warning.eviction().is_some())
    }

    /// The last refusal of a pod that the work still lacks.
    pub(crate) fn refusal(&self, work: &Work) -> Option<&Warning> {
        let of_maker = |maker: &Value| {
            let refusal = self.last(maker, Warning::is_a_refusal)?;
            let is_its = |it: &&Value| Owner::of(it).is_some_and(|owner| maker["metadata"]["uid"] == owner.uid);
            let made: Vec<_> = work.pods.iter().chain(&work.parts).filter(is_its).collect();
            let is_later = |it: &&Value| {
                text(&it["metadata"]["creationTimestamp"]).parse().is_ok_and(|at: Timestamp| at > refusal.at)
            };
            let living = made.iter().filter(|it| !has_ended(it)).count() as u64;
            let lacks_pods = wanted(maker).map_or(living == 0, |wanted| living < wanted);
            (lacks_pods && !made.iter().any(is_later)).then_some(refusal)
        };
        work.owner.iter().chain(&work.parts).filter_map(of_maker).max_by_key(|refusal| refusal.at)
    }
}

/// How many pods one of Kubernetes' own controllers wants.
fn wanted(maker: &Value) -> Option<u64> {
    let (spec, succeeded) = (&maker["spec"], maker["status"]["succeeded"].as_u64().unwrap_or(0));
    let left = spec["completions"].as_u64().map_or(u64::MAX, |completions| completions.saturating_sub(succeeded));
    spec["parallelism"].as_u64().map(|parallelism| parallelism.min(left)).or(spec["replicas"].as_u64())
}

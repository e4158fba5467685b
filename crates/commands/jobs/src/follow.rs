//! Follows a Job through the queue, its runs and any evictions, to its end.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sublet_api::names;
use sublet_runtime::{Watches, dynamic_api, refusal_code};
use sublet_workload::text;
use tokio::time::{sleep, timeout};

use crate::ending::ending;
use crate::logs::{has_started, print_logs};
use crate::ownership::Work;
use crate::warnings::Warnings;
use crate::why::look::{get, list_pods};
use crate::why::{Reason, has_ended, is_news, refused, why};
use crate::{ExpectedStart, Update};

/// Its place in line changes without any change to its own pods.
const WHILE_IT_WAITS: Duration = Duration::from_secs(3);
const AT_LEAST: Duration = Duration::from_millis(200);

/// Returns the Job's exit status: 0, or that of the first pod to fail, or else 1.
pub(crate) async fn follow_here(client: &Client, job: &Value, tell: &impl Fn(Update) -> io::Result<()>) -> Result<u8> {
    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| text(&job["metadata"][field]));
    let (watches, own) = (Watches::default(), format!("batch.kubernetes.io/controller-uid={uid}"));
    let alarms = [
        (ApiResource::erase::<Job>(&()), Config::default().fields(&format!("metadata.name={name}"))),
        (ApiResource::erase::<Pod>(&()), Config::default().labels(&own)),
    ];
    let _alarms = alarms.map(|(kind, which)| {
        watches.cache(dynamic_api(client, &kind, namespace), which, |object: DynamicObject| object.resource_version())
    });
    let (mut streams, mut followed, mut said) = (FuturesUnordered::new(), BTreeSet::new(), Vec::new());
    let (mut evictions, is_several) = (BTreeSet::new(), job["spec"]["parallelism"].as_u64() > Some(1));
    let mut told_start = None;
    loop {
        // The Job first, so that one which has ended has no pod that is still to be seen.
        let look = async {
            let job = get::<Job>(client, namespace, name).await?.filter(|now| now["metadata"]["uid"] == uid);
            Ok((job, list_pods(client, namespace, ListParams::default().labels(&own)).await?))
        };
        let (job, pods) = match look.await {
            Ok((Some(job), pods)) => (job, pods),
            Ok((None, _)) => return Ok(tell(Update::Note(&format!("Job {name} has been deleted."))).map(|()| 1)?),
            Err(error) if matches!(refusal_code(&error), Some(401 | 403)) => return Err(refused(error)),
            Err(_) => {
                sleep(WHILE_IT_WAITS).await;
                continue;
            }
        };
        // Any eviction is told below, so the ending need not.
        let (ending, waits) = (
            ending(&job, &pods, &Warnings::default()),
            pods.iter().all(has_ended) || pods.iter().any(|pod| !has_started(pod)),
        );
        if ending.as_ref().map_or(waits, |ending| ending.exit_status() != 0) {
            for eviction in
                self::evictions(client, namespace, uid).await.into_iter().filter(|one| evictions.insert(one.0.clone()))
            {
                tell(Update::Note(&eviction.1))?;
            }
        }
        if waits && ending.is_none() {
            let (notes, start) = notes(client, namespace, &job, &pods).await;
            notes.iter().filter(|note| !said.contains(*note)).try_for_each(|note| tell(Update::Note(note)))?;
            said = notes;
            if let Some((estimate, words)) = start.0.as_ref().zip(start.in_words())
                && is_news(estimate, told_start.as_ref(), Timestamp::now())
            {
                tell(Update::Note(&words))?;
                told_start = start.0;
            }
        }
        for pod in
            pods.into_iter().filter(|pod| has_started(pod) && followed.insert(text(&pod["metadata"]["uid"]).to_owned()))
        {
            streams.push(async move { print_logs(client, &pod, (true, is_several), tell).await });
        }
        if let Some(ending) = ending {
            while streams.next().await.transpose()?.is_some() {}
            tell(Update::Note(&format!("Job {name} {ending}.")))?;
            return Ok(ending.exit_status());
        }
        let next_look = async {
            sleep(AT_LEAST).await;
            timeout(WHILE_IT_WAITS * if waits { 1 } else { 20 }, watches.changed()).await.ok();
        };
        tokio::pin!(next_look);
        loop {
            tokio::select! {
                () = &mut next_look => break,
                Some(printed) = streams.next() => printed.map(drop)?,
            }
        }
    }
}

/// Why it does not run yet, and apart from that when it will. What passes in a moment is left out.
async fn notes(client: &Client, namespace: &str, job: &Value, pods: &[Value]) -> (Vec<String>, ExpectedStart) {
    let work = Work { pods: pods.to_vec(), owner: Some(job.clone()), parts: Vec::new() };
    let Ok(mut explanation) = why(client, namespace, &work).await else { return Default::default() };
    let starts = explanation.findings.iter_mut().filter_map(|finding| finding.start.0.take());
    let start = ExpectedStart(Vec::from_iter(starts).into_iter().next());
    let telling = explanation.findings.iter().filter(|finding| match finding.reason {
        Reason::Unseen | Reason::NoPods => false,
        Reason::Unscheduled { scheduler_has_tried } => scheduler_has_tried,
        Reason::Bound { container_waits } => container_waits,
        _ => finding.waits,
    });
    let name = text(&job["metadata"]["name"]);
    (telling.map(|finding| finding.in_words(name, explanation.line_length)).collect(), start)
}

/// Each with its Event's name.
async fn evictions(client: &Client, namespace: &str, job: &str) -> Vec<(String, String)> {
    let ours = ListParams::default().fields(&format!("involvedObject.uid={job},source={}", names::EVENT_SOURCE));
    let events = Api::<Event>::namespaced(client.clone(), namespace).list(&ours).await.into_iter().flatten();
    events.map(|event| (event.name_any(), format!("Evicted: {}", event.message.unwrap_or_default()))).collect()
}

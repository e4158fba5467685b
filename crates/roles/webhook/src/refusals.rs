//! Counts refusals, and leaves an Event of each where the tenant's members can see it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use sublet_api::names::{self, annotation};
use sublet_policy::{Context, Violation};
use sublet_runtime::metrics::Counters;
use sublet_runtime::{WarningEvent, explain};
use sublet_workload::text;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::wire::Request;

pub(crate) static COUNTS: Counters<2> =
    Counters::new("sublet_refusals", ["tenant", "code"], "Violations in refused requests, dry runs aside.");

/// A controller may be refused many times a second. What does not fit in here gets no Event.
const BACKLOG: usize = 64;
const PAUSE: Duration = Duration::from_millis(100);
/// The same refusal is told once in this many seconds.
const REPEAT_AFTER: i64 = 600;
const LONGEST_MESSAGE: usize = 1000;

type Annotated = (WarningEvent, BTreeMap<String, String>);

pub(crate) struct Refusals {
    untold: mpsc::Sender<Annotated>,
    _task: AbortOnDropHandle<()>,
}

impl Refusals {
    pub(crate) fn start(client: &Client) -> Self {
        let (client, (untold, mut received)) = (client.clone(), mpsc::channel::<Annotated>(BACKLOG));
        let task = tokio::spawn(async move {
            while let Some((warning_event, annotations)) = received.recv().await {
                if let Err(error) = warning_event.make_annotated(client.clone(), annotations).await {
                    tracing::debug!(error = explain(&error), "cannot write the Event of a refusal");
                }
                tokio::time::sleep(PAUSE).await;
            }
        });
        Self { untold, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn note(&self, request: &Request, context: &Context, violations: &[Violation], message: &str) {
        for violation in violations {
            COUNTS.add([context.tenant, violation.code], 1);
        }
        let (object, _) = request.objects();
        let [version, kind] = ["apiVersion", "kind"].map(|field| Some(text(&object[field]).to_owned()));
        let name = text(object["metadata"].get("generateName").unwrap_or(&object["metadata"]["name"]));
        let subject = ObjectReference {
            api_version: version,
            namespace: Some(context.namespace.into()),
            name: Some(name.trim_end_matches('-').chars().take(253).collect()),
            kind,
            ..Default::default()
        };
        let same = (&subject.kind, &subject.name, message, Timestamp::now().as_second() / REPEAT_AFTER);
        let name = format!("refused.{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(same));
        let faults = Vec::from_iter(violations.iter().map(Violation::fault)).join("\n");
        let fixes = Vec::from_iter(violations.iter().map(|violation| violation.fix.as_str())).join(". ");
        let annotations = [(annotation::FAULT.into(), clipped(&faults)), (annotation::FIX.into(), clipped(&fixes))];
        let warning_event = WarningEvent { name, subject, reason: names::REFUSED.into(), message: clipped(message) };
        self.untold.try_send((warning_event, annotations.into())).ok();
    }
}

fn clipped(text: &str) -> String {
    text.chars().take(LONGEST_MESSAGE).collect()
}

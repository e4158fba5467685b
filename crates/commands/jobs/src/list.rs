use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::api::batch::v1::Job;
use kube::Client;
use kube::api::{ApiResource, ListParams};
use serde::Serialize;
use serde_json::Value;
use sublet_api::Estimate;
use sublet_api::fleet::{DispatchReason, Placement};
use sublet_api::names::{annotation, label};
use sublet_gpu::resource;
use sublet_runtime::explain;
use sublet_workload::{OwnClaim, Owner, Resources, Template, text};

use crate::ExpectedStart;
use crate::dispatched::is_dispatched;
use crate::ending::{Ending, ending};
use crate::kinds::kinds_named;
use crate::ownership::{Ownership, Work};
use crate::submission::JOB_NAME;
use crate::warnings::Warnings;
use crate::why::look::{Line, list_objects, list_pods};
use crate::why::{Reason, explain_dispatch, explain_owner, explain_pod, has_ended, refused};

#[derive(Clone, Copy, Debug, Serialize)]
pub enum JobState {
    Queued,
    Refused,
    Starting,
    Running,
    Suspended,
    Scheduled,
    Unreachable,
    Succeeded,
    Failed,
}

#[derive(Serialize)]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub state: JobState,
    /// Why it waits, or how it failed.
    pub detail: Option<String>,
    /// Of the first of its pods that wait in the queue.
    #[serde(flatten)]
    pub start: ExpectedStart,
    pub class: Option<String>,
    /// Over all its pods. A slice counts as one.
    pub gpus: u64,
    pub user: Option<String>,
    pub created: String,
    /// The member cluster that it was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
}

/// `asked` is `KIND` or `KIND/NAME`, and by default all Jobs. The oldest comes first.
pub async fn list(client: &Client, namespace: &str, asked: Option<&str>) -> Result<Vec<Summary>> {
    let (jobs, mut owners) = (ApiResource::erase::<Job>(&()), Vec::new());
    let (word, name) =
        asked.map_or(("", None), |it| it.split_once('/').map_or((it, None), |(kind, name)| (kind, Some(name))));
    let kinds = if asked.is_some() { kinds_named(client, word).await.map_err(refused)? } else { vec![jobs.clone()] };
    ensure!(
        !kinds.is_empty(),
        "the cluster has no kind of workload {word:?}; kubectl api-resources lists the kinds, and KIND/NAME names one object"
    );
    for kind in &kinds {
        owners.extend(list_objects(client, namespace, kind, ListParams::default()).await.map_err(refused)?);
    }
    if let Some(name) = name {
        owners.retain(|owner| owner["metadata"]["name"] == name);
        ensure!(!owners.is_empty(), "found no {word}/{name} in the namespace {namespace}; check the name and -n");
    }

    let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
    let mut works: BTreeMap<_, _> =
        owners.into_iter().map(|owner| (uid(&owner), Work { owner: Some(owner), ..Work::default() })).collect();
    if kinds == [jobs] {
        for pod in list_pods(client, namespace, ListParams::default().labels(JOB_NAME)).await.map_err(refused)? {
            if let Some(work) = Owner::of(&pod).and_then(|owner| works.get_mut(&owner.uid)) {
                work.pods.push(pod);
            }
        }
    } else {
        for (object, owners) in Ownership::read(client, namespace).await.map_err(refused)?.all() {
            let itself = Some(uid(object)).filter(|_| object["kind"] == "Pod");
            for uid in owners.into_iter().map(|owner| owner.uid).chain(itself) {
                works.entry(uid).and_modify(|work| work.add(object));
            }
        }
    }
    let warnings = Warnings::read(client, namespace).await;
    let any_waits = works.values().flat_map(|work| &work.pods).any(is_gated);
    let estimates = if any_waits { read_estimates(client, namespace).await } else { Ok(BTreeMap::new()) };
    let summarise = |work: &Work| {
        let owner = work.owner.as_ref()?;
        let mut summary = summarise(owner, work, &warnings);
        summary.start = expected_start(owner, work, summary.state, &estimates);
        Some(summary)
    };
    let mut all: Vec<_> = works.values().filter_map(summarise).collect();
    all.sort_by(|a, b| (&a.created, &a.name).cmp(&(&b.created, &b.name)));
    Ok(all)
}

/// By UID, each waiting pod's place and estimate.
type Estimates = kube::Result<BTreeMap<String, (usize, Estimate)>>;

async fn read_estimates(client: &Client, namespace: &str) -> Estimates {
    let line = Line::of(client, namespace).await?;
    Ok(line.uids.into_iter().zip(line.estimates.into_iter().enumerate()).collect())
}

fn expected_start(owner: &Value, work: &Work, state: JobState, estimates: &Estimates) -> ExpectedStart {
    if is_dispatched(owner) {
        let reason = "only its member cluster can tell, which sublet why asks";
        return ExpectedStart(matches!(state, JobState::Queued).then(|| Estimate::unknown(reason)));
    }
    let mut gated = work.pods.iter().filter(|pod| is_gated(pod));
    ExpectedStart(match estimates {
        Ok(all) => {
            let own = gated.filter_map(|pod| all.get(text(&pod["metadata"]["uid"])));
            own.min_by_key(|(place, _)| place).map(|(_, estimate)| estimate.clone())
        }
        Err(error) => gated.next().map(|_| Estimate::unknown(format!("its line cannot be read ({})", explain(error)))),
    })
}

fn is_gated(pod: &Value) -> bool {
    is_living(pod) && Template::of_pod(pod).has_the_queues_gate()
}

fn summarise(owner: &Value, work: &Work, warnings: &Warnings) -> Summary {
    let (metadata, template) = (&owner["metadata"], Template::all_in(owner).pop());
    let (state, detail) = state(owner, work, warnings);
    let of_pods = |map: &str, key: &str| work.pods.iter().find_map(|pod| pod["metadata"][map][key].as_str());
    let class = of_pods("labels", label::CLASS).or_else(|| template.as_ref()?.label(label::CLASS));
    // A controller's object has no submitter of its own.
    let user = metadata["annotations"][annotation::SUBMITTER]
        .as_str()
        .or_else(|| of_pods("annotations", annotation::SUBMITTER));
    let living = || work.pods.iter().filter(|pod| is_living(pod));
    let own = match work.job() {
        Some(job) => {
            // Only a pod says what its claims hold.
            let each = template.iter().map(requested).chain(work.pods.first().map(own_gpus)).max().unwrap_or(0);
            each.saturating_mul(job["spec"]["parallelism"].as_u64().unwrap_or(1))
        }
        None => living().map(own_gpus).fold(0, u64::saturating_add),
    };
    let shared: BTreeMap<_, _> = living().flat_map(claimed).filter(|(claim, _)| !claim.is_empty()).collect();
    let gpus = shared.into_values().fold(own, u64::saturating_add);
    Summary {
        namespace: text(&metadata["namespace"]).into(),
        name: text(&metadata["name"]).into(),
        state,
        detail,
        start: ExpectedStart::default(),
        class: class.map(String::from),
        gpus,
        user: user.map(String::from),
        cluster: Placement::of(owner).and_then(|mut placement| placement.clusters.pop()),
        created: text(&metadata["creationTimestamp"]).into(),
    }
}

fn state(owner: &Value, work: &Work, warnings: &Warnings) -> (JobState, Option<String>) {
    let of_owner = explain_owner(work, warnings);
    let has_reason = |reason| of_owner.as_ref().is_some_and(|finding| finding.reason == reason);
    match ending(owner, &work.pods, warnings) {
        Some(Ending::Succeeded) => return (JobState::Succeeded, None),
        Some(Ending::Failed { cause, .. }) => return (JobState::Failed, Some(cause)),
        None if has_reason(Reason::Suspended) || owner["spec"]["replicas"] == 0 => return (JobState::Suspended, None),
        None if has_reason(Reason::Scheduled) => return (JobState::Scheduled, None),
        None => {}
    }
    if is_dispatched(owner) {
        let said = explain_dispatch(owner);
        let state = match said.reason {
            Reason::Dispatch(DispatchReason::Running) => JobState::Running,
            Reason::Dispatch(DispatchReason::Starting) => JobState::Starting,
            Reason::Dispatch(DispatchReason::Unreachable) => JobState::Unreachable,
            _ => JobState::Queued,
        };
        return (state, Some(said.message));
    }

    let living = || work.pods.iter().filter(|pod| is_living(pod));
    // A scheduler or a head that runs by itself does none of the work.
    let uses_gpus = |pod: &Value| own_gpus(pod) > 0 || !claimed(pod).is_empty();
    let has_gpu_pods = living().any(uses_gpus);
    let findings = || living().filter(|pod| uses_gpus(pod) == has_gpu_pods).map(|pod| explain_pod(pod, &[], warnings));
    let gated: Vec<_> = work.pods.iter().filter(|pod| is_gated(pod)).collect();
    let wait = gated.first().map(|pod| explain_pod(pod, &[text(&pod["metadata"]["uid"]).into()], warnings).message);
    if findings().any(|finding| finding.reason == Reason::Running) {
        (JobState::Running, wait.map(|reason| format!("waiting with {} of its pods: {reason}", gated.len())))
    } else if has_reason(Reason::FailedCreate) {
        (JobState::Refused, of_owner.map(|finding| finding.message))
    } else if wait.is_some() {
        (JobState::Queued, wait)
    } else {
        (JobState::Starting, findings().min_by_key(|finding| !finding.waits).map(|finding| finding.message))
    }
}

fn is_living(pod: &Value) -> bool {
    !has_ended(pod) && pod["metadata"]["deletionTimestamp"].is_null()
}

fn requested(template: &Template) -> u64 {
    count(template.request())
}

/// It leaves out the claims that several pods may share.
fn own_gpus(pod: &Value) -> u64 {
    requested(&Template::of_pod(&OwnClaim::as_written(pod))).saturating_add(claimed(pod).remove("").unwrap_or(0))
}

/// By the name of each shared claim. The pod's own are under `""`.
fn claimed(pod: &Value) -> BTreeMap<String, u64> {
    let by_claim: BTreeMap<String, Resources> =
        serde_json::from_str(text(&pod["metadata"]["annotations"][annotation::CLAIMS])).unwrap_or_default();
    by_claim.into_iter().map(|(claim, gpus)| (claim, count(gpus))).collect()
}

fn count(resources: Resources) -> u64 {
    let gpus = resources.into_iter().filter(|(name, _)| resource::looks_like_accelerator(name));
    gpus.fold(0, |sum, (_, count)| sum.saturating_add(count.units()))
}

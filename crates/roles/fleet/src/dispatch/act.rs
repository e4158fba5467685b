//! Carries out one step.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::api::{DeleteParams, ListParams, Preconditions};
use serde_json::{Value, json};
use sublet_api::fleet::{DispatchReason, Placement, STAND_IN};
use sublet_api::names::{GATE, annotation};
use sublet_api::virtual_cluster::digest;
use sublet_api::{JobProgress, Kind};
use sublet_runtime::metrics::Counters;
use sublet_runtime::{Next, RawApi, WarningEvent, is_refusal, refusal_code, webhook_refusal};
use sublet_workload::{items, stand_in, text};

use super::cached::{Copy, ORIGINAL, Workload, version};
use super::companions::{Change, Write};
use super::copy::{self, HELD, LONGEST_INDEXES};
use super::decide::{Action, Item, News, is_stale};
use super::status::Shown;
use crate::link::Link;

static MOVES: Counters<1> =
    Counters::new("sublet_fleet_moves", ["reason"], "Work that was sent on from one member: Moved or FailedOver.");

pub(super) struct Step {
    pub(super) hub: Client,
    pub(super) links: Arc<BTreeMap<String, Arc<Link>>>,
    pub(super) item: Item,
    pub(super) learnt: Learnt,
}

/// What the watches will not show, or not yet.
#[derive(Default)]
pub(super) struct Learnt {
    /// The versions that it has left the original and a Job's copy at.
    pub(super) written: [u64; 2],
    /// A cluster, and its words.
    pub(super) refusal: Option<(String, String)>,
    /// The UID of a copy.
    pub(super) lost: Option<String>,
}

impl Step {
    pub(super) async fn take(&mut self, action: Action) -> kube::Result<Next> {
        let kind = self.item.kind;
        match action {
            Action::Rest(next) => return Ok(next),
            Action::Show { object, then, news } => return self.show(&object, news).await.map(|()| then),
            Action::Send { cluster, copy, placement, news } => self.send(&cluster, &copy, placement, news).await?,
            Action::Hold => self.hold().await?,
            Action::SyncStandIns(pods) => {
                for pod in pods {
                    self.on_hub(Kind::POD).status().replace(text(&pod["metadata"]["name"]), &pod).await?;
                }
            }
            Action::Accompany { cluster, write } => self.accompany(&cluster, write).await?,
            Action::Create { cluster, copy } => drop(self.create(&cluster, &copy).await?),
            Action::Edit { cluster, operations } => self.edit(&cluster, &operations).await?,
            Action::Recall { cluster, operations } => self.recall(&cluster, &operations).await?,
            Action::Search { cluster } => {
                let recorded = self.item.work.as_ref().and_then(|work| Some(work.placement.as_ref()?.copy.clone()));
                let found = self.in_member(&cluster, kind)?.get_opt(&self.item.name).await?;
                self.learnt.lost = recorded.filter(|uid| found.is_none_or(|copy| copy["metadata"]["uid"] != **uid));
            }
            Action::Remove { cluster, is_certain } => self.remove(&cluster, is_certain).await?,
            Action::Admit { cluster } => self.admit(cluster).await?,
            Action::DeletePod => {
                let uid = self.item.work.as_ref().map(|work| work.stored.uid.clone());
                self.on_hub(kind).delete(&self.item.name, &only_uid(uid).grace_period(0)).await?;
            }
        }
        Ok(Next::Soon)
    }

    fn on_hub(&self, kind: Kind) -> RawApi {
        RawApi::new(&self.hub, kind, &self.item.namespace)
    }

    fn in_member(&self, cluster: &str, kind: Kind) -> kube::Result<RawApi> {
        let link = self.links.get(cluster).ok_or_else(|| kube::Error::Service("the member is out of sight".into()))?;
        Ok(RawApi::new(&link.client, kind, &self.item.namespace))
    }

    /// At the version that it was decided on, so of two leaders only one can record anything.
    async fn show(&mut self, object: &Value, news: Option<News>) -> kube::Result<()> {
        let written = self.on_hub(self.item.kind).status().replace(&self.item.name, object).await?;
        self.learnt.written[0] = version(&written);
        let Some((News { reason, message }, placement)) = news.zip(Placement::of(&written)) else { return Ok(()) };
        let reason = reason.to_string();
        MOVES.add([&reason], 1);
        let message = match placement.clusters.join(" and ") {
            clusters if clusters.is_empty() => format!("It is in no cluster now, since {message}."),
            clusters => format!("It is in {clusters} now, since {message}."),
        };
        let Item { kind, namespace, name, .. } = &self.item;
        tracing::info!(kind = kind.name, namespace, name, reason, message, "sent on");
        let subject = ObjectReference {
            api_version: Some(kind.api_version.into()),
            kind: Some(kind.name.into()),
            namespace: Some(namespace.clone()),
            name: Some(name.clone()),
            uid: Some(placement.uid.clone()),
            ..Default::default()
        };
        let name = format!("{}.{}", placement.uid, digest(&placement.since.to_string()));
        WarningEvent { name, subject, reason, message }.make(self.hub.clone()).await
    }

    async fn send(
        &mut self,
        cluster: &str,
        wanted: &Value,
        placement: Placement,
        news: Option<News>,
    ) -> kube::Result<()> {
        let (Some(mut made), Some(work)) = (self.create(cluster, wanted).await?, self.item.work.clone()) else {
            return Ok(());
        };
        if !self.provide_service(cluster, &made).await? {
            return Ok(());
        }
        // While it is suspended, so that its controller skips what an earlier copy has finished.
        if placement.progress != JobProgress::default() {
            let done = json!({"metadata": {"uid": made["metadata"]["uid"]}, "status": placement.progress.as_status()});
            let seeded = self.in_member(cluster, Kind::JOB)?.status().patch(&self.item.name, &done).await;
            let Some(seeded) = self.unless_refused(cluster, seeded)? else { return Ok(()) };
            made = seeded;
        }
        let (copy, original, now) = (Copy::read(&made), work.stored.json(), Timestamp::now());
        let progress = placement.progress.clipped(LONGEST_INDEXES);
        let placement = Placement { copy: copy.stored.uid.clone(), since: now, progress, ..placement };
        let shown = Shown::new(&original, now).placed(&placement).following(&made);
        self.show(
            &shown
                .saying(
                    Some(true),
                    DispatchReason::Starting,
                    format!("in cluster {cluster}: its pods are on their way"),
                )
                .object,
            news,
        )
        .await?;
        self.learnt.written[1] = copy.stored.version;
        // Its data follows the record, and it has to wait for that.
        match copy::job_edit(&original, &copy).filter(|_| self.item.uses().is_empty()) {
            Some(operations) => self.edit(cluster, &operations).await,
            None => Ok(()),
        }
    }

    /// Admission does this, unless it was off or the Deployment is from before there were stand-ins.
    async fn hold(&mut self) -> kube::Result<()> {
        let Some(work) = &self.item.work else { return Ok(()) };
        let (label, gates) = stand_in::marks(&work.stored.json());
        let template = json!({"metadata": {"labels": {STAND_IN: label}}, "spec": {"schedulingGates": gates}});
        let metadata = json!({"resourceVersion": work.stored.version.to_string()});
        let patch = json!({"metadata": metadata, "spec": {"paused": null, "template": template}});
        self.learnt.written[0] = version(&self.on_hub(self.item.kind).patch(&self.item.name, &patch).await?);
        Ok(())
    }

    async fn accompany(&mut self, cluster: &str, Write { kind, name, change }: Write) -> kube::Result<()> {
        let api = self.in_member(cluster, kind)?;
        let written = match change {
            Change::Create(object) => match api.create(&object).await {
                Err(error) if refusal_code(&error) == Some(409) => {
                    let other = api.get_opt(&name).await?;
                    if other.is_some_and(|other| text(&other["metadata"]["labels"][ORIGINAL]).is_empty()) {
                        self.learnt.refusal =
                            Some((cluster.into(), format!("it has a {} {name} of its own", kind.name)));
                    }
                    return Ok(());
                }
                created => created,
            },
            Change::Replace(object) => api.replace(&name, &object).await,
            Change::Delete { uid } => api.delete(&name, &only_uid(Some(uid))).await.map(|()| Value::Null),
        };
        if self.unless_refused(cluster, written)?.is_none()
            && let Some((_, words)) = &mut self.learnt.refusal
        {
            *words = format!("its {} {name} cannot follow: {words}", kind.name);
        }
        Ok(())
    }

    /// `None` if it is not there. A Job that an earlier step left suspended is as good as a new one.
    async fn create(&mut self, cluster: &str, wanted: &Value) -> kube::Result<Option<Value>> {
        let (kind, name) = (self.item.kind, self.item.name.clone());
        let api = self.in_member(cluster, kind)?;
        if !self.provide(cluster, &wanted["spec"]["template"]["spec"]).await? {
            return Ok(None);
        }
        let made = api.create(wanted).await;
        if made.as_ref().err().and_then(refusal_code) != Some(409) {
            return self.unless_refused(cluster, made);
        }
        let other = api.get_opt(&name).await?;
        match other.as_ref().map(Copy::read) {
            Some(copy) if copy.original.is_empty() => {
                self.learnt.refusal = Some((cluster.into(), format!("it has a {} {name} of its own", kind.name)));
                Ok(None)
            }
            Some(copy) if copy.stamp == HELD && wanted["metadata"]["labels"][ORIGINAL] == *copy.original => Ok(other),
            // An earlier copy, which the watch is about to show.
            _ => Ok(None),
        }
    }

    /// Its service account is made, with none of the hub's rights. Its volumes have to be there already.
    async fn provide(&mut self, cluster: &str, pod: &Value) -> kube::Result<bool> {
        for claim in
            items(&pod["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
        {
            if self.in_member(cluster, Kind::VOLUME_CLAIM)?.get_opt(claim).await?.is_none() {
                self.learnt.refusal = Some((cluster.into(), format!("it has no PersistentVolumeClaim {claim}")));
                return Ok(false);
            }
        }
        let name = text(&pod["serviceAccountName"]);
        if ["", "default"].contains(&name) {
            return Ok(true);
        }
        let account = json!({"metadata": {"name": name, "labels": {ORIGINAL: ""}}});
        let made = self.in_member(cluster, Kind::SERVICE_ACCOUNT)?.create(&account).await;
        Ok(self.unless_refused(cluster, unless_it_exists(made))?.is_some())
    }

    /// Jobs that share a subdomain own its Service together, so it goes with the last of them.
    async fn provide_service(&mut self, cluster: &str, job: &Value) -> kube::Result<bool> {
        let Some(service) = copy::service(job) else { return Ok(true) };
        let services = self.in_member(cluster, Kind::SERVICE)?;
        let metadata = &service["metadata"];
        let mut made = services.create(&service).await;
        if made.as_ref().err().and_then(refusal_code) == Some(409) {
            let name = text(&metadata["name"]);
            made = services.get(name).await;
            if made.as_ref().is_ok_and(|other| other["metadata"]["labels"][ORIGINAL].is_string()) {
                made = services.patch(name, &json!({"metadata": metadata})).await;
            }
        }
        Ok(self.unless_refused(cluster, made)?.is_some())
    }

    async fn edit(&mut self, cluster: &str, operations: &Value) -> kube::Result<()> {
        let edited = self.in_member(cluster, self.item.kind)?.json_patch(&self.item.name, operations).await;
        // A failed test comes back as this, with no cause. The watch is about to show why.
        if let Err(kube::Error::Api(status)) = &edited
            && status.code == 422
            && status.details.as_ref().is_none_or(|details| details.causes.is_empty())
        {
            return Ok(());
        }
        let version = self.unless_refused(cluster, edited)?.map_or(0, |copy| version(&copy));
        self.learnt.written[1] = if self.item.kind == Kind::JOB { version } else { 0 };
        Ok(())
    }

    /// The watch on its pods may lag.
    async fn recall(&mut self, cluster: &str, operations: &Value) -> kube::Result<()> {
        let Some(work) = &self.item.work else { return Ok(()) };
        let bound =
            ListParams::default().limit(1).fields("spec.nodeName!=").labels(&format!("{ORIGINAL}={}", work.identity()));
        if self.in_member(cluster, Kind::POD)?.list(&bound).await?.is_empty() {
            self.edit(cluster, operations).await?;
        }
        Ok(())
    }

    fn unless_refused(&mut self, cluster: &str, answer: kube::Result<Value>) -> kube::Result<Option<Value>> {
        match &answer {
            Err(error @ kube::Error::Api(status)) if is_refusal(error) => {
                let words = webhook_refusal(&status.message).unwrap_or(&status.message);
                self.learnt.refusal = Some((cluster.into(), words.replace('\n', " ").trim_end_matches('.').into()));
                Ok(None)
            }
            _ => answer.map(Some),
        }
    }

    /// It asks the hub again first, since a watch that lags would make a running copy look unwanted.
    async fn remove(&mut self, cluster: &str, is_certain: bool) -> kube::Result<()> {
        let Some(copy) = self.item.copies.get(cluster) else { return Ok(()) };
        if !is_certain {
            let original = self.on_hub(self.item.kind).get_opt(&self.item.name).await?;
            let work = original.and_then(|original| Workload::read(self.item.kind, &original));
            if work.is_some_and(|work| !is_stale(&work, cluster, copy)) {
                return Ok(());
            }
        }
        let params = DeleteParams {
            preconditions: only_uid(Some(copy.stored.uid.clone())).preconditions,
            ..DeleteParams::background()
        };
        self.in_member(cluster, self.item.kind)?.delete(&self.item.name, &params).await
    }

    async fn admit(&mut self, cluster: String) -> kube::Result<()> {
        let Some(work) = &self.item.work else { return Ok(()) };
        let (uid, seen) = (work.stored.uid.clone(), work.stored.version.to_string());
        let placement =
            json!(Placement { uid, clusters: vec![cluster], since: Timestamp::now(), ..Placement::default() });
        let mut patch = json!({"metadata": {"resourceVersion": seen, "annotations": {annotation::PLACEMENT: placement.to_string()}}});
        if work.stored.json()["spec"]["schedulingGates"].is_array() {
            patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
        }
        self.learnt.written[0] = version(&self.on_hub(self.item.kind).patch(&self.item.name, &patch).await?);
        Ok(())
    }
}

fn only_uid(uid: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None })
}

fn unless_it_exists(made: kube::Result<Value>) -> kube::Result<Value> {
    made.or_else(|error| if refusal_code(&error) == Some(409) { Ok(Value::Null) } else { Err(error) })
}

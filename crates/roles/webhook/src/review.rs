//! One request: look up its context, ask the policy, and word the answer.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sublet_api::Wall;
use sublet_api::names::label;
use sublet_client::Lookup;
use sublet_policy::{Ask, Context, Lookups, TenantCalendar, Violation, Volume};
use sublet_runtime::admission::Answer;
use sublet_runtime::metrics::Counters;
use sublet_runtime::{Heartbeat, Problem, explain};
use sublet_workload::{stand_in, text};

use crate::audit::Counter;
use crate::cluster_info::ClusterInfoCache;
use crate::occupancy::Admissions;
use crate::refusals::{self, Refusals};
use crate::tenants::Tenants;
use crate::wire::Request;

static REVIEWS: Counters<1> =
    Counters::new("sublet_reviews", ["outcome"], "Requests that were allowed or refused, or ended in an error.");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Mutate,
    Validate,
}

pub(crate) struct Reviewer {
    client: Client,
    tenants: Tenants,
    cluster_info_cache: ClusterInfoCache,
    lookup: Lookup,
    admissions: Admissions,
    audits: Counter,
    refusals: Refusals,
    /// Each tenant has had this many pods that both kinds of node would serve as well.
    turns: Mutex<BTreeMap<String, u64>>,
}

impl Reviewer {
    pub(crate) async fn new(client: &Client, heartbeat: &Heartbeat) -> Self {
        let watches = heartbeat.watches();
        let (tenants, cluster_info_cache) =
            tokio::join!(Tenants::new(client, &watches), ClusterInfoCache::start(client, heartbeat));
        Self {
            client: client.clone(),
            tenants,
            cluster_info_cache,
            lookup: Lookup::new(client),
            admissions: Admissions::default(),
            audits: Counter::start(client),
            refusals: Refusals::start(client),
            turns: Mutex::default(),
        }
    }

    /// Never returns.
    pub(crate) async fn forget_deleted_tenants(&self) {
        for outcome in ["allowed", "refused", "error"] {
            REVIEWS.add([outcome], 0);
        }
        loop {
            refusals::COUNTS.retain(|[tenant, _]| self.tenants.exists(tenant));
            self.turns.lock().unwrap_or_else(PoisonError::into_inner).retain(|tenant, _| self.tenants.exists(tenant));
            tokio::time::sleep(Heartbeat::INTERVAL).await;
        }
    }

    /// An error becomes an HTTP error, so that the namespace's failure policy decides.
    pub(crate) async fn review(&self, step: Step, request: &Request) -> Result<Answer, String> {
        let answer = self.answer(step, request).await;
        REVIEWS.add(
            [answer.as_ref().map_or("error", |answer| answer.refusal.as_ref().map_or("allowed", |_| "refused"))],
            1,
        );
        answer.map_err(|error| {
            let error = explain(&error);
            tracing::warn!(namespace = request.namespace, error, "cannot review a request");
            format!("Sublet cannot read from the API server ({error}); try again")
        })
    }

    async fn answer(&self, step: Step, request: &Request) -> kube::Result<Answer> {
        let ((object, old), namespace) = (request.objects(), &request.namespace);
        let Some(holder) = self.tenants.holding(namespace).await? else { return Ok(Answer::default()) };
        if object["kind"] == "HorizontalPodAutoscaler" {
            return self.autoscaler(namespace, &object["spec"]["scaleTargetRef"]).await;
        }
        let requester = self.tenants.requester(&holder, &request.user_info.username);
        if step == Step::Mutate && object["kind"] != "Pod" {
            let signed = sublet_policy::mutate_workload(object, old, &request.user_info.username, requester).patch;
            return Ok(Answer {
                patch: if holder.spec.rules.enforces(Wall::Gpus) { signed } else { Vec::new() },
                ..Answer::default()
            });
        }
        let cluster_info = self.cluster_info_cache.current();
        if let Some(problem) =
            Problem::of_settings(&cluster_info.settings).filter(|_| holder.spec.rules.enforces_admission())
        {
            return Ok(Answer::refuse(format!("Sublet cannot judge this: {problem}")));
        }
        let mut lookups = self.lookup.gather(namespace, object, &cluster_info.settings.catalogue).await?;
        lookups.volume = self.volume(text(&object["spec"]["volumeName"])).await?;
        lookups.waiting_pods = holder.waiting_pods;
        let (reservations, budgets) = (holder.reservations.clone(), holder.budgets.clone());
        lookups.calendar = TenantCalendar { now: Timestamp::now(), reservations, budgets };
        lookups.requester = requester;
        lookups.review.clone_from(&request.uid);
        let lineage = self.tenants.lineage(&holder);
        let context = Context {
            cluster_info: &cluster_info,
            tenant: &holder.tenant,
            spec: &holder.spec,
            lineage: &lineage.iter().map(String::as_str).collect::<Vec<_>>(),
            orphaned: holder.orphaned,
            namespace,
            user: &request.user_info.username,
            lookups: &lookups,
        };
        if step == Step::Validate && old.is_none() && !stand_in::is_one(object) {
            return self.judge_new(request, &context, &lineage).await;
        }
        if step == Step::Validate || old.is_none() && sublet_policy::refuses_early(object, &context) {
            return Ok(self.judge(request, &context));
        }
        let mut mutation = sublet_policy::mutate(object, old, &context);
        if mutation.wants_a_turn {
            let lookups = &Lookups { turn: Some(self.take_turn(&holder.tenant, request.dry_run)), ..lookups.clone() };
            mutation = sublet_policy::mutate(object, old, &Context { lookups, ..context });
        }
        Ok(Answer { patch: mutation.patch, warnings: mutation.warnings, refusal: None })
    }

    fn take_turn(&self, tenant: &str, dry_run: bool) -> u64 {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        let next = turns.entry(tenant.into()).or_default();
        std::mem::replace(next, *next + u64::from(!dry_run))
    }

    async fn judge_new(&self, request: &Request, context: &Context<'_>, lineage: &[String]) -> kube::Result<Answer> {
        let families = self.tenants.refusing(lineage);
        let Some(top) = families.last() else { return Ok(self.judge(request, context)) };
        let asks = Ask::of_new(request.objects().0, context);
        if asks.is_empty() {
            return Ok(self.judge(request, context));
        }
        let turn = self.admissions.turn(top).await;
        let occupancy = turn.count(&self.client, &families, context).await?;
        let answer =
            self.judge(request, &Context { lookups: &Lookups { occupancy, ..context.lookups.clone() }, ..*context });
        if answer.refusal.is_none() && !request.dry_run {
            turn.admit(asks);
        }
        Ok(answer)
    }

    fn judge(&self, request: &Request, context: &Context) -> Answer {
        let (object, old) = request.objects();
        let verdict = sublet_policy::judge(object, old, context);
        let codes = |violations: &[Violation]| violations.iter().map(|v| v.code).collect::<Vec<_>>().join(",");
        let metadata = &object["metadata"];
        // Codes only: a message can quote a pod's spec.
        tracing::info!(
            user = context.user,
            tenant = context.tenant,
            namespace = context.namespace,
            kind = text(&object["kind"]),
            name = text(metadata.get("name").unwrap_or(&metadata["generateName"])),
            allowed = verdict.violations.is_empty(),
            codes = codes(&verdict.violations),
            audited = codes(&verdict.audited),
            waived = codes(&verdict.waived),
            "admission",
        );
        if !verdict.audited.is_empty() && !request.dry_run {
            self.audits.count(context.tenant, verdict.audited.iter().map(|violation| violation.code).collect());
        }
        let lines: Vec<_> = verdict.violations.iter().map(ToString::to_string).collect();
        let refusal = (!lines.is_empty()).then(|| lines.join("\n"));
        if let Some(message) = refusal.as_ref().filter(|_| !request.dry_run) {
            self.refusals.note(request, context, &verdict.violations, message);
        }
        Answer { refusal, warnings: verdict.notices(), patch: Vec::new() }
    }

    /// An autoscaler reads the metrics of the hub's pods, and a stand-in has none.
    async fn autoscaler(&self, namespace: &str, target: &Value) -> kube::Result<Answer> {
        let name = text(&target["name"]);
        if target["kind"] != "Deployment" || !sublet_api::is_subdomain(name) {
            return Ok(Answer::default());
        }
        let deployment = Api::<Deployment>::namespaced(self.client.clone(), namespace).get_metadata_opt(name).await?;
        if deployment.is_none_or(|it| it.labels().get(label::FLEET).is_none_or(|value| value != "true")) {
            return Ok(Answer::default());
        }
        Ok(Answer::warn(&format!(
            "Deployment {name} runs in a member cluster, and this does not follow it. It can scale by external metrics, \
             but not by those of pods."
        )))
    }

    /// Claims that name a volume are rare, so this is not worth a cache.
    async fn volume(&self, name: &str) -> kube::Result<Option<Volume>> {
        if !sublet_api::is_subdomain(name) {
            return Ok(None);
        }
        let Some(volume) = Api::<PersistentVolume>::all(self.client.clone()).get_opt(name).await? else {
            return Ok(None);
        };
        let mut tenant = volume.labels().get(label::TENANT).cloned();
        // The operator may not have labelled it yet.
        if let (None, Some(namespace)) = (&tenant, volume.spec.and_then(|spec| spec.claim_ref?.namespace)) {
            tenant = self.tenants.holding(&namespace).await?.map(|holder| holder.tenant.clone());
        }
        Ok(Some(Volume { tenant }))
    }
}

//! One request: look up its context, ask the policy, and word the answer.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt};
use sublet_api::names::label;
use sublet_policy::{Context, Verdict, Volume};
use sublet_runtime::explain;
use sublet_workload::text;

use crate::owners::Owners;
use crate::tenants::{Holder, Tenants};
use crate::wire::{Answer, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Mutate,
    Validate,
}

pub(crate) struct Reviewer {
    client: Client,
    tenants: Tenants,
    owners: Owners,
}

impl Reviewer {
    pub(crate) async fn new(client: &Client) -> Self {
        Self { client: client.clone(), tenants: Tenants::new(client).await, owners: Owners::new(client) }
    }

    /// An error becomes an HTTP error, so that the namespace's failure policy decides.
    pub(crate) async fn review(&self, step: Step, request: &Request) -> Result<Answer, String> {
        self.answer(step, request).await.map_err(|error| {
            let error = explain(&error);
            tracing::warn!(namespace = request.namespace, error, "cannot review a request");
            format!("Sublet cannot read from the API server ({error}); try again")
        })
    }

    async fn answer(&self, step: Step, request: &Request) -> kube::Result<Answer> {
        let (object, old) = (&request.object, request.old_object.as_ref());
        if let (Step::Mutate, Some(old)) = (step, old) {
            return Ok(Answer { patch: sublet_policy::restore_pod(object, old), ..Answer::default() });
        }
        let Some(holder) = self.tenants.holding(&request.namespace).await? else { return Ok(Answer::default()) };
        let owner_class = match sublet_policy::needs_owners(object) {
            true => self.owners.class(&request.namespace, object).await?,
            false => None,
        };
        let volume = self.volume(text(&object["spec"]["volumeName"])).await?;
        let context = Context {
            orphaned: holder.orphaned,
            owner_class: owner_class.as_deref(),
            volume: volume.as_ref(),
            ..Context::new(&holder.tenant, &holder.spec)
        };
        Ok(match step {
            Step::Mutate => Answer { patch: sublet_policy::mutate_pod(object, &context), ..Answer::default() },
            Step::Validate => verdict(request, &holder, sublet_policy::judge(object, old, &context)),
        })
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

fn verdict(request: &Request, holder: &Holder, verdict: Verdict) -> Answer {
    let metadata = &request.object["metadata"];
    let codes: Vec<_> = verdict.violations.iter().chain(&verdict.audited).map(|v| v.code).collect();
    tracing::info!(
        user = request.user_info.username,
        tenant = holder.tenant,
        namespace = request.namespace,
        kind = text(&request.object["kind"]),
        name = text(metadata.get("name").unwrap_or(&metadata["generateName"])),
        allowed = verdict.violations.is_empty(),
        codes = codes.join(","),
        "admission",
    );
    let lines: Vec<_> = verdict.violations.iter().map(ToString::to_string).collect();
    Answer {
        refusal: (!lines.is_empty()).then(|| lines.join("\n")),
        warnings: verdict.audited.iter().map(|violation| format!("Sublet would refuse this: {violation}")).collect(),
        ..Answer::default()
    }
}

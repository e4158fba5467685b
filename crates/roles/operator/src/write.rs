//! The writes themselves.

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use sublet_api::names::{FIELD_MANAGER, label};
use sublet_api::{Kind, Tenant};
use sublet_runtime::dynamic_api;
use sublet_tenancy::{Id, Object, Stage};

use crate::attempts::Outcome;
use crate::live::{self, Detail, Live};

/// `owner` is the UID of the object's Tenant, if the object is to be deleted with it.
pub(crate) async fn apply(client: &Client, object: &Object, owner: Option<&str>) -> kube::Result<Outcome> {
    let (id, api) = (&object.id, api(client, &object.id));
    if id.stage() == Stage::Copy
        && api.get_metadata_opt(&id.name).await?.is_some_and(|found| !found.labels().contains_key(label::MANAGED))
    {
        return Ok(Outcome::NameTaken);
    }
    let mut body = object.to_json();
    if let Some(uid) = owner {
        body["metadata"]["ownerReferences"] = json!([{
            "apiVersion": Tenant::api_version(&()), "kind": Tenant::kind(&()), "name": object.tenant(), "uid": uid,
        }]);
    }
    let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(body));
    let mut applied = match api.patch(&id.name, &params, &patch).await {
        Err(error) if is_frozen_field(id, &error) => {
            prune(client, id).await?;
            api.patch(&id.name, &params, &patch).await?
        }
        applied => applied?,
    };
    // Applying leaves the fields that others added, such as a rule in a policy that denies all.
    if !id.is_filled_in() && live::our_part(id.kind, &applied).body != object.body {
        applied.data = object.body.clone().into();
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        applied = api.replace(&id.name, &params, &applied).await?;
    }
    Ok(Outcome::Done(Some(Live::new(id.kind, applied, Detail::Fingerprint).fingerprint)))
}

/// Such as a binding's role or a Secret's type: the object has to be made anew.
fn is_frozen_field(id: &Id, error: &kube::Error) -> bool {
    let says_so = |message: &str| {
        ["immutable", "cannot change roleRef", "updates to statefulset spec"]
            .iter()
            .any(|words| message.contains(words))
    };
    id.kind != Kind::NAMESPACE
        && matches!(error, kube::Error::Api(status) if status.code == 422 && says_so(&status.message))
}

pub(crate) async fn prune(client: &Client, id: &Id) -> kube::Result<Outcome> {
    api(client, id).delete_opt(&id.name, &DeleteParams::default()).await?;
    Ok(Outcome::Done(None))
}

pub(crate) fn api(client: &Client, id: &Id) -> Api<DynamicObject> {
    dynamic_api(client, &id.kind.resource(), &id.namespace)
}

//! Lists and writes that one odd object cannot fail. Any member can store `managedFields` that our parser refuses,
//! with a time in the year 9999 or a depth of 200.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::within;

const FOR_A_PAGE: Duration = Duration::from_secs(20);
const PAGE_SIZE: u32 = 250;

/// What can be read of any object.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub(crate) metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) resource_version: String,
}

pub(crate) fn decode<K: DeserializeOwned>(object: &RawValue) -> serde_json::Result<K> {
    serde_json::from_str(object.get()).or_else(|error| {
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(object.get())?;
        let mut metadata: BTreeMap<&str, &RawValue> = serde_json::from_str(fields.get("metadata").ok_or(error)?.get())?;
        metadata.remove("managedFields");
        let metadata = to_raw_value(&metadata)?;
        fields.insert("metadata", &metadata);
        serde_json::from_str(&serde_json::to_string(&fields)?)
    })
}

/// Returns the list's version.
pub(crate) async fn for_each_raw<K: Resource + Clone>(
    api: &Api<K>,
    mut page: ListParams,
    mut take: impl FnMut(&RawValue) -> serde_json::Result<()>,
) -> kube::Result<String> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let (client, requests) = (api.clone().into_client(), Request::new(api.resource_url()));
    loop {
        let request = if K::metadata_api() { requests.list_metadata(&page) } else { requests.list(&page) };
        let text = within(FOR_A_PAGE, client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
        let Page { metadata, items } = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
        items.into_iter().flatten().try_for_each(&mut take).map_err(kube::Error::SerdeError)?;
        match metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(metadata.resource_version.unwrap_or_default()),
        }
    }
}

/// A page at a time, since a whole list may be too large to hold.
pub async fn for_each_listed<K>(api: &Api<K>, which: ListParams, mut take: impl FnMut(K)) -> kube::Result<()>
where
    K: Resource + Clone + DeserializeOwned,
{
    for_each_raw(api, which.limit(PAGE_SIZE), |object| decode(object).map(&mut take)).await.map(drop)
}

/// Patches an object, or with a subresource that. Returns its new version, and reads nothing else of it.
pub async fn patch<K: Resource + Clone>(
    api: &Api<K>,
    name: &str,
    subresource: Option<&str>,
    patch: &Patch<Value>,
) -> kube::Result<String> {
    let (requests, params) = (Request::new(api.resource_url()), PatchParams::default());
    let request = match subresource {
        Some(subresource) => requests.patch_subresource(subresource, name, &params, patch),
        None => requests.patch_metadata(name, &params, patch),
    };
    let patched: Head = api.clone().into_client().request(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(patched.metadata.resource_version)
}

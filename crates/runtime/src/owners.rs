//! The class that an object gets from its chain of owners.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::GroupVersion;
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::label;
use sublet_runtime::{Key, dynamic_api, refusal_code};
use tokio::sync::Mutex;

const MAX_CHAIN: usize = 8;
/// Long enough for the burst in which a Job makes its pods, and short enough that a changed label
/// is soon seen.
const FRESH: Duration = Duration::from_secs(2);

pub(crate) struct Owners {
    client: Client,
    kinds: Mutex<BTreeMap<(String, String), ApiResource>>,
    /// Classes by the namespace and the UID of the first owner.
    recent: Mutex<BTreeMap<Key, (Instant, Option<String>)>>,
}

impl Owners {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), kinds: Mutex::default(), recent: Mutex::default() }
    }

    pub(crate) async fn class(&self, namespace: &str, object: &Value) -> kube::Result<Option<String>> {
        let references = Vec::deserialize(&object["metadata"]["ownerReferences"]).unwrap_or_default();
        let Some(owner) = controller(&references) else { return Ok(None) };
        let key = (namespace.to_owned(), owner.uid.clone());
        if let Some((_, class)) = self.recent.lock().await.get(&key).filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(class.clone());
        }
        let class = self.climb(namespace, owner).await?;
        let mut recent = self.recent.lock().await;
        recent.retain(|_, (at, _)| at.elapsed() < FRESH);
        recent.insert(key, (Instant::now(), class.clone()));
        Ok(class)
    }

    async fn climb(&self, namespace: &str, first: OwnerReference) -> kube::Result<Option<String>> {
        let mut next = Some(first);
        for _ in 0..MAX_CHAIN {
            // Members write these references, and their parts end up in a URL.
            let Some(reference) = next.filter(|reference| sublet_api::is_subdomain(&reference.name)) else { break };
            let Some(resource) = self.resource(&reference).await? else { break };
            let owner = match dynamic_api(&self.client, &resource, namespace).get_metadata(&reference.name).await {
                Ok(owner) if owner.uid() == Some(reference.uid) => owner,
                Err(error) if !matches!(refusal_code(&error), Some(403..=405)) => return Err(error),
                _ => break,
            };
            if let Some(class) = owner.labels().get(label::CLASS) {
                return Ok(Some(class.clone()));
            }
            next = controller(owner.owner_references());
        }
        Ok(None)
    }

    async fn resource(&self, reference: &OwnerReference) -> kube::Result<Option<ApiResource>> {
        let key = (reference.api_version.clone(), reference.kind.clone());
        if let Some(resource) = self.kinds.lock().await.get(&key) {
            return Ok(Some(resource.clone()));
        }
        let version = reference.api_version.parse::<GroupVersion>().ok();
        let legal = reference.api_version.split('/').all(sublet_api::is_subdomain);
        let Some(version) = version.filter(|_| legal) else { return Ok(None) };
        let kind = GroupVersionKind::gvk(&version.group, &version.version, &reference.kind);
        match kube::discovery::pinned_kind(&self.client, &kind).await {
            Ok((resource, _)) => Ok(Some(self.kinds.lock().await.entry(key).or_insert(resource).clone())),
            Err(kube::Error::Discovery(_)) => Ok(None),
            Err(error) if refusal_code(&error) == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn controller(references: &[OwnerReference]) -> Option<OwnerReference> {
    references.iter().find(|reference| reference.controller == Some(true)).or(references.first()).cloned()
}

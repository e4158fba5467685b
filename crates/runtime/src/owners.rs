//! The class and the annotations that an object gets from its chain of owners.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::GroupVersion;
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::label;
use tokio::sync::Mutex;

use crate::{Key, dynamic_api, refusal_code};

type Inherited = BTreeMap<String, String>;

const MAX_CHAIN: usize = 8;
/// Long enough for the burst in which a Job makes its pods, and short enough that a changed label
/// is soon seen.
const FRESH: Duration = Duration::from_secs(2);

pub(crate) struct Owners {
    client: Client,
    kinds: Mutex<BTreeMap<(String, String), ApiResource>>,
    /// By the namespace and the UID of the first owner.
    recent: Mutex<BTreeMap<Key, (Instant, Inherited)>>,
}

impl Owners {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), kinds: Mutex::default(), recent: Mutex::default() }
    }

    pub(crate) async fn inherited(&self, namespace: &str, object: &Value) -> kube::Result<Inherited> {
        let references = Vec::deserialize(&object["metadata"]["ownerReferences"]).unwrap_or_default();
        let Some(owner) = controller(&references) else { return Ok(Inherited::new()) };
        let key = (namespace.to_owned(), owner.uid.clone());
        if let Some((_, inherited)) = self.recent.lock().await.get(&key).filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(inherited.clone());
        }
        let inherited = self.climb(namespace, owner).await?;
        let mut recent = self.recent.lock().await;
        recent.retain(|_, (at, _)| at.elapsed() < FRESH);
        recent.insert(key, (Instant::now(), inherited.clone()));
        Ok(inherited)
    }

    async fn climb(&self, namespace: &str, first: OwnerReference) -> kube::Result<Inherited> {
        let (mut inherited, mut next) = (Inherited::new(), Some(first));
        for _ in 0..MAX_CHAIN {
            // Members write these references, and their parts end up in a URL.
            let Some(reference) = next.filter(|reference| sublet_api::is_subdomain(&reference.name)) else { break };
            let Some(resource) = self.resource(&reference).await? else { break };
            let owner = match dynamic_api(&self.client, &resource, namespace).get_metadata(&reference.name).await {
                Ok(owner) if owner.uid() == Some(reference.uid) => owner,
                Err(error) if !matches!(refusal_code(&error), Some(403..=405)) => return Err(error),
                _ => break,
            };
            let class = owner.labels().get_key_value(label::CLASS);
            let annotations = owner.annotations().iter().filter(|(key, _)| sublet_policy::is_inherited(key));
            for (key, value) in class.into_iter().chain(annotations) {
                inherited.entry(key.clone()).or_insert_with(|| value.clone());
            }
            next = controller(owner.owner_references());
        }
        Ok(inherited)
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

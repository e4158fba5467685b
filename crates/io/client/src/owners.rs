//! An object's chain of owners, from which it gets its class, its annotations and its gang.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{ApiResource, GroupVersionKind};
use kube::core::GroupVersion;
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_runtime::{Key, Raw, dynamic_api, refusal_code};
use sublet_workload::Owner;
use tokio::sync::Mutex;

/// The nearest owner comes first.
type Chain = Arc<[Value]>;

const MAX_CHAIN: usize = 8;
/// This is long enough for the burst in which a Job makes its pods, and short enough that a changed label
/// is soon seen.
const FRESH: Duration = Duration::from_secs(2);

pub enum Found {
    Object(Value),
    /// It is deleted, or another object has its name.
    Gone,
    /// Its kind is unknown, or we have no right to it.
    Unreadable,
}

pub struct Owners {
    client: Client,
    kinds: Mutex<BTreeMap<(String, String), ApiResource>>,
    /// The key is the namespace and the UID of the first owner.
    recent: Mutex<BTreeMap<Key, (Instant, Chain)>>,
}

impl Owners {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), kinds: Mutex::default(), recent: Mutex::default() }
    }

    pub async fn chain(&self, namespace: &str, object: &Value) -> kube::Result<Chain> {
        let Some(owner) = controller(object) else { return Ok(Chain::default()) };
        let key = (namespace.to_owned(), owner.uid.clone());
        if let Some((_, chain)) = self.recent.lock().await.get(&key).filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(chain.clone());
        }
        let chain = self.climb(namespace, owner).await?;
        let mut recent = self.recent.lock().await;
        recent.retain(|_, (at, _)| at.elapsed() < FRESH);
        recent.insert(key, (Instant::now(), chain.clone()));
        Ok(chain)
    }

    async fn climb(&self, namespace: &str, first: Owner) -> kube::Result<Chain> {
        let (mut chain, mut next) = (Vec::new(), Some(first));
        while chain.len() < MAX_CHAIN
            && let Some(reference) = next
            && let Found::Object(owner) = self.read(namespace, &reference).await?
        {
            next = controller(&owner);
            chain.push(owner);
        }
        Ok(chain.into())
    }

    pub async fn read(&self, namespace: &str, reference: &Owner) -> kube::Result<Found> {
        // Members write these references, and their parts end up in a URL. Secrets and ConfigMaps make no pods.
        if !sublet_api::is_subdomain(&reference.name) || matches!(reference.kind.as_str(), "Secret" | "ConfigMap") {
            return Ok(Found::Unreadable);
        }
        let Some(resource) = self.resource(reference).await? else { return Ok(Found::Unreadable) };
        match dynamic_api(&self.client, &resource, namespace).get(&reference.name).await {
            Ok(owner) if owner.uid().as_ref() == Some(&reference.uid) => {
                let mut owner = Raw::json(owner);
                (owner["apiVersion"], owner["kind"]) = (resource.api_version.into(), resource.kind.into());
                Ok(Found::Object(owner))
            }
            Ok(_) => Ok(Found::Gone),
            Err(error) => match refusal_code(&error) {
                Some(404) => Ok(Found::Gone),
                Some(403 | 405) => Ok(Found::Unreadable),
                _ => Err(error),
            },
        }
    }

    async fn resource(&self, reference: &Owner) -> kube::Result<Option<ApiResource>> {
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

fn controller(object: &Value) -> Option<Owner> {
    Owner::of(object).or_else(|| Owner::deserialize(&object["metadata"]["ownerReferences"][0]).ok())
}

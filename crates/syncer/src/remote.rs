//! Raw requests. A typed struct would drop the fields that it does not know.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use kube::api::ApiResource;
use serde_json::Value;
use sublet_runtime::{refusal_code, within};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const BUDGET: Self = Self::new("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets");
    pub const CLAIM: Self = Self::new("PersistentVolumeClaim", "v1", "persistentvolumeclaims");
    pub const CONFIG_MAP: Self = Self::new("ConfigMap", "v1", "configmaps");
    pub const DEPLOYMENT: Self = Self::new("Deployment", "apps/v1", "deployments");
    pub const JOB: Self = Self::new("Job", "batch/v1", "jobs");
    pub(crate) const EVENT: Self = Self::new("Event", "v1", "events");
    pub const NAMESPACE: Self = Self::new("Namespace", "v1", "namespaces");
    pub const NODE: Self = Self::new("Node", "v1", "nodes");
    pub const POD: Self = Self::new("Pod", "v1", "pods");
    pub const SECRET: Self = Self::new("Secret", "v1", "secrets");
    pub const SERVICE: Self = Self::new("Service", "v1", "services");
    pub const SERVICE_ACCOUNT: Self = Self::new("ServiceAccount", "v1", "serviceaccounts");
    pub(crate) const STORAGE_CLASS: Self = Self::new("StorageClass", "storage.k8s.io/v1", "storageclasses");

    /// Those that go down to the host.
    pub(crate) const COPIED: [Self; 6] =
        [Self::CONFIG_MAP, Self::SECRET, Self::SERVICE, Self::CLAIM, Self::BUDGET, Self::POD];

    pub(crate) const OF_A_HUB: [Self; 3] = [Self::CONFIG_MAP, Self::SECRET, Self::POD];

    pub const fn new(name: &'static str, api_version: &'static str, plural: &'static str) -> Self {
        Self { name, api_version, plural }
    }

    pub fn resource(self) -> ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        let [group, version, api_version, kind, plural] =
            [group, version, self.api_version, self.name, self.plural].map(String::from);
        ApiResource { group, version, api_version, kind, plural }
    }

    /// An empty namespace or name is left out.
    pub fn path(self, namespace: &str, name: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let segment = |before: &str, text: &str| match text {
            "" => String::new(),
            text => format!(
                "{before}/{}",
                String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())).replace('+', "%20")
            ),
        };
        format!(
            "/{root}/{}{}/{}{}",
            self.api_version,
            segment("/namespaces", namespace),
            self.plural,
            segment("", name)
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Create,
    Replace,
    /// A strategic merge patch.
    Patch,
    /// A list of JSON Patch operations.
    Edit,
    /// Server-side, over whatever others have set.
    Apply,
    Delete,
}

impl Verb {
    pub(crate) fn request(self, path: &str, body: &Value) -> kube::Result<Request<Vec<u8>>> {
        let (method, format) = match self {
            Self::Get => (Method::GET, "application/json"),
            Self::Create => (Method::POST, "application/json"),
            Self::Replace => (Method::PUT, "application/json"),
            Self::Patch => (Method::PATCH, "application/strategic-merge-patch+json"),
            Self::Edit => (Method::PATCH, "application/json-patch+json"),
            Self::Apply => (Method::PATCH, "application/apply-patch+yaml"),
            Self::Delete => (Method::DELETE, "application/json"),
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        Request::builder()
            .method(method)
            .uri(if self == Self::Apply { format!("{path}?fieldManager=sublet-fleet&force=true") } else { path.into() })
            .header(CONTENT_TYPE, format)
            .body(body)
            .map_err(kube::Error::HttpError)
    }
}

#[derive(Clone)]
pub struct Remote(pub Client);

impl Remote {
    pub async fn call(&self, verb: Verb, path: &str, body: &Value) -> kube::Result<Value> {
        within(PATIENCE, self.0.request(verb.request(path, body)?)).await
    }

    /// `None` for what does not exist.
    pub async fn get(&self, path: &str) -> kube::Result<Option<Value>> {
        match self.call(Verb::Get, path, &Value::Null).await {
            Err(error) if refusal_code(&error) == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }
}

/// The API server has understood and said no. Trying again helps only once something has changed.
pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(refusal_code(error), Some(400 | 403 | 413 | 422))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let path = Kind::BUDGET.path("n", "a b+?watch=1");
        assert_eq!(path, "/apis/policy/v1/namespaces/n/poddisruptionbudgets/a%20b%2B%3Fwatch%3D1");
        assert_eq!(Kind::NODE.path("", ""), "/api/v1/nodes");
    }
}

use std::error::Error as _;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use http::Request;
use http::header::WARNING;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::not_found::vetted;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Which cluster to talk to, chosen as kubectl chooses it.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Target {
    /// A client whose cluster has just answered.
    pub async fn connect(&self) -> Result<Client> {
        Self::connect_with(self.config().await?).await
    }

    /// The usual client answers a 429 by trying again for minutes, and that is also how a disruption budget says no.
    pub async fn connect_without_retries(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        Self::connect_with(config).await
    }

    /// With the rights of another user, whom the kubeconfig's own has to be allowed to impersonate.
    pub async fn connect_as(&self, user: &str) -> Result<Client> {
        let mut config = self.config().await?;
        (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user.into()), None);
        Self::connect_with(config).await
    }

    /// How to reach the cluster, with no credential at all.
    pub async fn anonymous(&self) -> Result<Config> {
        let mut config = self.config().await?;
        config.auth_info = Default::default();
        Ok(config)
    }

    async fn connect_with(config: Config) -> Result<Client> {
        let url = config.cluster_url.to_string();
        let url = url.trim_end_matches('/');
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("the kubeconfig's credentials cannot be used: {}", explain(&error)))?;
        // Unlike /version, discovery is refused to a client that the server does not recognise.
        let reason = match tokio::time::timeout(TIMEOUT, client.list_core_api_versions()).await {
            Ok(Ok(_)) => return Ok(vetted(client)),
            Ok(Err(error)) => explain(&error),
            Err(_) => "no answer".into(),
        };
        bail!("cannot use the cluster at {url} ({reason}); check that it runs and that the kubeconfig is right")
    }

    async fn config(&self) -> Result<Config> {
        let mut config = self.read_config().await?;
        config.connect_timeout = Some(TIMEOUT);
        skip_proxy_for_loopback(&mut config);
        Ok(config)
    }

    async fn read_config(&self) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)
                .map_err(|error| anyhow!("cannot read the kubeconfig {}: {}", path.display(), root_cause(&error)))?,
            None => match (Kubeconfig::read(), Config::incluster()) {
                (Ok(file), _) => file,
                (_, Ok(config)) => return Ok(config),
                (Err(error), _) => {
                    bail!("found no usable kubeconfig ({}); pass --kubeconfig or set KUBECONFIG", first_line(&error))
                }
            },
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| {
            anyhow!("the kubeconfig names no usable cluster ({}); check it and --context", first_line(&error))
        })
    }
}

/// As for kubectl, a proxy from the environment is not meant for that.
pub fn skip_proxy_for_loopback(config: &mut Config) {
    let is_local = matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]"));
    if is_local && ["HTTPS_PROXY", "https_proxy"].iter().any(|name| std::env::var_os(name).is_some()) {
        config.proxy_url = None;
    }
}

/// A client error as a phrase: the API server's own words, or the failure at the bottom.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => first_line(&status.message),
        other => other.source().map_or_else(|| first_line(other), root_cause),
    }
}

/// The same as an error, whose context can say what was tried.
pub fn explained(error: kube::Error) -> anyhow::Error {
    anyhow!(explain(&error))
}

/// The HTTP status, if the API server answered. Without one, a write may still have happened.
pub fn refusal_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// The API server has understood and said no. Trying again helps only once something has changed.
pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(refusal_code(error), Some(400 | 403 | 413 | 422))
}

/// What one of Sublet's webhooks has said, if the API server's message is such a refusal.
pub fn webhook_refusal(message: &str) -> Option<&str> {
    message.split_once(".sublet.dev\" denied the request: ").map(|(_, refusal)| refusal)
}

/// For a kind that is known only at run time. An empty namespace means all of them, or none.
pub fn dynamic_api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

/// A request that takes longer fails as one whose connection broke.
pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(limit, request).await.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}

/// The answer, and what admission has warned of. The client's own calls drop that.
pub async fn request_with_warnings(client: &Client, request: Request<Vec<u8>>) -> (kube::Result<Value>, Vec<String>) {
    let mut warnings = Vec::new();
    let answer = async {
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        // Each reads `299 - "TEXT"`.
        let texts = head.headers.get_all(WARNING).iter().filter_map(|header| header.as_bytes().strip_prefix(b"299 - "));
        warnings.extend(texts.filter_map(|text| serde_json::from_slice::<String>(text).ok()));
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(kube::Error::SerdeError);
        }
        let bare = |_| Status::failure(&head.status.to_string(), "").with_code(head.status.as_u16()).into();
        Err(kube::Error::Api(serde_json::from_slice(&body).unwrap_or_else(bare)))
    };
    (answer.await, warnings)
}

/// Replaces an object that was read, or creates one that was not. Whoever wrote in between makes it a 409.
pub async fn store<K>(api: &Api<K>, object: &K) -> kube::Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    match object.meta().resource_version {
        Some(_) => api.replace(&object.name_any(), &PostParams::default(), object).await,
        None => api.create(&PostParams::default(), object).await,
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| first_line(&error), root_cause)
}

fn first_line(text: &impl ToString) -> String {
    text.to_string().lines().next().unwrap_or_default().to_owned()
}

/// With one cluster, one user and one context, all of this name.
pub fn kubeconfig(name: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    })
}

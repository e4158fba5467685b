//! The way into another cluster. It is no kubeconfig, so it can name neither a program nor a file.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Uri};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::client::{Body, ClientBuilder};
use kube::{Api, Client, Config};
use serde::{Deserialize, Serialize};
use sublet_api::fleet;
use sublet_runtime::{explained, vetted, within};
use tokio_util::task::AbortOnDropHandle;
use tower::util::MapRequestLayer;

const TIMEOUT: Duration = Duration::from_secs(5);
const PASS_RENEWAL: Duration = Duration::from_secs(300);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
    pub server: String,
    /// The name in its certificate, if that is another.
    pub server_name: Option<String>,
    /// These are in DER. Without any, the system's are trusted.
    pub authorities: Vec<ByteString>,
    pub token: String,
}

impl Access {
    /// The way to the cluster of a configuration, with no token yet.
    pub fn to(config: &Config) -> Result<Self> {
        ensure!(!config.accept_invalid_certs, "the kubeconfig skips TLS verification; give it the cluster's authority");
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            server_name: config.tls_server_name.clone(),
            authorities: config.root_cert.iter().flatten().cloned().map(ByteString).collect(),
            token: String::new(),
        })
    }
}

/// A client whose token can be replaced under its open watches.
pub struct Connection {
    pub client: Client,
    place: Access,
    header: Arc<RwLock<HeaderValue>>,
}

impl Connection {
    /// Sends nothing yet. It does not retry by itself.
    pub fn new(access: &Access) -> Result<Self> {
        let url: Option<Uri> = access.server.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"));
        let mut config = Config::new(url.with_context(|| format!("{:?} is not an https:// address", access.server))?);
        let authorities: Vec<_> = access.authorities.iter().map(|der| der.0.clone()).collect();
        config.root_cert = Some(authorities).filter(|all| !all.is_empty());
        (config.tls_server_name, config.connect_timeout) = (access.server_name.clone(), Some(TIMEOUT));
        config.default_retry = false;

        let header = Arc::new(RwLock::new(bearer(&access.token)?));
        let current = header.clone();
        let sign = MapRequestLayer::new(move |mut request: Request<Body>| {
            request.headers_mut().insert(AUTHORIZATION, current.read().unwrap_or_else(PoisonError::into_inner).clone());
            request
        });
        let builder = ClientBuilder::try_from(config).map_err(explained)?;
        let place = Access { token: String::new(), ..access.clone() };
        Ok(Self { client: vetted(builder.with_layer(&sign).build()), place, header })
    }

    /// Takes a newer token. False if that is for another place, or cannot be used.
    pub fn renew(&self, access: &Access) -> bool {
        let is_here = self.place == Access { token: String::new(), ..access.clone() };
        let header = bearer(&access.token).ok().filter(|_| is_here);
        header.map(|header| *self.header.write().unwrap_or_else(PoisonError::into_inner) = header).is_some()
    }

    /// The way to the same cluster, with another token.
    pub fn with_token(&self, token: String) -> Access {
        Access { token, ..self.place.clone() }
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::from_str(&format!("Bearer {token}")).context("the token is damaged")?;
    header.set_sensitive(true);
    Ok(header)
}

/// A client for one of the hub's member clusters, with the pass that a tenant's namespace holds. It stays usable for as
/// long as its user may read that.
pub async fn visit(hub: &Client, namespace: &str, cluster: &str) -> Result<Client> {
    let (secrets, name) = (Api::<Secret>::namespaced(hub.clone(), namespace), cluster.to_owned());
    let connection = Connection::new(&pass(&secrets, cluster).await?)?;
    let client = connection.client.clone();
    within(TIMEOUT, client.list_core_api_versions()).await.map_err(explained)?;
    let renewal = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(PASS_RENEWAL).await;
            pass(&secrets, &name).await.map(|pass| connection.renew(&pass)).ok();
        }
    }));
    // The renewal ends with the last copy of this client.
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let (_renewal, client) = (&renewal, client.clone());
        async move { client.send(request).await }
    };
    Ok(Client::new(tower::service_fn(send), namespace))
}

async fn pass(secrets: &Api<Secret>, cluster: &str) -> Result<Access> {
    let secret = secrets.get_opt(fleet::VIEWER_TOKENS).await.map_err(explained)?;
    let pass = secret.and_then(|secret| serde_json::from_slice(&secret.data?.get(cluster)?.0).ok());
    pass.with_context(|| {
        format!("the Secret {} has no pass for it; the hub writes one every ten minutes", fleet::VIEWER_TOKENS)
    })
}

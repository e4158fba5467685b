//! Makes the API server trust us. All replicas share one authority, kept in a Secret; each signs
//! its own serving certificate with it, and keeps the webhook configurations' caBundle right.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use sublet_api::names;
use sublet_runtime::certs::Identity;
use sublet_runtime::{Mirror, Pulse, Raw, Watches, eventually, explain, refusal_code};
use sublet_workload::{items, text};
use tokio::time::timeout;

const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Trust {
    watches: Watches,
    secrets: Api<Secret>,
    secret: Mirror<Secret>,
    configurations: [(Api<DynamicObject>, Mirror<Value>); 2],
    /// The authority and the hosts of the certificate being served.
    issued_for: Option<(Identity, BTreeSet<String>)>,
    serving: Arc<Serving>,
}

impl Trust {
    pub(crate) async fn establish(client: &Client) -> Result<Self> {
        let watches = Watches::default();
        let named = |name| Config::default().fields(&format!("metadata.name={name}"));
        let secrets = Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE);
        let apis =
            [Raw::api::<MutatingWebhookConfiguration>(client), Raw::api::<ValidatingWebhookConfiguration>(client)];
        let mut trust = Self {
            secret: watches.mirror(secrets.clone(), named(names::CA_SECRET), Some),
            configurations: apis.map(|api| {
                (
                    api.clone(),
                    watches.mirror(api, named(names::WEBHOOK_CONFIGURATION), |object| Some(Raw::json(object))),
                )
            }),
            issued_for: None,
            serving: Arc::default(),
            secrets,
            watches,
        };
        eventually(Duration::from_secs(20), async || trust.reconcile().await).await?;
        Ok(trust)
    }

    pub(crate) fn server_config(&self) -> Result<ServerConfig> {
        let config = ServerConfig::builder_with_provider(Arc::new(provider()));
        Ok(config.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(self.serving.clone()))
    }

    pub(crate) async fn maintain(&mut self, pulse: Pulse) {
        let mut pause = Pulse::INTERVAL;
        loop {
            pulse.beat();
            timeout(pause, self.watches.changed()).await.ok();
            pause = match self.reconcile().await {
                Ok(()) => Pulse::INTERVAL,
                Err(error) => {
                    tracing::warn!("{error:#}");
                    RETRY
                }
            };
        }
    }

    async fn reconcile(&mut self) -> Result<()> {
        let authority = self.authority().await?;
        let mut hosts = BTreeSet::from(["localhost".to_owned()]);
        let mut stale = Vec::new();
        let bundle = json!(ByteString(authority.certificate.clone().into_bytes()));
        for (api, mirror) in &self.configurations {
            mirror.synced().await;
            let Some(configuration) = mirror.get(names::WEBHOOK_CONFIGURATION) else { continue };
            let webhooks = items(&configuration["webhooks"]);
            hosts.extend(webhooks.iter().filter_map(|webhook| host(&webhook["clientConfig"])));
            if webhooks.iter().any(|webhook| webhook["clientConfig"]["caBundle"] != bundle) {
                let trusting = |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}});
                stale.push((api, json!({"webhooks": webhooks.iter().map(trusting).collect::<Value>()})));
            }
        }
        let wanted = (authority, hosts);
        if self.issued_for.as_ref() != Some(&wanted) {
            self.serving.set(&wanted.0.issue("sublet-webhook", None, wanted.1.iter().cloned().collect())?)?;
            self.issued_for = Some(wanted);
        }
        for (api, patch) in stale {
            let patched =
                api.patch(names::WEBHOOK_CONFIGURATION, &PatchParams::default(), &Patch::Strategic(patch)).await;
            patched.map_err(|error| anyhow!("cannot set the webhooks' caBundle: {}", explain(&error)))?;
        }
        Ok(())
    }

    /// Of several replicas that start at once, the first to create the Secret wins.
    async fn authority(&self) -> Result<Identity> {
        self.secret.synced().await;
        let stored = self.secret.read().values().next().cloned();
        let secret = match stored {
            Some(secret) => Ok(secret),
            None => {
                let Identity { certificate, key } = Identity::authority("sublet-webhook-ca")?;
                let data = json!({"tls.crt": certificate, "tls.key": key});
                let secret =
                    json!({"metadata": {"name": names::CA_SECRET}, "type": "kubernetes.io/tls", "stringData": data});
                match self.secrets.create(&PostParams::default(), &serde_json::from_value(secret)?).await {
                    Err(error) if refusal_code(&error) == Some(409) => self.secrets.get(names::CA_SECRET).await,
                    created => created,
                }
            }
        };
        let secret = secret.map_err(|error| anyhow!("cannot store the webhook's authority: {}", explain(&error)))?;
        let field = |key| {
            let value = secret.data.as_ref().and_then(|data| String::from_utf8(data.get(key)?.0.clone()).ok());
            value.with_context(|| format!("the Secret {} has no {key}; delete it to get a new one", names::CA_SECRET))
        };
        Ok(Identity { certificate: field("tls.crt")?, key: field("tls.key")? })
    }
}

/// The name under which the API server calls us.
fn host(client_config: &Value) -> Option<String> {
    if let Some(service) = client_config.get("service") {
        return Some(format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"])));
    }
    let url: http::Uri = client_config["url"].as_str()?.parse().ok()?;
    Some(url.host()?.trim_matches(['[', ']']).to_owned())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but kube's client uses it too")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

#[derive(Debug, Default)]
struct Serving(RwLock<Option<Arc<CertifiedKey>>>);

impl Serving {
    fn set(&self, identity: &Identity) -> Result<()> {
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
        let certified = CertifiedKey::from_der(chain, key, &provider())?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(certified));
        Ok(())
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

//! Makes the API server trust us. All replicas share the authorities in one Secret; each signs
//! its own serving certificate with them, and keeps the webhook configurations' caBundle right.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use sublet_api::names;
use sublet_runtime::certs::{Identity, provider};
use sublet_runtime::metrics::Gauges;
use sublet_runtime::{Cache, Heartbeat, Raw, Watches, eventually, explain, store};
use sublet_workload::{items, text};
use tokio::time::timeout;

use crate::authorities::{Authorities, Serving};

static ENDS: Gauges<1> =
    Gauges::new("sublet_certificate_end_timestamp_seconds", ["certificate"], "When the webhook's certificates end.");

const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Trust {
    watches: Watches,
    secrets: Api<Secret>,
    secret: Cache<Secret>,
    configurations: [(Api<DynamicObject>, Cache<Value>); 2],
    serving: Option<Serving>,
    resolver: Arc<Resolver>,
}

impl Trust {
    pub(crate) async fn establish(client: &Client) -> Result<Self> {
        let watches = Watches::default();
        let named = |name| Config::default().fields(&format!("metadata.name={name}"));
        let secrets = Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE);
        let apis =
            [Raw::api::<MutatingWebhookConfiguration>(client), Raw::api::<ValidatingWebhookConfiguration>(client)];
        let mut trust = Self {
            secret: watches.cache(secrets.clone(), named(names::CA_SECRET), Some),
            configurations: apis.map(|api| {
                (api.clone(), watches.cache(api, named(names::WEBHOOK_CONFIGURATION), |object| Some(Raw::json(object))))
            }),
            serving: None,
            resolver: Arc::default(),
            secrets,
            watches,
        };
        eventually(Duration::from_secs(20), async || trust.reconcile().await).await?;
        Ok(trust)
    }

    pub(crate) fn server_config(&self) -> Result<ServerConfig> {
        let config = ServerConfig::builder_with_provider(Arc::new(provider()));
        Ok(config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.resolver.clone()))
    }

    pub(crate) async fn maintain(&mut self, heartbeat: Heartbeat) {
        let mut pause = Heartbeat::INTERVAL;
        loop {
            heartbeat.beat();
            timeout(pause, self.watches.changed()).await.ok();
            pause = match self.reconcile().await {
                Ok(()) => Heartbeat::INTERVAL,
                Err(error) => {
                    tracing::warn!("{error:#}");
                    RETRY
                }
            };
        }
    }

    async fn reconcile(&mut self) -> Result<()> {
        let authorities = self.authorities().await?;
        let mut hosts = BTreeSet::from(["localhost".to_owned()]);
        let mut stale = Vec::new();
        let bundle = json!(ByteString(authorities.bundle().into_bytes()));
        for (api, cache) in &self.configurations {
            cache.synced().await;
            let Some(configuration) = cache.get(names::WEBHOOK_CONFIGURATION) else { continue };
            let webhooks = items(&configuration["webhooks"]);
            hosts.extend(webhooks.iter().filter_map(|webhook| host(&webhook["clientConfig"])));
            if webhooks.iter().any(|webhook| webhook["clientConfig"]["caBundle"] != bundle) {
                let trusting = |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}});
                stale.push((api, json!({"webhooks": webhooks.iter().map(trusting).collect::<Value>()})));
            }
        }
        if let Some(serving) = authorities.serving(self.serving.as_ref(), hosts, Timestamp::now())? {
            self.resolver.set(&serving.identity)?;
            self.serving = Some(serving);
        }
        let ends = [
            ("authority", authorities.last_end()),
            ("serving", self.serving.as_ref().map(|serving| serving.valid.end)),
        ];
        ENDS.replace(ends.into_iter().filter_map(|(name, end)| Some(([name], end?.as_second() as f64))));
        for (api, patch) in stale {
            let patched =
                api.patch(names::WEBHOOK_CONFIGURATION, &PatchParams::default(), &Patch::Strategic(patch)).await;
            patched.map_err(|error| anyhow!("cannot set the webhooks' caBundle: {}", explain(&error)))?;
        }
        Ok(())
    }

    /// Of several replicas that renew at once, the first to write wins, and the others try again.
    async fn authorities(&self) -> Result<Authorities> {
        self.secret.synced().await;
        let mut secret = self.secret.read().values().next().cloned().unwrap_or_default();
        let stored = Authorities::from_secret(secret.data.get_or_insert_default());
        let renewed = stored.renewed(Timestamp::now())?;
        if renewed != stored {
            secret.metadata.name = Some(names::CA_SECRET.into());
            secret.data = Some(renewed.to_secret());
            let written = store(&self.secrets, &secret).await;
            written.map_err(|error| anyhow!("cannot store the webhook's authority: {}", explain(&error)))?;
        }
        Ok(renewed)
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

#[derive(Debug, Default)]
struct Resolver(RwLock<Option<Arc<CertifiedKey>>>);

impl Resolver {
    fn set(&self, identity: &Identity) -> Result<()> {
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
        let certified = CertifiedKey::from_der(chain, key, &provider())?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(certified));
        Ok(())
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

//! What a hub keeps to reach a member: a Secret of the member's name, with a token that the hub renews.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sublet_api::{Kind, MemberCluster, fleet};
use sublet_client::Access;
use sublet_runtime::{RawApi, explained};
use sublet_workload::text;

use crate::MANAGER;

const KEY: &str = "credential.json";
/// Without it the token is renewed at once.
const RENEW_AT: &str = "fleet.sublet.dev/renew-at";
/// A hub that is down for longer has to join again.
const LIFE: SignedDuration = SignedDuration::from_hours(14 * 24);
const LONGEST_USE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    #[serde(flatten)]
    pub access: Access,
    /// The name of the hub's share there, and of its service account.
    pub share: String,
    #[serde(skip)]
    pub(crate) renew_at: Timestamp,
}

impl Credential {
    pub(crate) fn read(secret: &Secret) -> Option<Self> {
        let renew_at = secret.annotations().get(RENEW_AT).and_then(|at| at.parse().ok()).unwrap_or_default();
        Some(Self { renew_at, ..serde_json::from_slice(&secret.data.as_ref()?.get(KEY)?.0).ok()? })
    }

    /// For those who may read it on the hub.
    pub async fn of(hub: &Client, member: &str) -> Result<Self> {
        let secret = Api::<Secret>::namespaced(hub.clone(), fleet::NAMESPACE).get_opt(member).await;
        let secret = secret.map_err(explained)?;
        secret.as_ref().and_then(Self::read).context("the hub has no credential for it")
    }

    /// With a new token, from a client that may ask for one. The member may give it a shorter life.
    pub(crate) async fn issue(member: &Client, place: &Access, share: &str) -> kube::Result<Self> {
        let (now, (token, end)) = (Timestamp::now(), token(member, fleet::NAMESPACE, share, LIFE).await?);
        let renew_at = now + (end.duration_since(now) / 4).clamp(SignedDuration::from_mins(1), LONGEST_USE);
        Ok(Self { access: Access { token, ..place.clone() }, share: share.into(), renew_at })
    }

    pub(crate) async fn store(&self, hub: &Client, cluster: &MemberCluster) -> kube::Result<()> {
        let name = cluster.name_any();
        let annotations = json!({RENEW_AT: format!("{:.0}", self.renew_at)});
        let data = k8s_openapi::ByteString(json!(self).to_string().into());
        let metadata =
            json!({"name": name, "annotations": annotations, "ownerReferences": [crate::share::owner(cluster)]});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {KEY: data}});
        RawApi::new(hub, Kind::SECRET, fleet::NAMESPACE).apply(MANAGER, &name, &secret).await.map(drop)
    }
}

/// Returns a new token, and the time at which it ends.
pub(crate) async fn token(
    member: &Client,
    namespace: &str,
    account: &str,
    life: SignedDuration,
) -> kube::Result<(String, Timestamp)> {
    let spec = json!({"expirationSeconds": life.as_secs()});
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
    let answer =
        RawApi::new(member, Kind::SERVICE_ACCOUNT, namespace).create_subresource("token", account, &request).await?;
    Ok((
        text(&answer["status"]["token"]).into(),
        text(&answer["status"]["expirationTimestamp"]).parse().unwrap_or_default(),
    ))
}

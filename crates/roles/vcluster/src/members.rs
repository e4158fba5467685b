//! Tells the API server who holds a token. Members have no certificates, which could not be taken back: each has a
//! token of the host's for its pass, and the host is asked whether that still counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sublet_api::Role;
use sublet_api::virtual_cluster::{NAMESPACE, Pass};
use sublet_runtime::{Target, refusal_code};
use sublet_workload::text;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(crate) const VIEWERS: &str = "sublet:viewers";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 4096;

#[derive(Deserialize)]
struct Claims {
    sub: String,
    iat: i64,
    exp: i64,
}

pub(crate) struct Members {
    tenant: String,
    /// With no credential of its own.
    host: Client,
    /// When each token that the host last accepted expires, by its hash. They count while the host is down, since
    /// nobody can be removed then either.
    accepted: Mutex<HashMap<[u8; 32], i64>>,
}

impl Members {
    pub(crate) async fn new(tenant: &str, host: &Target) -> Result<Self> {
        let mut config = host.anonymous().await?;
        config.default_retry = false;
        Ok(Self { tenant: tenant.into(), host: config.try_into()?, accepted: Mutex::default() })
    }

    pub(crate) async fn pass_of(&self, token: &str) -> Option<Pass> {
        let now = Timestamp::now().as_second();
        let (claims, pass) = claimed(token, &self.tenant, now)?;
        let request = http::Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/json");
        let answer = timeout(TIMEOUT, self.host.request::<Value>(request.body(b"{}".into()).ok()?)).await;

        let (hash, mut accepted) = (Sha256::digest(token).into(), self.accepted.lock().await);
        accepted.retain(|_, expires| *expires > now);
        let counts = match answer {
            Ok(Ok(review)) => review["status"]["userInfo"]["username"] == claims.sub,
            Ok(Err(error)) if refusal_code(&error).is_some_and(|code| code < 500) => false,
            _ => accepted.contains_key(&hash),
        };
        accepted.remove(&hash);
        if counts && accepted.len() < MAX_REMEMBERED {
            accepted.insert(hash, claims.exp);
        }
        counts.then_some(pass)
    }

    pub(crate) fn routes(self: Arc<Self>) -> Router {
        let authenticate = async |State(members): State<Arc<Self>>, Json(review): Json<Value>| {
            let user = members.pass_of(text(&review["spec"]["token"])).await.map(|pass| {
                let group = if pass.role == Role::Viewer { VIEWERS } else { "system:masters" };
                json!({"username": format!("sublet:{}", pass.holder), "groups": [group]})
            });
            let status = json!({"authenticated": user.is_some(), "user": user});
            Json(json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status}))
        };
        Router::new().route("/authenticate", post(authenticate)).with_state(self)
    }
}

/// What a token says of itself, if that would open this cluster. Only the host can tell whether it is true.
fn claimed(token: &str, tenant: &str, now: i64) -> Option<(Claims, Pass)> {
    let claims: Claims = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let pass = Pass::from_account(tenant, claims.sub.strip_prefix(&format!("system:serviceaccount:{NAMESPACE}:"))?)?;
    (claims.exp > now && claims.exp.saturating_sub(claims.iat) <= Pass::LONGEST_SECONDS).then_some((claims, pass))
}

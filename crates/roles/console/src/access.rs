//! Who is asking. A browser sends some requests on behalf of any page that it has open, so those are refused first.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use kube::{Client, Config};
use sublet_runtime::Target;
use tokio::sync::Mutex;

use crate::problem::Problem;
use crate::rights::Rights;

/// A right that is taken away counts for this long still.
const FRESH: Duration = Duration::from_secs(20);
const MAX_VIEWERS: usize = 1024;
/// Where oauth2-proxy and OpenShift's proxy put a token, unless told to use `Authorization`.
const FORWARDED: &str = "x-forwarded-access-token";

pub struct Access {
    mode: Mode,
    /// By their tokens.
    viewers: Mutex<HashMap<String, (Instant, Arc<Viewer>)>>,
}

enum Mode {
    /// Other users of the machine can reach loopback too, and only the one who started it has the key.
    Key(String, Client),
    Token(Box<Config>),
}

pub(crate) struct Viewer {
    pub(crate) client: Client,
    pub(crate) rights: Rights,
}

impl Access {
    /// With the rights of `client`, for whoever has the key.
    pub fn by_key(client: &Client) -> Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| anyhow!("cannot make a key: {error}"))?;
        Ok(Self {
            mode: Mode::Key(format!("{:032x}", u128::from_ne_bytes(random)), client.clone()),
            viewers: Mutex::default(),
        })
    }

    /// With the rights of each request's bearer token.
    pub async fn by_token(target: &Target) -> Result<Self> {
        Ok(Self { mode: Mode::Token(Box::new(target.anonymous().await?)), viewers: Mutex::default() })
    }

    pub fn key(&self) -> Option<&str> {
        if let Mode::Key(key, _) = &self.mode { Some(key) } else { None }
    }

    /// `namespaces` are each tenant's.
    pub(crate) async fn viewer(
        &self,
        headers: &HeaderMap,
        namespaces: &HashMap<String, Vec<String>>,
    ) -> Result<Arc<Viewer>, Problem> {
        let token = self.token(headers)?;
        if let Some((_, viewer)) = self.viewers.lock().await.get(token).filter(|(since, _)| since.elapsed() < FRESH) {
            return Ok(viewer.clone());
        }
        let client = match &self.mode {
            Mode::Key(_, client) => client.clone(),
            Mode::Token(config) => {
                let mut config = Config::clone(config);
                config.auth_info.token = Some(token.to_owned().into());
                Client::try_from(config)?
            }
        };
        let rights = Rights::of(&client).await?;
        let theirs = namespaces
            .iter()
            .filter(|(tenant, _)| rights.tenants.has(tenant))
            .flat_map(|(_, held)| held.clone())
            .collect();
        let viewer = Arc::new(Viewer { rights: rights.with_namespaces(&client, theirs).await?, client });
        let mut viewers = self.viewers.lock().await;
        viewers.retain(|_, (since, _)| since.elapsed() < FRESH);
        if viewers.len() < MAX_VIEWERS {
            viewers.insert(token.into(), (Instant::now(), viewer.clone()));
        }
        Ok(viewer)
    }

    fn token<'h>(&self, headers: &'h HeaderMap) -> Result<&'h str, Problem> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let (host, origin) = (header(header::HOST.as_str()).unwrap_or_default(), header(header::ORIGIN.as_str()));
        // A proxy may rewrite the host, so there only the browser's own word counts.
        let is_foreign = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
            || self.key().is_some()
                && (!is_loopback(host) || origin.is_some_and(|origin| origin.strip_prefix("http://") != Some(host)));
        if is_foreign {
            return Err(Problem(StatusCode::FORBIDDEN, "the console answers only its own page".into()));
        }
        let bearer = header(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
        let (token, advice) = match self.key() {
            Some(key) => {
                (bearer.filter(|given| is_same(given, key)), "open the whole address that sublet console printed")
            }
            None => (
                bearer.or(header(FORWARDED)).filter(|token| !token.is_empty()),
                "the proxy in front of the console passed on no token",
            ),
        };
        token.ok_or_else(|| Problem(StatusCode::UNAUTHORIZED, advice.into()))
    }
}

/// Another name could be one that someone has pointed at loopback.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        authority.host() == "localhost"
            || authority.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// In a time that does not say where they differ.
fn is_same(given: &str, key: &str) -> bool {
    given.len() == key.len() && given.bytes().zip(key.bytes()).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
}

//! Leader election: compare-and-swap on a Lease, timed by the local monotonic clock only.

use std::time::Duration;

use anyhow::anyhow;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::names::{self, annotation};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Heartbeat, Problem, explain, refusal_code, store};

/// How long others wait for a silent leader.
const DURATION: Duration = Duration::from_secs(15);
/// How long a leader goes on without renewing. The difference is the margin for clocks and pauses.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

pub struct Leadership {
    api: Api<Lease>,
    name: &'static str,
    identity: String,
    renewed: Instant,
    problems: Vec<Problem>,
}

impl Leadership {
    /// Waits until this process leads.
    pub async fn acquire(client: &Client, name: &'static str) -> Self {
        let identity = format!("{}-{}", std::process::id(), Timestamp::now().as_nanosecond());
        let mut this = Self { api: own_leases(client), name, identity, renewed: Instant::now(), problems: Vec::new() };
        let mut seen: Option<(Option<String>, Instant)> = None;
        loop {
            this.renewed = Instant::now();
            let attempt = this.write(Some(&this.identity), |lease| {
                let version = &lease.metadata.resource_version;
                let since = seen.take().filter(|(seen, _)| seen == version).map_or_else(Instant::now, |(_, at)| at);
                seen = Some((version.clone(), since));
                holder(lease).is_none_or(|holder| holder == this.identity) || since.elapsed() > DURATION
            });
            match timeout(RENEW_DEADLINE, attempt).await {
                Ok(Ok(true)) => return this,
                Ok(Err(error)) => tracing::warn!(error = explain(&error), "cannot take the Lease"),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(PERIOD / 2).await;
        }
    }

    /// Renews for as long as it can, and shows the role's problems on the Lease. Once this returns, the caller must
    /// stop acting.
    pub async fn hold(&mut self, heartbeat: &Heartbeat) -> anyhow::Error {
        loop {
            sleep(PERIOD).await;
            self.problems = heartbeat.problems();
            let started = Instant::now();
            let renewal = self.write(Some(&self.identity), |lease| holder(lease) == Some(&self.identity));
            match timeout_at(self.renewed + RENEW_DEADLINE, renewal).await {
                Ok(Ok(true)) => self.renewed = started,
                Ok(Ok(false)) => return anyhow!("another process has taken the Lease"),
                Ok(Err(error)) if self.renewed.elapsed() < RENEW_DEADLINE => {
                    tracing::warn!(error = explain(&error), "cannot renew the Lease");
                }
                _ => return anyhow!("the Lease could not be renewed for {RENEW_DEADLINE:?}"),
            }
        }
    }

    /// Lets the next leader start at once. If this fails, the Lease just runs out.
    pub async fn resign(self) {
        timeout(PERIOD, self.write(None, |lease| holder(lease) == Some(&self.identity))).await.ok();
    }

    /// Sets the holder if `may` agrees with the Lease as it is. A missing one is shown as empty.
    async fn write(&self, holder: Option<&String>, may: impl FnOnce(&Lease) -> bool) -> kube::Result<bool> {
        let metadata = ObjectMeta { name: Some(self.name.into()), ..Default::default() };
        let mut lease = self.api.get_opt(self.name).await?.unwrap_or(Lease { metadata, spec: None });
        if !may(&lease) {
            return Ok(false);
        }
        if self.problems.is_empty() {
            lease.annotations_mut().remove(annotation::PROBLEMS);
        } else {
            lease.annotations_mut().insert(annotation::PROBLEMS.into(), json!(self.problems).to_string());
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: holder.cloned(),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        match store(&self.api, &lease).await {
            Err(error) if refusal_code(&error) == Some(409) => Ok(false),
            written => written.map(|_| true),
        }
    }
}

/// What the Leases of the operator and the queue say.
#[derive(Clone, Default)]
pub struct Leaders {
    /// It compares two clocks, so it is only fit to be shown.
    pub are_running: bool,
    /// Each with its role.
    pub problems: Vec<(&'static str, Problem)>,
}

impl Leaders {
    pub async fn read(client: &Client) -> kube::Result<Self> {
        let mut leaders = Self { are_running: true, problems: Vec::new() };
        for role in [names::OPERATOR_LEASE, names::QUEUE_LEASE] {
            let lease = own_leases(client).get_opt(role).await?;
            let Some(lease) = lease.filter(|lease| holder(lease).is_some() && expiry(lease) >= Some(Timestamp::now()))
            else {
                leaders.are_running = false;
                continue;
            };
            let written = lease.annotations().get(annotation::PROBLEMS);
            let problems: Vec<Problem> = written.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            leaders.problems.extend(problems.into_iter().map(|problem| (role, problem)));
        }
        Ok(leaders)
    }
}

/// Those in Sublet's namespace.
pub fn own_leases(client: &Client) -> Api<Lease> {
    Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE)
}

/// By the clock of whoever renewed it.
pub fn expiry(lease: &Lease) -> Option<Timestamp> {
    let spec = lease.spec.as_ref()?;
    spec.renew_time.as_ref()?.0.checked_add(SignedDuration::from_secs(spec.lease_duration_seconds?.into())).ok()
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

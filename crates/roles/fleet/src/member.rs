//! One member's health. It has a link only while it answers, and each link lists everything anew, so nothing is ever
//! decided on a watch that died unnoticed in an outage.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use sublet_api::fleet::{self, Health};
use sublet_api::names;
use sublet_client::Connection;
use sublet_runtime::{explain, own_leases, refusal_code, within};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::link::Link;
use crate::viewer_tokens::ViewerTokens;
use crate::{Credential, Fleet, tenants};

const PERIOD: Duration = Duration::from_secs(5);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const WHILE_IN_DOUBT: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(4);
/// This many probes in a row have to fail, so that a restart of its API server is no outage.
const FAILURES: u32 = 3;
/// Twice the time after which another replica would have taken the queue's Lease.
const SILENCE: Duration = Duration::from_secs(30);

pub(crate) struct MemberMonitor {
    pub(crate) name: String,
    state: RwLock<State>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) health: Health,
    pub(crate) message: String,
    pub(crate) link: Option<Arc<Link>>,
}

impl Default for State {
    fn default() -> Self {
        Self { health: Health::Connecting, message: "the hub has not heard from it yet".into(), link: None }
    }
}

impl MemberMonitor {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), state: RwLock::default() }
    }

    pub(crate) fn state(&self) -> State {
        self.state.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set(&self, fleet: &Fleet, (health, message): Finding, link: Option<&Arc<Link>>) {
        let state = State { health, message, link: link.cloned() };
        let before = std::mem::replace(&mut *self.state.write().unwrap_or_else(PoisonError::into_inner), state);
        if before.health != health {
            tracing::info!(cluster = self.name, health = health.name(), "a member's health has changed");
        }
        if before.health != health || before.link.is_some() != link.is_some() {
            fleet.watches.wake();
        }
    }

    fn credential(&self, fleet: &Fleet) -> Option<Credential> {
        fleet.credentials.read().get(&(fleet::NAMESPACE.into(), self.name.clone())).cloned()
    }
}

type Finding = (Health, String);

/// Never returns.
pub(crate) async fn run(fleet: Arc<Fleet>, member: Arc<MemberMonitor>) {
    let (mut changes, started) = (fleet.changes.subscribe(), Instant::now());
    loop {
        let credential = member.credential(&fleet);
        let lost = match credential.as_ref().map(|credential| (Connection::new(&credential.access), credential)) {
            Some((Ok(connection), credential)) => stay_linked(&fleet, &member, connection, &credential.share).await,
            Some((Err(error), _)) => {
                (Health::Withdrawn, format!("its credential cannot be used ({error:#}); join again"))
            }
            // It is stored a moment after the MemberCluster.
            None if started.elapsed() < PERIOD => (Health::Connecting, State::default().message),
            None => (Health::Withdrawn, "the hub has no credential for it; run sublet fleet join".into()),
        };
        member.set(&fleet, lost, None);
        let renewed = async { while member.credential(&fleet) == credential && changes.changed().await.is_ok() {} };
        timeout(WHILE_IN_DOUBT * 2, renewed).await.ok();
    }
}

/// Returns why the link has ended, or could not be made.
async fn stay_linked(fleet: &Arc<Fleet>, member: &MemberMonitor, connection: Connection, share: &str) -> Finding {
    let (connection, mut probe) = (Arc::new(connection), Probe::default());
    let found = match probe.insist(fleet, member, &connection).await {
        Ok(found) => found,
        Err(lost) => return lost,
    };
    let Some(link) = Link::open(fleet, &member.name, connection.clone(), share).await else {
        return (Health::Withdrawn, format!("the hub cannot read its share, the Tenant {share}; join again"));
    };
    member.set(fleet, found, Some(&link));
    let watch_over = async {
        loop {
            renew_if_due(fleet, member, &link).await;
            sleep(PERIOD).await;
            match probe.insist(fleet, member, &connection).await {
                Ok(found) => member.set(fleet, found, Some(&link)),
                Err(lost) => return lost,
            }
        }
    };
    tokio::select! {
        lost = watch_over => lost,
        () = keep_up(fleet, &link) => (Health::Connecting, State::default().message),
    }
}

/// Keeps the hub's tenants and viewer tokens in a member. Returns only if the syncer has failed.
async fn keep_up(fleet: &Fleet, link: &Link) {
    let syncing = AbortOnDropHandle::new(tokio::spawn(link.syncer.clone().follow_orders()));
    let (mut changes, mut upkeep, mut viewer_tokens) =
        (fleet.changes.subscribe(), tenants::Upkeep::default(), ViewerTokens::default());
    while !syncing.is_finished() {
        if let Some(share) = link.share().filter(|_| link.has_fresh_share() && fleet.is_informed()) {
            link.follow_namespaces(fleet, &share.offer);
            // First, so that no earlier pass opens a namespace for the tenant that it goes to.
            viewer_tokens.renew(fleet, link, &share.offer).await;
            upkeep.run(fleet, link, &share).await;
        }
        sleep(MIN_PAUSE).await;
        timeout(PERIOD, changes.changed()).await.ok();
    }
}

/// One request tells whether the API server answers, takes the credential, and has a queue that renews its Lease.
#[derive(Default)]
struct Probe {
    /// The Lease's version, and since when by our clock.
    renewed: Option<(Option<String>, Instant)>,
}

impl Probe {
    async fn insist(
        &mut self,
        fleet: &Fleet,
        member: &MemberMonitor,
        connection: &Connection,
    ) -> Result<Finding, Finding> {
        let mut failures = 0;
        let lease = loop {
            if !member.credential(fleet).is_some_and(|credential| connection.renew(&credential.access)) {
                return Err((Health::Connecting, State::default().message));
            }
            match within(TIMEOUT, own_leases(&connection.client).get_opt(names::QUEUE_LEASE)).await {
                Ok(lease) => break lease,
                Err(_) if failures + 1 < FAILURES => failures += 1,
                Err(error) if matches!(refusal_code(&error), Some(401 | 403)) => {
                    let message =
                        "it does not take the hub's credential: its owner has withdrawn it, or it has expired";
                    return Err((Health::Withdrawn, message.into()));
                }
                Err(error) => {
                    return Err((Health::Unreachable, format!("its API server does not answer ({})", explain(&error))));
                }
            }
            sleep(WHILE_IN_DOUBT).await;
        };
        let version = lease.as_ref().and_then(ResourceExt::resource_version);
        let since = self.renewed.take().filter(|(seen, _)| *seen == version).map_or_else(Instant::now, |(_, at)| at);
        self.renewed = Some((version, since));
        let is_held = lease.and_then(|lease| lease.spec?.holder_identity).is_some();
        Ok(match is_held && since.elapsed() < SILENCE {
            true => (Health::Ready, "it answers, and its queue runs".into()),
            false => (Health::SubletDown, "it answers, but Sublet's queue does not run there".into()),
        })
    }
}

async fn renew_if_due(fleet: &Fleet, member: &MemberMonitor, link: &Link) {
    let Some((old, cluster)) = member.credential(fleet).zip(fleet.clusters.get(&member.name)) else { return };
    if old.renew_at > Timestamp::now() {
        return;
    }
    let renewed =
        async { Credential::issue(&link.client, &old.access, &old.share).await?.store(&fleet.hub, &cluster).await };
    if let Err(error) = renewed.await {
        tracing::warn!(cluster = member.name, error = explain(&error), "cannot renew the credential");
    }
}

//! A hub's side of a fleet. A member runs nothing for it: its own operator and queue hold the hub to its share.
//!
//! ```text
//! join --> share on the member, credential on the hub
//! member --probe--> link --> tenants, tokens      one task for each member
//! work + copies --dispatch--> either API server   one step at a time for each piece of work
//! all of it --report--> MemberCluster, Tenant and Node
//! ```
//!
//! Only the leader runs this. It keeps nothing that a successor would need.

mod credential;
mod dispatch;
mod doubts;
mod join;
mod kubelet;
mod leave;
mod link;
mod member;
mod node;
mod placed;
mod report;
mod share;
mod tenants;
mod viewer_tokens;

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use kube::runtime::watcher::Config;
use kube::{Api, Client};
use sublet_api::{LastGood, MemberCluster, Settings, SettingsSpec, Tenant, fleet, names};
use sublet_runtime::{Cache, Heartbeat, Watches};
use tokio::net::TcpListener;
use tokio::sync::{OnceCell, watch};
use tokio::task::{AbortHandle, JoinSet};

pub use self::credential::Credential;
pub use self::doubts::{Doubts, doubts};
pub use self::join::{Joining, Leftover, join};
pub use self::leave::{LeaveResult, Leaving};
use self::link::Link;
use self::member::{MemberMonitor, State};
pub use self::share::Share;

/// This is the field manager of all that the hub applies.
const MANAGER: &str = "sublet-fleet";

/// What the role's tasks share.
struct Fleet {
    hub: Client,
    /// The UID of the hub's `kube-system`.
    identity: String,
    /// Woken by every watch but those of the syncers' originals.
    watches: Watches,
    /// Passes that on to each task.
    changes: watch::Sender<()>,
    clusters: Cache<Arc<MemberCluster>>,
    credentials: Cache<Credential>,
    /// Those that list clusters, or did.
    tenants: Cache<Arc<Tenant>>,
    settings: Cache<Arc<SettingsSpec>>,
    members: RwLock<BTreeMap<String, Arc<MemberMonitor>>>,
    /// Opened for the first member, since it watches every ConfigMap and Secret.
    originals: OnceCell<sublet_syncer::Hub>,
    of_originals: Watches,
}

/// Never returns. Virtual nodes answer for logs and exec at `kubelet`.
pub async fn run(client: Client, kubelet: Option<TcpListener>, heartbeat: Heartbeat) {
    let fleet = Arc::new(Fleet::open(client, heartbeat.watches()).await);
    let address = kubelet.as_ref().and_then(|listener| listener.local_addr().ok());
    let (mut tasks, mut of_members) = (JoinSet::new(), BTreeMap::<String, AbortHandle>::new());
    tasks.spawn(dispatch::run(fleet.clone(), heartbeat));
    tasks.spawn(report::run(fleet.clone(), address));
    if let Some(listener) = kubelet {
        tasks.spawn(kubelet::serve(fleet.clone(), listener));
    }
    loop {
        let names: Vec<_> = fleet.clusters.read().keys().map(|(_, name)| name.clone()).collect();
        {
            let mut members = fleet.members.write().unwrap_or_else(PoisonError::into_inner);
            members.retain(|name, _| names.contains(name));
            of_members.extract_if(.., |name, _| !names.contains(name)).for_each(|(_, task)| task.abort());
            for name in names {
                let member = members.entry(name.clone()).or_insert_with(|| Arc::new(MemberMonitor::new(&name))).clone();
                of_members.entry(name).or_insert_with(|| tasks.spawn(member::run(fleet.clone(), member)));
            }
        }
        fleet.changes.send_replace(());
        tokio::select! {
            () = fleet.watches.changed() => {}
            () = fleet.of_originals.changed() => fleet.links().iter().for_each(|link| link.syncer.wake()),
            Some(ended) = tasks.join_next() => match ended {
                Err(error) if error.is_cancelled() => {}
                ended => return tracing::error!(?ended, "a task of the fleet has ended"),
            }
        }
    }
}

async fn own_identity(client: &Client) -> String {
    loop {
        match join::identity(client).await {
            Ok(identity) => return identity,
            Err(error) => tracing::warn!("cannot read the namespace kube-system: {error:#}"),
        }
        tokio::time::sleep(Heartbeat::INTERVAL).await;
    }
}

impl Fleet {
    async fn open(client: Client, watches: Watches) -> Self {
        let secrets = Api::namespaced(client.clone(), fleet::NAMESPACE);
        let this = Self {
            clusters: watches.custom(&client, |cluster| Some(Arc::new(cluster))),
            credentials: watches.cache(secrets, Config::default(), |secret| Credential::read(&secret)),
            tenants: watches.custom(&client, |tenant| tenants::essentials(tenant).map(Arc::new)),
            settings: watches.cache_with_last(Api::all(client.clone()), Config::default(), |new: Settings, last| {
                Some(Arc::new(new.spec.or_last_good(last.map(Arc::as_ref))))
            }),
            identity: own_identity(&client).await,
            hub: client,
            watches,
            changes: watch::Sender::new(()),
            members: RwLock::default(),
            originals: OnceCell::new(),
            of_originals: Watches::default(),
        };
        tokio::join!(this.clusters.synced(), this.credentials.synced(), this.tenants.synced(), this.settings.synced());
        this
    }

    /// Whether the hub's own objects are known well enough to change anything in a member by them.
    fn is_informed(&self) -> bool {
        self.watches.are_fresh() && self.settings().unknown().is_none()
    }

    fn settings(&self) -> Arc<SettingsSpec> {
        self.settings.get(names::SETTINGS).unwrap_or_default()
    }

    fn all_tenants(&self) -> BTreeMap<String, Arc<Tenant>> {
        self.tenants.read().iter().map(|((_, name), tenant)| (name.clone(), tenant.clone())).collect()
    }

    /// Each member that has joined, with what is known of it now.
    fn states(&self) -> Vec<(Arc<MemberCluster>, State)> {
        let members = self.members.read().unwrap_or_else(PoisonError::into_inner);
        let state = |name| members.get(name).map(|member: &Arc<MemberMonitor>| member.state()).unwrap_or_default();
        let clusters = self.clusters.read();
        clusters.iter().map(|((_, name), cluster)| (cluster.clone(), state(name))).collect()
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.states().into_iter().filter_map(|(_, state)| state.link).collect()
    }
}

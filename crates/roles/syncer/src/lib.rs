//! Runs the pods of a *guest* API server on a *host*, where it has only a tenant's rights. It keeps no state: each
//! *original* in the guest is compared with its *copy* on the host, and one step brings the two closer.
//!
//! ```text
//! watches --namespace_caches--> pairs --sync_loop--> step --translate--> either API server
//! ```
//!
//! The guest is a virtual cluster, or a hub whose virtual node stands for the host.
//!
//! `translate` is pure. The guest's admin controls every original, and the host's walls judge every copy.

pub mod admission;
mod cached;
mod evidence;
mod hardware;
mod hub;
mod job_records;
mod namespace_caches;
pub mod proxy;
mod step;
mod steps;
mod storage;
mod sync_loop;
mod translate;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use futures::future::OptionFuture;
use kube::Client;
use sublet_api::Kind;
use sublet_client::Lookup;
use sublet_runtime::{Heartbeat, RawApi, Watches};

use self::evidence::Evidence;
pub use self::evidence::{Census, History, MAX_NAMED, Witnessed};
pub use self::hub::{Hub, Orders, Wanted};
use self::job_records::JobRecords;
use self::namespace_caches::{NamespaceCaches, Originals};
pub use self::translate::data_used_by;

pub struct Options {
    pub tenant: String,
    /// The name that the virtual cluster was made under.
    pub name: String,
    pub history: History,
    /// Where pods find the guest's API server and its DNS.
    pub address: Ipv4Addr,
    /// Neither client may retry by itself.
    pub guest: Client,
    pub host: Client,
}

pub struct Syncer {
    /// Empty for a hub, whose namespaces are of many tenants.
    tenant: String,
    name: String,
    /// `None` for a hub, which pods in another cluster cannot reach.
    address: Option<Ipv4Addr>,
    /// Only for a hub.
    orders: Option<RwLock<Arc<Orders>>>,
    guest: Client,
    host: Client,
    watches: Watches,
    owners: Lookup,
    originals: Arc<Originals>,
    namespace_caches: NamespaceCaches,
    evidence: Mutex<Evidence>,
    /// `None` for a hub.
    job_records: Option<JobRecords>,
    /// Held from adding up the claims until the next one is written.
    claiming: tokio::sync::Mutex<()>,
}

impl Syncer {
    /// Returns once it has seen all originals. Before that, every copy would look like an orphan.
    pub async fn start(Options { tenant, name, history, address, guest, host }: Options) -> Arc<Self> {
        let watches = Watches::default();
        let (originals, namespace_caches, job_records) = tokio::join!(
            Originals::open(&guest, &watches, &name),
            NamespaceCaches::open(&host, &watches, &tenant),
            JobRecords::open(&guest, &host, &name),
        );
        Arc::new(Self {
            tenant,
            name,
            evidence: Mutex::new(Evidence::new(history)),
            job_records: Some(job_records),
            address: Some(address),
            namespace_caches,
            ..Self::new(guest, host, watches, Arc::new(originals))
        })
    }

    fn new(guest: Client, host: Client, watches: Watches, originals: Arc<Originals>) -> Self {
        let owners = Lookup::new(&guest);
        let (tenant, name, address, orders, namespace_caches, evidence, job_records, claiming) = Default::default();
        Self {
            tenant,
            name,
            address,
            orders,
            guest,
            host,
            watches,
            owners,
            originals,
            namespace_caches,
            evidence,
            job_records,
            claiming,
        }
    }

    /// Never returns. The first beat says that pods can run in `default`.
    pub async fn run(self: Arc<Self>, heartbeat: Heartbeat) {
        let records = OptionFuture::from(self.job_records.as_ref().map(JobRecords::keep));
        tokio::join!(sync_loop::run(self.clone(), Some(heartbeat)), hardware::run(&self), records);
    }

    fn guest_api(&self, kind: Kind, namespace: &str) -> RawApi {
        RawApi::new(&self.guest, kind, namespace)
    }

    fn host_api(&self, kind: Kind, namespace: &str) -> RawApi {
        RawApi::new(&self.host, kind, namespace)
    }

    fn evidence(&self) -> MutexGuard<'_, Evidence> {
        self.evidence.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// By host namespace. `None` until it has looked.
    pub fn census(&self) -> Option<BTreeMap<String, Census>> {
        self.evidence().census.clone()
    }

    /// Whoever runs a virtual cluster's syncer has to store this in the guest's data whenever it changes.
    pub fn history(&self) -> History {
        self.evidence().history.clone()
    }

    /// Takes the guest's data for right, as after a restore.
    pub fn settle(&self) {
        self.evidence().history.rewind();
        self.wake();
    }

    fn is_rewound(&self) -> bool {
        self.evidence().history.rewound_in.is_some()
    }

    fn trusts_tokens_of(&self, session: &str) -> bool {
        let history = &self.evidence().history;
        history.rewound_in.is_none() || history.session == session
    }

    /// For just before a restore.
    pub async fn record_jobs(&self) -> kube::Result<()> {
        OptionFuture::from(self.job_records.as_ref().map(JobRecords::flush)).await.unwrap_or(Ok(()))
    }

    /// Where the guest uses these names itself. Each is `KIND/NAME`, and comes back with a host namespace before it.
    pub fn names_in_use(&self, names: &BTreeSet<String>) -> BTreeSet<String> {
        let mut used = BTreeSet::new();
        for ((_, namespace), host) in self.originals.namespaces.read().iter() {
            for (kind, name) in names.iter().filter_map(|key| key.split_once('/')) {
                let is_there =
                    |known: Kind| known.name == kind && self.originals.find(known, namespace, name).is_some();
                if is_there(Kind::SECRET) || is_there(Kind::CONFIG_MAP) {
                    used.insert(format!("{host}/{kind}/{name}"));
                }
            }
        }
        used
    }

    fn target<'a>(&'a self, namespace: &'a str) -> translate::Target<'a> {
        translate::Target { tenant: &self.tenant, name: &self.name, namespace, address: self.address }
    }

    /// Whether one of the guest's pods runs at this address, by the host's word.
    pub fn has_pod_at(&self, address: &str) -> bool {
        let is_there = |pod: &Arc<cached::CachedObject>| pod.address.as_deref() == Some(address);
        self.namespace_caches
            .all()
            .iter()
            .any(|namespace_cache| namespace_cache.copies(Kind::POD).read().values().any(is_there))
    }

    /// Makes the guest's Service `kubernetes` lead to its own API server.
    pub async fn address_api_service(&self) -> kube::Result<()> {
        steps::services::address_api_service(self).await
    }
}

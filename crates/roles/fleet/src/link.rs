//! The watches on one member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::runtime::watcher::Config;
use kube::{Api, Client};
use sublet_api::fleet::Offer;
use sublet_client::Connection;
use sublet_runtime::Cache;
use sublet_syncer::{Census, Syncer};
use tokio::time::timeout;

use crate::Fleet;
use crate::dispatch::Copies;
use crate::share::ShareStatus;
use crate::tenants::Refusal;

const SYNC_TIMEOUT: Duration = Duration::from_secs(15);

/// What the hub has in one namespace of a member.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) census: Census,
    /// It has a copy that the hub still has to look after.
    pub(crate) is_busy: bool,
}

pub(crate) struct Link {
    pub(crate) cluster: String,
    pub(crate) connection: Arc<Connection>,
    pub(crate) client: Client,
    pub(crate) syncer: Arc<Syncer>,
    pub(crate) share_name: String,
    share: Cache<Arc<ShareStatus>>,
    /// By namespace.
    copies: Mutex<BTreeMap<String, Arc<Copies>>>,
    /// What the dispatcher's last pass has made of them.
    findings: Mutex<BTreeMap<String, Findings>>,
    /// By tenant.
    refusals: Mutex<BTreeMap<String, Refusal>>,
}

impl Link {
    /// `None` if the member does not show the share in time. The hub's own lists may take any time.
    pub(crate) async fn open(
        fleet: &Fleet,
        cluster: &str,
        connection: Arc<Connection>,
        share_name: &str,
    ) -> Option<Arc<Self>> {
        let originals = fleet.originals.get_or_init(|| sublet_syncer::Hub::open(&fleet.hub, &fleet.of_originals)).await;
        let (client, own) =
            (connection.client.clone(), Config::default().fields(&format!("metadata.name={share_name}")));
        let share = fleet.watches.apart().cache(Api::all(client.clone()), own, ShareStatus::read);
        timeout(SYNC_TIMEOUT, share.synced()).await.ok()?;
        Some(Arc::new(Self {
            cluster: cluster.into(),
            syncer: originals.syncer(client.clone()),
            client,
            connection,
            share_name: share_name.into(),
            share,
            copies: Mutex::default(),
            findings: Mutex::default(),
            refusals: Mutex::default(),
        }))
    }

    pub(crate) fn share(&self) -> Option<Arc<ShareStatus>> {
        self.share.get(&self.share_name)
    }

    /// Of the namespaces whose watches are fresh.
    pub(crate) fn copies(&self) -> BTreeMap<String, Arc<Copies>> {
        let mut all = lock(&self.copies).clone();
        all.retain(|_, copies| copies.is_fresh() && self.share.is_fresh());
        all
    }

    pub(crate) fn findings(&self) -> MutexGuard<'_, BTreeMap<String, Findings>> {
        lock(&self.findings)
    }

    /// Of all kinds of copies, in the namespaces where all of them have been looked at.
    pub(crate) fn census(&self) -> BTreeMap<String, Census> {
        let (mut of_syncer, mut all) = (self.syncer.census().unwrap_or_default(), BTreeMap::new());
        for (namespace, Findings { census, .. }) in self.findings().iter() {
            if let Some(Census { newest, in_doubt }) = of_syncer.remove(namespace) {
                let in_doubt = [census.in_doubt.clone(), in_doubt].concat();
                all.insert(namespace.clone(), Census { newest: newest.max(census.newest), in_doubt });
            }
        }
        all
    }

    pub(crate) fn refusals(&self) -> MutexGuard<'_, BTreeMap<String, Refusal>> {
        lock(&self.refusals)
    }

    pub(crate) fn has_fresh_share(&self) -> bool {
        self.share.is_fresh()
    }

    pub(crate) fn follow_namespaces(&self, fleet: &Fleet, offer: &Offer) {
        let (all, mut open) = (|| offer.tenants.values(), lock(&self.copies));
        let held: BTreeSet<_> = all().flat_map(|tenant| &tenant.namespaces).collect();
        open.retain(|namespace, _| held.contains(namespace));
        // The hub's rights there come only once the member's operator is done.
        for namespace in all().filter(|tenant| !tenant.stamp.is_empty()).flat_map(|tenant| &tenant.namespaces) {
            let watch = || Arc::new(Copies::watch(&self.client, &fleet.watches.apart(), namespace));
            open.entry(namespace.clone()).or_insert_with(watch);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

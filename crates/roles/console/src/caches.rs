//! The console's watches. An admin's, or its own account's, cover the cluster. A member can watch only
//! their own tenants and namespaces, and has to fetch each node by its name.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::api::ApiResource;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use sublet_api::{GpuNode, GpuPool, MemberCluster, Pools, Settings, Tenant, names};
use sublet_cluster::{Node, PodReader};
use sublet_gpu::Catalogue;
use sublet_runtime::{Cache, NamedRights, Nodes, Raw, Watches, dynamic_api, may_list};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::rights::{Reach, Rights};
use crate::snapshot::{CachedPod, ConsoleSnapshot, Idlers, Sources, Trouble};

pub(crate) type Snapshots = watch::Receiver<Option<Arc<ConsoleSnapshot>>>;

const MIN_PAUSE: Duration = Duration::from_millis(500);
const REFETCH_NODES: Duration = Duration::from_secs(300);
const CONCURRENCY: usize = 16;

struct Caches {
    client: Client,
    tenants: Vec<Cache<Arc<Tenant>>>,
    pods: Vec<Cache<Arc<CachedPod>>>,
    events: Vec<Cache<Arc<Trouble>>>,
    nodes: NodeSource,
    pools: Option<Cache<GpuPool>>,
    settings: Option<Cache<Settings>>,
    reports: Option<Cache<Arc<Idlers>>>,
    members: Option<Cache<Arc<MemberCluster>>>,
}

enum NodeSource {
    Watched(Box<Nodes<Node>>),
    Fetched { nodes: Vec<Arc<Node>>, due: Instant },
}

/// A new snapshot after each change, for as long as anyone holds the receiver.
pub(crate) async fn watch(client: Client) -> kube::Result<Snapshots> {
    let (watches, (sender, snapshots)) = (Watches::default(), watch::channel(None));
    let mut caches = Caches::open(client, &watches).await?;
    tokio::spawn(async move {
        while !sender.is_closed() {
            caches.catch_up().await;
            let started = Instant::now();
            let snapshot = block_in_place(|| ConsoleSnapshot::new(caches.sources(), Timestamp::now()));
            sender.send_replace(Some(Arc::new(snapshot)));
            sleep((started.elapsed() * 5).max(MIN_PAUSE)).await;
            timeout(REFETCH_NODES, watches.changed()).await.ok();
        }
    });
    Ok(snapshots)
}

impl Caches {
    async fn open(client: Client, watches: &Watches) -> kube::Result<Self> {
        let rights = Rights::of(&client).await?;
        let tenants: Vec<_> = (each(&rights.tenants).into_iter())
            .map(|name| {
                let which = if name.is_empty() {
                    Config::default()
                } else {
                    Config::default().fields(&format!("metadata.name={name}"))
                };
                watches.cache(Api::all(client.clone()), which, |tenant: Tenant| {
                    Some(Arc::new(Tenant { metadata: Default::default(), ..tenant }))
                })
            })
            .collect();
        join_all(tenants.iter().map(Cache::synced)).await;
        let held = values(&tenants)
            .into_iter()
            .filter_map(|(_, tenant)| tenant.in_force()?.namespaces.clone())
            .flatten()
            .collect();
        let rights = rights.with_namespaces(&client, held).await?;

        let reader = Arc::new(Mutex::<PodReader>::default());
        let pods = each(&rights.pods).into_iter().map(|namespace| {
            let (api, reader) =
                (dynamic_api(&client, &ApiResource::erase::<core::Pod>(&()), &namespace), reader.clone());
            watches.cache(api, Config::default().fields("status.phase!=Failed,status.phase!=Succeeded"), move |pod| {
                CachedPod::read(&Raw::json(pod), &mut reader.lock().unwrap_or_else(PoisonError::into_inner))
                    .map(Arc::new)
            })
        });
        let events = each(&rights.events).into_iter().map(|namespace| {
            let api = if namespace.is_empty() {
                Api::all(client.clone())
            } else {
                Api::namespaced(client.clone(), &namespace)
            };
            let ours = Config::default().fields(&format!("source={}", names::EVENT_SOURCE));
            watches.cache(api, ours, |event| Trouble::read(event).map(Arc::new))
        });
        let nodes = match rights.nodes {
            Reach::All => {
                let nodes = Nodes::new(&client, watches, Node::from_object, Node::with_slices);
                let sees_slices = may_list::<ResourceSlice>(&client, "").await?;
                NodeSource::Watched(Box::new(if sees_slices { nodes } else { nodes.without_slices() }))
            }
            Reach::Only(_) => NodeSource::Fetched { nodes: Vec::new(), due: Instant::now() },
        };
        Ok(Self {
            tenants,
            pods: pods.collect(),
            events: events.collect(),
            nodes,
            pools: may_list::<GpuPool>(&client, "").await?.then(|| watches.pools(&client)),
            settings: may_list::<Settings>(&client, "").await?.then(|| watches.settings(&client)),
            reports: if_allowed(&client, watches, |report: GpuNode| Idlers::read(&report).map(Arc::new)).await?,
            members: if_allowed(&client, watches, |member| Some(Arc::new(member))).await?,
            client,
        })
    }

    async fn catch_up(&mut self) {
        match (&mut self.nodes, &self.settings) {
            (NodeSource::Watched(nodes), Some(settings)) => nodes.follow(settings).await,
            (NodeSource::Watched(nodes), None) => nodes.follow(&Cache::default()).await,
            (NodeSource::Fetched { nodes, due }, _) if *due <= Instant::now() => {
                // An old map is better than an empty one.
                if let Ok(fetched) = fetch_nodes(&self.client).await {
                    (*nodes, *due) = (fetched, Instant::now() + REFETCH_NODES);
                }
            }
            (NodeSource::Fetched { .. }, _) => {}
        }
        tokio::join!(
            join_all(self.pods.iter().map(Cache::synced)),
            join_all(self.events.iter().map(Cache::synced)),
            join_all(self.pools.iter().map(Cache::synced)),
            join_all(self.reports.iter().map(Cache::synced)),
            join_all(self.members.iter().map(Cache::synced)),
        );
    }

    fn sources(&self) -> Sources {
        Sources {
            tenants: values(&self.tenants),
            pods: values(&self.pods).into_iter().map(|(_, pod)| pod).collect(),
            events: values(&self.events).into_iter().map(|(_, event)| event).collect(),
            nodes: match &self.nodes {
                NodeSource::Watched(nodes) => nodes.all(),
                NodeSource::Fetched { nodes, .. } => nodes.clone(),
            },
            pools: self.pools.as_ref().map(|pools| Pools::new(pools.read().values())),
            settings: self
                .settings
                .as_ref()
                .and_then(|all| all.get(names::SETTINGS))
                .map(|one| one.spec)
                .unwrap_or_default(),
            members: self.members.iter().flat_map(|all| Vec::from_iter(all.read().values().cloned())).collect(),
            reports: self.reports.as_ref().map(|reports| reports.read().values().cloned().collect()),
        }
    }
}

async fn fetch_nodes(client: &Client) -> kube::Result<Vec<Arc<Node>>> {
    let api = &Raw::api::<core::Node>(client);
    let fetch = |name: String| async move {
        Ok::<_, kube::Error>(
            api.get_opt(&name).await?.map(|node| Arc::new(Node::from_object(&Raw::json(node), &Catalogue::default()))),
        )
    };
    let each = stream::iter(NamedRights::of(client).await?.nodes).map(fetch).buffered(CONCURRENCY);
    Ok(each.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// An empty name stands for all.
fn each(reach: &Reach) -> Vec<String> {
    match reach {
        Reach::All => vec![String::new()],
        Reach::Only(names) => names.iter().cloned().collect(),
    }
}

/// Each with its name.
fn values<T: Clone>(caches: &[Cache<T>]) -> Vec<(String, T)> {
    let of_one = |cache: &Cache<T>| {
        cache.read().iter().map(|((_, name), value)| (name.clone(), value.clone())).collect::<Vec<_>>()
    };
    caches.iter().flat_map(of_one).collect()
}

async fn if_allowed<K, T>(
    client: &Client,
    watches: &Watches,
    convert: fn(K) -> Option<T>,
) -> kube::Result<Option<Cache<T>>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    Ok(may_list::<K>(client, "").await?.then(|| watches.custom(client, convert)))
}

//! One look at all the watches, for one pass.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use kube::ResourceExt;
use sublet_api::{MemberCluster, SettingsSpec};
use sublet_policy::Member;
use sublet_runtime::Mirror;
use sublet_syncer::remote::Kind;
use sublet_syncer::{Orders, Wanted};

use super::choose::Place;
use super::decide::Item;
use super::seen::{Signs, Work};
use crate::Fleet;
use crate::link::Link;
use crate::tenants::{self, Tenants};

pub(super) type Id = (Kind, String, String);

/// What is dear to work out, for as long as its sources stay the same.
#[derive(Default)]
pub(super) struct Cache {
    clusters: Vec<Arc<MemberCluster>>,
    settings: Arc<SettingsSpec>,
    members: Vec<Arc<Member>>,
}

pub(super) struct Survey {
    pub(super) settings: Arc<SettingsSpec>,
    pub(super) tenants: Tenants,
    pub(super) places: BTreeMap<String, Place>,
    pub(super) links: Arc<BTreeMap<String, Arc<Link>>>,
    pub(super) items: BTreeMap<Id, Item>,
    /// Changes with all that bears on work which is at rest.
    pub(super) epoch: u64,
}

impl Survey {
    pub(super) fn new(fleet: &Fleet, originals: &[(Kind, Mirror<Arc<Work>>)], cache: &mut Cache) -> Self {
        let (states, settings, tenants) = (fleet.states(), fleet.settings(), Tenants(fleet.all_tenants()));
        let clusters: Vec<_> = states.iter().map(|(cluster, _)| cluster.clone()).collect();
        if !clusters.iter().map(Arc::as_ptr).eq(cache.clusters.iter().map(Arc::as_ptr)) || settings != cache.settings {
            let member =
                |cluster: &Arc<_>| Arc::new(Member::new(cluster, clusters.iter().map(AsRef::as_ref), &settings));
            *cache = Cache {
                members: clusters.iter().map(member).collect(),
                clusters: clusters.clone(),
                settings: settings.clone(),
            };
        }

        let mut items = BTreeMap::new();
        for (kind, mirror) in originals {
            for ((namespace, name), work) in mirror.read().iter() {
                item(&mut items, *kind, namespace, name).work = Some(work.clone());
            }
        }
        let (mut places, mut links, mut epoch) = (BTreeMap::new(), BTreeMap::new(), DefaultHasher::new());
        for ((cluster, state), member) in states.into_iter().zip(&cache.members) {
            let (name, share) = (cluster.name_any(), state.link.as_ref().and_then(|link| link.share()));
            let namespaces = state.link.as_ref().map(|link| add_copies(&mut items, link)).unwrap_or_default();
            let heard = state
                .link
                .as_ref()
                .zip(share.as_ref())
                .map(|(link, share)| (link.share_name.as_str(), &share.offer, None));
            let is_ready =
                |tenant: &&String| tenants::standing(&tenants, tenant, &cluster, heard).is_some_and(|it| it.ready);
            let lost = cluster.ready().filter(|_| state.health.is_out_of_sight() && cluster.health().is_out_of_sight());
            let place = Place {
                member: member.clone(),
                health: state.health,
                lost_since: lost.map(|ready| ready.last_transition_time.0),
                ready: tenants.0.keys().filter(is_ready).cloned().collect(),
                namespaces: namespaces.into_iter().collect(),
                share,
            };
            (
                &name,
                state.health.name(),
                cluster.metadata.generation,
                cluster.labels(),
                &place.ready,
                &place.namespaces,
            )
                .hash(&mut epoch);
            links.extend(state.link.map(|link| (name.clone(), link)));
            places.insert(name, place);
        }
        Self { settings, tenants, places, links: Arc::new(links), items, epoch: epoch.finish() }
    }

    /// Tells each member's syncer which namespaces and data are wanted there. Data leaves with the last work that used it.
    pub(super) fn give_orders(&self) {
        for (cluster, (link, place)) in
            self.links.iter().filter_map(|(name, link)| Some((name, (link, self.places.get(name)?))))
        {
            let specs = self.tenants.0.keys().filter_map(|name| self.tenants.spec(name));
            let listed: BTreeSet<_> = specs
                .filter(|spec| spec.cluster(cluster).is_some())
                .flat_map(|spec| &spec.namespaces)
                .flatten()
                .collect();
            let wanted = |name| Wanted { takes_events: listed.contains(name), ..Wanted::default() };
            let mut namespaces: BTreeMap<_, _> =
                place.namespaces.iter().map(|name| (name.clone(), wanted(name))).collect();
            for (namespace, copies) in link.copies() {
                if let Some(wanted) = namespaces.get_mut(&namespace) {
                    wanted.still_used.extend(copies.pods.read().values().flat_map(|pod| &pod.uses).cloned());
                }
            }
            for item in self.items.values().filter(|item| item.kind != Kind::POD) {
                let Some((work, wanted)) = item.work.as_ref().zip(namespaces.get_mut(&item.namespace)) else {
                    continue;
                };
                wanted.workloads.insert((item.kind, item.name.clone()), work.stored.uid.clone());
                let lingers = item.kind == Kind::DEPLOYMENT && item.copies.contains_key(cluster);
                if lingers || !work.is_over && work.placement.as_ref().is_some_and(|it| it.has(cluster)) {
                    wanted.data.extend(work.uses.iter().cloned());
                }
            }
            link.syncer.order(Orders { node: place.member.node.clone(), namespaces });
        }
    }
}

fn item<'a>(items: &'a mut BTreeMap<Id, Item>, kind: Kind, namespace: &str, name: &str) -> &'a mut Item {
    items.entry((kind, namespace.into(), name.into())).or_insert_with(|| Item::new(kind, namespace, name))
}

/// Returns the namespaces that it has looked into.
fn add_copies(items: &mut BTreeMap<Id, Item>, link: &Link) -> Vec<String> {
    let all = link.copies();
    for (namespace, copies) in &all {
        let (pods, mut signs) = (copies.pods.read(), BTreeMap::<_, Signs>::new());
        pods.values().for_each(|pod| signs.entry(&pod.original).or_default().add(&pod.signs));
        for (kind, mirror) in &copies.workloads {
            for ((_, name), copy) in mirror.read().iter() {
                let item = item(items, *kind, namespace, name);
                item.copies.insert(link.cluster.clone(), copy.clone());
                item.signs.extend(signs.remove(&copy.original).map(|signs| (link.cluster.clone(), signs)));
            }
        }
    }
    all.into_keys().collect()
}

//! One look at all the watches, for one pass.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use sublet_api::{Kind, MemberCluster, SettingsSpec};
use sublet_policy::MemberInfo;
use sublet_runtime::Cache;
use sublet_syncer::{Orders, Wanted, Witnessed};
use sublet_workload::stand_in;
use tokio::time::Instant;

use super::cached::{Copy, Signs, StandIn, Workload};
use super::choose::MemberSnapshot;
use super::companions::{self, CompanionCopies, Companions};
use super::copy::HELD;
use super::decide::Item;
use crate::Fleet;
use crate::link::{Findings, Link};
use crate::tenants::{self, Tenants};

pub(super) type Id = (Kind, String, String);

/// What lasts from one pass to the next.
#[derive(Default)]
pub(super) struct Retained {
    clusters: Vec<Arc<MemberCluster>>,
    settings: Arc<SettingsSpec>,
    members: Vec<Arc<MemberInfo>>,
    /// By namespace.
    companions: BTreeMap<String, companions::Watch>,
    witnessed: Witnessed,
}

pub(super) struct FleetSnapshot {
    pub(super) settings: Arc<SettingsSpec>,
    pub(super) tenants: Tenants,
    pub(super) member_snapshots: BTreeMap<String, MemberSnapshot>,
    pub(super) links: Arc<BTreeMap<String, Arc<Link>>>,
    pub(super) items: BTreeMap<Id, Item>,
    /// Changes with all that bears on work which is at rest.
    pub(super) epoch: u64,
}

impl FleetSnapshot {
    pub(super) fn new(
        fleet: &Fleet,
        originals: &[(Kind, Cache<Arc<Workload>>)],
        stand_ins: &Cache<Arc<StandIn>>,
        retained: &mut Retained,
    ) -> Self {
        let (states, settings, tenants) = (fleet.states(), fleet.settings(), Tenants(fleet.all_tenants()));
        let clusters: Vec<_> = states.iter().map(|(cluster, _)| cluster.clone()).collect();
        if !clusters.iter().map(Arc::as_ptr).eq(retained.clusters.iter().map(Arc::as_ptr))
            || settings != retained.settings
        {
            let member =
                |cluster: &Arc<_>| Arc::new(MemberInfo::new(cluster, clusters.iter().map(AsRef::as_ref), &settings));
            retained.members = clusters.iter().map(member).collect();
            (retained.clusters, retained.settings) = (clusters.clone(), settings.clone());
        }

        let (mut items, now) = (BTreeMap::new(), Instant::now());
        for (kind, cache) in originals {
            for ((namespace, name), work) in cache.read().iter() {
                item(&mut items, *kind, namespace, name).work = Some(work.clone());
                retained.witnessed.note(work.identity(), now);
            }
        }
        add_stand_ins(&mut items, stand_ins);
        let companions = retained.follow_companions(fleet, &tenants, &mut items, now);
        retained.witnessed.forget_old(now);
        let (mut member_snapshots, mut links, mut epoch) = (BTreeMap::new(), BTreeMap::new(), DefaultHasher::new());
        for ((cluster, state), member) in states.into_iter().zip(&retained.members) {
            let (name, share) = (cluster.name_any(), state.link.as_ref().and_then(|link| link.share()));
            let known_until = cluster.known_until();
            let knowledge =
                Knowledge { witnessed: &retained.witnessed, known_until: &known_until, companions: &companions };
            let namespaces =
                state.link.as_ref().map(|link| add_copies(&mut items, link, &knowledge)).unwrap_or_default();
            let heard = state
                .link
                .as_ref()
                .zip(share.as_ref())
                .map(|(link, share)| (link.share_name.as_str(), &share.offer, None));
            let standing = |name: &'_ String| Some((name.clone(), tenants::standing(&tenants, name, &cluster, heard)?));
            let standings: BTreeMap<_, _> = tenants.0.keys().filter_map(standing).collect();
            let lost = cluster.ready().filter(|_| state.health.is_out_of_sight() && cluster.health().is_out_of_sight());
            let member_snapshot = MemberSnapshot {
                member: member.clone(),
                health: state.health,
                lost_since: lost.map(|ready| ready.last_transition_time.0),
                ready: standings.iter().filter(|(_, it)| it.ready).map(|(name, _)| name.clone()).collect(),
                owned: share
                    .as_ref()
                    .map(|share| tenants.owned_in(&cluster, &share.offer, &standings))
                    .unwrap_or_default(),
                known_until,
                in_doubt: cluster.status.as_ref().map(|status| status.in_doubt.clone()).unwrap_or_default(),
                namespaces: namespaces.into_iter().collect(),
                share,
            };
            (
                &name,
                state.health.name(),
                cluster.metadata.generation,
                cluster.labels(),
                &member_snapshot.ready,
                &member_snapshot.owned,
                &member_snapshot.namespaces,
            )
                .hash(&mut epoch);
            links.extend(state.link.map(|link| (name.clone(), link)));
            member_snapshots.insert(name, member_snapshot);
        }
        Self { settings, tenants, member_snapshots, links: Arc::new(links), items, epoch: epoch.finish() }
    }

    /// Tells each member's syncer which namespaces and data are wanted there. Data leaves with the last work that used it.
    pub(super) fn give_orders(&self) {
        for (cluster, (link, member_snapshot)) in
            self.links.iter().filter_map(|(name, link)| Some((name, (link, self.member_snapshots.get(name)?))))
        {
            let specs = self.tenants.0.keys().filter_map(|name| self.tenants.spec(name));
            let listed: BTreeSet<_> = specs
                .filter(|spec| spec.cluster(cluster).is_some())
                .flat_map(|spec| &spec.namespaces)
                .flatten()
                .collect();
            let wanted = |name| Wanted {
                takes_events: listed.contains(name),
                is_owners: member_snapshot.owned.contains(name),
                known_until: member_snapshot.known_until.get(name).copied(),
                ..Wanted::default()
            };
            let mut namespaces: BTreeMap<_, _> =
                member_snapshot.namespaces.iter().map(|name| (name.clone(), wanted(name))).collect();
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
                    wanted.data.extend(item.uses());
                }
            }
            link.syncer.order(Orders { node: member_snapshot.member.node.clone(), namespaces });
        }
    }
}

fn item<'a>(items: &'a mut BTreeMap<Id, Item>, kind: Kind, namespace: &str, name: &str) -> &'a mut Item {
    items.entry((kind, namespace.into(), name.into())).or_insert_with(|| Item::new(kind, namespace, name))
}

fn add_stand_ins(items: &mut BTreeMap<Id, Item>, stand_ins: &Cache<Arc<StandIn>>) {
    let (all, mut by_deployment) = (stand_ins.read(), BTreeMap::<_, Vec<_>>::new());
    for ((namespace, _), pod) in all.iter() {
        by_deployment
            .entry((namespace.clone(), stand_in::deployment_in(&pod.label).to_owned()))
            .or_default()
            .push(pod.clone());
    }
    for item in items.values_mut() {
        if let Some(label) = item.work.as_ref().and_then(|work| work.stand_in.as_ref()) {
            let key = (item.namespace.clone(), stand_in::deployment_in(label).to_owned());
            item.stand_ins = by_deployment.remove(&key).unwrap_or_default();
        }
    }
}

impl Retained {
    /// Watches them where there is work that they could follow. Returns those that are known, by namespace.
    fn follow_companions(
        &mut self,
        fleet: &Fleet,
        tenants: &Tenants,
        items: &mut BTreeMap<Id, Item>,
        now: Instant,
    ) -> BTreeMap<String, Arc<Companions>> {
        let specs = tenants.0.keys().filter_map(|name| tenants.spec(name)).filter(|spec| !spec.clusters.is_empty());
        let allowed: BTreeSet<_> = specs.flat_map(|spec| &spec.namespaces).flatten().collect();
        let (mut before, hub, watches) = (std::mem::take(&mut self.companions), &fleet.hub, fleet.watches.apart());
        for Item { kind, namespace, .. } in
            items.values().filter(|it| it.kind != Kind::POD && allowed.contains(&it.namespace))
        {
            let open = || before.remove(namespace).unwrap_or_else(|| companions::Watch::open(hub, &watches, namespace));
            let watch = self.companions.entry(namespace.clone()).or_insert_with(open);
            if *kind == Kind::DEPLOYMENT {
                watch.follow_deployments(hub, &watches, namespace);
            }
        }
        let read =
            |(namespace, watch): (&String, &companions::Watch)| Some((namespace.clone(), Arc::new(watch.read()?)));
        let known: BTreeMap<_, _> = self.companions.iter().filter_map(read).collect();
        for original in known.values().flat_map(|companions| companions.objects.values()) {
            self.witnessed.note(&original.uid, now);
        }
        for item in items.values_mut() {
            item.companions = known.get(&item.namespace).cloned();
        }
        known
    }
}

/// What tells a copy whose original was deleted from one whose original the hub has lost.
struct Knowledge<'a> {
    witnessed: &'a Witnessed,
    known_until: &'a BTreeMap<String, Timestamp>,
    companions: &'a BTreeMap<String, Arc<Companions>>,
}

impl Knowledge<'_> {
    fn knows(&self, namespace: &str, copy: &Copy) -> bool {
        copy.stamp == HELD
            || copy.is_being_deleted
            || self.witnessed.knows(&copy.original, copy.created, self.known_until.get(namespace).copied())
    }
}

/// Returns the namespaces that it has looked into.
fn add_copies(items: &mut BTreeMap<Id, Item>, link: &Link, knowledge: &Knowledge) -> Vec<String> {
    let (all, mut findings) = (link.copies(), BTreeMap::<String, Findings>::new());
    for (namespace, copies) in &all {
        let Findings { census, is_busy } = findings.entry(namespace.clone()).or_default();
        let mut companions = CompanionCopies::new();
        for (kind, cache) in &copies.companions {
            // A Job's Service has no original.
            for ((_, name), copy) in cache.read().iter().filter(|(_, copy)| !copy.original.is_empty()) {
                census.newest = census.newest.max(Some(copy.created));
                let key = (*kind, name.clone());
                let has_an_original =
                    knowledge.companions.get(namespace).is_some_and(|it| it.objects.contains_key(&key));
                if has_an_original || knowledge.knows(namespace, copy) {
                    companions.insert(key, copy.clone());
                } else {
                    census.in_doubt.push(format!("{} {name}", kind.name));
                }
            }
        }
        let (pods, mut signs, companions) = (copies.pods.read(), BTreeMap::<_, Signs>::new(), Arc::new(companions));
        pods.values().for_each(|pod| signs.entry(&pod.original).or_default().add(&pod.signs));
        for (kind, cache) in &copies.workloads {
            for ((_, name), copy) in cache.read().iter() {
                let item = item(items, *kind, namespace, name);
                item.copies.insert(link.cluster.clone(), copy.clone());
                item.signs.extend(signs.remove(&copy.original).map(|signs| (link.cluster.clone(), signs)));
                if *kind == Kind::DEPLOYMENT {
                    item.companion_copies.insert(link.cluster.clone(), companions.clone());
                }
                census.newest = census.newest.max(Some(copy.created));
                if !knowledge.knows(namespace, copy) {
                    item.in_doubt.insert(link.cluster.clone());
                    census.in_doubt.push(format!("{} {name}", kind.name));
                }
                *is_busy |= !item.work.as_ref().is_some_and(|work| work.is_over);
            }
        }
    }
    *link.findings() = findings;
    all.into_keys().collect()
}

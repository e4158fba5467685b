use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_api::virtual_cluster::{control_plane, is_host_namespace};
use sublet_api::{Holder, OwnWalls, Team, TenantMember, TenantSpec, Wall};

use crate::peers::ingress_peers;
use crate::{Cluster, OwnPolicy, Source, Tree};

/// Enough to find one that is left after a whole branch was deleted.
const MAX_ANCESTORS: usize = 16;

/// All that one tenant's objects depend on, besides the `Environment`. While both stay equal, so do
/// the objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    pub(crate) name: String,
    pub(crate) spec: TenantSpec,
    /// Its own and its ancestors'.
    pub(crate) members: Vec<TenantMember>,
    /// The nearest few, the parent first.
    pub(crate) ancestors: Vec<String>,
    /// It or an ancestor refuses work that does not fit under its limit.
    pub(crate) is_refused_when_full: bool,
    /// The pools that are open to it.
    pub(crate) pools: Vec<String>,
    /// The namespaces of the tenants that it lets in: a mesh knows names, not labels.
    pub(crate) peer_namespaces: BTreeMap<String, Vec<String>>,
    pub(crate) sources: Vec<Arc<Source>>,
    /// For a hub's tenant: the identity of that hub.
    pub(crate) hub: Option<String>,
    /// One for each of its namespaces, in their order.
    pub(crate) holdings: Vec<Holding>,
}

/// What sets one of a tenant's namespaces apart.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holding {
    pub(crate) namespace: String,
    pub(crate) holder: Holder,
    /// The identity of the hub that it was made for.
    pub(crate) hub: Option<String>,
    /// The former team's grants have yet to be withdrawn.
    pub(crate) is_handing_over: bool,
    /// Members have no access.
    pub(crate) is_closed: bool,
    pub(crate) own_walls: OwnWalls,
    /// Those that `own_walls` names, and that still exist.
    pub(crate) own_policies: Vec<Arc<OwnPolicy>>,
    /// The sources whose names its virtual namespace uses.
    pub(crate) taken: BTreeSet<String>,
    /// Those of which the syncer has not said that yet.
    pub(crate) unchecked: BTreeSet<String>,
}

impl Holding {
    fn new(namespace: &str, tenant: &Blueprint, team: Option<&Team>, cluster: &Cluster) -> Self {
        let (name, spec) = (tenant.name.as_str(), &tenant.spec);
        let is_listed = !spec.derived.closed_namespaces.contains(namespace);
        let before = cluster.holder(namespace).cloned();
        let before = before.unwrap_or_else(|| Holder { tenant: name.into(), ..Holder::default() });
        // The record has to go on describing the team that last worked there.
        let mut holder = match team {
            Some(team) if is_listed => before.passed_to(name, team),
            None if before.tenant != name => before.passed_to(name, &Team::of(&tenant.members)),
            _ => before.clone(),
        };
        // A virtual cluster's copies hold no grants.
        if is_host_namespace(namespace) {
            holder.handovers = before.handovers;
        }
        let (mut taken, mut unchecked) = (BTreeSet::new(), BTreeSet::new());
        if is_host_namespace(namespace) {
            holder.virtual_cluster.clone_from(&spec.derived.virtual_cluster);
            let report = cluster.reports.get(&control_plane(tenant.virtual_cluster()));
            for key in tenant.sources.iter().map(|source| source.key()) {
                if report.is_some_and(|report| report.taken.contains(&format!("{namespace}/{key}"))) {
                    taken.insert(key);
                } else if report.and_then(|report| report.checked.as_ref()).is_some_and(|all| !all.contains(&key)) {
                    unchecked.insert(key);
                }
            }
        }
        // An audit changes nothing, so the withdrawal waits for the wall.
        let is_handing_over = spec.rules.enforces(Wall::Access)
            && holder.handovers > cluster.records.get(namespace).map_or(0, |it| it.handovers_done);

        let mut own_walls = cluster.own_walls(namespace);
        if !spec.rules.enforces(Wall::PodSecurity) {
            own_walls.pod_security = Default::default();
        }
        if !spec.rules.enforces(Wall::Network) {
            own_walls.network_policies.clear();
        }
        // A hub's tenant outlives its share for a moment, and that hub may join again.
        let recorded_hub = spec.within_share(name).and_then(|_| cluster.records.get(namespace)?.hub.clone());
        let policies = cluster.own_policies.get(namespace).into_iter().flatten();
        Self {
            namespace: namespace.into(),
            holder,
            hub: tenant.hub.clone().or(recorded_hub),
            is_handing_over,
            is_closed: is_handing_over || !is_listed,
            own_policies: policies
                .filter(|policy| own_walls.network_policies.contains(&policy.name))
                .cloned()
                .collect(),
            own_walls,
            taken,
            unchecked,
        }
    }
}

impl Blueprint {
    /// `None` for a tenant that has no spec in force.
    pub fn new(name: &str, tree: &Tree, cluster: &Cluster) -> Option<Self> {
        let (resolved, spec) = (tree.get(name)?, tree.in_force(name)?.clone());
        let lineage = tree.lineage(name);
        let mut family = lineage.iter().filter_map(|name| tree.in_force(name));
        let pools = &cluster.environment.pools;

        let ingress = ingress_peers(&spec, &cluster.environment);
        let peers = ingress.into_iter().filter_map(|peer| peer.tenant).filter(|_| spec.rules.mesh.is_some());

        // Of two sources with one name, the higher ancestor's comes later and wins.
        let above = lineage.iter().skip(1).filter(|ancestor| !resolved.estranged.iter().any(|it| it == *ancestor));
        let above = above.flat_map(|ancestor| tree.namespaces(ancestor));
        let sources = above.filter_map(|namespace| cluster.sources.get(namespace)).flatten();
        let sources: BTreeMap<_, _> = sources.map(|s| ((s.kind, &s.name), Arc::clone(s))).collect();

        let mut this = Self {
            name: name.to_owned(),
            ancestors: lineage.iter().skip(1).take(MAX_ANCESTORS).map(|&name| name.into()).collect(),
            is_refused_when_full: family.any(|spec| spec.refuses_above().is_some()),
            members: tree.members(name).into_iter().cloned().collect(),
            pools: pools.names().filter(|p| pools.is_open_to(p, &lineage)).map(String::from).collect(),
            peer_namespaces: peers.map(|peer| (peer.clone(), tree.namespaces(&peer).to_vec())).collect(),
            sources: sources.into_values().collect(),
            spec,
            hub: resolved.hub.clone(),
            holdings: Vec::new(),
        };
        // Under a fault, some of its members may be out of sight.
        let is_whole = lineage.iter().all(|name| tree.get(name).is_some_and(|it| it.fault.is_none()));
        let team = is_whole.then(|| Team::of(&this.members));
        this.holdings = this.namespaces().iter().map(|it| Holding::new(it, &this, team.as_ref(), cluster)).collect();
        Some(this)
    }

    /// The name that its virtual cluster was made under.
    pub fn virtual_cluster(&self) -> &str {
        self.spec.virtual_cluster_of(&self.name)
    }

    pub fn holders(&self) -> impl Iterator<Item = (&str, &Holder)> {
        self.holdings.iter().map(|holding| (holding.namespace.as_str(), &holding.holder))
    }

    /// A propagated object that a virtual namespace has no copy of, since it uses the name itself.
    pub fn name_taken(&self) -> Option<String> {
        self.holdings.iter().find_map(|holding| {
            let (kind, name) = holding.taken.first()?.split_once('/')?;
            Some(format!("{kind} {}/{name}", holding.namespace))
        })
    }

    pub(crate) fn namespaces(&self) -> &[String] {
        self.spec.namespaces.as_deref().unwrap_or_default()
    }
}

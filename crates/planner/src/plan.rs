use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use sublet_api::{Pools, TenantSpec, Wall, names};
use sublet_gpu::{Catalogue, Gpus, Inventory};

use crate::budget::{Accounts, Grant};
use crate::placement::Rooms;
use crate::{Node, Pin, Pod, State, Wait};

pub struct Snapshot<'a> {
    /// The spec in force of each tenant.
    pub tenants: BTreeMap<&'a str, &'a TenantSpec>,
    pub pools: &'a Pools,
    pub catalogue: &'a Catalogue,
    pub nodes: Vec<&'a Node>,
    /// All pods, whoever made them.
    pub pods: Vec<&'a Pod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release<'a> {
    pub pod: &'a Pod,
    /// `None` leaves the choice of a node to the scheduler.
    pub pin: Option<Pin>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan<'a> {
    pub releases: Vec<Release<'a>>,
    /// Each tenant's pods that go on waiting, in the order of their turn.
    pub waiting: BTreeMap<&'a str, Vec<(&'a Pod, Wait)>>,
    /// What each tenant holds with its sub-tenants, these releases included.
    pub held: BTreeMap<&'a str, Gpus>,
}

/// Tenants take turns, one pod at a time. Within a tenant the higher class goes first, then the
/// higher `priority`, then the older pod, and one that must wait does not hold up those behind it.
pub fn plan<'a>(snapshot: &Snapshot<'a>) -> Plan<'a> {
    let mut owners = BTreeMap::new();
    for (&tenant, spec) in &snapshot.tenants {
        owners.extend(spec.namespaces.iter().flatten().map(|namespace| (namespace.as_str(), tenant)));
    }
    let mut cluster = Cluster {
        rooms: Rooms::new(&snapshot.nodes, snapshot.pools, snapshot.catalogue),
        accounts: Accounts::new(&snapshot.tenants),
        shared_claims: BTreeSet::new(),
    };
    let mut lines: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
    for &pod in &snapshot.pods {
        let tenant = owners.get(pod.namespace.as_str()).copied();
        match &pod.state {
            State::Bound(node) => cluster.count(pod, tenant, Some(node)),
            State::Released(pin) => {
                let node = pin.as_ref().and_then(|pin| cluster.rooms.pinned(pin));
                cluster.count(pod, tenant, node);
            }
            // Without a tenant there is no budget, and the pod stays where it is.
            State::Waiting(_) | State::Blocked(_) => {
                tenant.into_iter().for_each(|tenant| lines.entry(tenant).or_default().push(pod));
            }
        }
    }

    let mut turns = BinaryHeap::new();
    for (&tenant, line) in &mut lines {
        line.sort_by_key(|pod| {
            Reverse((pod.class.is_none(), pod.class, Reverse(pod.priority), &pod.created, &pod.namespace, &pod.name))
        });
        turns.extend(line.last().map(|pod| Reverse((cluster.accounts.turn(tenant), &pod.created, tenant))));
    }
    let mut plan = Plan::default();
    while let Some(Reverse((.., tenant))) = turns.pop() {
        let Some(line) = lines.get_mut(tenant) else { continue };
        let Some(pod) = line.pop() else { continue };
        let waiting = plan.waiting.entry(tenant).or_default();
        // Room only shrinks during a pass, so the twin of a pod that must wait need not be tried.
        let decision = match waiting.last() {
            Some((last, wait)) if is_twin(last, pod) => Err(wait.clone()),
            _ => cluster.admit(pod, tenant, snapshot.tenants[tenant]),
        };
        match decision {
            Ok(pin) => plan.releases.push(Release { pod, pin }),
            Err(wait) => waiting.push((pod, wait)),
        }
        turns.extend(line.last().map(|pod| Reverse((cluster.accounts.turn(tenant), &pod.created, tenant))));
    }
    plan.held = cluster.accounts.held();
    plan
}

fn is_twin(a: &Pod, b: &Pod) -> bool {
    (a.class, &a.request, &a.state) == (b.class, &b.request, &b.state) && a.claims.is_empty() && b.claims.is_empty()
}

struct Cluster<'a> {
    rooms: Rooms<'a>,
    accounts: Accounts<'a>,
    /// The DRA claims that some pod has been charged for, by namespace and name.
    shared_claims: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Cluster<'a> {
    fn count(&mut self, pod: &'a Pod, tenant: Option<&str>, node: Option<&str>) {
        let mut grant = self.rooms.occupy(pod, node);
        grant.gpus += self.claimed(pod);
        let shared = pod.claims.keys().filter(|name| !name.is_empty());
        self.shared_claims.extend(shared.map(|name| (pod.namespace.as_str(), name.as_str())));
        if let Some(tenant) = tenant {
            self.accounts.charge(tenant, pod, grant);
        }
    }

    fn claimed(&self, pod: &Pod) -> Gpus {
        let new = pod.claims.iter().filter(|(name, _)| !self.shared_claims.contains(&(&pod.namespace, name)));
        new.map(|(_, gpus)| Inventory::default().value_of(gpus, self.rooms.catalogue)).sum()
    }

    fn admit(&mut self, pod: &'a Pod, tenant: &str, spec: &TenantSpec) -> Result<Option<Pin>, Wait> {
        if let State::Blocked(gate) = &pod.state {
            return Err(Wait::OtherGate(gate.clone()));
        }
        self.accounts.check_compute(tenant, pod)?;
        let placed = pod.gpu_resources(self.rooms.catalogue).next().is_some() && spec.rules.enforces(Wall::Gpus);
        let claimed = self.claimed(pod);
        let node = match (&pod.state, pod.class) {
            (State::Waiting(constraints), Some(class)) if placed => {
                Some(self.rooms.choose(pod, constraints, class, (tenant, claimed), &self.accounts)?)
            }
            // Only the scheduler knows which node has the devices for a claim.
            _ if claimed > Gpus::ZERO => {
                self.accounts.check_gpus(tenant, Grant { gpus: claimed, pool: names::DEFAULT_POOL, node: "" })?;
                None
            }
            _ => None,
        };
        self.count(pod, Some(tenant), node);
        let by_name = matches!(&pod.state, State::Waiting(its) if its.selector_is_owned && its.terms.is_none());
        Ok(node.map(|node| if by_name { Pin::Name(node.into()) } else { self.rooms.pin(node) }))
    }
}

//! Which node a pod goes to, and how it is tied there.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sublet_api::{Pools, WorkloadClass, names};
use sublet_gpu::{Catalogue, Gpus, Inventory, Sharing, resource};
use sublet_workload::Resources;

use crate::budget::{Accounts, Grant, amount};
use crate::{Constraints, Node, Pod, Wait, constraints};

/// Ties a pod to one node, for good. It reserves nothing: the stock scheduler still binds the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pin {
    /// A nodeSelector, which leaves the pod's file fit to be applied again.
    Hostname(String),
    /// Node affinity on the node's name, where the hostname label or the nodeSelector cannot serve.
    Name(String),
}

impl Pin {
    pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

    /// What to merge into the spec of a gated pod with these constraints.
    pub fn spec_patch(&self, constraints: &Constraints) -> Value {
        let name = match self {
            Self::Hostname(hostname) => return json!({"nodeSelector": {Self::HOSTNAME: hostname}}),
            Self::Name(name) => name,
        };
        let field = json!({"key": "metadata.name", "operator": "In", "values": [name]});
        // A gated pod's terms may only be appended to, and an empty one must stay empty.
        let pinned = |term| {
            let mut pinned = json!(term);
            if !constraints::is_empty(term) {
                let fields = sublet_workload::items(&pinned["matchFields"]).iter().chain([&field]);
                pinned["matchFields"] = fields.cloned().collect();
            }
            pinned
        };
        let terms: Value = match &constraints.terms {
            Some(terms) => terms.iter().map(pinned).collect(),
            None => json!([{"matchFields": [field]}]),
        };
        let required = json!({"nodeSelectorTerms": terms});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
    }
}

struct Room<'a> {
    node: &'a Node,
    pool: &'a str,
    free: Resources,
}

/// The GPU nodes, with what is left on each.
pub(crate) struct Rooms<'a> {
    by_name: BTreeMap<&'a str, Room<'a>>,
    /// The names of all nodes, GPU or not, that carry each hostname label.
    by_hostname: BTreeMap<&'a str, Vec<&'a str>>,
    pools: &'a Pools,
    pub(crate) catalogue: &'a Catalogue,
}

impl<'a> Rooms<'a> {
    pub(crate) fn new(nodes: &[&'a Node], pools: &'a Pools, catalogue: &'a Catalogue) -> Self {
        let mut rooms = Self { by_name: BTreeMap::new(), by_hostname: BTreeMap::new(), pools, catalogue };
        for &node in nodes {
            if let Some(hostname) = node.labels.get(Pin::HOSTNAME) {
                rooms.by_hostname.entry(hostname).or_default().push(&node.name);
            }
            if !node.inventory.is_empty() {
                let room = Room { node, pool: pools.of_node(&node.labels), free: node.allocatable.clone() };
                rooms.by_name.insert(&node.name, room);
            }
        }
        rooms
    }

    pub(crate) fn pinned(&self, pin: &'a Pin) -> Option<&'a str> {
        match pin {
            Pin::Name(name) => Some(name),
            Pin::Hostname(hostname) => self.by_hostname.get(hostname.as_str())?.first().copied(),
        }
    }

    pub(crate) fn pin(&self, node: &str) -> Pin {
        let hostname = self.by_name.get(node).and_then(|room| room.node.labels.get(Pin::HOSTNAME));
        let is_unique = |hostname: &&String| self.by_hostname.get(hostname.as_str()).is_some_and(|n| n.len() == 1);
        hostname.filter(is_unique).cloned().map_or_else(|| Pin::Name(node.into()), Pin::Hostname)
    }

    /// Takes a pod's request from its node, if it has one that we know, and says what to charge.
    pub(crate) fn occupy(&mut self, pod: &Pod, node: Option<&str>) -> Grant<'a> {
        let Some(room) = node.and_then(|node| self.by_name.get_mut(node)) else {
            let gpus = Inventory::default().value_of(&pod.request, self.catalogue);
            return Grant { gpus, pool: names::DEFAULT_POOL, node: "" };
        };
        for (name, free) in &mut room.free {
            *free = free.saturating_sub(amount(&pod.request, name));
        }
        room.grant(pod, self.catalogue)
    }

    /// Within the guarantee if it can be; then the smallest device that the pod asked for by memory;
    /// then the tightest fit, to keep whole nodes free. `claimed` is what its DRA claims add.
    pub(crate) fn choose(
        &self,
        pod: &Pod,
        constraints: &Constraints,
        class: WorkloadClass,
        (tenant, claimed): (&str, Gpus),
        accounts: &Accounts,
    ) -> Result<&'a str, Wait> {
        let fits = |room: &Resources| pod.request.iter().all(|(name, asked)| *asked <= amount(room, name));
        let gpus: Vec<_> = pod.gpu_resources(self.catalogue).collect();
        let usable = self.by_name.values().filter(|room| {
            room.node.schedulable
                && fits(&room.node.allocatable)
                && room.offers_what_is_meant(pod, &gpus, constraints, class)
                && self.pools.is_open_to(room.pool, accounts.lineage(tenant))
                && self.pools.runs(room.pool, class)
                && constraints.allow(room.node)
        });
        let (mut best, mut why) = (None, Wait::NoNode);
        for room in usable {
            let mut grant = room.grant(pod, self.catalogue);
            grant.gpus += claimed;
            match accounts.check_gpus(tenant, grant) {
                // A node that is only full says more than one that the budget closes.
                Err(wait) if why != Wait::NoRoom => why = wait,
                Err(_) => {}
                Ok(()) if fits(&room.free) => {
                    let left: u64 = gpus.iter().map(|name| amount(&room.free, name).units()).sum();
                    let size = constraints.needs.memory().and_then(|_| room.node.inventory.get(gpus.first()?)?.memory);
                    let rank = (!accounts.guarantees(tenant, grant), size, left, grant.node);
                    best = Some(best.map_or(rank, |best| rank.min(best)));
                }
                Ok(()) => why = Wait::NoRoom,
            }
        }
        best.map(|(.., node)| node).ok_or(why)
    }
}

impl<'a> Room<'a> {
    fn grant(&self, pod: &Pod, catalogue: &Catalogue) -> Grant<'a> {
        Grant { gpus: self.node.inventory.value_of(&pod.request, catalogue), pool: self.pool, node: &self.node.name }
    }

    /// One resource name stands for different devices on different nodes.
    fn offers_what_is_meant(&self, pod: &Pod, gpus: &[&str], constraints: &Constraints, class: WorkloadClass) -> bool {
        gpus.iter().all(|&name| {
            let chosen = constraints.sharing.filter(|_| gpus.len() == 1);
            let meant = chosen.or((name == resource::GPU).then_some(Sharing::Whole));
            self.node.inventory.get(name).is_some_and(|device| {
                meant.is_none_or(|meant| device.sharing == meant)
                    && class.may_use(device.sharing)
                    && constraints.needs.are_met_by(device, amount(&pod.request, name).units())
            })
        })
    }
}

//! A small cluster, and the work that comes to it. Each list is referred to by position.

use serde::{Deserialize, Serialize};

/// GPUs are counted in sevenths of a card, since that is the smallest slice.
pub(crate) const CARD: u32 = 7;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    /// The first is the default pool.
    pub(crate) pools: Vec<Pool>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) tenants: Vec<Tenant>,
    pub(crate) workloads: Vec<Workload>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reservations: Vec<Reservation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) windows: Vec<Window>,
}

/// It is asked for at the second `made`, and may be refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reservation {
    pub(crate) tenant: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pool: usize,
    pub(crate) cards: u32,
    /// Each of these tenants gives so many of the cards.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) from: Vec<(usize, u32)>,
    pub(crate) made: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

/// A maintenance window. Nobody knows of it before the second `made`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) nodes: Vec<usize>,
    pub(crate) made: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pool {
    pub(crate) devices: Devices,
    /// Only this tenant and its children may use it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) dedicated_to: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Devices {
    #[default]
    Cards,
    Slices,
    /// DRA hands these cards out, each by its name.
    Named,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) pool: usize,
    pub(crate) cards: u32,
    /// There are two models.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_newer_model: bool,
    pub(crate) cpus: u32,
    pub(crate) gibibytes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tenant {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parent: Option<usize>,
    /// It has this many cards in each pool, beside those of its children.
    pub(crate) guaranteed: Vec<u32>,
    /// Only a tenant without children has one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) limit: Option<u32>,
    /// This and the budget count its children's work too.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max_per_user: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub(crate) gpu_minutes: u32,
    /// Once those are spent, new work waits. Otherwise it borrows.
    pub(crate) waits: bool,
}

/// The highest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Class {
    RealTime,
    #[default]
    Training,
    BatchInference,
    Interactive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Owner {
    /// Nobody makes the pod again.
    None,
    #[default]
    Job,
    Service,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    pub(crate) tenant: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) class: Class,
    /// Person 0 stands for work with no known submitter.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) person: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) owner: Owner,
    /// All stages run together. The pods of each are made once those before it run.
    pub(crate) stages: Vec<Stage>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) devices: Devices,
    /// It asks for named cards through a claim template, and not by a plain request.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_a_template: bool,
    /// Its node selector names this pool.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pool: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) refuses_to_borrow: bool,
    /// Here and below, times are in seconds.
    pub(crate) arrives: u32,
    /// It ends once all its pods have run together for this long. Without it, it runs for ever.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) runs_for: Option<u32>,
    /// The kubelet ends each of its pods after this long, and with that the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) time_limit: Option<u32>,
    /// Its first pod fails once, after so much of that time.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) fails_after: Option<u32>,
    /// Its owner takes this long to make a pod again, or to make the next stage.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) delay: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub(crate) pods: u32,
    /// Each pod asks for this many cards or slices, and for the CPUs and the memory below.
    pub(crate) devices: u32,
    pub(crate) cpus: u32,
    pub(crate) gibibytes: u32,
}

/// Sevenths of a card, CPUs and GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount(pub(crate) [u32; 3]);

impl Amount {
    pub(crate) fn gpus(self) -> u32 {
        self.0[0]
    }

    fn holds(self, each: Self) -> u32 {
        (0..3).filter_map(|part| self.0[part].checked_div(each.0[part])).min().unwrap_or(0)
    }

    /// Returns `None` if there is too little of anything.
    pub(crate) fn less(self, other: Self) -> Option<Self> {
        let [a, b] = [self.0, other.0];
        Some(Self([a[0].checked_sub(b[0])?, a[1].checked_sub(b[1])?, a[2].checked_sub(b[2])?]))
    }
}

impl Node {
    pub(crate) fn size(&self) -> Amount {
        Amount([self.cards * CARD, self.cpus, self.gibibytes])
    }
}

impl Workload {
    pub(crate) fn request(&self, stage: usize) -> Amount {
        let Stage { devices, cpus, gibibytes, .. } = self.stages[stage];
        Amount([if self.devices == Devices::Slices { devices } else { devices * CARD }, cpus, gibibytes])
    }

    /// The stage of each of its pods.
    pub(crate) fn pod_stages(&self) -> impl Iterator<Item = usize> {
        self.stages.iter().enumerate().flat_map(|(number, stage)| std::iter::repeat_n(number, stage.pods as usize))
    }

    pub(crate) fn gpus(&self) -> u32 {
        self.pod_stages().map(|stage| self.request(stage).gpus()).sum()
    }

    /// A pod without GPUs has no class, and goes to the scheduler at once.
    pub(crate) fn is_queued(&self) -> bool {
        self.gpus() > 0
    }

    pub(crate) fn may_borrow(&self) -> bool {
        !self.refuses_to_borrow && self.class != Class::RealTime
    }
}

impl Reservation {
    pub(crate) fn is_active_at(&self, time: u32) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// The cards that its lenders give together.
    pub(crate) fn lent(&self) -> u32 {
        self.from.iter().map(|(_, cards)| cards).sum()
    }
}

impl Scenario {
    /// Whether it has no dates, time limits, people or budgets.
    pub fn is_timeless(&self) -> bool {
        self.reservations.is_empty()
            && self.windows.is_empty()
            && self.tenants.iter().all(|tenant| tenant.max_per_user.is_none() && tenant.budget.is_none())
            && self.workloads.iter().all(|workload| workload.time_limit.is_none() && workload.person == 0)
    }

    /// A tenant and its parent.
    pub(crate) fn lineage(&self, tenant: usize) -> impl Iterator<Item = usize> {
        [tenant].into_iter().chain(self.tenants[tenant].parent)
    }

    pub(crate) fn is_under(&self, tenant: usize, head: usize) -> bool {
        self.lineage(tenant).any(|above| above == head)
    }

    /// Whether a workload's person stays within every cap, beside the GPUs that each of the others counts with.
    pub(crate) fn is_within_caps(&self, workload: &Workload, others: &[(&Workload, u32)]) -> bool {
        self.lineage(workload.tenant).all(|head| {
            let own = others.iter().filter(|(it, _)| it.person == workload.person && self.is_under(it.tenant, head));
            let gpus = workload.gpus() + own.map(|(_, gpus)| gpus).sum::<u32>();
            self.tenants[head].max_per_user.is_none_or(|cap| gpus <= cap * CARD)
        })
    }

    /// The cards of a pool that are in no tenant's own guarantee.
    pub(crate) fn unpromised(&self, pool: usize) -> Option<u32> {
        let cards: u32 = self.nodes.iter().filter(|node| node.pool == pool).map(|node| node.cards).sum();
        cards.checked_sub(self.tenants.iter().map(|tenant| tenant.guaranteed[pool]).sum())
    }

    pub(crate) fn is_open_to(&self, pool: usize, tenant: usize) -> bool {
        self.pools[pool].dedicated_to.is_none_or(|owner| owner == tenant || self.tenants[tenant].parent == Some(owner))
    }

    pub(crate) fn may_use(&self, workload: &Workload, pool: usize) -> bool {
        workload.pool.is_none_or(|selected| selected == pool)
            && (!workload.is_queued()
                || self.pools[pool].devices == workload.devices && self.is_open_to(pool, workload.tenant))
    }

    /// Whether an admin could have written it, and admission would have let its work in.
    pub(crate) fn is_valid(&self) -> bool {
        (0..self.pools.len()).all(|pool| self.unpromised(pool).is_some())
            && self.workloads.iter().all(|workload| self.admits(workload))
            && self.reservations.iter().all(|it| it.cards >= it.lent().max(1) && it.made.max(it.start) < it.end)
            && self.windows.iter().all(|it| !it.nodes.is_empty() && it.start < it.end)
    }

    pub(crate) fn admits(&self, workload: &Workload) -> bool {
        // A stage's pods are alike, and so get one model of card.
        let has_its_nodes = |stage: usize| {
            let places_on = |is_newer_model: bool| {
                let usable = |node: &&Node| node.is_newer_model == is_newer_model && self.may_use(workload, node.pool);
                self.nodes.iter().filter(usable).map(|node| node.size().holds(workload.request(stage))).sum::<u32>()
            };
            places_on(false).max(places_on(true)) >= workload.stages[stage].pods
        };
        self.tenants[workload.tenant].limit.is_none_or(|limit| workload.gpus() <= limit * CARD)
            && self.is_within_caps(workload, &[])
            // Kubernetes refuses a deadline on the pods of a ReplicaSet.
            && (workload.time_limit.is_none() || workload.owner != Owner::Service)
            && (0..workload.stages.len()).all(has_its_nodes)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

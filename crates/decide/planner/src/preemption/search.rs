//! Finds the cheapest victims whose end makes a workload fit, by really taking them out and placing it.
//!
//! For each pod it searches the subsets of the candidates on the most promising nodes. A gang is placed pod by pod.
//! At the end, each victim that turns out to be needless is put back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;
use sublet_api::WaitReason;
use sublet_cluster::state::{AffinityGroup, Allocation, ClusterState, PlacementRequest, QuotaMode, Rejection, Trial};
use sublet_cluster::{DemandId, NodeId, PodId, PoolId};
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use super::allowances::Spent;
use super::candidates::{CandidateId, Candidates};
use super::cost::Cost;
use crate::placement::{self, Scope};
use crate::workloads::{AdmittedId, Pending};

/// These bound one search. Within them it is exact for one pod.
const MAX_NODES: usize = 16;
const MAX_STEPS: usize = 512;
const MAX_DOMAINS: usize = 16;

pub(crate) struct Found<C> {
    pub(crate) allocations: Vec<(PodId, Allocation)>,
    pub(crate) victims: Vec<AdmittedId>,
    pub(crate) cost: C,
}

/// The `nominated` allocations are kept if they can be. It leaves the state as it was.
pub(crate) fn find_victims<C: Cost>(
    state: &mut ClusterState,
    workload: &Pending,
    pools: &[PoolId],
    mode: QuotaMode,
    candidates: &Candidates<C>,
    nominated: Option<&[(PodId, Allocation)]>,
) -> Option<Found<C>> {
    if let Some(found) = nominated.and_then(|seats| victims_on(state, workload, mode, candidates, seats)) {
        return Some(found);
    }
    // The domains that would have most to offer come first, and among them those that have most already.
    let mut domains = placement::topology_domains(state, workload, pools);
    domains.sort_by_cached_key(|(idle, domain)| Reverse((*idle + candidates.gpus_in(domain), *idle)));
    let mut scopes: Vec<_> = domains.into_iter().take(MAX_DOMAINS).map(|(_, scope)| scope).collect();
    if workload.topology(state).is_none_or(|(_, is_required)| !is_required) {
        scopes.push(Scope::of_pools(pools));
    }
    let one_model_each =
        |scope: Scope| Some(scope.for_each_model(state, workload)).filter(|it| !it.is_empty()).unwrap_or(vec![scope]);
    let scopes: Vec<_> = scopes.into_iter().flat_map(one_model_each).collect();
    let other_orders = placement::other_orders(state, &workload.pods);
    [&workload.pods[..]].into_iter().chain(other_orders.iter().map(Vec::as_slice)).find_map(|pods| {
        let in_each = scopes.iter().filter_map(|scope| search(state, workload, mode, candidates, pods, scope));
        in_each.min_by_key(|found| found.cost)
    })
}

/// The first pods take the cheapest victims. If a later one needs a gang gone, that may free room for them too.
fn search<C: Cost>(
    state: &mut ClusterState,
    workload: &Pending,
    mode: QuotaMode,
    candidates: &Candidates<C>,
    pods: &[PodId],
    scope: &Scope,
) -> Option<Found<C>> {
    let found = Search::new(state, workload, mode, candidates).run(pods, scope)?;
    if pods.len() == 1 || found.victims.len() <= 1 {
        return Some(found);
    }
    let victims = BTreeSet::from_iter(&found.victims);
    let gangs =
        candidates.all.iter_enumerated().filter(|(_, it)| it.workload.pods.len() > 1 && victims.contains(&it.id));
    let Some((largest, _)) = gangs.max_by_key(|(_, it)| it.workload.gpus) else { return Some(found) };
    let mut again = Search::new(state, workload, mode, candidates);
    again.choose_victim(largest);
    again.run(pods, scope).filter(|other| other.cost < found.cost).or(Some(found))
}

/// The victims that a workload needs for the nodes of these allocations, and no others.
pub(super) fn victims_on<C: Cost>(
    state: &mut ClusterState,
    workload: &Pending,
    mode: QuotaMode,
    candidates: &Candidates<C>,
    seats: &[(PodId, Allocation)],
) -> Option<Found<C>> {
    Search::new(state, workload, mode, candidates).keep(seats)
}

struct Search<'p, C> {
    state: Trial<'p>,
    workload: &'p Pending,
    mode: QuotaMode,
    candidates: &'p Candidates<'p, C>,
    taken: BTreeSet<CandidateId>,
    /// The victims that are chosen for good have taken this from the allowances.
    spent: Spent,
    /// These pods are out. Each has its allocation, and the number of taken candidates that it is in.
    removed: BTreeMap<PodId, (Option<Allocation>, u32)>,
    estimates: Estimates<C>,
}

/// What it would cost to make room on each node. It is kept from one pod of a gang to the next.
#[derive(Default)]
struct Estimates<C> {
    /// The estimates are for a pod with this demand.
    demand: Option<DemandId>,
    by_node: TiVec<NodeId, Option<C>>,
    cheapest_first: BTreeSet<(C, NodeId)>,
    /// These nodes have changed since.
    outdated: Vec<NodeId>,
}

/// The cheapest way found so far to make room for one pod.
struct Best<C> {
    cost: C,
    node: NodeId,
    victims: Vec<CandidateId>,
}

/// The search of the subsets of one node's candidates.
struct Subsets<'b, C> {
    pod: PodId,
    scope: &'b Scope,
    node: NodeId,
    /// The node costs this much whoever goes, for the blocks that the pod would tie.
    base: C,
    /// These candidates are out for good on the present branch.
    victims: Vec<CandidateId>,
    steps_left: usize,
    best: &'b mut Option<Best<C>>,
}

impl<'p, C: Cost> Search<'p, C> {
    fn new(
        state: &'p mut ClusterState,
        workload: &'p Pending,
        mode: QuotaMode,
        candidates: &'p Candidates<'p, C>,
    ) -> Self {
        let (taken, removed) = (BTreeSet::new(), BTreeMap::new());
        Self {
            state: Trial::begin(state),
            workload,
            mode,
            candidates,
            taken,
            spent: Spent::default(),
            removed,
            estimates: Estimates::default(),
        }
    }

    fn run(mut self, pods: &[PodId], scope: &Scope) -> Option<Found<C>> {
        let mut order = Vec::new();
        for group in placement::groups(&self.state, self.workload) {
            self.place_group(&group, scope)?;
            order.extend(group.pods);
        }
        for &pod in pods {
            if self.state.allocation(pod).is_none() {
                self.place(pod, scope)?;
                order.push(pod);
            }
        }
        let allocations = self.state.forget_all(&order);
        self.finish(&allocations)
    }

    /// It takes the domain with the most idle GPUs in which it can be given room.
    fn place_group(&mut self, group: &AffinityGroup, scope: &Scope) -> Option<()> {
        let (need, mut domains) =
            (placement::least_need(&self.state, &group.pods, &scope.pools), scope.split_by(&self.state, &group.label));
        domains.retain(|(idle, domain)| *idle + self.candidates.gpus_in(domain) >= need);
        domains.sort_by_key(|(idle, _)| Reverse(*idle));
        for (_, domain) in domains.iter().take(MAX_DOMAINS) {
            let (taken, spent) = (self.taken.clone(), self.spent.clone());
            self.estimates = Estimates::default();
            let is_placed = group.pods.iter().all(|&pod| self.place(pod, domain).is_some());
            self.estimates = Estimates::default();
            if is_placed {
                return Some(());
            }
            self.state.forget_all(&group.pods);
            for candidate in &self.taken - &taken {
                self.put_back(candidate);
            }
            self.spent = spent;
        }
        None
    }

    fn keep(mut self, allocations: &[(PodId, Allocation)]) -> Option<Found<C>> {
        for (pod, allocation) in allocations {
            let demand = self.state.demand(*pod);
            if !allocation.node.map_or(!demand.uses_gpus(), |node| self.state.nodes.suits(demand, node)) {
                return None;
            }
        }
        for candidate in self.candidates.all.keys() {
            self.take(candidate);
        }
        self.allocate_anew(allocations)?;
        self.finish(allocations)
    }

    fn finish(mut self, allocations: &[(PodId, Allocation)]) -> Option<Found<C>> {
        self.spare_the_needless(allocations);
        let victims = self.taken.iter().map(|&candidate| self.candidates.all[candidate].id).collect();
        let cost = self.candidates.cost_of(&Spent::default(), self.taken.iter());
        Some(Found { allocations: self.allocate_anew(allocations)?, victims, cost }).filter(|_| !cost.is_forbidden())
    }

    /// Puts back each victim that the allocations can do without. The dearest is tried first.
    fn spare_the_needless(&mut self, allocations: &[(PodId, Allocation)]) {
        // What is leaving anyway costs nothing, and need not be tried.
        let mut costly: Vec<_> = self.taken.iter().rev().copied().collect();
        costly.retain(|&candidate| self.candidates.all[candidate].cost > C::default());
        let mut by_node: BTreeMap<NodeId, Vec<(PodId, Allocation)>> = BTreeMap::new();
        for (pod, allocation) in allocations {
            if let Some(node) = allocation.node {
                by_node.entry(node).or_default().push((*pod, allocation.clone()));
            }
        }
        // Room on the nodes nearly always decides. Then one look at the whole gang serves for all victims.
        let spared = self.spare(&costly, |search, candidate| search.fit_beside(candidate, &by_node));
        if spared.is_empty() || self.allocate_anew(allocations).is_some() {
            return;
        }
        for candidate in spared {
            self.take(candidate);
        }
        self.spare(&costly, |search, candidate| {
            search.fit_beside(candidate, &by_node) && search.allocate_anew(allocations).is_some()
        });
    }

    /// Puts back each of these for which `may_stay` then holds, and returns those.
    fn spare(&mut self, taken: &[CandidateId], may_stay: impl Fn(&mut Self, CandidateId) -> bool) -> Vec<CandidateId> {
        let mut spared = Vec::new();
        for &candidate in taken {
            self.put_back(candidate);
            if may_stay(self, candidate) {
                spared.push(candidate);
            } else {
                self.take(candidate);
            }
        }
        spared
    }

    /// Whether the nodes of a candidate that stays have room for the new allocations on them.
    fn fit_beside(&mut self, candidate: CandidateId, by_node: &BTreeMap<NodeId, Vec<(PodId, Allocation)>>) -> bool {
        for node in self.nodes_of(candidate) {
            let mut trial = Trial::begin(&mut self.state);
            for (pod, allocation) in by_node.get(&node).into_iter().flatten() {
                if !trial.nodes.fits(trial.demand(*pod), node) {
                    return false;
                }
                let devices = trial.allocation_on(*pod, Some(node)).devices;
                trial.assume(*pod, Allocation { devices, ..allocation.clone() });
            }
        }
        true
    }

    /// The allocations that the pods would get on the same nodes now, if they may all have those.
    fn allocate_anew(&mut self, allocations: &[(PodId, Allocation)]) -> Option<Vec<(PodId, Allocation)>> {
        let (mut trial, mut present) = (Trial::begin(&mut self.state), Vec::new());
        for &(pod, Allocation { node, .. }) in allocations {
            let allocation = placement::request(&trial, self.workload, pod, self.mode).allocate(&trial, node).ok()?;
            trial.assume(pod, allocation.clone());
            present.push((pod, allocation));
        }
        Some(present)
    }

    /// This is for a candidate that is not taken.
    fn nodes_of(&self, candidate: CandidateId) -> BTreeSet<NodeId> {
        let pods = self.candidates.all[candidate].workload.pods_to_go();
        self.state.allocations(pods).flat_map(Allocation::nodes).collect()
    }

    fn choose_victim(&mut self, candidate: CandidateId) {
        self.estimates.outdated.extend(self.nodes_of(candidate));
        self.candidates.allowances.spend(&mut self.spent, self.candidates.all[candidate].id);
        self.take(candidate);
    }

    fn request(&self, pod: PodId, scope: &Scope) -> PlacementRequest {
        scope.request(&self.state, self.workload, pod, self.mode)
    }

    /// Returns `None` if no choice of victims makes room for the pod.
    fn place(&mut self, pod: PodId, scope: &Scope) -> Option<()> {
        while let Some(rejection) = self.budget_rejection(pod, scope) {
            let candidate = self.candidates.all.keys().find(|&candidate| self.would_ease(candidate, &rejection))?;
            self.choose_victim(candidate);
        }
        let request = self.request(pod, scope);
        let allocation =
            match placement::find_allocation(&mut self.state, self.workload, &request, scope, &[], |_| false) {
                Ok(allocation) => allocation,
                Err(_) => {
                    let Best { node, victims, .. } = self.cheapest_node(pod, scope)?;
                    for candidate in victims {
                        self.choose_victim(candidate);
                    }
                    self.request(pod, scope).allocate(&self.state, Some(node)).ok()?
                }
            };
        self.estimates.outdated.extend(allocation.node);
        self.state.assume(pod, allocation);
        Some(())
    }

    /// The first pool's rejection, if no pool's budgets allow the pod.
    fn budget_rejection(&self, pod: PodId, scope: &Scope) -> Option<Rejection> {
        let (request, mut first) = (self.request(pod, scope), None);
        for &pool in &scope.pools {
            match placement::check_budgets(&self.state, self.workload, &request, pool) {
                Some(Ok(_)) => return None,
                Some(Err(rejection)) if first.is_none() => first = Some(rejection),
                _ => {}
            }
        }
        first
    }

    fn would_ease(&self, candidate: CandidateId, rejection: &Rejection) -> bool {
        let victim = self.candidates.all[candidate].workload;
        let is_in_pool = |it: &Allocation| rejection.pool.is_none_or(|pool| it.pool == pool && it.has_gpus());
        // A person's work under one tenant is not evicted for the same person's under another.
        let is_the_persons_own = victim.account == Some(self.workload.account)
            && self.state.summary(victim.pods[0]).person == self.workload.person(&self.state);
        !self.taken.contains(&candidate)
            && (is_the_persons_own || !matches!(rejection.reason, WaitReason::UserCap { .. }))
            && victim.account.is_some_and(|account| self.state.accounts.is_under(account, rejection.account))
            && self.state.allocations(victim.pods_to_go()).any(is_in_pool)
    }

    /// The cost of the cheapest candidate on a node that is enough alone, or of the cheapest few that are together.
    fn estimate(&self, request: &PlacementRequest, node: NodeId, scope: &Scope) -> Option<C> {
        if self.candidates.by_node[node].is_empty() || !scope.has(&self.state, node) {
            return None;
        }
        let (demand, nodes) = (self.state.demand(request.pod), &self.state.nodes);
        let missing = nodes.value_on(demand, node).saturating_sub(nodes[node].idle);
        let (mut alone, mut together, mut sum) = (None, SmallVec::<[_; 8]>::new(), Gpus::ZERO);
        for &(candidate, gpus) in self.candidates.by_node[node].iter().filter(|(it, _)| !self.taken.contains(it)) {
            if sum < missing {
                together.push(candidate);
                sum += gpus;
            }
            if gpus >= missing {
                alone = Some(self.cost_of([candidate].iter()));
                break;
            }
        }
        let together = (!together.is_empty() && sum >= missing).then(|| self.cost_of(together.iter()));
        let least = alone.into_iter().chain(together).min().filter(|_| nodes.suits(demand, node))?;
        let may_change = self.candidates.has_guaranteed_work && request.is_of_its_model(&self.state, node);
        Some(least + C::of_tying(request.cards_to_tie(&self.state, node).or(may_change.then_some(0))?))
    }

    fn cost_of<'c>(&self, candidates: impl Iterator<Item = &'c CandidateId> + Clone) -> C {
        self.candidates.cost_of(&self.spent, candidates)
    }

    fn update_estimates(&mut self, pod: PodId, scope: &Scope) {
        let (demand, request) = (Some(self.state.demand_id(pod)), self.request(pod, scope));
        if self.estimates.demand != demand {
            let by_node: TiVec<_, _> =
                self.state.nodes.ids().map(|node| self.estimate(&request, node, scope)).collect();
            let cheapest_first = by_node.iter_enumerated().filter_map(|(node, cost)| Some(((*cost)?, node))).collect();
            self.estimates = Estimates { demand, by_node, cheapest_first, outdated: Vec::new() };
        }
        for node in std::mem::take(&mut self.estimates.outdated) {
            if let Some(former) = self.estimates.by_node[node].take() {
                self.estimates.cheapest_first.remove(&(former, node));
            }
            if let Some(estimate) = self.estimate(&request, node, scope) {
                self.estimates.by_node[node] = Some(estimate);
                self.estimates.cheapest_first.insert((estimate, node));
            }
        }
    }

    fn cheapest_node(&mut self, pod: PodId, scope: &Scope) -> Option<Best<C>> {
        self.update_estimates(pod, scope);
        let promising = std::mem::take(&mut self.estimates.cheapest_first);
        let (mut best, mut searched) = (None, 0);
        for &(_, node) in &promising {
            let mut here: Vec<_> = self.candidates.by_node[node].iter().rev().map(|(it, _)| *it).collect();
            here.retain(|candidate| !self.taken.contains(candidate));
            let base = C::of_tying(self.request(pod, scope).cards_to_tie(&self.state, node).unwrap_or(0));
            for &candidate in &here {
                self.take(candidate);
            }
            if self.request(pod, scope).allocate(&self.state, Some(node)).is_ok() {
                let (victims, steps_left) = (Vec::new(), MAX_STEPS.max(here.len()));
                self.try_subsets(&mut Subsets { pod, scope, node, base, victims, steps_left, best: &mut best }, &here);
                searched += 1;
            }
            for &candidate in &here {
                self.put_back(candidate);
            }
            if searched == MAX_NODES {
                break;
            }
        }
        self.estimates.cheapest_first = promising;
        best
    }

    /// The pod fits while all of `undecided` and the victims are out. This tries each of `undecided` in and out, with
    /// the dearest first.
    fn try_subsets(&mut self, subsets: &mut Subsets<C>, undecided: &[CandidateId]) {
        let cost = subsets.base + self.cost_of(subsets.victims.iter());
        if subsets.best.as_ref().is_some_and(|best| best.cost <= cost) {
            return;
        }
        let Some((&candidate, rest)) = undecided.split_first().filter(|_| subsets.steps_left > 0) else {
            let cost = subsets.base + self.cost_of(subsets.victims.iter().chain(undecided));
            if subsets.best.as_ref().is_none_or(|best| cost < best.cost) {
                *subsets.best =
                    Some(Best { cost, node: subsets.node, victims: [&subsets.victims, undecided].concat() });
            }
            return;
        };
        subsets.steps_left -= 1;
        self.put_back(candidate);
        if self.request(subsets.pod, subsets.scope).allocate(&self.state, Some(subsets.node)).is_ok() {
            self.try_subsets(subsets, rest);
        }
        self.take(candidate);
        subsets.victims.push(candidate);
        self.try_subsets(subsets, rest);
        subsets.victims.pop();
    }

    fn take(&mut self, candidate: CandidateId) {
        self.taken.insert(candidate);
        for pod in self.candidates.all[candidate].workload.pods_to_go() {
            let (_, users) = self.removed.entry(pod).or_insert_with(|| (self.state.forget(pod), 0));
            *users += 1;
        }
    }

    fn put_back(&mut self, candidate: CandidateId) {
        self.taken.remove(&candidate);
        for pod in self.candidates.all[candidate].workload.pods_to_go() {
            let Some((allocation, users)) = self.removed.remove(&pod) else { continue };
            if users > 1 {
                self.removed.insert(pod, (allocation, users - 1));
            } else if let Some(allocation) = allocation {
                self.state.assume(pod, allocation);
            }
        }
    }
}

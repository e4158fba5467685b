//! Gives each waiting workload its turn to ask for nodes. What one asks for counts against the budgets of the next.

use hashbrown::HashMap;
use sublet_api::WaitReason;
use sublet_cluster::state::{ClusterState, QuotaMode, Reach, Trial};
use sublet_gpu::Gpus;

use super::shortfall::{IdleGpus, Shortfall};
use super::targets::{self, Target};
use super::{ElasticPool, PARTS_A_NODE, ScaleUp, digest, parts_for, rotation};
use crate::decisions::Decisions;
use crate::places::Places;
use crate::plan::NodeRequest;
use crate::rollouts;
use crate::timer::Timer;
use crate::workloads::{Pending, PendingId, Workloads};

/// The work beyond these waits until earlier work has its nodes. A larger gang still asks for all that it needs.
const MAX_PLACEHOLDERS: u32 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Buyer {
    Guaranteed,
    Borrower,
}

pub(super) struct Round<'p> {
    pub(super) workloads: &'p Workloads,
    pub(super) places: &'p Places,
    pub(super) decisions: &'p Decisions<'p>,
    pub(super) timer: &'p Timer,
    pub(super) pools: &'p mut [ElasticPool],
    pub(super) idle: &'p mut IdleGpus,
    pub(super) outcome: &'p mut ScaleUp,
}

impl Round<'_> {
    /// Returns the workloads that it has asked nothing for.
    pub(super) fn run(&mut self, state: &mut ClusterState, line: Vec<PendingId>, buyer: Buyer) -> Vec<PendingId> {
        let (snapshot, mut rest, mut refused) = (state.snapshot.clone(), Vec::new(), HashMap::new());
        for id in line {
            let workload = &self.workloads.pending[id];
            // A service's pod may have a right that the like pods of another lack.
            let service = snapshot.pod(workload.pods[0]).owner.as_ref().filter(|_| workload.is_of_a_service);
            let class = workload.equivalence.map(|it| (workload.account, it, service.map(|owner| &owner.uid)));
            let outcome = match class.and_then(|class| refused.get(&class)) {
                Some(reason) => Err(Option::clone(reason)),
                None => self.ask(state, id, buyer),
            };
            if let Err(reason) = outcome {
                refused.extend(class.map(|class| (class, reason.clone())));
                self.outcome.reasons.extend(reason.map(|reason| (id, reason)));
                rest.push(id);
            }
        }
        rest
    }

    /// The error is `None` where no elastic pool is of any use to the workload.
    fn ask(&mut self, state: &mut ClusterState, id: PendingId, buyer: Buyer) -> Result<(), Option<WaitReason>> {
        let (workload, mut refusal) = (&self.workloads.pending[id], None);
        let asked = self.outcome.requests.iter().flat_map(|request| &request.sets).map(|set| set.missing).sum::<u32>();
        if asked >= MAX_PLACEHOLDERS {
            return Err(None);
        }
        for &pool in &self.workloads.queue_of(id).pools {
            let Some(position) = self.pools.iter().position(|it| it.id == pool) else { continue };
            let targets = targets::all(state, workload, &self.pools[position]);
            if targets.is_empty() {
                continue;
            }
            let name = state.nodes.pools[pool].name.clone();
            let Some(mode) = self.mode(state, workload, &self.pools[position], buyer) else {
                continue;
            };
            match self.ask_pool(state, id, position, targets, mode) {
                Ok(()) => return Ok(()),
                Err(WaitReason::Guarantee { .. }) if workload.may_borrow => {
                    refusal = refusal.or(Some(WaitReason::BuysNoNode { pool: name }));
                }
                Err(reason) => refusal = Some(reason),
            }
        }
        Err(refusal)
    }

    /// The right by which a workload would start on new nodes. Returns `None` if it is not such a buyer.
    fn mode(&self, state: &ClusterState, workload: &Pending, pool: &ElasticPool, buyer: Buyer) -> Option<QuotaMode> {
        if buyer == Buyer::Borrower {
            return (pool.growth.borrowers_buy && workload.borrows_now()).then_some(QuotaMode::Borrowing);
        }
        // A gang is guaranteed as a whole or not at all.
        let gang = workload.gang.map(|gang| &self.workloads.admitted[gang]);
        if workload.may_borrow && gang.is_some_and(|gang| gang.gpus > Gpus::ZERO && !gang.is_guaranteed(state)) {
            return None;
        }
        // A rollout would hang if its extra pod got no node.
        let credit = rollouts::credit(state, self.workloads, self.decisions, workload, &[pool.id]);
        Some(QuotaMode::Guaranteed { reach: Reach::Blocks, mixes_classes: false, credit })
    }

    fn ask_pool(
        &mut self,
        state: &mut ClusterState,
        id: PendingId,
        position: usize,
        targets: Vec<Target>,
        mode: QuotaMode,
    ) -> Result<(), WaitReason> {
        let (workload, pool) = (&self.workloads.pending[id], &mut self.pools[position]);
        let mut trial = Trial::begin(state);
        trial.forget_all(&self.places.kept_for(id));
        let target = rotation::choose(&mut trial, self.timer, workload, pool.id, &targets, mode);
        let shortfall = Shortfall::new(&mut trial, workload, pool.id, target, mode)?;
        let name = trial.nodes.pools[pool.id].name.clone();
        let sets = shortfall.placeholders(&trial, workload, target, self.idle);
        let size =
            pool.size + target.sets.iter().zip(&sets).map(|(set, asked)| parts_for(set, asked.missing)).sum::<u64>();
        if let Some(limit) = pool.growth.max_nodes
            && shortfall.missing() > 0
            && size > u64::from(limit) * PARTS_A_NODE
        {
            return Err(WaitReason::MaxNodes { pool: name, limit });
        }
        // The placeholders keep the nodes that have come for a reservation until its start.
        if shortfall.missing() > 0 || matches!(workload.reason(), Some(WaitReason::Reserved { .. })) {
            let nominee = workload.nominee(&trial);
            let asks = Vec::from_iter(sets.iter().map(|set| (&set.terms, &set.request, &set.together)));
            let first = trial.pod(workload.pods[0]);
            let work = format!("{}/{}", first.namespace, first.name);
            let request = NodeRequest { name: format!("for-{}", digest((nominee, format!("{asks:?}")))), work, sets };
            let answer = trial.snapshot.placeholders.answers.get(&request.name).cloned();
            let answer = if request.sets.iter().all(|set| set.missing == 0) {
                "the nodes that have come do not suit it".into()
            } else {
                answer.unwrap_or_else(|| "no autoscaler has answered yet".into())
            };
            let gpus = trial.demand(workload.pods[0]).gpus();
            let each = Vec::from_iter(gpus.iter().map(|(name, count)| format!("{count} {name}"))).join(" and ");
            let reason = WaitReason::NodesAsked { pool: name, pods: shortfall.missing(), each, answer };
            if shortfall.missing() > 0 {
                self.outcome.reasons.push((id, reason));
            }
            self.outcome.requests.push(request);
        }
        pool.size = size;
        trial.commit();
        Ok(())
    }
}

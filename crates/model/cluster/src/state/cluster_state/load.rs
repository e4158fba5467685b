//! Builds the state from a snapshot, and from what the queue has decided since.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use super::{ClusterState, PodInfo};
use crate::ids::PodId;
use crate::objects::{Capacity, Claimed, Pin, PodState, PodSummary, Relation};
use crate::snapshot::Snapshot;
use crate::state::accounts::Accounts;
use crate::state::allocation::Allocation;
use crate::state::blocks::Blocks;
use crate::state::claim_demands::{ClaimDemand, ClaimResolver};
use crate::state::demands::DemandInfo;
use crate::state::nodes::Nodes;
use crate::time::Time;

/// What the queue has decided, and the snapshot does not show yet.
#[derive(Default)]
pub struct Decided {
    /// These pods count as released.
    pub pins: BTreeMap<PodId, Option<Pin>>,
    pub capacities: BTreeMap<PodId, Capacity>,
    pub claimed: BTreeMap<PodId, Claimed>,
}

impl ClusterState {
    /// Every pod that is bound or released is in its place.
    pub fn new(snapshot: &Arc<Snapshot>, now: Time) -> Self {
        Self::with_decisions(snapshot, now, &Decided::default())
    }

    pub fn with_decisions(snapshot: &Arc<Snapshot>, now: Time, decided: &Decided) -> Self {
        let (nodes, mut accounts, releases) = (Nodes::new(snapshot, now), Accounts::new(snapshot, now), &decided.pins);
        let blocks = Blocks::new(&nodes, &accounts, |node| node.schedulable);
        accounts.set_proportions(|pool, guaranteed| {
            let (has, missing) = (nodes.pools[pool].capacity, Gpus::cards(1).times(blocks.missing_cards(pool)));
            if missing == Gpus::ZERO { guaranteed } else { guaranteed.scaled(has, has + missing) }
        });
        let mut state = Self {
            snapshot: snapshot.clone(),
            now,
            blocks,
            outlooks: Vec::new(),
            nodes,
            accounts,
            summaries: TiVec::with_capacity(snapshot.pods.len() + snapshot.stand_ins.len()),
            pods: TiVec::with_capacity(snapshot.pods.len() + snapshot.stand_ins.len()),
            demands: TiVec::new(),
            anti_affine_pods: BTreeMap::new(),
            pods_by_account: OnceCell::new(),
            released_in_pool: OnceCell::new(),

            journal: Vec::new(),
            trial: 0,
            trials_begun: 0,
        };
        let mut in_place = state.add_pods(snapshot);
        state.nodes.learn_mix(&state.demands);
        for (&pod, &capacity) in &decided.capacities {
            state.summaries[pod].capacity = Some(capacity);
        }
        in_place.extend(releases.keys());
        in_place.sort_unstable();
        in_place.dedup();
        if state.demands.iter().any(|demand| !demand.claims.is_empty()) {
            // What the scheduler will give a claim depends on all that is known. A shared one is charged to its first pod.
            in_place.sort_by_key(|&id| {
                let (summary, is_open) = (state.summary(id), !state.demand(id).claims.is_empty());
                (!summary.is_bound, is_open, !summary.capacity.is_some_and(Capacity::is_guaranteed), summary.released)
            });
        }
        for &id in &in_place {
            let (node, alternatives) = match (&snapshot.pod(id).state, releases.get(&id)) {
                _ if state.lost_at(id).is_some_and(|time| time <= now) => continue,
                (PodState::Bound(name), _) => (state.nodes.named(name), Vec::new()),
                _ if let Some(claimed) = decided.claimed.get(&id) => (state.nodes.named(&claimed.node), Vec::new()),
                (PodState::Released(Some(pin)), _) | (PodState::Waiting | PodState::Blocked(_), Some(Some(pin))) => {
                    let mut nodes = state.nodes.pinned(pin).into_iter();
                    (nodes.next(), nodes.collect())
                }
                _ => (None, Vec::new()),
            };
            let claimed = decided.claimed.get(&id).or_else(|| snapshot.pod(id).claimed());
            let devices = node.and_then(|node| state.devices_on(id, node, claimed));
            state.assume(id, Allocation { alternatives, ..state.allocation_with(id, node, devices) });
        }
        state.note_stray_claims(&in_place);
        state.look_ahead(&in_place);
        state
    }

    /// Returns the pods that are bound or released.
    fn add_pods(&mut self, snapshot: &Snapshot) -> Vec<PodId> {
        let (mut demand_ids, mut in_place) = (HashMap::new(), Vec::new());
        let mut resolver = ClaimResolver::new(snapshot);
        let lists = [&snapshot.pods, &snapshot.stand_ins];
        for neighbours in lists.into_iter().flat_map(|pods| pods.chunk_by(|a, b| a.namespace == b.namespace)) {
            let account = self.accounts.of_namespace(&neighbours[0].namespace);
            // A short loop lets the processor fetch many pods at once.
            for pod in neighbours {
                self.summaries.push(PodSummary::new(self.summaries.next_key(), pod));
            }
            for pod in neighbours {
                let id = self.pods.next_key();
                let claims = resolver.resolve(pod);
                let of_claims: Option<Vec<_>> = claims.as_ref().map(|all| all.iter().map(ClaimDemand::key).collect());
                let demand = *demand_ids.entry((Arc::as_ptr(&pod.demand), of_claims)).or_insert_with(|| {
                    let catalogue = &snapshot.settings.catalogue;
                    self.demands.push_and_get_key(DemandInfo::new(
                        &pod.demand,
                        claims,
                        &mut resolver,
                        &self.nodes,
                        catalogue,
                    ))
                });
                self.demands[demand].pods += 1;
                if pod.demand.affinity.rules.iter().any(|rule| rule.relation == Relation::AntiAffinity) {
                    self.anti_affine_pods.entry(account).or_default().push(id);
                }
                if matches!(pod.state, PodState::Bound(_) | PodState::Released(_)) {
                    in_place.push(id);
                }
                self.pods.push(PodInfo { account, demand, allocation: None, saved_in: 0 });
            }
        }
        in_place
    }
}

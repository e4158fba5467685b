//! The next ledger, while it is being made. It starts with the stored decisions that the pods do not show as done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use sublet_api::EvictionReason;
use sublet_cluster::state::{ClusterState, Decided};
use sublet_cluster::{Capacity, Claimed, Pod, PodId, PodState, Snapshot, Time, id};

use crate::ledger::{Backoff, Eviction, Grant, Ledger, Pause, Release, encoded_len};

/// After this long without another failure, a backoff is forgotten.
const BACKOFF_MEMORY_SECONDS: u32 = 3600;
const MAX_BACKOFFS: usize = 256;
/// 0.1.0 stored keys of any length.
const MAX_KEY_LENGTH: usize = 512;
const MAX_AVOIDED_NODES: usize = 8;
/// No more pods are promoted while this many changes of capacity are still to be written.
const MAX_CHANGED_CAPACITIES: usize = 256;

id!(pub(crate) EvictionId);

pub(crate) struct Decisions<'a> {
    pub(crate) stored: &'a Ledger,
    pub(crate) ledger: Ledger,
    snapshot: &'a Snapshot,
    now: Time,
    /// The ledger names these pods, and they still exist.
    by_uid: HashMap<&'a str, PodId>,
    /// These pods were released at this time, and do not show it yet.
    pub(crate) in_flight: BTreeMap<PodId, Time>,
    /// These pods are marked for eviction.
    pub(crate) evicting: BTreeMap<PodId, EvictionId>,
    /// These pods are in a decision that is being given up. Nothing new is decided about them until that is done.
    pub(crate) frozen: BTreeSet<PodId>,
    /// The places of these stand-ins are needed by other work.
    pub(crate) displaced: BTreeSet<PodId>,
    /// These running pods have another capacity than they show.
    pub(crate) changed_capacities: BTreeSet<PodId>,
    /// The decisions take this much of the ledger's budget. A stored nomination counts until it is renewed or dropped.
    pub(crate) bytes: usize,
    /// Each nominee's evictions take this part of it.
    wave_bytes: BTreeMap<Option<String>, usize>,
}

impl<'a> Decisions<'a> {
    /// Also returns the cluster as it will be once the open releases are done.
    pub(crate) fn resume(snapshot: &'a Arc<Snapshot>, stored: &'a Ledger, now: Time) -> (Self, ClusterState) {
        let mut this = Self {
            stored,
            ledger: Ledger {
                lowered_budget: stored.lowered_budget,
                history: stored.history.clone(),
                people: stored.people.clone(),
                borrowing_pauses: stored.borrowing_pauses.remembered_at(now),
                reclaim_pauses: stored.reclaim_pauses.remembered_at(now),
                ..Ledger::default()
            },
            snapshot,
            now,
            by_uid: named_pods(snapshot, stored),
            in_flight: BTreeMap::new(),
            evicting: BTreeMap::new(),
            frozen: BTreeSet::new(),
            displaced: BTreeSet::new(),
            changed_capacities: BTreeSet::new(),
            bytes: encoded_len(&stored.held_room) + stored.grants.len() * Grant::BYTES + encoded_len(&stored.relabels),
            wave_bytes: BTreeMap::new(),
        };
        this.bytes += encoded_len(&stored.vacancies).min(stored.budget().for_vacancies());
        let mut decided = Decided::default();
        for release in &stored.releases {
            for pod in this.resume_release(release) {
                decided.pins.insert(pod, release.pods[&snapshot.pod(pod).uid].clone());
            }
            for (uid, tied) in release.pods.keys().zip(&release.ties) {
                if let Some(pod) = this.pod(uid).filter(|pod| decided.pins.contains_key(pod)) {
                    decided.capacities.insert(pod, tied.map_or(Capacity::Borrowed, Capacity::Guaranteed));
                }
            }
        }
        for (uid, &capacity) in &stored.capacities {
            if let Some(pod) = this.pod(uid) {
                decided.capacities.insert(pod, capacity);
                this.changed_capacities.insert(pod);
            }
        }
        for (uid, claimed) in &stored.claimed {
            let is_unwritten = |id: &PodId| match snapshot.pod(*id) {
                pod if matches!(pod.state, PodState::Released(_)) => pod.claimed() != Some(claimed),
                _ => decided.pins.contains_key(id),
            };
            if let Some(pod) = this.pod(uid).filter(is_unwritten) {
                decided.claimed.insert(pod, claimed.clone());
                this.note_claimed(pod, claimed.clone());
            }
        }
        for eviction in &stored.evictions {
            this.resume_eviction(eviction);
        }
        for (key, backoff) in &stored.backoffs {
            if key.len() <= MAX_KEY_LENGTH && now < backoff.until.after(BACKOFF_MEMORY_SECONDS) {
                this.ledger.backoffs.insert(key.clone(), backoff.clone());
            }
        }

        let state = ClusterState::with_decisions(snapshot, now, &decided);
        let deleted = state.accounts.iter().filter_map(|(_, it)| Some((it.tenant.clone(), it.deleted_at?)));
        this.ledger.deleted_since = deleted.collect();
        this.bytes += encoded_len(&Ledger { deleted_since: this.ledger.deleted_since.clone(), ..Ledger::default() });
        (this, state)
    }

    /// Returns the pods that are still to be released.
    fn resume_release(&mut self, release: &Release) -> Vec<PodId> {
        let gated = self.gated(release);
        if !gated.is_empty() {
            self.in_flight.extend(gated.iter().map(|&pod| (pod, release.at)));
            if release.abandoned {
                self.frozen.extend(&gated);
            }
            self.bytes += encoded_len(release) + 1;
            self.ledger.releases.push(release.clone());
        }
        gated
    }

    fn resume_eviction(&mut self, eviction: &Eviction) {
        // It may have been given up before the watch showed that it had begun.
        let went_unmarked = |uid: &String| {
            let pod = self.pod(uid).map(|pod| self.snapshot.pod(pod));
            pod.is_none_or(|pod| pod.ends.is_some() && pod.abandoned != Some(eviction.due))
        };
        let has_begun = eviction.due <= self.now && eviction.pods.iter().any(went_unmarked);
        let eviction = Eviction { abandoned: eviction.abandoned && !has_begun, ..eviction.clone() };
        if !self.living(&eviction).is_empty() {
            self.add_eviction(eviction);
        }
    }

    pub(crate) fn pod(&self, uid: &str) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    /// Prepares for this many calls of `register`, since a table that grows reads every UID again.
    pub(crate) fn reserve(&mut self, pods: usize) {
        self.by_uid.reserve(pods);
    }

    /// Returns the UID by which the ledger is to name a pod.
    pub(crate) fn register(&mut self, pod: PodId) -> String {
        let uid = &self.snapshot.pod(pod).uid;
        self.by_uid.insert(uid, pod);
        uid.clone()
    }

    pub(crate) fn note_claimed(&mut self, pod: PodId, claimed: Claimed) {
        let uid = self.register(pod);
        self.bytes += encoded_len(&(&uid, &claimed));
        self.ledger.claimed.insert(uid, claimed);
    }

    /// The DRA devices that are chosen for a pod, whether or not the pod shows them yet.
    pub(crate) fn claimed<'s>(&'s self, pod: &'s Pod) -> Option<&'s Claimed> {
        self.ledger.claimed.get(&pod.uid).or(pod.claimed())
    }

    /// When the queue released a pod, whether or not the pod shows it yet.
    pub(crate) fn released_at(&self, state: &ClusterState, pod: PodId) -> Option<Time> {
        state.summary(pod).released.or_else(|| self.in_flight.get(&pod).copied())
    }

    /// The pods that a release still has to write to.
    pub(crate) fn gated(&self, release: &Release) -> Vec<PodId> {
        let is_open = |pod: &Pod| pod.waits() && !(release.abandoned && pod.abandoned == Some(release.at));
        release.pods.keys().filter_map(|uid| self.pod(uid)).filter(|&pod| is_open(self.snapshot.pod(pod))).collect()
    }

    /// The pods that an eviction still has to write to.
    pub(crate) fn living(&self, eviction: &Eviction) -> Vec<PodId> {
        let is_open = |pod: &Pod| {
            let has_ended = pod.ends.is_some() || matches!(pod.state, PodState::Succeeded(_));
            !(has_ended || eviction.abandoned && pod.abandoned == Some(eviction.due))
        };
        eviction.pods.iter().filter_map(|uid| self.pod(uid)).filter(|&pod| is_open(self.snapshot.pod(pod))).collect()
    }

    pub(crate) fn eviction(&self, id: EvictionId) -> &Eviction {
        &self.ledger.evictions[usize::from(id)]
    }

    pub(crate) fn eviction_ids(&self) -> impl Iterator<Item = EvictionId> + use<> {
        (0..self.ledger.evictions.len()).map(EvictionId::from)
    }

    /// Once a part of a gang has gone, the rest has to follow.
    pub(crate) fn has_begun(&self, eviction: &Eviction) -> bool {
        let has_gone = |uid: &String| self.pod(uid).is_none_or(|pod| self.snapshot.pod(pod).ends.is_some());
        !eviction.abandoned && eviction.due <= self.now && eviction.pods.iter().any(has_gone)
    }

    /// Whether the budget has room for it now. The first of a wave may be larger than a wave, since a gang goes whole.
    pub(crate) fn has_room_for(&self, eviction: &Eviction) -> bool {
        let (budget, bytes) = (self.ledger.budget(), eviction.bytes_after(self.ledger.evictions.last()));
        self.bytes + bytes <= budget.for_evictions()
            && self.wave_bytes.get(&eviction.nominee).is_none_or(|wave| wave + bytes <= budget.for_a_wave())
    }

    pub(crate) fn add_eviction(&mut self, eviction: Eviction) -> EvictionId {
        let id = EvictionId::from(self.ledger.evictions.len());
        let bytes = eviction.bytes_after(self.ledger.evictions.last());
        self.bytes += bytes;
        *self.wave_bytes.entry(eviction.nominee.clone()).or_default() += bytes;
        for pod in self.living(&eviction) {
            if eviction.abandoned {
                self.frozen.insert(pod);
            } else {
                self.evicting.insert(pod, id);
            }
        }
        self.ledger.evictions.push(eviction);
        id
    }

    /// Says whether it could still be given up.
    pub(crate) fn abandon_eviction(&mut self, id: EvictionId) -> bool {
        let eviction = self.eviction(id);
        if eviction.abandoned || self.has_begun(eviction) {
            return false;
        }
        for pod in self.living(eviction) {
            self.evicting.remove(&pod);
            self.frozen.insert(pod);
        }
        self.ledger.evictions[usize::from(id)].abandoned = true;
        true
    }

    /// A pod that starts in this pass has its capacity in its release.
    pub(crate) fn capacity_has_changed(&mut self, state: &ClusterState, pods: impl IntoIterator<Item = PodId>) {
        let is_released = |pod: &PodId| {
            !state.summary(*pod).is_a_stand_in && (!state.summary(*pod).waits || self.in_flight.contains_key(pod))
        };
        self.changed_capacities
            .extend(pods.into_iter().filter(|pod| is_released(pod) && state.demand(*pod).uses_gpus()));
    }

    pub(crate) fn may_change_capacities(&self) -> bool {
        self.changed_capacities.len() < MAX_CHANGED_CAPACITIES && self.bytes < self.ledger.budget().for_nominations()
    }

    /// Stores the changes that the pods do not show yet, as far as the ledger has room. The rest are made again.
    pub(crate) fn record_capacities(&mut self, state: &ClusterState) {
        for &id in &self.changed_capacities {
            let (pod, Some(allocation)) = (state.pod(id), state.allocation(id)) else { continue };
            let bytes = self.bytes + encoded_len(&(&pod.uid, allocation.capacity));
            if pod.ends.is_none()
                && pod.terms.as_ref().is_none_or(|terms| terms.capacity != allocation.capacity)
                && bytes <= self.ledger.budget().for_evictions()
            {
                self.bytes = bytes;
                self.ledger.capacities.insert(pod.uid.clone(), allocation.capacity);
            }
        }
    }

    /// The record of the last time that a pod's work was reclaimed.
    pub(crate) fn borrowing_pause(&self, pod: &Pod) -> Option<&Pause> {
        self.ledger.borrowing_pauses.get(&pod.backoff_key())
    }

    pub(crate) fn backoff(&self, pod: &Pod) -> Option<&Backoff> {
        if self.ledger.backoffs.is_empty() {
            return None;
        }
        self.ledger.backoffs.get(&pod.backoff_key())
    }

    /// The pause starts at `first_pause` seconds, and doubles with each failure. The next try avoids `nodes`.
    pub(crate) fn back_off(&mut self, pod: &Pod, cause: EvictionReason, first_pause: u32, nodes: Vec<String>) {
        let backoffs = &mut self.ledger.backoffs;
        let first = Backoff { cause, count: 0, until: self.now, avoid: Vec::new() };
        let backoff = backoffs.entry(pod.backoff_key()).or_insert(first);
        // Several pods of one owner that fail at once are one failure.
        if backoff.until <= self.now {
            backoff.until = self.now.after(first_pause.saturating_mul(1 << backoff.count.min(6)));
            backoff.cause = cause;
            backoff.count += 1;
        }
        backoff.avoid.retain(|node| !nodes.contains(node));
        backoff.avoid.extend(nodes);
        backoff.avoid.drain(..backoff.avoid.len().saturating_sub(MAX_AVOIDED_NODES));
        if backoffs.len() > MAX_BACKOFFS
            && let Some((oldest, _)) = backoffs.iter().min_by_key(|(_, backoff)| backoff.until)
        {
            backoffs.remove(&oldest.clone());
        }
    }
}

fn named_pods<'a>(snapshot: &'a Snapshot, ledger: &Ledger) -> HashMap<&'a str, PodId> {
    let mut named: HashSet<&String> = ledger.releases.iter().flat_map(|release| release.pods.keys()).collect();
    named.extend(ledger.evictions.iter().flat_map(|eviction| &eviction.pods));
    named.extend(ledger.capacities.keys());
    named.extend(ledger.claimed.keys());
    named.extend(ledger.held_room.iter().flat_map(BTreeMap::keys));
    named.extend(ledger.relabels.iter().filter_map(|relabel| relabel.nominee.as_ref()));
    if named.is_empty() {
        return HashMap::new();
    }
    let pods = snapshot.pods_with_ids().filter(|(_, pod)| named.contains(&pod.uid));
    pods.map(|(id, pod)| (pod.uid.as_str(), id)).collect()
}

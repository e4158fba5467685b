//! The ledger's open decisions, set against the pods as they are now.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use crate::ledger::{Eviction, Release, Setback, encoded_len};
use crate::state::{Cluster, Seat};
use crate::{Cause, Ledger, Pin, Pod, State, Time};

/// After this long without another failure, a setback is forgotten.
const MEMORY_SECONDS: u32 = 3600;
const MOST_SETBACKS: usize = 256;
/// 0.1.0 stored keys of any length.
const LONGEST_KEY: usize = 512;
const MOST_AVOIDED: usize = 8;

pub(super) struct Open<'a> {
    pub(super) ledger: Ledger,
    pods: &'a [&'a Pod],
    /// The pods that the ledger names and that still exist.
    by_uid: HashMap<&'a str, usize>,
    /// Released, but not yet seen so, and since when.
    pub(super) in_flight: BTreeMap<usize, Time>,
    /// To be evicted, and by which eviction.
    pub(super) doomed: BTreeMap<usize, usize>,
    /// In a decision that is being given up. Nothing new is decided about them until that is done.
    pub(super) frozen: BTreeSet<usize>,
    /// What the decisions take of the ledger's budget. A stored claim counts until it is renewed or dropped.
    pub(super) bytes: usize,
    /// The part of that which is evictions, by their claimant.
    wave_bytes: BTreeMap<Option<String>, usize>,
}

impl<'a> Open<'a> {
    /// Drops what is done, and seats every pod that holds room.
    pub(super) fn take_over(cluster: &mut Cluster<'a>) -> Self {
        let (stored, pods, now) = (&cluster.snapshot.ledger, cluster.pods, cluster.snapshot.now);
        let releases = stored.releases.iter().flat_map(|release| release.pods.keys());
        let evictions = stored.evictions.iter().flat_map(|eviction| &eviction.pods);
        let named: HashSet<&String> =
            releases.chain(evictions).chain(stored.held_room.iter().flat_map(BTreeMap::keys)).collect();
        let by_uid =
            pods.iter().zip(0..).filter(|(pod, _)| named.contains(&pod.uid)).map(|(pod, i)| (pod.uid.as_str(), i));
        let deleted = cluster.accounts.all.iter().filter_map(|it| Some((it.tenant.to_owned(), it.deleted_at?)));
        let ledger =
            Ledger { lowered_budget: stored.lowered_budget, deleted_since: deleted.collect(), ..Ledger::default() };
        let bytes = encoded_len(&ledger) + encoded_len(&stored.held_room) + encoded_len(&stored.relabels);
        let (in_flight, doomed, frozen, wave_bytes) = Default::default();
        let mut open = Self { ledger, pods, by_uid: by_uid.collect(), in_flight, doomed, frozen, bytes, wave_bytes };

        let mut pins = BTreeMap::new();
        for release in &stored.releases {
            let gated = open.gated(release);
            if gated.is_empty() {
                continue;
            }
            for pod in gated {
                open.in_flight.insert(pod, release.at);
                open.frozen.extend(release.abandoned.then_some(pod));
                pins.insert(pod, &release.pods[&pods[pod].uid]);
            }
            open.bytes += encoded_len(release) + 1;
            open.ledger.releases.push(release.clone());
        }
        for eviction in &stored.evictions {
            // It was given up before the watch showed that it had begun.
            let went_unmarked = |uid: &String| {
                open.pod(uid).is_none_or(|pod| pods[pod].ends.is_some() && pods[pod].abandoned != Some(eviction.due))
            };
            let has_begun = eviction.due <= now && eviction.pods.iter().any(went_unmarked);
            let eviction = Eviction { abandoned: eviction.abandoned && !has_begun, ..eviction.clone() };
            if !open.living(&eviction).is_empty() {
                open.add_eviction(eviction);
            }
        }
        open.ledger.history = stored.history.clone();
        open.ledger.setbacks = stored.setbacks.clone();
        open.ledger
            .setbacks
            .retain(|key, setback| key.len() <= LONGEST_KEY && now < setback.until.after(MEMORY_SECONDS));

        for (index, pod) in pods.iter().enumerate() {
            let pinned = |pin: &Option<Pin>| pin.as_ref().map(|pin| cluster.rooms.pinned(pin)).unwrap_or_default();
            let (room, spares) = match (&pod.state, pins.get(&index).copied()) {
                (State::Bound(node), _) => (cluster.rooms.named(node), Vec::new()),
                (State::Released(pin), _) | (_, Some(pin)) => {
                    let mut rooms = pinned(pin).into_iter();
                    (rooms.next(), rooms.collect())
                }
                _ => continue,
            };
            cluster.seat(index, Seat { spares, ..cluster.seat_in(index, room) });
        }
        open
    }

    pub(super) fn pod(&self, uid: &str) -> Option<usize> {
        self.by_uid.get(uid).copied()
    }

    pub(super) fn name(&mut self, pod: usize) -> String {
        self.by_uid.insert(&self.pods[pod].uid, pod);
        self.pods[pod].uid.clone()
    }

    /// The pods of a release that it still has to write to.
    pub(super) fn gated(&self, release: &Release) -> Vec<usize> {
        let is_open = |pod: &Pod| pod.waits() && !(release.abandoned && pod.abandoned == Some(release.at));
        release.pods.keys().filter_map(|uid| self.pod(uid)).filter(|&pod| is_open(self.pods[pod])).collect()
    }

    /// The pods of an eviction that it still has to write to.
    pub(super) fn living(&self, eviction: &Eviction) -> Vec<usize> {
        let is_open = |pod: &Pod| {
            let has_ended = pod.ends.is_some() || matches!(pod.state, State::Succeeded(_));
            !(has_ended || eviction.abandoned && pod.abandoned == Some(eviction.due))
        };
        eviction.pods.iter().filter_map(|uid| self.pod(uid)).filter(|&pod| is_open(self.pods[pod])).collect()
    }

    /// Once a part of a gang has gone, the rest has to follow.
    pub(super) fn has_begun(&self, eviction: &Eviction, now: Time) -> bool {
        let has_gone = |uid: &String| self.pod(uid).is_none_or(|pod| self.pods[pod].ends.is_some());
        !eviction.abandoned && eviction.due <= now && eviction.pods.iter().any(has_gone)
    }

    /// Whether the budget has room for it now. The first of a wave may be larger than a wave, since a gang goes whole.
    pub(super) fn has_room_for(&self, eviction: &Eviction) -> bool {
        let (budget, bytes) = (self.ledger.budget(), eviction.bytes_after(self.ledger.evictions.last()));
        self.bytes + bytes <= budget.for_evictions()
            && self.wave_bytes.get(&eviction.claimant).is_none_or(|wave| wave + bytes <= budget.for_a_wave())
    }

    pub(super) fn add_eviction(&mut self, eviction: Eviction) -> usize {
        let (index, bytes) = (self.ledger.evictions.len(), eviction.bytes_after(self.ledger.evictions.last()));
        self.bytes += bytes;
        *self.wave_bytes.entry(eviction.claimant.clone()).or_default() += bytes;
        for pod in self.living(&eviction) {
            match eviction.abandoned {
                true => _ = self.frozen.insert(pod),
                false => _ = self.doomed.insert(pod, index),
            }
        }
        self.ledger.evictions.push(eviction);
        index
    }

    /// Says whether it could still be given up.
    pub(super) fn abandon_eviction(&mut self, index: usize, now: Time) -> bool {
        let eviction = &self.ledger.evictions[index];
        if eviction.abandoned || self.has_begun(eviction, now) {
            return false;
        }
        for pod in self.living(eviction) {
            self.doomed.remove(&pod);
            self.frozen.insert(pod);
        }
        self.ledger.evictions[index].abandoned = true;
        true
    }

    pub(super) fn setback(&self, pod: &Pod) -> Option<&Setback> {
        self.ledger.setbacks.first_key_value().and_then(|_| self.ledger.setbacks.get(&pod.line_of_descent()))
    }

    /// The pause starts at `first_pause` seconds, and doubles with each failure.
    pub(super) fn set_back(&mut self, pod: &Pod, cause: Cause, first_pause: u32, nodes: Vec<String>, now: Time) {
        let setbacks = &mut self.ledger.setbacks;
        let fresh = Setback { cause, count: 0, until: now, avoid: Vec::new() };
        let setback = setbacks.entry(pod.line_of_descent()).or_insert(fresh);
        // Several pods of one owner that fail at once are one failure.
        if setback.until <= now {
            setback.until = now.after(first_pause.saturating_mul(1 << setback.count.min(6)));
            (setback.cause, setback.count) = (cause, setback.count + 1);
        }
        setback.avoid.retain(|node| !nodes.contains(node));
        setback.avoid.extend(nodes);
        setback.avoid.drain(..setback.avoid.len().saturating_sub(MOST_AVOIDED));
        if let Some((oldest, _)) =
            setbacks.iter().min_by_key(|(_, s)| s.until).filter(|_| setbacks.len() > MOST_SETBACKS)
        {
            setbacks.remove(&oldest.clone());
        }
    }
}

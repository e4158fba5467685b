//! When waiting pods are expected to start, by what the queue has written in their namespaces.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::{Api, Client};
use sublet_api::{Estimate, StartEstimate, StartEstimateStatus, WorkloadEstimate};
use sublet_cluster::Pod;
use sublet_runtime::explain;

/// The queue writes at least every 5 minutes.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The queue does not write for each small delay.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// The queue takes up to this long for a new pod's estimate.
const NEW_FOR: SignedDuration = SignedDuration::from_secs(30);

const IS_NEW: &str = "it is new, and the queue has yet to work that out";

/// By namespace, the entries by their UIDs, or why there are none.
#[derive(Default)]
pub(super) struct Estimates(BTreeMap<String, Result<BTreeMap<String, WorkloadEstimate>, String>>);

impl Estimates {
    pub(super) async fn read(&mut self, client: &Client, namespace: &str, now: Timestamp) {
        match Api::<StartEstimate>::namespaced(client.clone(), namespace).get_opt(StartEstimate::WAITING).await {
            Ok(found) => self.add(namespace, found.and_then(|it| it.status).unwrap_or_default(), now),
            Err(error) => {
                let reason = format!("the queue's estimates cannot be read ({})", explain(&error));
                self.0.insert(namespace.into(), Err(reason));
            }
        }
    }

    fn add(&mut self, namespace: &str, status: StartEstimateStatus, now: Timestamp) {
        let entries = match status.at {
            Some(at) if now.duration_since(at) > STALE_AFTER => {
                Err(format!("the queue has written no estimate after {at:.0}; ask an admin whether Sublet runs"))
            }
            _ => Ok(status.workloads.into_iter().map(|entry| (entry.uid.clone(), entry)).collect()),
        };
        self.0.insert(namespace.into(), entries);
    }

    /// Puts a line into the queue's own order, in which people take turns, and gives each pod's UID its estimate. Class
    /// and priority still come first, so a pod that the queue has yet to list is not put behind lesser work.
    pub(super) fn apply(&self, line: &[&Pod], now: Timestamp) -> Vec<(String, Estimate)> {
        let is_one_gang = |a: &&Pod, b: &&Pod| match (&a.membership, &b.membership) {
            (Some(its), Some(other)) => (&a.namespace, &its.gang) == (&b.namespace, &other.gang),
            _ => false,
        };
        let mut workloads: Vec<_> = line.chunk_by(is_one_gang).map(|pods| (pods, self.entry(pods))).collect();
        let standing = |pod: &Pod| (pod.demand.class, pod.priority);
        for peers in workloads.chunk_by_mut(|(a, _), (b, _)| standing(a[0]) == standing(b[0])) {
            peers.sort_by_key(|(_, entry)| entry.map_or(u32::MAX, |entry| entry.place));
        }
        let mut all = Vec::new();
        for (ahead, (pods, entry)) in workloads.into_iter().enumerate() {
            let estimate = match entry {
                Some(entry) => unless_overdue(&entry.estimate, now),
                None => Estimate::unknown(self.why_none(pods[0], ahead, now)),
            };
            all.extend(pods.iter().map(|pod| (pod.uid.clone(), estimate.clone())));
        }
        all
    }

    fn entry(&self, pods: &[&Pod]) -> Option<&WorkloadEstimate> {
        pods.iter().find_map(|pod| self.0.get(&pod.namespace)?.as_ref().ok()?.get(&pod.uid))
    }

    fn why_none(&self, pod: &Pod, ahead: usize, now: Timestamp) -> String {
        match self.0.get(&pod.namespace) {
            Some(Err(reason)) => reason.clone(),
            _ if now.duration_since(pod.created.into()) < NEW_FOR => IS_NEW.into(),
            _ if ahead >= StartEstimate::MAX_WORKLOADS => {
                format!(
                    "only the first {} workloads in its tenant's line get an estimate",
                    StartEstimate::MAX_WORKLOADS
                )
            }
            _ => "the queue has given no estimate for it; if this lasts, ask an admin whether Sublet runs".into(),
        }
    }
}

fn unless_overdue(estimate: &Estimate, now: Timestamp) -> Estimate {
    match estimate.start {
        Some(start) if now.duration_since(start) > OVERDUE_AFTER => {
            Estimate::unknown(format!("it was expected at {start:.0}, and the queue has given no new time"))
        }
        _ => estimate.clone(),
    }
}

/// Whether someone who watches should hear of an estimate, after the last one that they were told.
pub(crate) fn is_news(estimate: &Estimate, told: Option<&Estimate>, now: Timestamp) -> bool {
    if estimate.reason == IS_NEW {
        return false;
    }
    let Some(told) = told else { return true };
    let has_moved = |new: Option<Timestamp>, old: Option<Timestamp>| match new.zip(old) {
        Some((new, old)) => new.duration_since(old).abs() > (old.duration_since(now) / 5).max(OVERDUE_AFTER),
        None => new != old,
    };
    (estimate.basis, estimate.borrows, &estimate.reason) != (told.basis, told.borrows, &told.reason)
        || has_moved(estimate.start, told.start)
        || has_moved(estimate.latest, told.latest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::Basis;
    use sublet_cluster::PodReader;
    use sublet_workload::Membership;

    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// It was made at minute 0.
    fn pod(uid: &str) -> Pod {
        let metadata = json!({"namespace": "a", "name": uid, "uid": uid, "creationTimestamp": minute(0)});
        let spec = json!({"schedulingGates": [{"name": sublet_api::names::GATE}], "containers": []});
        PodReader::default().read(&json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn at(start: i64) -> Estimate {
        Estimate { basis: Basis::Likely, start: Some(minute(start)), ..Estimate::default() }
    }

    /// The entries were written at minute 0, in this order.
    fn apply(line: &[Pod], entries: &[(&str, i64)], now: i64) -> Vec<(String, Estimate)> {
        let entry = |(&(uid, start), place): (&(&str, i64), u32)| WorkloadEstimate {
            uid: uid.into(),
            place,
            estimate: at(start),
        };
        let status =
            StartEstimateStatus { at: Some(minute(0)), workloads: entries.iter().zip(1..).map(entry).collect() };
        let mut estimates = Estimates::default();
        estimates.add("a", status, minute(now));
        estimates.apply(&Vec::from_iter(line), minute(now))
    }

    #[test]
    fn the_queues_order_holds_among_peers_and_a_gang_stays_together() {
        let member =
            |uid| Pod { membership: Some(Membership { gang: "g".into(), ..Membership::default() }), ..pod(uid) };
        let line = [Pod { priority: 5, ..pod("urgent") }, pod("sweep"), pod("new"), member("g0"), member("g1")];
        let found = apply(&line, &[("g0", 10), ("sweep", 20)], 0);
        let starts = Vec::from_iter(found.iter().map(|(uid, estimate)| (uid.as_str(), estimate.start)));
        let [first, second] = [10, 20].map(|it| Some(minute(it)));
        assert_eq!(starts, [("urgent", None), ("g0", first), ("g1", first), ("sweep", second), ("new", None)]);
    }

    #[test]
    fn what_is_not_known_says_why() {
        let line = Vec::from_iter((0..=StartEstimate::MAX_WORKLOADS).map(|index| pod(&index.to_string())));
        for (position, now, reason) in [
            (1, 0, "it is new"),
            (499, 1, "the queue has given no estimate for it"),
            (500, 1, "only the first 500 workloads"),
            (0, 4, "it was expected at 1970-01-01T00:01:00Z"),
            (0, 11, "the queue has written no estimate after 1970-01-01T00:00:00Z"),
        ] {
            let words = apply(&line, &[("0", 1)], now)[position].1.to_string();
            assert!(words.starts_with(&format!("unknown, since {reason}")), "{words}");
        }
    }

    #[test]
    fn only_a_noticeable_move_is_news() {
        let is_news = |new: &Estimate, told: Option<Estimate>| is_news(new, told.as_ref(), minute(0));
        assert!(is_news(&at(100), None) && !is_news(&Estimate::unknown(IS_NEW), None));
        assert_eq!([85, 115, 125].map(|start| is_news(&at(start), Some(at(100)))), [false, false, true]);
        assert_eq!([2, 4].map(|start| is_news(&at(start), Some(at(1)))), [false, true]);
        assert!(is_news(&Estimate::unknown("it waits for new nodes"), Some(at(1))));
    }
}

//! Keeps the StartEstimate named `waiting` in each namespace with waiting pods, at a limited rate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use sublet_api::{Estimate, Kind, StartEstimate, StartEstimateStatus, WorkloadEstimate, names};
use sublet_cluster::Time;
use sublet_runtime::{Cache, RawApi, explain};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::stored::{self, Stored};
use crate::now;

/// Clients take one that is ten minutes old for stale.
const RENEW_SECONDS: u32 = 240;
/// A time has moved noticeably if by this much, and by a twentieth of the wait.
const NOTICEABLE_SECONDS: u32 = 15;
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_FOR_EACH_WORKLOAD: Duration = Duration::from_micros(500);
/// One namespace gets no more than this part of the writes that there could be.
const NAMESPACE_FACTOR: u32 = 30;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// The estimates by namespace. It is `None` until they are known, and while the queue cannot plan.
pub(super) type Wanted = Option<BTreeMap<String, Arc<[WorkloadEstimate]>>>;

pub(super) async fn write(client: &Client, cache: &Cache<Stored>, wanted: watch::Receiver<Wanted>) {
    let mut paused = BTreeMap::<String, Instant>::new();
    loop {
        sleep(BETWEEN_LOOKS).await;
        paused.retain(|_, until| Instant::now() < *until);
        let mut namespaces = BTreeSet::from_iter(wanted.borrow().iter().flat_map(BTreeMap::keys).cloned());
        let kept = |(namespace, name): &(String, String)| (name == StartEstimate::WAITING).then(|| namespace.clone());
        namespaces.extend(cache.read().keys().filter_map(kept));
        namespaces.retain(|namespace| !paused.contains_key(namespace));
        for namespace in namespaces {
            let Some(workloads) = wanted.borrow().as_ref().map(|all| all.get(&namespace).cloned()) else { break };
            let (key, now) = ((namespace.clone(), StartEstimate::WAITING.to_owned()), now());
            let workloads = Vec::from_iter(workloads.unwrap_or_default().iter().map(|it| unless_passed(it, now)));
            let stored = cache.read().get(&key).cloned();
            let outcome = match stored {
                _ if !cache.is_fresh() => break,
                Some(stored) if workloads.is_empty() && !stored.is_deleted => {
                    stored::delete(client, &key, &stored.uid).await
                }
                Some(stored) if is_outdated(&stored.status, &workloads, now) => {
                    stored::write_status(client, &key, None, &workloads).await
                }
                None if !workloads.is_empty() => create(client, &key, &workloads).await,
                _ => continue,
            };
            let pause = PAUSE + PAUSE_FOR_EACH_WORKLOAD.mul_f64(workloads.len() as f64);
            let mut rest = pause * NAMESPACE_FACTOR;
            if let Err(error) = outcome {
                tracing::warn!(namespace, error = explain(&error), "cannot write the start estimates");
                rest = PAUSE_AFTER_FAILURE;
            }
            paused.insert(namespace, Instant::now() + rest);
            sleep(pause).await;
        }
    }
}

/// An apply names what it creates, so RBAC can keep the queue to that name.
async fn create(client: &Client, key: &(String, String), workloads: &[WorkloadEstimate]) -> kube::Result<()> {
    let ((namespace, name), kind) = (key, Kind::START_ESTIMATE);
    let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": {}});
    RawApi::new(client, kind, namespace).apply(names::FIELD_MANAGER, name, &object).await?;
    stored::write_status(client, key, None, workloads).await
}

/// A large cluster's estimates may be made less often than they are renewed.
fn unless_passed(workload: &WorkloadEstimate, now: Time) -> WorkloadEstimate {
    if workload.estimate.start.is_none_or(|start| now < Time::from(start).after(RENEW_SECONDS)) {
        return workload.clone();
    }
    let estimate = Estimate::unknown("the last estimate has passed, and the queue has not had time for another");
    WorkloadEstimate { estimate, ..workload.clone() }
}

fn is_outdated(stored: &StartEstimateStatus, workloads: &[WorkloadEstimate], now: Time) -> bool {
    let has_moved = |old: Option<Timestamp>, new: Option<Timestamp>| match (old.map(Time::from), new.map(Time::from)) {
        (Some(old), Some(new)) => {
            old.0.abs_diff(new.0) > (old.min(new).since(now) / 20).max(u64::from(NOTICEABLE_SECONDS) * 1000)
        }
        (old, new) => old != new,
    };
    let differs = |(old, new): (&WorkloadEstimate, &WorkloadEstimate)| {
        let (was, is) = (&old.estimate, &new.estimate);
        (&old.uid, old.place, was.basis, was.borrows, &was.reason)
            != (&new.uid, new.place, is.basis, is.borrows, &is.reason)
            || has_moved(was.start, is.start)
            || has_moved(was.earliest, is.earliest)
            || has_moved(was.latest, is.latest)
    };
    let is_old = stored.at.is_none_or(|at| Time::from(at).after(RENEW_SECONDS) <= now);
    stored.workloads.len() != workloads.len()
        || stored.workloads.iter().zip(workloads).any(differs)
        || is_old && !workloads.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starting(uid: &str, seconds: u32) -> WorkloadEstimate {
        let estimate = Estimate { start: Some(Time(0).after(seconds).into()), ..Estimate::default() };
        WorkloadEstimate { uid: uid.into(), place: 1, estimate }
    }

    #[test]
    fn it_is_written_again_for_other_work_a_noticeable_move_or_its_age() {
        let workloads = vec![starting("a", 60), starting("b", 7200)];
        let stored = StartEstimateStatus { at: Some(Time(0).into()), workloads };
        let cases = [
            (vec![starting("a", 70), starting("b", 7500)], 10, false),
            (vec![starting("a", 80), starting("b", 7200)], 10, true),
            (vec![starting("a", 60), starting("b", 6500)], 10, true),
            (vec![starting("b", 60), starting("a", 7200)], 10, true),
            (vec![starting("a", 60)], 10, true),
            (stored.workloads.clone(), RENEW_SECONDS, true),
        ];
        for (workloads, seconds, expected) in cases {
            assert_eq!(is_outdated(&stored, &workloads, Time(0).after(seconds)), expected, "{workloads:?}");
        }
    }

    #[test]
    fn a_start_that_has_long_passed_is_not_renewed() {
        let starts = [100, 400].map(|now| unless_passed(&starting("a", 60), Time(0).after(now)).estimate.start);
        assert_eq!(starts, [Some(Time(60_000).into()), None]);
    }
}

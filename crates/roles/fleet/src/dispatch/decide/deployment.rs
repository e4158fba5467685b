//! A Deployment is recorded first and copied after. Its replicas are divided evenly among its clusters.

use serde_json::Value;
use sublet_api::fleet::{Departure, DispatchReason, MoveReason, Placement};
use sublet_runtime::Next;

use super::{Action, Case, LOOK_AGAIN, News, stand_ins};
use crate::dispatch::copy;
use crate::dispatch::status::has_any;

/// The condition that is true while all of its replicas are up to date and available.
const AVAILABLE: &str = "FleetAvailable";

/// What keeps a copy from being as it should: the status and the reason of `Dispatched`, and a phrase.
type Trouble = (Option<bool>, DispatchReason, String);

/// The next write that one cluster needs, or else what is wrong there, if anything.
fn in_cluster(case: &Case, cluster: &String, replicas: u64, count: usize) -> Result<Option<Trouble>, Box<Action>> {
    let (namespace, copy) = (&case.item.namespace, case.item.copies.get(cluster));
    if !case.chooser.sees(cluster, namespace) {
        let has_left = case.work.placement.as_ref().is_some_and(|it| it.left.contains_key(cluster));
        let (reason, what) = match case.chooser.member_snapshot(cluster) {
            None if has_left => (
                DispatchReason::ClusterLeft,
                "it has left the fleet, and this may still run there; add sublet.dev/failover to move it".into(),
            ),
            None => (DispatchReason::ClusterMissing, super::missing(cluster)),
            _ if case.is_shut_out_of(cluster) => {
                (DispatchReason::Unreachable, "it no longer shares this namespace".into())
            }
            _ if case.is_out_of_sight(cluster) => (DispatchReason::Unreachable, "it is unreachable".into()),
            _ => return Err(Action::Rest(LOOK_AGAIN).into()),
        };
        return Ok(Some((None, reason, what)));
    }
    let setting = case.setting_in(cluster).filter(|_| case.chooser.may_send(cluster, namespace));
    let Some(setting) = setting.filter(|_| !case.is_barred_from(cluster)) else {
        // It can always be made smaller, since that sends nothing.
        if let Some(operations) = copy.and_then(|copy| copy::shrinking(copy, replicas)) {
            return Err(Action::Edit { cluster: cluster.clone(), operations }.into());
        }
        let (reason, what) = match case.is_barred_from(cluster) {
            true => (
                DispatchReason::NotAllowed,
                "it is no longer allowed there, and stays as it is until another cluster can take it",
            ),
            false => (DispatchReason::ClusterPending, "the member has yet to put its tenant's present spec in force"),
        };
        return Ok(Some((Some(false), reason, what.into())));
    };
    let wanted = copy::deployment(&case.object, &setting, replicas);
    let write = match copy {
        None => Some(Action::Create { cluster: cluster.clone(), copy: wanted }),
        Some(copy) => {
            copy::deployment_edit(&wanted, copy).map(|operations| Action::Edit { cluster: cluster.clone(), operations })
        }
    };
    let accompany = || {
        let (companions, copies) = (case.item.companions.as_ref()?, case.item.companion_copies.get(cluster)?);
        let write = companions.next_write(&case.object, count, copy?, copies)?;
        Some(Action::Accompany { cluster: cluster.clone(), write })
    };
    let lacks = case.item.lacks.get(cluster).filter(|_| write.is_some());
    match (write.or_else(accompany), case.item.refusals.get(cluster), lacks) {
        (None, ..) => Ok(None),
        (_, Some(words), _) => Ok(Some((Some(false), DispatchReason::Refused, words.clone()))),
        (_, _, Some(data)) => Ok(Some((
            Some(true),
            DispatchReason::WaitingForData,
            format!("its {data} has not arrived; see the Events of that"),
        ))),
        (Some(write), ..) => Err(write.into()),
    }
}

pub(super) fn decide(case: &Case) -> Action {
    let before = case.work.placement.clone().unwrap_or_default();
    let (clusters, news) = clusters(case, &before);
    if clusters != before.clusters {
        return Action::Show {
            object: case.shown().placed(&case.placement_in(clusters)).object,
            then: LOOK_AGAIN,
            news,
        };
    }

    let (mut parts, mut available, mut trouble) = (Vec::new(), 0, None);
    for (cluster, replicas) in clusters.iter().zip(shares(case.work.pods, clusters.len())) {
        let copy = case.item.copies.get(cluster).map_or(Value::Null, |copy| copy.stored.json());
        let up = stand_ins::up_to_date(case, &copy, "availableReplicas").min(replicas);
        available += up;
        match in_cluster(case, cluster, replicas, clusters.len()) {
            Err(action) => return *action,
            Ok(Some((holds, reason, what))) => {
                parts.push(format!("in cluster {cluster}: {what}"));
                trouble = if holds == Some(false) { Some((holds, reason)) } else { trouble.or(Some((holds, reason))) };
            }
            Ok(None) => {
                let mut part = format!("in cluster {cluster}: {up} of {replicas} are available");
                if up < replicas && copy["status"]["availableReplicas"].as_u64() > Some(up) {
                    part += " in its latest version, and earlier pods still serve";
                }
                if let Some(reason) = case.signs_in(cluster).waits_for {
                    part += &format!(", and a pod waits: {reason}");
                }
                parts.push(part);
            }
        }
    }
    if let Some(action) = stand_ins::sync(case) {
        return action;
    }
    let (total, is_whole) = (case.work.pods, available == case.work.pods && !clusters.is_empty());
    let (holds, reason) =
        trouble.unwrap_or((Some(true), if is_whole { DispatchReason::Running } else { DispatchReason::Starting }));
    let shown = match case.rank(&[]) {
        Err(why) if clusters.is_empty() => case.nowhere(&why),
        _ => {
            let started = clusters.iter().all(|cluster| case.signs_in(cluster).has_a_node);
            let mut left = before.left.clone();
            left.retain(|cluster, _| !case.item.copies.contains_key(cluster));
            case.shown().placed(&Placement { started: before.started || started, left, ..before }).saying(
                holds,
                reason,
                parts.join("; "),
            )
        }
    };
    let (reason, message) = (
        if is_whole { "AllAvailable" } else { "SomeUnavailable" },
        format!("{available} of {total} replicas are available"),
    );
    let then = match is_whole && clusters.len() == wanted_count(case) && !clusters.iter().any(|it| case.is_drained(it))
    {
        _ if trouble.is_some_and(|(_, reason)| reason == DispatchReason::WaitingForData) => Next::Soon,
        true if trouble.is_none() => Next::Done,
        _ => LOOK_AGAIN,
    };
    case.show(shown.with_condition(AVAILABLE, Some(is_whole), reason, message), then)
}

/// A drain or a change of rules is no outage: the copy that it replaces serves until the others do.
pub(super) fn lingers_in(case: &Case, cluster: &str) -> bool {
    let clusters = case.work.placement.iter().flat_map(|placement| &placement.clusters);
    let is_replaced =
        has_any(&case.object, &[AVAILABLE]) && clusters.into_iter().all(|it| case.item.copies.contains_key(it));
    (case.is_drained(cluster) || case.is_barred_from(cluster)) && !is_replaced
}

fn wanted_count(case: &Case) -> usize {
    case.work.fleet_request.spread.min(usize::try_from(case.work.pods).unwrap_or(usize::MAX).max(1))
}

pub(in crate::dispatch) fn shares(replicas: u64, clusters: usize) -> impl Iterator<Item = u64> {
    let count = clusters as u64;
    (0..count).map(move |position| replicas / count + u64::from(position < replicas % count))
}

/// Where it should be, and the news if it leaves a cluster. One in a cluster out of sight stays unless it may fail over.
fn clusters(case: &Case, before: &Placement) -> (Vec<String>, Option<News>) {
    let (chooser, mut news, mut kept) = (case.chooser, None, Vec::new());
    let mut others = case.rank(&before.clusters).unwrap_or_default().into_iter().peekable();
    let has_waited = chooser.has_passed(before.since, chooser.settings.move_after());
    let has_one_in_sight = before.clusters.iter().any(|cluster| chooser.sees(cluster, &case.item.namespace));
    let has_a_usable_one = before.clusters.iter().any(|cluster| {
        chooser.sees(cluster, &case.item.namespace) && !case.is_drained(cluster) && !case.is_barred_from(cluster)
    });
    for cluster in &before.clusters {
        let (other, is_seen) = (others.peek(), chooser.sees(cluster, &case.item.namespace));
        let is_stuck = !before.started && case.work.pods > 0 && !case.signs_in(cluster).has_a_node;
        let is_unwelcome = case.item.refusals.contains_key(cluster) && !case.item.copies.contains_key(cluster);
        let why = match chooser.member_snapshot(cluster) {
            None => match before.left.get(cluster) {
                Some(Departure::Abandoned) if !case.work.fleet_request.may_fail_over => None,
                Some(_) => Some((MoveReason::FailedOver, "has left the fleet")),
                None => None,
            },
            Some(_) if !is_seen => {
                let goes = case.work.fleet_request.may_fail_over
                    && chooser.is_overdue(cluster)
                    && (other.is_some() || has_one_in_sight);
                goes.then_some((MoveReason::FailedOver, "is unreachable"))
            }
            // With nowhere else to go it stays, so that a bad commit can be undone.
            Some(_) if case.is_barred_from(cluster) => {
                let has_an_heir = other.is_some() || before.clusters.iter().any(|it| !case.is_barred_from(it));
                (has_an_heir || !case.item.copies.contains_key(cluster))
                    .then_some((MoveReason::Moved, "is no longer allowed"))
            }
            Some(_) if case.is_drained(cluster) && (other.is_some() || !kept.is_empty() || has_a_usable_one) => {
                Some((MoveReason::Moved, "is being drained"))
            }
            Some(_) if is_unwelcome && other.is_some() => Some((MoveReason::Moved, "refuses it")),
            Some(_) if is_stuck && has_waited && other.is_some_and(|it| it.has_room) => {
                Some((MoveReason::Moved, "had started none of its pods"))
            }
            Some(_) if kept.len() >= wanted_count(case) => Some((MoveReason::Moved, "is one more than it needs")),
            Some(_) => None,
        };
        match why {
            None => kept.push(cluster.clone()),
            Some((reason, why)) => {
                // Work that every member refuses goes round for as long as it lasts.
                if !is_unwelcome {
                    news = Some(News { reason, message: format!("cluster {cluster} {why}") });
                }
                let is_short = kept.len() < wanted_count(case);
                kept.extend(others.next_if(|_| is_short).map(|pick| pick.cluster));
            }
        }
    }
    // A member that is not back yet may have the rest of it.
    kept.extend(
        others
            .filter(|_| !before.restored)
            .map(|pick| pick.cluster)
            .take(wanted_count(case).saturating_sub(kept.len())),
    );
    (kept, news)
}

//! A Job runs at most once. Its copy is made suspended, the original is marked with that copy's UID, and only then is
//! it resumed. So an unrecorded copy has never run, and a recorded one that is gone is over, wherever a crash came.

use std::time::Duration;

use jiff::SignedDuration;
use sublet_api::JobProgress;
use sublet_api::fleet::{DispatchReason, MoveReason, Placement};
use sublet_runtime::Next;

use super::{Action, Case, LOOK_AGAIN, News, missing};
use crate::dispatch::cached::Copy;
use crate::dispatch::copy::{self, HELD, LONGEST_INDEXES, RECALLED};
use crate::dispatch::status::{ENDS, Shown, VERDICTS, has_any};

/// Its first moments in a member are not worth a write each.
const SETTLE: SignedDuration = SignedDuration::from_millis(1500);
const DATA_OVERDUE: u32 = 5;

pub(super) fn decide(case: &Case) -> Action {
    let placed = case.work.placement.as_ref().and_then(|placement| Some((placement, placement.clusters.first()?)));
    let Some((placement, cluster)) = placed else {
        return match case.work.is_over {
            true => Action::Rest(Next::Done),
            false if case.object["spec"]["suspend"] == true => case.show(
                case.shown().saying(Some(false), DispatchReason::Suspended, "it is sent once it is resumed".into()),
                Next::Done,
            ),
            false => send_anywhere(case, None),
        };
    };
    let (copy, is_seen) = (case.item.copies.get(cluster), case.chooser.sees(cluster, &case.item.namespace));
    let progress = progress(case);
    match copy {
        // It was given up for lost, and its user may have submitted it again.
        Some(copy) if case.work.is_over && JobProgress::of(&copy.stored.json()).outcome.is_none() => {
            Action::Remove { cluster: cluster.clone(), is_certain: true }
        }
        // A finished copy stays for its logs.
        _ if case.work.is_over => Action::Rest(Next::Done),
        Some(copy) => follow(case, placement, cluster, copy),
        None if placement.restored && progress.outcome.is_some() => case.show(
            case.shown().lost(&progress, DispatchReason::Finished, "it had ended before the hub was restored"),
            Next::Done,
        ),
        None if placement.left.contains_key(cluster) && !placement.started => {
            let message = format!("it had not started when cluster {cluster} left the fleet");
            send_anywhere(case, Some(News { reason: MoveReason::Moved, message }))
        }
        None if placement.left.contains_key(cluster) => {
            gone(case, DispatchReason::ClusterLeft, format!("cluster {cluster} has left the fleet"))
        }
        None if case.chooser.member_snapshot(cluster).is_none() => case.show(
            case.shown().saying(
                None,
                DispatchReason::ClusterMissing,
                format!("in cluster {cluster}: {}", missing(cluster)),
            ),
            LOOK_AGAIN,
        ),
        None if !is_seen => out_of_sight(case, cluster),
        None if placement.restored && case.chooser.sees_everywhere(&case.item.namespace) => {
            let message = format!(
                "it was no longer in cluster {cluster} when the hub was restored; it may have finished, so it is not run again"
            );
            case.show(case.shown().lost(&progress, DispatchReason::CopyDeleted, &message), Next::Done)
        }
        None if placement.restored => {
            let message =
                format!("it is not in cluster {cluster}, and may have moved to a member that is not in sight yet");
            case.show(case.shown().saying(None, DispatchReason::Unreachable, message), LOOK_AGAIN)
        }
        None if case.item.is_lost => {
            gone(case, DispatchReason::CopyDeleted, format!("it was deleted in cluster {cluster}"))
        }
        None => Action::Search { cluster: cluster.clone() },
    }
}

/// By its status, or by its record where a restore has lost that.
fn progress(case: &Case) -> JobProgress {
    let (shown, recorded) = (JobProgress::of(&case.object), case.work.placement.as_ref().map(|it| &it.progress));
    recorded.filter(|recorded| recorded.is_ahead_of(&shown)).cloned().unwrap_or(shown)
}

fn send(case: &Case, cluster: String, news: Option<News>) -> Action {
    let Some(setting) = case.setting_in(&cluster) else { return Action::Rest(Next::Soon) };
    let placement = Placement { progress: progress(case), restored: false, ..case.placement_in(vec![cluster.clone()]) };
    Action::Send { copy: copy::held_job(&case.object, &setting), cluster, placement, news }
}

fn send_anywhere(case: &Case, news: Option<News>) -> Action {
    match case.rank(&[]) {
        Ok(mut picks) => send(case, picks.swap_remove(0).cluster, news),
        Err(why) => case.show(case.nowhere(&why), LOOK_AGAIN),
    }
}

fn may_run_again(case: &Case) -> bool {
    case.work.fleet_request.may_fail_over && progress(case).outcome.is_none()
}

fn gone(case: &Case, reason: DispatchReason, message: String) -> Action {
    if may_run_again(case) {
        return send_anywhere(case, Some(News { reason: MoveReason::FailedOver, message }));
    }
    let progress = progress(case);
    let message = match progress.outcome {
        Some(_) => format!("{message}, after it had ended"),
        None => format!("{message}, and it may have run there; it has no sublet.dev/failover, so it is not run again"),
    };
    case.show(case.shown().lost(&progress, reason, &message), Next::Done)
}

fn out_of_sight(case: &Case, cluster: &String) -> Action {
    if case.is_shut_out_of(cluster) {
        let message = format!("cluster {cluster} no longer shares this namespace, and it may still run there");
        return case.show(case.shown().saying(None, DispatchReason::Unreachable, message), LOOK_AGAIN);
    }
    if !case.is_out_of_sight(cluster) {
        return Action::Rest(LOOK_AGAIN);
    }
    let is_due = may_run_again(case) && case.chooser.is_overdue(cluster);
    if let Some(pick) = is_due.then(|| case.best(std::slice::from_ref(cluster))).flatten() {
        return send(
            case,
            pick.cluster,
            Some(News { reason: MoveReason::FailedOver, message: format!("cluster {cluster} is unreachable") }),
        );
    }
    let outlook = match (may_run_again(case), is_due) {
        (false, _) => "it is not sent elsewhere, since it has no sublet.dev/failover".into(),
        (true, false) => format!("it is sent elsewhere after {} s", case.chooser.settings.failover_after()),
        (true, true) => "no other cluster can take it".into(),
    };
    let message = format!("cluster {cluster} is unreachable, and it may still run there; {outlook}");
    case.show(case.shown().saying(None, DispatchReason::Unreachable, message), LOOK_AGAIN)
}

fn follow(case: &Case, placement: &Placement, cluster: &String, copy: &Copy) -> Action {
    let (there, signs, chooser) = (copy.stored.json(), case.signs_in(cluster), case.chooser);
    let count = |field: &str| there["status"][field].as_u64().unwrap_or(0);
    let is_uncounted = there["status"]["uncountedTerminatedPods"].as_object().is_some_and(|all| !all.is_empty());
    let started = placement.started || signs.has_a_node || count("succeeded") + count("failed") > 0 || is_uncounted;
    let recall = || Action::Recall { cluster: cluster.clone(), operations: copy::recall(copy) };
    let is_suspended = case.object["spec"]["suspend"] == true;

    let must_go = case.is_barred_from(cluster) || case.is_drained(cluster) || case.item.refusals.contains_key(cluster);
    let may_go = !started && !is_suspended && !has_any(&there, &VERDICTS);
    let is_restless = may_go && (must_go || chooser.has_passed(placement.since, chooser.settings.move_after()));
    let better =
        is_restless.then(|| case.best(std::slice::from_ref(cluster))).flatten().filter(|pick| pick.has_room || must_go);
    // A pod may start while it is being recalled, so it moves only once its controller says that none is left.
    let is_still = has_any(&there, &["Suspended"]) && count("active") + count("terminating") == 0;
    match (copy.stamp.as_str(), better) {
        (RECALLED, Some(pick)) if is_still => {
            let message = format!("it had not started in cluster {cluster}");
            return send(case, pick.cluster, Some(News { reason: MoveReason::Moved, message }));
        }
        (RECALLED, Some(_)) => return Action::Rest(LOOK_AGAIN),
        (_, Some(_)) => return recall(),
        // It must not start where it is no longer allowed, even with nowhere else to go.
        (stamp, None) if may_go && case.is_barred_from(cluster) => {
            let why = case.rank(&[]).err().unwrap_or_default();
            return if [HELD, RECALLED].contains(&stamp) {
                case.show(case.nowhere(&why), LOOK_AGAIN)
            } else {
                recall()
            };
        }
        // Its pods are being stopped, and with them would go all signs that it has run.
        (RECALLED, None) if started && !placement.started => {
            return case.show(case.shown().placed(&Placement { started, ..placement.clone() }), Next::Soon);
        }
        (_, None) => {}
    }

    let say = |holds, reason, what: &str| -> Shown {
        let (progress, left) = (JobProgress::of(&there).clipped(LONGEST_INDEXES), Default::default());
        let shown = case.shown().placed(&Placement { started, progress, left, ..placement.clone() }).following(&there);
        shown.saying(Some(holds), reason, format!("in cluster {cluster}: {what}"))
    };
    // Where nothing may be sent, it can still be stopped.
    let may_edit = is_suspended || chooser.may_send(cluster, &case.item.namespace) || copy.stamp == RECALLED;
    if let Some(operations) = copy::job_edit(&case.object, copy).filter(|_| may_edit) {
        match (case.item.refusals.get(cluster), case.item.lacks.get(cluster).filter(|_| copy.stamp == HELD)) {
            (Some(words), _) if !has_any(&there, &ENDS) => {
                return case.show(say(false, DispatchReason::Refused, words), LOOK_AGAIN);
            }
            (Some(_), _) => {}
            (None, Some(_)) if !chooser.has_passed(placement.since, DATA_OVERDUE) => return Action::Rest(Next::Soon),
            (None, Some(data)) => {
                return case.show(
                    say(
                        true,
                        DispatchReason::WaitingForData,
                        &format!("its {data} has not arrived; see the Events of that"),
                    ),
                    LOOK_AGAIN,
                );
            }
            (None, None) => return Action::Edit { cluster: cluster.clone(), operations },
        }
    }
    let unsettled = Duration::try_from(SETTLE - chooser.now.duration_since(placement.since)).ok();
    let (reason, what) = match &signs.waits_for {
        _ if has_any(&there, &ENDS) => (DispatchReason::Finished, "it has ended"),
        _ if let Some(rest) = unsettled.filter(|rest| *rest <= SETTLE.unsigned_abs()) => {
            return Action::Rest(Next::After(rest));
        }
        _ if is_suspended => (DispatchReason::Suspended, "it is suspended"),
        _ if signs.runs => (DispatchReason::Running, "it runs"),
        Some(reason) => (DispatchReason::Queued, reason.as_str()),
        None => (DispatchReason::Starting, "its pods are on their way"),
    };
    case.show(say(true, reason, what), if may_go { LOOK_AGAIN } else { Next::Done })
}

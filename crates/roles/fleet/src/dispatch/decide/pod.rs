//! A pod for a virtual node is given a member once. The syncer does the rest.

use serde_json::json;
use sublet_api::fleet::DispatchReason;
use sublet_api::names::GATE;
use sublet_runtime::Next;
use sublet_workload::Template;

use super::{Action, Case, LOOK_AGAIN};

pub(super) fn decide(case: &Case) -> Action {
    if case.work.is_over || Template::of_pod(&case.object).gates().any(|gate| gate != GATE) {
        return Action::Rest(Next::Done);
    }
    if let Some(cluster) = case.work.placement.as_ref().and_then(|placement| placement.clusters.first()) {
        let has_a_node = case
            .chooser
            .member_snapshot(cluster)
            .is_some_and(|member_snapshot| member_snapshot.member.spec.virtual_node);
        if case.chooser.member_snapshot(cluster).is_none()
            && case.work.placement.as_ref().is_some_and(|it| it.left.is_empty())
        {
            // Its MemberCluster is only missing.
            return Action::Rest(Next::Done);
        }
        return match case.work.fleet_request.may_fail_over && case.is_out_of_sight(cluster) {
            // As when a real node is deleted. Its owner makes another.
            _ if !has_a_node => Action::DeletePod,
            true if case.chooser.is_overdue(cluster) => Action::DeletePod,
            true => Action::Rest(LOOK_AGAIN),
            false => Action::Rest(Next::Done),
        };
    }
    let with_its_gang = case.item.gang_is_in.clone().filter(|cluster| !case.is_barred_from(cluster));
    match with_its_gang.map_or_else(|| case.rank(&[]).map(|mut picks| picks.swap_remove(0).cluster), Ok) {
        Ok(cluster) => Action::Admit { cluster },
        Err(why) => {
            let mut shown = case.shown();
            shown.object["status"]["reason"] = json!(DispatchReason::NoCluster.to_string());
            shown.object["status"]["message"] = json!(format!("no cluster can take it now: {why}"));
            case.show(shown, LOOK_AGAIN)
        }
    }
}

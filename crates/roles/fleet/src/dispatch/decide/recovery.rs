//! Work takes back the copies that it has lost sight of: after a restore, or a write that admission did not see.

use serde_json::Value;
use sublet_api::Kind;
use sublet_api::fleet::{DispatchReason, Placement};

use super::{Action, Case, Item, LOOK_AGAIN};
use crate::dispatch::cached::Copy;
use crate::dispatch::copy::{HELD, RECALLED};

/// `None` where the record is in order.
pub(super) fn decide(case: &Case) -> Option<Action> {
    let (work, hub) = (case.work, case.chooser.hub);
    match (case.item.kind, &work.placement, &work.saved) {
        (Kind::POD, ..) => None,
        (Kind::DEPLOYMENT, ..) if work.stand_in.is_none() => Some(Action::Hold),
        // The same hub's record came with a file that was saved from earlier work, which is being run again.
        (_, None, Some(saved)) if saved.hub != hub => {
            let (uid, original) = (work.stored.uid.clone(), saved.identity().into());
            Some(case.record(&Placement { uid, original, hub: hub.into(), restored: true, ..saved.clone() }))
        }
        (_, None, _) => adopt(case).or_else(|| await_member(case)),
        (_, Some(placement), _) if placement.hub != hub => {
            Some(case.record(&Placement { hub: hub.into(), ..placement.clone() }))
        }
        (_, Some(placement), _) if placement.restored => bring_up_to_date(case, placement),
        _ => None,
    }
}

fn may_run(copy: &Copy) -> bool {
    !copy.is_being_deleted && ![HELD, RECALLED].contains(&copy.stamp.as_str())
}

/// For work that has no record, as when it comes from Git.
fn adopt(case: &Case) -> Option<Action> {
    // Other work may have been given the same name.
    let part = |object: &Value| match case.item.kind {
        Kind::JOB => object["spec"]["template"]["spec"]["containers"].clone(),
        _ => object["spec"]["selector"].clone(),
    };
    let is_its_own = |cluster: &String, copy: &Copy| {
        copy.original == case.work.stored.uid
            || case.item.in_doubt.contains(cluster) && part(&copy.stored.json()) == part(&case.object)
    };
    let (cluster, copy) = case.item.copies.iter().find(|(cluster, copy)| may_run(copy) && is_its_own(cluster, copy))?;
    let mut placement = Placement { restored: true, ..case.placement_in(vec![cluster.clone()]) };
    if copy.original != placement.uid {
        placement.original.clone_from(&copy.original);
    }
    if case.item.kind == Kind::JOB {
        placement.copy.clone_from(&copy.stored.uid);
    }
    Some(case.record(&placement))
}

fn await_member(case: &Case) -> Option<Action> {
    let Item { kind, namespace, name, .. } = case.item;
    let cluster = case.chooser.unseen_doubt(namespace, &format!("{} {name}", kind.name))?;
    let message = format!(
        "it may run in cluster {cluster} already, which is out of sight; if that has gone for good, run sublet settle \
         --cluster {cluster}"
    );
    Some(case.show(case.shown().saying(None, DispatchReason::Unreachable, message), LOOK_AGAIN))
}

/// The work may have moved after its record was saved, and then the copies that run say where it is.
fn bring_up_to_date(case: &Case, before: &Placement) -> Option<Action> {
    let (namespace, mut placement) = (&case.item.namespace, before.clone());
    let running = case.item.copies.iter().filter(|(_, copy)| copy.original == before.identity() && may_run(copy));
    let running: Vec<_> = running.collect();
    if case.item.kind == Kind::DEPLOYMENT && !running.is_empty() {
        placement.clusters.retain(|it| !case.chooser.sees(it, namespace) || case.item.copies.contains_key(it));
        placement.clusters.extend(running.iter().map(|(cluster, _)| *cluster).filter(|it| !before.has(it)).cloned());
    } else if let Some((cluster, copy)) = running.first()
        && running.iter().all(|(_, copy)| copy.stored.uid != before.copy)
    {
        (placement.clusters, placement.copy) = (vec![(*cluster).clone()], copy.stored.uid.clone());
    }
    let is_lost = case.item.kind == Kind::JOB && case.item.copies.values().all(|it| it.stored.uid != placement.copy);
    placement.restored = is_lost || !case.chooser.sees_everywhere(namespace);
    (placement != *before).then(|| case.record(&placement))
}

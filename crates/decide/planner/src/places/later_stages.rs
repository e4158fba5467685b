//! Stand-ins for the pods that a waiting gang's owner makes only once the earlier ones run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_cluster::{Pod, PodState, Snapshot};

use crate::ledger::Ledger;

pub(super) fn stand_ins(snapshot: &Snapshot, ledger: &Ledger) -> Vec<Arc<Pod>> {
    let mut gangs: BTreeMap<&str, BTreeMap<&str, Vec<&Pod>>> = BTreeMap::new();
    for pod in snapshot.pods.iter().filter(|pod| !pod.later.is_empty()) {
        gangs.entry(&pod.namespace).or_default().extend(pod.workload().map(|gang| (gang, Vec::new())));
    }
    if gangs.is_empty() {
        return Vec::new();
    }
    // The later stages of these have their places already.
    let released: BTreeSet<_> = ledger.releases.iter().flat_map(|release| release.pods.keys()).collect();

    let mut stand_ins = Vec::new();
    for (namespace, mut gangs) in gangs {
        for (_, pod) in snapshot.pods_in(namespace).filter(|(_, pod)| pod.ends.is_none()) {
            if let Some(members) = pod.workload().and_then(|gang| gangs.get_mut(gang)) {
                members.push(pod);
            }
        }
        for members in gangs.values() {
            let mut earlier = members.clone();
            earlier.retain(|pod| !pod.later.is_empty() && !released.contains(&pod.uid));
            earlier.sort_by_key(|pod| (pod.part().0, &pod.uid));
            add_for_a_gang(snapshot, &earlier, members, &mut stand_ins);
        }
    }
    stand_ins
}

fn add_for_a_gang(snapshot: &Snapshot, earlier: &[&Pod], members: &[&Pod], stand_ins: &mut Vec<Arc<Pod>>) {
    let mut seen = BTreeSet::new();
    for pod in earlier {
        // A stand-in's UID has to be the same in each pass, whatever other gangs wait.
        let first = stand_ins.len();
        for (later, followers) in &pod.later {
            let Some(membership) = &later.membership else { continue };
            // Each leader has its own followers. Any other pods are the same for all who speak of them.
            let is_first = seen.insert((later.part(), followers.is_some()));
            if seen.contains(&(later.part(), false)) && (followers.is_some() || !is_first) {
                continue;
            }
            let is_its = |other: &&&Pod| {
                let leader = other.membership.as_ref().and_then(|it| it.leader.as_deref());
                let is_beside_it = leader.map_or(followers.is_none() || other.owner == pod.owner, |leader| {
                    members
                        .iter()
                        .any(|it| it.membership.as_ref().and_then(|own| own.leads_as(&it.uid)) == Some(leader))
                });
                other.part() == later.part() && is_beside_it
            };
            let (done, living): (Vec<&Pod>, Vec<_>) =
                members.iter().filter(is_its).partition(|it| matches!(it.state, PodState::Succeeded(_)));
            let done = snapshot.listers.finished(&pod.namespace, membership, &membership.role).max(done.len() as u64);
            for _ in living.len() as u64 + done..followers.unwrap_or(membership.role_size) {
                stand_ins.push(Arc::new(stand_in(pod, later, followers.is_some(), stand_ins.len() - first)));
            }
        }
    }
}

/// It has the name of the real pod, so that whatever is said of it points there.
fn stand_in(earlier: &Pod, later: &Pod, is_a_follower: bool, number: usize) -> Pod {
    // The leader's own affinity then keeps its followers in its domain, and other leaders out of that.
    let mut labels = if is_a_follower { earlier.labels.clone() } else { BTreeMap::new() };
    labels.extend(later.labels.clone());
    Pod {
        namespace: earlier.namespace.clone(),
        name: earlier.name.clone(),
        uid: format!("{}+{number}", earlier.uid),
        created: earlier.created,
        turn: earlier.turn,
        labels,
        owner: earlier.owner.clone(),
        is_a_copy: earlier.is_a_copy,
        lineage: earlier.lineage.clone(),
        submitter: earlier.submitter.clone(),
        priority: earlier.priority,
        restarts_always: earlier.restarts_always,
        time_limit: earlier.time_limit,
        ..later.clone()
    }
}

//! The order of one tenant's waiting pods.

use std::collections::BTreeMap;

use crate::gangs::{Gang, GangPod, LineKey, Unit};
use crate::ids::PodId;
use crate::objects::{Pod, PodState, QueueKey};
use crate::snapshot::Snapshot;

/// The waiting pods among a tenant's pods, with the first in line first. Released pods matter for their gangs' places.
pub fn line<'a>(pods: &[&'a Pod]) -> Vec<&'a Pod> {
    let mut pods = pods.to_vec();
    pods.sort_by_key(|pod| (&pod.namespace, &pod.name));
    let key_of = |id: PodId| QueueKey::new(id, pods[usize::from(id)]);
    let mut gangs: BTreeMap<(&str, &str), Vec<GangPod>> = BTreeMap::new();
    let mut units = Vec::new();
    for (position, &pod) in pods.iter().enumerate() {
        // A Job's finished pods hold no place in its gang.
        if matches!(pod.state, PodState::Succeeded(_)) {
            continue;
        }
        if let Some(membership) = &pod.membership {
            gangs.entry((&pod.namespace, &membership.gang)).or_default().push(GangPod {
                id: position.into(),
                pod,
                membership,
                is_released: matches!(pod.state, PodState::Released(_) | PodState::Bound(_)),
                released_at: pod.released,
                is_leaving: pod.ends.is_some(),
            });
        } else if pod.waits() {
            units.push((LineKey::new([key_of(position.into())].into_iter(), false), vec![pod]));
        }
    }
    for gang in gangs.into_values() {
        let first_unit = units.len();
        for Unit { pods: ids, after, completes_the_gang, .. } in Gang::new(gang, &Snapshot::default()).waiting {
            let own: Vec<_> = ids.iter().map(|&id| pods[usize::from(id)]).collect();
            let key = match after {
                Some(earlier) => units[first_unit + earlier].0,
                None => LineKey::new(ids.into_iter().map(key_of), completes_the_gang),
            };
            units.push((key, own));
        }
    }
    units.sort_by_key(|(key, _)| *key);
    units.into_iter().flat_map(|(_, pods)| pods).collect()
}

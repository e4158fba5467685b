//! The pods that have left their workloads since the last snapshot. The next snapshot cannot show those by itself.

use std::sync::Arc;

use crate::objects::{Pod, PodState};

#[derive(Clone)]
pub struct Departure {
    /// This is the pod as it was last seen.
    pub pod: Arc<Pod>,
    /// Otherwise it was deleted.
    pub has_failed: bool,
}

/// The queue's pods in `before` that are being deleted in `now`, or are not there any more. Those may also have ended.
pub fn deletions<'a>(before: &'a [Arc<Pod>], now: &'a [Arc<Pod>]) -> Vec<&'a Arc<Pod>> {
    let (mut found, mut now) = (Vec::new(), now.iter().peekable());
    for pod in before {
        // This spares a look at nearly every pod.
        if now.next_if(|same| Arc::ptr_eq(same, pod)).is_some() {
            continue;
        }
        while now.next_if(|other| (&other.namespace, &other.name) < (&pod.namespace, &pod.name)).is_some() {}
        let later = now.peek().copied().filter(|later| later.uid == pod.uid);
        let stays = later.is_some_and(|later| later.ends.is_none());
        if !stays && pod.ends.is_none() && pod.is_queued() && !matches!(pod.state, PodState::Succeeded(_)) {
            // It may have been released in between.
            found.push(later.unwrap_or(pod));
        }
    }
    found
}

//! The cap on a tenant's waiting pods is soft: a hard one would leave gangs half made for good.

use super::prelude::*;

const RULE: Rule = Rule::new("backlog-full", Wall::Gpus, "new GPU work while `quota.waitingPods` pods wait");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let (waiting, cap) = (pod.context.lookups.waiting_pods, pod.rules().quota.backlog_cap());
    // What a controller makes on the way to its pods was accepted with the whole.
    let is_accepted = if pod.is_real { pod.membership().is_some() } else { !pod.context.lookups.owners.is_empty() };
    if waiting >= cap && pod.uses_gpus && !is_accepted {
        let message = format!("tenant {} has a full backlog of {cap} waiting pods", pod.context.tenant);
        found.add(&RULE, pod.place_of_gpus(), message, "wait for some to start, or delete some");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_full_backlog_refuses_new_work_but_not_the_rest_of_a_gang() {
        let (mut case, member) = (Case::new(json!({"quota": {"waitingPods": 5}})), gpu_pod(Some("training")));
        let gang = job(4, member.clone());
        case.lookups.waiting_pods = 4;
        assert_eq!(case.refusals(&gang), NONE);
        case.lookups.waiting_pods = 5;
        assert_eq!([case.refusals(&gang), case.refusals(&member)], [["backlog-full"]; 2]);
        assert_eq!(case.update_refusals(&gang, &gang), NONE);
        case.lookups.owners = [gang].into();
        assert_eq!(case.refusals(&member), NONE);
    }
}

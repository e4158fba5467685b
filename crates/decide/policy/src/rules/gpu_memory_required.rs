use sublet_gpu::Need;

use super::prelude::*;

const RULE: Rule = Rule::new(
    "gpu-memory-required",
    Wall::Gpus,
    "a GPU pod without `gpu-memory`, where the tenant has `requireGpuMemory`",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    if pod.rules().require_gpu_memory == Some(true) && !pod.gpus.is_empty() && pod.annotation(Need::MEMORY).is_none() {
        let message = format!("tenant {} has to say how much GPU memory each pod needs", pod.context.tenant);
        found.add(&RULE, pod.place_of_gpus(), message, format!("set the annotation {}, such as 20Gi", Need::MEMORY));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_tenant_can_demand_it() {
        let case = Case::new(json!({"requireGpuMemory": true}));
        assert_eq!(case.refusals(&asking("training", 1, json!({}))), ["gpu-memory-required"]);
        assert_eq!(case.refusals(&asking("training", 1, json!({"gpu-memory": "1Gi"}))), NONE);
    }
}

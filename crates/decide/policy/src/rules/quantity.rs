//! The API server refuses these too, but not in a custom kind, and `check` has no API server.

use serde::Deserialize;
use sublet_gpu::Quantity;
use sublet_workload::pointer;

use super::prelude::*;

const RULE: Rule =
    Rule::new("quantity", Wall::Compute, "a request or limit that is no quantity, such as `16GB`").always();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    for (container, part) in
        pod.containers.iter().flat_map(|container| ["limits", "requests"].map(|part| (container, part)))
    {
        for (name, value) in container.value["resources"][part].as_object().into_iter().flatten() {
            // A workflow or a template engine fills those in later.
            let is_placeholder = text(value).contains(['{', '$']) || value.is_null();
            if !is_placeholder && Quantity::deserialize(value).is_err() {
                let field = pointer(&format!("{}/resources/{part}", container.pointer), name);
                let message = format!("container {} has {value} for {name}, which is no quantity", container.name());
                found.add(&RULE, field, message, "write one such as 2, 500m or 16Gi");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_slip_is_refused_and_a_placeholder_is_not() {
        let refusals = |value| Case::new(json!({})).refusals(&pod(json!({"limits": {"memory": value}})));
        assert_eq!([json!("16GB"), json!(-1)].map(refusals), [["quantity"]; 2]);
        assert_eq!([json!("{{inputs.memory}}"), json!(0.5)].map(refusals), [NONE; 2]);
    }
}

use sublet_api::Mesh;

use super::prelude::*;

const RULE: Rule = Rule::new(
    "mesh-opt-out",
    Wall::Network,
    "a pod that leaves the tenant's mesh or opens ports past it, without `allow.meshOptOut`",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let Some(mesh) = pod.rules().mesh.filter(|_| pod.rules().allow.mesh_opt_out != Some(true)) else { return };
    for (field, key, value) in pod.template.own("labels").chain(pod.template.own("annotations")) {
        let opts_out = match (mesh, key) {
            (Mesh::Istio, "sidecar.istio.io/inject") => value != "true",
            (Mesh::Istio, "istio.io/dataplane-mode") => value == "none",
            (Mesh::Istio, "sidecar.istio.io/interceptionMode") => value == "NONE",
            (Mesh::Istio, "traffic.sidecar.istio.io/excludeInboundPorts") => !value.is_empty(),
            (Mesh::Istio, "traffic.sidecar.istio.io/includeInboundPorts") => value != "*",
            (Mesh::Linkerd, "linkerd.io/inject") => value != "enabled",
            (Mesh::Linkerd, "config.linkerd.io/skip-inbound-ports") => !value.is_empty(),
            (Mesh::Linkerd, "config.linkerd.io/default-inbound-policy") => {
                !["all-authenticated", "cluster-authenticated", "deny"].contains(&value)
            }
            _ => false,
        };
        if opts_out {
            let fix = "remove it, or ask an admin for the Tenant's allow.meshOptOut";
            found.add(&RULE, field, format!("{key}: {value} takes traffic out of the mesh"), fix);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn it_matters_only_in_a_mesh() {
        let pod = with(pod(json!({})), "/metadata/labels/sidecar.istio.io~1inject", "false");
        assert_eq!(Case::new(json!({"mesh": "istio"})).refusals(&pod), ["mesh-opt-out"]);
        assert_eq!(Case::new(json!({"mesh": "istio", "allow": {"meshOptOut": true}})).refusals(&pod), NONE);
        assert_eq!(Case::new(json!({})).refusals(&pod), NONE);
    }
}

//! Work for the fleet has to say so in a way that takes effect, and has to have a cluster to go to.

use sublet_api::fleet::{MANAGER, STAND_IN};
use sublet_api::names::label::FLEET;
use sublet_workload::{FleetRequest, pointer, stand_in};

use super::prelude::*;

pub(crate) const INVALID: Rule =
    Rule::new("fleet-invalid", Wall::Gpus, "a label or an annotation for the fleet that could not take effect")
        .always();
pub(crate) const NO_CLUSTER: Rule =
    Rule::new("fleet-no-cluster", Wall::Gpus, "work for the fleet that may go to none of its tenant's `clusters`")
        .always();
pub(super) const CHECK: Check = Check(&[INVALID, NO_CLUSTER], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], _: &Context, found: &mut Findings) {
    let (Some(pod), kind) = (pods.first(), text(&object["kind"])) else { return };
    let (label, written) = (pointer("/metadata/labels", FLEET), &object["metadata"]["labels"][FLEET]);
    let is_owned = object["metadata"]["ownerReferences"][0].is_object();
    if !written.is_null() && written != "true" && written != "false" {
        found.add(&INVALID, &label, format!("{FLEET} cannot be {written}"), "write \"true\", in quotes");
    } else if written == "true"
        && !FleetRequest::is_marked(object)
        && !is_owned
        && FleetRequest::of(object).is_none()
        && !pod.is_real
    {
        let fix = "put it on a Job, a Deployment or a CronJob's jobTemplate, or let the pods tolerate a virtual node";
        found.add(&INVALID, &label, format!("a {kind} with the label {FLEET} would still run here"), fix);
    } else if !pod.is_real
        && stand_in::is_gated(pod.spec())
        && (kind != "Deployment" || !FleetRequest::is_marked(object))
    {
        let message = format!("with the scheduling gate {STAND_IN}, its pods would never run");
        found.add(&INVALID, pod.at("schedulingGates"), message, "remove that gate");
    } else if FleetRequest::is_marked(object)
        && object["spec"]["managedBy"].as_str().is_some_and(|name| name != MANAGER)
    {
        found.add(&INVALID, "/spec/managedBy", "another controller manages it", "remove managedBy");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::fleet::{SCHEDULER, TAINT};

    use super::*;
    use crate::fixtures::*;

    fn case() -> Case {
        let tenant =
            json!({"gpus": {"limit": 0}, "clusters": [{"name": "big", "gpus": {"limit": 8}}, {"name": "small"}]});
        Case::new(tenant).member("big", "NVIDIA-H100-80GB-HBM3", 8, json!({"virtualNode": true})).member(
            "small",
            "NVIDIA-L4",
            2,
            json!({}),
        )
    }

    fn marked(pods: u32, pod: Value) -> Value {
        with(job(pods, pod), "/metadata/labels/sublet.dev~1fleet", "true")
    }

    #[test]
    fn it_is_judged_by_the_members_hardware_and_its_budget_there() {
        let asks = |pods, gpus, asks| marked(pods, asking("training", gpus, asks));
        assert_eq!(case().refusals(&asks(1, 8, json!({}))), NONE);
        assert_eq!(case().refusals(&asks(1, 1, json!({"gpu-model": "L4"}))), NONE);
        assert_eq!(case().refusals(&asks(1, 1, json!({"gpu-model": "A100"}))), ["no-such-hardware"]);
        assert!(case().refusal(&asks(2, 8, json!({}))).starts_with("[gang-over-limit] in cluster big, its 2 pods"));
        assert_eq!(
            case().refusals(&asks(1, 8, json!({"cluster-selector": "sublet.dev/cluster=small"}))),
            ["no-such-hardware"]
        );
        let nowhere = case().refusal(&asks(1, 1, json!({"cluster-selector": "region=eu"})));
        assert!(nowhere.contains("big does not match its sublet.dev/cluster-selector; small does not"), "{nowhere}");
        assert!(Case::new(json!({})).refusal(&asks(1, 1, json!({}))).contains("tenant alpha has no member cluster"));
    }

    #[test]
    fn what_could_not_take_effect_is_refused() {
        let plain = job(1, pod(json!({})));
        let marked = |asks| marked(1, asking("training", 1, asks));
        for (object, words) in [
            (marked(json!({"cluster-selector": "region: eu"})), "such as region=eu"),
            (marked(json!({"spread": "2"})), "only a Deployment"),
            (with(marked(json!({})), "/spec/managedBy", "kueue.x-k8s.io/multikueue"), "remove managedBy"),
            (with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "yes"), "write \"true\""),
            (
                with(with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "true"), "/kind", "StatefulSet"),
                "would still run here",
            ),
        ] {
            let refusal = case().refusal(&object);
            assert!(refusal.starts_with("[fleet-invalid]") && refusal.contains(words), "{refusal}");
        }
        let labelled = with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "true");
        assert_eq!(
            [case().update_refusals(&labelled, &plain), case().update_refusals(&plain, &labelled)],
            [["fleet-invalid"]; 2]
        );
    }

    #[test]
    fn a_pod_for_a_virtual_node_gets_no_device_of_the_hubs_and_outlasts_an_outage() {
        let unreachable =
            json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 300});
        let tolerations = json!([{"key": TAINT, "operator": "Exists"}, unreachable]);
        let pod = |asks| with(asking("interactive", 1, asks), "/spec/tolerations", tolerations.clone());
        let spec = case().mixed_cluster().mutated(&pod(json!({"gpu-memory": "8Gi"})))["spec"].take();
        assert_eq!(
            (&spec["schedulerName"], &spec["tolerations"][1]["tolerationSeconds"]),
            (&json!(SCHEDULER), &Value::Null)
        );
        assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"nvidia.com/gpu": 1}));
        assert_eq!(case().mutated(&pod(json!({"failover": "true"})))["spec"]["tolerations"][1], unreachable);
        assert_eq!(case().refusals(&pod(json!({"gpu-model": "L4"}))), ["no-such-hardware"]);
    }
}

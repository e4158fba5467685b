use std::collections::BTreeMap;

use serde_json::{Value, json};
use sublet_api::WorkloadClass;
use sublet_api::names::annotation::{BORROW, CLAIMS, DEVICE, PREFERRED_TOPOLOGY, TOPOLOGY};
use sublet_gpu::{Need, Quantity, quantities};
use sublet_workload::{Resources, Template, items, text};

use super::{Constraints, Neighbours};

/// What a pod asks for. Pods that ask for the same share one, and the planner works on it only once.
#[derive(Debug, PartialEq)]
pub struct Demand {
    /// From its priority class, which cannot be changed.
    pub class: Option<WorkloadClass>,
    /// Its effective request, with 1 of `pods`.
    pub request: Resources,
    /// The GPUs in each DRA claim that it shares, and under `""` in its own.
    pub(crate) claims: BTreeMap<String, Resources>,
    pub(crate) constraints: Constraints,
    pub(crate) host_ports: Vec<HostPort>,
    pub(crate) neighbours: Neighbours,
    pub(crate) may_borrow: bool,
    /// A node label, and whether one value of it is required and not just preferred.
    pub(crate) topology: Option<(String, bool)>,
    /// It has a constraint that only the scheduler can judge.
    pub(crate) is_opaque: bool,
    /// Someone has applied the pod on the server's side, and owns its nodeSelector as a whole. If we
    /// added a key, applying it again would be a conflict.
    pub(crate) selector_is_owned: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct HostPort {
    port: u64,
    protocol: String,
    /// Empty for all addresses.
    address: String,
}

impl HostPort {
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_empty() || other.address.is_empty() || self.address == other.address)
    }
}

impl Demand {
    /// The part of a pod that its demand is read from. Where it may go matters only while it waits.
    pub(crate) fn essence(pod: &Value, waits: bool) -> Value {
        let (template, spec) = (Template::of_pod(pod), &pod["spec"]);
        let ports = template.containers().flat_map(|container| items(&container.value["ports"]));
        let ports: Value = ports.filter(|port| port["hostPort"].as_u64() > Some(0)).cloned().collect();
        let needs = Need::ANNOTATIONS.map(|(key, _)| key);
        let keys = [BORROW, CLAIMS, DEVICE, TOPOLOGY, PREFERRED_TOPOLOGY].into_iter().chain(needs);
        let annotations: Value =
            keys.filter_map(|key| Some((key, pod["metadata"]["annotations"].get(key)?.clone()))).collect();
        let mut essence = json!({
            "metadata": {"annotations": annotations},
            "spec": {
                "priorityClassName": spec["priorityClassName"],
                "affinity": {"podAntiAffinity": spec["affinity"]["podAntiAffinity"]},
            },
            "request": template.request(),
            "ports": ports,
        });
        if waits {
            for field in ["nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"] {
                essence["spec"][field] = spec[field].clone();
            }
            let is_applied = items(&pod["metadata"]["managedFields"]).iter().any(|entry| entry["operation"] == "Apply");
            essence["selectorIsOwned"] = json!(is_applied && spec["nodeSelector"].is_object());
            let is_made_for_it = |volume: &Value| volume["ephemeral"].is_object();
            essence["opaque"] =
                json!(template.claims().next().is_some() || items(&spec["volumes"]).iter().any(is_made_for_it));
        }
        essence
    }

    pub(crate) fn of(essence: &Value) -> Self {
        let annotation = |key| essence["metadata"]["annotations"][key].as_str();
        let class = WorkloadClass::from_priority_class(text(&essence["spec"]["priorityClassName"]));
        let mut request = quantities(&essence["request"]);
        request.insert("pods".into(), Quantity::from_units(1));
        let host_port = |port: &Value| HostPort {
            port: port["hostPort"].as_u64().unwrap_or(0),
            protocol: port["protocol"].as_str().unwrap_or("TCP").into(),
            address: port["hostIP"].as_str().filter(|address| *address != "0.0.0.0").unwrap_or_default().into(),
        };
        let neighbours = Neighbours::of(&essence["spec"]);
        let topology = |key, required| Some((annotation(key)?.to_owned(), required));
        Self {
            class,
            request,
            claims: annotation(CLAIMS).and_then(|claims| serde_json::from_str(claims).ok()).unwrap_or_default(),
            constraints: Constraints::of(essence),
            host_ports: items(&essence["ports"]).iter().map(host_port).collect(),
            may_borrow: class != Some(WorkloadClass::RealTime) && annotation(BORROW) != Some("false"),
            topology: topology(TOPOLOGY, true).or_else(|| topology(PREFERRED_TOPOLOGY, false)),
            is_opaque: essence["opaque"] == true || neighbours.are_partly_unknown,
            selector_is_owned: essence["selectorIsOwned"] == true,
            neighbours,
        }
    }
}

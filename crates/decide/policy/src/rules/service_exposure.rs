use super::prelude::*;

const NODE_PORT: Rule = Rule::new("node-port", Wall::Network, "a Service of type NodePort, without `allow.nodePorts`");
const LOAD_BALANCER: Rule =
    Rule::new("load-balancer", Wall::Network, "a Service of type LoadBalancer, without `allow.loadBalancers`");
const EXTERNAL_IP: Rule =
    Rule::new("external-ip", Wall::Network, "a Service with external IPs, without `allow.externalIPs`");
pub(super) const CHECK: Check = Check(&[NODE_PORT, LOAD_BALANCER, EXTERNAL_IP], Subject::Object(check));

fn check(object: &Value, _: &[Pod], context: &Context, found: &mut Findings) {
    if object["kind"] != "Service" || object["apiVersion"] != "v1" {
        return;
    }
    let (spec, allow) = (&object["spec"], &context.spec.rules.allow);
    let fix = |what: &str, grant: &str| format!("{what}, or ask an admin for the Tenant's allow.{grant}");
    let internal = "use type ClusterIP and kubectl port-forward";
    if spec["type"] == "NodePort" && allow.node_ports != Some(true) {
        found.add(&NODE_PORT, "/spec/type", "a NodePort opens a port on every node", fix(internal, "nodePorts"));
    }
    if spec["type"] == "LoadBalancer" && allow.load_balancers != Some(true) {
        let message = "a LoadBalancer opens the Service to the outside";
        found.add(&LOAD_BALANCER, "/spec/type", message, fix(internal, "loadBalancers"));
    }
    for address in items(&spec["externalIPs"]).iter().filter(|_| allow.external_ips != Some(true)) {
        let message = format!("the external IP {} would take every tenant's traffic to that address", text(address));
        found.add(&EXTERNAL_IP, "/spec/externalIPs", message, fix("remove externalIPs", "externalIPs"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn each_grant_opens_only_its_own() {
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "spec": {"type": "NodePort", "externalIPs": ["192.0.2.1"]}});
        let refusals = |allow| Case::new(json!({"allow": allow})).refusals(&service);
        assert_eq!(refusals(json!({"loadBalancers": true})), ["node-port", "external-ip"]);
        assert_eq!(refusals(json!({"nodePorts": true, "externalIPs": true})), NONE);
    }
}

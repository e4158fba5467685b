//! What one tenant's pods and Services may do to the others.

use crate::harness::*;

#[test]
fn a_cpu_pod_cannot_evict_or_enter_what_is_dedicated_to_another_tenant() {
    let cluster = Cluster::private("neighbours");
    let team = Team::on(&cluster, "alpha", json!({}));
    let host = |name: &str| json!({"matchLabels": {"kubernetes.io/hostname": name}});
    let pools = [
        pool("theirs", json!({"nodeSelector": host("h100-1"), "tenants": ["beta"]})),
        pool("strict", json!({"nodeSelector": host("h100-2"), "cpuPods": "forbid"})),
    ];
    team.admin.apply(&list(pools)).ok();
    team.admin.sees("gpupool strict", "/status/nodes", 1);
    let typo = json!({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]});
    team.admin.apply(&pool("theirs", json!({"nodeSelector": typo}))).fails("Unsupported value: \"in\"");

    let tolerant =
        |name| pod(name, json!({})).set("/spec/tolerations", json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]));
    team.editor.apply(&tolerant("avoids").set("/spec/priorityClassName", "system-node-critical")).ok();
    team.editor.sees("pod avoids", "/spec/nodeName", "cpu-1");
    let spec = &team.editor.get("pod avoids")["spec"];
    assert_eq!((&spec["priority"], &spec["preemptionPolicy"]), (&json!(0), &json!("Never")));
    for (node, outcome) in [("h100-1", "False"), ("h100-2", "False"), ("h100-3", "True")] {
        team.editor.apply(&tolerant(node).set("/spec/nodeSelector", host(node)["matchLabels"].take())).ok();
        team.editor.run(&format!("wait pod/{node} --for condition=PodScheduled={outcome}")).ok();
    }
}

#[test]
fn services_stay_inside_until_an_admin_allows_more() {
    let team = Team::new("services", json!({}));
    let service = object("v1", "Service", "web", json!({"ports": [{"port": 80}]}));
    team.editor.apply(&service).ok();
    team.editor.patch("service web", json!({"spec": {"type": "NodePort"}})).forbidden("[node-port]");
    team.editor.patch("service web", json!({"spec": {"externalIPs": ["192.0.2.1"]}})).forbidden("[external-ip]");
    team.change(json!({"allow": {"loadBalancers": true}}));
    team.editor.patch("service web", json!({"spec": {"type": "LoadBalancer"}})).ok();
    team.change(json!({}));
    team.editor.patch("service web", json!({"spec": {"ports": [{"port": 81}]}})).ok();
}

#[test]
fn a_pod_cannot_shed_its_limits_after_it_is_made() {
    let team = Team::new("shed", json!({"registries": ["example.com"], "network": {"bandwidth": {"egress": "1G"}}}));
    team.editor.apply(&pod("p", json!({}))).ok();
    team.editor.sees("pod p", "/metadata/annotations/kubernetes.io~1egress-bandwidth", "1G");
    team.editor.run("annotate pod p kubernetes.io/egress-bandwidth-").forbidden("[bandwidth]");
    team.editor.run("set image pod/p main=example.org/work").fails("[registry]");
    team.editor.run("set image pod/p main=example.com/work:2").ok();
    let blanket = json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}]);
    team.editor.run(&format!("patch pod p --type json -p '{blanket}'")).ok();
    assert!(team.editor.get("pod p")["spec"]["tolerations"].as_array().unwrap().iter().all(|t| t["key"].is_string()));
}

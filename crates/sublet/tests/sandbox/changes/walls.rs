//! Enforcing an adopted namespace only tightens it.

use super::*;
use crate::reachability::End::Pod;
use crate::reachability::Network;

#[test]
fn an_adopted_namespace_keeps_its_stricter_walls_until_the_tenant_asks_otherwise() {
    let admin = Cluster::shared().admin();
    let namespace = |name| object("v1", "Namespace", name, json!({}));
    let level = "pod-security.kubernetes.io/enforce";
    admin.create(&list([namespace("ml-prod").label(level, "restricted"), namespace("ml-dev")])).ok();
    let closed = json!({"podSelector": {}, "policyTypes": ["Ingress"]});
    admin.with("-n ml-prod").create(&object("networking.k8s.io/v1", "NetworkPolicy", "closed", closed)).ok();
    let reaches = |from, to| Network::read(&admin).allows(Pod(from), Pod(to), "TCP", 80);

    let spec = json!({"namespaces": ["ml-prod", "ml-dev"]});
    let team = Team::new("stricter", spec.clone().set("/mode", "audit"));
    team.change(spec.clone());
    let levels =
        || ["ml-prod", "ml-dev"].map(|name| admin.get(&format!("ns {name}"))["metadata"]["labels"][level].take());
    assert_eq!(levels(), ["restricted", "baseline"]);
    team.editor.dry_run(&pod("root", json!({}))).forbidden("restricted");
    assert_eq!([reaches("ml-dev", "ml-prod"), reaches("ml-prod", "ml-dev")], [false, true]);

    team.change(spec.set("/podSecurity", "baseline").set("/network/ingress", json!([{"namespace": "ml-dev"}])));
    assert_eq!(levels(), ["baseline", "baseline"]);
    assert!(reaches("ml-dev", "ml-prod"));
}

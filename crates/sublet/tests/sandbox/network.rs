//! The network wall. The sandbox carries no packets, so the stored policies are evaluated instead.

use crate::harness::*;
use crate::reachability::End::{Address, Pod};
use crate::reachability::Network;

#[test]
fn each_tenant_reaches_exactly_what_it_is_allowed() {
    let cluster = Cluster::private("network");
    let admin = cluster.admin();
    for namespace in ["monitoring", "registry", "elsewhere", "openshift-dns"] {
        admin.run(&format!("create namespace {namespace}")).ok();
    }
    let dns = object("v1", "Service", "kube-dns", json!({"clusterIP": "10.96.0.10", "ports": [{"port": 53}]}));
    admin.with("-n kube-system").apply(&dns.label("k8s-app", "kube-dns")).ok();
    let endpoints = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "kubernetes"},
        "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.10"]}], "ports": [{"name": "unused", "port": 6443}],
    });
    admin.apply(&endpoints).ok();
    admin
        .apply(&list([
            settings(json!({
                "platformNamespaces": ["monitoring"],
                "network": {"egress": [{"cidr": "169.254.170.23/32", "ports": [80]}], "privateCidrs": ["2001:db8:1::/48"]},
            })),
            tenant("a", json!({"namespaces": ["a1", "a2"]})),
            tenant("b", json!({"namespaces": ["b"], "network": {"internet": true, "egress": [
                {"tenant": "c"}, {"tenant": "a"}, {"namespace": "registry", "ports": [5000]}, {"cidr": "10.20.0.0/16"},
            ]}})),
            tenant("c", json!({"namespaces": ["c"], "network": {"ingress": [{"tenant": "b", "ports": [8080]}]}})),
        ]))
        .ok();
    ["a", "b", "c"].iter().for_each(|name| admin.sees_ready(name));

    let expected = [
        (Pod("a1"), Pod("a1"), "TCP", 41234, true),
        (Pod("a1"), Pod("a2"), "UDP", 4791, true),
        (Pod("a1"), Pod("b"), "TCP", 80, false),
        (Pod("a1"), Pod("elsewhere"), "TCP", 80, false),
        (Pod("elsewhere"), Pod("a1"), "TCP", 80, false),
        (Address("198.51.100.1"), Pod("b"), "TCP", 80, false),
        // DNS and the API server, and nothing else that is near them.
        (Pod("a1"), Pod("kube-system"), "UDP", 53, true),
        (Pod("a1"), Pod("kube-system"), "TCP", 53, true),
        (Pod("a1"), Pod("kube-system"), "TCP", 443, false),
        (Pod("a1"), Pod("openshift-dns"), "TCP", 5353, true),
        (Pod("a1"), Address("169.254.20.10"), "UDP", 53, true),
        (Pod("a1"), Address("10.96.0.10"), "TCP", 53, true),
        (Pod("a1"), Address("198.51.100.1"), "UDP", 53, false),
        (Pod("a1"), Address("10.96.0.1"), "TCP", 443, true),
        (Pod("a1"), Address("192.0.2.10"), "TCP", 6443, true),
        (Pod("a1"), Address("192.0.2.10"), "TCP", 10250, false),
        // The platform.
        (Pod("monitoring"), Pod("a1"), "TCP", 9090, true),
        (Pod("a1"), Pod("monitoring"), "TCP", 4317, true),
        (Pod("a1"), Address("169.254.170.23"), "TCP", 80, true),
        // What a Tenant adds. Between tenants, both must agree.
        (Pod("b"), Pod("c"), "TCP", 8080, true),
        (Pod("b"), Pod("c"), "TCP", 22, false),
        (Pod("c"), Pod("b"), "TCP", 8080, false),
        (Pod("b"), Pod("a1"), "TCP", 8080, false),
        (Pod("b"), Pod("registry"), "TCP", 5000, true),
        (Pod("b"), Pod("registry"), "TCP", 22, false),
        (Pod("b"), Address("10.20.3.4"), "TCP", 2049, true),
        (Pod("b"), Address("198.51.100.1"), "TCP", 443, true),
        (Pod("b"), Address("2001:db8:2::1"), "TCP", 443, true),
        (Pod("a1"), Address("198.51.100.1"), "TCP", 443, false),
    ];
    let private = [
        "10.21.0.1",
        "172.16.0.1",
        "192.168.0.1",
        "100.64.0.1",
        "169.254.169.254",
        "fd00::1",
        "fe80::1",
        "2001:db8:1::1",
    ];
    let cases = expected.into_iter().chain(private.map(|address| (Pod("b"), Address(address), "TCP", 80, false)));
    eventually(|| {
        let network = Network::read(&admin);
        let wrong = cases
            .clone()
            .find(|&(from, to, protocol, port, allowed)| network.allows(from, to, protocol, port) != allowed);
        wrong.map_or(Ok(()), Err)
    });
}

//! Who can reach whom, by the NetworkPolicy specification. Shares no code with the renderer.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::harness::{Kubectl, Value};

/// A pod without labels in a namespace, or an address outside the pod network.
#[derive(Clone, Copy, Debug)]
pub enum End<'a> {
    Pod(&'a str),
    Address(&'a str),
}

pub struct Network {
    namespaces: Vec<Value>,
    policies: Vec<Value>,
}

impl Network {
    pub fn read(admin: &Kubectl) -> Self {
        Self { namespaces: admin.list("namespaces"), policies: admin.list("networkpolicies -A") }
    }

    /// A connection needs the consent of both ends.
    pub fn allows(&self, from: End, to: End, protocol: &str, port: u16) -> bool {
        self.side(from, ("Egress", "egress", "to"), to, protocol, port)
            && self.side(to, ("Ingress", "ingress", "from"), from, protocol, port)
    }

    /// A pod that no policy of a type selects is open. Otherwise, some rule of some policy must match.
    fn side(&self, own: End, (kind, rules, peers): (&str, &str, &str), other: End, protocol: &str, port: u16) -> bool {
        let End::Pod(namespace) = own else { return true };
        let selecting = self.policies.iter().filter(|policy| {
            policy["metadata"]["namespace"] == namespace
                && selects(&policy["spec"]["podSelector"], &Value::Null)
                && each(&policy["spec"]["policyTypes"]).any(|listed| listed == kind)
        });
        let selecting: Vec<_> = selecting.collect();
        let port_matches = |entry: &Value| {
            assert!(entry["endPort"].is_null(), "port ranges are not modelled");
            entry["protocol"].as_str().unwrap_or("TCP") == protocol
                && (entry["port"].is_null() || entry["port"] == port)
        };
        selecting.is_empty()
            || selecting.iter().flat_map(|policy| each(&policy["spec"][rules])).any(|rule| {
                empty_or_any(&rule["ports"], port_matches)
                    && empty_or_any(&rule[peers], |peer| self.peer_matches(peer, namespace, other))
            })
    }

    fn peer_matches(&self, peer: &Value, home: &str, other: End) -> bool {
        match (other, peer.get("ipBlock")) {
            (End::Address(address), Some(block)) => {
                let address: IpAddr = address.parse().unwrap();
                let holds = |range: &Value| range.as_str().unwrap().parse::<IpNet>().unwrap().contains(&address);
                holds(&block["cidr"]) && !each(&block["except"]).any(holds)
            }
            (End::Pod(name), None) => {
                let namespace = self.namespaces.iter().find(|n| n["metadata"]["name"] == name).expect(name);
                let labels = &namespace["metadata"]["labels"];
                peer.get("namespaceSelector").map_or(name == home, |selector| selects(selector, labels))
                    && selects(&peer["podSelector"], &Value::Null)
            }
            _ => false,
        }
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn empty_or_any(list: &Value, matches: impl Fn(&Value) -> bool) -> bool {
    each(list).next().is_none() || each(list).any(matches)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    assert!(selector["matchExpressions"].is_null(), "expressions are not modelled");
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

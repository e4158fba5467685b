use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// Plays the operator: resolves after each change, and stores what is in force.
#[derive(Default)]
struct World {
    tenants: BTreeMap<String, Tenant>,
    cluster: Cluster,
    tree: Tree,
}

impl World {
    fn apply(&mut self, specs: Value) -> &mut Self {
        for (name, spec) in specs.as_object().unwrap() {
            if spec.is_null() {
                self.tenants.remove(name);
                continue;
            }
            let fresh = || Tenant::new(name, TenantSpec::default());
            let tenant = self.tenants.entry(name.clone()).or_insert_with(fresh);
            tenant.spec = serde_json::from_value(spec.clone()).unwrap();
        }
        for _ in 0..=self.tenants.len() {
            self.tree = Tree::resolve(self.tenants.values(), &self.cluster);
            for (name, tenant) in &mut self.tenants {
                tenant.status.get_or_insert_default().in_force = self.tree.in_force(name).cloned();
            }
        }
        self
    }

    fn faults(&self) -> Vec<(&str, &str)> {
        self.tree.iter().filter_map(|(name, r)| Some((name, r.fault.as_ref()?.reason()))).collect()
    }

    fn in_force(&self, name: &str) -> Value {
        json!(self.tree.in_force(name))
    }
}

fn child(parent: &str, guaranteed: u32) -> Value {
    json!({"parent": parent, "gpus": {"guaranteed": guaranteed}})
}

fn root(guaranteed: u32) -> Value {
    json!({"gpus": {"guaranteed": guaranteed}})
}

#[test]
fn a_child_waits_for_its_parent_and_keeps_its_state_when_that_goes() {
    let mut world = World::default();
    world.apply(json!({"kid": child("org", 2), "grandkid": child("kid", 1)}));
    assert_eq!(world.faults(), [("grandkid", "ParentNotReady"), ("kid", "ParentMissing")]);
    assert_eq!(world.in_force("kid"), Value::Null);

    world.apply(json!({"org": {"gpus": {"guaranteed": 2, "limit": 4}}}));
    assert_eq!(world.faults(), []);

    world.apply(json!({"org": null}));
    assert_eq!(world.faults(), [("kid", "ParentMissing")]);
    assert_eq!(world.in_force("grandkid")["gpus"], json!({"guaranteed": 1, "limit": 4}));
}

#[test]
fn a_cycle_blames_the_new_link() {
    let mut world = World::default();
    world.apply(json!({"a": {}, "b": {"parent": "a"}})).apply(json!({"a": {"parent": "b"}}));
    let fault = world.tree.get("a").unwrap().fault.clone().unwrap();
    assert!(fault.to_string().contains("a -> b -> a"), "{fault}");
    assert_eq!(world.faults(), [("a", "ParentCycle")]);
    assert_eq!(world.tree.lineage("b"), ["b", "a"]);

    world.apply(json!({"self": {"parent": "self"}}));
    assert_eq!(world.faults(), [("a", "ParentCycle"), ("self", "ParentCycle")]);
}

#[test]
fn an_overdrawn_budget_blames_whoever_changed() {
    let mut world = World::default();
    world.apply(json!({"org": root(8), "a": child("org", 4), "b": child("org", 4)}));

    world.apply(json!({"a": child("org", 5)}));
    assert_eq!(world.faults(), [("a", "BudgetOverdrawn")]);
    assert_eq!(world.in_force("a")["gpus"]["guaranteed"], 4);

    world.apply(json!({"b": child("org", 3)}));
    assert_eq!(world.faults(), []);

    world.apply(json!({"org": root(6)}));
    assert_eq!(world.faults(), [("org", "BudgetOverdrawn")]);
    assert_eq!(world.in_force("org")["gpus"]["guaranteed"], 8);

    world.apply(json!({"org": null})).apply(json!({"org": root(6)}));
    assert_eq!(world.faults(), [("a", "BudgetOverdrawn"), ("b", "BudgetOverdrawn")]);
}

#[test]
fn a_family_moves_to_another_pool_one_tenant_at_a_time() {
    let in_pool = json!({"pools": {"h100": {"guaranteed": 4}}});
    let mut world = World::default();
    world.apply(json!({"org": root(4), "a": child("org", 4)}));
    world.apply(json!({"org": {"gpus": in_pool}}));
    assert_eq!(world.faults(), [("org", "BudgetOverdrawn")]);
    world.apply(json!({"a": {"parent": "org", "gpus": in_pool}}));
    assert_eq!(world.faults(), []);
}

#[test]
fn a_child_is_cut_back_to_its_parent_and_told_so() {
    let mut world = World::default();
    world.apply(json!({
        "org": {
            "gpus": {"limit": 8}, "classes": ["training"], "podSecurity": "restricted",
            "quota": {"cpu": 10, "objects": {"pods": 5}}, "storage": {"classes": {"fast": {"limit": "1Ti"}}},
            "network": {"egress": [{"cidr": "10.1.0.0/16", "ports": [443]}]},
        },
        "kid": {
            "parent": "org", "gpus": {"limit": 16}, "classes": ["training", "real-time"],
            "podSecurity": "baseline", "quota": {"cpu": 4}, "storage": {"classes": {"fast": {}, "other": {}}},
            "network": {"internet": true, "egress": [
                {"cidr": "10.1.2.0/24", "ports": [443]}, {"cidr": "10.1.2.0/24"}, {"tenant": "org"}, {"tenant": "x"},
            ]},
        },
    }));
    assert_eq!(
        world.in_force("kid"),
        json!({
            "parent": "org", "namespaces": ["tenant-kid"], "gpus": {"limit": 8}, "classes": ["training"],
            "podSecurity": "restricted", "quota": {"cpu": "4", "objects": {"pods": 5}},
            "storage": {"classes": {"fast": {"limit": "1Ti"}}},
            "network": {"internet": false, "egress": [{"cidr": "10.1.2.0/24", "ports": [443]}, {"tenant": "org"}]},
        })
    );
    let narrowed = &world.tree.get("kid").unwrap().narrowed;
    assert_eq!(narrowed[..2], ["gpus.limit is 8, not 16", "classes leaves out real-time"]);
    assert_eq!(narrowed.len(), 7, "{narrowed:?}");
}

#[test]
fn a_child_is_granted_no_more_than_its_parent() {
    let mut world = World::default();
    world.apply(json!({
        "org": {"registries": ["ghcr.io/acme"], "requireGpuMemory": true, "allow": {"ipcLock": true, "hostPaths": ["/mnt"]}},
        "kid": {
            "parent": "org", "registries": ["ghcr.io/acme/ml", "ghcr.io/acme-evil"], "requireGpuMemory": false,
            "maxGracePeriodSeconds": 9000, "allow": {"hostNetwork": true, "hostPaths": ["/mnt/data", "/mnt/../opt"]},
        },
    }));
    let expected = json!({
        "parent": "org", "namespaces": ["tenant-kid"], "registries": ["ghcr.io/acme/ml"], "requireGpuMemory": true,
        "maxGracePeriodSeconds": 600, "allow": {"ipcLock": true, "hostNetwork": false, "hostPaths": ["/mnt/data"]},
    });
    assert_eq!(world.in_force("kid"), expected);
}

#[test]
fn a_fault_does_not_shield_a_child_from_a_stricter_parent() {
    let mut world = World::default();
    world.apply(json!({"org": {}, "kid": {"parent": "org"}})).apply(json!({"kid": child("org", 1)}));
    world.apply(json!({"org": {"gpus": {"limit": 2}, "podSecurity": "restricted"}}));
    assert_eq!(world.faults(), [("kid", "BudgetOverdrawn")]);
    assert_eq!(world.in_force("kid")["gpus"], json!({"limit": 2}));
    assert_eq!(world.in_force("kid")["podSecurity"], "restricted");
}

#[test]
fn a_child_cannot_audit_what_its_parent_enforces() {
    let mut world = World::default();
    world.apply(json!({"org": {}, "kid": {"parent": "org", "mode": "audit"}}));
    assert_eq!(world.faults(), [("kid", "LooserThanParent")]);
    assert_eq!(world.in_force("kid"), Value::Null);

    world.apply(json!({"org": {"mode": "audit"}})).apply(json!({"org": {}}));
    assert_eq!(world.faults(), [("org", "StricterThanChild")]);
    world.apply(json!({"kid": {"parent": "org"}}));
    assert_eq!((world.faults(), &world.in_force("kid")["mode"]), (vec![], &Value::Null));
}

#[test]
fn a_tenant_that_is_not_in_force_keeps_no_namespace_from_another() {
    let mut world = World::default();
    world.apply(json!({"a": {"namespaces": ["kube-system", "x"]}, "b": {"namespaces": ["x"]}}));
    assert_eq!(world.faults(), [("a", "NamespaceReserved")]);
}

#[test]
fn members_can_be_removed_while_the_settings_are_invalid() {
    let mut world = World::default();
    world.apply(json!({"a": {"members": [{"user": "eve"}]}})).cluster.environment.settings_problem = Some("x".into());
    world.apply(json!({"a": {}}));
    assert_eq!((world.faults(), &world.in_force("a")["members"]), (vec![("a", "InvalidSettings")], &Value::Null));
}

#[test]
fn defaults_fill_in_only_what_is_unset() {
    let mut world = World::default();
    let defaults = json!({"defaultClass": "training", "quota": {"cpu": 8, "memory": "1Gi"}});
    world.cluster.environment.settings.tenant_defaults = serde_json::from_value(defaults).unwrap();
    world.apply(json!({"a": {"quota": {"cpu": 64}}, "b": {"classes": ["interactive"]}}));
    assert_eq!(world.in_force("a")["quota"], json!({"cpu": "64", "memory": "1Gi"}));
    assert_eq!(world.in_force("a")["defaultClass"], "training");
    assert_eq!(world.in_force("b")["defaultClass"], Value::Null);
}

#[test]
fn a_namespace_has_one_owner() {
    let mut world = World::default();
    world.cluster.labelled.insert("left".into(), "gone".into());
    world.apply(json!({"z": {"namespaces": ["x"]}}));
    world.apply(json!({
        "a": {"namespaces": ["x"]}, "b": {"namespaces": ["kube-system"]}, "c": {"namespaces": ["left"]},
    }));
    assert_eq!(world.faults(), [("a", "NamespaceTaken"), ("b", "NamespaceReserved"), ("c", "NamespaceTaken")]);

    world.cluster.labelled.insert("x".into(), "z".into());
    world.apply(json!({"z": {}, "b": null, "c": null, "gone": {"namespaces": ["left"]}}));
    assert_eq!(world.faults(), []);
    assert_eq!(world.tree.namespaces("a"), ["x"]);
}

fn any_edit() -> impl Strategy<Value = Value> {
    let name = || prop::sample::select(vec!["a", "b", "c", "d"]);
    (name(), prop::option::of(name()), 0..6u32, 0..8u8).prop_map(|(name, parent, gpus, namespace)| {
        json!({name: {"parent": parent, "gpus": {"guaranteed": gpus}, "namespaces": [format!("n{namespace}")]}})
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_is_in_force_is_always_sound(edits in prop::collection::vec(any_edit(), 1..16)) {
        let mut world = World::default();
        for edit in edits {
            let tree = &world.apply(edit).tree;
            let specs: Vec<_> = tree.iter().filter_map(|(name, r)| Some((name, r.in_force.as_ref()?))).collect();
            let mut owned = BTreeSet::new();
            for (name, spec) in &specs {
                prop_assert!(tree.namespaces(name).iter().all(|namespace| owned.insert(namespace)));
                let top = tree.lineage(name).pop().unwrap();
                prop_assert_eq!(&tree.in_force(top).unwrap().parent, &None);
                let children = specs.iter().filter(|(_, other)| other.parent.as_deref() == Some(*name));
                prop_assert!(children.map(|(_, c)| c.gpus.guaranteed).sum::<u32>() <= spec.gpus.guaranteed);
            }
        }
    }

    #[test]
    fn a_good_set_ends_the_same_in_any_order_from_any_past(
        past in prop::collection::vec(any_edit(), 0..8),
        order in Just(vec!["a", "b", "c", "d"]).prop_shuffle(),
    ) {
        let mut good = json!({"a": root(5), "b": child("a", 3), "c": child("a", 2), "d": child("b", 3)});
        for (i, spec) in good.as_object_mut().unwrap().values_mut().enumerate() {
            spec["namespaces"] = json!([format!("n{i}")]);
        }
        let mut world = World::default();
        for edit in past.into_iter().chain(order.into_iter().map(|name| json!({name: good[name]}))) {
            world.apply(edit);
        }
        prop_assert_eq!(world.tree, World::default().apply(good).tree.clone());
    }
}

fn in_share(parent: &str, guaranteed: u32) -> Value {
    json!({"share": "fleet", "parent": parent, "gpus": {"guaranteed": guaranteed}})
}

fn share(gpus: u32) -> Value {
    json!({"share": "fleet", "namespaces": [], "gpus": {"guaranteed": gpus, "limit": gpus}})
}

#[test]
fn a_lowered_share_cuts_the_hubs_tenants_back_and_is_never_refused() {
    let mut world = World::default();
    world
        .apply(json!({"fleet": share(8), "a": in_share("fleet", 4), "b": in_share("fleet", 4), "c": in_share("b", 4)}));
    world.apply(json!({"fleet": share(5)}));
    assert_eq!(world.faults(), []);
    let gpus = ["a", "b", "c"].map(|name| world.in_force(name)["gpus"].take());
    assert_eq!(gpus, [4, 1, 1].map(|guaranteed| json!({"guaranteed": guaranteed, "limit": 5})));
}

#[test]
fn a_namespace_remembers_its_hub_while_the_share_is_gone() {
    let mut world = World::default();
    world.apply(json!({"fleet": share(8), "a": in_share("fleet", 4)}));
    let annotations = BTreeMap::from([(sublet_api::names::annotation::HUB.into(), "first".into())]);
    world.cluster.records.insert("tenant-a".into(), crate::Record::new(&BTreeMap::new(), &annotations, 0).into());
    world.apply(json!({"fleet": null}));
    let blueprint = crate::Blueprint::new("a", &world.tree, &world.cluster).unwrap();
    assert_eq!(blueprint.holdings[0].hub.as_deref(), Some("first"));
}

#[test]
fn a_hubs_tenant_cannot_hang_under_the_members_own_or_take_what_was_there() {
    let mut world = World::default();
    world.cluster.unlabelled.insert("tenant-legacy".into());
    world.cluster.labelled.insert("tenant-deleted".into(), "deleted".into());
    world.apply(json!({"fleet": share(8), "own": root(8)}));
    world.apply(json!({"thief": in_share("own", 8), "legacy": in_share("fleet", 0), "deleted": in_share("fleet", 0)}));
    assert_eq!(world.faults(), [("deleted", "NameTaken"), ("legacy", "NameTaken"), ("thief", "OutsideShare")]);
    assert_eq!(
        ["thief", "legacy", "deleted"].map(|name| world.in_force(name)),
        [Value::Null, Value::Null, Value::Null]
    );
}

#[test]
fn a_hubs_tenant_cannot_take_a_name_that_the_member_has_a_use_for() {
    let mut world = World::default();
    let exemption = json!({"codes": ["host-path"], "serviceAccounts": ["tenant-exempt/agent"]});
    world.cluster.environment.settings.exemptions.push(serde_json::from_value(exemption).unwrap());
    world.apply(json!({"fleet": share(8), "own": child("awaited", 0)}));
    world.apply(json!({"awaited": in_share("fleet", 0), "exempt": in_share("fleet", 0)}));
    assert_eq!(world.faults(), [("awaited", "NameTaken"), ("exempt", "NameTaken"), ("own", "ParentNotReady")]);
}

#[test]
fn a_child_gets_its_parents_cap_for_a_person_and_its_when_spent_but_not_its_hours() {
    let mut world = World::default();
    world.apply(json!({
        "lab": {"gpus": {"maxPerUser": 4, "hoursPerMonth": 100, "whenSpent": "wait"}},
        "plain": {"parent": "lab"},
        "greedy": {"parent": "lab", "gpus": {"maxPerUser": 8, "whenSpent": "borrow"}},
    }));
    let gpus = |name| json!(world.tree.in_force(name).unwrap().gpus);
    assert_eq!(gpus("plain"), json!({"maxPerUser": 4, "whenSpent": "wait"}));
    assert_eq!(gpus("greedy"), json!({"maxPerUser": 4, "whenSpent": "borrow"}));
    assert_eq!(world.tree.get("greedy").unwrap().narrowed, ["gpus.maxPerUser is 4, not 8"]);
}

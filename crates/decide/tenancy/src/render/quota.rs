//! Native quotas. GPU budgets are not among them: a quota charges pods that only wait.

use std::collections::BTreeMap;

use serde_json::json;
use sublet_api::{Kind, Wall, WorkloadClass, names};
use sublet_gpu::{Quantity, resource};

use crate::{Blueprint, Environment, Object};

type Hard = BTreeMap<String, Quantity>;

pub(super) fn objects(tenant: &Blueprint, environment: &Environment, namespace: &str) -> Vec<Object> {
    let outside_queue = json!({"matchExpressions": [{
        "scopeName": "PriorityClass",
        "operator": "NotIn",
        "values": WorkloadClass::ALL.map(WorkloadClass::priority_class),
    }]});
    let quota = |name, spec| Object::new(Kind::RESOURCE_QUOTA, namespace, name, json!({"spec": spec}));

    let mut objects = Vec::new();
    let hard = backstop(tenant, environment);
    if !hard.is_empty() && !environment.bypass.covers(&tenant.name) {
        objects.push(quota(names::BACKSTOP_QUOTA, json!({"hard": hard, "scopeSelector": outside_queue})));
    }
    // A scoped quota refuses storage keys and ignores counts, hence a second one.
    let hard = limits(tenant);
    if !hard.is_empty() {
        objects.push(quota("sublet-limits", json!({"hard": hard})));
    }
    objects
}

fn backstop(tenant: &Blueprint, environment: &Environment) -> Hard {
    let (rules, mut hard) = (&tenant.spec.rules, Hard::new());
    if rules.enforces(Wall::Gpus) {
        let advertised = environment.gpu_resources.iter().map(String::as_str);
        for name in advertised.chain([resource::GPU, resource::SHARED_GPU]) {
            hard.insert(format!("requests.{name}"), Quantity::ZERO);
        }
    }
    if rules.enforces(Wall::Compute) {
        let amounts = rules.quota.compute().amounts();
        hard.extend(amounts.map(|(name, amount)| (format!("requests.{name}"), amount)));
    }
    hard
}

fn limits(tenant: &Blueprint) -> Hard {
    let (rules, mut hard) = (&tenant.spec.rules, Hard::new());
    if rules.enforces(Wall::Compute) {
        let ephemeral = rules.quota.ephemeral_storage;
        hard.extend(ephemeral.map(|amount| ("requests.ephemeral-storage".into(), amount)));
        for (resource, &count) in &rules.quota.objects {
            let count = Quantity::from_units(count);
            hard.entry(count_key(resource)).and_modify(|other| *other = count.min(*other)).or_insert(count);
        }
    }
    if rules.enforces(Wall::Storage) {
        for (class, budget) in rules.storage.classes.iter().flatten() {
            let key = format!("{class}.storageclass.storage.k8s.io/requests.storage");
            hard.extend(budget.limit.map(|limit| (key, limit)));
        }
    }
    hard
}

/// A count without its API group would be accepted and limit nothing, so the usual ones get theirs.
fn count_key(resource: &str) -> String {
    match resource {
        // `count/pods` would charge finished pods too.
        "pods" => resource.into(),
        "daemonsets" | "deployments" | "replicasets" | "statefulsets" => format!("count/{resource}.apps"),
        "cronjobs" | "jobs" => format!("count/{resource}.batch"),
        _ => format!("count/{resource}"),
    }
}

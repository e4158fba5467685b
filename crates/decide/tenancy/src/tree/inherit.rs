//! Fills in what a tenant leaves unset: from its parent, or else from the defaults in `Settings`.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::{Compute, GpuBudget, Isolation, Rules, TenantSpec, Wall, WorkloadClass};

pub(super) fn fill(spec: &mut TenantSpec, parent: Option<&TenantSpec>, defaults: &Rules) {
    let before = loosening_fields(&spec.rules);
    rules(&mut spec.rules, parent.map_or(defaults, |parent| &parent.rules));
    spec.derived.inherited = &loosening_fields(&spec.rules) - &before;
    // It shares no hardware unless its spec says so.
    if spec.isolation == Some(Isolation::Cluster) && spec.gpus == GpuBudget::default() {
        spec.gpus.limit = Some(0);
    }
    if let Some(parent) = parent {
        or(&mut spec.gpus.when_full, &parent.gpus.when_full);
        or(&mut spec.gpus.when_spent, &parent.gpus.when_spent);
    }
}

/// Those that are set, of the fields with which a Tenant can ask to loosen an adopted namespace's own walls.
fn loosening_fields(rules: &Rules) -> BTreeSet<String> {
    let fields = [
        ("podSecurity", rules.pod_security.is_some()),
        ("ingress", rules.network.ingress.is_some()),
        ("egress", rules.network.egress.is_some()),
        ("internet", rules.network.internet.is_some()),
    ];
    fields.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| field.into()).collect()
}

fn rules(own: &mut Rules, base: &Rules) {
    // A tenant's own `mode` speaks for every wall that it does not name.
    if own.mode.is_none() {
        own.mode = base.mode;
        for wall in Wall::ALL {
            or(own.walls.slot(wall), &base.walls.get(wall));
        }
    }
    or(&mut own.classes, &base.classes);
    let default_class = base.default_class.filter(|class| own.allowed_classes().contains(class));
    or(&mut own.default_class, &default_class);
    or(&mut own.require_gpu_memory, &base.require_gpu_memory);
    or(&mut own.max_grace_period_seconds, &base.max_grace_period_seconds);
    for class in WorkloadClass::ALL {
        or(own.max_run_seconds.slot(class), &base.max_run_seconds.get(class));
        or(own.max_idle_seconds.slot(class), &base.max_idle_seconds.get(class));
    }
    or(&mut own.evict_over_max_run, &base.evict_over_max_run);
    or(&mut own.protect_interactive, &base.protect_interactive);
    or(&mut own.registries, &base.registries);
    or(&mut own.runtime_classes, &base.runtime_classes);
    or(&mut own.pod_security, &base.pod_security);
    for ((_, own), (_, base)) in own.allow.switches().into_iter().zip(base.allow.clone().switches()) {
        or(own, base);
    }
    or(&mut own.allow.host_paths, &base.allow.host_paths);
    or(&mut own.allow.schedulers, &base.allow.schedulers);

    or(&mut own.quota.cpu, &base.quota.cpu);
    or(&mut own.quota.memory, &base.quota.memory);
    or(&mut own.quota.ephemeral_storage, &base.quota.ephemeral_storage);
    or(&mut own.quota.waiting_pods, &base.quota.waiting_pods);
    entries(&mut own.quota.objects, &base.quota.objects);
    compute(&mut own.containers.default_request, &base.containers.default_request);
    compute(&mut own.containers.min, &base.containers.min);
    compute(&mut own.containers.max, &base.containers.max);

    or(&mut own.network.ingress, &base.network.ingress);
    or(&mut own.network.egress, &base.network.egress);
    or(&mut own.network.internet, &base.network.internet);
    or(&mut own.network.bandwidth.ingress, &base.network.bandwidth.ingress);
    or(&mut own.network.bandwidth.egress, &base.network.bandwidth.egress);
    or(&mut own.mesh, &base.mesh);
    or(&mut own.storage.classes, &base.storage.classes);
    entries(&mut own.namespace_metadata.labels, &base.namespace_metadata.labels);
    entries(&mut own.namespace_metadata.annotations, &base.namespace_metadata.annotations);
}

fn or<T: Clone>(own: &mut Option<T>, base: &Option<T>) {
    if own.is_none() {
        own.clone_from(base);
    }
}

fn compute(own: &mut Compute, base: &Compute) {
    or(&mut own.cpu, &base.cpu);
    or(&mut own.memory, &base.memory);
}

fn entries<T: Clone>(own: &mut BTreeMap<String, T>, base: &BTreeMap<String, T>) {
    for (key, value) in base {
        own.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

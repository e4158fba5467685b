//! One rule to a file. To add one, write its file and list it here.

mod accelerator_unknown;
mod annotations;
pub(crate) mod anti_affinity;
mod backlog;
pub(crate) mod bandwidth;
mod cdi_annotation;
mod class_allowed;
mod class_required;
mod class_sharing;
mod container_bounds;
mod device_mount;
mod env_from;
mod failure_policy;
pub(crate) mod fleet;
mod gang_size;
mod gpu_count;
mod gpu_memory_required;
mod guarantee;
mod hardware;
mod host_devices;
mod hours;
mod mesh_opt_out;
mod no_template;
mod node_name;
mod pod_security;
mod pod_size;
mod quantity;
mod real_time_memory;
mod registry;
mod reservations;
mod resize;
mod resource_claims;
mod rollout;
mod runtime_class;
mod scheduler;
mod service_exposure;
pub(crate) mod shares;
mod storage_class;
mod submitter;
mod tenant_full;
mod tenant_missing;
pub(crate) mod visible_devices;
mod volume_used;

use crate::check::Check;
use crate::rule::Rule;

/// In the order in which violations are reported.
pub(crate) const CHECKS: &[Check] = &[
    tenant_missing::CHECK,
    fleet::CHECK,
    // Class.
    class_required::CHECK,
    class_allowed::CHECK,
    class_sharing::CHECK,
    real_time_memory::CHECK,
    gpu_memory_required::CHECK,
    // Hardware.
    no_template::CHECK,
    annotations::CHECK,
    accelerator_unknown::CHECK,
    resource_claims::CHECK,
    gpu_count::CHECK,
    hardware::CHECK,
    shares::CHECK,
    // Capacity.
    quantity::CHECK,
    pod_size::CHECK,
    gang_size::CHECK,
    guarantee::CHECK,
    reservations::CHECK,
    hours::CHECK,
    submitter::CHECK,
    rollout::CHECK,
    failure_policy::CHECK,
    backlog::CHECK,
    tenant_full::CHECK,
    container_bounds::CHECK,
    resize::CHECK,
    // No unrequested GPU.
    visible_devices::CHECK,
    host_devices::CHECK,
    env_from::CHECK,
    cdi_annotation::CHECK,
    device_mount::CHECK,
    runtime_class::CHECK,
    // Neighbours.
    node_name::CHECK,
    anti_affinity::CHECK,
    scheduler::CHECK,
    registry::CHECK,
    bandwidth::CHECK,
    mesh_opt_out::CHECK,
    service_exposure::CHECK,
    storage_class::CHECK,
    volume_used::CHECK,
    pod_security::baseline::CHECK,
    pod_security::restricted::CHECK,
];

pub(crate) fn all() -> impl Iterator<Item = &'static Rule> {
    CHECKS.iter().flat_map(|check| check.0)
}

/// What every rule's file uses.
mod prelude {
    pub(super) use serde_json::Value;
    pub(super) use sublet_api::Wall;
    pub(super) use sublet_workload::{items, text};

    pub(super) use crate::Context;
    pub(super) use crate::check::{Check, Subject};
    pub(super) use crate::pod::Pod;
    pub(super) use crate::rule::{Findings, Rule};
    pub(super) use crate::words::one_of;
}

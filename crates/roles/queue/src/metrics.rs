//! What the leader says of tenants, pools and the calendar. No label names a pod or a user.

use std::cmp::Ordering;
use std::time::Duration;

use sublet_api::{EvictionReason, GpuReservationStatus, WorkloadClass};
use sublet_cluster::Pod;
use sublet_cluster::views::Holdings;
use sublet_gpu::Gpus;
use sublet_planner::{Order, Plan, Usage};
use sublet_runtime::metrics::{Counters, Gauges, Histograms};

use crate::caches::QueueSnapshot;
use crate::calendar::statuses::Statuses;

type OfTenant = (Gauges<1>, fn(&Usage) -> f64);

static USAGE: [OfTenant; 6] = [
    (Gauges::new("sublet_tenant_guaranteed_gpus", ["tenant"], "GPUs guaranteed in all pools."), |usage| {
        usage.guaranteed.into()
    }),
    (Gauges::new("sublet_tenant_used_gpus", ["tenant"], "GPUs held, with sub-tenants."), |usage| usage.held.as_f64()),
    (Gauges::new("sublet_tenant_borrowed_gpus", ["tenant"], "GPUs held beyond the guarantee."), |usage| {
        usage.borrowed.as_f64()
    }),
    (Gauges::new("sublet_tenant_lent_gpus", ["tenant"], "Guaranteed GPUs that others use."), |usage| {
        usage.lent.as_f64()
    }),
    (Gauges::new("sublet_tenant_waiting_gpus", ["tenant"], "GPUs that its own waiting pods ask for."), |usage| {
        usage.waiting.as_f64()
    }),
    (
        Gauges::new("sublet_tenant_guarantee_unmet", ["tenant"], "1 while work within the guarantee waits for room."),
        |usage| usage.is_owed.into(),
    ),
];
static WAITING: Gauges<2> = Gauges::new("sublet_tenant_waiting_pods", ["tenant", "reason"], "Pods in the queue.");
static OLDEST: Gauges<1> =
    Gauges::new("sublet_tenant_waiting_since_timestamp_seconds", ["tenant"], "When its oldest waiting pod was made.");
static NAMESPACES: Gauges<2> =
    Gauges::new("sublet_namespace_info", ["namespace", "tenant"], "1 for each namespace of a tenant.");
static BY_CLASS: Gauges<3> = Gauges::new(
    "sublet_class_used_gpus",
    ["tenant", "class", "priority"],
    "GPUs that a tenant's own pods hold. The priority is low, normal or high, by the sign of sublet.dev/priority.",
);
static CAPACITY: Gauges<1> = Gauges::new("sublet_pool_gpus", ["pool"], "GPUs on the nodes that can take pods.");
static POOL_USE: Gauges<1> = Gauges::new("sublet_pool_used_gpus", ["pool"], "GPUs held, by any pod.");
static WAITS: Histograms<2> =
    Histograms::new("sublet_wait_seconds", ["tenant", "class"], "The time from a pod's creation to its release.");
static EVICTIONS: Counters<2> = Counters::new("sublet_evictions", ["tenant", "cause"], "Pods evicted.");
static BUDGETS: Gauges<1> = Gauges::new("sublet_tenant_budget_gpu_hours", ["tenant"], "Its `gpus.hoursPerMonth`.");
static HOURS: Gauges<1> = Gauges::new(
    "sublet_tenant_month_gpu_hours",
    ["tenant"],
    "GPU-hours that a tenant with a budget has used this month, with sub-tenants.",
);
static RESERVATIONS: Gauges<1> = Gauges::new("sublet_reservations", ["phase"], "GpuReservations.");
static RESERVED: Gauges<3> = Gauges::new(
    "sublet_reserved_gpus",
    ["tenant", "pool", "phase"],
    "GPUs of the reservations that are active or scheduled.",
);
static SHORT: Gauges<2> =
    Gauges::new("sublet_short_reservations", ["tenant", "reason"], "Reservations that cannot be kept in full.");
static WINDOWS: Gauges<1> = Gauges::new("sublet_maintenance_windows", ["phase"], "Valid MaintenanceWindows.");
static WINDOW_NODES: Gauges<2> = Gauges::new(
    "sublet_maintenance_nodes",
    ["phase", "state"],
    "Nodes of the windows that are active or scheduled. The state is empty or busy.",
);
static WORK: Counters<1> = Counters::new(
    "sublet_queue_work_microseconds",
    ["task"],
    "The time that a thread has computed. The task is planning or estimates.",
);

const WAIT_BUCKETS: [f64; 8] = [2.0, 10.0, 60.0, 300.0, 1800.0, 7200.0, 28_800.0, 86_400.0];

pub(crate) fn show_plan(plan: &Plan, snapshot: &QueueSnapshot) {
    for (gauges, value) in &USAGE {
        gauges.replace(plan.usage.iter().map(|(&tenant, usage)| ([tenant], value(usage))));
    }
    let lines = || plan.waiting.iter().map(|(&tenant, line)| (tenant, line));
    WAITING.replace(lines().flat_map(|(tenant, line)| line.iter().map(move |(_, wait)| ([tenant, wait.code()], 1.0))));
    OLDEST.replace(lines().filter_map(|(tenant, line)| {
        Some(([tenant], line.iter().map(|(pod, _)| pod.created).min()?.0 as f64 / 1000.0))
    }));
    NAMESPACES.replace(snapshot.tenant_of.iter().map(|(namespace, tenant)| ([namespace.as_str(), tenant], 1.0)));
    let cluster = &snapshot.cluster;
    BUDGETS
        .replace(cluster.tenants.iter().filter_map(|(name, spec)| Some(([name.as_str()], spec.gpus.hours_per_month?))));
    HOURS.replace(cluster.hours_used.iter().map(|(tenant, hours)| ([tenant.as_str()], *hours)));
    WAITS.retain(|[tenant, _]| plan.usage.contains_key(tenant.as_str()));
    EVICTIONS.retain(|[tenant, _]| plan.usage.contains_key(tenant.as_str()));
    plan.usage.keys().for_each(|tenant| EVICTIONS.add([tenant, &EvictionReason::Reclaimed.code()], 0));
}

pub(crate) fn show_calendar(Statuses { reservations, windows }: &Statuses) {
    RESERVATIONS.replace(reservations.iter().map(|(_, status)| ([status.phase.as_str()], 1.0)));
    let (mut reserved, mut short) = (Vec::new(), Vec::new());
    for (_, status) in reservations {
        // One that has ended has no such condition.
        let condition = status.conditions.iter().find(|it| it.type_ == GpuReservationStatus::SHORT);
        let Some((spec, condition)) = status.in_force.as_ref().zip(condition) else { continue };
        reserved.push(([&spec.tenant, spec.pool.as_deref().unwrap_or_default(), &status.phase], spec.gpus.into()));
        if condition.status == "True" {
            short.push(([spec.tenant.as_str(), &condition.reason], 1.0));
        }
    }
    RESERVED.replace(reserved);
    SHORT.replace(short);

    let valid = || windows.iter().map(|(_, status)| status).filter(|status| !status.phase.is_empty());
    WINDOWS.replace(valid().map(|status| ([status.phase.as_str()], 1.0)));
    WINDOW_NODES.replace(valid().filter(|it| it.empty_nodes.len() + it.busy_nodes.len() > 0).flat_map(|status| {
        let (phase, empty) = (status.phase.as_str(), status.empty_nodes.len() as f64);
        [([phase, "empty"], empty), ([phase, "busy"], f64::from(status.nodes) - empty)]
    }));
}

pub(crate) enum Work {
    Planning,
    Estimates,
}

pub(crate) fn count_work(work: Work, time: Duration) {
    let task = match work {
        Work::Planning => "planning",
        Work::Estimates => "estimates",
    };
    WORK.add([task], time.as_micros().try_into().unwrap_or(u64::MAX));
}

pub(crate) fn show_holdings(holdings: &Holdings) {
    BY_CLASS.replace(holdings.pods.iter().filter_map(|holding| {
        let priority = match holding.pod.priority.cmp(&0) {
            Ordering::Less => "low",
            Ordering::Equal => "normal",
            Ordering::Greater => "high",
        };
        Some(([holding.tenant?, class(holding.pod), priority], holding.gpus.as_f64()))
    }));
    CAPACITY.replace(holdings.capacity.iter().map(|&(pool, gpus)| ([pool], gpus.as_f64())));
    let none = holdings.capacity.iter().map(|&(pool, _)| (pool, Gpus::ZERO));
    let held = holdings.pods.iter().map(|holding| (holding.node_pool, holding.gpus));
    POOL_USE.replace(none.chain(held).map(|(pool, gpus)| ([pool], gpus.as_f64())));
}

fn class(pod: &Pod) -> &'static str {
    pod.demand.class.map_or("none", WorkloadClass::name)
}

/// What an order adds to the counts, once it has been carried out.
pub(crate) enum Tally {
    Release { tenant: String, class: &'static str, seconds: f64 },
    Eviction { tenant: String, cause: EvictionReason, pods: u64 },
    Nothing,
}

impl Tally {
    pub(crate) fn of(order: &Order, snapshot: &QueueSnapshot) -> Self {
        let Some(tenant) = order.pods().find_map(|pod| snapshot.tenant_of.get(&pod.namespace)).cloned() else {
            return Self::Nothing;
        };
        match order {
            Order::Release { pod, at, .. } => {
                Self::Release { tenant, class: class(pod), seconds: at.since(pod.created) as f64 / 1000.0 }
            }
            Order::Evict { pods, cause, .. } => Self::Eviction { tenant, cause: *cause, pods: pods.len() as u64 },
            Order::Claim { .. }
            | Order::Nominate { .. }
            | Order::Record { .. }
            | Order::Mark { .. }
            | Order::KeepTurn { .. }
            | Order::DeclareLost { .. }
            | Order::ShortenGrace { .. }
            | Order::Abandon { .. } => Self::Nothing,
        }
    }

    pub(crate) fn count(self) {
        match self {
            Self::Release { tenant, class, seconds } => WAITS.observe([&tenant, class], &WAIT_BUCKETS, seconds),
            Self::Eviction { tenant, cause, pods } => EVICTIONS.add([&tenant, &cause.code()], pods),
            Self::Nothing => {}
        }
    }
}

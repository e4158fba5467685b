//! Why a pod waits, is evicted or is warned of, and why an object has a condition. One value gives the code, the
//! message and the help wherever it is shown.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sublet_gpu::Quantity;

/// Why a pod is not released. No message holds a figure that keeps changing, since each is written on
/// every such pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WaitReason {
    #[error("no ready node in its tenant's pools is large enough and meets its selectors and tolerations")]
    NoNode,
    #[error("it may not borrow, and does not fit in what is left of tenant {tenant}'s guarantee")]
    Guarantee { tenant: String },
    #[error("it may not borrow, does not fit in tenant {tenant}'s blocks, and would cost another tenant one elsewhere")]
    OutsideBlocks { tenant: String },
    #[error("it would take tenant {tenant} over its limit of {limit} GPUs")]
    GpuLimit { tenant: String, limit: u32 },
    #[error("it would take tenant {tenant} over its limit of {limit} GPUs in pool {pool}")]
    PoolLimit { tenant: String, pool: String, limit: u32 },
    #[error("it would take tenant {tenant} over its quota of {limit} {resource}")]
    Quota { tenant: String, resource: &'static str, limit: Quantity },
    #[error("it would take tenant {tenant} over its cap of {limit} GPUs on one node")]
    NodeCap { tenant: String, limit: u32 },
    #[error("it would take its submitter over tenant {tenant}'s cap of {limit} GPUs for one person")]
    UserCap { tenant: String, limit: u32 },
    #[error("tenant {tenant} has spent its GPU-hours for this month")]
    BudgetSpent { tenant: String, could_borrow: bool },
    #[error("it waits for its tenant's reservation, which starts at {start:.0}")]
    Reserved { start: Timestamp },
    #[error("it may not borrow, and a reservation lowers its tenant's guarantee from {start:.0}, while it would run")]
    GuaranteeLowered { start: Timestamp },
    #[error("the nodes with room close for maintenance at {start:.0}, and it might not have ended by then")]
    BeforeMaintenance { start: Timestamp },
    #[error("the nodes that suit it are under maintenance until {end:.0}")]
    Maintenance { end: Timestamp },
    #[error("the idle GPUs of pool {pool} are kept by their owners or for real-time work")]
    NotLent { pool: String },
    #[error("the nodes with room run {0} work, and real-time work and training share no node")]
    Separation(&'static str),
    #[error("the nodes with room do not suit its host ports, its volumes or its rules about other pods")]
    Placement,
    #[error("no group of nodes with one value of the label {0} has room for all of it")]
    Topology(String),
    #[error("on the nodes with room, such as {node}, a GPU that it could be given has less than {} free", .wanted.rounded())]
    GpuMemory { node: String, wanted: Quantity },
    #[error("on the nodes with room, such as {0}, a GPU that it could be given is unhealthy")]
    UnhealthyGpu(String),
    #[error("no node has the MIG layout that it needs, and none can be changed now")]
    Layout,
    #[error("it is next, and starts when a node has changed its MIG layout")]
    Repartitioning,
    #[error("no node that it may use has room for it now")]
    NoRoom,
    #[error("pool {pool} has too few free GPUs for it")]
    PoolFull { pool: String, is_due: bool },
    #[error("pool {pool} has enough free GPUs, but they are scattered, or lack CPU or memory beside them")]
    Scattered { pool: String, is_due: bool },
    #[error("pool {pool} is full, and another tenant holds more than its fair share of it")]
    UnevenShares { pool: String, rebalances: bool },
    #[error("pool {pool} has been asked for nodes with room for {pods} more of its pods, of {each} each; {answer}")]
    NodesAsked { pool: String, pods: u32, each: String, answer: String },
    #[error("pool {pool} has no room for it now, and has nodes added only for work within a guarantee in that pool")]
    BuysNoNode { pool: String },
    #[error("pool {pool} has no room for it now, and would need more than its {limit} nodes")]
    MaxNodes { pool: String, limit: u32 },
    #[error("no one model of card has room for all of its like pods")]
    OneModel,
    #[error("it has been reclaimed {times} times in a row, and does not borrow again before {until}")]
    BorrowingPaused { times: u32, until: Timestamp },
    #[error("an earlier try had other work evicted and did not start, so nothing is evicted for it before {until}")]
    ReclaimPaused { until: Timestamp },
    #[error("the free room is held for work that is ahead of it, or for a pod that is about to be made")]
    RoomHeld,
    #[error("the free room is held for work that is ahead of it, which needs it by {0:.0}")]
    RoomHeldUntil(Timestamp),
    #[error("its tenant's guarantee or limit is held for {pod}, which is ahead of it{}", needed_by(*.by))]
    Behind { pod: String, by: Option<Timestamp> },
    #[error("it is next, and room is held for it as other work ends")]
    Draining,
    #[error(
        "it is next, and starts when the pods that make room for it have had their minimum run time and have stopped"
    )]
    Reclaiming,
    #[error("it is next, and starts when the pods that are stopping have gone")]
    Stopping,
    #[error("it takes the place of an earlier pod of its workload, once that has stopped")]
    Replacing,
    #[error("node {0} has the GPUs that it needs, but its device plugin or DRA driver offers too few of them")]
    DevicePlugin(String),
    #[error("its gang {gang} does not have all of its {size} pods")]
    GangIncomplete { gang: String, size: u64 },
    #[error("the rest of its gang {0} has to start first")]
    GangFirst(String),
    #[error("the claim {0} does not exist or has no volume yet")]
    Volume(String),
    #[error("the {kind} {name} does not exist, or is not this pod's to use")]
    Claim { kind: &'static str, name: String },
    #[error("Kubernetes has yet to make its ResourceClaim from the template")]
    ClaimToCome,
    #[error("its claim has a selector that Sublet cannot evaluate: {0}")]
    Selector(String),
    #[error("an earlier try was evicted ({}), and it pauses before the next", .0.code())]
    Backoff(EvictionReason),
    #[error("an admin has put tenant {0} on hold")]
    OnHold(String),
    #[error("no Tenant holds its namespace any more")]
    NoTenant,
    #[error("it also waits behind the scheduling gate {0}")]
    OtherGate(String),
    #[error("the API server does not take a ledger that is large enough to record its gang")]
    LedgerFull,
    #[error("its turn has come, and it starts in a moment")]
    Starting,
}

fn needed_by(time: Option<Timestamp>) -> String {
    time.map_or(" and has waited long".into(), |time| format!(" and needs it by {time:.0}"))
}

impl WaitReason {
    /// The code is stable, since pods' and Tenants' status has it.
    pub fn code(&self) -> &'static str {
        self.facts().0
    }

    /// What would get it going.
    pub fn help(&self) -> &'static str {
        self.facts().1
    }

    fn facts(&self) -> (&'static str, &'static str) {
        const NOTHING: &str = "nothing; it starts by itself";
        const A_LIMIT: &str =
            "declare a time limit that ends before then, with --time-limit or the pod's own activeDeadlineSeconds";
        match self {
            Self::UserCap { .. } => {
                ("UserCap", "end some of that person's work, or ask an admin to raise gpus.maxPerUser")
            }
            Self::BudgetSpent { could_borrow: false, .. } => {
                ("BudgetSpent", "wait for the next month, or ask an admin to raise gpus.hoursPerMonth")
            }
            Self::BudgetSpent { could_borrow: true, .. } => {
                ("BudgetSpent", "set sublet.dev/borrow to \"true\", or ask an admin to raise gpus.hoursPerMonth")
            }
            Self::Reserved { .. } => ("Reserved", NOTHING),
            Self::GuaranteeLowered { .. } => ("GuaranteeLowered", A_LIMIT),
            Self::BeforeMaintenance { .. } => ("Maintenance", A_LIMIT),
            Self::Maintenance { .. } => ("Maintenance", "wait, or loosen its selectors so that other nodes suit it"),
            Self::RoomHeldUntil(_) => ("RoomHeld", A_LIMIT),
            Self::Behind { by: Some(_), .. } => ("Behind", A_LIMIT),
            Self::NoNode => {
                ("NoNode", "check its node selector, affinity and tolerations, or ask an admin about the nodes")
            }
            Self::Guarantee { .. } => (
                "Guarantee",
                "ask for fewer GPUs, end some of the tenant's work, or ask an admin to raise its guarantee",
            ),
            Self::OutsideBlocks { .. } => {
                ("Guarantee", "use smaller pods, loosen their constraints, or set sublet.dev/borrow to \"true\"")
            }
            Self::GpuLimit { .. } => {
                ("GpuLimit", "ask for fewer GPUs, end some of the tenant's work, or ask an admin to raise gpus.limit")
            }
            Self::PoolLimit { .. } => (
                "PoolLimit",
                "ask for fewer GPUs, end some of the tenant's work in that pool, or ask an admin to raise its limit",
            ),
            Self::Quota { .. } => {
                ("Quota", "request less, end some of the tenant's work, or ask an admin to raise the quota")
            }
            Self::NodeCap { .. } => (
                "NodeCap",
                "ask for fewer GPUs, end some of the tenant's work, or ask an admin to raise gpus.maxPerNode",
            ),
            Self::NotLent { .. } => ("NotLent", "ask for fewer GPUs, or ask an admin to raise the tenant's guarantee"),
            Self::Separation(_) => {
                ("Separation", "wait for a node to empty, or ask an admin for mixRealTimeAndTraining")
            }
            Self::Placement => ("Placement", "loosen its pod affinity, spread constraints or host ports"),
            Self::Topology(_) => (
                "Topology",
                "use fewer pods, or without a ComputeDomain sublet.dev/preferred-topology instead of a strict rule",
            ),
            Self::NoRoom => ("NoRoom", "ask for less, or loosen its selectors so that more nodes suit it"),
            Self::PoolFull { is_due: false, .. } => {
                ("NoRoom", "ask for fewer GPUs, wait for work to end, or ask an admin for a larger guarantee")
            }
            Self::PoolFull { is_due: true, .. } | Self::Scattered { is_due: true, .. } => {
                ("NoRoom", "ask an admin why the tenant's guarantee is not met; sublet doctor says")
            }
            Self::Scattered { is_due: false, .. } => {
                ("NoRoom", "ask for fewer GPUs, CPUs or bytes of memory in each pod")
            }
            Self::UnevenShares { rebalances: true, .. } => (
                "NoRoom",
                "wait; work above a share can be evicted for it after queue.rebalanceAfterSeconds, if an owner makes it again",
            ),
            Self::UnevenShares { rebalances: false, .. } => {
                ("NoRoom", "wait for work to end, or ask an admin to turn queue.rebalanceAfterSeconds on")
            }
            Self::NodesAsked { .. } => (
                "NodesAsked",
                "wait for the nodes; if the answer says that none can come, check its selectors, or ask an admin",
            ),
            Self::BuysNoNode { .. } => {
                ("NoRoom", "wait for work to end, or ask an admin for a larger guarantee or for elastic.borrowersBuy")
            }
            Self::MaxNodes { .. } => ("NoRoom", "wait for work to end, or ask an admin to raise elastic.maxNodes"),
            Self::OneModel => ("OneModel", "use fewer pods, or set sublet.dev/mix-models to \"true\""),
            Self::BorrowingPaused { .. } => {
                ("BorrowingPaused", "wait, or make it fit in the tenant's guarantee, where it starts at once")
            }
            Self::ReclaimPaused { .. } => ("ReclaimPaused", "read the Event of the earlier pod, and mend its cause"),
            Self::GpuMemory { .. } => {
                ("GpuMemory", "ask for less gpu-memory, or ask an admin what uses that memory; sublet doctor says")
            }
            Self::UnhealthyGpu(_) => ("UnhealthyGpu", "ask an admin about that GPU; sublet doctor names its fault"),
            Self::Layout => {
                ("Layout", "wait for a node to empty, or ask an admin about the GpuPool's MigOnDemand condition")
            }
            Self::Repartitioning => ("Repartitioning", NOTHING),
            Self::RoomHeld => ("RoomHeld", "wait for that work to start"),
            Self::Behind { by: None, .. } => ("Behind", "give it a higher sublet.dev/priority than that work"),
            Self::Draining => ("Draining", "wait for that work to end, or ask for less so that it fits sooner"),
            Self::Reclaiming => ("Reclaiming", NOTHING),
            Self::Stopping => ("Stopping", NOTHING),
            Self::Replacing => {
                ("Replacing", "nothing; but if no old pod stops, see why the rollout's other new pods are not ready")
            }
            Self::DevicePlugin(_) => {
                ("DevicePlugin", "ask an admin whether that runs there, and finds all cards healthy")
            }
            Self::GangIncomplete { .. } => (
                "GangIncomplete",
                "create the missing pods, see why their owner cannot, or correct sublet.dev/gang-size",
            ),
            Self::GangFirst(_) => ("GangFirst", "see why the gang's other pods wait"),
            Self::Volume(_) => ("Volume", "create the claim, or see why it is not bound"),
            Self::Claim { .. } => ("Claim", "create it, or correct the name"),
            Self::ClaimToCome => ("Claim", "nothing; but if this lasts, read the pod's Events"),
            Self::Selector(_) => ("Selector", "make the claim anew with a simpler selector"),
            Self::Backoff(_) => ("Backoff", "read the Event of the earlier pod, and mend its cause"),
            Self::OnHold(_) => ("OnHold", "ask an admin to remove hold from the Tenant"),
            Self::NoTenant => ("NoTenant", "ask an admin to bring the Tenant back, or delete the pod"),
            Self::OtherGate(_) => ("OtherGate", "see why the controller of that gate holds it"),
            Self::LedgerFull => ("LedgerFull", "use fewer pods, or ask an admin what limits the size of ConfigMaps"),
            Self::Starting => ("Starting", NOTHING),
        }
    }

    /// Of the reasons from several pools or nodes, the one that came closest to a start says most.
    pub fn is_closer_than(&self, other: &Self) -> bool {
        let closeness = |wait: &Self| match wait {
            Self::NoNode => 0,
            Self::Layout => 1,
            Self::Guarantee { .. } => 2,
            Self::PoolLimit { .. } | Self::Behind { .. } | Self::GuaranteeLowered { .. } => 3,
            Self::NoRoom | Self::PoolFull { .. } | Self::Scattered { .. } | Self::UnevenShares { .. } => 4,
            // These hold in every pool.
            Self::GpuLimit { .. } | Self::Quota { .. } | Self::UserCap { .. } => 6,
            _ => 5,
        };
        closeness(self) > closeness(other)
    }

    /// Whether the end of other work would let it start, be that by room or by a limit.
    pub fn is_for_other_work(&self) -> bool {
        let codes = ["Guarantee", "GpuLimit", "PoolLimit", "Quota", "UserCap", "RoomHeld", "Behind", "Draining"];
        self.is_for_room() || codes.contains(&self.code())
    }

    /// Whether other work's end on the right nodes is what it needs.
    pub fn is_for_room(&self) -> bool {
        matches!(
            self,
            Self::NoRoom
                | Self::PoolFull { .. }
                | Self::Scattered { .. }
                | Self::UnevenShares { .. }
                | Self::NodesAsked { .. }
                | Self::BuysNoNode { .. }
                | Self::MaxNodes { .. }
                | Self::OneModel
                | Self::Topology(_)
                | Self::Separation(_)
                | Self::Placement
                | Self::BeforeMaintenance { .. }
                | Self::NodeCap { .. }
                | Self::GpuMemory { .. }
        )
    }
}

/// Why pods are evicted. Each name is the reason of their Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EvictionReason {
    Reclaimed,
    Preempted,
    NotBound,
    NotReady,
    CannotStart,
    ReleaseFailed,
    MaxRunTime,
    ReplacementOverdue,
    OverLimit,
    OverGpuMemory,
    Idle,
    Maintenance,
}

impl EvictionReason {
    pub fn code(self) -> String {
        format!("{self:?}")
    }

    /// What its victim's owner can do about it.
    pub fn help(self) -> &'static str {
        match self {
            Self::Reclaimed => "save checkpoints; or, if it fits in the guarantee, set sublet.dev/borrow to \"false\"",
            Self::Preempted => "save checkpoints, or use a higher class",
            Self::NotBound => "see the scheduler's Events on the pod, and loosen its constraints",
            Self::NotReady => "see why a pod does not start, or why its gang stays incomplete",
            Self::CannotStart => "mend what the kubelet reports, such as a missing Secret or image",
            Self::ReleaseFailed => "ask an admin which policy refuses the change to the pod",
            Self::MaxRunTime => "split the work, or ask an admin to raise maxRunSeconds",
            Self::ReplacementOverdue => "see why the rollout is stuck",
            Self::OverLimit => "ask an admin to raise gpus.limit",
            Self::OverGpuMemory => "use less GPU memory, or ask for more with sublet.dev/gpu-memory",
            Self::Maintenance => "save checkpoints, or declare a time limit that ends before the window",
            Self::Idle => "end work that is done, or ask an admin to raise maxIdleSeconds",
        }
    }

    /// A Job that always runs out of time or memory, idles or cannot start, would otherwise start again for ever.
    pub fn costs_a_retry(self) -> bool {
        matches!(self, Self::MaxRunTime | Self::OverGpuMemory | Self::Idle | Self::CannotStart)
    }
}

/// What an agent has found about a pod. Each name is the reason of an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuConcern {
    GpuMemoryExceeded,
    GpuIdle,
    GpuNotGiven,
}

impl GpuConcern {
    pub fn code(self) -> String {
        format!("{self:?}")
    }
}

/// Why one of Sublet's objects has a condition. A tenant's faults and its clusters have their own reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionReason {
    InForce,
    InvalidSpec,
    Unreadable,
    ApplyFailed,
    ControlPlaneNotReady,
    HandingOver,
    WiderThanParent,
    TakenOver,
    NameTaken,
    DataMissing,
    SwitchedOn,
    Overlap,
    ChangeFailed,
    NoNode,
    Whole,
    Cut,
    Conflict,
    Kept,
    Empty,
    Busy,
}

impl ConditionReason {
    pub fn code(self) -> &'static str {
        match self {
            Self::InForce => "InForce",
            Self::InvalidSpec => "InvalidSpec",
            Self::Unreadable => "Unreadable",
            Self::ApplyFailed => "ApplyFailed",
            Self::ControlPlaneNotReady => "ControlPlaneNotReady",
            Self::HandingOver => "HandingOver",
            Self::WiderThanParent => "WiderThanParent",
            Self::TakenOver => "TakenOver",
            Self::NameTaken => "NameTaken",
            Self::DataMissing => "DataMissing",
            Self::SwitchedOn => "SwitchedOn",
            Self::Overlap => "Overlap",
            Self::ChangeFailed => "ChangeFailed",
            Self::NoNode => "NoNode",
            Self::Whole => "Whole",
            Self::Cut => "Cut",
            Self::Conflict => "Conflict",
            Self::Kept => "Kept",
            Self::Empty => "Empty",
            Self::Busy => "Busy",
        }
    }
}

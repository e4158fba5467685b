use sublet_api::ConditionReason;

/// Why a Tenant is not ready.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{field}: {message}")]
    InvalidSpec { field: String, message: String },
    #[error("the Settings are invalid: {0}")]
    InvalidSettings(String),
    #[error("its parents form a cycle ({}); remove one of these links", .0.join(" -> "))]
    ParentCycle(Vec<String>),
    #[error("its parent {0} does not exist; create that Tenant or correct spec.parent")]
    ParentMissing(String),
    #[error("its parent {0} has never been ready; mend that Tenant first")]
    ParentNotReady(String),
    #[error(
        "it asks for {asked} guaranteed GPUs in pool {pool}, but its parent {parent} has {left} \
         left to give; lower this guarantee or raise the parent's"
    )]
    AboveParent { pool: String, parent: String, asked: u32, left: u64 },
    #[error(
        "it keeps {kept} guaranteed GPUs in pool {pool}, but its sub-tenants hold {held}; \
         lower theirs first"
    )]
    BelowChildren { pool: String, kept: u32, held: u64 },
    #[error(
        "its {wall} wall is looser than that of its parent {parent}; loosen the parent's, or \
         adopt the namespaces under a tenant without a parent first"
    )]
    LooserThanParent { wall: &'static str, parent: String },
    #[error("its sub-tenant {child} would be outside its {wall} wall; tighten that one's mode or walls too")]
    StricterThanChild { wall: &'static str, child: String },
    #[error("namespace {0} belongs to the cluster or the platform; remove it from spec.namespaces")]
    NamespaceReserved(String),
    #[error("namespace {namespace} belongs to tenant {owner}; remove it from one of the two")]
    NamespaceTaken { namespace: String, owner: String },
    #[error(
        "namespace {namespace} was left by the deleted tenant {owner}; to take over its data, add \
         takesOverFrom: [{owner}]"
    )]
    NamespaceOrphaned { namespace: String, owner: String },
    #[error(
        "it takes over the virtual cluster of tenant {0}, which still lists namespaces; empty or delete that Tenant"
    )]
    VirtualClusterTaken(String),
    #[error(
        "tenant {0} had a virtual cluster, and other members; to take that over, add takesOverFrom: [{0}], or to start a \
         new one, apply this once without isolation"
    )]
    VirtualClusterLeft(String),

    #[error("it is not below the Tenant {0}, which holds its hub's share, so it gets no GPUs")]
    OutsideShare(String),
    #[error("the member already has the namespace {0}, and a hub takes over none; rename the tenant or the namespace")]
    NamespaceNotShared(String),
    #[error(
        "the member's namespace {namespace} holds what tenant {owner} left; to take that over, add takesOverFrom: [{owner}]"
    )]
    NamespaceLeft { namespace: String, owner: String },
    #[error(
        "an earlier hub left the namespace {0} in the member; its owner can hand that over with sublet fleet join --take-over"
    )]
    NamespaceOfEarlierHub(String),
    #[error("one of the member's own tenants names this as its parent, and a hub takes over none; rename the tenant")]
    NameAwaited,
    // With those below, the spec is in force but a part of it cannot be built.
    #[error("pool {0} does not exist or is dedicated to others; mend the GpuPool or spec.gpus.pools")]
    PoolUnavailable(String),
    #[error("namespace {0} comes from another team, and opens once that team's grants are withdrawn")]
    HandingOver(String),
    #[error("the mesh's CRD {0} does not exist; install the mesh or remove spec.mesh")]
    MeshMissing(String),
    #[error(
        "with isolation: cluster it needs a member of its own; run sublet fleet join --dedicated-to, and list that"
    )]
    NoCluster,
}

impl Fault {
    /// The stable `reason` of the `Ready` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidSpec { .. } => ConditionReason::InvalidSpec.code(),
            Self::InvalidSettings(_) => "InvalidSettings",
            Self::ParentCycle(_) => "ParentCycle",
            Self::ParentMissing(_) => "ParentMissing",
            Self::ParentNotReady(_) => "ParentNotReady",
            Self::AboveParent { .. } | Self::BelowChildren { .. } => "BudgetOverdrawn",
            Self::LooserThanParent { .. } => "LooserThanParent",
            Self::StricterThanChild { .. } => "StricterThanChild",
            Self::NamespaceReserved(_) => "NamespaceReserved",
            Self::NamespaceTaken { .. } | Self::NamespaceOrphaned { .. } => "NamespaceTaken",
            Self::PoolUnavailable(_) => "PoolUnavailable",
            Self::MeshMissing(_) => "MeshMissing",
            Self::NoCluster => "NoCluster",
            Self::OutsideShare(_) => "OutsideShare",
            Self::NamespaceNotShared(_)
            | Self::NamespaceLeft { .. }
            | Self::NamespaceOfEarlierHub(_)
            | Self::NameAwaited => "NameTaken",
            Self::VirtualClusterTaken(_) | Self::VirtualClusterLeft(_) => "VirtualClusterTaken",
            Self::HandingOver(_) => ConditionReason::HandingOver.code(),
        }
    }

    /// The field of the Tenant to look at.
    pub fn field(&self) -> &str {
        match self {
            Self::InvalidSpec { field, .. } => field,
            Self::InvalidSettings(_) | Self::LooserThanParent { .. } | Self::StricterThanChild { .. } => "spec",
            Self::ParentCycle(_) | Self::ParentMissing(_) | Self::ParentNotReady(_) => "spec.parent",
            Self::AboveParent { .. } | Self::BelowChildren { .. } | Self::PoolUnavailable(_) => "spec.gpus",
            Self::NamespaceReserved(_) | Self::NamespaceTaken { .. } | Self::NamespaceOrphaned { .. } => {
                "spec.namespaces"
            }
            Self::MeshMissing(_) => "spec.mesh",
            Self::NoCluster => "spec.isolation",
            Self::OutsideShare(_) => "spec.share",
            Self::NameAwaited => "metadata.name",
            Self::NamespaceNotShared(_)
            | Self::NamespaceLeft { .. }
            | Self::NamespaceOfEarlierHub(_)
            | Self::HandingOver(_) => "spec.namespaces",
            Self::VirtualClusterTaken(_) | Self::VirtualClusterLeft(_) => "spec.takesOverFrom",
        }
    }
}

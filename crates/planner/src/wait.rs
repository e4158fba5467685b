use sublet_gpu::Quantity;

/// Why a pod is not released.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("it would take tenant {tenant} over its limit of {limit} GPUs")]
    GpuLimit { tenant: String, limit: u32 },
    #[error("it would take tenant {tenant} over its limit of {limit} GPUs in pool {pool}")]
    PoolLimit { tenant: String, pool: String, limit: u32 },
    #[error("it would take tenant {tenant} over its cap of {limit} GPUs on one node")]
    NodeCap { tenant: String, limit: u32 },
    #[error("it would take tenant {tenant} over its quota of {limit} {resource}")]
    Quota { tenant: String, resource: &'static str, limit: Quantity },
    #[error("no node that it may use has room for it now")]
    NoRoom,
    #[error("no ready node in its tenant's pools is large enough and meets its selectors and tolerations")]
    NoNode,
    #[error("it also waits behind the scheduling gate {0}")]
    OtherGate(String),
}

impl Wait {
    /// Stable, for the Tenant's status.
    pub fn code(&self) -> &'static str {
        match self {
            Self::GpuLimit { .. } => "GpuLimit",
            Self::PoolLimit { .. } => "PoolLimit",
            Self::NodeCap { .. } => "NodeCap",
            Self::Quota { .. } => "Quota",
            Self::NoRoom => "NoRoom",
            Self::NoNode => "NoNode",
            Self::OtherGate(_) => "OtherGate",
        }
    }
}

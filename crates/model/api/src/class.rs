use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sublet_gpu::Sharing;

const PRIORITY_CLASS_PREFIX: &str = "sublet-";

/// What a GPU pod is for. It decides the pod's priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkloadClass {
    RealTime,
    Training,
    BatchInference,
    Interactive,
}

impl WorkloadClass {
    /// Highest priority first, which is also how they sort.
    pub const ALL: [Self; 4] = [Self::RealTime, Self::Training, Self::BatchInference, Self::Interactive];
    /// What a tenant may use unless it says otherwise.
    pub(crate) const ORDINARY: [Self; 3] = [Self::Training, Self::BatchInference, Self::Interactive];

    pub fn name(self) -> &'static str {
        match self {
            Self::RealTime => "real-time",
            Self::Training => "training",
            Self::BatchInference => "batch-inference",
            Self::Interactive => "interactive",
        }
    }

    pub fn priority(self) -> i32 {
        match self {
            Self::RealTime => 100_000,
            Self::Training => 50_000,
            Self::BatchInference => 30_000,
            Self::Interactive => 10_000,
        }
    }

    /// Latency and long runs need a slice that no neighbour can crowd, and only MIG is one.
    pub fn may_use(self, sharing: Sharing) -> bool {
        sharing <= Sharing::Mig || matches!(self, Self::BatchInference | Self::Interactive)
    }

    /// The class that it would rather not share a node with.
    pub fn rival(self) -> Option<Self> {
        match self {
            Self::RealTime => Some(Self::Training),
            Self::Training => Some(Self::RealTime),
            _ => None,
        }
    }

    /// `wish` is the pod's annotation `sublet.dev/borrow`. Real-time work has to ask, and all other work to refuse.
    pub fn may_borrow(class: Option<Self>, wish: Option<&str>) -> bool {
        if class == Some(Self::RealTime) { wish == Some("true") } else { wish != Some("false") }
    }

    pub fn priority_class(self) -> String {
        format!("{PRIORITY_CLASS_PREFIX}{self}")
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.name() == name)
    }

    pub fn from_priority_class(name: &str) -> Option<Self> {
        Self::from_name(name.strip_prefix(PRIORITY_CLASS_PREFIX)?)
    }
}

impl fmt::Display for WorkloadClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{WorkloadClass, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageSettings {
    /// The pod labels by which usage is recorded too, such as `project`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4), inner(length(min = 1, max = 317)))]
    pub labels: Vec<String>,
    /// What the prices are in. Default: `USD`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 16))]
    pub currency: Option<String>,
    /// The first that matches applies. A change holds from then on.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub prices: Vec<Price>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    /// Only in this pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// Only for cards whose product name has these words, such as `H100`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// Only for this class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Option<WorkloadClass>,
    /// For an hour of one whole card.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub gpu_hour: f64,
    /// For a borrowed one. Default: the same.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub borrowed_gpu_hour: Option<f64>,
    /// For one that is guaranteed and not used, and so has no model or class. Default: nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub unused_gpu_hour: Option<f64>,
}

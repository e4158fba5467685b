use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{UsageSettings, is_default};

/// One tenant's use of GPUs: the day under way in `TENANT.current`, and a month in each of `TENANT.0` to
/// `TENANT.13`. The names repeat, so that RBAC can list them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "UsageRecord",
    doc = "A part of one tenant's GPU usage, as the queue records it. Read it with `sublet usage`.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Tenant","type":"string","jsonPath":".spec.tenant"}"#,
    printcolumn = r#"{"name":"First day","type":"string","jsonPath":".spec.days[0].date"}"#
)]
#[serde(default)]
pub struct UsageRecordSpec {
    /// The version of this layout.
    pub format: u32,
    /// Empty in the record `meter`.
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: String,
    /// In the record `meter`: the leader that writes the records.
    #[serde(skip_serializing_if = "is_default")]
    pub holder: String,
    /// In the record `meter`: the labels and prices that usage was last recorded by.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Option<UsageSettings>,
    /// In a current record: the tenant's last parent, which is so known after the Tenant is deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// The days hold everything up to this time. In the record `meter`: all `rates` have held up to this time.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub through: Option<Timestamp>,
    /// What each second since `through` adds.
    #[serde(skip_serializing_if = "is_default")]
    pub rates: Vec<UsageRow>,
    /// The earliest first.
    #[serde(skip_serializing_if = "is_default")]
    pub days: Vec<UsageDay>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageDay {
    /// In UTC.
    #[schemars(with = "String")]
    pub date: Date,
    /// What was used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: Vec<UsageRow>,
    /// When a part of its usage could not be known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Its start.
    #[schemars(with = "String")]
    pub from: Timestamp,
    /// Its end.
    #[schemars(with = "String")]
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    #[serde(flatten)]
    pub key: UsageKey,
    #[serde(flatten)]
    pub amounts: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsageKey {
    /// The pool.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: String,
    /// The card's product name.
    #[serde(skip_serializing_if = "is_default")]
    pub model: String,
    /// The workload class.
    #[serde(skip_serializing_if = "is_default")]
    pub class: String,
    /// Who submitted the work.
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    /// Those of the pod's labels that Settings names.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// That of `cost`. Empty where no price applied.
    #[serde(skip_serializing_if = "is_default")]
    pub currency: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Amounts {
    /// GPU-seconds within the tenant's guarantee.
    #[serde(skip_serializing_if = "is_default")]
    pub own: f64,
    /// GPU-seconds beyond it.
    #[serde(skip_serializing_if = "is_default")]
    pub borrowed: f64,
    /// GPU-seconds of the guarantee that the tenant did not use.
    #[serde(skip_serializing_if = "is_default")]
    pub unused: f64,
    /// At the prices of the time.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: f64,
}

impl Amounts {
    pub fn add(&mut self, other: Self, times: f64) {
        self.own += other.own * times;
        self.borrowed += other.borrowed * times;
        self.unused += other.unused * times;
        self.cost += other.cost * times;
    }
}

impl UsageRecord {
    pub const FORMAT: u32 = 1;
    /// The name of the record that says up to when the others hold.
    pub const METER: &str = "meter";
    /// The month under way, and thirteen before it.
    pub const MONTHS: i32 = 14;
    /// The label that has `current`, or a month such as `2026-12`.
    pub const PERIOD: &str = "sublet.dev/period";
    pub const CURRENT: &str = "current";

    pub fn current_name(tenant: &str) -> String {
        format!("{tenant}.{}", Self::CURRENT)
    }

    pub fn month_name(tenant: &str, date: Date) -> String {
        format!("{tenant}.{}", (i32::from(date.year()) * 12 + i32::from(date.month())).rem_euclid(Self::MONTHS))
    }

    pub fn period(date: Date) -> String {
        date.strftime("%Y-%m").to_string()
    }

    /// All that a tenant's members may read.
    pub fn names_of(tenant: &str) -> Vec<String> {
        let months = (0..Self::MONTHS).map(|slot| format!("{tenant}.{slot}"));
        [Self::METER.into(), Self::current_name(tenant)].into_iter().chain(months).collect()
    }
}

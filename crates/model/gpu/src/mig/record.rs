//! What Sublet writes on a node whose layout it sets. The record and mig-manager's label go in one
//! patch, so neither is ever there without the other.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many of each profile one card has, such as `{1g.10gb: 2, 3g.40gb: 1}`.
pub type Slices = BTreeMap<String, u32>;

/// An entry in mig-manager's configuration, which cuts all cards of a node alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub name: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: Slices,
}

impl Layout {
    pub(super) const WHOLE: &str = "all-disabled";

    pub fn whole() -> Self {
        Self { name: Self::WHOLE.into(), slices: Slices::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.slices.is_empty()
    }
}

/// A node's whole cards. With the `single` strategy, the labels of a node that is cut no longer say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cards {
    pub count: u64,
    pub product: String,
    pub mebibytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub layout: Layout,
    pub phase: Phase,
    /// When that phase began.
    pub since: Timestamp,
    pub cards: Cards,
    /// The last change, if that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Changing {
        from: Layout,
    },
    /// Going back after a failure. mig-manager tries a layout again only after its label has been another.
    Undoing,
    Settled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub layout: String,
    pub reason: String,
    /// How many in a row.
    pub count: u32,
    pub retry_after: Timestamp,
}

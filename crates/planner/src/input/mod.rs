//! What the planner needs of each kind of object, read once from the raw JSON.

mod constraints;
mod demand;
mod namespace;
mod neighbours;
mod node;
mod pod;
mod report;
mod surroundings;

use std::collections::BTreeMap;

pub(crate) use constraints::{Constraints, any_matches, is_empty};
pub use demand::Demand;
pub use namespace::Namespace;
pub(crate) use neighbours::{Neighbours, Relation, Rule};
pub use node::Node;
pub use pod::{Owner, Pod, PodReader, State, Terms};
pub use report::Report;
use sublet_api::{Pools, SettingsSpec, TenantSpec};
pub(crate) use surroundings::Storage;
pub use surroundings::{Claim, DisruptionBudget, Job, Surroundings, Volume};

use crate::{Ledger, Time};

pub struct Snapshot<'a> {
    pub now: Time,
    pub settings: &'a SettingsSpec,
    /// The spec in force of each tenant.
    pub tenants: BTreeMap<&'a str, &'a TenantSpec>,
    pub pools: &'a Pools,
    pub nodes: Vec<&'a Node>,
    /// All pods, whoever made them.
    pub pods: Vec<&'a Pod>,
    pub surroundings: Surroundings<'a>,
    /// That of the last plan.
    pub ledger: Ledger,
    /// The most pods to have in flight. A larger gang still goes whole.
    pub batch: usize,
}

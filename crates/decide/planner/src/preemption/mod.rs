//! Who may evict whom, and which victims cost least. It only looks: `evictions` marks the victims.

mod cheapest;
mod cost;
pub(crate) mod coverage;
mod search;

pub(crate) use cheapest::{Preemption, cheapest};
pub(crate) use cost::{Preemptor, VictimCost, yields_to};
pub(crate) use search::{Found, find_victims};

//! Who may evict whom, and which victims cost least. It only looks: `evictions` marks the victims.

mod allowances;
mod candidates;
mod cheapest;
mod cost;
pub(crate) mod coverage;
mod preemptor;
mod search;

pub(crate) use allowances::Allowances;
pub(crate) use candidates::Candidates;
pub(crate) use cheapest::{Choice, Preemption, cheapest, on_its_seats};
pub(crate) use cost::{Cost, VictimCost};
pub(crate) use preemptor::{Preemptor, gives_way, may_evict_borrowers};
pub(crate) use search::find_victims;

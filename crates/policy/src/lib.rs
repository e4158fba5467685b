//! Admission as pure functions: an object and what is known about it go in, and a verdict or a
//! patch comes out. The webhook, `check` and `plan` all call these. Counts nothing, and never refuses
//! for lack of free room.

mod ask;
mod changes;
mod codes;
mod context;
#[cfg(test)]
mod fixtures;
mod hardware;
mod judge;
mod member;
mod patch;
mod pod;
mod reference;
mod rule;
mod rules;
mod words;

pub use ask::{Ask, Occupancy};
pub use changes::{Mutation, mutate, mutate_workload};
pub use codes::can_be_waived;
pub use context::{Context, Lookups, Site, Volume};
pub use hardware::Hardware;
pub use judge::{Judgement, Verdict, Violation, judge, judge_each, refuses_early};
pub use member::Member;
pub use pod::needs_owners;
pub use reference::reference;

//! Admission as pure functions: an object and what is known about it go in, and a verdict or a
//! patch comes out. Counts nothing, and never refuses for lack of free room.

mod context;
#[cfg(test)]
mod fixtures;
mod mutate;
mod patch;
mod pod;
mod rules;
mod verdict;

pub use context::{Context, Volume};
pub use mutate::{mutate_pod, restore_pod};
pub use pod::needs_owners;
pub use rules::judge;
pub use verdict::{Verdict, Violation};

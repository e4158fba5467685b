//! Turns a finished pass into a plan.

mod orders;
mod releases;
mod usage;
mod waiting;

pub(crate) use orders::orders;
pub(crate) use releases::record_releases;
pub(crate) use usage::usage;
pub(crate) use waiting::{release_held_room, waiting};

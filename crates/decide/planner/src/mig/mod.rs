//! MIG on demand: cuts idle nodes into the slices that waiting work needs, and turns them back.

mod changes;
mod choice;

pub(crate) use changes::LayoutChanges;
pub(crate) use choice::{LayoutChoice, Round};

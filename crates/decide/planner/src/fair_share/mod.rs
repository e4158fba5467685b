//! Whose turn it is, and how much of a pool is each tenant's due.

mod order;
mod people;
mod shares;

pub(crate) use order::{GuaranteeTurn, LendingOrder, RecentBorrowing, borrowing_levels};
pub(crate) use people::{RecentUse, levels_of_use, take_turns};
pub(crate) use shares::{FairShares, is_below_proportion, is_below_share, share};

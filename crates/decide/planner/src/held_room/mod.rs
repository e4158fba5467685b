//! Room that is kept for work which cannot start yet.
//!
//! - A nomination keeps the room that a preemption frees. It is in the ledger.
//! - A reservation keeps room for work that has waited long, as other work ends. Nothing is evicted for it.
//! - A head-of-line block keeps a tenant's own budget for such work.

pub(crate) mod head_of_line;
pub(crate) mod nominations;
pub(crate) mod reservations;

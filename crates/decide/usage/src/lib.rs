//! From who holds GPUs to daily records, and from those to a report. Pure, with no client and no clock.
//!
//! A record holds sums up to a time, and the rates since. It is always written whole, and its time only
//! moves on, so no second can be counted twice. It need not be written while its rates hold.

mod hours;
mod meter;
mod record;
mod report;
#[cfg(test)]
mod tests;
mod timeline;

pub use hours::{Digest, hour_budget, hours_used, may_be_spent_since};
pub use meter::{Change, Meter};
pub use record::{day_of, with_days};
pub use report::{Dimension, Line, Query, Report, Stored};
pub use timeline::{Timeline, Timelines, timelines};

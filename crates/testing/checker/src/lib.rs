//! Checks the queue's promises by brute force. It shares no code with the rest of Sublet, so that one mistake cannot be
//! in both.
//!
//! ```text
//! seed --generate--> Scenario --world, with a Queue--> hours of a cluster's life --promises--> violations --shrink--> case
//! ```
//!
//! `Objects` judges single moments instead, such as those of a real cluster.

mod calendar;
mod dra;
mod generate;
mod objects;
mod own_cluster;
mod promises;
mod raw;
mod scenario;
mod shrink;
mod world;

pub use generate::{generate, generate_with_a_reservation};
pub use objects::Objects;
pub use promises::{Outcome, Promise, ReservationFate, Violation, play};
pub use raw::RawCluster;
pub use scenario::Scenario;
pub use shrink::shrink;
pub use world::{Answer, Queue};

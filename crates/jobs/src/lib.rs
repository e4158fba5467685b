//! What a researcher does, with no more than a member's rights: submit a Job, see why it waits, follow
//! it, list and cancel. The commands and the console both call this.

mod follow;
mod list;
mod logs;
mod submission;
mod submit;
mod why;

pub use follow::{Update, follow};
pub use list::{Summary, list};
pub use logs::print_logs;
pub use submission::Submission;
pub use submit::{Failure, cancel, prepare, submit};
pub use why::{Explanation, Finding, why, work_named};

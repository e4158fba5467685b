//! What a researcher does, with no more than a member's rights: submit a Job, see why it waits, follow
//! it, list and cancel. The commands and the console both call this.

mod compute_domain;
mod dispatched;
mod dry_run;
mod ending;
mod expected_start;
mod follow;
mod kinds;
mod list;
mod logs;
mod ownership;
mod submission;
mod submit;
mod update;
mod warnings;
mod why;

pub use dispatched::{Located, Part, follow, locate, why_anywhere};
pub use dry_run::{DryRun, try_out};
pub use expected_start::ExpectedStart;
pub use list::{JobState, Summary, list};
pub use logs::print_logs;
pub use submission::Submission;
pub use submit::{Failure, Submitted, cancel, prepare, submit};
pub use update::Update;
pub use why::{Explanation, Finding};

//! Admission as pure functions: an object and what is known about it go in, and a verdict or a
//! patch comes out. The webhook, `check` and `plan` all call these. Counts nothing, and never refuses
//! for lack of free room.

mod ask;
mod calendar;
mod changes;
mod check;
mod cluster_info;
mod codes;
mod context;
mod evaluate;
#[cfg(test)]
mod fixtures;
mod fleet;
mod hardware;
mod judge;
mod kubernetes_version;
mod member;
mod occupancy;
mod patch;
mod pod;
mod reference;
mod rule;
mod rules;
mod verdict;
mod words;

pub use calendar::TenantCalendar;
pub use changes::{Mutation, mutate, mutate_workload};
pub use cluster_info::{ClusterInfo, MemberInfo};
pub use codes::can_be_waived;
pub use context::{Context, Lookups, Requester, Volume};
pub use evaluate::refuses_early;
pub use hardware::Hardware;
pub use judge::{judge, judge_each};
pub use kubernetes_version::KubernetesVersion;
pub use occupancy::{Ask, Occupancy};
pub use pod::needs_owners;
pub use reference::reference;
pub use verdict::{Judgement, Verdict, Violation};

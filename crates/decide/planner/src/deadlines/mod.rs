//! Evicts what has run out of time, or out of budget.

mod enforce;
mod gpu_use;
mod limits;
pub(crate) mod run_time;
mod starts;

pub(crate) use enforce::enforce;
pub(crate) use gpu_use::GpuWarnings;

//! Answers for those who only watch. They count as the queue does, since they use its model.

mod drain;
mod holdings;
mod line;
mod offer;
mod reservations;
mod shapes;
mod shortage;
mod understaffed;

pub use drain::{Drain, Fate, drain, fate, node_of};
pub use holdings::{Holding, Holdings, holdings};
pub use line::line;
pub use offer::offer;
pub use reservations::{Conflict, Shortfall, accept_reservation, bookings, reservation_shortfall};
pub use shapes::{NodeGroups, learn_shapes};
pub use shortage::{Shortage, shortage};
pub use understaffed::understaffed_jobs;

//! What is in use, on each node and by each tenant. Every change to it can be undone exactly, so a
//! decision can be tried out. Pods, rooms, pools and accounts are known by their indexes.

mod accounts;
mod cards;
mod company;
mod deleted;
mod rooms;
mod seats;
mod shapes;

pub(crate) use accounts::{Accounts, Shortfall, Standing};
pub(crate) use rooms::Rooms;
pub(crate) use seats::{Cluster, Seat, Wish};
pub(crate) use shapes::Shape;

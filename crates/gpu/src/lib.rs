//! Amounts and hardware: exact quantities, the unit that GPU budgets are kept in, and what a
//! node's labels say about its devices. Knows nothing of tenants or of the API server.

mod amount;
mod inventory;
mod quantity;
pub mod resource;

pub use amount::Gpus;
pub use inventory::{Device, Inventory, Sharing};
pub use quantity::{Quantity, QuantityError};

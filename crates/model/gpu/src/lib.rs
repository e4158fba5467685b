//! Amounts and hardware: exact quantities, the unit that GPU budgets are kept in, what a node's
//! labels say about its devices, and what a pod asks of one. Knows nothing of tenants or of the API
//! server.

pub mod amd;
mod amount;
mod blocks;
mod card;
mod catalogue;
pub mod cloud;
mod device;
pub mod dra;
mod inventory;
mod labels;
pub mod memory_cap;
pub mod mig;
mod needs;
mod node;
mod quantity;
pub mod resource;
mod unknown;

pub use amount::Gpus;
pub use blocks::blocks_of;
pub use card::{Card, Version};
pub use catalogue::{Accelerator, CardFacts, Catalogue, Nvlink};
pub use device::{Device, Sharing};
pub use inventory::{Inventory, Source};
pub use labels::Labels;
pub use needs::{Need, Needs};
pub use node::{LAST_CAPACITY, NodeHardware, VIRTUAL as VIRTUAL_NODE};
pub use quantity::{Quantity, QuantityError, Resources, quantities};
pub use unknown::Unknown;

//! Puts Sublet's CRDs, roles and admission configuration into a cluster, switches them off in an
//! emergency, and takes them out again. Only `restore` needs `serve` to run, and nothing deletes a namespace.

mod bypass;
mod hand_over;
mod install;
mod objects;
mod restore;
mod uninstall;
mod webhooks;

pub use bypass::{bypass, set_bypass};
pub use install::{install, installed_version, manifests, uninstalled};
pub use restore::{missing_parts, restore};
pub use uninstall::uninstall;
pub use webhooks::Endpoint;

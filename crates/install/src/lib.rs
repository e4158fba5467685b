//! Puts Sublet's CRDs, roles and admission configuration into a cluster, and takes them out again.
//! Neither needs `serve` to run, and neither deletes a namespace.

mod install;
mod objects;
mod uninstall;
mod webhooks;

pub use install::{install, installed_version, uninstalled};
pub use uninstall::uninstall;
pub use webhooks::Endpoint;

//! The web page, and the JSON API behind it.
//!
//! ```text
//! watches --caches--> ConsoleSnapshot --view, by the viewer's rights--> /api/v1/state
//! ```
//!
//! One snapshot serves all viewers, and each gets only the part that their own credential could read.
//! Usage is read, and jobs are submitted, with that credential itself.

mod access;
mod api;
mod caches;
mod page;
mod problem;
mod rights;
mod snapshot;
mod view;

use std::sync::Arc;

pub use access::Access;
use anyhow::{Result, anyhow};
use axum::Router;
use kube::Client;
use sublet_runtime::explain;

/// Starts to watch as much of the cluster as `client` may.
pub async fn routes(client: Client, access: Access) -> Result<Router> {
    let snapshots =
        caches::watch(client).await.map_err(|error| anyhow!("cannot tell what may be read: {}", explain(&error)))?;
    let shared = Arc::new(api::Shared { access, snapshots });
    Ok(page::routes().merge(api::routes(shared)).layer(axum::middleware::map_response(page::harden)))
}

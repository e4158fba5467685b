//! What Sublet's roles share: the client, caches, the work queue, the Lease, certificates, health, metrics and
//! shutdown. It decides nothing about tenants or pods.

pub mod admission;
mod cache;
pub mod certs;
mod client;
mod conditions;
mod decode;
mod events;
mod follow;
mod freshness;
mod health;
mod lease;
mod listener;
pub mod metrics;
mod nodes;
mod not_found;
pub mod objects;
mod problem;
mod raw_api;
mod rights;
mod signal;
pub mod tls;
mod wait;
mod work_queue;

pub use cache::{Cache, Change, Journal, Key, Raw, Watches};
pub use client::{
    Target, dynamic_api, explain, explained, is_refusal, kubeconfig, refusal_code, request_with_warnings,
    skip_proxy_for_loopback, store, webhook_refusal, within,
};
pub use conditions::condition;
pub use decode::{for_each_listed, patch};
pub use events::WarningEvent;
pub use health::{Health, Heartbeat};
pub use lease::{Leaders, Leadership, expiry, own_leases};
pub use listener::Listener;
pub use nodes::Nodes;
pub use not_found::vetted;
pub use problem::Problem;
pub use raw_api::RawApi;
pub use rights::{NamedRights, may_list, names_allowed, request_token};
pub use signal::termination;
pub use wait::eventually;
pub use work_queue::{Backoff, Due, Finished, Next, Outcome, Versions, WorkQueue};

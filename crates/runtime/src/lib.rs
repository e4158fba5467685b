//! What Sublet's roles share: the client, watches, look-ups for admission, the Lease, certificates,
//! health, metrics and shutdown. Decides nothing about tenants or pods.

mod access;
pub mod admission;
pub mod certs;
mod client;
mod conditions;
mod decode;
mod events;
mod follow;
mod freshness;
mod gates;
mod health;
mod lease;
mod listener;
mod lookups;
pub mod metrics;
mod mirror;
mod nodes;
mod not_found;
pub mod objects;
mod orphans;
mod owners;
pub mod records;
mod rights;
mod signal;
pub mod tls;
mod wait;

pub use access::{Access, Connection, visit};
pub use client::{
    Target, dynamic_api, explain, explained, kubeconfig, refusal_code, request_with_warnings, skip_proxy_for_loopback,
    store, within,
};
pub use conditions::condition;
pub use decode::{for_each_listed, patch};
pub use events::Announcement;
pub use gates::{clear_notice, lift_gates};
pub use health::{Health, Problem, Pulse};
pub use lease::{Leaders, Leadership, expiry, own_leases};
pub use listener::Listener;
pub use lookups::Lookup;
pub use mirror::{Change, Journal, Key, Mirror, Raw, Watches};
pub use nodes::Nodes;
pub use orphans::Orphans;
pub use rights::{NamedRights, may_list, names_allowed, request_token};
pub use signal::termination;
pub use wait::eventually;

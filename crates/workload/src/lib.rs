//! Reads pods and pod templates out of raw objects. Raw, because typed structs drop the fields of
//! newer Kubernetes versions and cannot hold other projects' kinds. Judges nothing.

mod claims;
mod container;
mod gang;
mod job_status;
mod membership;
mod node_selector;
mod request;
pub mod stand_in;
mod template;
mod virtual_node;
mod wish;

pub use claims::{ClaimRef, ClaimedDevices};
pub use container::{Container, ContainerKind};
pub use gang::{Gang, Member, Source};
pub use job_status::end_job;
pub use membership::Membership;
pub use node_selector::{HOSTNAME, NodeRule, NodeSelection};
pub use request::requested;
pub use sublet_gpu::{Resources, quantities};
pub use template::Template;
pub use virtual_node::{VirtualNode, retain_node_rules};
pub use wish::{Route, Wish};

use serde_json::Value;

/// The items of a list, or none if the value is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, or `""` if the value is anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON Pointer one step below `parent`.
pub fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

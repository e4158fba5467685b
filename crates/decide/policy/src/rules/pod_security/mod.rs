//! The Pod Security Standards of Kubernetes 1.34. Kubernetes enforces them on pods by itself; here
//! they also judge templates and files, and allow the few exceptions that a Tenant can be granted.

pub(super) mod baseline;
pub(super) mod restricted;

use super::prelude::*;

/// One field of a security context.
struct Setting<'a> {
    /// Such as `container main`.
    of: String,
    field: String,
    value: &'a Value,
}

/// The value at `path` in each container's security context, set or not.
fn in_containers<'a>(
    pod: &'a Pod,
    path: &'a str,
    wanted: impl Fn(&Value) -> bool,
) -> impl Iterator<Item = Setting<'a>> {
    pod.containers.iter().filter_map(move |container| {
        let value = below(container.value, path);
        let field = || format!("{}/securityContext/{path}", container.pointer);
        wanted(value).then(|| Setting { of: format!("container {}", container.name()), field: field(), value })
    })
}

/// The same, with the pod's own security context first.
fn anywhere<'a>(pod: &'a Pod, path: &'a str, wanted: impl Fn(&Value) -> bool) -> impl Iterator<Item = Setting<'a>> {
    let value = below(pod.spec(), path);
    let own = wanted(value).then(|| Setting {
        of: "the pod".into(),
        field: pod.at(&format!("securityContext/{path}")),
        value,
    });
    own.into_iter().chain(in_containers(pod, path, wanted))
}

fn below<'a>(owner: &'a Value, path: &str) -> &'a Value {
    let context = &owner["securityContext"];
    if context.is_null() { context } else { path.split('/').fold(context, |value, key| &value[key]) }
}

fn is_granted(pod: &Pod, capability: &Value) -> bool {
    let grant = match capability.as_str() {
        Some("IPC_LOCK") => pod.rules().allow.ipc_lock,
        Some("SYS_RAWIO" | "NET_RAW") => pod.rules().allow.raw_io,
        _ => None,
    };
    grant == Some(true)
}

/// Words each message as Kubernetes starts its own.
struct Report<'a> {
    level: &'static str,
    found: &'a mut Findings,
}

impl Report<'_> {
    fn add(&mut self, rule: &'static Rule, field: String, message: String, fix: &str) {
        self.found.add(rule, field, format!("it violates PodSecurity \"{}:latest\": {message}", self.level), fix);
    }

    fn each<'a>(&mut self, rule: &'static Rule, settings: impl Iterator<Item = Setting<'a>>, fix: &str) {
        for Setting { of, field, value } in settings {
            let name = field.rsplit("securityContext/").next().unwrap_or_default().replace('/', ".");
            let message = if value.is_null() {
                format!("{of} does not set {name}")
            } else {
                format!("{of} sets {name} to {value}")
            };
            self.add(rule, field, message, fix);
        }
    }
}

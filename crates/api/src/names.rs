//! Names that users and other tools depend on. None of them may change.

pub const GROUP: &str = "sublet.dev";
/// The namespace of Sublet's own state.
pub const SYSTEM_NAMESPACE: &str = "sublet-system";
/// The ConfigMap that exists exactly while Sublet is installed.
pub const INSTALLATION: &str = "installation";
/// The name of both webhook configurations.
pub const WEBHOOK_CONFIGURATION: &str = "sublet";
pub const CA_SECRET: &str = "webhook-ca";
pub const LEASE: &str = "leader";
/// The name of the one `Settings` object.
pub const SETTINGS: &str = "default";
/// The pool of the GPU nodes that no `GpuPool` selects.
pub const DEFAULT_POOL: &str = "default";
/// The scheduling gate that only the queue may lift.
pub const GATE: &str = "sublet.dev/queue";
/// The quota that keeps GPUs from pods that did not pass the queue.
pub const BACKSTOP_QUOTA: &str = "sublet-backstop";
/// The API priority level that all tenants' requests share.
pub const PRIORITY_LEVEL: &str = "sublet-tenants";

pub mod label {
    /// On a pod, or on the workload that owns it.
    pub const CLASS: &str = "workload-class";
    /// The tenant that a namespace, a volume or a managed object belongs to.
    pub const TENANT: &str = "sublet.dev/tenant";
    /// On a namespace: `enforce` where the webhook fails closed, `audit` where it fails open.
    pub const MODE: &str = "sublet.dev/mode";
    /// `"true"` on every object that the operator keeps and prunes.
    pub const MANAGED: &str = "sublet.dev/managed";
    /// `"true"` on a Secret or ConfigMap that is copied to sub-tenants.
    pub const PROPAGATE: &str = "sublet.dev/propagate";
    /// The prefix of Kubernetes' own Pod Security labels.
    pub const POD_SECURITY_PREFIX: &str = "pod-security.kubernetes.io/";
}

pub mod annotation {
    /// On a namespace or a volume: all of its tenant's namespaces, with commas between them.
    pub const NAMESPACES: &str = "sublet.dev/namespaces";
    /// On a namespace: the walls that are enforced there, with commas between them.
    pub const WALLS: &str = "sublet.dev/enforced-walls";
    /// On a propagated copy: `NAMESPACE/NAME` of its source.
    pub const COPIED_FROM: &str = "sublet.dev/copied-from";
}

/// The namespace of a tenant that lists none.
pub fn default_namespace(tenant: &str) -> String {
    format!("tenant-{tenant}")
}

//! Names that users and other tools depend on. None of them may change.

pub const GROUP: &str = "sublet.dev";
/// Owns the fields that the operator keeps.
pub const FIELD_MANAGER: &str = "sublet";
/// The namespace of Sublet's own state.
pub const SYSTEM_NAMESPACE: &str = "sublet-system";
/// The ConfigMap that exists exactly while Sublet is installed.
pub const INSTALLATION: &str = "installation";
/// The name of both webhook configurations.
pub const WEBHOOK_CONFIGURATION: &str = "sublet";
pub const CA_SECRET: &str = "webhook-ca";
/// The Leases of the roles that write.
pub const FLEET_LEASE: &str = "fleet";
pub const OPERATOR_LEASE: &str = "operator";
pub const QUEUE_LEASE: &str = "queue";
/// With a node's name after it, the Lease that the agent there renews while its report is current.
pub const AGENT_LEASE_PREFIX: &str = "agent-";
/// The ConfigMap in which the leader records its decisions before it acts on them.
pub const LEDGER: &str = "ledger";
/// The ConfigMap that has how long finished work has run, for start estimates.
pub const RUN_TIMES: &str = "run-times";
/// The source of our Events.
pub const EVENT_SOURCE: &str = "sublet";
/// The reason of the Event of a refusal.
pub const REFUSED: &str = "Refused";
/// What `kubectl get pods` shows for a pod that waits.
pub const QUEUED: &str = "Queued";
/// The ConfigMap that says which tenants are bypassed.
pub const BYPASS: &str = "bypass";
/// Given to a pod without GPUs in place of a priority class that could preempt other tenants.
pub const NO_PREEMPTION: &str = "no-preemption.sublet.dev";
/// The namespace of the pods and ProvisioningRequests by which the queue asks an autoscaler for nodes.
pub const PLACEHOLDER_NAMESPACE: &str = "sublet-placeholders";
/// The priority class of those pods.
pub const PLACEHOLDER_CLASS: &str = "placeholder.sublet.dev";
/// The name of the one `Settings` object.
pub const SETTINGS: &str = "default";
/// The pool of the GPU nodes that no `GpuPool` selects.
pub const DEFAULT_POOL: &str = "default";
/// The scheduling gate that only the queue may lift.
pub const GATE: &str = "sublet.dev/queue";
/// The ResourceClaim and the ConfigMap that the queue makes for a pod have names that start with this.
pub const OWN_PREFIX: &str = "sublet-gpus-";
/// Lets the queue make those, in a tenant's namespace.
pub const CLAIM_WRITER_ROLE: &str = "sublet-claim-writer";
/// The code of the warning that a gang lacks a ComputeDomain.
pub const NEEDS_A_DOMAIN: &str = "compute-domain";
/// The Job controller counts only the end of a pod that has this finalizer.
pub const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";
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
    /// `"true"` on a namespace that the webhooks and the queue leave to stock Kubernetes.
    pub const BYPASS: &str = "sublet.dev/bypass";
    /// `"true"` on a Job or a Deployment that is to run in a member cluster.
    pub const FLEET: &str = "sublet.dev/fleet";
    /// On a virtual node, and among the labels that a member cluster is selected by: the member's name.
    pub const CLUSTER: &str = "sublet.dev/cluster";
    /// On a namespace that was made for a hub's tenant: the share that it is in.
    pub const SHARE: &str = "sublet.dev/share";
    /// Set on a GPU pod from its release on: `guaranteed` or `borrowed`.
    pub const CAPACITY: &str = "sublet.dev/capacity";
    pub const GANG: &str = "sublet.dev/gang";
    pub const GANG_SIZE: &str = "sublet.dev/gang-size";
    pub const POD_SECURITY_ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    /// The prefix of Kubernetes' own Pod Security labels.
    pub const POD_SECURITY_PREFIX: &str = "pod-security.kubernetes.io/";
}

pub mod annotation {
    /// On the Event of a refusal: what is wrong, without the fix.
    pub const FAULT: &str = "sublet.dev/fault";
    /// On the Event of a refusal: the fix alone.
    pub const FIX: &str = "sublet.dev/fix";
    /// On a namespace or a volume: all of its tenant's namespaces, with commas between them.
    pub const NAMESPACES: &str = "sublet.dev/namespaces";
    /// On a namespace: the walls that are enforced there, with commas between them.
    pub const WALLS: &str = "sublet.dev/enforced-walls";
    /// On a namespace: its Pod Security level, where the webhook enforces it in Kubernetes' place.
    pub const POD_SECURITY: &str = "sublet.dev/pod-security";
    /// On a namespace: the codes of the rules that are waived for something in it.
    pub const EXEMPT_RULES: &str = "sublet.dev/exempt-rules";
    /// On a namespace: its tenant's guarantee and ancestors, as JSON, for when the Tenant is deleted.
    pub const GPU_ACCOUNT: &str = "sublet.dev/gpu-account";
    /// On a namespace: `"true"` where its tenant has the grant `gpuDirect`.
    pub const GPU_DIRECT: &str = "sublet.dev/gpu-direct";
    /// On a role's Lease: what keeps the role from working, as JSON.
    pub const PROBLEMS: &str = "sublet.dev/problems";
    /// On an adopted namespace: the labels and annotations that it had before, as JSON.
    pub const BEFORE_ADOPTION: &str = "sublet.dev/before-adoption";
    /// On a namespace: who holds it and who did, as JSON.
    pub const HOLDER: &str = "sublet.dev/holder";
    /// On a namespace: how far the former team's grants have been withdrawn, as JSON.
    pub const HANDOVER: &str = "sublet.dev/handover";
    /// On an adopted namespace: its own Pod Security level and NetworkPolicies, as JSON.
    pub const OWN_WALLS: &str = "sublet.dev/own-walls";
    /// On a namespace that was made for a hub's tenant: the UID of that hub's `kube-system`.
    pub const HUB: &str = "sublet.dev/hub";
    /// On a pod: orders one tenant's own work within a class.
    pub const PRIORITY: &str = "sublet.dev/priority";
    /// On a pod: `"false"` keeps it within its tenant's guarantee. `"true"` lets real-time work borrow.
    pub const BORROW: &str = "sublet.dev/borrow";
    /// On a pod: the only pools that it may use, with commas between them.
    pub const POOL: &str = "sublet.dev/pool";
    /// On a pod: `"true"` lets the like pods of its gang run on different models of card.
    pub const MIX_MODELS: &str = "sublet.dev/mix-models";
    /// On a pod: a node label that has to have one value under its whole gang.
    pub const TOPOLOGY: &str = "sublet.dev/topology";
    /// On a pod: the same, where that is possible.
    pub const PREFERRED_TOPOLOGY: &str = "sublet.dev/preferred-topology";
    /// On a pod: a node label that has to have one value under each segment of its gang.
    pub const SEGMENT_TOPOLOGY: &str = "sublet.dev/segment-topology";
    /// On a pod: how many neighbouring ranks make a segment.
    pub const SEGMENT_SIZE: &str = "sublet.dev/segment-size";
    /// On a Job's pod: `"true"` says that it exits with 0 only when its work is done, and never on a signal.
    pub const EXIT_0_IS_DONE: &str = "sublet.dev/exit-0-is-done";
    /// On work for the fleet: the labels that a member cluster has to have, such as `region=eu`.
    pub const CLUSTER_SELECTOR: &str = "sublet.dev/cluster-selector";
    /// On work for the fleet: `"true"` lets it start elsewhere while its member is unreachable.
    pub const FAILOVER: &str = "sublet.dev/failover";
    /// On a Deployment for the fleet: how many member clusters share its replicas.
    pub const SPREAD: &str = "sublet.dev/spread";
    /// Set on work for the fleet: where it is, as JSON.
    pub const PLACEMENT: &str = "sublet.dev/placement";
    /// Set on a pod: its gang and its part in it, as JSON.
    pub const MEMBER_OF: &str = "sublet.dev/member-of";
    /// Set on a pod: its owners further up and its service, as JSON.
    pub const LINEAGE: &str = "sublet.dev/lineage";
    /// Set on a pod that waits in another's place: the time by which it stands in line.
    pub const TURN: &str = "sublet.dev/turn";
    /// Set on a workload and on a GPU pod: who submitted it.
    pub const SUBMITTER: &str = "sublet.dev/submitter";
    /// Set on a pod: when the queue released it. No other GPU pod is ever evicted.
    pub const RELEASED: &str = "sublet.dev/released";
    /// Set on a pod: `"true"` if its gate was lifted with no decision of the queue's, as by a bypass.
    pub const UNQUEUED: &str = "sublet.dev/unqueued";
    /// Set on a pod: its pool, its run time and its place in its tenant's blocks, as JSON.
    pub const TERMS: &str = "sublet.dev/terms";
    /// Set on a pod without GPUs: `"true"` where the GPU wall is enforced. Only such a pod yields to a guarantee.
    pub const ADMITTED: &str = "sublet.dev/admitted";
    /// Set on a pod: `"true"` if it passed the guarantee to replace another.
    pub const REPLACEMENT: &str = "sublet.dev/replacement";
    /// Set on a pod: the time of a decision about it that was given up.
    pub const ABANDONED: &str = "sublet.dev/abandoned";
    /// Set on a pod: `"true"` while it lacks its Job's finalizer, because it is about to be evicted.
    pub const UNTRACKED: &str = "sublet.dev/untracked";
    /// Set on a node: `"true"` while the queue has cordoned it for a MaintenanceWindow.
    pub const CORDONED: &str = "sublet.dev/cordoned";
    /// Set on a Job that stays short of pods: when the queue last had the Job controller look at it.
    pub const REMINDED: &str = "sublet.dev/reminded";
    /// Set on a pod: the kind of device chosen for it, which is `whole`, `mig`, `mps` or `time-sliced`.
    pub const DEVICE: &str = "sublet.dev/device";
    /// Set on a pod whose GPUs come through a claim of Sublet's: what each container asked for, as JSON.
    pub const REQUESTED_GPUS: &str = "sublet.dev/requested-gpus";
    /// Set on a pod that both kinds of node could have served: `dra` or `device-plugin`.
    pub const SERVED_BY: &str = "sublet.dev/served-by";
    /// Set on a member's ResourceClaim once a pod of its has been released: the claim's own UID.
    pub const ALLOWED: &str = "sublet.dev/allowed";
    /// Set on a pod: the GPUs in its DRA claims, as JSON.
    pub const CLAIMS: &str = "sublet.dev/claims";
    /// Set on a pod: the values that the webhook replaced, as JSON.
    pub const REPLACED: &str = "sublet.dev/replaced";
    /// On a propagated copy: `NAMESPACE/NAME` of its source.
    pub const COPIED_FROM: &str = "sublet.dev/copied-from";
}

/// The namespace of a tenant that lists none.
pub fn default_namespace(tenant: &str) -> String {
    format!("tenant-{tenant}")
}

//! The kinds of Kubernetes objects that Sublet handles as raw JSON.

use kube::core::{ApiResource, GroupVersionKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    /// It comes from a CRD, which a cluster may lack.
    is_custom: bool,
}

macro_rules! kinds {
    (is_custom: $is_custom:literal; $($constant:ident = $name:literal, $api_version:literal, $plural:literal;)*) => {
        impl Kind {
            $(pub const $constant: Self =
                Self { name: $name, api_version: $api_version, plural: $plural, is_custom: $is_custom };)*
        }
    };
}

kinds! {
    is_custom: false;
    ACCESS_REVIEW = "SubjectAccessReview", "authorization.k8s.io/v1", "subjectaccessreviews";
    ADMISSION_POLICY_BINDING = "ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings";
    CLUSTER_ROLE = "ClusterRole", "rbac.authorization.k8s.io/v1", "clusterroles";
    CLUSTER_ROLE_BINDING = "ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings";
    CONFIG_MAP = "ConfigMap", "v1", "configmaps";
    CRON_JOB = "CronJob", "batch/v1", "cronjobs";
    DAEMON_SET = "DaemonSet", "apps/v1", "daemonsets";
    DEPLOYMENT = "Deployment", "apps/v1", "deployments";
    DEVICE_CLASS = "DeviceClass", "resource.k8s.io/v1", "deviceclasses";
    DISRUPTION_BUDGET = "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets";
    EVENT = "Event", "v1", "events";
    FLOW_SCHEMA = "FlowSchema", "flowcontrol.apiserver.k8s.io/v1", "flowschemas";
    JOB = "Job", "batch/v1", "jobs";
    LEASE = "Lease", "coordination.k8s.io/v1", "leases";
    NAMESPACE = "Namespace", "v1", "namespaces";
    NETWORK_POLICY = "NetworkPolicy", "networking.k8s.io/v1", "networkpolicies";
    NODE = "Node", "v1", "nodes";
    POD = "Pod", "v1", "pods";
    POD_TEMPLATE = "PodTemplate", "v1", "podtemplates";
    REPLICATION_CONTROLLER = "ReplicationController", "v1", "replicationcontrollers";
    REPLICA_SET = "ReplicaSet", "apps/v1", "replicasets";
    RESOURCE_CLAIM = "ResourceClaim", "resource.k8s.io/v1", "resourceclaims";
    RESOURCE_CLAIM_TEMPLATE = "ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates";
    RESOURCE_SLICE = "ResourceSlice", "resource.k8s.io/v1", "resourceslices";
    RESOURCE_QUOTA = "ResourceQuota", "v1", "resourcequotas";
    ROLE = "Role", "rbac.authorization.k8s.io/v1", "roles";
    ROLE_BINDING = "RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings";
    SECRET = "Secret", "v1", "secrets";
    SERVICE = "Service", "v1", "services";
    SERVICE_ACCOUNT = "ServiceAccount", "v1", "serviceaccounts";
    STATEFUL_SET = "StatefulSet", "apps/v1", "statefulsets";
    STORAGE_CLASS = "StorageClass", "storage.k8s.io/v1", "storageclasses";
    VOLUME_CLAIM = "PersistentVolumeClaim", "v1", "persistentvolumeclaims";
}

kinds! {
    is_custom: true;
    CILIUM_POLICY = "CiliumNetworkPolicy", "cilium.io/v2", "ciliumnetworkpolicies";
    COMPUTE_DOMAIN = "ComputeDomain", "resource.nvidia.com/v1beta1", "computedomains";
    GPU_NODE = "GpuNode", "sublet.dev/v1alpha1", "gpunodes";
    GPU_POOL = "GpuPool", "sublet.dev/v1alpha1", "gpupools";
    GPU_RESERVATION = "GpuReservation", "sublet.dev/v1alpha1", "gpureservations";
    ISTIO_AUTHENTICATION = "PeerAuthentication", "security.istio.io/v1", "peerauthentications";
    ISTIO_AUTHORIZATION = "AuthorizationPolicy", "security.istio.io/v1", "authorizationpolicies";
    LINKERD_AUTHORIZATION = "AuthorizationPolicy", "policy.linkerd.io/v1alpha1", "authorizationpolicies";
    LINKERD_IDENTITIES = "MeshTLSAuthentication", "policy.linkerd.io/v1alpha1", "meshtlsauthentications";
    LINKERD_NETWORKS = "NetworkAuthentication", "policy.linkerd.io/v1alpha1", "networkauthentications";
    LINKERD_SERVER = "Server", "policy.linkerd.io/v1beta3", "servers";
    MAINTENANCE_WINDOW = "MaintenanceWindow", "sublet.dev/v1alpha1", "maintenancewindows";
    START_ESTIMATE = "StartEstimate", "sublet.dev/v1alpha1", "startestimates";
    MEMBER_CLUSTER = "MemberCluster", "sublet.dev/v1alpha1", "memberclusters";
    PROVISIONING_REQUEST = "ProvisioningRequest", "autoscaling.x-k8s.io/v1", "provisioningrequests";
    TENANT = "Tenant", "sublet.dev/v1alpha1", "tenants";
    USAGE_RECORD = "UsageRecord", "sublet.dev/v1alpha1", "usagerecords";
}

impl Kind {
    /// This is empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn resource(self) -> ApiResource {
        let version = self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version);
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group(), version, self.name), self.plural)
    }

    /// The name of the CRD that it needs, if any.
    pub fn crd(self) -> Option<String> {
        self.is_custom.then(|| format!("{}.{}", self.plural, self.group()))
    }
}

//! What the operator, a virtual cluster's syncer and its members have to agree on: settings, names and the report.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sublet_gpu::Quantity;

use crate::{Role, Subject, is_default};

/// The namespace of all virtual control planes.
pub const NAMESPACE: &str = "sublet-virtual";
/// The scheduler that a control plane names where Sublet has no image. The sandbox runs such a pod as local processes.
pub const LOCAL_SCHEDULER: &str = "sublet-sandbox";
/// The ClusterRole that lets a syncer delete a namespace that was made for it.
pub const SYNCER_ROLE: &str = "sublet-syncer";
/// Every control plane's certificate has this name, so it can be reached at any address.
pub const SERVER_NAME: &str = "kubernetes.default.svc";
/// These hold no work, so they get no host namespace.
pub const WITHOUT_HOST_NAMESPACE: [&str; 2] = ["kube-node-lease", "kube-public"];

/// A label on each copy on the host: the UID of its original.
pub const ORIGINAL: &str = "virtual.sublet.dev/uid";
/// An annotation on a pod's copy: its gang, as JSON. Its owners are not on the host.
pub const GANG: &str = "virtual.sublet.dev/gang";
/// On the copy of a pod: the service that its owners in the virtual cluster make it a replica of, as JSON.
pub const SERVICE: &str = "virtual.sublet.dev/service";
/// Likewise, its controller.
pub const OWNER: &str = "virtual.sublet.dev/owner";

/// An annotation on a report: the objects that its tenant's ancestors propagate, as `KIND/NAME` with commas between them.
pub const PROPAGATED: &str = "virtual.sublet.dev/propagated";
/// The key in a report with which an admin settles a doubt. Its value is the `session` that was in doubt.
pub const SETTLED: &str = "settled";
/// A virtual node starts each refusal with this code, by which `verify` tells it from a real kubelet.
pub const NOT_SERVED: &str = "[virtual-node]";

const DIGEST_LENGTH: usize = 16;
const TENANT_STEM: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VirtualClusterSpec {
    /// How many host namespaces it may have. `default` and `kube-system` take two. Default: 20.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 2, max = 200))]
    pub max_namespaces: Option<u32>,
    /// The DNS name or IPv4 address at which members reach ports 443 and 8443 of its Service. Default: the Service's name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern("^[a-zA-Z0-9]([-a-zA-Z0-9.]*[a-zA-Z0-9])?$"), length(max = 253))]
    pub host: Option<String>,
}

impl VirtualClusterSpec {
    pub fn namespace_cap(&self) -> usize {
        self.max_namespaces.unwrap_or(20) as usize
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VirtualClusterSettings {
    /// The class of each new control plane's volume. Default: the cluster's default class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage_class: Option<String>,
    /// The size of that volume. Default: 5Gi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Option<Quantity>,
    /// The most memory that each program of a control plane may take. Default: 2Gi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_limit: Option<Quantity>,
    /// Other builds of the upstream programs, such as those in a mirror.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Images,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Images {
    /// With `kube-apiserver` on its PATH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: Option<String>,
    /// With `kube-controller-manager` on its PATH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: Option<String>,
    /// With `etcd` on its PATH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Option<String>,
    /// With `/coredns`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns: Option<String>,
}

/// What a syncer writes into the ConfigMap of its control plane. A tenant could come to control it, so it is only a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The virtual namespaces that need one on the host, oldest first.
    pub namespaces: Vec<String>,
    /// The URL of the API server.
    pub server: String,
    /// The URL at which snapshots are taken and restored.
    pub snapshots: String,
    /// In PEM.
    pub authority: String,
    /// One start of the control plane.
    pub session: String,
    /// Some of the pods and Services on the host that its data does not know.
    pub in_doubt: Vec<String>,
    /// The propagated objects that `taken` speaks of. A syncer that has not looked gives none.
    pub checked: Option<BTreeSet<String>>,
    /// Those whose name a virtual namespace uses, as `HOST-NAMESPACE/KIND/NAME`.
    pub taken: BTreeSet<String>,
}

impl Report {
    pub fn from_data(data: &BTreeMap<String, String>) -> Self {
        let text = |key: &str| data.get(key).cloned().unwrap_or_default();
        Self {
            namespaces: text("namespaces").lines().map(String::from).collect(),
            server: text("server"),
            snapshots: text("snapshots"),
            authority: text("ca.crt"),
            session: text("session"),
            in_doubt: text("inDoubt").lines().map(String::from).collect(),
            checked: data.get("checked").map(|all| all.lines().map(String::from).collect()),
            taken: text("taken").lines().map(String::from).collect(),
        }
    }

    pub fn to_data(&self) -> BTreeMap<&'static str, String> {
        let lines = |all: &BTreeSet<String>| Vec::from_iter(all.iter().map(String::as_str)).join("\n");
        let mut data = BTreeMap::from([
            ("namespaces", self.namespaces.join("\n")),
            ("server", self.server.clone()),
            ("snapshots", self.snapshots.clone()),
            ("ca.crt", self.authority.clone()),
            ("session", self.session.clone()),
        ]);
        // Until it has looked, what an earlier syncer found stays.
        if let Some(checked) = &self.checked {
            data.insert("checked", lines(checked));
            data.insert("taken", lines(&self.taken));
            data.insert("inDoubt", self.in_doubt.join("\n"));
        }
        data
    }
}

/// The name of the ConfigMap in which a syncer records how far its Jobs have come. It outlives the volume.
pub fn job_records(tenant: &str) -> String {
    format!("{}{JOB_RECORDS}", control_plane(tenant))
}

pub const JOB_RECORDS: &str = ".jobs";

/// The name of a virtual cluster's StatefulSet, and of its Service, report and service account. It may have 52
/// characters. Here and below, `tenant` is the name that the virtual cluster was made under.
pub fn control_plane(tenant: &str) -> String {
    // A shortened name is longer than any whole one, so the two cannot meet.
    match tenant.len() {
        ..=40 => format!("vc-{tenant}"),
        _ => format!("vc-{}-{}", stem(tenant, 31), digest(tenant)),
    }
}

/// The name of its one pod.
pub fn control_plane_pod(tenant: &str) -> String {
    format!("{}-0", control_plane(tenant))
}

/// The host namespace of a virtual one. The stems are for people, and the digest keeps it apart from all others.
pub fn host_namespace(tenant: &str, namespace: &str) -> String {
    let readable = format!("{}{namespace}", host_namespace_prefix(tenant));
    format!("{}--{}", stem(&readable, 61 - DIGEST_LENGTH), digest(&format!("{tenant}/{namespace}")))
}

pub fn host_namespace_prefix(tenant: &str) -> String {
    format!("{}-", stem(tenant, TENANT_STEM))
}

/// No Tenant may list a name of this form.
pub fn is_host_namespace(name: &str) -> bool {
    let is_digest = |end: &str| end.len() == DIGEST_LENGTH && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once("--").is_some_and(|(_, end)| is_digest(end))
}

/// A service account on the host that has no rights, and whose tokens open a virtual cluster. It exists while its
/// member does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub role: Role,
    /// For people, such as `user-gina`.
    pub holder: String,
    digest: String,
}

impl Pass {
    /// A token that lasts longer opens nothing.
    pub const LONGEST_SECONDS: i64 = 12 * 3600;

    pub fn of_member(subject: Subject, role: Role) -> Self {
        let name = subject.path();
        Self { role, holder: stem(&name, 63).trim_end_matches('-').into(), digest: digest(&name) }
    }

    /// For those who may get a token for any account.
    pub fn of_host_admins() -> Self {
        Self { role: Role::Owner, holder: "host-admin".into(), digest: "0".into() }
    }

    pub fn account(&self, tenant: &str) -> String {
        format!("{}.{}.{}.{}", control_plane(tenant), self.role.name(), self.holder, self.digest)
    }

    /// `None` for an account that is not one of this tenant's passes.
    pub fn from_account(tenant: &str, account: &str) -> Option<Self> {
        let [owner, role, holder, digest] = account.split('.').collect::<Vec<_>>()[..] else { return None };
        let role = Role::ALL.into_iter().find(|known| known.name() == role)?;
        (owner == control_plane(tenant)).then(|| Self { role, holder: holder.into(), digest: digest.into() })
    }
}

/// The start of a text, in the characters that a name may have.
fn stem(text: &str, length: usize) -> String {
    text.chars().take(length).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect()
}

/// Stays the same in every release, since stored names hold it.
pub fn digest(text: &str) -> String {
    format!("{:.DIGEST_LENGTH$x}", Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::is_subdomain;

    #[test]
    fn host_namespaces_are_legal_stable_and_never_collide() {
        let [long_a, long_b] = ["a", "b"].map(|end| format!("{}{end}", "x".repeat(55)));
        let pairs =
            [("a", "b-c"), ("a-b", "c"), ("a--b", "c"), ("a", &long_a), ("a", &long_b), (&long_a, "c"), (&long_b, "c")];
        let names: BTreeSet<_> = pairs.iter().map(|(tenant, namespace)| host_namespace(tenant, namespace)).collect();
        assert_eq!(names.len(), pairs.len());
        assert!(
            names.iter().all(|name| name.len() <= 63 && is_subdomain(name) && is_host_namespace(name)),
            "{names:?}"
        );
        assert_eq!(host_namespace("alpha", "default"), "alpha-default--ba06b00d0ba35e83");
        assert!(!is_host_namespace("tenant-a--b"));
        assert!(control_plane(&long_a) != control_plane(&long_b) && control_plane(&long_a).len() <= 52);
    }

    #[test]
    fn every_derived_name_fits_its_grammar() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut text = |alphabet: &str, longest| -> String {
            let alphabet: Vec<_> = alphabet.chars().collect();
            (0..random.usize(..longest)).filter_map(|_| random.choice(&alphabet)).collect()
        };
        for _ in 0..2000 {
            let [tenant, namespace] = [55, 62].map(|longest| format!("0{}0", text("a1--", longest)));
            let is_label = |name: &str, longest| name.len() <= longest && is_subdomain(name) && !name.contains('.');
            assert!(is_label(&host_namespace(&tenant, &namespace), 63), "{tenant} {namespace}");
            assert!(is_label(&control_plane(&tenant), 52), "{tenant}");
            let pass = Pass::of_member(Subject::Group(&text("A.-@ö/ ", 512)), Role::Editor);
            assert!(is_subdomain(&pass.account(&tenant)), "{pass:?}");
            assert_eq!(Pass::from_account(&tenant, &pass.account(&tenant)), Some(pass));
        }
    }

    #[test]
    fn a_pass_is_a_legal_name_that_opens_only_its_own_tenant() {
        let pass = Pass::of_member(Subject::User("Zoë.Q@example.com!"), Role::Viewer);
        let account = pass.account("alpha");
        assert!(is_subdomain(&account), "{account}");
        assert_eq!(Pass::from_account("alpha", &account), Some(pass.clone()));
        assert_eq!(Pass::from_account("alph", &account), None);
        assert_eq!(Pass::from_account("alpha", &control_plane("alpha")), None);
        assert_ne!(Pass::of_member(Subject::User("zoë.q@example.com"), Role::Viewer), pass);
    }
}

//! What a schema's types and patterns cannot say. The CRDs repeat the simple rules in CEL, with
//! the same words; the rest shows as a condition.

use ipnet::IpNet;
use sublet_gpu::mig::{Geometry, Layout};

use crate::names::{self, label};
use crate::syntax::{
    BAD_EXPRESSION, GUARANTEE_ABOVE_LIMIT, Invalid, NOT_A_CIDR, ONE_PEER, ONE_SUBJECT, RESERVED_POOL, is_label_key,
    is_label_value, is_subdomain,
};
use crate::{
    GpuBudget, GpuPool, GpuReservation, MaintenanceWindow, NamespaceMetadata, NodeSelector, Peer, Rules, Settings,
    Tenant, Unreadable, is_under, period,
};

/// The host's GPU devices, their specs and control pipes, and the ways to take over the node.
const GUARDED_PATHS: [&str; 12] = [
    "/dev/nvidiactl",
    "/dev/null",
    "/etc/cdi",
    "/etc/kubernetes",
    "/proc",
    "/run/cdi",
    "/run/containerd",
    "/run/crio",
    "/run/docker.sock",
    "/run/nvidia",
    "/tmp/nvidia-mps",
    "/var/lib/kubelet",
];

pub trait Validate {
    fn validate(&self) -> Vec<Invalid>;
}

#[derive(Default)]
struct Findings(Vec<Invalid>);

impl Findings {
    /// A last good spec is whole, whatever is stored now.
    fn starting_with(unreadable: &Option<Unreadable>) -> Self {
        Self(unreadable.iter().filter(|it| !it.has_last_good).map(Unreadable::invalid).collect())
    }

    fn check(&mut self, holds: bool, field: impl Into<String>, message: impl Into<String>) {
        if !holds {
            self.0.push(Invalid { field: field.into(), message: message.into() });
        }
    }

    fn budget(&mut self, at: &str, gpus: &GpuBudget) {
        self.check(gpus.limit.is_none_or(|limit| gpus.guaranteed_in_all() <= limit), at, GUARANTEE_ABOVE_LIMIT);
        for (pool, budget) in &gpus.pools {
            let field = format!("{at}.pools.{pool}");
            self.check(budget.limit.is_none_or(|limit| budget.guaranteed <= limit), &field, GUARANTEE_ABOVE_LIMIT);
            let named = pool != names::DEFAULT_POOL || budget.guaranteed == 0;
            self.check(named, field, "write the default pool's guarantee as gpus.guaranteed");
        }
    }

    fn period(&mut self, start: &str, end: &str) {
        let [start, end] = [start, end].map(period::read_time);
        self.check(start.is_some(), "spec.start", period::NO_TIME);
        self.check(end.is_some(), "spec.end", period::NO_TIME);
        self.check(start.zip(end).is_none_or(|(start, end)| start < end), "spec.end", period::END_BEFORE_START);
    }

    fn rules(&mut self, at: &str, rules: &Rules) {
        if let (Some(class), Some(allowed)) = (rules.default_class, &rules.classes) {
            let message = format!("{class} is not in classes; add it there");
            self.check(allowed.contains(&class), format!("{at}.defaultClass"), message);
        }
        let bounds = &rules.containers;
        for (low, low_name, high, high_name) in [
            (bounds.min, "min", bounds.max, "max"),
            (bounds.min, "min", bounds.default_request, "defaultRequest"),
            (bounds.default_request, "defaultRequest", bounds.max, "max"),
        ] {
            for (resource, amount) in low.amounts() {
                let fits = high.get(resource).is_none_or(|high| amount <= high);
                let field = format!("{at}.containers.{low_name}.{resource}");
                self.check(fits, field, format!("it is above {high_name}; lower it"));
            }
        }
        for resource in rules.quota.objects.keys() {
            let message = "name a resource in the plural, such as services or jobs.batch";
            self.check(is_subdomain(resource), format!("{at}.quota.objects.{resource}"), message);
        }
        for class in rules.storage.classes.iter().flat_map(|classes| classes.keys()) {
            let message = "a storage class's name has lower-case letters, digits, - and .";
            self.check(is_subdomain(class), format!("{at}.storage.classes.{class}"), message);
        }
        for (i, path) in rules.allow.host_paths.iter().flatten().enumerate() {
            let field = format!("{at}.allow.hostPaths[{i}]");
            self.check(path.starts_with('/'), &field, "write an absolute path, such as /dev/infiniband");
            let overlaps = |guarded: &&str| is_under(path, guarded) || is_under(guarded, path);
            let opens =
                GUARDED_PATHS.into_iter().find(overlaps).or(path.starts_with("/dev/nvidia").then_some("/dev/nvidia*"));
            let message =
                format!("through {} a pod could reach any GPU; grant a narrower path", opens.unwrap_or_default());
            self.check(opens.is_none(), field, message);
        }
        let network = &rules.network;
        self.peers(&format!("{at}.network.ingress"), network.ingress.as_deref().unwrap_or(&[]));
        self.peers(&format!("{at}.network.egress"), network.egress.as_deref().unwrap_or(&[]));
        self.metadata(&format!("{at}.namespaceMetadata"), &rules.namespace_metadata);
    }

    fn peers(&mut self, at: &str, peers: &[Peer]) {
        for (i, peer) in peers.iter().enumerate() {
            let named = [&peer.namespace, &peer.tenant, &peer.cidr].into_iter().flatten().count();
            self.check(named == 1, format!("{at}[{i}]"), ONE_PEER);
            let readable = peer.cidr.is_none() || peer.range().is_some();
            self.check(readable, format!("{at}[{i}].cidr"), NOT_A_CIDR);
        }
    }

    fn metadata(&mut self, at: &str, metadata: &NamespaceMetadata) {
        for (map, entries) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            for key in entries.keys() {
                let field = format!("{at}.{map}.{key}");
                self.check(is_label_key(key), &field, "write a key such as environment or example.com/team");
                let ours = key.split_once('/').is_some_and(|(prefix, _)| prefix == names::GROUP)
                    || key.starts_with(label::POD_SECURITY_PREFIX)
                    || key == "kubernetes.io/metadata.name";
                self.check(!ours, field, "Sublet or Kubernetes sets this key; remove it");
            }
        }
        for (key, value) in &metadata.labels {
            let message = "a label's value has up to 63 letters, digits, -, _ and .; \
                           use an annotation for free text";
            self.check(is_label_value(value), format!("{at}.labels.{key}"), message);
        }
    }
}

impl Validate for Tenant {
    fn validate(&self) -> Vec<Invalid> {
        let (spec, mut found) = (&self.spec, Findings::starting_with(&self.spec.unreadable));
        for (i, member) in spec.members.iter().enumerate() {
            found.check(member.subject().is_some(), format!("spec.members[{i}]"), ONE_SUBJECT);
        }
        found.budget("spec.gpus", &spec.gpus);
        for (i, cluster) in spec.clusters.iter().enumerate() {
            let is_first = spec.clusters[..i].iter().all(|earlier| earlier.name != cluster.name);
            found.check(is_first, format!("spec.clusters[{i}].name"), "this cluster is listed twice; remove one");
            found.budget(&format!("spec.clusters[{i}].gpus"), &cluster.gpus);
        }
        found.rules("spec", &spec.rules);
        found.0
    }
}

impl Validate for Settings {
    fn validate(&self) -> Vec<Invalid> {
        let (network, mut found) = (&self.spec.network, Findings::starting_with(&self.spec.unreadable));
        found.peers("spec.network.ingress", &network.ingress);
        found.peers("spec.network.egress", &network.egress);
        for (i, range) in network.private_cidrs.iter().enumerate() {
            let field = format!("spec.network.privateCidrs[{i}]");
            found.check(range.parse::<IpNet>().is_ok(), field, NOT_A_CIDR);
        }
        for (i, exemption) in self.spec.exemptions.iter().enumerate() {
            let reaches = !exemption.namespaces.is_empty() || !exemption.service_accounts.is_empty();
            found.check(reaches, format!("spec.exemptions[{i}]"), "name its namespaces or serviceAccounts");
        }
        for (i, key) in self.spec.topology.levels.iter().flatten().enumerate() {
            let message = "write a node label's key, such as topology.kubernetes.io/zone";
            found.check(is_label_key(key), format!("spec.topology.levels[{i}]"), message);
        }
        for (i, key) in self.spec.usage.labels.iter().enumerate() {
            found.check(is_label_key(key), format!("spec.usage.labels[{i}]"), "write a label's key, such as project");
        }
        for (i, price) in self.spec.usage.prices.iter().enumerate() {
            let applies = price.unused_gpu_hour.is_none() || price.model.is_none() && price.class.is_none();
            let message = "an unused guarantee has no model or class; give this price by pool";
            found.check(applies, format!("spec.usage.prices[{i}].unusedGpuHour"), message);
        }
        found.rules("spec.tenantDefaults", &self.spec.tenant_defaults);
        found.0
    }
}

impl Validate for GpuReservation {
    fn validate(&self) -> Vec<Invalid> {
        let (spec, mut found) = (&self.spec, Findings::default());
        found.period(&spec.start, &spec.end);
        for (i, lender) in spec.from.iter().enumerate() {
            let field = format!("spec.from[{i}].tenant");
            found.check(lender.tenant != spec.tenant, &field, "this is the reservation's own tenant; name another");
            let is_first = spec.from[..i].iter().all(|earlier| earlier.tenant != lender.tenant);
            found.check(is_first, field, "this tenant is listed twice; remove one");
        }
        let given: u64 = spec.from.iter().map(|lender| u64::from(lender.gpus)).sum();
        let message = format!("these give {given} GPUs, and the reservation has only {}; lower them", spec.gpus);
        found.check(given <= spec.gpus.into(), "spec.from", message);
        found.0
    }
}

impl Validate for MaintenanceWindow {
    fn validate(&self) -> Vec<Invalid> {
        let mut found = Findings::default();
        found.period(&self.spec.start, &self.spec.end);
        let is_readable = NodeSelector::new(&self.spec.node_selector).is_ok();
        found.check(is_readable, "spec.nodeSelector.matchExpressions", BAD_EXPRESSION);
        found.0
    }
}

impl Validate for GpuPool {
    fn validate(&self) -> Vec<Invalid> {
        let mut found = Findings::starting_with(&self.spec.unreadable);
        let reserved = self.metadata.name.as_deref() == Some(names::DEFAULT_POOL);
        found.check(!reserved, "metadata.name", RESERVED_POOL);
        found.check(
            NodeSelector::new(&self.spec.node_selector).is_ok(),
            "spec.nodeSelector.matchExpressions",
            BAD_EXPRESSION,
        );
        let Some(mig) = &self.spec.mig_on_demand else { return found.0 };
        let message = "the nodes of an elastic pool are the autoscaler's; remove this or elastic";
        found.check(self.spec.elastic.is_none(), "spec.migOnDemand", message);
        for (name, slices) in mig.layouts.iter().flatten() {
            let field = format!("spec.migOnDemand.layouts.{name}");
            let is_a_name = !name.is_empty() && is_label_value(name) && *name != Layout::whole().name;
            found.check(is_a_name, &field, "name an entry of mig-manager's configuration that has slices");
            let message = "no known card can be cut so; list one card's slices, such as {4g.40gb: 1, 3g.40gb: 1}";
            found.check(Geometry::any_allows(slices), field, message);
        }
        found.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn wrong_fields(spec: Value) -> Vec<String> {
        let tenant = Tenant::new("alpha", serde_json::from_value(spec).unwrap());
        tenant.validate().into_iter().map(|invalid| invalid.field).collect()
    }

    #[test]
    fn names_each_wrong_field() {
        for (spec, field) in [
            (json!({"members": [{"user": "a", "group": "b"}]}), "spec.members[0]"),
            (json!({"gpus": {"guaranteed": 4, "limit": 6, "pools": {"t4": {"guaranteed": 4}}}}), "spec.gpus"),
            (json!({"clusters": [{"name": "a"}, {"name": "a"}]}), "spec.clusters[1].name"),
            (json!({"classes": ["training"], "defaultClass": "interactive"}), "spec.defaultClass"),
            (json!({"containers": {"min": {"cpu": 2}, "max": {"cpu": 1}}}), "spec.containers.min.cpu"),
            (json!({"network": {"egress": [{"cidr": "10.0.0.1"}]}}), "spec.network.egress[0].cidr"),
            (json!({"network": {"ingress": [{"ports": [80]}]}}), "spec.network.ingress[0]"),
            (json!({"allow": {"hostPaths": ["/dev/infiniband", "/var/run"]}}), "spec.allow.hostPaths[1]"),
            (json!({"quota": {"objects": {"count/pods": 1}}}), "spec.quota.objects.count/pods"),
            (json!({"namespaceMetadata": {"labels": {"team": "A B"}}}), "spec.namespaceMetadata.labels.team"),
            (
                json!({"namespaceMetadata": {"labels": {"sublet.dev/tenant": "beta"}}}),
                "spec.namespaceMetadata.labels.sublet.dev/tenant",
            ),
        ] {
            assert_eq!(wrong_fields(spec), [field]);
        }
    }

    #[test]
    fn an_empty_spec_is_valid_and_stays_empty() {
        assert_eq!(wrong_fields(json!({})), [""; 0]);
        assert_eq!(json!(crate::TenantSpec::default()), json!({}));
    }
}

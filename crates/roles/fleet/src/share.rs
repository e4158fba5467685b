//! What joining leaves on a member. All of it belongs to the share's Tenant, so deleting that withdraws it. Pure.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use sublet_api::fleet::Offer;
use sublet_api::{GpuBudget, Kind, Mode, PoolBudget, Tenant, TenantMember, TenantSpec, Usage, fleet, names};

const RBAC: &str = "rbac.authorization.k8s.io";

/// What a member's owner lets a hub use.
pub struct Share {
    /// Of its Tenant.
    pub name: String,
    pub gpus: u32,
    pub guaranteed: u32,
    /// Each with its own cap, if it has one. None means the default pool.
    pub pools: Vec<(String, Option<u32>)>,
}

/// The binding that makes a dedicated member's tenant its admins.
pub(crate) fn admins(share: &str) -> String {
    format!("sublet:hub:{share}:admins")
}

pub(crate) fn owner<K: Resource<DynamicType = ()>>(object: &K) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": object.name_any(), "uid": object.uid()})
}

impl Share {
    pub(crate) fn tenant(&self, joined_as: &str) -> Tenant {
        let account = format!("{}/{}", fleet::NAMESPACE, self.name);
        let mut spec = TenantSpec {
            share: Some(self.name.clone()),
            namespaces: Some(Vec::new()),
            members: vec![TenantMember { service_account: Some(account), ..TenantMember::default() }],
            gpus: self.budget(),
            ..TenantSpec::default()
        };
        // Whatever the member's defaults: an audit would hold the hub to nothing.
        spec.rules.mode = Some(Mode::Enforce);
        let mut tenant = Tenant::new(&self.name, spec);
        tenant.annotations_mut().insert(fleet::JOINED_AS.into(), joined_as.into());
        tenant
    }

    /// The guarantee fills the pools in their order.
    fn budget(&self) -> GpuBudget {
        let (mut gpus, mut left) = (GpuBudget { limit: Some(self.gpus), ..GpuBudget::default() }, self.guaranteed);
        if self.pools.is_empty() {
            return GpuBudget { guaranteed: left, ..gpus };
        }
        gpus.pools.insert(names::DEFAULT_POOL.into(), PoolBudget { limit: Some(0), ..PoolBudget::default() });
        for (pool, limit) in &self.pools {
            let mut budget =
                PoolBudget { guaranteed: left.min(limit.unwrap_or(left)), limit: *limit, lending_limit: None };
            left -= budget.guaranteed;
            if pool == names::DEFAULT_POOL {
                gpus.guaranteed = std::mem::take(&mut budget.guaranteed);
            }
            gpus.pools.insert(pool.clone(), budget);
        }
        gpus
    }
}

/// The hub's account and its rights beyond those of a member of its own tenants, each with its kind and its namespace.
pub(crate) fn rights(tenant: &Tenant, is_dedicated: bool) -> Vec<(Kind, &'static str, Value)> {
    let share = tenant.name_any();
    let role = format!("sublet:hub:{share}");
    let object = |kind: Kind, namespace: &'static str, name: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (json!(kind.api_version), json!(kind.name));
        body["metadata"] = json!({"name": name, "ownerReferences": [owner(tenant)]});
        (kind, namespace, body)
    };
    let rule = |verb: &str, group: &str, resource: &str, name: &str| json!({"verbs": [verb], "apiGroups": [group], "resources": [resource], "resourceNames": [name]});
    let role_ref = |kind: Kind, name: &str| json!({"apiGroup": RBAC, "kind": kind.name, "name": name});
    let mut everywhere = vec![
        // The admission policy sublet-hubs keeps these to its own.
        json!({"verbs": ["create", "delete", "patch"], "apiGroups": [names::GROUP], "resources": ["tenants"]}),
        rule("create", "", "serviceaccounts/token", &fleet::reader(&share)),
    ];
    let mut objects = vec![object(Kind::SERVICE_ACCOUNT, fleet::NAMESPACE, &share, json!({}))];
    if is_dedicated {
        everywhere.push(rule("bind", RBAC, "clusterroles", "cluster-admin"));
        everywhere.push(rule("patch", RBAC, Kind::CLUSTER_ROLE_BINDING.plural, &admins(&share)));
        let binding = json!({"roleRef": role_ref(Kind::CLUSTER_ROLE, "cluster-admin")});
        objects.push(object(Kind::CLUSTER_ROLE_BINDING, "", &admins(&share), binding));
    }
    let subjects = json!([{"kind": "ServiceAccount", "namespace": fleet::NAMESPACE, "name": share}]);
    for (namespace, rules) in [
        ("", everywhere),
        (fleet::NAMESPACE, vec![rule("create", "", "serviceaccounts/token", &share)]),
        (names::SYSTEM_NAMESPACE, vec![rule("get", "coordination.k8s.io", "leases", names::QUEUE_LEASE)]),
    ] {
        let [kind, binding] = if namespace.is_empty() {
            [Kind::CLUSTER_ROLE, Kind::CLUSTER_ROLE_BINDING]
        } else {
            [Kind::ROLE, Kind::ROLE_BINDING]
        };
        objects.push(object(kind, namespace, &role, json!({"rules": rules})));
        objects.push(object(
            binding,
            namespace,
            &role,
            json!({"roleRef": role_ref(kind, &role), "subjects": subjects}),
        ));
    }
    objects
}

/// What the hub sees of its share.
#[derive(Default, PartialEq)]
pub(crate) struct ShareStatus {
    /// For an ownerReference.
    pub(crate) owner: Value,
    pub(crate) limit: Option<u32>,
    pub(crate) usage: Usage,
    pub(crate) offer: Offer,
}

impl ShareStatus {
    pub(crate) fn read(tenant: Tenant) -> Option<Arc<Self>> {
        let (owner, status) = (owner(&tenant), tenant.status?);
        let usage = Usage { next: Vec::new(), ..status.usage };
        Some(Arc::new(Self { owner, limit: status.in_force?.gpus.limit, usage, offer: status.offer? }))
    }
}

#[cfg(test)]
mod tests {
    use sublet_api::Validate;

    use super::*;

    #[test]
    fn named_pools_close_the_others_and_take_the_guarantee_in_turn() {
        let tenant = |pools: &[(&str, Option<u32>)]| {
            let pools = pools.iter().map(|(name, cap)| (name.to_string(), *cap)).collect();
            let tenant = Share { name: "fleet".into(), gpus: 8, guaranteed: 6, pools }.tenant("");
            assert_eq!(tenant.validate(), []);
            tenant.spec.gpus
        };
        let open = |gpus: &GpuBudget| {
            ["default", "h100", "t4"].map(|pool| gpus.shares(pool).then(|| gpus.guaranteed_in(pool)))
        };
        assert_eq!(open(&tenant(&[])), [Some(6), None, None]);
        assert_eq!(open(&tenant(&[("h100", None)])), [None, Some(6), None]);
        assert_eq!(open(&tenant(&[("t4", Some(2)), ("default", None), ("h100", None)])), [Some(4), Some(0), Some(2)]);
    }
}

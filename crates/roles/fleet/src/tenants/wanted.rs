//! What each of the hub's tenants should be in a member, and how it stands there. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, json};
use sublet_api::fleet::{self, ClusterReason, ClusterStatus, Offer};
use sublet_api::virtual_cluster::{digest, is_host_namespace};
use sublet_api::{
    ConditionReason, GpuBudget, Isolation, MemberCluster, Role, Rules, Subject, Tenant, TenantMember, TenantSpec,
};

/// What the member said to the spec with this stamp.
#[derive(Clone, PartialEq)]
pub(crate) struct Refusal {
    pub(super) stamp: String,
    pub(super) reason: ClusterReason,
    pub(super) message: String,
}

/// Those that list clusters. A tenant lists only what its parent does, so its ancestors are here too.
pub(crate) struct Tenants(pub(crate) BTreeMap<String, Arc<Tenant>>);

impl Tenants {
    pub(crate) fn spec(&self, name: &str) -> Option<&TenantSpec> {
        self.0.get(name)?.in_force()
    }

    pub(crate) fn lineage<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(name, |name| self.spec(name))
    }

    /// The reason and the message, if a tenant that lists a member must not be there.
    fn kept_out(&self, name: &str, cluster: &MemberCluster) -> Option<(ClusterReason, String)> {
        let (lineage, member) = (self.lineage(name), cluster.name_any());
        let alone =
            lineage.iter().find(|name| self.spec(name).is_some_and(|spec| spec.isolation == Some(Isolation::Cluster)));
        match (cluster.spec.dedicated_to.as_deref(), alone) {
            (Some(owner), _) if !lineage.contains(&owner) => Some((
                ClusterReason::Dedicated,
                format!("it is given to tenant {owner} alone; remove it from spec.clusters"),
            )),
            (None, Some(alone)) => Some((
                ClusterReason::NotDedicated,
                format!("others may use it; its owner can join {member} again with --dedicated-to {alone}"),
            )),
            _ => None,
        }
    }

    pub(super) fn for_member(&self, cluster: &MemberCluster, share: &str) -> BTreeMap<String, TenantSpec> {
        self.0.keys().filter_map(|name| Some((name.clone(), self.in_member(name, cluster, share)?))).collect()
    }

    pub(crate) fn in_member(&self, name: &str, cluster: &MemberCluster, share: &str) -> Option<TenantSpec> {
        let (spec, member) = (self.spec(name)?, cluster.name_any());
        let goes = |name: &str| self.spec(name)?.cluster(&member).filter(|_| self.kept_out(name, cluster).is_none());
        let gpus = goes(name)?.gpus.clone();
        let mut namespaces = spec.namespaces_of(name);
        // The member closes those that it no longer lists. It cannot be told to leave out only some inherited members.
        let is_open =
            |it: &String| !spec.derived.closed_namespaces.contains(it) && spec.derived.withheld_members.is_empty();
        namespaces.retain(|namespace| !is_host_namespace(namespace) && is_open(namespace));
        // Any other account of that name would be the member's own.
        let means_the_same = |member: &&TenantMember| match member.subject() {
            Some(Subject::ServiceAccount { namespace, .. }) => namespaces.iter().any(|own| own == namespace),
            _ => true,
        };
        let readers = namespaces.iter().map(|namespace| TenantMember {
            service_account: Some(format!("{namespace}/{}", fleet::reader(share))),
            role: Some(Role::Viewer),
            ..TenantMember::default()
        });
        Some(TenantSpec {
            parent: Some(spec.parent.as_deref().filter(|parent| goes(parent).is_some()).unwrap_or(share).into()),
            members: spec.members.iter().filter(means_the_same).cloned().chain(readers).collect(),
            gpus,
            share: Some(share.into()),
            hold: spec.hold,
            // The member says which walls are enforced, and what its namespaces tell its other tools.
            rules: Rules {
                mode: None,
                walls: Default::default(),
                namespace_metadata: Default::default(),
                ..spec.rules.clone()
            },
            namespaces: Some(namespaces),
            takes_over_from: Vec::from_iter(
                &spec.derived.former_holders | &BTreeSet::from_iter(spec.takes_over_from.clone()),
            ),
            ..TenantSpec::default()
        })
    }

    /// The namespaces that have one and the same holder here and in a member, whose members there are up to date.
    /// `standings` has the tenants whose present spec the member has answered.
    pub(crate) fn owned_in(
        &self,
        cluster: &MemberCluster,
        offer: &Offer,
        standings: &BTreeMap<String, ClusterStatus>,
    ) -> BTreeSet<String> {
        let mut holders = BTreeMap::<&str, BTreeSet<&str>>::new();
        let here = self.0.keys().filter_map(|name| Some((name, self.spec(name)?.namespaces.as_ref()?)));
        for (name, namespaces) in here.chain(offer.tenants.iter().map(|(name, there)| (name, &there.namespaces))) {
            for namespace in namespaces {
                holders.entry(namespace).or_default().insert(name);
            }
        }
        let mut owned = BTreeSet::new();
        for (name, there) in offer.tenants.iter().filter(|(name, _)| self.kept_out(name, cluster).is_none()) {
            let Some(spec) = self.spec(name).filter(|_| there.standing.reason != ConditionReason::HandingOver.code())
            else {
                continue;
            };
            if self.lineage(name).iter().all(|name| standings.contains_key(*name)) {
                let on_both_sides = spec.namespaces.iter().flatten().filter(|it| there.namespaces.contains(it));
                owned.extend(on_both_sides.filter(|namespace| holders[namespace.as_str()].len() == 1).cloned());
            }
        }
        owned
    }
}

/// For a tenant that has just stopped listing a member, which may be a mistake. Its members lose their access and
/// nothing more starts, but what runs keeps its guarantee.
pub(super) fn retiring(there: TenantSpec) -> TenantSpec {
    TenantSpec { members: Vec::new(), namespaces: Some(Vec::new()), takes_over_from: Vec::new(), hold: true, ..there }
}

/// For a tenant that is to go. What runs goes on, and nothing more starts. The member keeps its namespaces walled.
pub(super) fn retired(share: &str) -> TenantSpec {
    let gpus = GpuBudget { limit: Some(0), ..GpuBudget::default() };
    TenantSpec {
        parent: Some(share.into()),
        share: Some(share.into()),
        namespaces: Some(Vec::new()),
        gpus,
        ..TenantSpec::default()
    }
}

pub(crate) fn stamp_of(spec: &TenantSpec) -> String {
    digest(&json!(spec).to_string())
}

/// As the subjects of a binding.
pub(super) fn owners(spec: &TenantSpec) -> Value {
    let subject = |subject| match subject {
        Subject::User(name) => json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name}),
        Subject::Group(name) => json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": name}),
        Subject::ServiceAccount { namespace, name } => {
            json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
        }
    };
    spec.members
        .iter()
        .filter(|member| member.role == Some(Role::Owner))
        .filter_map(TenantMember::subject)
        .map(subject)
        .collect()
}

/// `heard` is the share's name, its offer and any refusal of this tenant. `None` while the answer is still to come.
pub(crate) fn standing(
    tenants: &Tenants,
    name: &str,
    cluster: &MemberCluster,
    heard: Option<(&str, &Offer, Option<&Refusal>)>,
) -> Option<ClusterStatus> {
    let fault = |reason, message: String| Some(ClusterStatus::not_ready(reason, message));
    if let Some((reason, message)) = tenants.kept_out(name, cluster) {
        return fault(reason, message);
    }
    let (share, offer, refusal) = heard?;
    let stamp = stamp_of(&tenants.in_member(name, cluster, share)?);
    match offer.tenants.get(name).filter(|there| there.stamp == stamp) {
        Some(there) => Some(there.standing.clone()),
        None => refusal.filter(|refusal| refusal.stamp == stamp).and_then(|it| fault(it.reason, it.message.clone())),
    }
}

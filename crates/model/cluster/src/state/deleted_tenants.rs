//! The accounts of tenants whose Tenant is deleted, while their sub-tenants or their pods are still there.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::{GpuAccount, Mode, TenantSpec, names};

use crate::objects::{Namespace, PodState};
use crate::snapshot::Snapshot;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Deleted<'a> {
    pub(super) spec: TenantSpec,
    pub(super) parent: Option<&'a str>,
    /// Its pods still hold room in these namespaces.
    pub(super) namespaces: Vec<&'a str>,
    /// The queue first found it deleted at this time. This is `None` if it has no pods.
    pub(super) since: Option<Time>,
}

pub(super) fn deleted_tenants<'a>(snapshot: &'a Snapshot, now: Time) -> BTreeMap<&'a str, Deleted<'a>> {
    let tenants = &snapshot.tenants;
    let mut deleted = BTreeMap::<&str, Deleted>::new();
    for child in tenants.values() {
        if let Some(parent) = child.parent.as_deref().filter(|parent| !tenants.contains_key(*parent)) {
            let first = || Deleted { spec: stand_in(child), ..Deleted::default() };
            deleted.entry(parent).and_modify(|parent| widen(&mut parent.spec, child)).or_insert_with(first);
        }
    }
    let mut accounts = BTreeMap::new();
    for (name, namespace) in orphaned_namespaces(snapshot) {
        let tenant = namespace.tenant.as_str();
        let entry = deleted.entry(tenant).or_default();
        let since = snapshot.deleted_since.get(tenant).copied().unwrap_or(now);
        entry.namespaces.push(name);
        entry.since = Some(since);
        remember(&mut entry.spec, namespace, now < since.after(GpuAccount::PROTECTED_SECONDS));
        accounts.insert(tenant, &namespace.account);
    }
    for (tenant, account) in accounts {
        let parent_of = |name: &&'a str| match tenants.get(*name) {
            Some(spec) => spec.parent.as_deref(),
            None => deleted.get(name)?.parent,
        };
        // A former ancestor may have been put below it since.
        let is_usable = |name: &&'a str| {
            (tenants.contains_key(*name) || deleted.contains_key(name))
                && !std::iter::successors(Some(*name), parent_of)
                    .take(tenants.len() + deleted.len())
                    .any(|it| it == tenant)
        };
        let parent = account.ancestors.iter().map(String::as_str).find(is_usable);
        deleted.entry(tenant).or_default().parent = parent;
    }
    deleted
}

/// The namespaces that no Tenant holds, and in which a pod holds room.
fn orphaned_namespaces(snapshot: &Snapshot) -> Vec<(&str, &Namespace)> {
    let labelled = snapshot.listers.namespaces.iter().map(|it| (it.name.as_str(), &it.value));
    let mut orphaned: Vec<_> = labelled.filter(|(_, it)| !snapshot.tenants.contains_key(it.tenant.as_str())).collect();
    if !orphaned.is_empty() {
        let holding =
            snapshot.pods.iter().filter(|pod| matches!(pod.state, PodState::Released(_) | PodState::Bound(_)));
        let mut in_use: BTreeSet<_> = holding.map(|pod| pod.namespace.as_str()).collect();
        for held in snapshot.tenants.values().flat_map(|spec| spec.namespaces.iter().flatten()) {
            in_use.remove(held.as_str());
        }
        orphaned.retain(|(name, _)| in_use.contains(name));
    }
    orphaned
}

fn remember(spec: &mut TenantSpec, namespace: &Namespace, is_protected: bool) {
    spec.rules.mode = Some(if namespace.is_enforced { Mode::Enforce } else { Mode::Audit });
    spec.rules.max_grace_period_seconds = namespace.account.max_grace_period_seconds;
    for (pool, &gpus) in namespace.account.guaranteed.iter().filter(|_| is_protected) {
        let guaranteed = match pool.as_str() {
            names::DEFAULT_POOL => &mut spec.gpus.guaranteed,
            _ => &mut spec.gpus.pools.entry(pool.clone()).or_default().guaranteed,
        };
        *guaranteed = gpus.max(*guaranteed);
    }
}

/// A deleted parent goes on limiting its children together. Each has kept a limit no higher than the
/// parent's was, so the highest of theirs stands in for it.
fn stand_in(child: &TenantSpec) -> TenantSpec {
    let mut parent = TenantSpec { parent: None, hold: false, ..child.clone() };
    parent.gpus.weight = None;
    parent.gpus.hours_per_month = None;
    parent.gpus.lending_limit = None;
    parent.gpus.evict_over_limit = false;
    for budget in parent.gpus.pools.values_mut() {
        budget.lending_limit = None;
    }
    parent
}

fn widen(parent: &mut TenantSpec, child: &TenantSpec) {
    fn higher<T: Ord + Copy>(own: &mut Option<T>, other: Option<T>) {
        *own = own.zip(other).map(|(own, other)| own.max(other));
    }
    higher(&mut parent.gpus.limit, child.gpus.limit);
    higher(&mut parent.gpus.max_per_node, child.gpus.max_per_node);
    higher(&mut parent.gpus.max_per_user, child.gpus.max_per_user);
    higher(&mut parent.rules.quota.cpu, child.rules.quota.cpu);
    higher(&mut parent.rules.quota.memory, child.rules.quota.memory);
    for (pool, budget) in &mut parent.gpus.pools {
        higher(&mut budget.limit, child.gpus.pools.get(pool).and_then(|budget| budget.limit));
    }
    parent.gpus.guaranteed = parent.gpus.guaranteed.saturating_add(child.gpus.guaranteed);
    for (pool, budget) in &child.gpus.pools {
        parent.gpus.pools.entry(pool.clone()).or_default().guaranteed += budget.guaranteed;
    }
}

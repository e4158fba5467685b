//! Who has access. A fault keeps a tenant's last good spec in force, but never a member whom its written spec has dropped.

use std::collections::BTreeMap;

use sublet_api::{Holder, Role, Subject, TenantMember, TenantSpec};

use super::{Tree, Trial};

impl<'a> Trial<'a> {
    /// By the written specs alone, whatever is wrong with them.
    pub(super) fn written_lineage(&self, name: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(name, |name| self.written(name, "parent"))
    }

    fn written_members(&self, name: &'a str) -> impl Iterator<Item = &'a TenantMember> {
        let specs = self.written_lineage(name).into_iter().filter_map(|name| self.written(name, "members"));
        specs.flat_map(|spec| &spec.members)
    }

    /// Whether a tenant has the very members that a namespace remembers.
    pub(super) fn is_team_of(&self, name: &'a str, holder: &Holder) -> bool {
        Holder::team(self.written_members(name)) == holder.team
    }
}

/// For a tenant that is at fault, or is below one that is. `above` are the members of its ancestors in force.
pub(super) fn withdraw<'a>(trial: &Trial<'a>, name: &'a str, spec: &mut TenantSpec, above: Vec<&TenantMember>) {
    let mut written = BTreeMap::<Subject, Role>::new();
    for member in trial.written_members(name) {
        if let Some(subject) = member.subject() {
            let role = member.role.unwrap_or_default();
            written.entry(subject).and_modify(|best| *best = role.min(*best)).or_insert(role);
        }
    }
    let written_role = |member: &TenantMember| written.get(&member.subject()?).copied();
    spec.members.retain_mut(|member| {
        let Some(role) = written_role(member) else { return false };
        if role > member.role.unwrap_or_default() {
            member.role = Some(role);
        }
        true
    });
    let is_withheld =
        |member: &&TenantMember| written_role(member).is_none_or(|role| role > member.role.unwrap_or_default());
    spec.derived.withheld_members = above.into_iter().filter(is_withheld).cloned().collect();
}

impl Tree {
    /// A tenant's own and its ancestors'.
    pub fn members<'a>(&'a self, tenant: &'a str) -> Vec<&'a TenantMember> {
        let Some(own) = self.in_force(tenant) else { return Vec::new() };
        let above = self.lineage(tenant).into_iter().skip(1).filter_map(|name| self.in_force(name));
        let inherited = above.flat_map(|spec| &spec.members).filter(|it| !own.derived.withheld_members.contains(it));
        own.members.iter().chain(inherited).collect()
    }
}

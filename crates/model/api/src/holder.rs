//! What a namespace remembers of those who hold it, and of the walls that it had before.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::virtual_cluster::digest;
use crate::{PodSecurity, Subject, TenantMember, fleet, is_default};

const MAX_FORMER: usize = 16;
/// An annotation has little room.
const MAX_MARKS: usize = 1024;
const MARK_LENGTH: usize = 10;

/// It stays on a namespace that is released, so that a move in two steps is still a move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holder {
    pub tenant: String,
    /// What `Holder::team` gives for the tenant's members. The same team under another name is a rename.
    pub team: String,
    /// A short digest of each member, since a deleted Tenant no longer says who they were.
    #[serde(skip_serializing_if = "is_default")]
    pub members: BTreeSet<String>,
    /// The tenants that held it before, the latest last.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Vec<String>,
    /// The team that it last came from.
    #[serde(skip_serializing_if = "is_default")]
    pub former_team: String,
    /// The members of earlier teams who are not in this one, as in `members`.
    #[serde(skip_serializing_if = "is_default")]
    pub leavers: BTreeSet<String>,
    /// How often it has gone to another team.
    #[serde(skip_serializing_if = "is_default")]
    pub handovers: u32,
    /// For a host namespace: the name of its virtual cluster, where that is not the tenant's.
    #[serde(skip_serializing_if = "is_default")]
    pub virtual_cluster: Option<String>,
}

impl Holder {
    /// A digest of who the members are, whatever their roles. A hub's readers come and go with the namespaces.
    pub fn team<'a>(members: impl IntoIterator<Item = &'a TenantMember>) -> String {
        let mut subjects = BTreeSet::new();
        for subject in members.into_iter().filter_map(TenantMember::subject) {
            if !matches!(subject, Subject::ServiceAccount { name, .. } if fleet::is_a_reader(name)) {
                subjects.insert(subject.path());
            }
        }
        digest(&serde_json::json!(subjects).to_string())
    }

    /// How `members` and `leavers` name a subject.
    pub fn mark(subject: Subject) -> String {
        digest(&subject.path())[..MARK_LENGTH].into()
    }

    /// The record once this tenant, with these members, has the namespace.
    pub fn passed_to(&self, tenant: &str, team: &Team) -> Self {
        let Team { digest, members } = team.clone();
        let mut next = Self { tenant: tenant.into(), team: digest, members, ..self.clone() };
        if self.tenant != tenant {
            next.former.retain(|name| name != tenant && *name != self.tenant);
            next.former.push(self.tenant.clone());
            next.former.drain(..next.former.len().saturating_sub(MAX_FORMER));
            if self.team != next.team {
                next.handovers = self.handovers.saturating_add(1);
                next.former_team.clone_from(&self.team);
                let earlier = self.members.iter().chain(&self.leavers);
                next.leavers = earlier.filter(|it| !next.members.contains(*it)).take(MAX_MARKS).cloned().collect();
            }
        }
        next
    }
}

/// A tenant's members, as a `Holder` records them.
#[derive(Clone)]
pub struct Team {
    digest: String,
    members: BTreeSet<String>,
}

impl Team {
    pub fn of(members: &[TenantMember]) -> Self {
        let marks = members.iter().filter_map(TenantMember::subject).map(Holder::mark);
        Self { digest: Holder::team(members), members: marks.take(MAX_MARKS).collect() }
    }
}

/// What an adopted namespace had when each wall was first enforced in it. Enforcing must not loosen these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnWalls {
    #[serde(skip_serializing_if = "is_default")]
    pub pod_security: PodSecurity,
    #[serde(skip_serializing_if = "is_default")]
    pub network_policies: BTreeSet<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_team_under_another_name_is_a_handover() {
        let team = |user: &str| Team::of(&[TenantMember { user: Some(user.into()), ..TenantMember::default() }]);
        let red = Holder { tenant: "red".into(), ..Holder::default() }.passed_to("red", &team("a"));
        let handovers = |(tenant, user)| red.passed_to(tenant, &team(user)).handovers;
        assert_eq!([("red", "b"), ("pink", "a"), ("blue", "b")].map(handovers), [0, 0, 1]);
        let back = red.passed_to("blue", &team("b")).passed_to("green", &team("c")).passed_to("red", &team("a"));
        assert_eq!(back.former, ["blue", "green"]);
        assert_eq!(back.leavers, ["b", "c"].map(|user| Holder::mark(Subject::User(user))).into());
    }

    #[test]
    fn a_team_keeps_its_digest_in_every_release() {
        let members: Vec<TenantMember> = serde_json::from_value(serde_json::json!([
            {"user": "b", "role": "owner"}, {"group": "a"}, {"user": "b"}, {"serviceAccount": "n/sublet-fleet-reader"},
        ]))
        .unwrap();
        assert_eq!(Holder::team(&members), digest(r#"["group/a","user/b"]"#));
    }
}

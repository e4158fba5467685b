//! What a namespace remembers of those who hold it, and of the walls that it had before.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::virtual_cluster::digest;
use crate::{Member, PodSecurity, Subject, fleet, is_default};

const MOST_FORMER: usize = 16;

/// It stays on a namespace that is released, so that a move in two steps is still a move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holder {
    pub tenant: String,
    /// What `Holder::team` gives for the tenant's members. The same team under another name is a rename.
    pub team: String,
    /// The tenants that held it before, the latest last.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Vec<String>,
    /// How often it has gone to another team.
    #[serde(skip_serializing_if = "is_default")]
    pub handovers: u32,
    /// For a host namespace: the name of its virtual cluster, where that is not the tenant's.
    #[serde(skip_serializing_if = "is_default")]
    pub virtual_cluster: Option<String>,
}

impl Holder {
    /// A digest of who the members are, whatever their roles. A hub's readers come and go with the namespaces.
    pub fn team<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
        let mut subjects = BTreeSet::new();
        for subject in members.into_iter().filter_map(Member::subject) {
            if !matches!(subject, Subject::ServiceAccount { name, .. } if fleet::is_a_reader(name)) {
                subjects.insert(subject.path());
            }
        }
        digest(&serde_json::json!(subjects).to_string())
    }

    /// The record once this tenant has the namespace.
    pub fn passed_to(&self, tenant: &str, team: &str) -> Self {
        let mut next = Self { tenant: tenant.into(), team: team.into(), ..self.clone() };
        if self.tenant != tenant {
            next.former.retain(|name| name != tenant && *name != self.tenant);
            next.former.push(self.tenant.clone());
            next.former.drain(..next.former.len().saturating_sub(MOST_FORMER));
            if self.team != team {
                next.handovers = self.handovers.saturating_add(1);
            }
        }
        next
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
        let red = Holder { tenant: "red".into(), team: "a".into(), ..Holder::default() };
        assert_eq!(
            [("red", "b"), ("pink", "a"), ("blue", "b")].map(|(to, team)| red.passed_to(to, team).handovers),
            [0, 0, 1]
        );
        assert_eq!(red.passed_to("blue", "b").passed_to("green", "c").passed_to("red", "a").former, ["blue", "green"]);
    }

    #[test]
    fn a_team_keeps_its_digest_in_every_release() {
        let members: Vec<Member> = serde_json::from_value(serde_json::json!([
            {"user": "b", "role": "owner"}, {"group": "a"}, {"user": "b"}, {"serviceAccount": "n/sublet-fleet-reader"},
        ]))
        .unwrap();
        assert_eq!(Holder::team(&members), digest(r#"["group/a","user/b"]"#));
    }
}

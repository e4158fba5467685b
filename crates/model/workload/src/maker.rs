//! How many pods an owner of any kind still wants.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Membership, gang, items, text};

/// Owners say with one of these that they have ended, as a condition or as their phase.
pub const ENDINGS: [&str; 5] = ["Complete", "Completed", "Error", "Failed", "Succeeded"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Maker {
    /// It cannot be read, or does not say how many pods it wants.
    Unknown,
    /// It has ended, is suspended or is deleted.
    Idle,
    Replicas(u64),
    /// It wants so many pods of each role. A LeaderWorkerSet wants them for each of its groups.
    Roles {
        roles: BTreeMap<String, u64>,
        groups: Option<u64>,
    },
}

impl Maker {
    pub fn of(owner: &Value) -> Self {
        let (spec, status) = (&owner["spec"], &owner["status"]);
        let is_final = |it: &Value| ENDINGS.contains(&text(&it["type"])) && it["status"] == "True";
        if !owner["metadata"]["deletionTimestamp"].is_null()
            || spec["suspend"] == true
            || spec["runPolicy"]["suspend"] == true
            || items(&status["conditions"]).iter().any(is_final)
            || ENDINGS.contains(&text(&status["phase"]))
        {
            return Self::Idle;
        }
        let mut roles = BTreeMap::<_, u64>::new();
        for set in gang::gangs(owner, None).into_iter().flat_map(|gang| gang.0).filter(|set| !set.role.is_empty()) {
            let pods = roles.entry(set.role.to_lowercase()).or_default();
            *pods = pods.saturating_add(set.replicas);
        }
        match spec["replicas"].as_u64() {
            groups if !roles.is_empty() => Self::Roles { roles, groups },
            Some(replicas) => Self::Replicas(replicas),
            None => Self::Unknown,
        }
    }

    /// How many pods it wants of a gang's role, or else in all. Returns `None` if that is unknown.
    pub fn wants(&self, membership: Option<&Membership>) -> Option<u64> {
        match (self, membership.filter(|it| !it.is_stated())) {
            (Self::Unknown, _) => None,
            (Self::Idle, _) => Some(0),
            (Self::Replicas(replicas), _) => Some(*replicas),
            (Self::Roles { roles, groups }, None) => {
                let each = roles.values().fold(0, |sum: u64, pods| sum.saturating_add(*pods));
                Some(each.saturating_mul(groups.unwrap_or(1)))
            }
            (Self::Roles { roles, groups }, Some(membership)) => {
                let group = membership.gang.split('/').nth(3).and_then(|index| index.parse::<u64>().ok());
                let is_dropped = group.zip(*groups).is_some_and(|(group, groups)| group >= groups);
                Some(if is_dropped { 0 } else { roles.get(&membership.role).copied().unwrap_or(0) })
            }
        }
    }
}

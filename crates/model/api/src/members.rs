//! Who may use a tenant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// One user, group or service account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.user), has(self.group), has(self.serviceAccount)].exists_one(x, x)",
    "message": crate::syntax::ONE_SUBJECT,
}]))]
pub struct TenantMember {
    /// A user name, as the API server sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub user: Option<String>,
    /// A group name, as the API server sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub group: Option<String>,
    /// A service account, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(crate::syntax::NAMESPACED_NAME), length(max = 317))]
    pub service_account: Option<String>,
    /// Default: `editor`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    User(&'a str),
    Group(&'a str),
    ServiceAccount { namespace: &'a str, name: &'a str },
}

impl Subject<'_> {
    /// Stays the same in every release, since stored digests are made of it.
    pub(crate) fn path(self) -> String {
        match self {
            Self::User(name) => format!("user/{name}"),
            Self::Group(name) => format!("group/{name}"),
            Self::ServiceAccount { namespace, name } => format!("account/{namespace}/{name}"),
        }
    }
}

impl TenantMember {
    /// `None` unless the member names exactly one.
    pub fn subject(&self) -> Option<Subject<'_>> {
        match (&self.user, &self.group, &self.service_account) {
            (Some(user), None, None) => Some(Subject::User(user)),
            (None, Some(group), None) => Some(Subject::Group(group)),
            (None, None, Some(account)) => {
                let (namespace, name) = account.split_once('/')?;
                Some(Subject::ServiceAccount { namespace, name })
            }
            _ => None,
        }
    }
}

// Declared from the most rights to the fewest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Owner,
    #[default]
    Editor,
    Viewer,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Owner, Self::Editor, Self::Viewer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Editor => "editor",
            Self::Viewer => "viewer",
        }
    }

    /// The name of its ClusterRole, and of the RoleBindings to that.
    pub fn cluster_role(self) -> String {
        format!("sublet-{}", self.name())
    }
}

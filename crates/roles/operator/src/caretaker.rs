//! The operator has no standing right to a tenant's pods or service accounts. It takes one in a single namespace while
//! that changes hands or is released, and gives it up afterwards.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::names::FIELD_MANAGER;
use sublet_runtime::refusal_code;
use tokio::time::sleep;

const ROLE: &str = "sublet-caretaker";
const RBAC: &str = "rbac.authorization.k8s.io";

pub(crate) struct Caretaker {
    bindings: Api<RoleBinding>,
    name: &'static str,
}

impl Caretaker {
    /// `name` is that of the binding. The caller has to bound the time that this takes.
    pub(crate) async fn enter(client: &Client, namespace: &str, name: &'static str) -> kube::Result<Self> {
        let bindings = Api::<RoleBinding>::namespaced(client.clone(), namespace);
        if bindings.get_metadata_opt(name).await?.is_none() {
            let review = Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await?;
            let user = review.status.and_then(|status| status.user_info?.username);
            let binding = json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": "RoleBinding",
                "metadata": {"name": name},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": ROLE},
                "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
            });
            bindings.patch_metadata(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(binding)).await?;
        }
        // The authorizer learns of it a moment later.
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        loop {
            match accounts.list_metadata(&ListParams::default().limit(1)).await {
                Err(error) if refusal_code(&error) == Some(403) => sleep(Duration::from_millis(50)).await,
                listed => return listed.map(|_| Self { bindings, name }),
            }
        }
    }

    pub(crate) async fn leave(self) -> kube::Result<()> {
        self.bindings.delete_opt(self.name, &DeleteParams::default()).await.map(drop)
    }
}

//! Asks the API server what the client's own user may do, and for tokens.

use std::collections::BTreeSet;

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SelfSubjectRulesReview,
    SelfSubjectRulesReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use sublet_api::names;

/// An empty namespace means all of them, or none.
pub async fn may_list<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> kube::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some("list".into()),
        group: Some(K::group(&()).into()),
        resource: Some(K::plural(&()).into()),
        namespace: Some(namespace.into()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    Ok(Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await?
        .status
        .is_some_and(|status| status.allowed))
}

/// What a member may read by name, and so could not find by a list.
#[derive(Clone, Default)]
pub struct NamedRights {
    pub tenants: BTreeSet<String>,
    pub nodes: BTreeSet<String>,
}

impl NamedRights {
    pub async fn of(client: &Client) -> kube::Result<Self> {
        // In this namespace no member can make any bindings.
        let asked = [("get", names::GROUP, "tenants"), ("get", "", "nodes")];
        let [tenants, nodes] = names_allowed(client, names::SYSTEM_NAMESPACE, asked).await?;
        Ok(Self { tenants, nodes })
    }
}

/// For each verb, group and resource, the names that the user's rules list, in a namespace or across the cluster.
pub async fn names_allowed<const N: usize>(
    client: &Client,
    namespace: &str,
    asked: [(&str, &str, &str); N],
) -> kube::Result<[BTreeSet<String>; N]> {
    let spec = SelfSubjectRulesReviewSpec { namespace: Some(namespace.into()) };
    let review = SelfSubjectRulesReview { spec, ..Default::default() };
    let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    let rules = review.status.unwrap_or_default().resource_rules;
    Ok(asked.map(|(verb, group, resource)| {
        let has = |list: &Option<Vec<String>>, item: &str| list.iter().flatten().any(|other| other == item);
        let allowing = rules.iter().filter(|rule| {
            rule.verbs.iter().any(|other| other == verb)
                && has(&rule.api_groups, group)
                && has(&rule.resources, resource)
        });
        allowing
            .flat_map(|rule| &rule.resource_names)
            .flatten()
            .filter(|name| sublet_api::is_subdomain(name))
            .cloned()
            .collect()
    }))
}

/// For a service account.
pub async fn request_token(client: &Client, namespace: &str, account: &str, seconds: i64) -> kube::Result<String> {
    let request = TokenRequest {
        spec: TokenRequestSpec { expiration_seconds: Some(seconds), ..Default::default() },
        ..Default::default()
    };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let issued = accounts.create_token_request(account, &PostParams::default(), &request).await?.status;
    Ok(issued.map(|issued| issued.token).unwrap_or_default())
}

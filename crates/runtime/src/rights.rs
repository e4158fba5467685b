//! Asks the API server what the client's own user may read.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SelfSubjectRulesReview,
    SelfSubjectRulesReviewSpec,
};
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
        // The answer includes the bindings of the namespace, and in this one no member can make any.
        let spec = SelfSubjectRulesReviewSpec { namespace: Some(names::SYSTEM_NAMESPACE.into()) };
        let review = SelfSubjectRulesReview { spec, ..Default::default() };
        let rules = Api::all(client.clone())
            .create(&PostParams::default(), &review)
            .await?
            .status
            .unwrap_or_default()
            .resource_rules;
        let names = |group: &str, resource: &str| {
            let has = |list: &Option<Vec<String>>, item: &str| list.iter().flatten().any(|other| other == item);
            let reading = rules.iter().filter(|rule| {
                rule.verbs.iter().any(|verb| verb == "get")
                    && has(&rule.api_groups, group)
                    && has(&rule.resources, resource)
            });
            reading
                .flat_map(|rule| &rule.resource_names)
                .flatten()
                .filter(|name| sublet_api::is_subdomain(name))
                .cloned()
                .collect()
        };
        Ok(Self { tenants: names(names::GROUP, "tenants"), nodes: names("", "nodes") })
    }
}

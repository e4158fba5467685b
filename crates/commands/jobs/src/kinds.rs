//! Finds a kind by any name that kubectl takes for it.

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};

/// `asked` is a kind, a plural or a short name, and may have its API group after a dot. Two groups can share a name.
pub(crate) async fn kinds_named(client: &Client, asked: &str) -> kube::Result<Vec<ApiResource>> {
    let asked = asked.to_lowercase();
    let (word, rest) = asked.split_once('.').unwrap_or((&asked, ""));
    let (core, others) =
        tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())?;
    let mut found = Vec::new();
    for api in core.items.into_iter().chain(others.items) {
        let group = api.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        // The preferred version comes first.
        let named = api.versions.into_iter().find_map(|served| {
            let version = served.version?;
            let is_meant = rest.is_empty() || group.starts_with(rest) || rest == format!("{version}.{group}");
            let mut resources = served.resources.into_iter().filter(|it| it.scope.as_deref() == Some("Namespaced"));
            let resource = resources.find(|it| {
                is_meant
                    && it.resource.iter().chain(&it.singular_resource).chain(&it.short_names).any(|name| name == word)
            })?;
            let kind = GroupVersionKind::gvk(&group, &version, &resource.response_kind?.kind?);
            Some(ApiResource::from_gvk_with_plural(&kind, &resource.resource?))
        });
        found.extend(named);
    }
    Ok(found)
}

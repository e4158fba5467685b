//! Reads the other objects that judging one depends on.

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use sublet_gpu::Catalogue;
use sublet_policy::Lookups;
use sublet_runtime::dynamic_api;
use sublet_workload::{ClaimedDevices, Template};

use crate::owners::Owners;

/// A member should not make us read without bound. Those beyond this count as missing.
const MAX_CLAIMS: usize = 64;

pub struct Lookup {
    client: Client,
    owners: Owners,
}

impl Lookup {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), owners: Owners::new(client) }
    }

    /// Asks the API server nothing about an object that has no owner and no claims.
    pub async fn gather(&self, namespace: &str, object: &Value, catalogue: &Catalogue) -> kube::Result<Lookups> {
        let mut lookups = Lookups { from_cluster: true, ..Lookups::default() };
        if sublet_policy::needs_owners(object, catalogue) {
            lookups.owners = self.owners.chain(namespace, object).await?;
        }
        let claims: Vec<_> = Template::all_in(object).iter().flat_map(Template::claims).take(MAX_CLAIMS).collect();
        // Read anew each time: a claim can be replaced by a larger one of the same name.
        for claim in claims.into_iter().filter(|claim| sublet_api::is_subdomain(claim.name)) {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", claim.kind));
            if let Some(found) = dynamic_api(&self.client, &resource, namespace).get_opt(claim.name).await? {
                lookups
                    .claims
                    .insert((claim.kind.into(), claim.name.into()), ClaimedDevices::of(&found.data, catalogue));
            }
        }
        Ok(lookups)
    }
}

//! Lets a tenant's members read its namespaces in a member cluster, with no account there. Each namespace on the hub
//! has a Secret with a short-lived viewer's token for each cluster, which `why`, `logs` and `usage` use.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;
use sublet_api::fleet::{self, Offer};
use sublet_api::{Holder, Kind};
use sublet_runtime::{RawApi, explain, within};
use tokio::time::Instant;

use crate::dispatch::ORIGINAL;
use crate::link::Link;
use crate::tenants::Tenants;
use crate::{Fleet, MANAGER, credential};

/// How long someone who leaves a group can go on reading.
const LIFE: SignedDuration = SignedDuration::from_hours(1);
const RENEWAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);
/// So that a thousand of them do not hold up a change to a Tenant.
const MAX_PER_ROUND: usize = 16;

/// An annotation on a reader: a digest of who may have its tokens.
const READERS: &str = "fleet.sublet.dev/readers";

/// For each namespace: what its last turn was for, and when the next is due.
#[derive(Default)]
pub(crate) struct ViewerTokens(BTreeMap<String, (Turn, Instant)>);

#[derive(Clone, PartialEq)]
struct Turn {
    readers: String,
    /// The member holds the namespace for the same tenant. Otherwise the earlier passes are only ended.
    is_owners: bool,
}

impl ViewerTokens {
    pub(crate) async fn renew(&mut self, fleet: &Fleet, link: &Link, offer: &Offer) {
        let (tenants, mut turns) = (Tenants(fleet.all_tenants()), BTreeMap::new());
        let in_force = offer.tenants.iter().filter(|(_, there)| !there.stamp.is_empty());
        let holders: BTreeMap<_, _> =
            in_force.flat_map(|(name, it)| it.namespaces.iter().map(move |ns| (ns, name))).collect();
        for name in tenants.0.keys() {
            let Some(spec) = tenants.spec(name).filter(|spec| spec.cluster(&link.cluster).is_some()) else { continue };
            let family = tenants.lineage(name).into_iter().filter_map(|name| tenants.spec(name));
            let readers = Holder::team(
                family.flat_map(|it| &it.members).filter(|it| !spec.derived.withheld_members.contains(it)),
            );
            // The member's word is no reason to write into any other namespace.
            for namespace in spec.namespaces.iter().flatten() {
                if let Some(holder) = holders.get(namespace) {
                    turns.insert(namespace.clone(), Turn { readers: readers.clone(), is_owners: *holder == name });
                }
            }
        }
        self.0.retain(|namespace, _| turns.contains_key(namespace));
        turns.retain(|namespace, turn| {
            self.0.get(namespace).is_none_or(|(last, due)| last != turn || *due <= Instant::now())
        });
        if turns.len() > MAX_PER_ROUND {
            fleet.watches.wake();
        }
        for (namespace, turn) in turns.into_iter().take(MAX_PER_ROUND) {
            let issued = issue(fleet, link, &namespace, &turn).await;
            if let Err(error) = &issued {
                tracing::warn!(cluster = link.cluster, namespace, error = explain(error), "cannot issue a pass");
            }
            self.0.insert(namespace, (turn, Instant::now() + if issued.is_ok() { RENEWAL } else { RETRY }));
        }
    }
}

async fn issue(fleet: &Fleet, link: &Link, namespace: &str, turn: &Turn) -> kube::Result<()> {
    let reader = fleet::reader(&link.share_name);
    let accounts = RawApi::new(&link.client, Kind::SERVICE_ACCOUNT, namespace);
    // Its tokens end with it, so whoever has left the tenant can no longer read.
    if accounts.get_opt(&reader).await?.is_some_and(|it| it["metadata"]["annotations"][READERS] != *turn.readers) {
        accounts.delete(&reader, &DeleteParams::default()).await?;
    }
    if !turn.is_owners {
        return Ok(());
    }
    let metadata = json!({"name": reader, "labels": {ORIGINAL: ""}, "annotations": {READERS: turn.readers}});
    accounts
        .apply(MANAGER, &reader, &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
        .await?;
    let (token, _) = credential::token(&link.client, namespace, &reader, LIFE).await?;
    let pass = ByteString(json!(link.connection.with_token(token)).to_string().into());
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": fleet::VIEWER_TOKENS}, "data": {&link.cluster: pass}});
    // Each cluster's key has an owner of its own.
    let params = PatchParams::apply(&format!("{MANAGER}-{}", link.cluster)).force();
    let api = Api::<Secret>::namespaced(fleet.hub.clone(), namespace);
    within(RETRY * 2, api.patch(fleet::VIEWER_TOKENS, &params, &Patch::Apply(secret))).await.map(drop)
}

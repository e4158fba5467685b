//! The one use of a member's own kubeconfig. Running it again changes the share, and ends all earlier tokens.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::names::annotation::HUB;
use sublet_api::{GpuPool, Kind, MemberCluster, Tenant, fleet, names};
use sublet_client::{Access, Connection};
use sublet_runtime::{RawApi, Target, dynamic_api, eventually, explain, explained, refusal_code, store};
use sublet_workload::text;

use crate::{Credential, Share};
use crate::{MANAGER, share};

/// An annotation on a MemberCluster: the UID of the member's `kube-system`.
const IDENTITY: &str = "fleet.sublet.dev/cluster-id";
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Joining {
    pub name: String,
    pub member: Target,
    /// Where the hub reaches it, if not at the kubeconfig's address.
    pub server: Option<String>,
    pub share: Share,
    pub labels: BTreeMap<String, String>,
    pub virtual_node: bool,
    pub dedicated_to: Option<String>,
    /// The member's owner gives this hub what an earlier one has left under the same share.
    pub take_over: bool,
}

/// A namespace that an earlier hub has left in the member.
pub struct Leftover {
    pub namespace: String,
    pub tenant: String,
    /// Such as `Jobs: 2`, for each kind that it has any of.
    pub contents: Vec<String>,
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "namespace {} of tenant {}", self.namespace, self.tenant)?;
        if self.contents.is_empty() { Ok(()) } else { write!(f, " ({})", self.contents.join(", ")) }
    }
}

/// Returns what it has found of an earlier hub.
pub async fn join(hub: &Client, joining: &Joining) -> Result<Vec<Leftover>> {
    let client = joining.member.connect().await.context("--member-kubeconfig")?;
    let place = Access::to(&joining.member.anonymous().await?).context("--member-kubeconfig")?;
    let own_way = Connection::new(&place).context("--member-kubeconfig")?;
    let (hub_id, member_id) = (identity(hub).await.context("the hub")?, identity(&client).await.context("the member")?);
    ensure!(hub_id != member_id, "--member-kubeconfig leads to the hub itself; give that of another cluster");
    let (mut cluster, joined_as) =
        (wanted_cluster(hub, joining, &member_id).await?, format!("{hub_id}/{}", joining.name));
    let tenants = check_member(&client, joining).await?;
    let leftovers = leftovers(&client, &tenants, &joining.share.name, &hub_id).await.map_err(unreadable)?;
    check_share(&tenants, joining, &joined_as, &leftovers)?;
    if let Some(owner) = &joining.dedicated_to {
        let was_dedicated = cluster.spec.dedicated_to.replace(owner.clone()).is_some() || joining.take_over;
        check_it_holds_no_other(&client, &tenants, (&joining.share.name, owner), was_dedicated).await?;
    }

    let (member, name) = (client, &joining.share.name);
    let on_member = |error| anyhow!("the member refuses: {}", explain(&error));
    for Leftover { namespace, .. } in &leftovers {
        // The member's operator gives a namespace only to the hub that it names.
        let hub = if joining.take_over { &hub_id } else { "earlier" };
        let namespaces = RawApi::new(&member, Kind::NAMESPACE, "");
        let found = namespaces.get_opt(namespace).await.map_err(on_member)?;
        let is_named = found.is_some_and(|it| it["metadata"]["annotations"][HUB].is_string());
        if joining.take_over || !is_named {
            namespaces.patch(namespace, &json!({"metadata": {"annotations": {HUB: hub}}})).await.map_err(on_member)?;
        }
    }
    let tenant =
        RawApi::new(&member, Kind::TENANT, "").apply(MANAGER, name, &json!(joining.share.tenant(&joined_as))).await;
    let tenant: Tenant = serde_json::from_value(tenant.map_err(on_member)?)?;
    let is_dedicated = cluster.spec.dedicated_to.is_some();
    let admins = (!is_dedicated).then(|| (RawApi::new(&member, Kind::CLUSTER_ROLE_BINDING, ""), share::admins(name)));
    let account = (RawApi::new(&member, Kind::SERVICE_ACCOUNT, fleet::NAMESPACE), name.clone());
    for (api, name) in admins.into_iter().chain([account]) {
        if api.get_opt(&name).await.map_err(on_member)?.is_some() {
            api.delete(&name, &DeleteParams::default()).await.map_err(on_member)?;
        }
    }
    for (kind, namespace, object) in share::rights(&tenant, is_dedicated) {
        let api = RawApi::new(&member, kind, namespace);
        api.apply(MANAGER, text(&object["metadata"]["name"]), &object).await.map_err(on_member)?;
    }
    let mut credential = Credential::issue(&member, &place, name).await.map_err(on_member)?;
    own_way.renew(&credential.access);
    eventually(TIMEOUT, async || {
        let share = Api::<Tenant>::all(own_way.client.clone()).get(name).await.map_err(explained)?;
        share.status.and_then(|status| status.offer).map(drop).context("its queue has made no offer")
    })
    .await
    .with_context(|| {
        format!("the member has not put the Tenant {name} in force; see sublet status there, and join again")
    })?;

    credential.access.server = joining.server.clone().unwrap_or(place.server);
    let on_hub = |error| anyhow!("the hub refuses: {}", explain(&error));
    let api = Api::<MemberCluster>::all(hub.clone());
    cluster = match cluster.metadata.resource_version.take() {
        None => store(&api, &cluster).await,
        Some(_) => {
            let patch = json!({"metadata": {"labels": cluster.labels(), "annotations": cluster.annotations()}, "spec": cluster.spec});
            api.patch(&joining.name, &Default::default(), &kube::api::Patch::Merge(patch)).await
        }
    }
    .map_err(on_hub)?;
    credential.store(hub, &cluster).await.map_err(on_hub)?;
    Ok(leftovers)
}

async fn leftovers(member: &Client, tenants: &[Tenant], share: &str, hub: &str) -> kube::Result<Vec<Leftover>> {
    let present = tenants.iter().find(|tenant| tenant.name_any() == share).and_then(fleet::hub_of);
    let in_share = ListParams::default().labels(&format!("{}={share}", names::label::SHARE));
    let mut found = Vec::new();
    for namespace in Api::<Namespace>::all(member.clone()).list_metadata(&in_share).await? {
        if namespace.annotations().get(HUB).map(String::as_str).or(present) == Some(hub) {
            continue;
        }
        let (name, mut contents) = (namespace.name_any(), Vec::new());
        for kind in [Kind::JOB, Kind::DEPLOYMENT, Kind::POD, Kind::SECRET, Kind::VOLUME_CLAIM] {
            let count =
                dynamic_api(member, &kind.resource(), &name).list_metadata(&ListParams::default()).await?.items.len();
            if count > 0 {
                contents.push(format!("{}s: {count}", kind.name));
            }
        }
        let tenant = namespace.labels().get(names::label::TENANT).cloned().unwrap_or_default();
        found.push(Leftover { namespace: name, tenant, contents });
    }
    Ok(found)
}

fn check_share(tenants: &[Tenant], joining: &Joining, joined_as: &str, leftovers: &[Leftover]) -> Result<()> {
    let share = &joining.share.name;
    for tenant in tenants {
        let (name, joined) = (tenant.name_any(), tenant.annotations().get(fleet::JOINED_AS));
        match joined {
            Some(its) if its == joined_as && name != *share => {
                bail!("it has joined with the share {name}; add --share {name}")
            }
            Some(its) if name == *share && its != joined_as && !joining.take_over => {
                let held: Vec<_> = leftovers.iter().map(ToString::to_string).collect();
                bail!(
                    "the member has a Tenant {share} already, which is another hub's share with {}; choose another name with \
                     --share, or give all that to this hub with --take-over",
                    if held.is_empty() { "nothing in it".into() } else { held.join(", ") }
                )
            }
            None if name == *share => {
                bail!("the member has a Tenant {share} already; choose another name with --share")
            }
            _ => {}
        }
    }
    Ok(())
}

pub(crate) async fn identity(client: &Client) -> Result<String> {
    let system = Api::<Namespace>::all(client.clone()).get("kube-system").await;
    Ok(system
        .map_err(|error| anyhow!("{}; joining takes an admin's rights", explain(&error)))?
        .uid()
        .unwrap_or_default())
}

/// What it has already stays, since work is kept in or out by that.
async fn wanted_cluster(hub: &Client, joining: &Joining, member_id: &str) -> Result<MemberCluster> {
    let Joining { name, dedicated_to, .. } = joining;
    let all = match Api::<MemberCluster>::all(hub.clone()).list(&ListParams::default()).await {
        Err(error) if refusal_code(&error) == Some(404) => {
            bail!("Sublet is not installed on the hub; run sublet install")
        }
        all => all.map_err(|error| anyhow!("cannot list the hub's members: {}", explain(&error)))?,
    };
    let is_the_same = |cluster: &MemberCluster| cluster.annotations().get(IDENTITY).map(|id| id == member_id);
    if let Some(other) = all.iter().find(|other| other.name_any() != *name && is_the_same(other) == Some(true)) {
        bail!("this cluster has joined already, as {}", other.name_any());
    }
    let before = all.into_iter().find(|cluster| cluster.name_any() == *name);
    let mut cluster = before.unwrap_or_else(|| MemberCluster::new(name, Default::default()));
    ensure!(
        is_the_same(&cluster) != Some(false),
        "another cluster has joined as {name}; run sublet fleet leave {name} first"
    );
    if let Some(tenant) = cluster.spec.dedicated_to.as_ref().filter(|tenant| Some(*tenant) != dedicated_to.as_ref()) {
        bail!("{name} is dedicated to {tenant}; add --dedicated-to {tenant}, or run sublet fleet leave {name} first");
    }
    cluster.labels_mut().extend(joining.labels.clone());
    cluster.annotations_mut().insert(IDENTITY.into(), member_id.into());
    // Its Node outlasts a lost MemberCluster, and would be deleted with all its pods.
    let node = RawApi::new(hub, Kind::NODE, "").get_opt(&fleet::virtual_node(name)).await.map_err(explained)?;
    let had_a_node = cluster.metadata.uid.is_none() && node.is_some_and(|node| crate::node::stands_for(&node, name));
    cluster.spec.virtual_node |= joining.virtual_node || had_a_node;
    Ok(cluster)
}

fn unreadable(error: kube::Error) -> anyhow::Error {
    anyhow!("cannot read the member: {}", explain(&error))
}

/// Returns its Tenants.
async fn check_member(member: &Client, joining: &Joining) -> Result<Vec<Tenant>> {
    let guard =
        RawApi::new(member, Kind::ADMISSION_POLICY_BINDING, "").get_opt("sublet-hubs").await.map_err(unreadable)?;
    ensure!(guard.is_some(), "Sublet is not installed on the member; run sublet install there first");
    let all = ListParams::default();
    let pools = Api::<GpuPool>::all(member.clone()).list(&all).await.map_err(unreadable)?;
    let known: Vec<_> =
        [names::DEFAULT_POOL.into()].into_iter().chain(pools.iter().map(ResourceExt::name_any)).collect();
    for (pool, _) in &joining.share.pools {
        ensure!(known.contains(pool), "the member has no pool {pool}; it has {}", known.join(", "));
    }
    Ok(Api::<Tenant>::all(member.clone()).list(&all).await.map_err(unreadable)?.items)
}

/// The owner's members become admins, and could read whatever another tenant has there, or has left there.
async fn check_it_holds_no_other(
    member: &Client,
    tenants: &[Tenant],
    (share, owner): (&str, &str),
    was_dedicated: bool,
) -> Result<()> {
    let is_owners = |name: &str| {
        let spec_of = |name: &str| tenants.iter().find(|tenant| tenant.name_any() == name).map(|tenant| &tenant.spec);
        was_dedicated || name == owner || sublet_api::lineage(name, spec_of).contains(&owner)
    };
    for tenant in tenants.iter().filter(|tenant| tenant.name_any() != share) {
        let name = tenant.name_any();
        let may_stay = tenant.spec.share.as_deref() == Some(share) && is_owners(&name);
        ensure!(may_stay, "the member has the Tenant {name}, so it cannot be given to {owner} alone");
    }
    let labelled = ListParams::default().labels(names::label::TENANT);
    for namespace in Api::<Namespace>::all(member.clone()).list(&labelled).await.map_err(unreadable)? {
        let (name, holder) = (namespace.name_any(), &namespace.labels()[names::label::TENANT]);
        ensure!(is_owners(holder), "tenant {holder} has left the namespace {name} there; delete it, and join again");
    }
    Ok(())
}

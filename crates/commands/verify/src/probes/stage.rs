//! The two throwaway tenants, from their making to their removal.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Namespace, Node, ServiceAccount};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use sublet_api::names::label;
use sublet_api::{Tenant, TenantStatus};
use sublet_runtime::{Leaders, Target, eventually, explain, explained};

use super::member::{Member, PRETEND_TYPES, SIMULATED};

const PREFIX: &str = "sublet-verify-";
/// On the Tenants and their namespaces.
pub(super) const MARK: &str = "sublet.dev/verify";
/// No run takes this long, so what is older was left by one that was killed.
const STALE: SignedDuration = SignedDuration::from_hours(1);
const TIMEOUT: Duration = Duration::from_secs(90);

pub(super) struct Stage {
    pub(super) admin: Client,
    /// Its tenant has no limits.
    pub(super) free: Member,
    /// Its tenant has one CPU, no GPU and one storage class.
    pub(super) limited: Member,
    pub(super) has_real_node: bool,
}

impl Stage {
    /// Makes nothing yet.
    pub(super) async fn name(target: &Target, admin: Client, image: &str) -> Result<Self> {
        let is_led = Leaders::read(&admin)
            .await
            .map(|leaders| leaders.are_running)
            .map_err(|error| anyhow!("verify needs an admin's rights: {}", explain(&error)))?;
        ensure!(is_led, "Sublet does not run in this cluster; sublet doctor says what is missing");
        let real =
            ListParams::default().labels(&format!("!{SIMULATED},type notin ({})", PRETEND_TYPES.join(","))).limit(1);
        let has_real_node = !Api::<Node>::all(admin.clone()).list_metadata(&real).await?.items.is_empty();
        let run = RandomState::new().hash_one(()) as u32;
        let member = async |letter| Member::connect(target, format!("{PREFIX}{run:08x}-{letter}"), image).await;
        Ok(Self { free: member("a").await?, limited: member("b").await?, admin, has_real_node })
    }

    pub(super) async fn create(&self) -> Result<()> {
        let limits = json!({"gpus": {"limit": 0}, "quota": {"cpu": 1}, "storage": {"classes": {"sublet-verify": {}}}});
        self.add(&self.free.name, json!({})).await?;
        self.add(&self.limited.name, limits).await
    }

    async fn add(&self, name: &str, mut spec: Value) -> Result<()> {
        // Made here, so that it has the mark before anything is in it.
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: Some([(MARK.into(), "true".into())].into()),
            ..Default::default()
        };
        let refused = |error| anyhow!("cannot make the throwaway tenant {name}: {}", explain(&error));
        let namespace = Namespace { metadata: metadata.clone(), ..Default::default() };
        Api::all(self.admin.clone()).create(&PostParams::default(), &namespace).await.map_err(refused)?;
        (spec["namespaces"], spec["members"]) = (json!([name]), json!([{"user": name, "role": "owner"}]));
        spec["classes"] = json!(["training"]);
        let (tenants, tenant) =
            (Api::all(self.admin.clone()), Tenant { metadata, spec: serde_json::from_value(spec)?, status: None });
        tenants.create(&PostParams::default(), &tenant).await.map_err(refused)?;
        Ok(())
    }

    pub(super) async fn ready(&self) -> Result<()> {
        for name in [&self.free.name, &self.limited.name] {
            let is_ready = async || {
                let status = Api::<Tenant>::all(self.admin.clone()).get(name).await?.status.unwrap_or_default();
                let ready = status.condition(TenantStatus::READY).context("the operator has not acted on it")?;
                ensure!(ready.status == "True", "{}", ready.message);
                let account = Api::<ServiceAccount>::namespaced(self.admin.clone(), name).get("default").await;
                account.map(drop).map_err(explained)
            };
            eventually(TIMEOUT, is_ready)
                .await
                .with_context(|| format!("the throwaway tenant {name} did not become ready"))?;
        }
        Ok(())
    }

    /// Returns when they have gone, with all that ran in them.
    pub(super) async fn clear(&self) -> Result<()> {
        let is_ours = |metadata: &ObjectMeta| {
            let name = metadata.name.as_deref().unwrap_or_default();
            let is_stale = metadata.creation_timestamp.as_ref().is_some_and(|made| made.0 + STALE < Timestamp::now());
            // A member cannot set our labels, and this one says that the namespace is no other tenant's.
            let is_its_own = metadata
                .labels
                .as_ref()
                .and_then(|labels| labels.get(label::TENANT))
                .is_none_or(|tenant| tenant == name);
            name == self.free.name || name == self.limited.name || name.starts_with(PREFIX) && is_stale && is_its_own
        };
        // The Tenants first, or the operator would make their namespaces again.
        eventually(TIMEOUT, async || self.delete_marked::<Tenant>(is_ours).await).await?;
        eventually(TIMEOUT, async || self.delete_marked::<Namespace>(is_ours).await).await
    }

    async fn delete_marked<K>(&self, is_ours: impl Fn(&ObjectMeta) -> bool) -> Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        let api = Api::<K>::all(self.admin.clone());
        let mut left = api.list_metadata(&ListParams::default().labels(MARK)).await?.items;
        left.retain(|object| is_ours(&object.metadata));
        for object in left.iter().filter(|object| object.metadata.deletion_timestamp.is_none()) {
            api.delete_opt(&object.name_any(), &DeleteParams::default()).await?;
        }
        // An earlier run's may be stuck, and is not waited for.
        left.retain(|object| [&self.free.name, &self.limited.name].contains(&&object.name_any()));
        left.first().map_or(Ok(()), |object| Err(anyhow!("{} {} is still there", K::kind(&()), object.name_any())))
    }
}

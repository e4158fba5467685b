//! What one credential may read, by the API server's own reviews.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::{Client, Resource};
use sublet_api::{MemberCluster, Tenant};
use sublet_runtime::{NamedRights, may_list};

const CONCURRENCY: usize = 16;

#[derive(Clone)]
pub(crate) enum Reach {
    All,
    Only(BTreeSet<String>),
}

impl Reach {
    pub(crate) fn has(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }

    async fn of<K: Resource<DynamicType = ()>>(client: &Client, otherwise: BTreeSet<String>) -> kube::Result<Self> {
        Ok(if may_list::<K>(client, "").await? { Self::All } else { Self::Only(otherwise) })
    }

    async fn widen<K: Resource<DynamicType = ()>>(
        &mut self,
        client: &Client,
        namespaces: &[String],
    ) -> kube::Result<()> {
        let Self::Only(allowed) = self else { return Ok(()) };
        let ask = |namespace: String| async move {
            may_list::<K>(client, &namespace).await.map(|may| may.then_some(namespace))
        };
        let answers: Vec<_> =
            stream::iter(namespaces.to_vec()).map(ask).buffer_unordered(CONCURRENCY).try_collect().await?;
        allowed.extend(answers.into_iter().flatten());
        Ok(())
    }
}

pub(crate) struct Rights {
    pub(crate) tenants: Reach,
    pub(crate) nodes: Reach,
    pub(crate) sees_members: bool,
    /// These two are by namespace.
    pub(crate) pods: Reach,
    pub(crate) events: Reach,
}

impl Rights {
    pub(crate) async fn of(client: &Client) -> kube::Result<Self> {
        let named = NamedRights::of(client).await?;
        let (sees_members, tenants, nodes, pods, events) = tokio::try_join!(
            may_list::<MemberCluster>(client, ""),
            Reach::of::<Tenant>(client, named.tenants),
            Reach::of::<Node>(client, named.nodes),
            Reach::of::<Pod>(client, BTreeSet::new()),
            Reach::of::<Event>(client, BTreeSet::new()),
        )?;
        Ok(Self { tenants, nodes, sees_members, pods, events })
    }

    /// With what it may read in each of these.
    pub(crate) async fn with_namespaces(mut self, client: &Client, namespaces: Vec<String>) -> kube::Result<Self> {
        tokio::try_join!(self.pods.widen::<Pod>(client, &namespaces), self.events.widen::<Event>(client, &namespaces))?;
        Ok(self)
    }
}

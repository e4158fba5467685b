use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::Client;
use kube::runtime::watcher::Config;
use serde_json::Value;
use sublet_api::{Settings, names};
use sublet_gpu::{Catalogue, NodeHardware};

use crate::{Cache, Raw, Watches};

/// A cache of the nodes. Their inventories depend on the catalogue in `Settings`, so a new catalogue
/// means a new list.
pub struct Nodes<T> {
    client: Client,
    watches: Watches,
    convert: fn(&Value, &Catalogue) -> Option<T>,
    catalogue: Catalogue,
    cache: Cache<T>,
}

impl Nodes<Arc<NodeHardware>> {
    pub fn with_gpus(client: &Client, watches: &Watches) -> Self {
        Self::new(client, watches, |node, catalogue| {
            Some(NodeHardware::from_object(node, catalogue)).filter(|node| !node.inventory.is_empty()).map(Arc::new)
        })
    }
}

impl<T: PartialEq + Send + Sync + 'static> Nodes<T> {
    pub fn new(client: &Client, watches: &Watches, convert: fn(&Value, &Catalogue) -> Option<T>) -> Self {
        Self::open(client.clone(), watches.clone(), convert, Catalogue::default())
    }

    /// Waits until the cache is complete, by the current catalogue.
    pub async fn follow(&mut self, settings: &Cache<Settings>) {
        settings.synced().await;
        let catalogue = settings.get(names::SETTINGS).map(|settings| settings.spec.catalogue).unwrap_or_default();
        if catalogue != self.catalogue {
            *self = Self::open(self.client.clone(), self.watches.clone(), self.convert, catalogue);
        }
        self.cache.synced().await;
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    fn open(
        client: Client,
        watches: Watches,
        convert: fn(&Value, &Catalogue) -> Option<T>,
        catalogue: Catalogue,
    ) -> Self {
        let by = catalogue.clone();
        let cache =
            watches.cache(Raw::api::<Node>(&client), Config::default(), move |node| convert(&Raw::json(node), &by));
        Self { client, watches, convert, catalogue, cache }
    }
}

impl<T> Deref for Nodes<T> {
    type Target = Cache<T>;

    fn deref(&self) -> &Cache<T> {
        &self.cache
    }
}

//! Reads a stored release. 0.1.0 could release pods to an elastic pool as a whole. Such a release is given up, and the
//! pods that are still gated ask for nodes.

use std::collections::BTreeMap;

use serde::Deserialize;
use sublet_cluster::Backfill;
use sublet_cluster::{Pin, Time};

use super::Release;

#[derive(Deserialize)]
pub(super) struct StoredRelease {
    at: Time,
    pods: BTreeMap<String, Option<StoredPin>>,
    #[serde(default)]
    ties: Vec<Option<u32>>,
    #[serde(default)]
    replacement: bool,
    #[serde(default)]
    backfill: Option<Backfill>,
    #[serde(default)]
    abandoned: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredPin {
    ToNodes(Pin),
    ToAPool {
        #[serde(rename = "pool")]
        _name: String,
    },
}

impl From<StoredRelease> for Release {
    fn from(StoredRelease { at, pods: stored, ties, replacement, backfill, mut abandoned }: StoredRelease) -> Self {
        let mut pods = BTreeMap::new();
        for (uid, pin) in stored {
            abandoned |= matches!(pin, Some(StoredPin::ToAPool { .. }));
            pods.insert(uid, if let Some(StoredPin::ToNodes(pin)) = pin { Some(pin) } else { None });
        }
        Self { at, pods, ties, replacement, backfill, abandoned }
    }
}

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names::annotation;
use crate::{JobProgress, is_default};

/// The hub's record of where a piece of work is. It is written on the work before anything of it can run there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The work's own, since a saved file carries the annotation to a new object.
    pub uid: String,
    /// One, but for a Deployment that is spread.
    pub clusters: Vec<String>,
    /// For a Job: the UID of the one copy that may run.
    #[serde(skip_serializing_if = "is_default")]
    pub copy: String,
    pub since: Timestamp,
    /// A pod of it has had a node there.
    #[serde(skip_serializing_if = "is_default")]
    pub started: bool,
    /// The identity of the hub that wrote this. A saved record from another hub is of restored work.
    #[serde(skip_serializing_if = "is_default")]
    pub hub: String,
    /// For restored work: the UID that its copies are labelled with. A new label would replace their pods.
    #[serde(skip_serializing_if = "is_default")]
    pub original: String,
    /// It comes from a backup, which may be out of date, and not all members have been seen since.
    #[serde(skip_serializing_if = "is_default")]
    pub restored: bool,
    /// Those of its clusters that an admin has taken out of the fleet. One that is merely missing is not among them.
    #[serde(skip_serializing_if = "is_default")]
    pub left: BTreeMap<String, Departure>,
    /// For a Job, since a backup has no status.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: JobProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// The work there has ended.
    Cleared,
    /// The member could not be reached, so the work may still run.
    Abandoned,
}

impl Placement {
    pub fn of(object: &Value) -> Option<Self> {
        Self::saved(object).filter(|this| object["metadata"]["uid"] == *this.uid)
    }

    /// Whichever object it was written for.
    pub fn saved(object: &Value) -> Option<Self> {
        serde_json::from_str(object["metadata"]["annotations"][annotation::PLACEMENT].as_str()?).ok()
    }

    /// The UID that the work's copies are labelled with.
    pub fn identity(&self) -> &str {
        if self.original.is_empty() { &self.uid } else { &self.original }
    }

    pub fn has(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|name| name == cluster)
    }
}

//! Pauses that grow each time that evictions come to nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sublet_cluster::Time;

const LONGEST_SECONDS: u32 = 7200;
/// This long after its end, a pause is forgotten, and the next is short again.
const MEMORY_SECONDS: u32 = 3600;
const MAX_PAUSES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pause {
    /// This is the time of the last eviction.
    pub(crate) at: Time,
    pub(crate) count: u32,
    pub(crate) until: Time,
    /// This stands for the circumstances. The pause ends when those change.
    #[serde(default)]
    pub(crate) circumstances: u64,
}

impl Pause {
    /// Counts one more. `schedule` has the seconds of each pause in turn, and all after those are the longest.
    pub(crate) fn count_one(&mut self, now: Time, schedule: &[u32]) {
        let seconds = schedule.get(self.count as usize).copied().unwrap_or(LONGEST_SECONDS);
        self.count = self.count.saturating_add(1);
        self.until = now.after(seconds);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pauses(BTreeMap<String, Pause>);

impl Pauses {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn remembered_at(&self, now: Time) -> Self {
        let remembered = self.0.iter().filter(|(_, pause)| now < pause.until.max(pause.at).after(MEMORY_SECONDS));
        Self(remembered.map(|(key, pause)| (key.clone(), pause.clone())).collect())
    }

    /// The namespaces in which some work pauses now. Each key begins with its namespace.
    pub(crate) fn namespaces_at(&self, now: Time) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(_, pause)| now < pause.until).filter_map(|(key, _)| key.split('/').next())
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Pause> {
        self.0.get(key)
    }

    pub(crate) fn entry(&mut self, key: String) -> &mut Pause {
        if self.0.len() >= MAX_PAUSES
            && !self.0.contains_key(&key)
            && let Some((oldest, _)) = self.0.iter().min_by_key(|(_, pause)| pause.until.max(pause.at))
        {
            self.0.remove(&oldest.clone());
        }
        self.0.entry(key).or_default()
    }
}

//! How evictions are stored. Lone pods that go for one reason share a record, and so its message.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Eviction;
use super::budget::encoded_len;

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    first: Eviction,
    /// Each is an eviction of its own, like the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<String>,
}

impl Eviction {
    fn shares_a_record_with(&self, next: &Self) -> bool {
        (self.pods.len(), next.pods.len()) == (1, 1)
            && (self.due, self.cause, self.abandoned) == (next.due, next.cause, next.abandoned)
            && (&self.message, &self.nominee) == (&next.message, &next.nominee)
    }

    /// The bytes that it adds to a ledger whose last eviction is `last`.
    pub(crate) fn bytes_after(&self, last: Option<&Self>) -> usize {
        match last {
            Some(last) if last.shares_a_record_with(self) => encoded_len(&self.pods[0]) + 1,
            _ => encoded_len(self) + r#","others":[],"#.len(),
        }
    }
}

pub(super) fn serialize<S: Serializer>(evictions: &[Eviction], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(evictions.chunk_by(Eviction::shares_a_record_with).map(|alike| Record {
        first: alike[0].clone(),
        others: alike[1..].iter().map(|other| other.pods[0].clone()).collect(),
    }))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Eviction>, D::Error> {
    let mut evictions = Vec::new();
    for Record { first, others } in Vec::deserialize(deserializer)? {
        evictions.push(first.clone());
        evictions.extend(others.into_iter().map(|pod| Eviction { pods: vec![pod], ..first.clone() }));
    }
    Ok(evictions)
}

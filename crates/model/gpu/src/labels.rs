use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// A node's labels, in the order of their keys. There are thousands of nodes with dozens each, so all lie in one text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels {
    text: Box<str>,
    entries: Box<[[Range<u32>; 2]]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.entries.binary_search_by(|[other, _]| self.part(other).cmp(key)).ok()?;
        Some(self.part(&self.entries[found][1]))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|[key, value]| (self.part(key), self.part(value)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    fn part(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }
}

/// Of two values for one key, the later holds.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let sorted: BTreeMap<_, _> = pairs.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect();
        let mut text = String::with_capacity(sorted.iter().map(|(key, value)| key.len() + value.len()).sum());
        let mut append = |part: &str| {
            let start = text.len() as u32;
            text.push_str(part);
            start..text.len() as u32
        };
        let entries = sorted.into_iter().map(|(key, value)| [append(key), append(value)]).collect();
        Self { entries, text: text.into() }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn they_read_like_a_map(pairs in prop::collection::vec(("[aä]{0,3}", "[bö]{0,2}"), 0..12), key in "[aä]{0,3}") {
            let (labels, map): (Labels, BTreeMap<_, _>) = (pairs.iter().cloned().collect(), pairs.into_iter().collect());
            prop_assert_eq!(labels.get(&key), map.get(&key).map(String::as_str));
            prop_assert!(labels.iter().eq(map.iter().map(|(key, value)| (key.as_str(), value.as_str()))));
        }
    }
}

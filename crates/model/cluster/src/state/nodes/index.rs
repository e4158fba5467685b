use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::objects::Node;

/// Finds a node of the snapshot by a text that it has, without a copy of that text.
#[derive(Clone)]
pub(super) struct NodeIndex {
    text_of: fn(&Node) -> Option<&str>,
    hasher: DefaultHashBuilder,
    /// Each entry has the position of the first node with its text, and whether that is the only one.
    table: HashTable<(usize, bool)>,
}

impl NodeIndex {
    pub(super) fn new(nodes: &[Arc<Node>], text_of: fn(&Node) -> Option<&str>) -> Self {
        let (hasher, mut table) = (DefaultHashBuilder::default(), HashTable::with_capacity(nodes.len()));
        for (position, node) in nodes.iter().enumerate() {
            let Some(text) = text_of(node) else { continue };
            let is_same = |&(other, _): &(usize, bool)| text_of(&nodes[other]) == Some(text);
            let rehash = |&(other, _): &(usize, bool)| hasher.hash_one(text_of(&nodes[other]).unwrap_or_default());
            let entry = table.entry(hasher.hash_one(text), is_same, rehash);
            entry.and_modify(|(_, is_alone)| *is_alone = false).or_insert((position, true));
        }
        Self { text_of, hasher, table }
    }

    pub(super) fn find(&self, nodes: &[Arc<Node>], text: &str) -> Option<(usize, bool)> {
        self.table.find(self.hasher.hash_one(text), |&(other, _)| (self.text_of)(&nodes[other]) == Some(text)).copied()
    }
}

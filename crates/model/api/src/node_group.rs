use std::borrow::Cow;

use sublet_gpu::Inventory;

/// The nodes of one pool that have the same devices. Admission, the queue and a member's offer all work on these
/// groups, so that their cost does not grow with the number of nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeGroup<'a> {
    pub pool: Cow<'a, str>,
    pub inventory: Cow<'a, Inventory>,
}

impl<'a> NodeGroup<'a> {
    pub fn new(pool: &'a str, inventory: &'a Inventory) -> Self {
        Self { pool: pool.into(), inventory: Cow::Borrowed(inventory) }
    }

    pub fn into_owned(self) -> NodeGroup<'static> {
        NodeGroup { pool: self.pool.into_owned().into(), inventory: Cow::Owned(self.inventory.into_owned()) }
    }
}

//! Counts of blocks and of nodes by their size in cards, and whether the blocks pack into the nodes.

use smallvec::{SmallVec, smallvec};
use sublet_gpu::blocks_of;

/// How many things there are of each size.
#[derive(Clone, Default)]
pub(super) struct Sizes(SmallVec<[u64; 17]>);

impl Sizes {
    pub(super) fn up_to(largest: u32) -> Self {
        Self(smallvec![0; largest as usize + 1])
    }

    pub(super) fn add(&mut self, size: u32) {
        self.0[size as usize] += 1;
    }

    /// One thing has changed its size.
    pub(super) fn resize(&mut self, from: u32, to: u32) {
        self.0[from as usize] -= 1;
        self.0[to as usize] += 1;
    }

    /// A guarantee that had `from` cards in blocks now has `to`.
    pub(super) fn recut(&mut self, from: u32, to: u32, largest: u32) {
        for (size, count) in blocks_of(from, largest) {
            self.0[size as usize] -= u64::from(count);
        }
        for (size, count) in blocks_of(to, largest) {
            self.0[size as usize] += u64::from(count);
        }
    }

    pub(super) fn has(&self, size: u32) -> bool {
        self.0[size as usize] > 0
    }

    /// These are blocks. Returns how many of each size find no node, if the largest go first, each to the smallest node
    /// that holds it. No packing is better where each size divides the next.
    pub(super) fn left_over(mut self, Self(mut nodes): Self) -> Self {
        for (size, blocks) in self.0.iter_mut().enumerate().skip(1).rev() {
            for cards in size..nodes.len() {
                if *blocks == 0 {
                    break;
                }
                let each = (cards / size) as u64;
                let filled = nodes[cards].min(*blocks / each);
                nodes[cards] -= filled;
                nodes[cards % size] += filled;
                *blocks -= filled * each;
                if *blocks > 0 && nodes[cards] > 0 {
                    nodes[cards] -= 1;
                    nodes[cards - *blocks as usize * size] += 1;
                    *blocks = 0;
                }
            }
        }
        self
    }

    pub(super) fn cards(&self) -> u64 {
        self.0.iter().zip(0..).map(|(count, size)| count * size).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards_left_over(blocks: &[u32], nodes: &[u32]) -> u64 {
        let [blocks, nodes] = [blocks, nodes].map(|all| {
            let mut sizes = Sizes::up_to(8);
            all.iter().for_each(|size| sizes.add(*size));
            sizes
        });
        blocks.left_over(nodes).cards()
    }

    #[test]
    fn only_blocks_that_fit_in_no_node_are_left_over() {
        assert_eq!(cards_left_over(&[4, 4, 4, 2, 1, 1], &[8, 8]), 0);
        assert_eq!(cards_left_over(&[8, 4, 2], &[7, 7]), 8);
        assert_eq!(cards_left_over(&[4, 2, 2, 2], &[7, 3]), 2);
    }
}

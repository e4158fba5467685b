//! How a guarantee is cut into blocks, each of which lies within one node.

/// The blocks of a guarantee as pairs of a size and a count, with the smallest first. As many as possible have the
/// `largest` size, and the rest are powers of two.
pub fn blocks_of(cards: u32, largest: u32) -> impl DoubleEndedIterator<Item = (u32, u32)> + Clone {
    let (whole, rest) = (cards / largest, cards % largest);
    let powers = (0..u32::BITS - rest.leading_zeros()).map(move |bit| (1 << bit, rest >> bit & 1));
    powers.chain([(largest, whole)]).filter(|(_, count)| *count > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guarantee_is_whole_nodes_and_powers_of_two() {
        assert_eq!(Vec::from_iter(blocks_of(12, 8)), [(4, 1), (8, 1)]);
        assert_eq!(Vec::from_iter(blocks_of(7, 8)), [(1, 1), (2, 1), (4, 1)]);
        assert_eq!(Vec::from_iter(blocks_of(17, 6)), [(1, 1), (4, 1), (6, 2)]);
    }
}

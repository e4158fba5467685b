//! From which pairs of cards have an NVLink to the groups that they form.

/// No machine has more, and the search tries every set of them.
const MAX_CARDS: u32 = 16;

/// The largest sets in which each card is linked to every other. `None` if a pair cannot say, or there is none.
pub(crate) fn groups(cards: u32, are_linked: impl Fn(u32, u32) -> Option<bool>) -> Option<Vec<Vec<u32>>> {
    if !(2..=MAX_CARDS).contains(&cards) {
        return None;
    }
    // For each card, a bit for itself and for each that it is linked to.
    let mut peers: Vec<u32> = (0..cards).map(|card| 1 << card).collect();
    for (a, b) in (0..cards).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let bit = u32::from(are_linked(a, b)?);
        peers[a as usize] |= bit << b;
        peers[b as usize] |= bit << a;
    }
    let members = |set: u32| (0..cards).filter(move |card| set & (1 << card) != 0);
    let is_group =
        |set: &u32| set.count_ones() > 1 && members(*set).fold(!0, |all, card| all & peers[card as usize]) == *set;
    Some((0..1 << cards).filter(is_group).map(|set| members(set).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_one_group_and_bridges_are_pairs() {
        assert_eq!(groups(4, |_, _| Some(true)), Some(vec![vec![0, 1, 2, 3]]));
        assert_eq!(groups(4, |a, b| Some(a / 2 == b / 2)), Some(vec![vec![0, 1], vec![2, 3]]));
        assert_eq!(groups(4, |_, _| Some(false)), Some(Vec::new()));
        assert_eq!([groups(1, |_, _| Some(true)), groups(2, |_, _| None)], [None, None]);
    }

    #[test]
    fn a_cube_mesh_has_two_faces_and_four_edges() {
        let found = groups(8, |a, b| Some(a / 4 == b / 4 || a % 4 == b % 4)).unwrap();
        assert_eq!(found, [&[0, 1, 2, 3][..], &[0, 4], &[1, 5], &[2, 6], &[3, 7], &[4, 5, 6, 7]]);
    }
}

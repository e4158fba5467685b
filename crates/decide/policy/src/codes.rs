//! What is known of all rules together.

use crate::rule::Rule;
use crate::{changes, rules};

fn all() -> impl Iterator<Item = &'static Rule> {
    rules::all().chain(changes::rules())
}

/// Whether an exemption that names this code does anything.
pub fn can_be_waived(code: &str) -> bool {
    all().any(|rule| rule.code == code && rule.waivable)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn codes_are_unique() {
        let mut seen = BTreeSet::new();
        assert!(super::all().all(|rule| seen.insert(rule.code)));
    }
}

//! Lists in messages.

use std::collections::BTreeSet;

/// More would push the fix out of sight.
const MOST: usize = 6;

/// `a`, `a or b`, `a, b or c`; without repeats, and `None` for nothing.
pub(crate) fn one_of<T: ToString>(choices: impl IntoIterator<Item = T>) -> Option<String> {
    let mut seen = BTreeSet::new();
    let choices = choices.into_iter().map(|choice| choice.to_string()).filter(|choice| seen.insert(choice.clone()));
    let choices: Vec<_> = choices.take(MOST).collect();
    let (last, others) = choices.split_last()?;
    Some(if others.is_empty() { last.clone() } else { format!("{} or {last}", others.join(", ")) })
}

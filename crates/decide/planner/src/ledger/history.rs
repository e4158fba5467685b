//! Recent borrowing: an average over time in which the past counts half after each half-life.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sublet_cluster::Time;

/// The unit of the fixed-point factors.
const ONE: u128 = 1 << 32;
/// Changes are recorded no more often than this, since each one is a write.
const PAUSE_SECONDS: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    at: Time,
    /// Each `POOL/TENANT` has what it borrowed from `at` on, and its average then, in thousandths of a GPU.
    borrowed: BTreeMap<String, (u64, u64)>,
}

impl History {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Between two changes the average has a closed form, so nothing has to tick.
    pub(crate) fn averages(&self, now: Time, half_life: u32) -> impl Iterator<Item = (&str, u64)> {
        let kept = remainder(now.since(self.at), u64::from(half_life) * 1000);
        self.borrowed.iter().filter(move |_| half_life > 0).map(move |(key, &(level, average))| {
            let mixed = (u128::from(average) * kept + u128::from(level) * (ONE - kept)) / ONE;
            (key.as_str(), mixed as u64)
        })
    }

    /// Returns the history with these levels from now on, or else the time when that can be recorded.
    pub(crate) fn with(&self, mut levels: BTreeMap<String, u64>, now: Time, half_life: u32) -> Result<Self, Time> {
        levels.retain(|_, level| *level > 0 && half_life > 0);
        let recorded = self.borrowed.iter().map(|(key, (level, _))| (key, level)).filter(|(_, level)| **level > 0);
        if recorded.eq(&levels) {
            return Ok(self.clone());
        }
        if (self.at..self.at.after(PAUSE_SECONDS)).contains(&now) {
            return Err(self.at.after(PAUSE_SECONDS));
        }
        let mut borrowed: BTreeMap<_, _> = levels.into_iter().map(|(key, level)| (key, (level, 0))).collect();
        for (key, average) in self.averages(now, half_life).filter(|(_, average)| *average > 0) {
            borrowed.entry(key.into()).or_default().1 = average;
        }
        Ok(Self { at: now, borrowed })
    }
}

/// 2 to the power of `-elapsed / half_life`, in units of `ONE`.
fn remainder(elapsed: u64, half_life: u64) -> u128 {
    let Some(halvings @ ..32) = elapsed.checked_div(half_life) else { return 0 };
    let (mut kept, mut root, mut rest) = (ONE >> halvings, ONE / 2, elapsed % half_life);
    // Each binary digit of the fraction stands for one more square root of a half.
    for _ in 0..24 {
        (root, rest) = ((root * ONE).isqrt(), rest * 2);
        if rest >= half_life {
            (kept, rest) = (kept * root / ONE, rest - half_life);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn average(history: &History, seconds: u32) -> u64 {
        history.averages(Time(0).after(seconds), 100).map(|(_, average)| average).sum()
    }

    #[test]
    fn borrowing_builds_up_and_fades_by_the_half_life() {
        let levels = BTreeMap::from([("default/a".to_owned(), 8000)]);
        let borrowing = History::default().with(levels, Time(0).after(100), 100).unwrap();
        assert_eq!([100, 150, 200, 300].map(|seconds| average(&borrowing, seconds)), [0, 2343, 4000, 6000]);
        assert_eq!(borrowing.with(BTreeMap::new(), Time(0).after(101), 100), Err(Time(0).after(105)));
        let stopped = borrowing.with(BTreeMap::new(), Time(0).after(300), 100).unwrap();
        assert_eq!([400, 500, 9000].map(|seconds| average(&stopped, seconds)), [3000, 1500, 0]);
    }
}

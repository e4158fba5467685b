//! Takes one step at a time for each key: after a change to its objects, or when its last step asked for it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use crate::client::is_refusal;

/// The watches get this long to show a step's own writes.
const WATCH_LAG: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff { first: Duration::from_millis(25), max: Duration::from_secs(5) };
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// A pause that doubles with each failure.
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn pause(&self, earlier_failures: u32) -> Duration {
        self.max.min(self.first * (1 << earlier_failures.min(10)))
    }
}

/// The resource versions of an original and of its copy, and one number for all else that a step reads.
pub type Versions = [u64; 3];

/// When a key wants its next step, if nothing changes before.
pub enum Next {
    Done,
    After(Duration),
    /// It waits for another key, or for a watch.
    Soon,
}

pub struct Outcome<T> {
    pub next: kube::Result<Next>,
    /// The step has left the original and the copy at these versions. 0 stands for no write.
    pub written: [u64; 2],
    pub value: T,
}

pub struct Due<K, I> {
    /// The key has waited since this time.
    pub since: Instant,
    pub key: K,
    pub versions: Versions,
    pub item: I,
}

pub struct Finished<K, T> {
    pub key: K,
    pub outcome: Outcome<T>,
    /// The key has caught up, after being behind for this long.
    pub delay: Option<Duration>,
}

pub struct WorkQueue<K, T = ()> {
    progress: BTreeMap<K, Progress>,
    steps: JoinSet<(K, Outcome<T>)>,
    concurrency: usize,
    wake: Option<Instant>,
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static> WorkQueue<K, T> {
    pub fn new(concurrency: usize) -> Self {
        Self { progress: BTreeMap::new(), steps: JoinSet::new(), concurrency, wake: None }
    }

    /// Takes all keys that there are now, and forgets the others. Those that have waited longest come first.
    pub fn due<I>(&mut self, all: impl IntoIterator<Item = (K, Versions, I)>, now: Instant) -> Vec<Due<K, I>> {
        let mut before = std::mem::take(&mut self.progress);
        let mut due = Vec::new();
        self.wake = None;
        for (key, versions, item) in all {
            let mut progress = before.remove(&key).unwrap_or_default();
            match progress.next_step(versions, now) {
                Some(at) if at <= now => {
                    due.push(Due { since: progress.behind_since.unwrap_or(at), key: key.clone(), versions, item });
                }
                Some(at) => self.wake_at(at),
                None => {}
            }
            self.progress.insert(key, progress);
        }
        self.progress.extend(before.into_iter().filter(|(_, progress)| progress.is_running));
        due.sort_by_key(|due| due.since);
        due
    }

    /// The first of the keys that were not due becomes so at this time.
    pub fn wake(&self) -> Option<Instant> {
        self.wake
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() >= self.concurrency
    }

    pub fn contains(&self, key: &K) -> bool {
        self.progress.contains_key(key)
    }

    /// Since when each key has had a change that no step has dealt with.
    pub fn behind_since(&self) -> impl Iterator<Item = Instant> {
        self.progress.values().filter_map(|progress| progress.behind_since)
    }

    pub fn start(&mut self, key: K, versions: Versions, step: impl Future<Output = Outcome<T>> + Send + 'static) {
        let progress = self.progress.entry(key.clone()).or_default();
        progress.is_running = true;
        progress.versions = Some(versions);
        self.steps.spawn(async move { (key, step.await) });
    }

    /// Records a step that had nothing to write.
    pub fn skip(&mut self, key: K, versions: Versions, next: Next, now: Instant) {
        let progress = self.progress.entry(key).or_default();
        progress.versions = Some(versions);
        progress.record(&Ok(next), [0; 2], now);
        if let Some(at) = progress.due {
            self.wake_at(at);
        }
    }

    /// Returns `None` at once if no step runs.
    pub async fn next_finished(&mut self) -> Option<Finished<K, T>> {
        let joined = self.steps.join_next().await?;
        Some(self.record(joined))
    }

    pub fn try_next_finished(&mut self) -> Option<Finished<K, T>> {
        let joined = self.steps.try_join_next()?;
        Some(self.record(joined))
    }

    fn record(&mut self, joined: Result<(K, Outcome<T>), JoinError>) -> Finished<K, T> {
        let (key, outcome) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let progress = self.progress.entry(key.clone()).or_default();
        let delay = progress.record(&outcome.next, outcome.written, Instant::now());
        Finished { key, outcome, delay }
    }

    fn wake_at(&mut self, at: Instant) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }
}

#[derive(Default)]
struct Progress {
    /// The last step saw these.
    versions: Option<Versions>,
    /// It wrote these versions of the original and the copy, at this time.
    written: Option<([u64; 2], Instant)>,
    due: Option<Instant>,
    behind_since: Option<Instant>,
    failures: u32,
    is_running: bool,
}

impl Progress {
    fn next_step(&mut self, versions: Versions, now: Instant) -> Option<Instant> {
        if self.is_running {
            return None;
        }
        if self.versions == Some(versions) {
            return self.due;
        }
        self.behind_since.get_or_insert(now);
        match self.written {
            // A step on what the watches showed before the last one's writes would repeat them.
            Some((written, at)) if written.iter().zip(versions).any(|(new, seen)| seen < *new) => Some(at + WATCH_LAG),
            _ => Some(now),
        }
    }

    /// Returns how long it had been behind, if it has caught up.
    fn record(&mut self, next: &kube::Result<Next>, written: [u64; 2], now: Instant) -> Option<Duration> {
        self.is_running = false;
        self.written = Some((written, now));
        self.due = match next {
            Ok(Next::Done) => None,
            Ok(Next::After(pause)) => Some(now + *pause),
            Err(error) if is_refusal(error) => Some(now + RETRY_AFTER_REFUSAL),
            Ok(Next::Soon) | Err(_) => {
                self.due = Some(now + RETRY.pause(self.failures));
                self.failures += 1;
                self.behind_since.get_or_insert(now);
                return None;
            }
        };
        self.failures = 0;
        self.behind_since.take().map(|since| now - since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_due(queue: &mut WorkQueue<u8>, versions: Versions, now: Instant) -> bool {
        !queue.due([(0, versions, ())], now).is_empty()
    }

    #[tokio::test]
    async fn a_key_waits_for_its_own_write_to_show_and_then_only_for_a_change() {
        let mut queue = WorkQueue::new(1);
        assert!(is_due(&mut queue, [1, 1, 0], Instant::now()));
        queue.start(0, [1, 1, 0], async { Outcome { next: Ok(Next::Done), written: [0, 7], value: () } });
        assert!(queue.is_full() && !is_due(&mut queue, [2, 1, 0], Instant::now()));
        let now = Instant::now();
        queue.next_finished().await.unwrap();
        assert!(!is_due(&mut queue, [2, 1, 0], now));
        assert!(is_due(&mut queue, [2, 7, 0], now));
        queue.skip(0, [2, 7, 0], Next::Done, now);
        assert!(!is_due(&mut queue, [2, 7, 0], now + RETRY.max * 100));
    }

    #[test]
    fn each_retry_waits_twice_as_long() {
        let (mut queue, now) = (WorkQueue::<u8>::new(1), Instant::now());
        for milliseconds in [25, 50, 100] {
            queue.skip(0, [1; 3], Next::Soon, now);
            assert!(!is_due(&mut queue, [1; 3], now));
            assert_eq!(queue.wake(), Some(now + Duration::from_millis(milliseconds)));
        }
    }
}

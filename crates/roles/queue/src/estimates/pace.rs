//! When the next estimate may be made. It is pure: each time is that since the task began.

use std::time::Duration;

/// Estimates earn a quarter of the planner's time, and so take at most a fifth of both together.
const SHARE: f64 = 0.25;
/// In seconds. A quiet day does not pay for a long burst.
const MOST_CREDIT: f64 = 10.0;
/// Up to this size the planner is too quick to earn much, and estimates also run after a pause.
const ORDINARY_NODES: usize = 1000;
const PAUSE_FACTOR: u32 = 9;
/// A submission may just miss a run, and so waits for two and the pause between them.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Waiting,
    Question,
}

#[derive(Default)]
pub(super) struct Pace {
    /// In seconds. A run's cost is known only afterwards, so this goes below 0.
    credit: f64,
    /// All the planner's time that has been credited.
    planned: Duration,
    is_ordinary: bool,
    /// When each task's pause is over.
    rested: [Duration; 2],
    last: Option<Task>,
}

impl Pace {
    /// `planned` is the planner's time since it began.
    pub(super) fn earn(&mut self, planned: Duration, nodes: usize) {
        self.credit = (self.credit + planned.saturating_sub(self.planned).as_secs_f64() * SHARE).min(MOST_CREDIT);
        (self.planned, self.is_ordinary) = (planned, nodes <= ORDINARY_NODES);
    }

    /// Of the tasks that have work, the one that may run now. They take turns.
    pub(super) fn choose(&self, due: &[Task], now: Duration) -> Option<Task> {
        due.iter().copied().filter(|task| self.allows(*task, now)).min_by_key(|task| self.last == Some(*task))
    }

    fn allows(&self, task: Task, now: Duration) -> bool {
        if self.is_ordinary {
            return self.credit > 0.0 || self.rested[task as usize] <= now;
        }
        // The waiting pods use up all credit, so one question may follow each of their runs on account.
        self.credit >= 0.0 || task == Task::Question && self.last == Some(Task::Waiting)
    }

    pub(super) fn spend(&mut self, task: Task, cost: Duration, now: Duration) {
        let pause = (cost * PAUSE_FACTOR).min(LONGEST_WAIT.saturating_sub(cost * 2)).max(cost * 2);
        (self.rested[task as usize], self.last) = (now + pause, Some(task));
        self.credit -= cost.as_secs_f64();
        // What a pause has paid for is no debt, which a cluster that grows would have to work off.
        if self.is_ordinary {
            self.credit = self.credit.max(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// Both tasks always have work. Returns when each run began, and the planner's time.
    fn hour(nodes: usize, planner_load: f64, cost: Duration) -> (Vec<(Task, Duration)>, Duration) {
        let (mut pace, mut now, mut runs) = (Pace::default(), Duration::ZERO, Vec::new());
        while now < Duration::from_secs(3600) {
            pace.earn(now.mul_f64(planner_load), nodes);
            match pace.choose(&[Task::Waiting, Task::Question], now) {
                Some(task) => {
                    runs.push((task, now));
                    now += cost;
                    pace.spend(task, cost, now);
                }
                None => now += TICK,
            }
        }
        (runs, now.mul_f64(planner_load))
    }

    fn starts(runs: &[(Task, Duration)], task: Task) -> Vec<Duration> {
        runs.iter().filter(|run| run.0 == task).map(|run| run.1).collect()
    }

    #[test]
    fn a_large_cluster_spends_a_fifth_and_a_flood_of_questions_gets_half_of_that() {
        let cost = Duration::from_secs(3);
        let (runs, planned) = hour(5000, 0.3, cost);
        // The last two are still owed.
        let paid = cost * (runs.len() as u32 - 2);
        let share = paid.div_duration_f64(paid + planned);
        assert!((0.19..=0.2).contains(&share), "{share}");
        assert!(starts(&runs, Task::Waiting).len().abs_diff(starts(&runs, Task::Question).len()) <= 1);
    }

    #[test]
    fn an_ordinary_cluster_with_an_idle_planner_answers_within_30_seconds() {
        for cost in [10, 500, 3000, 7000].map(Duration::from_millis) {
            let starts = starts(&hour(200, 0.0, cost).0, Task::Waiting);
            let gaps = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
            assert!(gaps.len() > 100, "{cost:?}");
            assert!(gaps.iter().all(|gap| *gap >= cost * 3 && *gap + cost <= Duration::from_secs(30)), "{cost:?}");
        }
    }
}

//! Says when waiting work is expected to start. One estimate is made at a time, on a thread that no release waits for.

mod pace;
mod questions;
pub(crate) mod run_times;
mod stored;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use sublet_api::{Estimate, WaitReason, WorkloadEstimate};
use sublet_cluster::Snapshot;
use sublet_planner::{Ledger, Plan, RunTimes, estimate_new, estimate_waiting};
use sublet_runtime::{Cache, Watches};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use self::pace::{Pace, Task};
use self::questions::{Question, Questions};
use self::stored::Stored;
use self::waiting::Wanted;
use crate::metrics::{Work, count_work};
use crate::now;

/// Whoever asks is told after this long that there is no time for an estimate.
const QUESTION_TIMEOUT_SECONDS: u32 = 8;
/// While there is work that has to wait for its turn.
const POLL: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// What the planner last went by.
pub(crate) struct Input {
    snapshot: Arc<Snapshot>,
    ledger: Ledger,
    /// These have pods that really wait. Most pods start at once, and are not worth a write.
    namespaces: BTreeSet<String>,
    /// All the time that the planner has taken.
    planned: Duration,
}

impl Input {
    pub(crate) fn new(plan: &Plan, snapshot: &Arc<Snapshot>, ledger: &Ledger, planned: Duration) -> Self {
        let waiting = plan.waiting.values().flatten().filter(|(_, wait)| **wait != WaitReason::Starting);
        let namespaces = BTreeSet::from_iter(waiting.map(|(pod, _)| &pod.namespace)).into_iter().cloned().collect();
        Self { snapshot: snapshot.clone(), ledger: ledger.clone(), namespaces, planned }
    }
}

/// It is `None` while the queue cannot plan.
type Inputs = watch::Receiver<Option<Arc<Input>>>;

/// Never returns while the queue runs.
pub(crate) async fn run(client: Client, inputs: Inputs, run_times: watch::Receiver<RunTimes>) {
    let watches = Watches::default();
    let cache = stored::watch(&client, &watches);
    cache.synced().await;
    let (wanted, to_write) = watch::channel(None);
    let (pace, questions, began) = (Pace::default(), Questions::default(), Instant::now());
    let estimator = Estimator { client: &client, run_times, wanted, questions, pace, began };
    tokio::select! {
        () = estimator.run(inputs, &watches, &cache) => {}
        () = waiting::write(&client, &cache, to_write) => {}
        () = questions::sweep(&client, &cache) => {}
    }
}

struct Estimator<'a> {
    client: &'a Client,
    run_times: watch::Receiver<RunTimes>,
    wanted: watch::Sender<Wanted>,
    questions: Questions,
    pace: Pace,
    began: Instant,
}

impl Estimator<'_> {
    async fn run(mut self, mut inputs: Inputs, watches: &Watches, cache: &Cache<Stored>) {
        let mut is_outdated = true;
        loop {
            sleep(SHORTEST_PAUSE).await;
            let input = {
                let input = inputs.borrow_and_update();
                is_outdated |= input.has_changed();
                input.clone()
            };
            let mut has_work = false;
            if let Some(input) = input {
                has_work = self.step(input, &mut is_outdated, cache).await;
            } else {
                self.wanted.send_replace(None);
            }
            tokio::select! {
                () = watches.changed() => {}
                Ok(()) = inputs.changed() => is_outdated = true,
                () = sleep(POLL), if has_work => {}
            }
        }
    }

    /// Says whether there was anything to do, now or later.
    async fn step(&mut self, input: Arc<Input>, is_outdated: &mut bool, cache: &Cache<Stored>) -> bool {
        self.pace.earn(input.planned, input.snapshot.nodes.len());
        // That nothing waits any longer needs no estimate.
        self.wanted.send_modify(|wanted| match wanted {
            Some(wanted) => wanted.retain(|namespace, _| input.namespaces.contains(namespace)),
            None => *wanted = input.namespaces.is_empty().then(BTreeMap::new),
        });
        let (question, mut due) = (self.questions.next(cache), Vec::new());
        if question.is_some() {
            due.push(Task::Question);
        }
        if *is_outdated && !input.namespaces.is_empty() {
            due.push(Task::Waiting);
        }
        match (self.pace.choose(&due, self.began.elapsed()), question) {
            (Some(Task::Waiting), _) => {
                *is_outdated = false;
                let all = self.work(Task::Waiting, input, by_namespace).await;
                self.wanted.send_replace(all);
            }
            (Some(Task::Question), Some(question)) => self.answer(input, question).await,
            (_, Some(question)) if question.asked.after(QUESTION_TIMEOUT_SECONDS) <= now() => {
                let estimate = Estimate::unknown("the queue has no time for an estimate now; ask again later");
                self.questions.answer(self.client, question, estimate).await;
            }
            _ => {}
        }
        !due.is_empty()
    }

    async fn answer(&mut self, input: Arc<Input>, question: Question) {
        let estimate = match question.read(self.client).await {
            Ok((pod, count)) => {
                let estimate = move |input: &Input, run_times: &RunTimes| {
                    estimate_new(&input.snapshot, &input.ledger, run_times, now(), (&pod, count))
                };
                let made = self.work(Task::Question, input, estimate).await;
                made.unwrap_or_else(|| Estimate::unknown("the estimate has failed"))
            }
            Err(reason) => Estimate::unknown(reason),
        };
        self.questions.answer(self.client, question, estimate).await;
    }

    async fn work<T: Send + 'static>(
        &mut self,
        task: Task,
        input: Arc<Input>,
        work: impl FnOnce(&Input, &RunTimes) -> T + Send + 'static,
    ) -> Option<T> {
        let (started, run_times) = (Instant::now(), self.run_times.borrow().clone());
        let outcome = spawn_blocking(move || work(&input, &run_times)).await;
        self.pace.spend(task, started.elapsed(), self.began.elapsed());
        count_work(Work::Estimates, started.elapsed());
        outcome.inspect_err(|error| tracing::error!(%error, "an estimate has failed")).ok()
    }
}

fn by_namespace(input: &Input, run_times: &RunTimes) -> BTreeMap<String, Arc<[WorkloadEstimate]>> {
    let mut all = BTreeMap::<&String, Vec<_>>::new();
    for (pod, estimate) in estimate_waiting(&input.snapshot, &input.ledger, run_times, now()) {
        if input.namespaces.contains(&pod.namespace) {
            all.entry(&pod.namespace).or_default().push(estimate);
        }
    }
    all.into_iter().map(|(namespace, workloads)| (namespace.clone(), workloads.into())).collect()
}

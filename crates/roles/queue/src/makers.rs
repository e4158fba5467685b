//! Asks the owners for whose pods a place is kept whether they still want those. They are of many kinds, and few at any
//! time, so they are read and not watched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use sublet_client::{Found, Owners};
use sublet_cluster::{Lister, Named, Owner};
use sublet_planner::Ledger;
use sublet_runtime::{Watches, explain};
use sublet_workload::Maker;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::in_time;

const CONCURRENCY: usize = 8;
/// An answer is this old at most, unless there are so many owners that `PAUSE_FOR_EACH` takes longer.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_FOR_EACH: Duration = Duration::from_millis(20);

/// Each owner comes with its namespace.
type Question = (String, Owner);

pub(crate) struct Makers {
    questions: watch::Sender<BTreeSet<Question>>,
    answers: watch::Receiver<BTreeMap<Question, Maker>>,
    _task: AbortOnDropHandle<()>,
}

impl Makers {
    pub(crate) fn start(client: &Client, watches: &Watches) -> Self {
        let ((questions, asked), (told, answers)) = (watch::channel(BTreeSet::new()), watch::channel(BTreeMap::new()));
        let task = tokio::spawn(read(Owners::new(client), asked, told, watches.clone()));
        Self { questions, answers, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn ask(&self, ledger: &Ledger) {
        let new = ledger.makers().into_iter().map(|(namespace, owner)| (namespace.to_owned(), owner.clone())).collect();
        if *self.questions.borrow() != new {
            self.questions.send_replace(new);
        }
    }

    /// An answer to a question that was dropped is not used, since the owner may have changed since.
    pub(crate) fn answers(&self) -> Lister<Maker> {
        let (questions, answers) = (self.questions.borrow(), self.answers.borrow());
        let named = |question @ (namespace, owner): &Question| -> Option<Arc<Named<Maker>>> {
            Some(Named::new(namespace, &owner.uid, answers.get(question)?.clone()))
        };
        questions.iter().filter_map(named).collect()
    }
}

async fn read(
    owners: Owners,
    mut asked: watch::Receiver<BTreeSet<Question>>,
    told: watch::Sender<BTreeMap<Question, Maker>>,
    watches: Watches,
) {
    let (mut answers, mut next_round) = (BTreeMap::new(), Instant::now());
    loop {
        let mut due = asked.borrow_and_update().clone();
        answers.retain(|question, _| due.contains(question));
        let is_idle = due.is_empty();
        if Instant::now() < next_round {
            due.retain(|question| !answers.contains_key(question));
        } else {
            next_round = Instant::now() + PAUSE.max(PAUSE_FOR_EACH.mul_f64(due.len() as f64));
        }
        let read: Vec<_> = stream::iter(due).map(|it| ask(&owners, it)).buffer_unordered(CONCURRENCY).collect().await;
        answers.extend(read.into_iter().flatten());
        if *told.borrow() != answers {
            told.send_replace(answers.clone());
            watches.wake();
        }
        if is_idle {
            asked.changed().await.ok();
        } else {
            timeout_at(next_round, asked.changed()).await.ok();
        }
    }
}

async fn ask(owners: &Owners, (namespace, owner): Question) -> Option<(Question, Maker)> {
    let maker = match in_time(owners.read(&namespace, &owner)).await {
        Ok(Found::Object(object)) => Maker::of(&object),
        Ok(Found::Gone) => Maker::Idle,
        Ok(Found::Unreadable) => Maker::Unknown,
        Err(error) => {
            tracing::warn!(namespace, owner = owner.name, error = explain(&error), "cannot read an owner");
            return None;
        }
    };
    Some(((namespace, owner), maker))
}

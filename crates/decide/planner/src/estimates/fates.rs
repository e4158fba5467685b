//! What becomes of the pods that a forward run is asked about.

use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::WaitReason;
use sublet_cluster::{Capacity, Time};

use crate::plan::{Order, Plan};

#[derive(Clone)]
pub(super) enum Outcome {
    Starts {
        at: Time,
        borrows: bool,
        after: Option<Allowance>,
    },
    /// Nothing more is known to happen, and it still waits for this reason.
    Waits(Arc<WaitReason>),
    /// It would wait for this reason even if all work ended then.
    Never(Arc<WaitReason>),
    /// Its Job's deadline comes first.
    Expires,
    OutOfHours,
    /// The run has had all its steps.
    TooFar,
}

/// One of these has held the work back on its way. If both have, the last counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allowance {
    PersonsCap,
    Hours,
}

pub(super) struct Fates<'u> {
    outcomes: Vec<Outcome>,
    allowances: Vec<Option<Allowance>>,
    /// The pods that still wait, each with its position.
    open: HashMap<&'u str, usize>,
    is_at_a_standstill: bool,
}

impl<'u> Fates<'u> {
    pub(super) fn new(uids: &[&'u str]) -> Self {
        Self {
            outcomes: vec![Outcome::TooFar; uids.len()],
            allowances: vec![None; uids.len()],
            open: uids.iter().copied().zip(0..).collect(),
            is_at_a_standstill: false,
        }
    }

    pub(super) fn are_all_known(&self) -> bool {
        self.open.is_empty()
    }

    /// Nothing more is known to happen, so later starts are no estimates.
    pub(super) fn is_at_a_standstill(&self) -> bool {
        self.is_at_a_standstill
    }

    pub(super) fn note_starts(&mut self, plan: &Plan, at: Time) {
        for order in &plan.orders {
            if let Order::Release { pod, terms, .. } = order
                && let Some(position) = self.open.remove(pod.uid.as_str())
                && !self.is_at_a_standstill
            {
                let borrows = terms.as_ref().is_some_and(|terms| terms.capacity == Capacity::Borrowed);
                self.outcomes[position] = Outcome::Starts { at, borrows, after: self.allowances[position] };
            }
        }
    }

    pub(super) fn note_allowances(&mut self, plan: &Plan) {
        for (position, reason) in waiting(&self.open, plan) {
            let allowance = match **reason {
                WaitReason::UserCap { .. } => Allowance::PersonsCap,
                WaitReason::BudgetSpent { .. } => Allowance::Hours,
                _ => continue,
            };
            self.allowances[position] = self.allowances[position].max(Some(allowance));
        }
    }

    pub(super) fn note_standstill(&mut self, plan: &Plan) {
        self.is_at_a_standstill = true;
        for (position, reason) in waiting(&self.open, plan) {
            self.outcomes[position] = Outcome::Waits(reason.clone());
        }
    }

    /// No work runs in this plan.
    pub(super) fn note_hopeless(&mut self, plan: &Plan) {
        for (position, reason) in waiting(&self.open, plan) {
            if matches!(&self.outcomes[position], Outcome::Waits(first) if first.is_for_other_work()) {
                self.outcomes[position] = Outcome::Never(reason.clone());
            }
        }
    }

    pub(super) fn note_expiry(&mut self, uid: &str) {
        if let Some(position) = self.open.remove(uid) {
            self.outcomes[position] = Outcome::Expires;
        }
    }

    pub(super) fn into_outcomes(mut self) -> Vec<Outcome> {
        for &position in self.open.values() {
            if matches!(self.outcomes[position], Outcome::TooFar) && self.allowances[position] == Some(Allowance::Hours)
            {
                self.outcomes[position] = Outcome::OutOfHours;
            }
        }
        self.outcomes
    }
}

fn waiting<'p>(open: &'p HashMap<&str, usize>, plan: &'p Plan) -> impl Iterator<Item = (usize, &'p Arc<WaitReason>)> {
    plan.waiting.values().flatten().filter_map(|(pod, reason)| Some((*open.get(pod.uid.as_str())?, reason)))
}

//! How far a Job has come. It is kept apart from the Job, so that a restore or a new copy repeats nothing.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::is_default;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobProgress {
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: u64,
    /// As a Job's status has them, such as `0-2,7`.
    #[serde(skip_serializing_if = "is_default")]
    pub completed_indexes: String,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_indexes: String,
}

impl JobProgress {
    pub fn of(job: &Value) -> Self {
        let status = &job["status"];
        let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
        let has = |kinds: [&str; 2]| {
            conditions.iter().any(|it| it["status"] == "True" && kinds.iter().any(|kind| it["type"] == *kind))
        };
        let outcome = if has(["Complete", "SuccessCriteriaMet"]) {
            Some(Outcome::Complete)
        } else {
            has(["Failed", "FailureTarget"]).then_some(Outcome::Failed)
        };
        let text = |field: &str| status[field].as_str().unwrap_or_default().to_owned();
        let succeeded = status["succeeded"].as_u64().unwrap_or(0);
        Self { outcome, succeeded, completed_indexes: text("completedIndexes"), failed_indexes: text("failedIndexes") }
    }

    /// For a record with little room. Lists of indexes lose their ends, and the work there may be repeated.
    pub fn clipped(mut self, longest: usize) -> Self {
        for list in [&mut self.completed_indexes, &mut self.failed_indexes] {
            if list.len() > longest {
                list.truncate(list.as_bytes()[..longest].iter().rposition(|byte| *byte == b',').unwrap_or(0));
            }
        }
        self
    }

    pub fn is_ahead_of(&self, other: &Self) -> bool {
        let rank = |it: &Self| {
            (
                it.outcome.is_some(),
                it.succeeded,
                ranges(&it.failed_indexes).map(|(a, b)| b.saturating_sub(a) + 1).sum::<u64>(),
            )
        };
        rank(self) > rank(other)
    }

    pub fn has_finished(&self, index: u64) -> bool {
        let mut all = ranges(&self.completed_indexes).chain(ranges(&self.failed_indexes));
        all.any(|(first, last)| (first..=last).contains(&index))
    }

    /// The fields of a Job's status that make its controller skip what is done.
    pub fn as_status(&self) -> Value {
        let mut status = json!(Self { outcome: None, ..self.clone() });
        if !self.completed_indexes.is_empty() && self.outcome.is_none() {
            let count: u64 = ranges(&self.completed_indexes).map(|(first, last)| last.saturating_sub(first) + 1).sum();
            status["succeeded"] = json!(count);
        }
        status
    }
}

fn ranges(indexes: &str) -> impl Iterator<Item = (u64, u64)> {
    indexes.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((first.parse::<u32>().ok()?.into(), last.parse::<u32>().ok()?.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clipped_record_claims_only_whole_ranges() {
        let progress = JobProgress::of(&json!({"status": {"succeeded": 14, "completedIndexes": "0-2,7,100-109"}}));
        assert_eq!([2, 3, 7, 109].map(|index| progress.has_finished(index)), [true, false, true, true]);
        assert_eq!(progress.clipped(11).as_status(), json!({"succeeded": 4, "completedIndexes": "0-2,7"}));
    }
}

//! What the rules have found, sorted by the tenant's modes and exemptions.

use std::fmt;

use serde::Serialize;
use sublet_api::WallMode;
use sublet_workload::Resources;

use crate::Context;
use crate::rule::Finding;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub code: &'static str,
    pub message: String,
    pub fix: String,
    /// The JSON Pointer of the offending field.
    #[serde(skip)]
    pub field: String,
}

impl Violation {
    /// Its code and its message, as a sentence.
    pub fn fault(&self) -> String {
        let stop = if self.message.ends_with('?') { "" } else { "." };
        format!("[{}] {}{stop}", self.code, self.message)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Fix: {}.", self.fault(), self.fix)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Any one of these refuses the object.
    pub violations: Vec<Violation>,
    /// Violations of walls that are only audited.
    pub audited: Vec<Violation>,
    /// Violations that an exemption waives.
    pub waived: Vec<Violation>,
    /// What will be changed in its pods, and what seems a slip.
    pub warnings: Vec<String>,
}

impl Verdict {
    /// All that its submitter should see short of a refusal.
    pub fn notices(&self) -> Vec<String> {
        let audited = self.audited.iter().map(|violation| format!("Sublet would refuse this: {violation}"));
        audited.chain(self.warnings.iter().cloned()).collect()
    }

    pub(crate) fn sort_in(&mut self, finding: Finding, context: &Context, account: Option<&str>) {
        let Finding { rule, wall, field, message, fix, .. } = finding;
        let list = match context.spec.rules.mode_of(wall) {
            WallMode::External => return,
            _ if rule.waivable && context.waives(rule.code, account) => &mut self.waived,
            WallMode::Enforce => &mut self.violations,
            WallMode::Audit => &mut self.audited,
        };
        list.push(Violation { code: rule.code, message, fix, field });
    }
}

/// The verdict on one pod or template, or on an object that holds none.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// The JSON Pointer of the pod's spec.
    pub template: Option<String>,
    /// One pod's effective request for accelerators, as written.
    pub accelerators: Resources,
    pub verdict: Verdict,
}

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    /// Stable: exemptions and dashboards name it.
    pub code: &'static str,
    pub message: String,
    pub fix: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}. Fix: {}.", self.code, self.message, self.fix)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Any one of these refuses the object.
    pub violations: Vec<Violation>,
    /// Violations of walls that are only audited.
    pub audited: Vec<Violation>,
}

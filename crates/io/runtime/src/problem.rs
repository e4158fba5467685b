use std::fmt;

use serde::{Deserialize, Serialize};
use sublet_api::SettingsSpec;

/// What keeps a role from its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Stable, for alerts.
    pub code: String,
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(code: &'static str, cause: impl AsRef<str>, fix: impl Into<String>) -> Self {
        Self { code: code.into(), cause: sublet_api::clip(cause.as_ref()).into(), fix: fix.into() }
    }

    /// For Settings that cannot be read and have no last good value.
    pub fn of_settings(settings: &SettingsSpec) -> Option<Self> {
        let cause = format!("no work can start, since the Settings' {}", settings.unknown()?);
        Some(Self::new("SettingsUnreadable", cause, "correct the Settings"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]. Fix: {}.", self.cause, self.code, self.fix)
    }
}

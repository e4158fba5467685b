//! What a rule is made of.

use sublet_api::Wall;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    /// Stable: exemptions, logs and dashboards name it.
    pub(crate) code: &'static str,
    pub(crate) wall: Wall,
    /// For the reference page.
    pub(crate) summary: &'static str,
    /// False where the pod could not run anyway, or would run uncounted.
    pub(crate) waivable: bool,
    /// Kubernetes itself would refuse this before our validation is called, and name only this.
    pub(crate) early: bool,
}

impl Rule {
    pub(crate) const fn new(code: &'static str, wall: Wall, summary: &'static str) -> Self {
        Self { code, wall, summary, waivable: true, early: false }
    }

    pub(crate) const fn always(self) -> Self {
        Self { waivable: false, ..self }
    }

    pub(crate) const fn early(self) -> Self {
        Self { early: true, ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) rule: &'static Rule,
    pub(crate) wall: Wall,
    /// The JSON Pointer of the offending field.
    pub(crate) field: String,
    pub(crate) message: String,
    pub(crate) fix: String,
    /// Where something is too large, its size. An update that does not raise it adds no violation.
    pub(crate) size: Option<u64>,
}

impl Finding {
    pub(crate) fn is_no_worse_than(&self, old: &Self) -> bool {
        let has_not_grown = self.field == old.field && self.size.zip(old.size).is_some_and(|(new, old)| new <= old);
        self.rule == old.rule && (self.message == old.message || has_not_grown)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) all: Vec<Finding>,
    pub(crate) warnings: Vec<String>,
}

impl Findings {
    pub(crate) fn add(
        &mut self,
        rule: &'static Rule,
        field: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> &mut Finding {
        self.all.push_mut(Finding {
            rule,
            wall: rule.wall,
            field: field.into(),
            message: message.into(),
            fix: fix.into(),
            size: None,
        })
    }

    pub(crate) fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }
}

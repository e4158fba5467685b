//! What the probes found, and the forms that it is printed in.

use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Fail,
    /// It could not be tried, which proves nothing.
    Skipped,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Outcome {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub at: Timestamp,
    /// The UID of the namespace `kube-system`, which tells one cluster from another.
    pub cluster: String,
    pub kubernetes: String,
    pub image: String,
    /// What could not be removed afterwards, in words.
    pub left_behind: Option<String>,
    pub outcomes: Vec<Outcome>,
}

impl Report {
    pub fn count(&self, status: Status) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.status == status).count()
    }

    pub fn summary(&self) -> String {
        let [passed, failed, skipped] = [Status::Pass, Status::Fail, Status::Skipped].map(|status| self.count(status));
        format!("{passed} passed, {failed} failed, {skipped} skipped.")
    }

    pub fn junit(&self) -> String {
        let case = |Outcome { check, status, detail }: &Outcome| {
            let body = match status {
                Status::Pass => format!("<system-out>{}</system-out>", escaped(detail)),
                Status::Fail => format!(r#"<failure message="{}"/>"#, escaped(detail)),
                Status::Skipped => format!(r#"<skipped message="{}"/>"#, escaped(detail)),
            };
            format!("  <testcase classname=\"sublet.verify\" name=\"{check}\">{body}</testcase>\n")
        };
        let (tests, failures, skipped) = (self.outcomes.len(), self.count(Status::Fail), self.count(Status::Skipped));
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
             <testsuite name=\"sublet verify\" tests=\"{tests}\" failures=\"{failures}\" skipped=\"{skipped}\" timestamp=\"{:.0}\">\n\
             {}</testsuite>\n",
            self.at,
            self.outcomes.iter().map(case).collect::<String>(),
        )
    }

    /// For auditors.
    pub fn markdown(&self) -> String {
        let row = |Outcome { check, status, detail }: &Outcome| {
            format!("| `{check}` | {} | {} |\n", status.name(), escaped(detail))
        };
        let [cluster, kubernetes, image] = [&self.cluster, &self.kubernetes, &self.image].map(|text| escaped(text));
        format!(
            "# Isolation report, {}\n\n**{}** A skipped check proves nothing.\n\n\
             | | |\n|---|---|\n| Time | {:.0} |\n| Cluster, by the UID of kube-system | {cluster} |\n\
             | Kubernetes | {kubernetes} |\n| Sublet | {} |\n| Probe image | {image} |\n\n\
             Two new tenants were made with the cluster's defaults, and each wall was tried with a member's rights. \
             A tenant whose own spec loosens a wall is not covered, and neither is a node that no probe ran on.\n\n\
             | Check | Result | Detail |\n|---|---|---|\n{}",
            self.at.strftime("%F"),
            self.summary(),
            self.at,
            env!("CARGO_PKG_VERSION"),
            self.outcomes.iter().map(row).collect::<String>(),
        )
    }
}

/// Character references keep text as text, both in XML and in Markdown.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '|' | '*' | '`' | '[' | '\\' => format!("&#{};", u32::from(c)),
        c if c.is_control() => " ".into(),
        c => c.into(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusals_words_stay_text() {
        let outcomes = vec![Outcome { check: "storage", status: Status::Fail, detail: "<b>\"a|b\"\n[x](y)".into() }];
        let report = Report {
            at: Timestamp::UNIX_EPOCH,
            cluster: "c".into(),
            kubernetes: "k".into(),
            image: "i".into(),
            left_behind: None,
            outcomes,
        };
        let text = "&#60;b&#62;&#34;a&#124;b&#34; &#91;x](y)";
        assert!(
            report.junit().contains(&format!(r#"name="storage"><failure message="{text}"/>"#)),
            "{}",
            report.junit()
        );
        assert!(report.junit().contains(r#"tests="1" failures="1" skipped="0""#));
        assert!(report.markdown().starts_with("# Isolation report, 1970-01-01\n\n**0 passed, 1 failed, 0 skipped.**"));
        assert!(report.markdown().ends_with(&format!("| `storage` | fail | {text} |\n")));
    }
}

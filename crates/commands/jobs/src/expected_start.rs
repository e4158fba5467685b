use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use sublet_api::{Basis, Estimate};

/// The estimate of work that waits in the queue. Other work has none.
#[derive(Clone, Default)]
pub struct ExpectedStart(pub Option<Estimate>);

impl ExpectedStart {
    pub fn in_words(&self) -> Option<String> {
        self.0.as_ref().map(|estimate| format!("Expected start: {estimate}."))
    }

    /// For a table.
    pub fn in_brief(&self, now: Timestamp) -> Option<String> {
        let estimate = self.0.as_ref()?;
        let Some(start) = estimate.start else { return Some(format!("start {estimate}")) };
        let wait = |time: Timestamp| match (time.duration_since(now).as_secs().max(1) + 59) / 60 {
            minutes @ ..120 => format!("{minutes}m"),
            minutes @ ..2880 => format!("{}h", (minutes + 59) / 60),
            minutes => format!("{}d", (minutes + 1439) / 1440),
        };
        let (soon, if_it_borrows) = (wait(start), if estimate.borrows { " if it can borrow" } else { "" });
        Some(match (estimate.basis, estimate.latest) {
            (Basis::Limits, Some(latest)) => format!("starts in about {soon}{if_it_borrows}, at most {}", wait(latest)),
            _ => format!("likely starts in about {soon}{if_it_borrows}"),
        })
    }
}

/// Both fields are always there.
impl Serialize for ExpectedStart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("estimatedStart", &self.0.as_ref().and_then(|estimate| estimate.start))?;
        fields.serialize_entry("estimate", &self.0)?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_gets_the_waits_rounded_up_and_json_always_has_both_fields() {
        let [now, start, latest] = [0, 90, 9000].map(|second| Timestamp::from_second(second).ok());
        let brief = |basis, borrows| {
            ExpectedStart(Some(Estimate { basis, start, latest, borrows, ..Estimate::default() })).in_brief(now?)
        };
        assert_eq!(brief(Basis::Limits, false).unwrap(), "starts in about 2m, at most 3h");
        assert_eq!(brief(Basis::Likely, true).unwrap(), "likely starts in about 2m if it can borrow");
        assert_eq!(json!(ExpectedStart(None)), json!({"estimatedStart": null, "estimate": null}));
    }
}

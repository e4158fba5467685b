//! The start and the end of a reservation or a window, as people write them.

use std::ops::Range;

use jiff::Timestamp;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

pub(crate) const NO_TIME: &str =
    "write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00";
pub(crate) const END_BEFORE_START: &str = "end has to be after start";

const RFC_3339: &str =
    "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$";

/// The API server's own word on `format: date-time` does not say that the zone is missing.
pub(crate) fn time_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 40,
        "x-kubernetes-validations": [{"rule": format!("self.matches('{RFC_3339}')"), "message": NO_TIME}],
    })
}

pub(crate) fn order_rules() -> Value {
    let rule = format!(
        "!self.start.matches('{RFC_3339}') || !self.end.matches('{RFC_3339}') \
         || timestamp(self.start) < timestamp(self.end)"
    );
    json!([{"rule": rule, "message": END_BEFORE_START}])
}

/// It takes only what the API server does, and jiff would take more.
pub(crate) fn read_time(text: &str) -> Option<Timestamp> {
    let has_a_zone = text.ends_with('Z') || matches!(text.as_bytes(), [.., b'+' | b'-', _, _, b':', _, _]);
    let has_seconds = matches!(text.as_bytes().get(10..19), Some([b'T', _, _, b':', _, _, b':', _, _]));
    text.parse().ok().filter(|_| has_a_zone && has_seconds)
}

/// Returns `None` unless both are times, and in this order.
pub(crate) fn read(start: &str, end: &str) -> Option<Range<Timestamp>> {
    Some(read_time(start)?..read_time(end)?).filter(|period| !period.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_means_what_it_says_and_a_time_needs_a_zone() {
        assert_eq!(read_time("2027-03-02T09:30:00+01:30"), Some("2027-03-02T08:00:00Z".parse().unwrap()));
        for wrong in ["2027-03-02T08:00:00", "2027-03-02", "2027-03-02 08:00:00Z", "2027-02-30T08:00:00Z", ""] {
            assert_eq!(read_time(wrong), None, "{wrong}");
        }
        assert_eq!(read("2027-03-02T09:00:00+01:00", "2027-03-02T08:00:00Z"), None);
    }
}

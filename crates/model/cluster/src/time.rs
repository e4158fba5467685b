use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// From text in RFC 3339.
    pub fn read(value: &Value) -> Option<Self> {
        Some(value.as_str()?.parse::<Timestamp>().ok()?.into())
    }

    pub fn after(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(i64::from(seconds) * 1000))
    }

    pub fn before(self, seconds: u32) -> Self {
        Self(self.0.saturating_sub(i64::from(seconds) * 1000))
    }

    /// The beginning of the next calendar month in UTC.
    pub fn next_month(self) -> Self {
        let first = TimeZone::UTC.to_datetime(self.into()).date().last_of_month().tomorrow();
        first.and_then(|day| TimeZone::UTC.to_timestamp(day.into())).map_or(Self(i64::MAX), Self::from)
    }

    /// In milliseconds, and 0 if `earlier` is not.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or(0)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self::from_millisecond(time.0).unwrap_or_default()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

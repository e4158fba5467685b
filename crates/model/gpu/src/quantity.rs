//! Kubernetes resource quantities, in exact integer arithmetic.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Where thousandths, our own unit, stand in `DECIMAL_SUFFIXES`.
const MILLI: usize = 2;

/// A non-negative amount such as `500m` or `64Gi`, rounded up to a thousandth as the scheduler does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    millis: u128,
    /// Only decides how it is printed.
    binary: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write one such as 8, 500m or 64Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub const ZERO: Self = Self::from_millis(0);
    /// Kubernetes caps quantities here too.
    pub const MAX: Self = Self::from_units(i64::MAX as u64);

    pub const fn from_millis(millis: u64) -> Self {
        Self { millis: millis as u128, binary: false }
    }

    pub const fn from_units(units: u64) -> Self {
        Self { millis: units as u128 * 1000, binary: false }
    }

    pub const fn from_mebibytes(mebibytes: u64) -> Self {
        Self { millis: (mebibytes as u128 * 1000) << 20, binary: true }
    }

    pub fn millis(self) -> u128 {
        self.millis
    }

    /// Whole units, rounded up.
    pub fn units(self) -> u64 {
        self.millis.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }

    /// Rounded down.
    pub fn mebibytes(self) -> u64 {
        ((self.millis / 1000) >> 20).try_into().unwrap_or(u64::MAX)
    }

    /// An amount of memory for people, such as `79.6Gi`. Rounded down, so that asking for it fits.
    pub fn rounded(self) -> String {
        match self.mebibytes() {
            mebibytes @ ..1024 => format!("{mebibytes}Mi"),
            mebibytes => format!("{}Gi", (mebibytes.saturating_mul(10) / 1024) as f64 / 10.0),
        }
    }

    pub fn is_whole(self) -> bool {
        self.millis.is_multiple_of(1000)
    }

    pub fn times(self, count: u64) -> Self {
        Self { millis: self.millis.saturating_mul(count.into()), ..self }
    }

    pub fn is_zero(self) -> bool {
        self.millis == 0
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self { millis: self.millis.saturating_sub(other.millis), ..self }
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits = whole.chars().chain(fraction.chars()).map(|c| c.to_digit(10).map(u128::from));
        let first = digits.next()??;
        let digits = digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit?))?;

        let (doublings, tens) = if let Some(i) = DECIMAL_SUFFIXES.iter().position(|s| *s == suffix) {
            (0, 3 * (i as i64 - MILLI as i64))
        } else if let Some(i) = BINARY_SUFFIXES.iter().position(|s| *s == suffix) {
            (10 * i, 3)
        } else {
            (0, 3 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
        };
        let tens = tens - fraction.len() as i64;
        let scale = 10u128.saturating_pow(tens.unsigned_abs().try_into().unwrap_or(u32::MAX));
        let digits = digits.saturating_mul(1 << doublings);
        let millis = if tens < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) };
        Some(Self { millis: millis.min(Self::MAX.millis), binary: doublings > 0 })
    }
}

/// Amounts by resource name.
pub type Resources = BTreeMap<String, Quantity>;

/// Reads a map of quantities, leaving out what is none, such as a workflow's placeholder.
pub fn quantities(map: &Value) -> Resources {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), Quantity::deserialize(value).ok()?))).collect()
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or_else(|| QuantityError(text.to_owned()))
    }
}

/// Prints the API server's canonical form, so that what we write reads back unchanged.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.millis == 0 {
            return f.write_str("0");
        }
        let (mut number, base, suffixes) = if self.binary && self.millis.is_multiple_of(1_024_000) {
            (self.millis / 1000, 1024, &BINARY_SUFFIXES[..])
        } else {
            (self.millis, 1000, &DECIMAL_SUFFIXES[MILLI..])
        };
        let mut step = 0;
        while number.is_multiple_of(base) && step + 1 < suffixes.len() {
            number /= base;
            step += 1;
        }
        write!(f, "{number}{}", suffixes[step])
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.millis.cmp(&other.millis)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { millis: self.millis.saturating_add(other.millis), binary: self.binary || other.binary }
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 8, 500m or 64Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                Ok(Quantity::from_units(number))
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for Quantity {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "pattern": r"^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_notation_and_prints_the_canonical_one() {
        for (text, canonical) in [
            ("0", "0"),
            ("0.5", "500m"),
            (".5", "500m"),
            ("+8", "8"),
            ("1000", "1k"),
            ("1024", "1024"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("80G", "80G"),
            ("12e6", "12M"),
            ("1E", "1E"),
            ("1E-2", "10m"),
            ("1n", "1m"),
            ("500Ti", "500Ti"),
            ("9e999", "9223372036854775807"),
        ] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses_and_negative_amounts() {
        for text in ["", "Gi", "80GB", "1.2.3", "-1", "1 Gi", "1K", "1e", "."] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError(text.into())));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printing_loses_nothing(text in "[0-9]{1,19}(\\.[0-9]{1,9})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,9})?") {
            let quantity: Quantity = text.parse().unwrap();
            prop_assert_eq!(quantity.to_string().parse::<Quantity>().unwrap(), quantity);
        }
    }
}

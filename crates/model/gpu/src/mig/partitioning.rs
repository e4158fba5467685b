use super::geometry::Geometry;
use super::record::{Cards, Record};

/// A node with whole cards that could be cut, or one that Sublet has cut. A layout that an admin has set stays.
#[derive(Clone, Debug, PartialEq)]
pub struct Partitioning {
    pub cards: Cards,
    pub record: Option<Record>,
    /// How the change in the record stands.
    pub outcome: Outcome,
    pub(super) geometry: &'static Geometry,
    pub(super) is_mixed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Open,
    Arrived,
    Failed,
}

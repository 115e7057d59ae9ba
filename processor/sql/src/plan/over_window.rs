//! The stored form of window functions over rows that can change, or that come in any order.

use serde::{Deserialize, Serialize};

use super::{Call, Clock, Numbering, SortColumn};

/// The operator keeps each partition in order, and emits each row with its results appended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OverWindow {
    pub order: Vec<SortColumn>,
    /// How many columns of `order` came from the query. The rest break ties, and do not separate peers.
    pub declared: usize,
    pub frames: Vec<WindowFrame>,
    /// The aggregates, each with its frame.
    pub calls: Vec<Call>,
    pub frame_of_call: Vec<usize>,
    pub results: Vec<WindowResult>,
    /// If set, the rows are emitted only once, at this time.
    pub closing: Option<Clock>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowFrame {
    pub start: FrameBound,
    pub end: FrameBound,
}

/// An end of a frame, which is part of it. A negative distance is before the current row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FrameBound {
    Unbounded,
    Rows(i64),
    /// A number of groups of peers. `Groups(0)` is also RANGE's CURRENT ROW.
    Groups(i64),
    Range {
        is_before: bool,
        by: Distance,
    },
}

/// A difference between two values of the first sort column. It is never negative.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Distance {
    /// The upper and the lower half of a whole number, or of a decimal without its scale.
    Exact(i64, u64),
    /// The bits of a float, since JSON has no infinity.
    Float(u64),
    Time {
        months: i32,
        days: i32,
        nanos: i64,
        nanos_per_unit: i64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum WindowResult {
    Call(usize),
    Pick(Pick),
    Number(Numbering),
    PercentRank,
    /// The share of the partition's rows that this call counts.
    CumeDist(usize),
    Tile(i64),
}

/// A column of one row of a frame, as `lag`, `lead`, `first_value`, `last_value` and `nth_value` give it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pick {
    pub frame: usize,
    pub at: usize,
    /// The row's position in the frame, counted from 1.
    pub number: i64,
    pub from_end: bool,
    pub skips_nulls: bool,
    /// The column of the current row that stands in if the frame has no such row.
    pub otherwise: Option<usize>,
}

impl WindowFrame {
    pub const WHOLE: Self = Self { start: FrameBound::Unbounded, end: FrameBound::Unbounded };
}

impl OverWindow {
    pub fn picks(&self) -> impl Iterator<Item = (usize, &Pick)> {
        let results = self.results.iter().enumerate();
        results.filter_map(|(at, result)| if let WindowResult::Pick(pick) = result { Some((at, pick)) } else { None })
    }
}

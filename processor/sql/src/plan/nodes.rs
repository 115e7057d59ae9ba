//! The stored form of each kind of graph node. A `usize` is a column position in the node's input rows.

use logmill_formats::Column;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use super::{Call, Emit, OverWindow};
use crate::cell;
use crate::expr::Expr;
use crate::streaming::{Instruction, Skip};
use crate::table::{EventTime, Metadata, Reading, TableKey};
use crate::window::{Bound, Window};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum Op {
    Scan(Box<Scan>),
    /// Emits constant rows once. Each is computed from nothing.
    Values(Vec<Calc>),
    Calc(Calc),
    Union,
    /// Emits a row once for each of its windows, with the window's bounds appended.
    Windows {
        window: Window,
        time: Clock,
        /// As [`Source::by_slice`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        by_slice: bool,
    },
    /// Emits a row once for each element of its first `arrays` columns, which are zipped, with the elements appended.
    Unnest {
        arrays: usize,
        keeps_null: bool,
        keeps_empty: bool,
    },
    /// Turns a scan's `Changes` into insertions and retractions. Each output row is the key followed by the values.
    Latest {
        in_order: bool,
        /// Whether it only passes on what replaces or deletes each row, and so keeps no values.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        upserts: bool,
    },
    /// Like `Latest`, for a scan of change events.
    ChangeEvents,
    /// Local aggregation before the shuffle. It computes what one step adds to each group of the next aggregate.
    #[serde(rename = "Combine")]
    LocalAggregate {
        calls: Vec<Call>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sessions: Option<SessionSlices>,
    },
    /// Emits each group's key followed by the results of its calls.
    Aggregate {
        calls: Vec<Call>,
        closing: Option<Closing>,
        /// The calls whose results are emitted, in order. It is set by a job replacement, and `None` means all calls.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shown: Option<Vec<usize>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        slices: Option<Slices>,
        /// Whether it also does the work of the `Calc` after it, and emits upserts in place of retractions.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        upserts: bool,
    },
    Join(Box<Join>),
    Temporal(Temporal),
    /// A lookup join on other columns than the table's key. The right input is the table's rows.
    Lookup(Temporal),
    AsOfJoin(AsOfJoin),
    Rank(Rank),
    OverWindow(Box<OverWindow>),
    /// Buffers rows until their session has ended, and emits them with the session's bounds appended.
    Session {
        sequence: Sequence,
        gap: Millis,
    },
    /// Merges what local aggregation gives for the slices of sessions. When a session has ended, it emits the key, these
    /// bounds and the session's part.
    SessionMerger {
        gap: Millis,
        bounds: Vec<Bound>,
    },
    Over(Over),
    Pattern(Box<Pattern>),
    ClockFilter(ClockFilter),
    /// Materializes upserts: emits each key's newest row. It counts rows, since an insertion can overtake a retraction.
    #[serde(rename = "Settle")]
    Materialize,
    /// Appends a copy number to each row, so that duplicates differ in a result that has no key of its own.
    Copies,
    /// Splits up a row that has several copies, so that writing them can be spread over several steps.
    Repeat,
    Write(Write),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Source {
    pub table: String,
    /// The table columns that the query uses.
    pub columns: Vec<Column>,
    pub reading: Reading,
    pub event_time: Option<EventTime>,
    pub window: Option<Window>,
    /// Whether a record gives one row, with the bounds of its slice. Otherwise it gives one for each of its windows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_slice: bool,
    /// The windows that later operators assign to these rows. They can also make a record late.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_windows: Vec<Window>,
}

impl Source {
    /// The columns that expressions over the source's rows refer to.
    pub fn row_columns(&self) -> Vec<Column> {
        let bounds = Bound::ALL.into_iter().filter(|_| self.window.is_some()).map(Bound::column);
        self.columns.iter().cloned().chain(bounds).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// The position of the scanned topic among the job's inputs.
    pub input: usize,
    pub source: Source,
    pub calc: Calc,
    pub changes: Option<Changes>,
}

/// The changelog of a keyed table. Each record gives a row of the key, four cells that order its versions, and the
/// values. A record that deletes its row, or that the filters drop, has no values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub key: TableKey,
    /// Whether the first version cell is the event time in nanoseconds. Otherwise that cell is zero.
    pub by_event_time: bool,
}

impl Changes {
    pub const VERSION_CELLS: usize = 4;
    /// The number of cells after a change event's version: its time, and the positions of the values that it omits.
    pub const EVENT_CELLS: usize = 2;

    /// The columns of its rows.
    pub fn columns(&self, of_events: bool, values: &[Column]) -> Vec<Column> {
        let cells = Self::VERSION_CELLS + if of_events { Self::EVENT_CELLS } else { 0 };
        [&self.key.columns, &vec![Column::new("version", Metadata::Offset.kind()); cells], values].concat()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Calc {
    /// The filters, which are applied in order.
    pub filters: Vec<Expr>,
    /// The output expressions. A value that nothing reads is `None`, and is passed on as NULL.
    pub values: Vec<Option<Expr>>,
    /// Whether a failing retraction continues with NULLs, because older expressions may have emitted its row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_retractions: bool,
}

/// Conditions on `now()` and the key. A row passes while all of them hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClockFilter {
    /// The conditions that stay true for a row once they have become true.
    pub enters: Vec<Expr>,
    /// The conditions that stay false for a row once they have become false.
    pub stays: Vec<Expr>,
}

/// Describes how to read a time from a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub at: usize,
    pub units_per_milli: i64,
    /// If set, the column is the start of this kind of window, and the time is that window's end.
    pub start_of: Option<Window>,
    pub plus: Millis,
}

impl Clock {
    /// Reads the end of a window from one of its bounds. A session's start does not give that.
    pub fn of_window_end(at: usize, bound: Bound, window: Option<Window>) -> Option<Self> {
        let end = Self { at, units_per_milli: 1, start_of: None, plus: 0 };
        match bound {
            Bound::End => Some(end),
            Bound::Time => Some(Self { plus: 1, ..end }),
            Bound::Start => window.map(|_| Self { start_of: window, ..end }),
        }
    }

    /// `None` if the column is NULL.
    #[inline]
    pub fn try_read(&self, row: &[u8]) -> Option<Millis> {
        let time = Some(cell::nth(row, self.at)).filter(|time| *time != cell::NULL)?;
        let time = cell::int(time);
        let time = if self.units_per_milli == 1 { time } else { time.div_euclid(self.units_per_milli) };
        Some(self.start_of.map_or(time, |window| window.end_of(time)).saturating_add(self.plus))
    }

    /// An event time is never NULL.
    #[inline]
    pub fn read(&self, row: &[u8]) -> Millis {
        self.try_read(row).unwrap_or_default()
    }
}

/// The overlapping windows of an aggregate whose input has each row once, with the bounds of its slice of time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slices {
    pub window: Window,
    /// The key's columns that are bounds.
    pub bounds: Vec<(usize, Bound)>,
}

/// Has local aggregation group by slices of time that are as long as a session's gap, as well as by its key. It emits
/// each group's first and last time after the key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SessionSlices {
    pub time: Clock,
    pub gap: Millis,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub end: Clock,
    pub emit: Emit,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SortColumn {
    pub at: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// The order in which an operator processes the rows of a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub time: Clock,
    /// The sort columns: the time first, and then the tie-breakers.
    pub order: Vec<SortColumn>,
    /// Whether a row waits until the watermark has passed it. Otherwise rows are processed in arrival order.
    pub waits: bool,
}

/// A join. An output row is the left columns, the right columns, and then the mark of an `Alone::Marked` side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    pub sides: [Side; 2],
    pub writes_pairs: bool,
    /// The conditions that a pair must meet in addition to having equal keys.
    pub condition: Vec<Expr>,
    pub nulls_match: bool,
    /// Pairs of a left and a right column that must be equal, and that are not in the key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub equal: Vec<[usize; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Side {
    pub alone: Alone,
    /// When the watermark frees a row. If set, an unpaired row is emitted only then, and is never retracted.
    pub expiry: Option<Clock>,
    /// The row's time, which is stored after its key, and how much later the time of a match can be.
    pub reach: Option<(Clock, Millis)>,
}

impl Side {
    /// Whether a row that was emitted without a match is retracted once it finds one.
    pub fn retracts(&self) -> bool {
        self.expiry.is_none() && matches!(self.alone, Alone::IfUnmatched | Alone::Marked)
    }
}

/// When a join emits a row without a row from the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Alone {
    Never,
    IfUnmatched,
    IfMatched,
    /// The row is always emitted, with a flag that says whether it has a match.
    Marked,
}

/// A temporal join. The right input is a scan's `Changes`. An output row is the left columns and then the right values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Temporal {
    /// The time at which to look up the right row, or `None` for processing time.
    pub as_of: Option<Clock>,
    pub condition: Vec<Expr>,
    pub keeps_unmatched: bool,
}

/// An ASOF JOIN. Each side's rows have their time after the key. An output row is the left columns and the right ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AsOfJoin {
    /// Whether the match is the next right row in time. Otherwise it is the last one before.
    pub looks_ahead: bool,
    /// Whether a right row of the same time is no match.
    pub is_strict: bool,
    /// Of right rows with the same time, the last in this order is the match.
    pub ties: Vec<SortColumn>,
}

/// A Top-N operator. It emits the first rows of each key, with their rank appended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub numbering: Numbering,
    pub order: Vec<SortColumn>,
    /// How many columns of `order` came from the query. The rest break ties, and do not separate peers.
    pub declared: usize,
    pub limit: i64,
    pub keeping: Keeping,
    /// If set, the rows are emitted only once, at this time.
    pub closing: Option<Clock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Keeping {
    /// Keeps every row, since any of them may reach the top when others are retracted.
    All,
    Best,
    /// Keeps the rows that arrive first, so nothing is ever retracted.
    First,
}

/// An OVER aggregation. It emits each row with its results appended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Over {
    pub sequence: Sequence,
    /// How many of the sort columns came from the query. Rows that are equal in those columns are peers.
    pub declared: usize,
    pub frame: Frame,
    pub calls: Vec<Call>,
    /// The LAG columns, after the calls: a column of a full frame's first row, and a default from the current row.
    pub lags: Vec<(usize, Option<usize>)>,
}

/// How far before the current row a frame begins. `None` means UNBOUNDED PRECEDING.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Frame {
    Rows(Option<i64>),
    /// A distance in the units of the time column. The frame also includes the row's later peers.
    Range(Option<i64>),
}

/// A MATCH_RECOGNIZE operator. For each match it emits the key followed by the terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub sequence: Sequence,
    pub program: Vec<Instruction>,
    pub variables: Vec<(String, Test)>,
    pub terms: Vec<Term>,
    pub within: Option<Millis>,
    pub skip: Skip,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Test {
    Always,
    /// The condition depends only on the row, and this column holds its result.
    Column(usize),
    /// The condition is evaluated over the terms, as they would be if the row were added to the match.
    Terms(Expr),
}

/// Something that a partial match remembers of the rows of one variable, or of all its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Term {
    pub variable: Option<usize>,
    pub value: TermValue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TermValue {
    First { at: usize, offset: usize },
    Last { at: usize, offset: usize },
    Aggregate(Call),
    Classifier,
}

/// The node that writes the job's output. Its input rows are the key columns followed by the value columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    /// The key columns, or `None` if records have no key.
    pub key: Option<Vec<Column>>,
    pub columns: Vec<Column>,
    pub rows_change: bool,
    /// The key columns that routed a row to its task. They also choose its output partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Vec<usize>>,
}

//! What each kind of node does, in the form in which a job stores it. A `usize` is a position in the input's rows.

use logmill_formats::{Column, ColumnType};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::plan::{Emit, Function, Source};
use crate::streaming::{Instruction, Skip};
use crate::table::TableKey;
use crate::window::Window;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum Op {
    Scan(Box<Scan>),
    Calc(Calc),
    Union,
    /// A row for each of a row's windows, with the window's bounds after its columns.
    Windows {
        window: Window,
        time: Clock,
    },
    /// A row for each element of the arrays that are its first columns, side by side, with the elements after its columns.
    Unnest {
        arrays: usize,
        keeps_null: bool,
        keeps_empty: bool,
    },
    /// From the [`Changes`] of a scan to insertions and retractions, each its key and then its values.
    Latest {
        in_order: bool,
    },
    /// The same for a scan that follows change events.
    ChangeEvents,
    /// What one step adds to each group of the aggregate that follows, before the shuffle.
    Combine {
        calls: Vec<Call>,
    },
    /// Writes its key, and then its calls' results.
    Aggregate {
        calls: Vec<Call>,
        closing: Option<Closing>,
        /// The calls whose results it writes, if a replacement has made that other than all in their order.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shown: Option<Vec<usize>>,
    },
    Join(Box<Join>),
    Temporal(Temporal),
    Rank(Rank),
    /// Holds rows until their session has ended, and writes them with its bounds after their columns.
    Session {
        sequence: Sequence,
        gap: Millis,
    },
    Over(Over),
    Pattern(Box<Pattern>),
    ClockFilter(ClockFilter),
    /// Keeps a count of each row of a key, since an insertion can overtake a retraction, and shows the newest.
    Settle,
    /// Numbers the copies of each row, after its columns, for a result that has no key of its own.
    Copies,
    /// Parts a row that comes in several copies, so that writing them can spread over steps.
    Repeat,
    Write(Write),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// Its position among the job's inputs.
    pub input: usize,
    pub source: Source,
    pub calc: Calc,
    pub changes: Option<Changes>,
}

/// Each record of a keyed table gives a row: the key, four cells that order its versions, and then the values. A record
/// that deletes its row, or that the filters drop, has no values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub key: TableKey,
    /// The first of the four is the event time, in nanoseconds. Otherwise it is zero.
    pub by_event_time: bool,
}

impl Changes {
    pub const VERSION_CELLS: usize = 4;
    /// A change event has these after its version: when it was made, and the positions of the values that it leaves out.
    pub const EVENT_CELLS: usize = 2;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Calc {
    /// Applied in order.
    pub filters: Vec<Expr>,
    /// One that nothing reads is `None`, and travels as NULL.
    pub values: Vec<Option<Expr>>,
    /// A retraction that fails goes on with NULL for what is computed, since earlier expressions may have written its row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_retractions: bool,
}

/// Conditions on `now()` and the key. A row passes while all of them hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClockFilter {
    /// Once one of these holds for a row, it goes on holding.
    pub enters: Vec<Expr>,
    /// Once one of these has failed for a row, it goes on failing.
    pub stays: Vec<Expr>,
}

/// A time that a row holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub at: usize,
    pub units_per_milli: i64,
    /// The column is the start of such a window, and the time is its end.
    pub start_of: Option<Window>,
    pub plus: Millis,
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

/// The order in which the rows of a key are taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub time: Clock,
    /// The time, and then what breaks ties.
    pub order: Vec<SortColumn>,
    /// A row waits until the watermark has passed it. Otherwise rows are taken as they come.
    pub waits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub measure: Measure,
    /// `None` for `count(*)`.
    pub argument: Option<(usize, ColumnType)>,
    /// Only rows in which this column is true count.
    pub filter: Option<usize>,
    pub keeps_nulls: bool,
    pub distinct: bool,
    /// `min` and `max` go by these before the value, and so give the first and the last.
    pub order: Vec<SortColumn>,
    /// Rows can be taken back.
    pub retracts: bool,
    pub result: Column,
    /// A replacement has left it out. It keeps its place in each group's state, and takes no rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retired: bool,
}

impl Call {
    /// Whether its result is read from its elements. Its scalar then counts them.
    pub fn reads_bag(&self) -> bool {
        match self.measure {
            Measure::Basic(function) => self.retracts && matches!(function, Function::Min | Function::Max),
            _ => true,
        }
    }

    pub fn keeps_elements(&self) -> bool {
        self.distinct || self.reads_bag()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Measure {
    Basic(Function),
    Array,
    Concatenation {
        separator: String,
    },
    Percentile {
        fraction: f64,
        approximate: bool,
    },
    DistinctEstimate,
    /// The first value at which this fraction of them has been reached.
    DiscretePercentile {
        fraction: f64,
        descending: bool,
    },
    /// The most frequent value. Of several, it is the first in their order.
    Mode {
        descending: bool,
    },
    BitAnd,
    BitOr,
    BitXor,
}

/// Its rows are the left's columns and then the right's, and then the mark of a side that has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    pub sides: [Side; 2],
    pub writes_pairs: bool,
    /// What must hold of a pair beyond its keys being equal.
    pub condition: Vec<Expr>,
    pub nulls_match: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Side {
    pub alone: Alone,
    /// When the watermark frees a row. A side that has this writes a row alone only then, and retracts nothing.
    pub expiry: Option<Clock>,
    /// The row's time, which follows its key, and how far after it the time of a match can be.
    pub reach: Option<(Clock, Millis)>,
}

/// When a row is written without a partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Alone {
    Never,
    IfUnmatched,
    IfMatched,
    /// Always, with whether it has a match.
    Marked,
}

/// The right input is a scan's [`Changes`]. Its rows are the left's columns, and then the right's values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Temporal {
    /// `None` for processing time.
    pub as_of: Option<Clock>,
    pub condition: Vec<Expr>,
    pub keeps_unmatched: bool,
}

/// Writes the first rows of each key, with their places after their columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub numbering: Numbering,
    pub order: Vec<SortColumn>,
    /// How many of `order` the query gave. The others break ties, and do not part peers.
    pub declared: usize,
    pub limit: i64,
    pub keeping: Keeping,
    /// The rows are written once, at this time.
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
    /// Any row may come to the top when others are retracted.
    All,
    Best,
    /// Those that come first stay, so nothing is retracted.
    First,
}

/// Writes each row with its results after its columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Over {
    pub sequence: Sequence,
    /// How many of the order's columns the query gave. Rows that agree in them are peers.
    pub declared: usize,
    pub frame: Frame,
    pub calls: Vec<Call>,
    /// After the calls: a column of the frame's first row if the frame is full, and otherwise one of the row itself.
    pub lags: Vec<(usize, Option<usize>)>,
}

/// How far back from a row its frame begins. `None` is all the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Frame {
    Rows(Option<i64>),
    /// In the units of the time column. The frame also has the row's later peers.
    Range(Option<i64>),
}

/// Writes its key and then its terms, for each match.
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
    /// It depends on the row alone, and this column has the answer.
    Column(usize),
    /// Over the terms, as they would be with the row.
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

/// Its input is the columns of the key, and then those of the value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    /// `None` if records have no key.
    pub key: Option<Vec<Column>>,
    pub columns: Vec<Column>,
    pub rows_change: bool,
    /// The parts of the key that chose the task in which a row is. They choose its partition too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Vec<usize>>,
}

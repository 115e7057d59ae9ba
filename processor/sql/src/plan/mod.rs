//! A job's plan, in our own versioned form. A job stores it, and is never planned again.
//!
//! A job with one table and one stage has a [`JobPlan`], and any other has a [`Graph`]. Each is JSON, so a later version can add a field that has a default. The ids of operators name their state.

pub(crate) mod explain;
pub(crate) mod graph;
mod idle;

use logmill_catalog::Job;
pub(crate) use logmill_catalog::Start;
use logmill_formats::{Column, ColumnType};
use logmill_types::jobs::EngineKind;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

use self::graph::Graph;
use crate::error::unreadable;
use crate::expr::Expr;
use crate::table::{Encoding, EventTime, Reading, TableKey};
use crate::window::{Bound, ViewTime, Window};

pub(crate) const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Plan {
    OneStage(Box<JobPlan>),
    Graph(Box<Graph>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobPlan {
    pub version: u32,
    pub source: Source,
    /// The filters on the source's rows, which are applied in order.
    pub filters: Vec<Expr>,
    pub body: Body,
    /// The fields of each output record.
    pub columns: Vec<Column>,
    pub options: JobOptions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Source {
    pub table: String,
    /// The table columns that the query uses.
    pub columns: Vec<Column>,
    pub reading: Reading,
    pub event_time: Option<EventTime>,
    pub window: Option<Window>,
    /// If true, each record produces one row for each of its windows, with the window's bounds appended. Otherwise it
    /// produces one row, and an aggregate assigns the windows.
    pub row_per_window: bool,
    /// The windows that later operators assign to these rows. They can also make a record late.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_windows: Vec<Window>,
}

impl Source {
    /// The columns that expressions over the source's rows refer to.
    pub fn row_columns(&self) -> Vec<Column> {
        let bounds = Bound::ALL.into_iter().filter(|_| self.row_per_window).map(Bound::column);
        self.columns.iter().cloned().chain(bounds).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    /// Each row is written once. `key` holds positions in `values`.
    Append {
        values: Vec<Expr>,
        key: Vec<usize>,
    },
    /// The input's rows can change, and each output row tracks the latest input row with its key.
    Latest {
        id: u32,
        key: TableKey,
        values: Vec<Expr>,
    },
    Aggregate(Aggregate),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Aggregate {
    pub id: u32,
    pub keys: Vec<GroupKey>,
    pub calls: Vec<Call>,
    /// The HAVING conditions. Both they and `values` read a row of the keys followed by the calls' results.
    pub having: Vec<Expr>,
    pub values: Vec<Expr>,
    /// The name and the position among `keys` of each column of the output's key.
    pub output_key: Vec<(String, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view_time: Option<ViewTime>,
}

impl Aggregate {
    pub fn is_windowed(&self) -> bool {
        self.keys.iter().any(|key| matches!(key.source, KeySource::Window(_)))
    }

    /// The columns that `having` and `values` refer to.
    pub fn row_columns(&self) -> Vec<Column> {
        let results = self.calls.iter().map(|call| &call.result);
        self.keys.iter().map(|key| &key.column).chain(results).cloned().collect()
    }

    /// Whether the output uses the call. One that a job replacement has removed still has a slot in each group's state.
    pub fn uses_call(&self, at: usize) -> bool {
        self.having.iter().chain(&self.values).flat_map(Expr::columns).any(|column| column == self.keys.len() + at)
    }

    /// Returns what the source computes: the keys other than window bounds, and then the call arguments.
    pub fn inputs(&self) -> Vec<Expr> {
        let arguments = self.calls.iter().filter_map(|call| Some(&call.argument.as_ref()?.0));
        self.value_keys().map(|(_, expr)| expr).chain(arguments).cloned().collect()
    }

    /// The keys that are not a window's bounds. Their text decides which task owns a group.
    pub fn value_keys(&self) -> impl Iterator<Item = (&Column, &Expr)> {
        self.keys
            .iter()
            .filter_map(|key| if let KeySource::Value(expr) = &key.source { Some((&key.column, expr)) } else { None })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GroupKey {
    pub column: Column,
    pub source: KeySource,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum KeySource {
    Value(Expr),
    Window(Bound),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub function: Function,
    /// The argument, or `None` for `count(*)`. A FILTER is folded into it, and makes it NULL for excluded rows.
    pub argument: Option<(Expr, ColumnType)>,
    pub distinct: bool,
    pub result: Column,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Function {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Variance { of_sample: bool, root: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Emit {
    /// Emits a result at the window's end, and again at each correction.
    #[default]
    Close,
    /// Emits a result at each change.
    Update,
    /// Emits a result once, after the grace period.
    Final,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobOptions {
    pub start: Start,
    pub grace: Millis,
    pub emit: Emit,
    pub idle_advance: bool,
    pub fail_on_error: bool,
    /// Windows that end at or before this time had already been dropped when a job replacement extended `grace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_until: Option<Millis>,
}

impl JobOptions {
    /// The watermark from which a record is late for the window that has this end.
    pub fn late_at(&self, end: Millis) -> Millis {
        if Some(end) <= self.closed_until { end } else { end + self.grace }
    }

    /// Whether a window is written. One that begins before the job's start time may lack records, so it is not.
    pub fn writes_window(&self, start: Millis) -> bool {
        match self.start {
            Start::Earliest => true,
            Start::Latest(time) | Start::At(time) => start >= time,
        }
    }
}

impl Plan {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a plan has no maps")
    }

    pub fn decode(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let decoded = serde_json::from_str(text).and_then(|Versioned { version }| match version {
            VERSION => serde_json::from_str(text).map(Self::OneStage),
            graph::VERSION => serde_json::from_str(text).map(Self::Graph),
            other => Err(serde::de::Error::custom(format!("it has version {other}"))),
        });
        decoded.map_err(|cause| unreadable("the job's plan", cause))
    }

    /// Decodes a job's plan. Fails unless the job runs a query.
    pub fn of(job: &Job) -> Result<Self> {
        if job.program.engine == EngineKind::Sql {
            return Self::decode(&job.program.plan);
        }
        Err(Error::invalid(format!("`{}` is a {}, and runs no query", job.name, job.program.engine))
            .with_help(format!("see `logmill job show {}`", job.name)))
    }

    pub fn options(&self) -> &JobOptions {
        match self {
            Self::OneStage(plan) => &plan.options,
            Self::Graph(graph) => &graph.options,
        }
    }

    pub fn options_mut(&mut self) -> &mut JobOptions {
        match self {
            Self::OneStage(plan) => &mut plan.options,
            Self::Graph(graph) => &mut graph.options,
        }
    }

    pub fn sources(&self) -> Vec<&Source> {
        self.sources_by_input().into_iter().map(|(_, source)| source).collect()
    }

    /// Returns each source with the position of its topic among the job's inputs.
    pub fn sources_by_input(&self) -> Vec<(usize, &Source)> {
        match self {
            Self::OneStage(plan) => vec![(0, &plan.source)],
            Self::Graph(graph) => graph.scans().map(|scan| (scan.input, &scan.source)).collect(),
        }
    }

    /// The fields of each output record.
    pub fn columns(&self) -> &[Column] {
        match self {
            Self::OneStage(plan) => &plan.columns,
            Self::Graph(graph) => graph.write().map_or(&[], |write| &write.columns),
        }
    }

    pub fn state_ttl(&self) -> Option<Millis> {
        if let Self::Graph(graph) = self { graph.state_ttl } else { None }
    }

    pub fn encoding(&self) -> Option<&Encoding> {
        match self {
            Self::OneStage(plan) => plan.encoding.as_ref(),
            Self::Graph(graph) => graph.encoding.as_ref(),
        }
    }

    pub fn set_encoding(&mut self, encoding: Option<Encoding>) {
        match self {
            Self::OneStage(plan) => plan.encoding = encoding,
            Self::Graph(graph) => graph.encoding = encoding,
        }
    }

    pub fn follows_watermark(&self) -> bool {
        match self {
            Self::OneStage(plan) => plan.follows_watermark(),
            Self::Graph(graph) => graph.follows_watermark(),
        }
    }

    pub fn windows(&self) -> Vec<Window> {
        let of = |node: &graph::Node| match &node.op {
            graph::Op::Scan(scan) => scan.source.window,
            graph::Op::Windows { window, .. } => Some(*window),
            _ => None,
        };
        match self {
            Self::OneStage(plan) => plan.source.window.into_iter().collect(),
            Self::Graph(graph) => graph.nodes.iter().filter_map(of).collect(),
        }
    }

    /// Returns the views whose watermarks the job waits for.
    pub fn followed_views(&self) -> Vec<&str> {
        let is_of_view = |time: &Option<EventTime>| time.as_ref().is_some_and(|time| time.from_view);
        match self {
            Self::OneStage(plan) if plan.follows_watermark() && is_of_view(&plan.source.event_time) => {
                vec![plan.source.table.as_str()]
            }
            Self::OneStage(_) => Vec::new(),
            Self::Graph(graph) => {
                let followed =
                    graph.inputs.iter().filter(|input| input.holds_watermark && is_of_view(&input.event_time));
                followed.map(|input| input.topic.as_str()).collect()
            }
        }
    }
}

impl JobPlan {
    pub fn follows_watermark(&self) -> bool {
        matches!(&self.body, Body::Aggregate(aggregate) if aggregate.is_windowed())
    }
}

/// The batch size. It amortises the cost of a call into Arrow, while the columns still fit in the CPU cache.
const ROWS_PER_CALL: usize = 4096;

/// A record of a few bytes takes room in every column, so wide rows are taken fewer at a time.
const VALUES_PER_CALL: usize = 128 << 10;

/// Returns how many records to process at once. `width` is the largest number of columns in any of the job's rows.
pub(crate) fn records_per_call(source: &Source, width: usize) -> usize {
    let rows = ROWS_PER_CALL.min(VALUES_PER_CALL / width.max(source.columns.len()).max(1));
    (rows / source.window.map_or(1, |window| window.per_record())).max(1)
}

pub(crate) fn is_written_once(options: &JobOptions) -> bool {
    options.emit == Emit::Final || options.emit == Emit::Close && options.grace == 0
}

//! A job's plan: a graph of nodes that exchange insertions and retractions. A job stores it, and is never planned again.
//!
//! It is JSON, so a later version can add a field that has a default. A node's state is stored under its position, until
//! a job replacement gives the node a stable `name`.

mod calls;
pub(crate) mod explain;
mod idle;
mod nodes;
mod options;
mod over_window;
mod properties;
mod settings;
mod version1;

use logmill_catalog::Job;
pub(crate) use logmill_catalog::Start;
use logmill_formats::Column;
use logmill_runtime::{IdleRules, InputRole, InputRules, Rules};
use logmill_types::jobs::EngineKind;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::calls::*;
pub(crate) use self::nodes::*;
pub(crate) use self::options::{Emit, JobOptions, is_written_once};
pub(crate) use self::over_window::*;
pub(crate) use self::version1::ONE_STAGE_OPERATOR;
use crate::error::unreadable;
use crate::expr::Expr;
use crate::optimizer::Sizes;
use crate::table::{Encoding, EventTime};
use crate::window::{ViewTime, Window};

const VERSION: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plan {
    pub version: u32,
    /// The job's inputs, one for each topic.
    pub inputs: Vec<Input>,
    /// The nodes in topological order. The last one writes the output.
    pub nodes: Vec<Node>,
    pub options: JobOptions,
    pub state_ttl: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view_time: Option<ViewTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    /// The column names that each table had at planning time. Rows in the job's state have a slot for each.
    pub tables: Vec<(String, Vec<String>)>,
    /// Whether the planner made the rewrites that change what is stored. A plan that takes over the state must agree.
    #[serde(default)]
    pub is_optimized: bool,
    /// Set if the state began under a plan of version 1. The text of these key columns then chooses a key's task and
    /// partition, because the job's topic already has each key there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_key: Option<Vec<Column>>,
    /// The sizes by which its joins were ordered. A plan that is to take over the state goes by the same.
    #[serde(default, skip_serializing_if = "Sizes::is_empty")]
    pub sizes: Sizes,
    /// The name and the revision of each plain view whose query is part of the plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    pub topic: String,
    pub event_time: Option<EventTime>,
    pub holds_watermark: bool,
    /// Whether an operator needs these rows in time order, which makes a record behind the watermark late.
    pub is_sequenced: bool,
    /// Whether the input is the lookup side of a processing-time temporal join.
    pub is_preloaded: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Port>,
    pub keying: Keying,
    /// The columns of the node's output rows.
    pub columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Port {
    pub node: usize,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Route {
    Local,
    ByKey,
    Broadcast,
}

/// The key of an operator's input rows is their first `width` cells. The first `hashed` cells choose the owning task.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Keying {
    pub hashed: usize,
    pub width: usize,
}

impl Plan {
    pub fn new(inputs: Vec<Input>, nodes: Vec<Node>, options: JobOptions) -> Self {
        let (state_ttl, view_time, encoding, tables, is_optimized, text_key, sizes, views) = Default::default();
        Self {
            version: VERSION,
            inputs,
            nodes,
            options,
            state_ttl,
            view_time,
            encoding,
            tables,
            is_optimized,
            text_key,
            sizes,
            views,
        }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a plan has no maps")
    }

    pub fn decode(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let decoded = serde_json::from_str(text).and_then(|Versioned { version }| match version {
            1 => serde_json::from_str(text).map(version1::OneStagePlan::convert),
            2 | VERSION => serde_json::from_str(text).map(|plan| Ok(Self { version: VERSION, ..plan })),
            other => Err(serde::de::Error::custom(format!("it has version {other}"))),
        });
        decoded.map_err(|cause| unreadable("the job's plan", cause))?
    }

    /// Decodes a job's plan. Fails unless the job runs a query.
    pub fn of(job: &Job) -> Result<Self> {
        if job.program.engine == EngineKind::Sql {
            return Self::decode(&job.program.plan);
        }
        Err(Error::invalid(format!("`{}` is a {}, and runs no query", job.name, job.program.engine))
            .with_help(format!("see `logmill job show {}`", job.name)))
    }

    pub fn sources(&self) -> Vec<&Source> {
        self.scans().map(|scan| &scan.source).collect()
    }

    /// The fields of each output record.
    pub fn columns(&self) -> &[Column] {
        self.write().map_or(&[], |write| &write.columns)
    }

    pub fn windows(&self) -> Vec<Window> {
        let of = |node: &Node| match &node.op {
            Op::Scan(scan) => scan.source.window,
            Op::Windows { window, .. } => Some(*window),
            _ => None,
        };
        self.nodes.iter().filter_map(of).collect()
    }

    /// Returns the views whose watermarks the job waits for.
    pub fn followed_views(&self) -> Vec<&str> {
        let is_followed = |it: &&Input| it.holds_watermark && it.event_time.as_ref().is_some_and(|time| time.from_view);
        self.inputs.iter().filter(is_followed).map(|input| input.topic.as_str()).collect()
    }

    pub fn keeps_state(&self) -> bool {
        self.nodes.iter().any(|node| node.op.has_state())
    }

    /// Whether the job only filters and projects the records of one stream.
    pub fn only_copies(&self) -> bool {
        let is_plain = |node: &Node| matches!(node.op, Op::Repeat | Op::Write(_));
        matches!(&self.nodes[0].op, Op::Scan(scan) if scan.changes.is_none()) && self.nodes[1..].iter().all(is_plain)
    }

    /// Returns the aggregate that could write its rows as upserts: its key is the output's, and nothing but filters and
    /// expressions follows it.
    pub fn upserting_aggregate(&self) -> Option<usize> {
        let width = self.write().filter(|write| write.rows_change)?.key.as_ref()?.len();
        let mut id = self.nodes.last()?.inputs[0].node;
        if let Op::Calc(calc) = &self.nodes[id].op {
            id = self.nodes[id].inputs[0].node;
            let is_key = |part: &Option<Expr>| {
                part.as_ref().and_then(Expr::as_column).is_some_and(|at| at < self.nodes[id].keying.width)
            };
            calc.values[..width].iter().all(is_key).then_some(())?;
        }
        matches!(self.nodes[id].op, Op::Aggregate { .. }).then_some(id)
    }

    /// Returns the id that prefixes the keys of a node's state.
    pub fn name(&self, node: usize) -> usize {
        self.nodes[node].name.unwrap_or(node)
    }

    pub fn write(&self) -> Option<&Write> {
        if let Op::Write(write) = &self.nodes.last()?.op { Some(write) } else { None }
    }

    /// Whether a node writes its rows in the step that reads their records.
    pub fn is_direct(&self, node: usize) -> bool {
        let Node { op, inputs, .. } = &self.nodes[node];
        matches!(op, Op::Scan(_)) || matches!(op, Op::LocalAggregate { .. }) && self.is_direct(inputs[0].node)
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.nodes.iter().filter_map(|node| if let Op::Scan(scan) = &node.op { Some(&**scan) } else { None })
    }

    /// Returns the largest number of shuffles on any path from a table to the output.
    pub fn shuffles(&self) -> usize {
        let mut depths: Vec<usize> = Vec::new();
        for node in &self.nodes {
            let after = |port: &Port| depths[port.node] + usize::from(port.route != Route::Local);
            depths.push(node.inputs.iter().map(after).max().unwrap_or(0));
        }
        depths.pop().unwrap_or(0)
    }

    pub fn follows_watermark(&self) -> bool {
        self.inputs.iter().any(|input| input.holds_watermark)
    }

    pub fn rules(&self) -> Rules {
        let timed = self.inputs.iter().filter(|input| input.holds_watermark);
        let timeout = timed.filter_map(|input| input.event_time.as_ref()?.idle_timeout).max();
        let waits = self.nodes.iter().any(|node| node.op.waits_for_watermark());
        let width = self.nodes.iter().map(|node| node.columns.len()).max().unwrap_or(1);
        let watermark = waits.then_some(IdleRules { timeout, advance: self.options.idle_advance });
        let shuffle = (self.shuffles() > 0).then_some(self.text_key.as_ref().map_or(0, |_| ONE_STAGE_OPERATOR));
        let records_per_call = self.scans().map(|scan| records_per_call(&scan.source, width)).min().unwrap_or(1);
        Rules { watermark, shuffle, fail_on_error: self.options.fail_on_error, records_per_call }
    }

    pub fn input_rules(&self, input: usize) -> InputRules {
        let Input { event_time, holds_watermark, is_sequenced, is_preloaded, .. } = &self.inputs[input];
        let role = match (holds_watermark, is_preloaded) {
            (true, _) => InputRole::Timed,
            (_, true) => InputRole::Preloaded,
            _ => InputRole::Untimed,
        };
        let event_time = event_time.as_ref().map(|time| time.rules(is_sequenced.then_some(self.options.grace)));
        let names_schemas = self.scans().any(|scan| scan.input == input && scan.source.reading.layout.names_schemas());
        InputRules { event_time, role, names_schemas }
    }
}

/// The batch size. It amortises the cost of a call into Arrow, while the columns still fit in the CPU cache.
const ROWS_PER_CALL: usize = 4096;

/// A record of a few bytes takes room in every column, so wide rows are taken fewer at a time.
const VALUES_PER_CALL: usize = 128 << 10;

/// Returns how many records to process at once. `width` is the largest number of columns in any of the job's rows.
fn records_per_call(source: &Source, width: usize) -> usize {
    let rows = ROWS_PER_CALL.min(VALUES_PER_CALL / width.max(source.columns.len()).max(1));
    (rows / source.window.filter(|_| !source.by_slice).map_or(1, |window| window.per_record())).max(1)
}

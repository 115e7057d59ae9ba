//! The plan of a job with several tables or stateful operators: a graph of nodes that exchange insertions and
//! retractions. A node's state is stored under its position, until a job replacement gives the node a stable `name`.

mod explain;
mod nodes;

use logmill_formats::Column;
use logmill_runtime::{IdleRules, InputRole, InputRules, Rules};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

pub(crate) use self::nodes::*;
use super::JobOptions;
use crate::plan::records_per_call;
use crate::table::{Encoding, EventTime};
use crate::window::ViewTime;

pub(crate) const VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Graph {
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

impl Op {
    pub fn has_state(&self) -> bool {
        use Op::*;
        !matches!(self, Scan(_) | Calc(_) | Union | Windows { .. } | Unnest { .. } | Combine { .. } | Repeat | Write(_))
    }

    pub fn waits_for_watermark(&self) -> bool {
        match self {
            Self::Aggregate { closing, .. } => closing.is_some(),
            Self::Join(join) => join.sides[0].expiry.is_some(),
            Self::Rank(rank) => rank.closing.is_some(),
            Self::Over(Over { sequence, .. }) | Self::Session { sequence, .. } => sequence.waits,
            Self::Pattern(pattern) => pattern.sequence.waits,
            Self::Temporal(_) => true,
            _ => false,
        }
    }

    /// Whether the operator's timers use processing time rather than the watermark.
    pub fn follows_clock(&self) -> bool {
        matches!(self, Self::ClockFilter(_))
    }

    /// Whether `state_ttl` applies, which it does if the operator keeps per-key state that the watermark does not free.
    pub fn can_forget(&self) -> bool {
        match self {
            Self::Over(over) => !(over.sequence.waits && matches!(over.frame, Frame::Range(Some(_)))),
            Self::ChangeEvents => false,
            Self::Pattern(pattern) => pattern.within.is_none() || !pattern.sequence.waits,
            _ => self.has_state() && !self.waits_for_watermark() && !self.follows_clock(),
        }
    }

    /// How far the times of the operator's pending output can lag behind its watermark.
    pub fn lag(&self) -> Millis {
        match self {
            Self::Join(join) => join.sides.iter().filter_map(|side| Some(side.reach?.1)).max().unwrap_or(0).max(0),
            Self::Session { .. } => 1,
            _ => 0,
        }
    }
}

impl Graph {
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
        matches!(op, Op::Scan(_)) || matches!(op, Op::Combine { .. }) && self.is_direct(inputs[0].node)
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
        let shuffle = (self.shuffles() > 0).then_some(0);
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

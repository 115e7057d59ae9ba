//! Renders a plan as readable text: its stages, the shuffles between them, and each state with what bounds it.

use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::units::{counted, format_duration};

use super::{Alone, Calc, Call, Frame, Join, Keeping, Node, Op, Plan, Route, Source};
use crate::error::SqlResult;
use crate::expr::Expr;
use crate::functions::{StepClock, as_written};
use crate::window::Window;

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn names(columns: &[Column]) -> String {
    list(columns.iter().map(|column| &column.name))
}

pub(crate) fn show(expr: &Expr, over: &[Column]) -> Result<String> {
    let names: Vec<_> = over.iter().map(|column| column.name.clone()).collect();
    Ok(as_written(expr.to_datafusion(&names, &StepClock::default())?).sql()?.human_display().to_string())
}

fn read_lines(source: &Source) -> Vec<String> {
    let decoded = if source.columns.is_empty() { "no column".to_owned() } else { names(&source.columns) };
    let window = source.window.map(|window| assigning(window, source.by_slice));
    [format!("read {}, decoding {decoded}", source.table)].into_iter().chain(window).collect()
}

fn assigning(window: Window, by_slice: bool) -> String {
    format!("assign {}{}", if by_slice && window.per_record() > 1 { "slices of " } else { "" }, window.describe())
}

fn results(calls: &[Call]) -> String {
    list(calls.iter().filter(|call| !call.is_retired).map(|call| &call.result.name))
}

fn condition(parts: &[Expr], over: &[Column]) -> Result<String> {
    let parts = parts.iter().map(|part| show(part, over)).collect::<Result<Vec<_>>>()?;
    Ok(if parts.is_empty() { String::new() } else { format!(", where {}", parts.join(" AND ")) })
}

fn calc_lines(calc: &Calc, over: &[Column], columns: &[Column]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for filter in &calc.filters {
        lines.push(format!("keep rows where {}", show(filter, over)?));
    }
    let named = calc.values.iter().zip(&columns[columns.len() - calc.values.len()..]);
    for (value, column) in named.filter_map(|(value, column)| Some((value.as_ref()?, column))) {
        // A value that the query does not name is named after its own text, with its table's name before each column.
        match column.name.contains('.') {
            _ if value.as_column().is_some() => {}
            true if value.uncast().as_column().is_some() => {}
            true => lines.push(format!("compute {}", show(value, over)?)),
            false => lines.push(format!("compute {} AS {}", show(value, over)?, column.name)),
        }
    }
    Ok(lines)
}

fn join_name(join: &Join) -> String {
    let sides = match (join.writes_pairs, join.sides[0].alone, join.sides[1].alone) {
        (true, Alone::Never, Alone::Never) => "inner",
        (true, _, Alone::Never) => "left",
        (true, Alone::Never, _) => "right",
        (true, ..) => "full",
        (_, Alone::IfUnmatched, _) | (.., Alone::IfUnmatched) => "anti",
        _ => "semi",
    };
    let side = &join.sides[0];
    format!("{sides} {}join", if side.reach.is_some() { "interval " } else { side.expiry.map_or("", |_| "window ") })
}

impl Plan {
    /// Describes what a node does, and what state it keeps.
    fn describe(&self, node: &Node, input: &[Column]) -> Result<(Vec<String>, &'static str)> {
        let key = names(&input[..node.keying.width.min(input.len())]);
        let by = |order: &[super::SortColumn]| {
            list(order.iter().map(|by| format!("{}{}", input[by.at].name, if by.descending { " DESC" } else { "" })))
        };
        let (line, state) = match &node.op {
            Op::Scan(scan) => {
                let calc = calc_lines(&scan.calc, &scan.source.row_columns(), &node.columns)?;
                return Ok(([read_lines(&scan.source), calc].concat(), ""));
            }
            Op::Calc(calc) => return Ok((calc_lines(calc, input, &node.columns)?, "")),
            Op::Repeat => return Ok((Vec::new(), "")),
            Op::Union if node.inputs.len() == 1 => return Ok((Vec::new(), "")),
            Op::Union => ("put the rows together".to_owned(), ""),
            Op::Windows { window, by_slice, .. } => (assigning(*window, *by_slice), ""),
            Op::Unnest { arrays, .. } => (format!("unnest {}", names(&input[..*arrays])), ""),
            Op::Latest { .. } | Op::ChangeEvents => {
                let state = if node.op.upserts() { "an entry for each key" } else { "a row for each key" };
                (format!("follow the latest row of each ({key})"), state)
            }
            Op::LocalAggregate { calls, .. } => (format!("aggregate [{}] by ({key}) in each task", results(calls)), ""),
            Op::Aggregate { calls, .. } => match calls.iter().any(Call::keeps_elements) {
                true => ("merge the groups".to_owned(), "an entry for each group and each of its distinct values"),
                false => ("merge the groups".to_owned(), "an entry for each group"),
            },
            Op::Join(join) => {
                let equal = join.equal.iter().map(|[left, _]| &input[*left]).chain(&input[..node.keying.width]);
                let (key, condition) = (list(equal.map(|it| &it.name)), condition(&join.condition, &node.columns)?);
                (format!("{} on ({key}){condition}", join_name(join)), "the rows of both sides")
            }
            Op::Temporal(join) => {
                let time = join.as_of.map_or("processing time", |as_of| &input[as_of.at].name);
                let line =
                    format!("temporal join on ({key}) as of {time}{}", condition(&join.condition, &node.columns)?);
                (line, "unbounded, the table's row for each key. Other rows and versions stay")
            }
            Op::Values(rows) => (format!("give {} of constants", counted(rows.len() as u64, "row")), ""),
            Op::Lookup(join) => (
                format!("lookup join on ({key}){}", condition(&join.condition, &node.columns)?),
                "unbounded, the table's rows. Other rows stay",
            ),
            Op::AsOfJoin(_) => {
                (format!("ASOF join on ({key}) by {}", input[node.keying.width].name), "the rows of both sides")
            }
            Op::OverWindow(over) => {
                let (added, order) = (names(&node.columns[input.len()..]), by(&over.order[..over.declared]));
                let order = if order.is_empty() { order } else { format!(" in order of {order}") };
                (format!("compute [{added}] within ({key}){order}"), "every row with its results")
            }
            Op::Rank(rank) => (
                format!(
                    "rank by {} within ({key}), and keep the first {}",
                    by(&rank.order[..rank.declared]),
                    rank.limit
                ),
                match rank.keeping {
                    Keeping::All => "every row, since any may come to the top",
                    Keeping::Best => "the first rows of each key",
                    Keeping::First => "a count for each key",
                },
            ),
            Op::Session { gap, .. } => (
                format!("assign sessions within ({key}), with a gap of {}", format_duration(*gap)),
                "the rows of each open session",
            ),
            Op::SessionMerger { gap, .. } => (
                format!("merge sessions within ({key}), with a gap of {}", format_duration(*gap)),
                "the totals of each open session",
            ),
            Op::Over(over) => {
                let (added, order) = (names(&node.columns[input.len()..]), by(&over.sequence.order[..1]));
                let is_unbounded = matches!(over.frame, Frame::Rows(None) | Frame::Range(None));
                let state = if is_unbounded { "totals for each key" } else { "the frame of each key" };
                (format!("compute [{added}] within ({key}) in order of {order}"), state)
            }
            Op::Pattern(pattern) => (
                format!("match the pattern within ({key}) in order of {}", by(&pattern.sequence.order[..1])),
                "the partial matches of each key",
            ),
            Op::ClockFilter(filter) => (
                format!("follow the clock{}", condition(&[&filter.enters[..], &filter.stays].concat(), input)?),
                "the rows that have yet to enter or leave",
            ),
            Op::Materialize => (format!("settle the row of each ({key})"), "a row for each key of the output"),
            Op::Copies => ("number the copies of each row".to_owned(), "a count for each row of the output"),
            Op::Write(write) => {
                let mode = write.key.as_ref().map_or("append".to_owned(), |key| format!("upsert by ({})", names(key)));
                return Ok((vec![format!("write {}", names(&write.columns)), format!("output: {mode}")], ""));
            }
        };
        Ok((vec![line], state))
    }

    /// Returns the name of an operator for use in messages.
    pub fn title(&self, id: usize) -> Result<String> {
        let node = &self.nodes[id];
        let input = node.inputs.first().map_or(&[][..], |port| &self.nodes[port.node].columns);
        Ok(match node.op {
            Op::Aggregate { .. } => format!("aggregate by ({})", names(&node.columns[..node.keying.width])),
            _ => self.describe(node, input)?.0.pop().unwrap_or_default(),
        })
    }

    /// Returns the name of an operator for use in a report. One that only passes rows on has an empty name.
    pub fn operator_name(&self, id: usize) -> Result<String> {
        Ok(match &self.nodes[id].op {
            Op::Scan(scan) => format!("read {}", scan.source.table),
            Op::Write(write) => format!("write {}", names(&write.columns)),
            _ => self.title(id)?,
        })
    }

    /// Adds a node's lines after those of its inputs. If it has several inputs, their lines are indented.
    fn explain_node(&self, id: usize, indent: &str, lines: &mut Vec<String>, ends: &mut [Option<usize>]) -> Result<()> {
        if let Some(end) = ends[id] {
            lines.push(format!("{indent}take the rows that line {end} gives"));
            return Ok(());
        }
        let node = &self.nodes[id];
        let (has_several, inner) = (node.inputs.len() > 1, format!("{indent}  "));
        for (number, port) in (1..).zip(&node.inputs) {
            lines.extend(has_several.then(|| format!("{indent}input {number}:")));
            let indent = if has_several { &inner } else { indent };
            self.explain_node(port.node, indent, lines, ends)?;
            let hashed = names(&self.nodes[port.node].columns[..node.keying.hashed]);
            match port.route {
                Route::Local => {}
                Route::ByKey if hashed.is_empty() => lines.push(format!("{indent}shuffle to one task")),
                Route::ByKey => lines.push(format!("{indent}shuffle by ({hashed})")),
                Route::Broadcast => lines.push(format!("{indent}broadcast to every task")),
            }
        }
        let (own, state) =
            self.describe(node, node.inputs.first().map_or(&[], |port| &self.nodes[port.node].columns))?;
        lines.extend(own.into_iter().map(|line| format!("{indent}{line}")));
        ends[id] = Some(lines.len());
        let state = match self.state_ttl {
            _ if state.is_empty() => return Ok(()),
            _ if matches!(node.op, Op::ChangeEvents) => format!("unbounded, {state}"),
            _ if node.op.follows_clock() => state.to_owned(),
            _ if matches!(node.op, Op::Aggregate { closing: Some(_), .. }) => {
                format!("{state}, until the watermark passes its window and grace")
            }
            _ if !node.op.can_forget() => format!("{state}, until the watermark has passed them"),
            Some(ttl) => format!("{state}, until its key is untouched for {}", format_duration(ttl)),
            None => format!("unbounded, {state}"),
        };
        lines.push(format!("{indent}state: {state}"));
        Ok(())
    }

    pub fn explain(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        self.explain_node(self.nodes.len() - 1, "", &mut lines, &mut vec![None; self.nodes.len()])?;
        lines.extend((!self.keeps_state()).then(|| "state: none".to_owned()));
        lines.extend(self.settings().into_iter().map(|(name, value)| format!("{name} = {value}")));
        Ok(lines)
    }
}

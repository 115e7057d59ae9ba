//! Lets a new plan reuse an old plan's state. Each stateful operator must match an old one that had the same input.
//!
//! A filter on append-only rows may change, because it only affects later rows. A filter on rows that can be retracted
//! may not change, because a retraction must take the same path as its insertion.

use std::mem::discriminant;

use logmill_types::Result;
use serde_json::Value;

use super::meaning::{Meaning, Meanings};
use super::{misfit, misfit_of};
use crate::plan::{
    Calc, Call, Clock, Emit, Function, JobOptions, Keeping, Measure, Node, Op, Plan, Side, is_written_once,
};

/// The meaning of a node's output, in a form that can be compared between plans.
#[derive(Clone, Default)]
struct Understood {
    rows: Meaning,
    /// Like `rows`, but it also covers every upstream filter.
    filtered: Meaning,
    columns: Vec<Meaning>,
    retracts: bool,
    /// The local aggregation node of an aggregate, and the meanings of its calls. A retired call has none.
    combined: (usize, Vec<Meaning>),
}

/// Removes the column names, which only appear in messages and must not affect a comparison.
fn without_names(form: &mut Value) {
    match form {
        Value::Object(fields) => {
            fields.remove("name");
            fields.values_mut().for_each(without_names);
        }
        Value::Array(items) => items.iter_mut().for_each(without_names),
        _ => {}
    }
}

fn retracts(op: &Op, takes_retractions: bool, options: JobOptions) -> bool {
    match op {
        _ if op.upserts() => false,
        Op::Latest { .. } | Op::ChangeEvents | Op::Materialize | Op::AsOfJoin(_) => true,
        Op::OverWindow(over) => over.closing.is_none(),
        Op::Lookup(_) => false,
        Op::ClockFilter(filter) if !filter.stays.is_empty() => true,
        Op::Aggregate { closing, .. } => closing.is_none_or(|closing| {
            closing.emit == Emit::Update || !is_written_once(&JobOptions { emit: closing.emit, ..options })
        }),
        Op::Rank(rank) => rank.closing.is_none() && rank.keeping != Keeping::First,
        Op::Join(join) if join.sides.iter().any(Side::retracts) => true,
        _ => takes_retractions,
    }
}

impl Plan {
    /// Finds the first aggregate or ranking that could receive a retraction for a row that `state_ttl` has expired.
    pub fn forgets_under_changes(&self) -> Option<usize> {
        let mut outputs: Vec<bool> = Vec::new();
        self.nodes.iter().filter(|_| self.state_ttl.is_some()).position(|node| {
            let takes_retractions = node.inputs.iter().any(|port| outputs[port.node]);
            outputs.push(retracts(&node.op, takes_retractions, self.options));
            takes_retractions
                && matches!(node.op, Op::Aggregate { .. } | Op::Rank(_) | Op::OverWindow(_) | Op::AsOfJoin(_))
        })
    }
}

impl Meanings {
    fn of_values(&mut self, calc: &Calc, over: &[Meaning]) -> Vec<Meaning> {
        calc.values.iter().map(|value| self.of_expr(value.as_ref()?, over)).collect()
    }

    fn of_call(&mut self, call: &Call, over: &[Meaning]) -> Meaning {
        let Call {
            measure, argument, filter, keeps_nulls, distinct, order, retracts, result, is_retired: false, ..
        } = call
        else {
            return None;
        };
        let (mut argument, mut filter) =
            (argument.as_ref().map(|(at, kind)| (over[*at], kind)), filter.map(|at| over[at]));
        // To leave a row out is the same as to give NULL for it, and to count a constant is to count rows.
        if let Some((value, _)) = argument.as_mut().filter(|_| !keeps_nulls)
            && let Some((condition, inner)) = self.guarded.get(value).filter(|it| filter.is_none_or(|own| own == it.0))
        {
            (*value, filter) = (*inner, Some(*condition));
        }
        argument.take_if(|(value, _)| {
            *measure == Measure::Basic(Function::Count) && !distinct && self.constants.contains(value)
        });
        let order: Vec<_> = order.iter().map(|by| (over[by.at], by.descending, by.nulls_first)).collect();
        self.of((measure, argument, filter, keeps_nulls, distinct, order, retracts, &result.kind))
    }

    /// Extends `columns` to `width` with the columns that the node itself adds.
    fn widened(&mut self, rows: Meaning, mut columns: Vec<Meaning>, width: usize) -> (Meaning, Vec<Meaning>) {
        columns.extend((0..width - columns.len()).map(|at| self.of((rows, at))));
        (rows, columns)
    }

    fn of_node(&mut self, plan: &Plan, id: usize, inputs: &[&Understood]) -> Understood {
        let (Node { op, keying, columns, .. }, mut first) =
            (&plan.nodes[id], inputs.first().copied().cloned().unwrap_or_default());
        let (width, over) = (columns.len(), std::mem::take(&mut first.columns));
        let ports = plan.nodes[id].inputs.iter().zip(inputs);
        let sources: Vec<_> = ports.map(|(port, input)| (input.rows, port.route)).collect();
        let filters: Vec<_> = match op {
            Op::Scan(scan) => {
                let over = self.of_source(&scan.source);
                scan.calc.filters.iter().map(|filter| self.of_expr(filter, &over)).collect()
            }
            Op::Calc(calc) => calc.filters.iter().map(|filter| self.of_expr(filter, &over)).collect(),
            _ => Vec::new(),
        };
        let (rows, columns) = match op {
            Op::Scan(scan) => {
                let (time, over) = (self.of_time(&scan.source), self.of_source(&scan.source));
                let changes = scan.changes.as_ref().map(|it| (&it.key.columns, it.by_event_time));
                // A replacement reads the same topics, and a converted plan does not name its only one.
                let topic = Some(&plan.inputs[scan.input].topic).filter(|_| plan.inputs.len() > 1);
                let rows = self.of((topic, time, changes));
                let (values, (_, before)) =
                    (self.of_values(&scan.calc, &over), self.widened(rows, Vec::new(), width - scan.calc.values.len()));
                (rows, [before, values].concat())
            }
            Op::Calc(calc) => {
                let rows =
                    if first.retracts && !filters.is_empty() { self.of((first.rows, &filters)) } else { first.rows };
                (rows, self.of_values(calc, &over))
            }
            Op::Union if inputs.len() > 1 => {
                let column = |at: usize| inputs.iter().map(|input| input.columns[at]).collect::<Vec<_>>();
                let columns =
                    (0..width).map(column).map(|each| self.of(&each).filter(|_| each.iter().any(Option::is_some)));
                let columns = columns.collect();
                (self.of(sources), columns)
            }
            Op::Union | Op::Repeat | Op::Write(_) => (first.rows, over),
            Op::Windows { window, time, .. } => {
                let rows = self.of((first.rows, window, over[time.at], Clock { at: 0, ..*time }));
                self.widened(rows, over, width)
            }
            Op::Unnest { arrays, .. } => {
                let rows = self.of((first.rows, op, &over[..*arrays]));
                self.widened(rows, over, width)
            }
            Op::LocalAggregate { calls, sessions } => {
                first.combined = (id, calls.iter().map(|call| self.of_call(call, &over)).collect());
                let sessions = sessions.map(|sessions| (over[sessions.time.at], sessions.gap));
                (self.of((first.rows, &over[..keying.width], keying, sessions)), over[..keying.width].to_vec())
            }
            Op::Aggregate { calls, closing, shown, .. } => {
                let rows = self.of((sources, closing.map(|closing| closing.end)));
                let (_, mut columns) = self.widened(rows, Vec::new(), keying.width);
                let shown = shown.clone().unwrap_or_else(|| (0..calls.len()).collect());
                columns.extend(shown.into_iter().map(|at| self.of((rows, "call", first.combined.1[at]))));
                (rows, columns)
            }
            _ => {
                let mut form = serde_json::to_value(op).unwrap_or_default();
                without_names(&mut form);
                let rows = self.of((form, keying, sources));
                self.widened(rows, Vec::new(), width)
            }
        };
        let filtered = self.of((rows, filters, inputs.iter().map(|input| input.filtered).collect::<Vec<_>>()));
        let retracts = retracts(op, inputs.iter().any(|input| input.retracts), plan.options);
        Understood { rows, filtered, columns, retracts, combined: first.combined }
    }

    fn of_graph(&mut self, plan: &Plan) -> Vec<Understood> {
        let mut understood = Vec::new();
        for (id, node) in plan.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|port| &understood[port.node]).collect();
            understood.push(self.of_node(plan, id, &inputs));
        }
        understood
    }
}

fn stateful(plan: &Plan) -> Vec<usize> {
    (0..plan.nodes.len()).filter(|id| plan.nodes[*id].op.has_state()).collect()
}

/// Whether the plan's only state is an aggregate of one table's records.
fn is_lone_aggregate(plan: &Plan) -> bool {
    matches!(stateful(plan)[..], [id] if matches!(plan.nodes[id].op, Op::Aggregate { .. }) && plan.is_direct(plan.nodes[id].inputs[0].node))
}

/// Returns why the state of a node that waits for the watermark does not fit another `emit` or `grace`.
fn timing_misfit((old, own): (&Plan, usize), (new, id): (&Plan, usize)) -> Option<&'static str> {
    let emit = |op: &Op| if let Op::Aggregate { closing, .. } = op { closing.map(|it| it.emit) } else { None };
    let (before, after) = (&old.options, &new.options);
    let keeps_track = match (before.emit == Emit::Update, after.emit == Emit::Update) {
        (false, false) => is_written_once(before) || !is_written_once(after),
        (before, after) => before == after,
    };
    match (is_lone_aggregate(old) && is_lone_aggregate(new), keeps_track) {
        (true, true) => None,
        (true, false) => Some("with the new `emit` and `grace` it could not tell which windows it has written"),
        _ if before.grace != after.grace => Some("its timers were set for another `grace`"),
        _ => (emit(&old.nodes[own].op) != emit(&new.nodes[id].op)).then_some("its timers were set for another `emit`"),
    }
}

/// An aggregate's groups hold either their earlier results or only whether they have a row, so the choice must stay.
/// Windows that were written once have had neither.
fn keep_upserts(old: &Plan, new: &mut Plan) {
    if let Some(id) = new.upserting_aggregate().filter(|_| old.write().is_some_and(|write| write.rows_change))
        && let Op::Aggregate { upserts, .. } = &mut new.nodes[id].op
    {
        *upserts = old.nodes.iter().any(|node| node.op.upserts());
    }
}

pub(super) fn adopt(old: &Plan, new: &mut Plan) -> Result<Vec<String>> {
    keep_upserts(old, new);
    let mut meanings = Meanings::default();
    let (before, after) = (meanings.of_graph(old), meanings.of_graph(new));
    let (mut unclaimed, mut added) = (stateful(old), Vec::new());
    let held: Vec<_> =
        unclaimed.iter().flat_map(|id| &old.nodes[*id].inputs).map(|port| before[port.node].filtered).collect();
    // Other tasks' reports about a node are also stored under its name, so a name is never reused.
    let first_free = (0..old.nodes.len()).map(|id| old.name(id) + 1).max().unwrap_or(0);
    new.nodes.iter_mut().zip(first_free..).for_each(|(node, name)| node.name = Some(name));

    for id in stateful(new) {
        let title = new.title(id)?;
        let found = unclaimed.iter().position(|own| before[*own].rows == after[id].rows);
        let Some(found) = found else {
            let is_alike = |own: &&usize| discriminant(&old.nodes[**own].op) == discriminant(&new.nodes[id].op);
            let alike: Vec<_> = unclaimed.iter().filter(is_alike).map(|own| old.title(*own)).collect::<Result<_>>()?;
            return Err(match &alike[..] {
                [own] if *own != title => misfit_of(own, format!("the new query has \"{title}\" in its place")),
                [_] => misfit_of(&title, "the new query has other windows, conditions or input for it"),
                _ => misfit_of(&title, "the old query has none with its keys, its conditions and its input"),
            });
        };
        let own = unclaimed.remove(found);
        new.nodes[id].name = Some(old.name(own));
        if let Some(why) = timing_misfit((old, own), (new, id)).filter(|_| new.nodes[id].op.waits_for_watermark()) {
            return Err(misfit_of(&title, why));
        }
        if old.nodes[own].op.upserts() && !new.nodes[id].op.upserts() {
            return Err(misfit_of(
                &title,
                "it does not hold the rows that it has written, and could not take them back",
            ));
        }
        // Parts that differ only in their filters look alike, and a query may name them in another order.
        for (theirs, port) in old.nodes[own].inputs.iter().zip(&new.nodes[id].inputs) {
            let wanted = after[port.node].filtered;
            if wanted != before[theirs.node].filtered && held.contains(&wanted) {
                return Err(misfit_of(&title, "it would get the rows of another that differs only in a filter"));
            }
        }
        if let Op::Aggregate { calls, .. } = &old.nodes[own].op {
            added.extend(keep_slots(new, id, calls, [&before[own], &after[id]]).map_err(|why| misfit_of(&title, why))?);
            continue;
        }
        for (theirs, port) in
            old.nodes[own].inputs.iter().zip(&new.nodes[id].inputs).filter(|_| !new.nodes[id].op.upserts())
        {
            let (held, wanted, columns) = (&before[theirs.node], &after[port.node], &new.nodes[port.node].columns);
            if held.columns.len() != wanted.columns.len() {
                return Err(misfit_of(&title, "its rows have other columns"));
            }
            let fits = |at: &usize| {
                held.columns[*at] == wanted.columns[*at] || wanted.columns[*at].is_none() && !wanted.retracts
            };
            if let Some(at) = (0..columns.len()).find(|at| !fits(at)) {
                let name = &columns[at].name;
                let why = match wanted.columns[at] {
                    Some(_) => format!("its rows do not hold `{name}`"),
                    None => format!("its rows hold `{name}`, and could not be taken back without it"),
                };
                return Err(misfit_of(&title, why));
            }
        }
    }
    if let Some(own) = unclaimed.first() {
        return Err(misfit_of(&old.title(*own)?, "the new query has no such operator"));
    }
    if !is_lone_aggregate(old) || old.write().is_some_and(|write| write.rows_change) {
        check_writes([(old, &before), (new, &after)])?;
    }
    let key_width = new.write().filter(|write| write.rows_change).and_then(|write| Some(write.key.as_ref()?.len()));
    let last = new.nodes.last().and_then(|write| write.inputs.first()).map(|port| port.node);
    if let Some((width, Op::Calc(calc))) = key_width.zip(last.map(|last| &mut new.nodes[last].op)) {
        calc.keeps_retractions =
            calc.values[..width].iter().all(|part| part.as_ref().is_some_and(|part| part.as_column().is_some()));
    }
    Ok(added)
}

/// Checks that later updates and deletes will still find the rows that have already been written.
fn check_writes(plans: [(&Plan, &[Understood]); 2]) -> Result<()> {
    let [old, new] = plans.map(|(plan, understood)| {
        let (write, input) = plan.write().filter(|write| write.rows_change).zip(understood.last())?;
        Some((input.rows, (&input.columns[..write.key.as_ref()?.len()], &write.spread)))
    });
    match old.zip(new) {
        _ if old == new => Ok(()),
        Some((old, new)) if old.0 != new.0 => Err(misfit(
            "the filter on rows that can change is another, so a row that has been written might never be deleted",
        )),
        _ => Err(misfit("the rows have another key")),
    }
}

/// Keeps each old call in its slot of the group state, and appends the new calls. Returns the new calls' names.
fn keep_slots(
    new: &mut Plan,
    id: usize,
    old: &[Call],
    [before, after]: [&Understood; 2],
) -> Result<Vec<String>, String> {
    let Op::Aggregate { calls, shown, .. } = &mut new.nodes[id].op else { return Ok(Vec::new()) };
    // It reads no column, so it can go on counting, and is right if it is used again.
    let counts_rows = |call: &Call| !call.is_retired && call.reads().next().is_none();
    let mut slots: Vec<_> = old.iter().map(|call| Call { is_retired: !counts_rows(call), ..call.clone() }).collect();
    let (mut positions, mut added) = (Vec::new(), Vec::new());
    for (call, wanted) in std::mem::take(calls).into_iter().zip(&after.combined.1) {
        let slot = before.combined.1.iter().position(|known| known == wanted);
        positions.push(slot.unwrap_or(slots.len()));
        match slot {
            Some(slot) => slots[slot] = Call { set: old[slot].set, ..call },
            None if call.retracts => {
                return Err(format!("`{}` would start empty, and then have earlier rows taken back", call.result.name));
            }
            None => added.push(slots.push_mut(Call { set: None, ..call }).result.name.clone()),
        }
    }
    // This is needed even if no call has moved, because a group's stored result lacks the calls that were added later.
    *shown = Some(positions);
    calls.clone_from(&slots);
    if let Op::LocalAggregate { calls, .. } = &mut new.nodes[after.combined.0].op {
        *calls = slots;
    }
    Ok(added)
}

//! Plans a job's output: the columns that are written, and their key.

use std::collections::BTreeSet;

use logmill_formats::{Column, ColumnType};
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::Planner;
use super::layout::Layout;
use super::relation::{Base, Facts, Meaning, Relation, Value};
use super::target::{Target, assigned, key_mismatch, key_positions};
use crate::binder::free_name;
use crate::plan::{Keying, Op, Port, Route, Write};
use crate::table::{EventTime, TableDef, TableKey, find_column};
use crate::window::ViewTime;

impl Planner<'_> {
    /// Makes the whole row the key, together with a copy number that tells duplicates apart.
    pub(super) fn number_copies(&mut self, relation: Relation, outputs: Vec<Value>) -> Result<(Relation, Vec<Value>)> {
        let (mut layout, width) = (Layout::of(relation), outputs.len());
        outputs.iter().for_each(|output| _ = layout.push(output.clone()));
        let columns = [layout.columns(), vec![Column::new("_copy", ColumnType::BigInt)]].concat();
        let port = Port { node: layout.node(self)?, route: Route::ByKey };
        let node = self.add(Op::Copies, vec![port], Keying { hashed: width, width }, columns.clone())?;
        let key = Some(columns.iter().map(|column| column.name.clone()).zip(0..).collect());
        let changes = layout.relation.facts.changes;
        let facts = Facts { changes, in_order: true, key, spread: Some((0..width).collect()), ..Facts::default() };
        let relation = Relation::new(Base::Node(node), columns, facts);
        let stored = |(at, output): (usize, Value)| Value { expr: relation.base_column(at).expr, ..output };
        let outputs = outputs.into_iter().enumerate().map(stored).collect();
        Ok((relation, outputs))
    }

    /// Finds the view's event time. Only rows partitioned by key are written on the shard with their task's watermark.
    fn view_time(&self, relation: &Relation, outputs: &[Value]) -> Option<(ViewTime, String)> {
        let bounds = outputs.iter().filter_map(|output| {
            let role = relation.role(output)?;
            let Meaning::Bound(bound, Some(window)) = role.meaning else { return None };
            let is_closed = role.inputs.iter().all(|input| self.inputs[*input].holds_watermark);
            is_closed.then_some((window, bound, output.column.name.as_str()))
        });
        ViewTime::choose(bounds).filter(|_| !relation.facts.changes && relation.facts.spread.is_some())
    }

    /// Returns the query's columns, under the names and in the types with which they are written.
    pub(super) fn outputs(&self, relation: &Relation, target: Option<&Target<'_>>) -> Result<Vec<Value>> {
        let mut outputs = Vec::<Value>::new();
        for (at, name) in self.query.column_names.iter().enumerate() {
            let Value { expr, column } = relation.column(at)?;
            let (own, is_null) = (Column::new(name, column.kind), relation.names_and_types[at].1.is_null());
            let column = target.map_or(Ok(own.clone()), |target| assigned(&own, is_null, target, at))?;
            if outputs.iter().any(|earlier| earlier.column.name == column.name) {
                let problem = format!("two columns are named `{}`", column.name);
                return Err(Error::invalid(problem).with_help("rename one with AS"));
            }
            outputs.push(Value { expr: Value { expr, column: own }.cast(column.kind.clone())?.expr, column });
        }
        if outputs.is_empty() { Err(Error::invalid("the query selects no column")) } else { Ok(outputs) }
    }

    /// Adds the write node, and returns the table definition for reading its output.
    pub(super) fn output(
        &mut self,
        relation: Relation,
        target: Option<&Target<'_>>,
    ) -> Result<(TableDef, Option<ViewTime>)> {
        let mut relation = self.follow_latest(relation)?;
        let mut outputs = self.outputs(&relation, target)?;
        let (columns, inherited_time): (Vec<_>, _) =
            (outputs.iter().map(|output| output.column.clone()).collect(), inherited_time(&relation, &outputs));
        if relation.facts.changes && relation.facts.key.is_none() && target.is_none() {
            (relation, outputs) = self.number_copies(relation, outputs)?;
        }

        let (view_time, time_column) = self.view_time(&relation, &outputs).filter(|_| target.is_none()).unzip();
        let Facts { changes: rows_change, mut in_order, .. } = relation.facts;
        let own_key = own_key(&relation, &outputs).filter(|_| rows_change || relation.facts.shows_key);
        let key = match target.map(|target| key_positions(target, &columns)).transpose()? {
            Some(positions)
                if let Some(key) =
                    relation.group_key(&outputs, &positions).filter(|key| self.is_optimized && !key.is_empty()) =>
            {
                Some(key)
            }
            Some(positions) if !positions.is_empty() => {
                let key: Vec<_> = positions.iter().map(|at| outputs[*at].clone()).collect();
                let parts = |key: &[Value]| key.iter().map(|part| relation.repeated_by(part)).collect::<BTreeSet<_>>();
                if let Some(own) = &own_key {
                    // The planner can tell that two rows would share a key.
                    if rows_change && in_order && relation.facts.shows_key && !parts(own).is_subset(&parts(&key)) {
                        return Err(key_mismatch(own.iter().map(|part| &part.column)));
                    }
                    in_order &= own.iter().map(|part| &part.expr).eq(key.iter().map(|part| &part.expr));
                } else {
                    in_order = false;
                }
                Some(key)
            }
            Some(_) if rows_change => {
                return Err(Error::invalid(
                    "the query's rows can change, and the table has no primary key to replace them by",
                )
                .with_help("give the table a PRIMARY KEY that tells the rows apart, or create a view"));
            }
            _ => own_key,
        };

        let in_key = |at: &usize| key.as_ref()?.iter().position(|part| part.expr.as_column() == Some(*at));
        let spread = relation.facts.spread.as_ref().filter(|_| key.is_some());
        let mut spread: Option<Vec<_>> = spread.and_then(|spread| spread.iter().map(in_key).collect());
        in_order &= spread.is_some() || target.is_some();
        let (mut layout, width) = (Layout::of(relation), key.as_ref().map_or(0, Vec::len));
        key.iter().flatten().chain(&outputs).for_each(|value| _ = layout.push(value.clone()));
        let mut rows = Port::local(layout.node(self)?);
        if !rows_change && !matches!(self.nodes[rows.node].op, Op::Scan(_) | Op::Aggregate { .. }) {
            rows.node = self.add(Op::Repeat, vec![rows], Keying::default(), layout.columns())?;
        } else if rows_change && !in_order {
            spread = Some((0..width).collect());
            let port = Port { route: Route::ByKey, ..rows };
            rows.node = self.add(Op::Materialize, vec![port], Keying { hashed: width, width }, layout.columns())?;
        }
        let key_columns = key.as_ref().map(|key| key.iter().map(|part| part.column.clone()).collect::<Vec<_>>());
        let write = Write { key: key_columns.clone(), columns: columns.clone(), rows_change, spread };
        self.add(Op::Write(write), vec![rows], Keying::default(), Vec::new())?;

        let selected_as = key.iter().flatten().map(|part| output_name(&outputs, part)).collect();
        let key = key_columns.map(|columns| TableKey { columns, selected_as, from_record: true, rows_change });
        let event_time = time_column.map(EventTime::of_view).or(inherited_time);
        Ok((TableDef { columns, key, event_time, ..TableDef::default() }, view_time))
    }
}

/// A view that only filters a stream has its partitions, each in the same order, so it can have the same watermark.
fn inherited_time(relation: &Relation, outputs: &[Value]) -> Option<EventTime> {
    let Base::Table(table) = &relation.base else { return None };
    let time = table.source.event_time.clone().filter(|time| table.source.window.is_none() && !time.from_view)?;
    let column = output_name(outputs, &relation.base_column(find_column(&table.source.columns, &time.column).ok()?))?;
    Some(EventTime { column, ..time })
}

/// Returns the name under which the query selects `value`, if it does.
fn output_name(outputs: &[Value], value: &Value) -> Option<String> {
    outputs.iter().find(|output| output.expr == value.expr).map(|output| output.column.name.clone())
}

/// Returns the relation's key. A selected column takes its output name. Others keep theirs, numbered if it is taken.
fn own_key(relation: &Relation, outputs: &[Value]) -> Option<Vec<Value>> {
    let mut key: Vec<Value> = Vec::new();
    for (name, at) in relation.facts.key.as_ref()? {
        let mut part = relation.base_column(*at);
        if key.iter().any(|known| known.expr == part.expr) {
            continue;
        }
        let is_taken =
            |name: &str| key.iter().chain(outputs).any(|other| fold_case(&other.column.name) == fold_case(name));
        part.column.name = output_name(outputs, &part).unwrap_or_else(|| free_name(name, is_taken));
        key.push(part);
    }
    Some(key)
}

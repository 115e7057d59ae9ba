//! Plans the outputs whose rows replace each other by key, with no retraction and no copy of the earlier row.

use logmill_formats::Column;
use logmill_types::Result;

use super::relation::{Base, Relation, Value};
use super::target::{Target, key_mismatch, key_positions};
use super::types::keeps_values_apart;
use super::{Planner, require_deterministic};
use crate::plan::{Calc, Changes, Keying, Op, Port, Route, Start, Write};
use crate::table::{TableDef, TableKey};

impl Relation {
    /// The column of the base that an output repeats, in a type that keeps its values apart.
    pub(super) fn repeated_by(&self, output: &Value) -> Option<usize> {
        output.expr.uncast().as_column().filter(|at| keeps_values_apart(&self.over[*at].kind, &output.column.kind))
    }

    /// If the rows are an aggregate's, and the outputs at `positions` identify its groups, returns them as a key.
    pub(super) fn group_key(&self, outputs: &[Value], positions: &[usize]) -> Option<Vec<Value>> {
        let own = self.facts.key.as_ref().filter(|_| self.facts.shows_key)?;
        let is_own = |at: &usize| own.iter().any(|(_, own)| own == at);
        let parts = positions.iter().map(|at| self.repeated_by(&outputs[*at]).filter(is_own));
        let (parts, bounds) = (parts.collect::<Option<Vec<_>>>()?, &self.facts.bounds);
        let is_given = |at: &usize| parts.iter().any(|part| part == at || bounds.contains(part) && bounds.contains(at));
        let named = |(part, at): (&usize, &usize)| {
            let Value { expr, column } = self.base_column(*part);
            Value { expr, column: Column { name: outputs[*at].column.name.clone(), ..column } }
        };
        own.iter().all(|(_, at)| is_given(at)).then(|| parts.iter().zip(positions).map(named).collect())
    }
}

impl Planner<'_> {
    /// Plans a query that only filters and projects a keyed table, if its output keeps the table's key.
    pub(super) fn write_latest(
        &mut self,
        relation: &Relation,
        target: Option<&Target<'_>>,
    ) -> Result<Option<TableDef>> {
        let Base::Table(table) = &relation.base else { return Ok(None) };
        let Some(key) = table.key.clone().filter(|_| self.may_upsert && table.as_of.is_none()) else { return Ok(None) };
        let outputs = self.outputs(relation, target)?;
        let columns: Vec<_> = outputs.iter().map(|output| output.column.clone()).collect();
        let (in_rows, width) = (table.key_columns(), key.columns.len());
        let holds =
            |output: &Value, part: usize| relation.repeated_by(output).is_some_and(|at| in_rows.contains(&(at, part)));
        // An output record keeps the text of its input's key, so the target must spell its key in the same way.
        if let Some(positions) = target.map(|target| key_positions(target, &columns)).transpose()? {
            if (0..width).any(|part| !positions.iter().any(|at| holds(&outputs[*at], part))) {
                return Err(key_mismatch(key.columns.iter()));
            }
            let is_same = |(part, at): (usize, &usize)| {
                holds(&outputs[*at], part) && (width == 1 || columns[*at].name == key.columns[part].name)
            };
            if positions.len() != width || !positions.iter().enumerate().all(is_same) {
                return Ok(None);
            }
        }
        let values: Vec<_> = outputs.iter().map(|output| Some(output.expr.clone())).collect();
        relation.filters.iter().chain(values.iter().flatten()).try_for_each(require_deterministic)?;

        let calc = Calc { filters: relation.filters.clone(), values, keeps_retractions: false };
        let changes = Changes { key: key.clone(), by_event_time: false };
        let node = self.scan(table, calc, Some(changes.clone()), changes.columns(false, &columns))?;
        let (op, keying) = (Op::Latest { in_order: key.from_record, upserts: true }, Keying { hashed: width, width });
        let node =
            self.add(op, vec![Port { node, route: Route::ByKey }], keying, [&key.columns[..], &columns].concat())?;
        let spread = Some((0..width).collect());
        let write = Write { key: Some(key.columns.clone()), columns: columns.clone(), rows_change: true, spread };
        self.add(Op::Write(write), vec![Port::local(node)], Keying::default(), Vec::new())?;
        self.options.start = Start::Earliest;

        let selected_as = |part| outputs.iter().find(|output| holds(output, part)).map(|it| it.column.name.clone());
        let key = TableKey { selected_as: (0..width).map(selected_as).collect(), from_record: true, ..key };
        Ok(Some(TableDef { columns, key: Some(key), event_time: None, ..TableDef::default() }))
    }
}

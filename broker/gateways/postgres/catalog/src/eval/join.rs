//! Joins, as nested loops that look rows up in hash tables.

use std::collections::HashMap;
use std::rc::Rc;

use logmill_types::Result;
use recursive::recursive;

use super::Evaluator;
use crate::plan::{Expr, JoinStep, Scan, Source};
use crate::value::{Row, Rows, Value};

pub type HashTable = HashMap<Vec<Value>, Vec<Row>>;

impl Evaluator<'_> {
    /// Calls `emit` for each combination of rows that the steps yield, with those rows in their slots.
    #[recursive]
    pub(super) fn join(&mut self, steps: &[JoinStep], emit: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.budget.work(1)?;
        let Some((step, rest)) = steps.split_first() else { return emit(self) };
        match step {
            JoinStep::Filter(conditions) => {
                if self.all_hold(conditions)? {
                    self.join(rest, emit)?;
                }
            }
            JoinStep::Scan(scan) => {
                let table = self.hash_table(scan)?;
                if table.is_empty() {
                    return Ok(());
                }
                for row in table.get(&self.eval_all(&scan.probes)?).into_iter().flatten() {
                    self.set(scan.slot, Some(row.clone()));
                    self.join(rest, emit)?;
                }
            }
            JoinStep::Optional { steps, slots } => {
                let mut matched = false;
                self.join(steps, &mut |evaluator| {
                    matched = true;
                    evaluator.join(rest, emit)
                })?;
                if !matched {
                    slots.iter().for_each(|slot| self.set(*slot, None));
                    self.join(rest, emit)?;
                }
            }
        }
        Ok(())
    }

    fn all_hold(&mut self, conditions: &[Expr]) -> Result<bool> {
        for condition in conditions {
            if !self.holds(Some(condition))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn hash_table(&mut self, scan: &Scan) -> Result<Rc<HashTable>> {
        let version = self.version_of(&scan.outer_columns)?;
        if let Some((_, table)) = self.hash_tables.get(&(scan as *const _)).filter(|(known, _)| *known == version) {
            return Ok(table.clone());
        }
        let mut table = HashTable::new();
        for row in self.source(&scan.source)?.iter() {
            self.budget.work(1)?;
            self.set(scan.slot, Some(row.clone()));
            if self.all_hold(&scan.filters)? {
                let key = self.kept(&scan.keys)?;
                if !key.iter().any(Value::is_null) {
                    table.entry(key).or_default().push(row.clone());
                }
            }
        }
        let table = Rc::new(table);
        self.hash_tables.insert(scan, (version, table.clone()));
        Ok(table)
    }

    fn source(&mut self, source: &Source) -> Result<Rows> {
        match source {
            Source::Table(table) => {
                Ok(self.tables.entry(table.oid).or_insert_with(|| Rc::new(self.catalog.rows(table))).clone())
            }
            Source::Query(query) => self.cached_query(query),
            Source::WorkingTable(slot) => Ok(self.working_tables.get(slot).cloned().unwrap_or_default()),
            Source::Function { call, returns_records, with_ordinality } => {
                let mut rows = Vec::new();
                for (item, position) in self.eval(call)?.items().iter().zip(1_i64..) {
                    let mut row = if *returns_records { item.items().to_vec() } else { vec![item.clone()] };
                    row.extend(with_ordinality.then_some(position.into()));
                    rows.push(self.keep(row)?.into());
                }
                Ok(Rc::new(rows))
            }
        }
    }
}

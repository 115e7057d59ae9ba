//! Assigns ids that are equal when parts of two plans mean the same, regardless of names and positions.

use std::collections::HashMap;

use logmill_types::names::fold_case;
use serde::Serialize;

use crate::expr::Expr;
use crate::plan::Source;

/// The id of a meaning. `None` is a column that nothing reads, and that is passed on as NULL.
pub(super) type Meaning = Option<usize>;

#[derive(Default)]
pub(super) struct Meanings(HashMap<String, usize>);

impl Meanings {
    pub fn of(&mut self, form: impl Serialize) -> Meaning {
        let next = self.0.len();
        Some(*self.0.entry(serde_json::to_string(&form).expect("a plan has no maps")).or_insert(next))
    }

    pub fn of_expr(&mut self, expr: &Expr, over: &[Meaning]) -> Meaning {
        if let Some(at) = expr.as_column() {
            return over[at];
        }
        let mut expr = expr.clone();
        expr.columns_mut().for_each(|at| *at = over[*at].unwrap_or(usize::MAX));
        self.of(expr)
    }

    /// Returns the meaning of each column that expressions over the source can refer to.
    pub fn of_source(&mut self, source: &Source) -> Vec<Meaning> {
        let columns = source.row_columns().into_iter().enumerate();
        columns
            .map(|(at, it)| self.of((&it.name, &it.kind, source.reading.derivation(&it), at < source.columns.len())))
            .collect()
    }

    /// Returns the meaning of the source's window and event time, which together assign rows to windows.
    pub fn of_time(&mut self, source: &Source) -> Meaning {
        self.of((source.window, source.event_time.as_ref().map(|time| (fold_case(&time.column), time.from_view))))
    }
}

//! Assigns ids that are equal when parts of two plans mean the same, regardless of names and positions.

use std::collections::{HashMap, HashSet};

use logmill_types::names::fold_case;
use serde::Serialize;

use crate::expr::Expr;
use crate::plan::Source;

/// The id of a meaning. `None` is a column that nothing reads, and that is passed on as NULL.
pub(super) type Meaning = Option<usize>;

#[derive(Default)]
pub(super) struct Meanings {
    ids: HashMap<String, usize>,
    /// The condition and the value of each meaning that is `CASE WHEN condition THEN value END`.
    pub guarded: HashMap<Meaning, (Meaning, Meaning)>,
    /// The meanings that are constants other than NULL.
    pub constants: HashSet<Meaning>,
}

impl Meanings {
    pub fn of(&mut self, form: impl Serialize) -> Meaning {
        let next = self.ids.len();
        Some(*self.ids.entry(serde_json::to_string(&form).expect("a plan has no maps")).or_insert(next))
    }

    pub fn of_expr(&mut self, expr: &Expr, over: &[Meaning]) -> Meaning {
        if let Some(at) = expr.as_column() {
            return over[at];
        }
        let mut form = expr.clone();
        form.columns_mut().for_each(|at| *at = over[*at].unwrap_or(usize::MAX));
        let meaning = self.of(form);
        if let Some((condition, value)) = expr.as_guarded() {
            let parts = (self.of_expr(&condition, over), self.of_expr(&value, over));
            self.guarded.insert(meaning, parts);
        }
        self.constants.extend(expr.is_constant_value().then_some(meaning));
        meaning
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

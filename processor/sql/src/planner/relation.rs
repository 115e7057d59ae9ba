//! The planner's form of a partly planned query: expressions over the rows of a table or node, and facts about those
//! rows. Filters and projections only change the expressions, which are computed when an operator needs its input.

use std::cell::Cell;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr as Df, Projection};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use super::scan::TableRows;
use super::types::storable;
use crate::expr::Expr;
use crate::expr::convert::Scope;
use crate::plan::Clock;
use crate::window::{Bound, Window};

#[derive(Clone)]
pub(super) enum Base {
    Table(Box<TableRows>),
    Node(usize),
}

/// How a time column relates to the watermark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    /// No row arrives after the watermark has passed this column's value.
    EventTime,
    /// No row comes after the watermark has reached the window's end. A session has no [`Window`].
    Bound(Bound, Option<Window>),
    Arrival,
}

#[derive(Clone, Debug)]
pub(super) struct Role {
    pub meaning: Meaning,
    /// The job inputs whose watermarks this column depends on.
    pub inputs: Vec<usize>,
    /// The inputs whose raw event time this is. The guarantee holds only if their late records are set aside.
    pub unchecked: Vec<usize>,
}

/// What the planner knows about a relation's rows. Each `usize` is a column of the base.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub changes: bool,
    /// The named columns that identify a row once all changes have arrived.
    pub key: Option<Vec<(String, usize)>>,
    /// Each key has one row at most at any time, and all of its changes are in one task.
    pub in_order: bool,
    /// Whether the key comes from an aggregate, whose records have keys even if they never change.
    pub shows_key: bool,
    /// The columns of an aggregate's key that are bounds of a window of a fixed size, so that any gives the others.
    pub bounds: Vec<usize>,
    /// The columns by which the rows are already partitioned across tasks.
    pub spread: Option<Vec<usize>>,
    pub roles: Vec<(usize, Role)>,
    /// What took away the event time that these rows once had.
    pub time_lost_by: Option<&'static str>,
}

impl Facts {
    /// What has taken away the rows' event time, once they have passed `operator`, which does not keep it.
    pub fn time_lost_after(&self, operator: &'static str) -> Option<&'static str> {
        self.roles.iter().any(|(_, role)| role.is_time()).then_some(operator).or(self.time_lost_by)
    }

    /// Notes that `operator` can change its rows at any later time.
    pub fn lose_time(&mut self, operator: &'static str) {
        (self.time_lost_by, self.changes, self.roles) = (self.time_lost_after(operator), true, Vec::new());
    }

    /// Notes that rows have waited for the watermark to pass `column`. By then it had reached their window's end.
    pub fn note_waiting_by(&mut self, column: Option<usize>) {
        for (_, role) in self.roles.iter_mut().filter(|(at, _)| Some(*at) == column) {
            if matches!(role.meaning, Meaning::Bound(Bound::End, _)) {
                role.meaning = Meaning::EventTime;
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Relation {
    pub base: Base,
    /// The base's columns.
    pub over: Vec<Column>,
    pub filters: Vec<Expr>,
    /// The query's columns, as [`Scope`] has them.
    pub columns: Vec<(Expr, Cell<bool>)>,
    pub names_and_types: Vec<(String, DataType)>,
    pub facts: Facts,
}

/// An expression over the base, in a type that rows can hold.
#[derive(Clone)]
pub(super) struct Value {
    pub expr: Expr,
    pub column: Column,
}

impl Value {
    pub fn cast(self, kind: ColumnType) -> Result<Self> {
        let expr = self.expr.cast(&self.column.kind.arrow(), &kind.arrow())?;
        Ok(Self { expr, column: Column { kind, ..self.column } })
    }

    /// Returns the `Clock` that reads this value from column `at`.
    pub fn clock(&self, at: usize) -> Clock {
        Clock { at, units_per_milli: self.column.kind.units_per_second() / 1000, start_of: None, plus: 0 }
    }
}

impl Role {
    /// Whether the column is guaranteed never to be behind the watermark when its row arrives.
    pub fn is_time(&self) -> bool {
        matches!(self.meaning, Meaning::EventTime | Meaning::Bound(Bound::End | Bound::Time, _))
    }

    pub fn is_window(&self) -> bool {
        matches!(self.meaning, Meaning::Bound(..))
    }

    /// The end of the window, from a column at `at` that has this role.
    pub fn window_end(&self, at: usize) -> Option<Clock> {
        let Meaning::Bound(bound, window) = self.meaning else { return None };
        Clock::of_window_end(at, bound, window)
    }
}

impl Relation {
    /// Creates a relation that has no query columns yet.
    pub fn new(base: Base, over: Vec<Column>, facts: Facts) -> Self {
        Self { base, over, filters: Vec::new(), columns: Vec::new(), names_and_types: Vec::new(), facts }
    }

    pub fn add(&mut self, expr: Expr, name: &str, data_type: &DataType) {
        self.columns.push((expr, Cell::new(false)));
        self.names_and_types.push((name.to_owned(), data_type.clone()));
    }

    /// Adds a column of the base, in the type that the query expects.
    pub fn add_stored(&mut self, at: usize, name: &str, data_type: &DataType) -> Result<()> {
        Expr::column(at).restore(&self.over[at].kind.arrow(), data_type).map(|expr| self.add(expr, name, data_type))
    }

    /// Adds the base's column at each position, as the field that the query expects there.
    pub fn add_fields(&mut self, positions: impl Iterator<Item = usize>, fields: &[FieldRef]) -> Result<()> {
        positions.zip(fields).try_for_each(|(at, field)| self.add_stored(at, field.name(), field.data_type()))
    }

    pub fn project(&self, projection: &Projection) -> Result<Self> {
        let mut relation = Self { columns: Vec::new(), names_and_types: Vec::new(), ..self.clone() };
        for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
            relation.add(self.scope(projection.input.schema()).convert(expr)?, field.name(), field.data_type());
        }
        Ok(relation)
    }

    /// Keeps these of the query's columns, in this order.
    pub fn select(&mut self, positions: impl Iterator<Item = usize>) {
        (self.columns, self.names_and_types) =
            positions.map(|at| (self.columns[at].clone(), self.names_and_types[at].clone())).unzip();
    }

    pub fn scope<'a>(&'a self, schema: &'a DFSchema) -> Scope<'a> {
        Scope::new(schema, &self.columns)
    }

    pub fn base_column(&self, at: usize) -> Value {
        Value { expr: Expr::column(at), column: Column::new(&self.over[at].name, self.over[at].kind.clone()) }
    }

    fn stored(&self, expr: Expr, name: &str, data_type: &DataType) -> Result<Value> {
        let kind = storable(name, data_type)?;
        // A count or a rank is stored as BIGINT, but DataFusion types it as unsigned.
        let holds = |stored: &ColumnType| {
            stored.arrow() == kind.arrow() || data_type.is_unsigned_integer() && *stored == ColumnType::BigInt
        };
        let is_restored = |at: &usize| {
            let stored = &self.over[*at].kind;
            holds(stored)
                && Expr::column(*at).restore(&stored.arrow(), data_type).is_ok_and(|restored| restored == expr)
        };
        let plain = expr.columns().next().filter(is_restored);
        Ok(match plain {
            Some(at) => Value { expr: Expr::column(at), column: Column::new(name, self.over[at].kind.clone()) },
            None => Value { expr: expr.cast(data_type, &kind.arrow())?, column: Column::new(name, kind) },
        })
    }

    /// One of the query's columns.
    pub fn column(&self, at: usize) -> Result<Value> {
        let (name, data_type) = &self.names_and_types[at];
        self.stored(self.columns[at].0.clone(), name, data_type)
    }

    pub fn value(&self, expr: &Df, schema: &DFSchema) -> Result<Value> {
        let scope = self.scope(schema);
        let name = if let Df::Column(column) = expr { column.name.clone() } else { expr.human_display().to_string() };
        self.stored(scope.convert(expr)?, &name, &scope.type_of(expr)?)
    }

    pub fn values<'e>(&self, exprs: impl IntoIterator<Item = &'e Df>, schema: &DFSchema) -> Result<Vec<Value>> {
        exprs.into_iter().map(|expr| self.value(expr, schema)).collect()
    }

    pub fn role(&self, value: &Value) -> Option<Role> {
        if value.expr.is_now() && !self.facts.changes {
            return Some(Role { meaning: Meaning::Arrival, inputs: Vec::new(), unchecked: Vec::new() });
        }
        let at = value.expr.as_column()?;
        self.facts.roles.iter().find(|(column, _)| *column == at).map(|(_, role)| role.clone())
    }
}

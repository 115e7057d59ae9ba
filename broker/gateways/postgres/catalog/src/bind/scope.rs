//! The columns that a SELECT can refer to.

use logmill_types::Result;

use super::{Binder, Typed};
use crate::Oid;
use crate::error::{syntax, unknown_column};
use crate::names::QualifiedName;
use crate::plan::{Column, Computed, Expr, Slot};

/// How far a SELECT has got when an expression runs. A call belongs to a stage, and is allowed from that stage on.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Rows,
    Aggregates,
    Windows,
    Sets,
}

#[derive(Default)]
pub struct Scope {
    pub columns: Vec<ScopeColumn>,
    /// The columns before this one are out of sight. For example, ON sees only the two sides of its join.
    pub first_visible: usize,
    /// The slots of the FROM clause.
    pub slots: Vec<Slot>,
    /// The columns that identify a row of their table, so that grouping by one groups by that whole row.
    pub row_ids: Vec<Column>,
    pub stage: Stage,
    pub computed: Computed,
}

#[derive(Clone)]
pub struct ScopeColumn {
    /// The table's alias or name. A column that USING has merged has none.
    pub table: Option<String>,
    /// The table's schema, unless it has an alias.
    pub schema: Option<&'static str>,
    pub name: String,
    pub column: Column,
    pub kind: Oid,
    /// Whether USING has merged it with another, so that only a qualified name finds it.
    pub is_merged: bool,
}

impl ScopeColumn {
    pub fn is_in(&self, table: Option<&QualifiedName>) -> bool {
        table.map_or(!self.is_merged, |table| {
            self.table.as_ref() == Some(&table.name)
                && (table.schema.is_none() || table.schema.as_deref() == self.schema)
        })
    }

    pub fn typed(&self) -> Typed {
        Typed { expr: Expr::Column(self.column), kind: self.kind }
    }
}

/// Returns the position of the one column that has this name.
pub fn find_column(columns: &[ScopeColumn], table: Option<&QualifiedName>, name: &str) -> Result<Option<usize>> {
    let mut found = columns.iter().enumerate().filter(|(_, column)| column.name == name && column.is_in(table));
    match (found.next(), found.next()) {
        (_, Some(_)) => Err(syntax(format_args!("column reference \"{name}\" is ambiguous"))),
        (first, None) => Ok(first.map(|(position, _)| position)),
    }
}

impl Binder {
    /// Binds something in a new scope, and returns that scope too.
    pub(super) fn scoped<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Scope)> {
        self.outer_scopes.push(std::mem::take(&mut self.scope));
        let bound = bind(self)?;
        Ok((bound, std::mem::replace(&mut self.scope, self.outer_scopes.pop().unwrap_or_default())))
    }

    pub(super) fn at_stage<T>(&mut self, stage: Stage, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.scope.stage, stage);
        let bound = bind(self);
        self.scope.stage = before;
        bound
    }

    /// Binds something that sees only the columns from `first` on.
    pub(super) fn seeing<T>(&mut self, first: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.scope.first_visible, first);
        let bound = bind(self);
        self.scope.first_visible = before;
        bound
    }

    /// Finds a column by its name and qualifiers, in the innermost scope that has it.
    pub(super) fn column(&mut self, mut parts: Vec<String>) -> Result<Typed> {
        let name = parts.pop().unwrap_or_default();
        let table = (!parts.is_empty()).then(|| QualifiedName::from_parts(parts));
        for scope in [&self.scope].into_iter().chain(self.outer_scopes.iter().rev()) {
            let visible = &scope.columns[scope.first_visible..];
            if let Some(position) = find_column(visible, table.as_ref(), &name)? {
                self.used.push(visible[position].column);
                return Ok(visible[position].typed());
            }
            if table.is_some() && visible.iter().any(|column| column.is_in(table.as_ref())) {
                break;
            }
        }
        Err(unknown_column(table.map_or_else(|| name.clone(), |table| format!("{table}.{name}"))))
    }
}

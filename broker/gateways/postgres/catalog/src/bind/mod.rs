//! Resolves the names and types in a query's syntax tree, and makes its plan.

mod calls;
mod coercion;
mod column_names;
mod expr;
mod from;
mod join_order;
mod literals;
mod operators;
mod query;
mod scope;
mod select;

use logmill_types::Result;
use sqlparser::ast;

use self::query::CommonTable;
use self::scope::Scope;
use crate::Oid;
use crate::error::{too_large, unsupported};
use crate::limits::{MAX_COLUMNS, MAX_DEPTH, MAX_TOTAL_COLUMNS};
use crate::plan::{Column, Expr, Plan, Slot};
use crate::types::{TEXT, TYPES, UNKNOWN};

pub fn bind(query: &ast::Query, declared: &[Oid]) -> Result<Plan> {
    let parameters: Vec<Oid> = declared.iter().map(|kind| if *kind == 0 { UNKNOWN } else { *kind }).collect();
    if let Some(kind) = parameters.iter().find(|kind| !TYPES.contains_key(kind)) {
        return Err(unsupported(format_args!("a parameter whose type has the id {kind}")));
    }
    let mut binder = Binder { parameters, ..Binder::default() };
    let mut query = binder.query(query, None)?;
    for (_, kind) in &mut query.columns {
        refuse(!TYPES.contains_key(kind), "a record as a column of its result")?;
        *kind = known_or_text(*kind);
    }
    let parameters = binder.parameters.into_iter().map(known_or_text).collect();
    Ok(Plan { query, parameters, object_names: binder.object_names, slot_count: binder.slot_count })
}

#[derive(Default)]
struct Binder {
    parameters: Vec<Oid>,
    object_names: Vec<(String, Oid)>,
    slot_count: usize,
    /// The SELECT that is being bound, and those around it from the outermost in.
    scope: Scope,
    outer_scopes: Vec<Scope>,
    common_tables: Vec<CommonTable>,
    /// The columns that have been referred to, from which each subquery learns what it reads from outside.
    used: Vec<Column>,
    depth: usize,
    greatest_depth: usize,
    total_columns: usize,
}

/// An expression and its type.
#[derive(Clone)]
struct Typed {
    expr: Expr,
    kind: Oid,
}

impl Binder {
    fn new_slot(&mut self) -> Slot {
        self.slot_count += 1;
        self.slot_count - 1
    }

    /// Binds something one level deeper.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.reach_depth(1)?;
        self.depth += 1;
        let bound = bind(self)?;
        self.depth -= 1;
        Ok(bound)
    }

    /// Notes that the plan goes `levels` deeper from here.
    fn reach_depth(&mut self, levels: usize) -> Result<()> {
        self.greatest_depth = self.greatest_depth.max(self.depth + levels);
        if self.greatest_depth > MAX_DEPTH {
            return Err(too_large(format_args!("nests more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    /// Counts `added` columns, which bring a FROM clause or a select list to `length`.
    fn count_columns(&mut self, added: usize, length: usize) -> Result<()> {
        self.total_columns += added;
        if length > MAX_COLUMNS || self.total_columns > MAX_TOTAL_COLUMNS {
            return Err(too_large(format_args!(
                "has more than {MAX_COLUMNS} columns in one clause, or {MAX_TOTAL_COLUMNS} in all"
            )));
        }
        Ok(())
    }
}

fn known_or_text(kind: Oid) -> Oid {
    if kind == UNKNOWN { TEXT } else { kind }
}

fn refuse(is_used: bool, what: &str) -> Result<()> {
    if is_used { Err(unsupported(what)) } else { Ok(()) }
}

/// Returns the position of `item` in `list`, where it is added if it is new.
fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

//! Parses the arguments of TUMBLE, HOP, CUMULATE and SESSION.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::interval;
use crate::window::{Calendar, Window};

/// The name of the argument that a session's `PARTITION BY` is rewritten to.
pub(super) const PARTITION_BY: &str = "partition by";

pub(crate) struct WindowCall {
    pub data: WindowData,
    pub time_column: String,
    pub kind: WindowKind,
}

pub(crate) enum WindowData {
    /// A name, and whether it has a schema, which no WITH table has.
    Named(String, bool),
    Query(Box<Query>),
}

pub(crate) enum WindowKind {
    Regular(Window),
    Session { gap: Millis, partition: Vec<String> },
}

/// Each function's name, its arguments in order, and how it is written.
pub(super) const FUNCTIONS: [(&str, &[&str], &str); 4] = [
    ("tumble", &["data", "timecol", "size", "offset"], "TUMBLE(table, column, size)"),
    ("hop", &["data", "timecol", "slide", "size", "offset"], "HOP(table, column, slide, size)"),
    ("cumulate", &["data", "timecol", "step", "size", "offset"], "CUMULATE(table, column, step, size)"),
    ("session", &["data", "timecol", "gap"], "SESSION(table PARTITION BY key, column, gap)"),
];

pub(super) fn name_and_value(argument: &FunctionArg) -> (Option<String>, Option<&Expr>) {
    let (name, value) = match argument {
        FunctionArg::Unnamed(value) => (None, value),
        FunctionArg::Named { name, arg, .. } => (Some(name.value.to_lowercase()), arg),
        FunctionArg::ExprNamed { name, arg, .. } => (Some(plain_name(name).unwrap_or_default()), arg),
    };
    (name, if let FunctionArgExpr::Expr(value) = value { Some(value) } else { None })
}

/// Returns the parts of the table's name, if these are the arguments of a window over a table.
pub(super) fn table_argument<'a>(function: &str, arguments: &'a [FunctionArg]) -> Option<&'a [Ident]> {
    FUNCTIONS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(function))?;
    let mut given = arguments.iter().map(name_and_value);
    let mut data = given.find(|(name, _)| name.as_deref().is_none_or(|name| name == "data"))?.1?;
    while let Expr::Nested(inner) = data {
        data = inner;
    }
    match data {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// The value of an argument that has no name and is no wildcard.
pub(crate) fn plain_argument(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument { Some(value) } else { None }
}

/// The name in `name`, `table.name` or `DESCRIPTOR(name)`.
fn plain_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
        Expr::Nested(inner) => plain_name(inner),
        Expr::Function(function) if function.name.to_string().eq_ignore_ascii_case("descriptor") => {
            let FunctionArguments::List(list) = &function.args else { return None };
            let [only] = &list.args[..] else { return None };
            plain_name(plain_argument(only)?)
        }
        _ => None,
    }
}

fn regular(size: &Expr, slide: &Expr, offset: Option<&Expr>, cumulates: bool) -> Result<Window> {
    let in_months = interval::to_months(size).is_some();
    let mixed = || Error::invalid("a window's lengths must all be in months and years, or none");
    let length = |expr| if in_months { interval::to_months(expr).ok_or_else(mixed) } else { interval::to_millis(expr) };
    let (size, slide, offset) = (length(size)?, length(slide)?, offset.map_or(Ok(0), length)?);
    let window = if cumulates { Window::cumulating(size, slide, offset) } else { Window::new(size, slide, offset) };
    Ok(Window { calendar: Calendar { zone: None, in_months }, ..window? })
}

impl WindowCall {
    /// Parses a window call. `function` must be in lower case. Returns `None` if it is not a window function.
    pub fn parse(function: &str, arguments: &[FunctionArg]) -> Result<Option<Self>> {
        let Some((function, names, usage)) = FUNCTIONS.into_iter().find(|(name, ..)| *name == function) else {
            return Ok(None);
        };
        let misused = || {
            Error::invalid("a window's arguments are not a table's name, a column's name and intervals")
                .with_help(format!("write {usage}, with sizes such as INTERVAL '1' HOUR"))
        };
        let (mut given, mut in_order) = (HashMap::new(), names.iter());
        for (name, value) in arguments.iter().map(name_and_value) {
            let known = match name.as_deref() {
                None => in_order.next(),
                Some(PARTITION_BY) if function == "session" => Some(&PARTITION_BY),
                Some(name) => names.iter().find(|known| **known == name),
            };
            given.insert(*known.ok_or_else(misused)?, value.ok_or_else(misused)?);
        }
        let argument = |name: &str| given.get(name).copied().ok_or_else(misused);
        let name = |expr: &Expr| plain_name(expr).ok_or_else(misused);
        let kind = match function {
            "session" => {
                let partition = match given.get(PARTITION_BY) {
                    Some(Expr::Tuple(columns)) => columns.iter().map(name).collect::<Result<_>>()?,
                    column => column.into_iter().map(|column| name(column)).collect::<Result<_>>()?,
                };
                let gap = Some(interval::to_millis(argument("gap")?)?).filter(|gap| *gap > 0);
                let gap = gap.ok_or_else(|| Error::invalid("a session's gap must be at least a millisecond"))?;
                WindowKind::Session { gap, partition }
            }
            _ => {
                let (size, slide) = (argument("size")?, argument(names[2])?);
                WindowKind::Regular(regular(size, slide, argument("offset").ok(), function == "cumulate")?)
            }
        };
        let data = match argument("data")? {
            Expr::Subquery(query) => WindowData::Query(query.clone()),
            table => WindowData::Named(name(table)?, matches!(table, Expr::CompoundIdentifier(_))),
        };
        Ok(Some(Self { data, time_column: name(argument("timecol")?)?, kind }))
    }
}

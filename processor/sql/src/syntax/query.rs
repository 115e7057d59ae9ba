//! Makes a query one that DataFusion can plan: names in one letter case, windows as tables, Flink's functions expanded.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr,
    TableAlias, TableFactor, VisitMut, VisitorMut,
};
use logmill_proto::catalog::fold_case;
use logmill_proto::{Error, Result};

use super::{flink, interval};
use crate::window::Window;

pub(crate) struct WindowCall {
    /// The table name that stands for it in the prepared query.
    pub stand_in: String,
    pub table: String,
    pub time_column: String,
    pub window: Window,
}

#[derive(Default)]
pub(crate) struct PreparedQuery {
    /// The names after FROM and JOIN, apart from windows.
    pub relations: BTreeSet<String>,
    /// The names that WITH defines.
    pub local_names: BTreeSet<String>,
    pub windows: Vec<WindowCall>,
    /// How each alias was spelled, by its folded form. The outermost wins.
    pub spellings: HashMap<String, String>,
}

pub(crate) fn prepare(query: &mut Query) -> Result<PreparedQuery> {
    let mut prepared = PreparedQuery::default();
    if let Some(select) = outermost_select(&mut query.body) {
        select.projection.iter_mut().for_each(name_as_typed);
        prepared.note_aliases(select);
    }
    match query.visit(&mut prepared) {
        ControlFlow::Continue(()) => Ok(prepared),
        ControlFlow::Break(error) => Err(error),
    }
}

fn outermost_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => outermost_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => outermost_select(left),
        _ => None,
    }
}

/// An expression without an alias is named by its own text.
fn name_as_typed(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
    {
        *item = SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: expr.clone() };
    }
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for PreparedQuery {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.local_names.extend(tables.map(|table| fold_case(&table.alias.name.value)));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.note_aliases(select);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.note_table(factor))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        super::digits::keep_cast_digits(expr);
        flow(flink::translate(expr).map(|meaning| meaning.into_iter().for_each(|meaning| *expr = meaning)))
    }

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Error> {
        ident.value = fold_case(&ident.value);
        ControlFlow::Continue(())
    }
}

impl PreparedQuery {
    fn note_aliases(&mut self, select: &Select) {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.spellings.entry(fold_case(&alias.value)).or_insert_with(|| alias.value.clone());
            }
        }
    }

    fn note_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return Ok(()) };
        let parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        let plain = parts.join(".");
        match args.take_if(|_| plain == "tumble" || plain == "hop") {
            Some(args) => {
                let call = window_call(plain == "hop", &args.args, format!("window {}", self.windows.len() + 1))?;
                *name = ObjectName::from(Ident::with_quote('"', &call.stand_in));
                let table = Ident::with_quote('"', &call.table);
                alias.get_or_insert(TableAlias { explicit: true, name: table, columns: Vec::new(), at: None });
                self.windows.push(call);
            }
            None if args.is_none() => {
                *name = ObjectName::from(Ident::with_quote('"', &plain));
                self.relations.insert(plain);
            }
            None => {}
        }
        Ok(())
    }
}

fn window_call(hops: bool, args: &[FunctionArg], stand_in: String) -> Result<WindowCall> {
    let (names, usage): (&[&str], _) = match hops {
        true => (&["data", "timecol", "slide", "size", "offset"], "HOP(table, column, slide, size)"),
        false => (&["data", "timecol", "size", "offset"], "TUMBLE(table, column, size)"),
    };
    let misused = || {
        Error::invalid("a window's arguments are not a table's name, a column's name and intervals")
            .with_help(format!("write {usage}, with sizes such as INTERVAL '1' HOUR"))
    };
    let mut given = HashMap::new();
    for (position, arg) in args.iter().enumerate() {
        let (name, arg) = match arg {
            FunctionArg::Unnamed(arg) => (names.get(position), arg),
            FunctionArg::Named { name, arg, .. } => (names.iter().find(|known| **known == name.value), arg),
            FunctionArg::ExprNamed { name, arg, .. } => (names.iter().find(|known| **known == name.to_string()), arg),
        };
        let (Some(name), FunctionArgExpr::Expr(arg)) = (name, arg) else { return Err(misused()) };
        given.insert(*name, arg);
    }
    let name = |arg: &str| given.get(arg).and_then(|arg| plain_name(arg)).ok_or_else(misused);
    let length = |arg: &str| given.get(arg).map(|arg| interval::to_millis(arg)).transpose();
    let size = length("size")?.ok_or_else(misused)?;
    let slide = if hops { length("slide")?.ok_or_else(misused)? } else { size };
    let window = Window::new(size, slide, length("offset")?.unwrap_or(0))?;
    Ok(WindowCall { stand_in, table: name("data")?, time_column: name("timecol")?, window })
}

/// The name in `name`, `table.name` or `DESCRIPTOR(name)`.
fn plain_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
        Expr::Function(function) if function.name.to_string() == "descriptor" => match &function.args {
            FunctionArguments::List(list) => match &list.args[..] {
                [FunctionArg::Unnamed(FunctionArgExpr::Expr(inner))] => plain_name(inner),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

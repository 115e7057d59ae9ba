//! Makes a query one that DataFusion can plan: names in one letter case, windows as tables, Flink's functions expanded.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, SetOperator,
    SetQuantifier, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use logmill_proto::catalog::fold_case;
use logmill_proto::{Error, Result};

use super::flink;
use super::rewrite::{flow, outcome};
use super::tokens::{AS_OF, SUBQUERY};
use super::windows::{WindowCall, WindowData, WindowKind, named_argument, read_through_subquery};
use crate::batch::AsOf;
use crate::error::SqlResult;
use crate::window::Window;

/// A table that the query reads in a window, or as of a time.
#[derive(Clone)]
pub(crate) struct StandIn {
    /// The table name that stands for it in the prepared query.
    pub name: String,
    pub table: String,
    /// With its time column.
    pub window: Option<(Window, String)>,
    pub as_of: Option<AsOf>,
}

impl StandIn {
    pub fn plain(table: &str) -> Self {
        Self { name: table.to_owned(), table: table.to_owned(), window: None, as_of: None }
    }
}

#[derive(Default)]
pub(crate) struct PreparedQuery {
    /// The names after FROM and JOIN, apart from those that have a stand-in.
    pub relations: BTreeSet<String>,
    /// The names that WITH defines.
    pub local_names: BTreeSet<String>,
    pub stand_ins: Vec<StandIn>,
    /// How each alias was spelled, by its folded form. The outermost wins.
    pub spellings: HashMap<String, String>,
}

/// The same for an expression that stands alone.
pub(crate) fn prepare_expr(expr: &mut Expr) -> Result<()> {
    outcome(expr.visit(&mut PreparedQuery::default()))
}

pub(crate) fn prepare(query: &mut Query) -> Result<PreparedQuery> {
    let mut prepared = PreparedQuery::default();
    if let Some(select) = outermost_select(&mut query.body) {
        select.projection.iter_mut().for_each(name_as_typed);
        prepared.note_aliases(select);
    }
    outcome(query.visit(&mut prepared)).map(|()| prepared)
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
        && last_field(expr).is_none()
    {
        *item = SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: expr.clone() };
    }
}

/// The name after the last dot.
fn last_field(expr: &Expr) -> Option<Ident> {
    match expr {
        Expr::CompoundIdentifier(names) => names.last().cloned(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
            AccessExpr::Dot(Expr::Value(name)) => {
                name.value.clone().into_string().map(|name| Ident::with_quote('"', name))
            }
            _ => None,
        },
        _ => None,
    }
}

/// In `items[1].price`, DataFusion takes the field's name only as a string.
fn quote_fields(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let is_named = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    for access in access_chain.iter_mut().skip_while(|access| is_named && matches!(access, AccessExpr::Dot(_))) {
        if let AccessExpr::Dot(Expr::Identifier(name)) = access {
            *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name.value.clone())));
        }
    }
}

/// The name by which a query refers to something after FROM.
pub(super) fn alias_of(factor: &TableFactor) -> Option<&Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::MatchRecognize { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

pub(super) fn select_all(table: &str) -> Result<Box<Query>> {
    let text = format!("SELECT * FROM {}", Ident::with_quote('"', table));
    Parser::new(&GenericDialect).try_with_sql(&text).and_then(|mut parser| parser.parse_query()).sql()
}

fn has_table(from: &TableWithJoins, wanted: &Ident) -> bool {
    [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)).any(|factor| match factor {
        TableFactor::NestedJoin { table_with_joins, alias: None } => has_table(table_with_joins, wanted),
        _ => alias_of(factor).is_some_and(|alias| alias.value == wanted.value),
    })
}

/// A selected field of a ROW is named as a column is, by its last name.
fn name_fields(select: &mut Select) {
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let is_column = matches!(expr, Expr::CompoundIdentifier(names) if names.len() == 2 && select.from.iter().any(|from| has_table(from, &names[0])));
        if let Some(alias) = last_field(expr).filter(|_| !is_column) {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

fn as_of(time: &Expr) -> Result<AsOf> {
    match time {
        Expr::Identifier(name) => Ok(AsOf::Column(Column::new_unqualified(&name.value))),
        Expr::CompoundIdentifier(names) if let [table, name] = &names[..] => Ok(AsOf::Column(Column::new(
            Some(datafusion::common::TableReference::bare(table.value.as_str())),
            &name.value,
        ))),
        _ if ["now()", "(now())", "current_timestamp"].contains(&time.to_string().as_str()) => Ok(AsOf::Now),
        _ => Err(Error::invalid("FOR SYSTEM_TIME AS OF takes a column of the left side, or PROCTIME()")),
    }
}

/// DataFusion plans these two as if each row had one copy.
fn check_set_operations(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, .. } if *op != SetOperator::Union => {
            Err(Error::invalid(format!("{op} ALL is not supported"))
                .with_help("leave out ALL, or join the two sides' counts of each row"))
        }
        SetExpr::SetOperation { left, right, .. } => check_set_operations(left).and(check_set_operations(right)),
        _ => Ok(()),
    }
}

impl VisitorMut for PreparedQuery {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.local_names.extend(tables.map(|table| fold_case(&table.alias.name.value)));
        flow(check_set_operations(&query.body))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.note_aliases(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        name_fields(select);
        flow(super::hints::mark_broadcasts(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::MatchRecognize { measures, symbols, .. } => {
                let names =
                    measures.iter().map(|measure| &measure.alias).chain(symbols.iter().map(|symbol| &symbol.symbol));
                names.for_each(|name| self.note_spelling(name));
            }
            TableFactor::UNNEST { alias: Some(alias), .. } => {
                alias.columns.iter().for_each(|column| self.note_spelling(&column.name))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.note_table(factor))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        super::digits::keep_cast_digits(expr);
        flink::rename_aggregate(expr);
        quote_fields(expr);
        flow(flink::translate(expr).map(|meaning| meaning.into_iter().for_each(|meaning| *expr = meaning)))
    }

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Error> {
        ident.value = fold_case(&ident.value);
        ControlFlow::Continue(())
    }
}

impl PreparedQuery {
    fn note_spelling(&mut self, name: &Ident) {
        self.spellings.entry(fold_case(&name.value)).or_insert_with(|| name.value.clone());
    }

    fn note_aliases(&mut self, select: &Select) {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.note_spelling(alias);
            }
        }
    }

    fn note_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return Ok(()) };
        let parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        let plain = parts.join(".");
        let Some(given) = args.as_ref().map(|args| &args.args) else {
            *name = ObjectName::from(Ident::with_quote('"', &plain));
            self.relations.insert(plain);
            return Ok(());
        };
        if let (SUBQUERY, [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Subquery(subquery)))]) =
            (&*plain, &given[..])
        {
            *factor =
                TableFactor::Derived { lateral: false, subquery: subquery.clone(), alias: alias.take(), sample: None };
            return Ok(());
        }
        let name_by = |alias: &mut Option<TableAlias>, table: &str| {
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: Ident::with_quote('"', table),
                columns: Vec::new(),
                at: None,
            });
        };
        let stand_in = match (WindowCall::parse(name, given)?, named_argument(given, AS_OF)) {
            (Some(WindowCall { data: WindowData::Named(table), kind, time_column }), _) => match kind {
                WindowKind::Regular(window) if !self.local_names.contains(&table) => {
                    StandIn { window: Some((window, time_column)), ..StandIn::plain(&table) }
                }
                _ => {
                    name_by(alias, &table);
                    args.iter_mut().try_for_each(|args| read_through_subquery(&mut args.args, &table))?;
                    self.relations.insert(table);
                    return Ok(());
                }
            },
            (None, Some(_)) if self.local_names.contains(&plain) => {
                return Err(Error::invalid(format!(
                    "FOR SYSTEM_TIME AS OF needs a table or a view, and `{plain}` is defined by WITH"
                )));
            }
            (None, Some(time)) => StandIn { as_of: Some(as_of(time)?), ..StandIn::plain(&plain) },
            _ => return Ok(()),
        };
        name_by(alias, &stand_in.table);
        let stand_in = StandIn { name: format!("stand-in {}", self.stand_ins.len() + 1), ..stand_in };
        (*name, *args) = (ObjectName::from(Ident::with_quote('"', &stand_in.name)), None);
        self.stand_ins.push(stand_in);
        Ok(())
    }
}

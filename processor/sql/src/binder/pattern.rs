//! Binds MATCH_RECOGNIZE as three layers: a LAG for each PREV, a pattern node that outputs the terms, and the measures.

use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, AfterMatchSkip, RowsPerMatch, TableFactor};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use super::Binder;
use super::aggregates::Clauses;
use super::grouping::Grouped;
use super::over::{Window, add_windows};
use super::pattern_program::Program;
use super::pattern_terms::{TermSyntax, Terms, earlier_name, term_name};
use super::relation::{Named, Output, Relation, Rows, columns_of, compute, point_at, same_name, unqualified};
use super::scope::{Scope, Step};
use super::typed::Typed;
use crate::error::{SqlResult, did_you_mean};
use crate::streaming::{Condition, Kind, PatternQuery, Skip, Streaming, TermQuery};
use crate::syntax::{WITHIN, interval_millis};

fn variable(variables: &[String], name: &ast::Ident) -> Result<usize> {
    variables.iter().position(|known| same_name(known, &name.value)).ok_or_else(|| {
        let error = Error::invalid(format!("`{}` is not a variable of the PATTERN", name.value));
        did_you_mean(&name.value, variables.iter().map(String::as_str)).into_iter().fold(error, Error::with_help)
    })
}

fn skip(syntax: Option<&AfterMatchSkip>, variables: &[String]) -> Result<Skip> {
    Ok(match syntax {
        None | Some(AfterMatchSkip::PastLastRow) => Skip::PastLastRow,
        Some(AfterMatchSkip::ToNextRow) => Skip::ToNextRow,
        Some(AfterMatchSkip::ToFirst(name)) => Skip::ToFirst(variable(variables, name)?),
        Some(AfterMatchSkip::ToLast(name)) => Skip::ToLast(variable(variables, name)?),
    })
}

/// The pattern's terms, each with its name in the plan and its type.
#[derive(Default)]
struct BoundTerms {
    queries: Vec<(Option<usize>, TermQuery)>,
    columns: Vec<Column>,
    /// Each written term as an expression over `columns`. An aggregate may use several of the columns.
    named: Vec<Named>,
}

impl BoundTerms {
    fn bind(binder: &mut Binder<'_>, input: &Relation, found: Vec<(Option<usize>, TermSyntax)>) -> Result<Self> {
        let mut terms = Self::default();
        for (at, (variable, syntax)) in found.into_iter().enumerate() {
            let mut scope = Scope::new(binder, input, "MATCH_RECOGNIZE");
            let mut add = |query, kind: &ColumnType| {
                terms.queries.push((variable, query));
                unqualified(&terms.columns.push_mut(Column::new(term_name(terms.queries.len() - 1), kind.clone())).name)
            };
            let value = match syntax {
                TermSyntax::Classifier => {
                    Typed::new(add(TermQuery::Classifier, &ColumnType::String), &ColumnType::String)
                }
                TermSyntax::First(expr, offset) => scope
                    .expression(&expr)
                    .map(|it| it.with_expr(add(TermQuery::First(it.expr.clone(), offset), &it.kind)))?,
                TermSyntax::Last(expr, offset) => scope
                    .expression(&expr)
                    .map(|it| it.with_expr(add(TermQuery::Last(it.expr.clone(), offset), &it.kind)))?,
                TermSyntax::Aggregate(expr) => {
                    let value = scope.within("MATCH_RECOGNIZE", Step::Aggregate, |scope| scope.expression(&expr))?;
                    let mut columns = Vec::new();
                    for (name, call) in scope.calls.of(Step::Aggregate) {
                        let kind = Typed::foreign(Expr::default(), &call.get_type(input.plan.schema()).sql()?)?.kind;
                        columns.push((unqualified(name), add(TermQuery::Aggregate(call.clone().alias(name)), &kind)));
                    }
                    value.with_expr(Grouped(columns).rewrite(value.expr.clone())?)
                }
            };
            terms.named.push(Named::new(None, &term_name(at), value));
        }
        Ok(terms)
    }
}

impl Binder<'_> {
    pub(super) fn pattern(&mut self, clause: &TableFactor) -> Result<Rows> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern,
            symbols,
            ..
        } = clause
        else {
            return Err(Error::internal("it is no MATCH_RECOGNIZE clause"));
        };
        if matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))) {
            return Err(Error::invalid("ALL ROWS PER MATCH is not supported")
                .with_help("use ONE ROW PER MATCH, with FIRST, LAST and aggregates"));
        }
        let time = order_by
            .first()
            .ok_or_else(|| Error::invalid("MATCH_RECOGNIZE needs ORDER BY, with an event time first"))?;
        let Program { instructions: program, variables } = Program::of(pattern)?;
        let (within, definitions): (Vec<_>, Vec<_>) = symbols.iter().partition(|symbol| symbol.symbol.value == WITHIN);
        let within = within.first().map(|within| interval_millis(&within.definition)).transpose()?;
        if within.is_some_and(|within| within <= 0) {
            return Err(Error::invalid("WITHIN must be at least a millisecond"));
        }

        let mut terms =
            Terms { variables: &variables, time: time.expr.clone(), found: Vec::new(), earlier: Vec::new() };
        let mut conditions = vec![None; variables.len()];
        for definition in definitions {
            let at = variable(&variables, &definition.symbol)?;
            let condition = match terms.over_row(at, &definition.definition)? {
                Some(of_row) => (false, of_row),
                None => (true, terms.over_terms(definition.definition.clone())?),
            };
            if conditions[at].replace(condition).is_some() {
                return Err(Error::invalid(format!("`{}` is defined twice", variables[at])));
            }
        }
        let measured =
            measures.iter().map(|measure| terms.over_terms(measure.expr.clone())).collect::<Result<Vec<_>>>()?;
        let Terms { found, earlier, .. } = terms;

        let (input, mut outputs, window) = self.ordered_input(table, (partition_by, order_by), &earlier)?;
        let terms = BoundTerms::bind(self, &input, found)?;
        let over_terms = Relation { columns: terms.named, ..Relation::of_columns(&terms.columns)? };
        let mut planned = Vec::new();
        for (name, condition) in variables.iter().zip(conditions) {
            let mut bind = |over, expr| Scope::new(self, over, "DEFINE").condition(&expr, "DEFINE");
            let condition = match condition {
                None => Condition::Always,
                Some((false, expr)) => Condition::OfRow(bind(&input, expr)?),
                Some((true, expr)) => {
                    Condition::OfTerms(bind(&over_terms, expr)?, over_terms.plan.schema().as_ref().clone())
                }
            };
            planned.push((name.clone(), condition));
        }
        let query = PatternQuery {
            partition: window.partition,
            order: window.order,
            program,
            variables: planned,
            terms: terms.queries,
            term_types: terms.columns.iter().map(|column| (column.name.clone(), column.kind.arrow())).collect(),
            within,
            skip: skip(after_match_skip.as_ref(), &variables)?,
        };
        let plan = Streaming::plan(Kind::Pattern(query), input.plan)?;
        point_at(&mut outputs, columns_of(&plan));
        for (expr, measure) in measured.iter().zip(measures) {
            let value = Scope::new(self, &over_terms, "MEASURES").expression(expr)?;
            outputs.push(Output { name: measure.alias.value.clone(), value });
        }
        Ok(Rows { plan, outputs })
    }

    /// The pattern's input with a column for each PREV, the keys of PARTITION BY, and the order of a key's rows.
    fn ordered_input(
        &mut self,
        table: &TableFactor,
        (partition, order): (&[ast::Expr], &[ast::OrderByExpr]),
        earlier: &[(ast::Expr, usize)],
    ) -> Result<(Relation, Vec<Output>, Window)> {
        let mut input = self.factor(table, None)?;
        let mut scope = Scope::new(self, &input, "PARTITION BY");
        let keys = partition.iter().map(|key| scope.named(key)).collect::<Result<Vec<_>>>()?;
        let partition;
        (input.plan, partition) =
            compute(input.plan, &keys.iter().map(|key| (key.name.as_str(), &key.value.expr)).collect::<Vec<_>>(), &[])?;
        let mut scope = Scope::new(self, &input, "MATCH_RECOGNIZE");
        let (window, mut lagged) = (Window::new(partition, scope.sort_exprs(order)?), Vec::new());
        for (at, (expr, offset)) in earlier.iter().enumerate() {
            let (args, name) = (vec![scope.expression(expr)?, Typed::integer(*offset as i64)], earlier_name(at));
            let value = scope.window_function("lag", args, &Clauses::over(&name, window.clone()))?;
            lagged.push(Named::new(None, &name, value));
        }
        let plan = add_windows(input.plan.clone(), &scope.calls)?;
        Ok((Relation { plan, columns: [input.columns, lagged].concat() }, keys, window))
    }
}

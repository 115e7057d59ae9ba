//! MATCH_RECOGNIZE as a logical plan: LAG for each PREV, then the pattern, whose rows are its terms, then the measures.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::functions_window::expr_fn::lag;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr, ident,
};
use datafusion::sql::sqlparser::ast::{self, AfterMatchSkip, OrderBySort, RowsPerMatch, TableFactor};
use logmill_proto::time::Millis;
use logmill_proto::{Error, Result};

use super::program::Program;
use super::terms::{TermSyntax, Terms, earlier_name, term_name};
use super::{Kind, Streaming, unqualified};
use crate::error::{SqlResult, did_you_mean};
use crate::functions::coerce;
use crate::plan::graph::{Instruction, Skip};
use crate::syntax::{WITHIN, interval_millis};

#[derive(Debug)]
pub(crate) struct PatternQuery {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub program: Vec<Instruction>,
    pub variables: Vec<(String, Condition)>,
    /// Each with the variable whose rows it looks at.
    pub terms: Vec<(Option<usize>, TermQuery)>,
    term_types: Vec<(String, DataType)>,
    pub within: Option<Millis>,
    pub skip: Skip,
}

#[derive(Debug)]
pub(crate) enum Condition {
    Always,
    OfRow(Expr),
    /// With the schema of the terms.
    OfTerms(Expr, DFSchema),
}

#[derive(Debug)]
pub(crate) enum TermQuery {
    First(Expr, usize),
    Last(Expr, usize),
    Aggregate(Expr),
    Classifier,
}

impl PatternQuery {
    /// The columns of PARTITION BY, and then the terms.
    pub(super) fn schema(&self, input: &DFSchema) -> DfResult<DFSchema> {
        let keys = self.partition.iter().map(|key| Ok((key.qualified_name().1, key.get_type(input)?)));
        unqualified(keys.chain(self.term_types.iter().cloned().map(Ok)).collect::<DfResult<_>>()?)
    }
}

fn variable(variables: &[String], name: &ast::Ident) -> Result<usize> {
    variables.iter().position(|known| *known == name.value).ok_or_else(|| {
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

fn term(
    syntax: TermSyntax,
    schema: &DFSchema,
    context: &mut dyn RelationPlannerContext,
) -> Result<(TermQuery, DataType)> {
    let mut typed = |expr| {
        let expr = context.sql_to_expr(expr, schema).sql()?;
        Ok::<_, Error>((coerce(expr.clone(), schema)?.get_type(schema).sql()?, expr))
    };
    Ok(match syntax {
        TermSyntax::First(expr, offset) => typed(expr).map(|(kind, expr)| (TermQuery::First(expr, offset), kind))?,
        TermSyntax::Last(expr, offset) => typed(expr).map(|(kind, expr)| (TermQuery::Last(expr, offset), kind))?,
        TermSyntax::Aggregate(expr) => typed(expr).map(|(kind, expr)| (TermQuery::Aggregate(expr), kind))?,
        TermSyntax::Classifier => (TermQuery::Classifier, DataType::Utf8),
    })
}

pub(super) fn plan(
    clause: &TableFactor,
    spellings: &HashMap<String, String>,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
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
        .ok_or_else(|| Error::invalid("MATCH_RECOGNIZE needs ORDER BY, with an event time first"))?
        .expr
        .clone();
    let Program { instructions: program, variables } = Program::of(pattern)?;
    let (within, definitions): (Vec<_>, Vec<_>) = symbols.iter().partition(|symbol| symbol.symbol.value == WITHIN);
    let within = within.first().map(|within| interval_millis(&within.definition)).transpose()?;
    if within.is_some_and(|within| within <= 0) {
        return Err(Error::invalid("WITHIN must be at least a millisecond"));
    }

    let is_aggregate = |name: &str| context.context_provider().get_aggregate_meta(name).is_some();
    let mut terms =
        Terms { variables: &variables, is_aggregate: &is_aggregate, time, found: Vec::new(), earlier: Vec::new() };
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
    let measured = measures.iter().map(|measure| terms.over_terms(measure.expr.clone())).collect::<Result<Vec<_>>>()?;
    let Terms { found, earlier, .. } = terms;

    let mut input = context.plan((**table).clone()).sql()?;
    let mut over_input = |expr: &ast::Expr| context.sql_to_expr(expr.clone(), input.schema()).sql();
    let partition = partition_by.iter().map(&mut over_input).collect::<Result<Vec<_>>>()?;
    let sort = |by: &ast::OrderByExpr| {
        let ascending = !matches!(by.options.sort, Some(OrderBySort::Desc));
        Ok(over_input(&by.expr)?.sort(ascending, by.options.nulls_first.unwrap_or(!ascending)))
    };
    let order = order_by.iter().map(sort).collect::<Result<Vec<_>>>()?;
    let lagged = |((expr, offset), at): (&(ast::Expr, usize), usize)| {
        let call =
            lag(over_input(expr)?, Some(*offset as i64), None).partition_by(partition.clone()).order_by(order.clone());
        Ok(call.build().sql()?.alias(earlier_name(at)))
    };
    let lags = earlier.iter().zip(0..).map(lagged).collect::<Result<Vec<_>>>()?;
    if !lags.is_empty() {
        input = LogicalPlanBuilder::from(input).window(lags).and_then(LogicalPlanBuilder::build).sql()?;
    }

    let (mut terms, mut term_types) = (Vec::new(), Vec::new());
    for (of, syntax) in found {
        let (query, kind) = term(syntax, input.schema(), context)?;
        term_types.push((term_name(terms.len()), kind));
        terms.push((of, query));
    }
    let (over_terms, skip) = (unqualified(term_types.clone()).sql()?, skip(after_match_skip.as_ref(), &variables)?);
    let planned = variables.iter().zip(conditions).map(|(name, condition)| {
        let condition = match condition {
            None => Condition::Always,
            Some((false, expr)) => Condition::OfRow(context.sql_to_expr(expr, input.schema()).sql()?),
            Some((true, expr)) => Condition::OfTerms(context.sql_to_expr(expr, &over_terms).sql()?, over_terms.clone()),
        };
        Ok((spellings.get(name).unwrap_or(name).clone(), condition))
    });
    let variables = planned.collect::<Result<_>>()?;
    let mut columns: Vec<_> = partition.iter().map(|key| ident(key.qualified_name().1)).collect();
    for (expr, measure) in measured.into_iter().zip(measures) {
        columns.push(context.sql_to_expr(expr, &over_terms).sql()?.alias(&measure.alias.value));
    }
    let matches = Streaming::plan(
        Kind::Pattern(PatternQuery { partition, order, program, variables, terms, term_types, within, skip }),
        input,
    )?;
    LogicalPlanBuilder::from(matches).project(columns).and_then(LogicalPlanBuilder::build).sql()
}

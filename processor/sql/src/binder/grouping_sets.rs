//! Expands grouping sets into one plain aggregate. Each row is repeated for each set, with NULL for the keys that the
//! set lacks, and the set's number is one more key.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as df, Aggregate, Expr, ExprSchemable, LogicalPlan, Union, lit, when};
use logmill_types::{Error, Result};

use super::expression::array;
use super::relation::{Relation, columns_of, project, unqualified};
use super::typed::Typed;
use super::unnest::unnest;
use crate::error::SqlResult;

const SET: &str = "_grouping_set";
/// It is NULL in the row that makes a set without keys exist even if there is no input.
const IS_INPUT: &str = "is a row of the input";

/// The value of `grouping(…)` in each set: a bit for each argument that the set lacks.
fn grouping(args: &[Expr], keys: &[Expr], sets: &[Vec<usize>]) -> Result<Expr> {
    let positions = args.iter().map(|arg| keys.iter().position(|key| key == arg)).collect::<Option<Vec<_>>>();
    let positions = positions.filter(|positions| positions.len() < 32).ok_or_else(|| {
        Error::invalid("the arguments of GROUPING must be values of GROUP BY, and there can be at most 31")
    })?;
    let bits = |set: &Vec<usize>| positions.iter().fold(0, |bits, at| bits << 1 | i32::from(!set.contains(at)));
    let branches = (0i64..).zip(sets).map(|(number, set)| (lit(number).into(), lit(bits(set)).into()));
    Ok(Expr::Case(df::Case::new(Some(unqualified(SET).into()), branches.collect(), None)))
}

/// Returns a plan with the columns `keys`, which must be columns of the input, and the named `calls`.
pub(super) fn expand(input: LogicalPlan, keys: &[Expr], sets: &[Vec<usize>], calls: Vec<Expr>) -> Result<LogicalPlan> {
    let numbers = |test: &dyn Fn(&Vec<usize>) -> bool| -> Vec<i64> {
        (0..).zip(sets).filter(|(_, set)| test(set)).map(|(number, _)| number).collect()
    };
    let (all, without_keys) = (numbers(&|_| true), numbers(&Vec::is_empty));
    let all = array(all.into_iter().map(Typed::integer).collect())?.expr;
    let mut rows = unnest(input, vec![(SET.to_owned(), all)], datafusion::common::NullHandling::Drop)?;
    let (own, taken) = (rows.schema().columns(), |at: usize| format!("key {at} of the set"));
    let mut values: Vec<_> = columns_of(&rows).chain([lit(true).alias(IS_INPUT)]).collect();
    let mut grouped = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        let having = numbers(&|set| set.contains(&at));
        if having.len() == sets.len() {
            grouped.push(key.clone());
            continue;
        }
        let is_in_set = unqualified(SET).in_list(having.into_iter().map(lit).collect(), false);
        values.push(when(is_in_set, key.clone()).end().sql()?.alias(taken(at)));
        grouped.push(unqualified(&taken(at)));
    }
    rows = project(rows, values)?;
    if !without_keys.is_empty() {
        rows = with_empty_groups(rows, own.len() - 1, &without_keys)?;
    }

    let (mut aggregates, mut results) = (Vec::new(), Vec::new());
    for named in calls {
        let name = named.schema_name().to_string();
        let Expr::AggregateFunction(mut call) = named.unalias() else { continue };
        if call.func.name() == "grouping" {
            results.push(grouping(&call.params.args, keys, sets)?.alias(name));
            continue;
        }
        let is_input = (!without_keys.is_empty()).then(|| unqualified(IS_INPUT));
        call.params.filter = conjunction(is_input.into_iter().chain(call.params.filter.map(|it| *it))).map(Box::new);
        results.push(unqualified(&name));
        aggregates.push(Expr::AggregateFunction(call).alias(name));
    }
    let by = grouped.iter().cloned().chain([unqualified(SET)]).collect();
    let aggregate = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), by, aggregates).sql()?);
    let renamed = |(value, key): (Expr, &Expr)| match key.try_as_col().filter(|_| value != *key) {
        Some(column) => value.alias_qualified(column.relation.clone(), &column.name),
        None => value,
    };
    project(aggregate, grouped.into_iter().zip(keys).map(renamed).chain(results))
}

/// Adds a row of NULLs for each of the sets, whose number is in the column `set_at`.
fn with_empty_groups(rows: LogicalPlan, set_at: usize, sets: &[i64]) -> Result<LogicalPlan> {
    let (columns, schema) = (rows.schema().columns(), rows.schema().clone());
    let numbered = |values: Vec<Expr>| (0..).zip(values).map(|(at, value)| value.alias(format!("column {at}")));
    let mut inputs = vec![project(rows.clone(), numbered(columns_of(&rows).collect()))?.into()];
    for set in sets {
        let null = |column: Expr| Ok(lit(ScalarValue::try_new_null(&column.get_type(&schema).sql()?).sql()?));
        let mut values = columns_of(&rows).map(null).collect::<Result<Vec<_>>>()?;
        values[set_at] = lit(*set);
        inputs.push(project(Relation::one_row().plan, numbered(values))?.into());
    }
    let union = LogicalPlan::Union(Union::try_new_with_loose_types(inputs).sql()?);
    let named =
        columns_of(&union).zip(columns).map(|(value, column)| value.alias_qualified(column.relation, column.name));
    project(union, named.collect::<Vec<_>>())
}

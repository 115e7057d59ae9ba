//! Plans the operator of a MATCH_RECOGNIZE clause.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr as Df, LogicalPlan, when};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use super::Planner;
use super::aggregate::CallSyntax;
use super::layout::Layout;
use super::relation::{Base, Facts, Relation};
use crate::error::SqlResult;
use crate::expr::convert::unsupported;
use crate::functions::coerce;
use crate::plan::{Op, Pattern, Port, Term, TermValue, Test};
use crate::streaming::{Condition, PatternQuery, TermQuery};

/// Plans a term. A row that `condition` excludes from the term's variable must not make the term fail.
fn term(
    query: &TermQuery,
    condition: Option<&Df>,
    layout: &mut Layout,
    schema: &DFSchema,
) -> Result<(TermValue, ColumnType)> {
    let guarded = |expr: &Df| match condition.filter(|_| !matches!(expr, Df::Column(_) | Df::Literal(..))) {
        Some(condition) => when(condition.clone(), expr.clone()).end().sql(),
        None => Ok(expr.clone()),
    };
    let mut place = |expr: &Df| {
        let value = layout.relation.value(&coerce(guarded(expr)?, schema)?, schema)?;
        Ok::<_, logmill_types::Error>((layout.place(value.clone()), value.column.kind))
    };
    Ok(match query {
        TermQuery::First(expr, offset) => {
            place(expr).map(|(at, kind)| (TermValue::First { at, offset: *offset }, kind))?
        }
        TermQuery::Last(expr, offset) => {
            place(expr).map(|(at, kind)| (TermValue::Last { at, offset: *offset }, kind))?
        }
        TermQuery::Classifier => (TermValue::Classifier, ColumnType::String),
        TermQuery::Aggregate(expr) => {
            let mut expr = expr.clone().unalias();
            if let Df::AggregateFunction(call) = &mut expr {
                call.params.args = call.params.args.iter().map(guarded).collect::<Result<_>>()?;
            }
            match layout.call(&CallSyntax::of(&coerce(expr, schema)?)?, false, schema)? {
                call if call.keeps_elements() => {
                    return Err(unsupported(&format!("`{}` in a pattern", call.result.name)).with_help(
                        "a partial match has room for count, sum, avg, min, max and the variances, without DISTINCT",
                    ));
                }
                call => (TermValue::Aggregate(call.clone()), call.result.kind),
            }
        }
    })
}

impl Planner<'_> {
    /// Plans a pattern's input. Its last window computes PREV, so the pattern must take the rows in that window's order.
    pub(super) fn pattern_input(&mut self, plan: &LogicalPlan) -> Result<Relation> {
        match plan {
            LogicalPlan::Window(window) => self.over(window, &[], true),
            LogicalPlan::Projection(projection) => {
                let input = self.pattern_input(&projection.input)?;
                self.project(input, projection)
            }
            other => self.relation(other, false),
        }
    }

    /// Plans the pattern operator. `schema` describes its input rows, and `own` its output rows.
    pub(super) fn pattern(
        &mut self,
        input: Relation,
        query: &PatternQuery,
        [schema, own]: [&DFSchema; 2],
    ) -> Result<Relation> {
        let mut rows = self.sequenced("MATCH_RECOGNIZE", input, (&query.partition, &query.order), schema)?;
        let (keys, fields) = (&rows.keys, &own.fields()[query.partition.len()..]);
        let (mut terms, mut over_terms) = (Vec::new(), Relation::new(Base::Node(0), Vec::new(), Facts::default()));
        for ((variable, syntax), field) in query.terms.iter().zip(fields) {
            let condition = variable.and_then(|at| {
                if let Condition::OfRow(condition) = &query.variables[at].1 { Some(condition) } else { None }
            });
            let (value, kind) = term(syntax, condition, &mut rows.layout, schema)?;
            over_terms.over.push(Column::new(field.name(), kind));
            over_terms.add_stored(terms.len(), field.name(), field.data_type())?;
            terms.push(Term { variable: *variable, value });
        }
        let mut variables = Vec::new();
        for (name, condition) in &query.variables {
            let test = match condition {
                Condition::Always => Test::Always,
                Condition::OfRow(condition) => {
                    Test::Column(rows.layout.place_condition(&coerce(condition.clone(), schema)?, schema)?)
                }
                Condition::OfTerms(condition, schema) => {
                    Test::Terms(over_terms.scope(schema).convert(&coerce(condition.clone(), schema)?)?)
                }
            };
            variables.push((name.clone(), test));
        }

        let (sequence, program) = (rows.sequence, query.program.clone());
        let pattern = Pattern { sequence, program, variables, terms, within: query.within, skip: query.skip };
        let columns = [&rows.layout.columns()[..keys.keying.width], &over_terms.over].concat();
        let port = Port { node: rows.layout.node(self)?, route: keys.route };
        let node = self.add(Op::Pattern(Box::new(pattern)), vec![port], keys.keying, columns.clone())?;
        let positions = keys.positions.iter().copied().chain(keys.keying.width..columns.len());
        let facts = Facts { spread: Some((0..keys.keying.hashed).collect()), ..Facts::default() };
        let mut relation = Relation::new(Base::Node(node), columns, facts);
        relation.add_fields(positions, own.fields())?;
        Ok(relation)
    }
}

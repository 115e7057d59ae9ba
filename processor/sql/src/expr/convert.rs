//! Converts DataFusion's expressions to ours. Each column is replaced by its definition, which inlines subqueries.

use std::cell::Cell;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr as Df, ExprSchemable, Operator, Volatility};
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::types::{Constant, Type};
use super::{Expr, Node, OPERATORS};
use crate::error::SqlResult;
use crate::functions::{LibraryCall, coerce};
use crate::user_functions::Declaration;

/// The columns that an expression can name, and what each one is.
pub(crate) struct Scope<'a> {
    schema: &'a DFSchema,
    /// The definition of each column, and whether the column has been used.
    columns: &'a [(Expr, Cell<bool>)],
}

fn constant(value: impl Into<ScalarValue>) -> Result<Expr> {
    Expr::new([], Node::Constant(Constant::of(&value.into())?))
}

fn negated_if(negated: bool, expr: Expr) -> Result<Expr> {
    if negated { Expr::new([expr], Node::Not) } else { Ok(expr) }
}

fn binary(left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let unknown = || Error::invalid(format!("a job cannot use the operator {op}"));
    let (name, _) = OPERATORS.iter().find(|(_, known)| *known == op).ok_or_else(unknown)?;
    Expr::new([left, right], Node::Binary((*name).to_owned()))
}

/// `value` where `condition` holds, and NULL elsewhere.
pub(crate) fn only_where(condition: Expr, value: Expr) -> Result<Expr> {
    Expr::new([condition, value], Node::Case { has_operand: false, branches: 1, has_else: false })
}

/// An expression whose columns are the schema's own, by position. Also returns its type.
pub(crate) fn convert_over(expr: Df, schema: &DFSchema) -> Result<(Expr, DataType)> {
    let columns: Vec<_> = (0..schema.fields().len()).map(|at| (Expr::column(at), Cell::new(false))).collect();
    let (scope, expr) = (Scope::new(schema, &columns), coerce(expr, schema)?);
    Ok((scope.convert(&expr)?, scope.type_of(&expr)?))
}

impl<'a> Scope<'a> {
    pub fn new(schema: &'a DFSchema, columns: &'a [(Expr, Cell<bool>)]) -> Self {
        Self { schema, columns }
    }

    pub fn type_of(&self, expr: &Df) -> Result<DataType> {
        expr.get_type(self.schema).sql()
    }

    fn node<'e>(&self, operands: impl IntoIterator<Item = &'e Df>, node: Node) -> Result<Expr> {
        Expr::new(operands.into_iter().map(|operand| self.convert(operand)).collect::<Result<Vec<_>>>()?, node)
    }

    fn is(&self, expr: &Df, value: bool, negated: bool) -> Result<Expr> {
        negated_if(negated, binary(self.convert(expr)?, Operator::IsNotDistinctFrom, constant(value)?)?)
    }

    pub fn convert(&self, expr: &Df) -> Result<Expr> {
        let cast = |inner: &Df, to: &DataType, null_on_error| {
            self.node([inner], Node::Cast { to: Type::of(to)?, null_on_error })
        };
        match expr {
            Df::Alias(alias) => self.convert(&alias.expr),
            Df::Column(column) => {
                let (meaning, used) = &self.columns[self.schema.index_of_column(column).sql()?];
                if used.replace(true) && meaning.is_random() {
                    let problem = format!("`{}` is random, and would differ at each of its uses", column.name);
                    return Err(Error::invalid(problem).with_help("compute it in a view of its own, and read that"));
                }
                Ok(meaning.clone())
            }
            Df::Literal(value, _) => constant(value.clone()),
            Df::BinaryExpr(both) => binary(self.convert(&both.left)?, both.op, self.convert(&both.right)?),
            Df::Like(like) | Df::SimilarTo(like) => {
                let similar = matches!(expr, Df::SimilarTo(_));
                let node = Node::Like { ignore_case: like.case_insensitive, escape: like.escape_char, similar };
                negated_if(like.negated, self.node([&*like.expr, &*like.pattern], node)?)
            }
            Df::Not(inner) => self.node([&**inner], Node::Not),
            Df::Negative(inner) => self.node([&**inner], Node::Negate),
            Df::IsNull(inner) | Df::IsUnknown(inner) => self.node([&**inner], Node::IsNull),
            Df::IsNotNull(inner) | Df::IsNotUnknown(inner) => negated_if(true, self.node([&**inner], Node::IsNull)?),
            Df::IsTrue(inner) => self.is(inner, true, false),
            Df::IsFalse(inner) => self.is(inner, false, false),
            Df::IsNotTrue(inner) => self.is(inner, true, true),
            Df::IsNotFalse(inner) => self.is(inner, false, true),
            Df::Between(range) => {
                negated_if(range.negated, self.node([&*range.expr, &*range.low, &*range.high], Node::Between)?)
            }
            Df::InList(list) => {
                let operands = [&*list.expr].into_iter().chain(&list.list);
                negated_if(list.negated, self.node(operands, Node::In { items: list.list.len() })?)
            }
            Df::Case(case) => {
                let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
                let operands = case.expr.iter().chain(branches).chain(&case.else_expr).map(|operand| &**operand);
                let (has_operand, has_else) = (case.expr.is_some(), case.else_expr.is_some());
                self.node(operands, Node::Case { has_operand, branches: case.when_then_expr.len(), has_else })
            }
            // DataFusion types a rank as unsigned and a joined string as `LargeUtf8`. This cast undoes that.
            Df::Cast(inner) if let own @ (DataType::UInt64 | DataType::LargeUtf8) = self.type_of(&inner.expr)? => {
                let value = self.convert(&inner.expr)?;
                if value.is_column_as(&own) { Ok(value.uncast()) } else { value.cast(&own, inner.field.data_type()) }
            }
            Df::Cast(inner) => cast(&inner.expr, inner.field.data_type(), false),
            Df::TryCast(inner) => cast(&inner.expr, inner.field.data_type(), true),
            _ if let Some((LibraryCall { function, returns, .. }, args)) = LibraryCall::of(expr) => self.node(
                args,
                Node::Library { function: function.id.clone(), arguments: args.len(), returns: returns.clone() },
            ),
            Df::ScalarFunction(call) if call.name() == "now" => Expr::new([], Node::Now),
            Df::ScalarFunction(call) if let Some(declared) = Declaration::of(&call.func) => {
                self.node(&call.args, Node::User(Box::new(declared.clone())))
            }
            Df::ScalarFunction(call) => {
                let random = call.func.signature().volatility == Volatility::Volatile;
                let node = Node::Call { function: call.name().to_owned(), arguments: call.args.len(), random };
                self.node(&call.args, node)
            }
            Df::Exists(_) | Df::InSubquery(_) | Df::ScalarSubquery(_) | Df::SetComparison(_) => {
                Err(unsupported("this subquery").with_help(crate::error::SUBQUERY_HELP))
            }
            other => Err(unsupported(&format!("`{}`", excerpt(&other.to_string())))),
        }
    }
}

pub(crate) fn unsupported(what: &str) -> Error {
    Error::invalid(format!("a view or job cannot use {what}")).with_help("a typed SELECT can do more, also over a view")
}

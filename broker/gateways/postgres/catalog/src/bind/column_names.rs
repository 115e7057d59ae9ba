//! The names of a result's columns.

use sqlparser::ast::{self, AccessExpr};

use super::Typed;
use super::expr::trim_function;
use crate::names::{QualifiedName, fold};
use crate::plan::{Expr, Operator, SubqueryKind};
use crate::types::TYPES;

/// Returns the name that PostgreSQL gives a column that has no alias.
pub(super) fn column_name(mut expr: &ast::Expr, value: &Typed) -> String {
    use ast::Expr as Ast;
    while let Ast::Nested(inner) = expr {
        expr = inner;
    }
    let mut bound = &value.expr;
    while let Expr::Call(Operator::Cast { .. }, operands) = bound {
        bound = &operands[0];
    }
    match (own_name(expr), expr, bound) {
        (Some(name), ..) => name,
        (_, Ast::Subquery(_) | Ast::Cast { .. }, Expr::Subquery(SubqueryKind::Scalar, query)) => {
            query.columns[0].0.clone()
        }
        (_, Ast::Cast { .. } | Ast::TypedString(_), _) => {
            TYPES.get(&value.kind).map_or("?column?", |kind| kind.name.trim_start_matches('_')).to_owned()
        }
        (_, Ast::Case { .. }, _) => "case".to_owned(),
        _ => "?column?".to_owned(),
    }
}

/// Returns the name of the column or function that an expression comes from.
fn own_name(expr: &ast::Expr) -> Option<String> {
    use ast::Expr as Ast;
    let word = match expr {
        Ast::Identifier(name) => return Some(fold(name)),
        Ast::CompoundIdentifier(parts) => return parts.last().map(fold),
        Ast::Function(call) => return Some(QualifiedName::new(&call.name).name),
        Ast::CompoundFieldAccess { root, access_chain } => {
            let mut fields = access_chain.iter().filter_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            return own_name(fields.next_back().unwrap_or(root));
        }
        Ast::Nested(inner) | Ast::Cast { expr: inner, .. } | Ast::Case { else_result: Some(inner), .. } => {
            return own_name(inner);
        }
        Ast::Array(_) => "array",
        Ast::Exists { negated: false, .. } => "exists",
        Ast::Position { .. } => "position",
        Ast::Substring { shorthand: true, .. } => "substr",
        Ast::Substring { .. } => "substring",
        Ast::Trim { trim_where, .. } => trim_function(trim_where.as_ref()),
        _ => return None,
    };
    Some(word.to_owned())
}

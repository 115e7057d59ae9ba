//! Walks an expression's syntax tree and rewrites its parts.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, VisitMut, VisitorMut};
use logmill_types::{Error, Result};

/// The visitor behind all rewrites. It is not generic, because each visitor type compiles about a thousand functions.
struct Rewriter<'a>(&'a mut dyn FnMut(&mut Expr) -> Result<()>);

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        (self.0)(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// Calls `change` on each expression before its parts, so it also sees the parts that it has put in.
pub(crate) fn rewrite_top_down(expr: &mut Expr, mut change: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    expr.visit(&mut Rewriter(&mut change)).break_value().map_or(Ok(()), Err)
}

//! Changes each part of an expression.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, VisitMut, VisitorMut};
use logmill_proto::{Error, Result};

type Change<'a> = &'a mut dyn FnMut(&mut Expr) -> Result<()>;

/// It is not generic, because each type of visitor compiles about a thousand functions.
struct Rewriter<'a> {
    before_parts: Change<'a>,
    after_parts: Change<'a>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow((self.before_parts)(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow((self.after_parts)(expr))
    }
}

/// Calls `change` on each expression before its parts, so it also sees the parts that it has put in.
pub(crate) fn rewrite_top_down(expr: &mut Expr, mut change: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    outcome(expr.visit(&mut Rewriter { before_parts: &mut change, after_parts: &mut |_| Ok(()) }))
}

/// Calls `change` on each expression after its parts.
pub(super) fn rewrite_bottom_up(expr: &mut Expr, mut change: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    outcome(expr.visit(&mut Rewriter { before_parts: &mut |_| Ok(()), after_parts: &mut change }))
}

pub(super) fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn outcome(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

//! Splits up MEASURES and DEFINE. Each part that reads a match's rows becomes a term, and each PREV becomes a column.

use datafusion::sql::sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value};
use logmill_types::{Error, Result};

use super::aggregates;
use super::calls::usual_name;
use super::relation::same_name;
use crate::syntax::rewrite_top_down;

/// The largest offset of FIRST, LAST or PREV. A partial match keeps up to this many values for a term.
const MAX_OFFSET: usize = 1000;

/// A value that is computed from a match's rows. Its expression is over a single row.
#[derive(Clone, PartialEq)]
pub(super) enum TermSyntax {
    First(Expr, usize),
    Last(Expr, usize),
    Aggregate(Expr),
    Classifier,
}

pub(super) struct Terms<'a> {
    pub variables: &'a [String],
    /// The first expression of ORDER BY.
    pub time: Expr,
    /// The terms found so far, each with the variable whose rows it reads.
    pub found: Vec<(Option<usize>, TermSyntax)>,
    /// The PREV calls, each as an expression and the number of rows to look back.
    pub earlier: Vec<(Expr, usize)>,
}

pub(super) fn term_name(at: usize) -> String {
    format!("term {at}")
}

pub(super) fn earlier_name(at: usize) -> String {
    format!("earlier {at}")
}

fn column(name: String) -> Expr {
    Expr::Identifier(Ident::with_quote('"', name))
}

fn position<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn arguments(call: &mut Function) -> &mut [FunctionArg] {
    if let FunctionArguments::List(list) = &mut call.args { &mut list.args } else { &mut [] }
}

/// The arguments of FIRST, LAST or PREV.
fn value_and_offset(call: &mut Function, default: usize) -> Result<(Expr, usize)> {
    let misused = Error::invalid(format!("`{call}` needs an expression, and then at most a number up to {MAX_OFFSET}"));
    let (value, offset) = match &*arguments(call) {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] => (value, Some(default)),
        [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(offset))),
        ] => (value, if let Value::Number(digits, _) = &offset.value { digits.parse().ok() } else { None }),
        _ => return Err(misused),
    };
    offset.filter(|offset| *offset <= MAX_OFFSET).map(|offset| (value.clone(), offset)).ok_or(misused)
}

impl Terms<'_> {
    /// Rewrites `expr` to read a single row, and returns the variable that the row belongs to.
    fn localise(&mut self, expr: &mut Expr) -> Result<Option<usize>> {
        let (mut named, shown) = (Vec::new(), expr.to_string());
        let variable = |name: &str| self.variables.iter().position(|known| same_name(known, name));
        rewrite_top_down(expr, |part| {
            match part {
                Expr::CompoundIdentifier(names) if let Some(variable) = variable(&names[0].value) => {
                    named.push(variable);
                    *part = match &names[..] {
                        [_, name] => Expr::Identifier(name.clone()),
                        _ => Expr::CompoundIdentifier(names.split_off(1)),
                    };
                }
                Expr::Function(call) => {
                    for argument in arguments(call) {
                        if let FunctionArg::Unnamed(all @ FunctionArgExpr::QualifiedWildcard(_)) = argument {
                            named.extend(variable(all.to_string().trim_end_matches(".*").trim_matches('"')));
                            *all = FunctionArgExpr::Wildcard;
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        rewrite_top_down(expr, |part| match part {
            Expr::Function(call) if usual_name(&call.name) == "prev" => value_and_offset(call, 1)
                .map(|earlier| *part = column(earlier_name(position(&mut self.earlier, earlier)))),
            _ => Ok(()),
        })?;
        named.dedup();
        if named.len() > 1 {
            return Err(Error::invalid(format!(
                "`{shown}` looks at one row at a time, and names two pattern variables"
            )));
        }
        Ok(named.pop())
    }

    /// Returns `part` as a term, if it reads the match's rows.
    fn term(&mut self, part: &Expr) -> Result<Option<(Option<usize>, TermSyntax)>> {
        let mut term = match part.clone() {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => TermSyntax::Last(part.clone(), 0),
            Expr::Function(mut call) => match usual_name(&call.name).as_str() {
                "first" => value_and_offset(&mut call, 0).map(|(value, offset)| TermSyntax::First(value, offset))?,
                "last" => value_and_offset(&mut call, 0).map(|(value, offset)| TermSyntax::Last(value, offset))?,
                "prev" => TermSyntax::Last(part.clone(), 0),
                "classifier" => return Ok(Some((None, TermSyntax::Classifier))),
                "match_rowtime" => TermSyntax::Last(self.time.clone(), 0),
                name if aggregates::FUNCTIONS.contains(&name) => TermSyntax::Aggregate(part.clone()),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        let (TermSyntax::First(expr, _) | TermSyntax::Last(expr, _) | TermSyntax::Aggregate(expr)) = &mut term else {
            return Ok(None);
        };
        Ok(Some((self.localise(expr)?, term)))
    }

    /// Rewrites `expr` to read the terms' columns.
    pub fn over_terms(&mut self, mut expr: Expr) -> Result<Expr> {
        rewrite_top_down(&mut expr, |part| {
            if let Some(term) = self.term(part)? {
                *part = column(term_name(position(&mut self.found, term)));
            }
            Ok(())
        })
        .map(|()| expr)
    }

    /// Rewrites a variable's condition to read only the candidate row. Returns `None` if it reads other matched rows.
    pub fn over_row(&mut self, variable: usize, condition: &Expr) -> Result<Option<Expr>> {
        let (mut looks_back, mut condition) = (false, condition.clone());
        rewrite_top_down(&mut condition.clone(), |part| {
            if let Some((of, term)) = self.term(part)? {
                looks_back |= of.is_some_and(|of| of != variable) || !matches!(term, TermSyntax::Last(_, 0));
                looks_back |= matches!(part, Expr::Function(call) if usual_name(&call.name) != "prev");
                *part = Expr::value(Value::Null);
            }
            Ok(())
        })?;
        if looks_back { Ok(None) } else { self.localise(&mut condition).map(|_| Some(condition)) }
    }
}

//! Binds the SQL standard's JSON functions and their clauses.

use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast;
use logmill_types::{Error, Result};

use super::calls::{Arguments, first_not_null};
use super::comparisons::repeatable;
use super::expression::if_else;
use super::scope::Scope;
use super::typed::{Typed, call, call_returning};
use crate::syntax::json::{KEEPS_NULLS, ON_EMPTY, ON_ERROR, RETURNING, WRAPPER};

pub(super) const FUNCTIONS: [&str; 5] = ["json_array", "json_exists", "json_object", "json_query", "json_value"];

impl Scope<'_, '_> {
    pub(super) fn json_call(&mut self, name: &str, arguments: &Arguments<'_>) -> Result<Typed> {
        let allowed: &[&str] = match name {
            "json_value" => &[RETURNING, ON_EMPTY, ON_ERROR],
            "json_query" => &[RETURNING, WRAPPER, ON_EMPTY, ON_ERROR],
            "json_exists" => &[ON_ERROR],
            _ => &[KEEPS_NULLS, RETURNING],
        };
        if let Some((clause, _)) = arguments.named.iter().find(|(clause, _)| !allowed.contains(&clause.as_str())) {
            return Err(Error::invalid(format!("`{name}` takes no {}", clause.to_uppercase())));
        }
        let clause = |wanted: &str| arguments.named.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let is = |wanted: &str, value: &str| clause(wanted).is_some_and(|own| own.to_string() == value);
        let args = self.expressions(arguments.values.iter().copied())?;
        let returning = clause(RETURNING).map(|null| self.expression(null)).transpose()?.map(|null| null.kind);

        let wraps = is(WRAPPER, "'always'");
        let function = match name {
            "json_array" if is(KEEPS_NULLS, "true") => "json_build_array",
            "json_object" if is(KEEPS_NULLS, "false") => "json_object without nulls",
            "json_object" => "json_build_object",
            "json_query" if wraps => "json matches",
            same => same,
        };
        let mut found = call(function, args.clone())?;
        let outcome_in = |outcomes: &[&str]| {
            let args = args.iter().cloned().map(repeatable).collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>(
                call("json outcome", args)?.expr.in_list(outcomes.iter().map(|it| lit(*it)).collect(), false),
            )
        };
        if is(WRAPPER, "'conditional'") {
            found = if_else(outcome_in(&["several"])?, call("json matches", args.clone())?, found)?;
        }
        let kind = returning.unwrap_or(found.kind.clone());
        let mut result = found.try_cast(&kind)?;

        let mut behaviour = |written: &ast::Expr, problem: &str| match written {
            ast::Expr::Identifier(_) => {
                call_returning("failure of", vec![Typed::text(problem), args[0].clone()], Some(&kind))
            }
            value => self.expression(value)?.cast(&kind),
        };
        if let Some(written) = clause(ON_ERROR) {
            let on_error = behaviour(written, "the JSON cannot be read, or the path gives no one value that fits")?;
            result = match name {
                "json_exists" => if_else(outcome_in(&["error"])?, on_error, result)?,
                // A JSON null is not an error.
                _ => {
                    let has_value = outcome_in(&["error", "several", "nested", "scalar"])?;
                    if_else(has_value, first_not_null(vec![result.clone(), on_error])?, result)?
                }
            };
        }
        if let Some(written) = clause(ON_EMPTY) {
            result =
                if_else(outcome_in(&["empty"])?, behaviour(written, "the path finds nothing in the JSON")?, result)?;
        }
        Ok(result)
    }
}

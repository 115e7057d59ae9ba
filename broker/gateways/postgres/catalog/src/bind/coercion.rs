//! Gives types to literals and parameters, and brings the operands of an operator to one type.

use logmill_types::{Error, Result};

use super::{Binder, Typed, known_or_text, position_in};
use crate::Oid;
use crate::convert::{can_cast, parse};
use crate::error::bad_value;
use crate::plan::{Expr, Operator};
use crate::types::*;
use crate::value::Value;

/// Whether a value can be given where another type is wanted, without a written cast.
pub fn is_implicit(from: Oid, to: Oid) -> bool {
    let rank = |kind| [INT2, INT4, INT8, NUMERIC, FLOAT4, FLOAT8].iter().position(|known| *known == kind);
    match (element_of(from), element_of(to)) {
        _ if from == to || from == UNKNOWN => true,
        _ if is_string(from) => is_string(to) && to != CHAR || to == REGCLASS,
        _ if is_object_id(to) => matches!(from, INT2 | INT4 | INT8) || is_object_id(from),
        (Some(from), Some(element)) => array_of(element) == Some(to) && is_implicit(from, element),
        _ => rank(from).zip(rank(to)).is_some_and(|(from, to)| from < to),
    }
}

/// Returns the type that values of all these types take together, as in CASE or UNION.
pub fn common_type(kinds: impl IntoIterator<Item = Oid>) -> Result<Oid> {
    let widens = |from, to| is_implicit(from, to) && (from == UNKNOWN || is_string(from) == is_string(to));
    let common = kinds.into_iter().try_fold(UNKNOWN, |common, kind| match kind {
        _ if widens(kind, common) => Ok(common),
        _ if widens(common, kind) => Ok(kind),
        _ => Err(mismatch(kind, common)),
    });
    common.map(known_or_text)
}

fn mismatch(found: Oid, wanted: Oid) -> Error {
    let (found, wanted) = (format_type(found, -1), format_type(wanted, -1));
    bad_value(format_args!("a value of type {found} cannot be used as {wanted}")).with_help("add or correct a cast")
}

impl Binder {
    /// Makes a cast that the query has written.
    pub(super) fn cast(&mut self, Typed { expr, mut kind }: Typed, to: Oid) -> Result<Typed> {
        if let (Expr::Parameter(position), UNKNOWN) = (&expr, kind) {
            if self.parameters[*position] == UNKNOWN {
                self.parameters[*position] = to;
            }
            kind = self.parameters[*position];
        }
        let expr = match expr {
            _ if !can_cast(kind, to) => return Err(mismatch(kind, to)),
            expr @ Expr::Constant(Value::Null) => expr,
            expr if kind == to => expr,
            Expr::Constant(Value::Text(text)) if is_object_name(element_of(to).unwrap_or(to)) => {
                Expr::ObjectName(position_in(&mut self.object_names, (text.to_string(), to)))
            }
            Expr::Constant(Value::Text(text)) => Expr::Constant(parse(&text, to, None)?),
            expr => Expr::Call(Operator::Cast { from: kind, to }, vec![expr]),
        };
        Ok(Typed { expr, kind: to })
    }

    /// Makes a cast that needs no writing.
    pub(super) fn coerce(&mut self, value: Typed, to: Oid) -> Result<Expr> {
        if !is_implicit(value.kind, to) {
            return Err(mismatch(value.kind, to));
        }
        Ok(self.cast(value, to)?.expr)
    }

    /// Takes a value whose type is still unknown as text.
    pub(super) fn resolve(&mut self, value: Typed) -> Result<Typed> {
        let kind = known_or_text(value.kind);
        self.cast(value, kind)
    }

    pub(super) fn unify(&mut self, values: Vec<Typed>) -> Result<(Vec<Expr>, Oid)> {
        let kind = common_type(values.iter().map(|value| value.kind))?;
        Ok((values.into_iter().map(|value| self.coerce(value, kind)).collect::<Result<_>>()?, kind))
    }

    /// Prepares values for comparing. Types that can be compared share a representation, so only unknown ones are cast.
    pub(super) fn comparable(&mut self, values: Vec<Typed>) -> Result<Vec<Expr>> {
        let kind = match common_type(values.iter().map(|value| value.kind))? {
            VARCHAR => TEXT,
            kind => kind,
        };
        let prepare = |value: Typed| if value.kind == UNKNOWN { self.coerce(value, kind) } else { Ok(value.expr) };
        values.into_iter().map(prepare).collect()
    }
}

//! Binds CAST, and the implicit casts that SQL adds when an expression mixes types.

use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::sql::sqlparser::ast;
use logmill_expressions::{MAX_PRECISION, can_cast, common_type, digits_of, library};
use logmill_formats::ColumnType;
use logmill_text::timestamps;
use logmill_types::{Error, Result};

use super::typed::{Hint, Typed, call, call_returning, inherited_hint};
use super::{Binder, literals};
use crate::functions::evaluate_constant;
use crate::syntax::parse_type;

/// The digits after the point of a plain DECIMAL that is made from a float or from text.
const PLAIN_DECIMAL_SCALE: u8 = 18;

/// Whether Arrow's cast gives the same result as PostgreSQL's. The job planner can see through such casts.
fn only_widens(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::*;
    match (from, to, digits_of(from).zip(digits_of(to))) {
        (Decimal { .. }, _, _) if to.is_integer() => false,
        (_, _, Some((from, to))) => from.0 <= to.0 && from.1 <= to.1,
        (Timestamp { digits: from }, Timestamp { digits: to }, _) => from <= to && to % 3 == 0,
        (_, Double, _) => from.is_integer() || *from == Float,
        _ => false,
    }
}

impl Typed {
    pub fn cast(self, to: &ColumnType) -> Result<Self> {
        self.cast_by("cast of", to)
    }

    pub fn cast_keeping_hint(self, to: &ColumnType) -> Result<Self> {
        let hint = inherited_hint(to, std::slice::from_ref(&self));
        Ok(self.cast(to)?.hinted(hint))
    }

    /// Casts the value, and gives NULL if it cannot be converted.
    pub fn try_cast(self, to: &ColumnType) -> Result<Self> {
        self.cast_by("try_cast of", to)
    }

    fn cast_by(self, function: &str, to: &ColumnType) -> Result<Self> {
        let is_untyped = self.hint == Hint::Untyped;
        self.note_use(to);
        if self.kind == *to {
            return Ok(self.hinted(Hint::None));
        } else if is_untyped && self.constant().is_some_and(|value| value.is_null()) {
            return Self::null(to);
        } else if is_untyped && self.kind.is_nested() && matches!(to, ColumnType::Array(_)) {
            return call_returning("array of", Vec::new(), Some(to));
        } else if !can_cast(&self.kind, to) {
            let help = match (&self.kind, to) {
                (_, ColumnType::Timestamp { .. }) => "to_timestamp(n) reads seconds since 1970",
                (ColumnType::Timestamp { .. } | ColumnType::Interval, _) => "EXTRACT(EPOCH FROM x) gives its seconds",
                _ => "CAST it to STRING first, if its text has that form",
            };
            return Err(Error::invalid(format!("{} cannot be cast to {to}", self.kind)).with_help(help));
        }
        if self.hint == Hint::ClockTime && *to == ColumnType::String {
            return call("clock text", [self]);
        } else if let Some(value) = self.constant() {
            let value = evaluate_constant(&library().named(function)[0], &[value], to)?;
            if !to.is_nested() {
                return Ok(Self::new(lit(value), to));
            }
        }
        match only_widens(&self.kind, to) && function == "cast of" {
            true => Ok(Self::new(cast(self.expr, to.arrow()), to)),
            false => Ok(call_returning(function, vec![self], Some(to))?.hinted(Hint::None)),
        }
    }

    /// Parses an untyped literal as a type of this family, with as many digits as it is written with.
    pub fn read_as(self, family: &ColumnType) -> Result<Self> {
        let text = self.constant_text().unwrap_or_default().to_owned();
        let fraction = text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        match family {
            ColumnType::Decimal { .. } if let Some(number) = literals::decimal(text.trim()) => Ok(number),
            ColumnType::Timestamp { .. } => {
                self.cast(&ColumnType::Timestamp { digits: [3, 3, 3, 3, 6, 6, 6].get(fraction).map_or(9, |it| *it) })
            }
            _ => self.cast(family),
        }
    }

    /// Casts the value for a clause that accepts only one type, such as WHERE. Fails for an unrelated type.
    pub fn require(self, kind: &ColumnType, place: &str) -> Result<Expr> {
        if self.known_type().is_some_and(|own| own != kind && !(own.is_integer() && kind.is_integer())) {
            return Err(Error::invalid(format!("{place} needs a {kind}, and has {}", self.kind)));
        }
        Ok(self.cast(kind)?.expr)
    }

    /// Narrows the value to INT if PostgreSQL would type it so, for operations that depend on the bit width.
    pub fn narrowed(self) -> Result<Self> {
        if self.hint == Hint::Int { self.cast(&ColumnType::Int) } else { Ok(self) }
    }

    fn is_local_literal(&self) -> bool {
        let text = self.constant_text();
        self.hint == Hint::LocalLiteral || text.is_some_and(|text| timestamps::is_local(text.trim().as_bytes()))
    }

    /// Binds a CAST to the type as it is written in the query.
    pub fn cast_as_written(self, written: &ast::DataType, is_try: bool) -> Result<Self> {
        use ast::DataType as Written;
        use ast::ExactNumberInfo::{None as Plain, Precision};
        let to = match (written, &self.kind) {
            (Written::Numeric(Plain) | Written::Decimal(Plain) | Written::Dec(Plain), own) => {
                let text = self.constant().filter(|_| *own == ColumnType::String);
                let literal = text.and_then(|value| literals::decimal(value.to_string().trim()));
                let plain = (MAX_PRECISION - PLAIN_DECIMAL_SCALE, PLAIN_DECIMAL_SCALE);
                let (whole, scale) = digits_of(literal.as_ref().map_or(own, |it| &it.kind)).unwrap_or(plain);
                ColumnType::Decimal { precision: whole + scale, scale }
            }
            (Written::Float(Precision(..=24)), _) => ColumnType::Float,
            (Written::Float(_), _) => ColumnType::Double,
            (Written::Timestamp(None, _), own @ ColumnType::Timestamp { .. }) => own.clone(),
            _ => parse_type(written)?,
        };
        let is_clock_time = self.hint == Hint::ClockTime || self.kind == ColumnType::Date;
        let hint = match written {
            Written::Timestamp(_, ast::TimezoneInfo::WithoutTimeZone) => Hint::ClockTime,
            Written::Timestamp(_, ast::TimezoneInfo::None) if is_clock_time => Hint::ClockTime,
            Written::Timestamp(_, ast::TimezoneInfo::None) if self.is_local_literal() => Hint::LocalLiteral,
            _ => Hint::None,
        };
        let value = match written {
            _ if is_try => self.try_cast(&to),
            Written::Timestamp(None, _) if self.hint == Hint::Untyped => self.read_as(&to),
            _ => self.cast(&to),
        };
        let value = value?.hinted(hint);
        let cut = |value, length: &Option<ast::CharacterLength>, default: Option<u64>| {
            let given = match length {
                Some(ast::CharacterLength::IntegerLength { length, .. }) => Some(*length),
                _ => default,
            };
            given.into_iter().try_fold(value, |value, length| call("left", [value, Self::integer(length as i64)]))
        };
        match written {
            Written::Varchar(length) | Written::CharacterVarying(length) => cut(value, length, None),
            // Trailing spaces in a CHAR are not significant.
            Written::Char(length) | Written::Character(length) => call("rtrim", [cut(value, length, Some(1))?]),
            _ => Ok(value),
        }
    }
}

/// Returns the values with their literals typed, and the type that all can be cast to. `place` is for error messages.
pub(super) fn meet(values: Vec<Typed>, place: &str) -> Result<(Vec<Typed>, ColumnType)> {
    let common = |values: &[Typed]| {
        let mut kinds = values.iter().filter(|value| value.hint != Hint::Untyped).map(|value| &value.kind);
        let mismatch = |a: &ColumnType, b| {
            Error::invalid(format!("{place} cannot mix {a} and {b}")).with_help("CAST one to the other's type")
        };
        let first = kinds.next().or(values.iter().map(|value| &value.kind).find(|kind| kind.is_nested()));
        kinds.try_fold(first.cloned().unwrap_or(ColumnType::String), |a, b| {
            common_type(&a, b).ok_or_else(|| mismatch(&a, b))
        })
    };
    let family = common(&values)?;
    let read = |value: Typed| {
        if value.hint == Hint::Untyped { value.read_as(&family).map(|it| (it, true)) } else { Ok((value, false)) }
    };
    let (mut values, were_untyped): (Vec<_>, Vec<_>) = values.into_iter().map(read).collect::<Result<_>>()?;
    let kind = common(&values)?;
    let known = values.iter().zip(&were_untyped).filter(|(_, was)| !**was);
    let known: Vec<_> = known.map(|(value, _)| value.with_expr(Expr::default())).collect();
    let hint = inherited_hint(&kind, &known);
    values.iter_mut().zip(were_untyped).filter(|(_, was)| *was).for_each(|(value, _)| value.hint = hint);
    Ok((values, kind))
}

/// Casts the values to one type, and gives them one hint.
pub(super) fn unify(values: Vec<Typed>, place: &str) -> Result<Vec<Typed>> {
    let (values, kind) = meet(values, place)?;
    let hint = inherited_hint(&kind, &values);
    values.into_iter().map(|value| Ok(value.cast(&kind)?.hinted(hint))).collect()
}

impl Binder<'_> {
    /// Converts a value for assignment to a column. An INSERT leaves most text for the table to parse by its own rules.
    pub(super) fn assigned(&self, value: Typed, column: &ColumnType) -> Result<Typed> {
        value.note_use(column);
        let (is_job, is_text) = (self.is_job(), value.kind == ColumnType::String);
        // Otherwise `'1.5'` would take the type of a `2` in another row of VALUES.
        let text =
            value.constant().filter(|_| value.hint == Hint::Untyped).map(ToString::to_string).unwrap_or_default();
        let is_cast = match column {
            ColumnType::Decimal { .. } if !is_job && let Some(number) = literals::decimal(&text) => return Ok(number),
            ColumnType::Float | ColumnType::Double if text.parse::<f64>().is_ok() => true,
            ColumnType::Json | ColumnType::Bytes if is_text => true,
            ColumnType::Float | ColumnType::Double if matches!(value.kind, ColumnType::Decimal { .. }) => true,
            ColumnType::Array(_) if value.hint == Hint::Untyped => {
                !value.expr.as_literal().is_some_and(|it| it.to_string().starts_with('['))
            }
            _ if column.is_integer() && matches!(value.kind, ColumnType::Decimal { scale: 0, .. }) => is_job,
            _ => is_job && value.hint == Hint::Untyped,
        };
        if is_cast { value.cast(column) } else { Ok(value) }
    }
}

//! Defines typed expressions, and binds calls to the function library.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast, lit};
use logmill_expressions::{Function, Operand, Parameter, constant_of, library};
use logmill_formats::ColumnType;
use logmill_types::{Error, ErrorCode, Result};

use super::casts::unify;
use crate::error::SqlResult;
use crate::functions::{LibraryCall, evaluate_constant};

/// What PostgreSQL's type for a value would tell that `ColumnType` does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Hint {
    #[default]
    None,
    /// A string literal, a NULL or an empty array. It takes its type from its context, and defaults to text.
    Untyped,
    /// A timestamp that is local time in some zone, which AT TIME ZONE converts back to an instant.
    ClockTime,
    /// A TIMESTAMP literal without an offset. It is in UTC, unless AT TIME ZONE says which zone it is in.
    LocalLiteral,
    /// A BIGINT that is an INT in PostgreSQL, as `n + 1` is. Here it does not overflow at 32 bits.
    Int,
    /// A BIGINT that is a DECIMAL in PostgreSQL, as a sum of BIGINTs is. Dividing it gives a fraction.
    Decimal,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    /// The value's type. As in Arrow, a timestamp has 3, 6 or 9 fractional digits.
    pub kind: ColumnType,
    pub hint: Hint,
}

impl Typed {
    pub fn new(expr: Expr, kind: &ColumnType) -> Self {
        Self { expr, kind: ColumnType::holding(&kind.arrow()).unwrap_or_else(|| kind.clone()), hint: Hint::None }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, &ColumnType::Boolean)
    }

    pub fn text(text: &str) -> Self {
        Self::new(lit(text), &ColumnType::String)
    }

    pub fn integer(value: i64) -> Self {
        let hint = if i32::try_from(value).is_ok() { Hint::Int } else { Hint::None };
        Self::new(lit(value), &ColumnType::BigInt).hinted(hint)
    }

    pub fn double(value: f64) -> Self {
        Self::new(lit(value), &ColumnType::Double)
    }

    pub fn untyped(text: Option<&str>) -> Self {
        Self::new(lit(ScalarValue::from(text)), &ColumnType::String).hinted(Hint::Untyped)
    }

    pub fn null(kind: &ColumnType) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_new_null(&kind.arrow()).sql()?), kind))
    }

    /// Wraps a DataFusion expression, and casts it to the nearest type that a column can have.
    pub fn foreign(expr: Expr, data_type: &DataType) -> Result<Self> {
        let kind = match data_type {
            DataType::UInt64 => ColumnType::BigInt,
            DataType::LargeUtf8 => ColumnType::String,
            other => ColumnType::holding(other).ok_or_else(|| super::unsupported(format!("the type {other}")))?,
        };
        Ok(Self::new(if kind.arrow() == *data_type { expr } else { cast(expr, kind.arrow()) }, &kind))
    }

    pub fn hinted(self, hint: Hint) -> Self {
        Self { hint, ..self }
    }

    /// Returns a value of the same type that is computed by `expr`.
    pub fn with_expr(&self, expr: Expr) -> Self {
        Self { expr, kind: self.kind.clone(), hint: if self.hint == Hint::Untyped { Hint::None } else { self.hint } }
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str().flatten()
    }

    /// Returns the value's type, or `None` for a literal that is still untyped.
    pub fn known_type(&self) -> Option<&ColumnType> {
        Some(&self.kind).filter(|kind| self.hint != Hint::Untyped || kind.is_nested())
    }

    /// Whether PostgreSQL would have it as an INT, or as something narrower.
    pub fn is_narrow(&self) -> bool {
        self.hint == Hint::Int || self.kind.is_integer() && self.kind != ColumnType::BigInt
    }
}

/// The hint of a result that is made from these values.
pub(super) fn inherited_hint(kind: &ColumnType, values: &[Typed]) -> Hint {
    let among =
        |test: fn(&ColumnType) -> bool| values.iter().filter(move |it| it.hint != Hint::Untyped && test(&it.kind));
    let (times, integers) = (among(|kind| matches!(kind, ColumnType::Timestamp { .. })), among(ColumnType::is_integer));
    let is_clock = |time: &Typed| time.hint == Hint::ClockTime;
    match kind {
        // A constant that is combined with a clock time is also a clock time, like the origin of `date_bin`.
        ColumnType::Timestamp { .. }
            if times.clone().any(is_clock) && times.clone().all(|it| is_clock(it) || it.constant().is_some()) =>
        {
            Hint::ClockTime
        }
        ColumnType::Timestamp { .. }
            if times.clone().next().is_some() && times.clone().all(|it| it.hint == Hint::LocalLiteral) =>
        {
            Hint::LocalLiteral
        }
        ColumnType::BigInt if integers.clone().any(|it| it.hint == Hint::Decimal) => Hint::Decimal,
        ColumnType::BigInt if integers.clone().next().is_some() && integers.clone().all(Typed::is_narrow) => Hint::Int,
        _ => Hint::None,
    }
}

pub(super) fn type_names(values: &[Typed]) -> String {
    let name = |value: &Typed| value.known_type().map_or("a literal".to_owned(), ToString::to_string);
    values.iter().map(name).collect::<Vec<_>>().join(", ")
}

pub(super) fn cannot_take(function: &str, args: &[Typed]) -> Error {
    Error::invalid(format!("`{function}` cannot take ({})", type_names(args)))
}

fn mismatch(name: &str, args: &[Typed]) -> Error {
    let error = cannot_take(name.trim_start_matches("is ").trim_end_matches(" of"), args);
    let forms: Vec<_> = library().named(name).iter().map(|function| function.id.as_str()).collect();
    error.with_code(ErrorCode::UnknownFunction).with_help(
        match name.starts_with(char::is_alphabetic) && !name.contains(' ') {
            true => format!("CAST an argument to fit {}", forms.join(" or ")),
            false => "CAST an operand to another type".to_owned(),
        },
    )
}

/// Calls the library's function of that name which fits the arguments best.
pub(super) fn call(name: &str, args: impl Into<Vec<Typed>>) -> Result<Typed> {
    call_returning(name, args.into(), None)
}

/// Binds a library call. `returns` gives the result type of a function that does not determine its own.
pub(super) fn call_returning(name: &str, args: Vec<Typed>, returns: Option<&ColumnType>) -> Result<Typed> {
    let given: Vec<_> = args.iter().map(Typed::known_type).collect();
    let function = library().resolve(name, &given).ok_or_else(|| mismatch(name, &args))?;
    let args = fit_arguments(function, args)?;

    let array = |arg: &Typed| arg.constant().map(ScalarValue::to_array).transpose().sql();
    let arrays = args.iter().map(array).collect::<Result<Vec<_>>>()?;
    let operands = args.iter().zip(&arrays);
    let operands = operands
        .map(|(arg, array)| Operand { kind: &arg.kind, constant: array.as_ref().map(|it| constant_of(it, &arg.kind)) });
    let (operands, misuse) =
        (operands.collect::<Vec<_>>(), |error: logmill_expressions::Error| Error::invalid(error.message));
    let returns =
        returns.cloned().map(Ok).or_else(|| function.return_type(&operands)).ok_or_else(|| mismatch(name, &args))?;
    let returns = returns.map_err(misuse)?;
    if ColumnType::holding(&returns.arrow()).is_none() {
        return Err(Error::invalid(format!("a type is nested at most {} deep", ColumnType::MAX_DEPTH)));
    }
    function.check_settings(&operands, &returns).map_err(misuse)?;

    // If constant folding fails, the error is left for run time, because a CASE may never reach the call.
    let constants = args.iter().map(Typed::constant).collect::<Option<Vec<_>>>().filter(|_| !returns.is_nested());
    let folded = constants.and_then(|constants| {
        crate::functions::while_folding(|| evaluate_constant(function, &constants, &returns)).ok()
    });
    let hint = inherited_hint(&returns, &args);
    let expr = match folded.filter(|value| value.size() < 1024) {
        Some(value) => lit(value),
        None => LibraryCall::expr(function, returns.clone(), args.into_iter().map(|arg| arg.expr).collect()),
    };
    Ok(Typed::new(expr, &returns).hinted(hint))
}

/// Gives each literal its parameter's type, and all elements one type.
fn fit_arguments(function: &Function, args: Vec<Typed>) -> Result<Vec<Typed>> {
    let element = |(at, arg): (usize, &Typed)| match (function.parameter(at), &arg.kind) {
        (Parameter::Element, _) => Some(Ok(arg.clone())),
        (Parameter::Elements, ColumnType::Array(item)) if arg.hint != Hint::Untyped => Some(Typed::null(item)),
        _ => None,
    };
    let elements = unify(args.iter().enumerate().filter_map(element).collect::<Result<_>>()?, function.name)?;
    let item = elements.first().map_or(ColumnType::String, |first| first.kind.clone());
    let fit = |(at, arg): (usize, Typed)| match function.parameter(at) {
        Parameter::Element => arg.cast_keeping_hint(&item),
        Parameter::Elements => arg.cast(&ColumnType::Array(item.clone().into())),
        Parameter::Of(kind) if arg.hint == Hint::Untyped => arg.read_as(kind),
        _ => Ok(arg),
    };
    args.into_iter().enumerate().map(fit).collect()
}

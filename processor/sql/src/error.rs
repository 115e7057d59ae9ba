//! Translates DataFusion, Arrow and parser errors into messages about the user's query.

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use logmill_types::{Error, ErrorCode, ErrorKind, Result, codec};
use serde::Deserialize;

/// A suggestion, if one of `known` is close to `name`.
pub(crate) fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let distance = |known: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase());
    let candidates = known.into_iter().filter(|known| known.len().abs_diff(name.len()) <= 4);
    let best = candidates.min_by_key(|known| distance(known)).filter(|best| distance(best) <= name.len() / 3 + 1)?;
    Some(format!("did you mean `{best}`?"))
}

/// An error of a library, which can be told in terms of the query.
pub(crate) trait ToError {
    fn to_error(&self) -> Error;
}

impl ToError for ArrowError {
    fn to_error(&self) -> Error {
        Error::invalid(match self {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::ArithmeticOverflow(what) => format!("a number is too large for its type ({what})"),
            ArrowError::CastError(what)
            | ArrowError::ParseError(what)
            | ArrowError::ComputeError(what)
            | ArrowError::InvalidArgumentError(what) => what.clone(),
            other => other.to_string(),
        })
        .with_code(ErrorCode::BadValue)
    }
}

impl ToError for ParserError {
    fn to_error(&self) -> Error {
        match self {
            ParserError::TokenizerError(what) | ParserError::ParserError(what) => {
                Error::invalid(format!("syntax error: {what}")).with_code(ErrorCode::Syntax)
            }
            ParserError::RecursionLimitExceeded => {
                Error::new(ErrorKind::TooLarge, "the statement is nested too deeply").with_help("split it into views")
            }
        }
    }
}

impl ToError for DataFusionError {
    fn to_error(&self) -> Error {
        use DataFusionError as Df;
        match self {
            Df::Context(_, inner) | Df::Diagnostic(_, inner) => inner.to_error(),
            Df::Shared(inner) => inner.to_error(),
            Df::Collection(all) if !all.is_empty() => all[0].to_error(),
            Df::ArrowError(inner, _) => inner.to_error(),
            Df::SQL(inner, _) => inner.to_error(),
            Df::External(inner) => inner.downcast_ref().cloned().unwrap_or_else(|| Error::invalid(inner.to_string())),
            Df::SchemaError(inner, _) => match &**inner {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let names = || valid_fields.iter().map(|column| column.name.as_str());
                    let all = || format!("the columns here are: {}", names().collect::<Vec<_>>().join(", "));
                    let help =
                        did_you_mean(&field.name, names().filter(|name| *name != field.name)).unwrap_or_else(all);
                    Error::invalid(format!("there is no column `{}`", field.flat_name())).with_help(help)
                }
                other => Error::invalid(other.to_string()),
            },
            Df::ResourcesExhausted(_) => {
                Error::new(ErrorKind::TooLarge, "the query needs more memory than the node gives queries").with_help(
                    "have it read fewer rows or columns, keep its result in a view, or raise the node's --memory",
                )
            }
            Df::Plan(what) | Df::Execution(what) => Error::invalid(what.clone()),
            Df::NotImplemented(what) => {
                Error::invalid(format!("not supported: {what}")).with_code(ErrorCode::Unsupported)
            }
            other => Error::invalid(other.strip_backtrace()),
        }
    }
}

pub(crate) trait SqlResult<T> {
    fn sql(self) -> Result<T>;
}

impl<T, E: ToError> SqlResult<T> for Result<T, E> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| error.to_error())
    }
}

/// Carries our own error through DataFusion unchanged.
pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) const SUBQUERY_HELP: &str = "write the subquery as a join, or as a window function";

/// The error for a stored definition or plan that this release cannot decode.
pub(crate) fn unreadable(what: &str, cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::Storage, format!("{what} cannot be read: {cause}"))
        .with_help("run the Logmill that created it, or a later one")
}

/// Reads what an operator stored, or sent to another task.
pub(crate) fn decode_own<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    codec::decode(bytes).map_err(|cause| Error::internal(format!("the job's state cannot be read: {cause}")))
}

//! Binds `$1`, `$2` and so on. A parameter is bound as a literal would be, so it takes its type from its context.
//!
//! A statement is bound once without values, to learn those types, and then again with the values of each execution.

use std::cell::RefCell;
use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::FieldMetadata;
use logmill_formats::ColumnType;
use logmill_types::{Error, ErrorCode, Result};

use super::Binder;
use super::typed::{Hint, Typed};
use crate::session::Parameters;

/// PostgreSQL's protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The key under which a NULL that stands for a parameter carries that parameter's position.
const POSITION: &str = "parameter";

thread_local! {
    /// The type that each parameter has been given so far. Casts have no access to the binder, so they note it here.
    static INFERRED: RefCell<Vec<Option<ColumnType>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `bind`, and also returns the type that it first gave to each parameter that has no declared type.
pub(crate) fn inferring<T>(bind: impl FnOnce() -> T) -> (T, Vec<Option<ColumnType>>) {
    INFERRED.take();
    (bind(), INFERRED.take())
}

impl Typed {
    /// Notes that the value is used as this type, if it stands for a parameter.
    pub(super) fn note_use(&self, kind: &ColumnType) {
        let Expr::Literal(_, Some(metadata)) = &self.expr else { return };
        let Some(at) = metadata.inner().get(POSITION).and_then(|at| at.parse::<usize>().ok()) else { return };
        INFERRED.with_borrow_mut(|all| all.get_mut(at).map(|known| _ = known.get_or_insert_with(|| kind.clone())));
    }
}

impl Binder<'_> {
    pub(super) fn parameter(&self, name: &str) -> Result<Typed> {
        let missing = || Error::invalid(format!("there is no parameter {name}")).with_code(ErrorCode::Syntax);
        let number = name.strip_prefix('$').and_then(|digits| digits.parse().ok());
        let number: usize = number.filter(|number| (1..=MAX_PARAMETERS).contains(number)).ok_or_else(missing)?;
        let (Parameters { types, values }, at) = (&*self.session.parameters, number - 1);
        let kind = types.get(at).and_then(Option::as_ref);
        let Some(values) = values else {
            INFERRED.with_borrow_mut(|all| all.resize(all.len().max(number), None));
            let metadata = FieldMetadata::from(BTreeMap::from([(POSITION.to_owned(), at.to_string())]));
            let untyped = Typed::new(Expr::Literal(ScalarValue::Utf8(None), Some(metadata)), &ColumnType::String);
            return kind.map_or(Ok(untyped.hinted(Hint::Untyped)), Typed::null);
        };
        let value = Typed::untyped(values.get(at).ok_or_else(missing)?.as_deref());
        kind.into_iter().try_fold(value, Typed::read_as).map_err(|error| error.context(format!("parameter {name}")))
    }
}

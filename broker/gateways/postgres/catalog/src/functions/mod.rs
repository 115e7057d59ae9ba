//! The functions that a catalog query can call. Arithmetic operators are functions too.

mod aggregates;
mod arrays;
mod numbers;
mod strings;
mod system;

use logmill_types::Result;
use sqlparser::ast::Ident;

pub use self::aggregates::AggregateKind;
use crate::Oid;
use crate::catalog::Catalog;
use crate::names::{QualifiedName, fold};
use crate::value::Value;

/// One signature of a function. A call takes the first one of that name that its arguments fit.
pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [Oid],
    pub result: Oid,
    /// How many parameters a call must give.
    pub required: usize,
    /// Whether the last parameter can be repeated.
    pub is_variadic: bool,
    /// Whether it runs when an argument is NULL. Otherwise the result is then NULL.
    pub takes_nulls: bool,
    /// Whether it returns rows. It then gives an array, and `result` is the type of an item.
    pub returns_set: bool,
    pub run: fn(&Call) -> Result<Value>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

const fn function(
    name: &'static str,
    parameters: &'static [Oid],
    result: Oid,
    run: fn(&Call) -> Result<Value>,
) -> Function {
    let required = parameters.len();
    Function { name, parameters, result, required, is_variadic: false, takes_nulls: false, returns_set: false, run }
}

impl Function {
    /// Makes the last `count` parameters optional.
    const fn optional(self, count: usize) -> Self {
        Self { required: self.required - count, ..self }
    }

    const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    const fn taking_nulls(self) -> Self {
        Self { takes_nulls: true, ..self }
    }

    const fn returning_set(self) -> Self {
        Self { returns_set: true, ..self }
    }
}

/// The arguments of a call. One that is NULL or left out reads as zero, false or the empty string.
pub struct Call<'a> {
    pub arguments: &'a [Value],
    pub kinds: &'a [Oid],
    pub catalog: &'a Catalog<'a>,
}

impl Call<'_> {
    fn value(&self, position: usize) -> &Value {
        self.arguments.get(position).unwrap_or(&Value::Null)
    }

    fn text(&self, position: usize) -> &str {
        self.value(position).text().unwrap_or_default()
    }

    fn integer(&self, position: usize) -> i64 {
        self.value(position).integer().unwrap_or_default()
    }

    fn oid(&self, position: usize) -> Oid {
        Oid::try_from(self.integer(position)).unwrap_or_default()
    }

    fn flag(&self, position: usize) -> bool {
        self.value(position).boolean().unwrap_or_default()
    }
}

pub fn named(name: &QualifiedName) -> impl Iterator<Item = &'static Function> {
    let schema = if name.name.starts_with("_pg_") { "information_schema" } else { "pg_catalog" };
    let is_in_schema = name.can_be_in(schema);
    let all = [system::FUNCTIONS, strings::FUNCTIONS, arrays::FUNCTIONS, numbers::FUNCTIONS].into_iter().flatten();
    all.filter(move |function| is_in_schema && function.name == name.name)
}

/// Whether a call of this function makes a query without tables a catalog query.
pub fn is_system_function(name: &QualifiedName) -> bool {
    let is_system = system::FUNCTIONS.iter().any(|function| function.name == name.name);
    named(name).next().is_some() && (is_system || name.name.starts_with("pg_"))
}

/// Whether what the parser takes for a column's name is really a call.
pub fn is_called_without_brackets(name: &Ident) -> bool {
    name.quote_style.is_none() && matches!(fold(name).as_str(), "current_schema" | "current_role")
}

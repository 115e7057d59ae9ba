//! Defines `Function`, which is one overload of a SQL function, and the `Library` that holds them all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use arrow::array::{Array, ArrayRef};
use logmill_formats::{ColumnBuilder, ColumnType};

use crate::Value;
use crate::cast::{cast, needs_no_cast};
use crate::columns::{constant_of, filler, push};
use crate::error::{Error, Result};
use crate::prepared::{Constants, Preparation};
use crate::signature::{Parameter, type_named};

/// One row's arguments.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub values: &'a [Value<'a>],
    pub returns: &'a ColumnType,
}

impl<'a> Deref for Arguments<'a> {
    type Target = [Value<'a>];

    fn deref(&self) -> &Self::Target {
        self.values
    }
}

impl<'a> Arguments<'a> {
    /// Returns a text argument, which the function's result can borrow from.
    pub fn text(self, at: usize) -> &'a str {
        self.values[at].text()
    }

    /// Returns the elements of an array argument, which the function's result can borrow from.
    pub fn items(self, at: usize) -> &'a [Value<'a>] {
        self.values[at].items()
    }

    pub fn text_or(self, at: usize, default: &'a str) -> &'a str {
        self.values.get(at).map_or(default, Value::text)
    }

    pub fn integer_or(self, at: usize, default: i64) -> i64 {
        self.values.get(at).map_or(default, Value::integer)
    }
}

/// What is known about an argument at planning time.
pub struct Operand<'a> {
    pub kind: &'a ColumnType,
    pub constant: Option<Value<'a>>,
}

type Body = for<'a> fn(Arguments<'a>) -> Result<Value<'a>>;
type TypeRule = fn(&[Operand<'_>]) -> Result<ColumnType>;

pub struct Function {
    /// The overload's id, such as `round(decimal, int?)`. Stored plans refer to it, so it must never change.
    pub id: String,
    pub name: &'static str,
    parameters: Vec<Parameter>,
    required: usize,
    /// Whether the last parameter can be repeated.
    is_variadic: bool,
    returns: &'static str,
    type_rule: Option<TypeRule>,
    /// Whether any NULL argument makes the result NULL.
    pub is_strict: bool,
    body: Body,
    preparation: Option<Preparation>,
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

impl Function {
    /// Makes the function non-strict, so that its body receives NULL arguments.
    pub(crate) fn taking_nulls(&mut self) -> &mut Self {
        self.is_strict = false;
        self
    }

    pub(crate) fn typed_by(&mut self, rule: TypeRule) -> &mut Self {
        self.type_rule = Some(rule);
        self
    }

    pub(crate) fn prepared_by(&mut self, preparation: Preparation) -> &mut Self {
        self.preparation = Some(preparation);
        self
    }

    pub fn parameter(&self, at: usize) -> &Parameter {
        &self.parameters[at.min(self.parameters.len() - 1)]
    }

    /// Returns the result type, or `None` if the caller supplies it, as for a cast.
    pub fn return_type(&self, operands: &[Operand<'_>]) -> Option<Result<ColumnType>> {
        let element = || {
            operands.iter().enumerate().find_map(|(at, operand)| match (self.parameter(at), operand.kind) {
                (Parameter::Elements, ColumnType::Array(item)) => Some(ColumnType::clone(item)),
                (Parameter::Element, kind) => Some(kind.clone()),
                _ => None,
            })
        };
        match self.returns {
            _ if let Some(rule) = self.type_rule => Some(rule(operands)),
            "same" => Some(Ok(operands[0].kind.clone())),
            "T" => element().map(Ok),
            "T[]" => element().map(|item| Ok(ColumnType::Array(item.into()))),
            name => type_named(name).map(Ok),
        }
    }

    /// Fails if its constant settings would make it fail for every row.
    pub fn check_settings(&self, operands: &[Operand<'_>], returns: &ColumnType) -> Result<()> {
        let mut settings = operands.iter().enumerate().filter(|(at, _)| *self.parameter(*at) == Parameter::Setting);
        if settings.clone().next().is_none() || settings.any(|(_, it)| it.constant.as_ref().is_none_or(Value::is_null))
        {
            return Ok(());
        }
        let values: Vec<_> = operands.iter().map(|it| it.constant.clone().unwrap_or_else(|| sample(it.kind))).collect();
        (self.body)(Arguments { values: &values, returns }).err().filter(|error| error.is_misuse).map_or(Ok(()), Err)
    }

    /// Evaluates the function over `rows` rows. A one-row array is a constant. Each array must have a type that
    /// `ColumnType::arrow` gives. The call fails rather than produce more than `text_room` bytes of text.
    pub fn evaluate(
        &self,
        arrays: &[ArrayRef],
        rows: usize,
        returns: &ColumnType,
        mut text_room: usize,
    ) -> Result<ArrayRef> {
        let kind = |array: &ArrayRef| {
            let kind = ColumnType::holding(array.data_type());
            kind.ok_or_else(|| Error::new(format!("`{}` cannot take the type {}", self.name, array.data_type())))
        };
        let kinds = arrays.iter().map(kind).collect::<Result<Vec<_>>>()?;
        let columns = || arrays.iter().zip(&kinds);
        let mut results = ColumnBuilder::new(returns, rows);
        debug_assert!(arrays.iter().all(|array| array.len() == 1 || array.len() == rows));
        let constants: Vec<_> =
            columns().map(|(array, kind)| (array.len() == 1).then(|| constant_of(array.as_ref(), kind))).collect();
        let varying = columns().enumerate().filter(|(at, _)| constants[*at].is_none());
        let varying: Vec<_> = varying.map(|(at, (array, kind))| (at, filler(array.as_ref(), kind))).collect();
        let mut values: Vec<_> = constants.iter().map(|constant| constant.clone().unwrap_or(Value::Null)).collect();
        let mut prepared = self.preparation.filter(|_| rows > 1).and_then(|prepare| prepare(Constants(&constants)));
        let may_skip = self.is_strict && arrays.iter().any(|array| array.null_count() > 0);
        let mut text = String::new();
        for row in 0..rows {
            for (at, fill) in &varying {
                fill(row, &mut values[*at]);
            }
            if may_skip && values.iter().any(Value::is_null) {
                results.push_null();
                continue;
            }
            text.clear();
            let arguments = Arguments { values: &values, returns };
            let result = match &mut prepared {
                Some(body) => body(arguments, &mut text),
                None => (self.body)(arguments),
            };
            match &result {
                Ok(value) if needs_no_cast(value, returns) => push(&mut results, value, &mut text_room)?,
                _ => push(&mut results, &cast(result?, returns)?, &mut text_room)?,
            }
        }
        Ok(results.finish())
    }

    fn cost(&self, given: &[Option<&ColumnType>]) -> Option<u32> {
        if given.len() < self.required || given.len() > self.parameters.len() && !self.is_variadic {
            return None;
        }
        let cost = |(at, kind): (usize, &Option<&ColumnType>)| match kind {
            Some(kind) => self.parameter(at).cost(kind),
            None => Some(self.parameter(at).cost_of_literal(given.iter().flatten().copied())),
        };
        given.iter().enumerate().map(cost).sum()
    }
}

/// Stands in for an argument that is not constant, while the others are checked.
fn sample(kind: &ColumnType) -> Value<'static> {
    match kind {
        ColumnType::String | ColumnType::Json => "1".into(),
        ColumnType::Date => Value::Date(1),
        ColumnType::Time => Value::Time(1),
        ColumnType::Timestamp { .. } => Value::Timestamp(0),
        _ => Value::Integer(1),
    }
}

#[derive(Default)]
pub struct Library(BTreeMap<&'static str, Vec<Function>>);

impl Library {
    /// Adds an overload with a signature such as `lpad(string, int, string?) -> string`. `?` marks an optional
    /// parameter and `...` a repeatable one. The result is a type, `same` for the first argument's, or `_` if a rule
    /// gives it. A name that has a space in it, or consists of symbols, cannot be called as a function.
    pub(crate) fn add(&mut self, signature: &'static str, body: Body) -> &mut Function {
        let (head, returns) = signature.rsplit_once(" -> ").expect("a signature has a result");
        let (name, list) = head.trim_end_matches(')').split_once('(').expect("a signature has brackets");
        let names = || list.split(", ").filter(|name| !name.is_empty());
        let parameter = |name: &str| Parameter::named(name.trim_end_matches(['?', '.'])).expect("it is a type");
        self.0.entry(name).or_default().push_mut(Function {
            id: head.to_owned(),
            name,
            parameters: names().map(parameter).collect(),
            required: names().filter(|name| !name.contains('?')).count(),
            is_variadic: list.ends_with("..."),
            returns,
            type_rule: None,
            is_strict: true,
            body,
            preparation: None,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    pub fn named(&self, name: &str) -> &[Function] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn with_id(&self, id: &str) -> Option<&Function> {
        self.named(id.split_once('(')?.0).iter().find(|function| function.id == id)
    }

    /// Picks the overload that needs the least conversion of these arguments. `None` is an untyped literal.
    pub fn resolve(&self, name: &str, given: &[Option<&ColumnType>]) -> Option<&Function> {
        let costs = self.named(name).iter().filter_map(|function| Some((function.cost(given)?, function)));
        costs.min_by_key(|(cost, _)| *cost).map(|(_, function)| function)
    }
}

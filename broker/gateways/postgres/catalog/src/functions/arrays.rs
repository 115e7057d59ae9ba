//! Functions on arrays, all of which have one dimension.

use std::collections::HashSet;

use logmill_types::Result;

use super::{Call, Function, function};
use crate::convert::format;
use crate::limits::check_value_size;
use crate::types::*;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("[]", &[ANY_ARRAY, INT8], ANY_ELEMENT, |call| {
        let index = call.integer(1).checked_sub(call.value(0).first_subscript());
        let item = index.and_then(|index| call.value(0).items().get(usize::try_from(index).ok()?));
        Ok(item.cloned().into())
    }),
    function("@>", &[ANY_ARRAY, ANY_ARRAY], BOOL, |call| Ok(found_in(call, 1, 0).all(|found| found).into())),
    function("<@", &[ANY_ARRAY, ANY_ARRAY], BOOL, |call| Ok(found_in(call, 0, 1).all(|found| found).into())),
    function("&&", &[ANY_ARRAY, ANY_ARRAY], BOOL, |call| Ok(found_in(call, 0, 1).any(|found| found).into())),
    function("cardinality", &[ANY_ARRAY], INT4, |call| Ok(call.value(0).items().len().into())),
    function("array_lower", &[ANY_ARRAY, INT4], INT4, |call| Ok(subscripts(call).next().into())),
    function("array_upper", &[ANY_ARRAY, INT4], INT4, |call| Ok(subscripts(call).next_back().into())),
    function("array_length", &[ANY_ARRAY, INT4], INT4, |call| {
        Ok(Some(subscripts(call).count()).filter(|count| *count > 0).into())
    }),
    function("array_position", &[ANY_ARRAY, ANY_ELEMENT], INT4, |call| {
        let position = call.value(0).items().iter().position(|item| item == call.value(1));
        Ok(position.map(|position| position as i64 + call.value(0).first_subscript()).into())
    })
    .taking_nulls(),
    function("array_cat", &[ANY_ARRAY, ANY_ARRAY], ANY_ARRAY, |call| match (call.value(0), call.value(1)) {
        (only, Value::Null) | (Value::Null, only) => Ok(only.clone()),
        (first, second) => Ok(extended(first, second.items())),
    })
    .taking_nulls(),
    function("array_append", &[ANY_ARRAY, ANY_ELEMENT], ANY_ARRAY, |call| {
        Ok(extended(call.value(0), &call.arguments[1..]))
    })
    .taking_nulls(),
    function("array_to_string", &[ANY_ARRAY, TEXT], TEXT, array_to_string),
    function("string_to_array", &[TEXT, TEXT], TEXT_ARRAY, string_to_array).taking_nulls(),
    function("unnest", &[ANY_ARRAY], ANY_ELEMENT, |call| Ok(call.value(0).clone())).returning_set(),
    function("generate_subscripts", &[ANY_ARRAY, INT4], INT4, |call| Ok(Value::array(subscripts(call))))
        .returning_set(),
    function("_pg_expandarray", &[ANY_ARRAY], ELEMENT_RECORD, |call| {
        let items = call.value(0).items().iter().zip(1_i64..);
        Ok(Value::array(items.map(|(item, position)| Value::array([item.clone(), position.into()]))))
    })
    .returning_set(),
];

/// Returns the subscripts of the first argument, in the dimension that the second gives.
fn subscripts(call: &Call) -> std::ops::Range<i64> {
    let first = call.value(0).first_subscript();
    first..first + if call.integer(1) == 1 { call.value(0).items().len() as i64 } else { 0 }
}

/// Says for each item of one argument whether another argument has it.
fn found_in(call: &Call, items: usize, within: usize) -> impl Iterator<Item = bool> {
    let within: HashSet<_> = call.value(within).items().iter().filter(|item| !item.is_null()).collect();
    call.value(items).items().iter().map(move |item| within.contains(item))
}

fn extended(array: &Value, more: &[Value]) -> Value {
    let items = array.items().iter().chain(more).cloned();
    if array.first_subscript() == 0 { Value::vector(items) } else { Value::array(items) }
}

fn array_to_string(call: &Call) -> Result<Value> {
    let (items, separator) = (call.value(0).items(), call.text(1));
    check_value_size(items.len().saturating_mul(separator.len()))?;
    let element = element_of(call.kinds[0]).unwrap_or(TEXT);
    let texts = items.iter().filter(|item| !item.is_null()).map(|item| format(item, element, call.catalog));
    Ok(texts.collect::<Result<Vec<_>>>()?.join(separator).into())
}

fn string_to_array(call: &Call) -> Result<Value> {
    check_value_size(call.text(0).len() * size_of::<Value>())?;
    Ok(match (call.value(0).text(), call.value(1).text()) {
        (None, _) => Value::Null,
        (Some(""), _) => Value::array::<Value>([]),
        (Some(text), None) => Value::array(text.chars()),
        (Some(text), Some("")) => Value::array([text]),
        (Some(text), Some(separator)) => Value::array(text.split(separator)),
    })
}

//! Implements the array and map functions. Array positions count from 1.

use logmill_formats::ColumnType;

use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::{Operand, Value};

pub(super) fn add_to(library: &mut Library) {
    library.add("array of(T?...) -> T[]", |a| Ok(Value::Array(a.values.to_vec()))).taking_nulls();
    library.add("element at(T[], int) -> T", |a| {
        let at = usize::try_from(a[1].integer()).ok().and_then(|position| position.checked_sub(1));
        Ok(at.and_then(|at| a.items(0).get(at)).cloned().into())
    });
    library.add("slice of(T[], int, int) -> T[]", |a| {
        let (before, last) = (a[1].integer().max(1) as usize - 1, a[2].integer().max(0) as usize);
        Ok(a.items(0).iter().take(last).skip(before).cloned().collect())
    });
    library.add("positions of(T[]) -> bigint[]", |a| Ok((1..=a[0].items().len()).collect()));

    library.add("cardinality(T[]) -> int", |a| Ok(a[0].items().len().into()));
    library.add("cardinality(map) -> int", |a| Ok(entries(&a[0]).len().into()));
    library.add("array_length(T[]) -> int", |a| Ok(a[0].items().len().into()));
    library.add("array_length(T[], int) -> int", |a| Ok(length(a).into()));
    library.add("array_upper(T[], int) -> int", |a| Ok(length(a).into()));
    library.add("array_lower(T[], int) -> int", |a| Ok(length(a).map(|_| 1).into()));
    library.add("array_ndims(T[]) -> int", |a| Ok(Some(lengths(&a[0]).count()).filter(|count| *count > 0).into()));
    library.add("array_dims(T[]) -> string", |a| {
        let bounds: String = lengths(&a[0]).map(|length| format!("[1:{length}]")).collect();
        Ok(Some(bounds).filter(|it| !it.is_empty()).into())
    });

    library
        .add("array_cat(T[], T[]...) -> T[]", |a| {
            let all = || a.values.iter().flat_map(Value::items).cloned().collect();
            Ok(if a.iter().all(Value::is_null) { Value::Null } else { all() })
        })
        .taking_nulls();
    library
        .add("array_append(T[], T) -> T[]", |a| Ok(a.items(0).iter().chain([&a.values[1]]).cloned().collect()))
        .taking_nulls();
    library
        .add("array_prepend(T, T[]) -> T[]", |a| Ok([&a.values[0]].into_iter().chain(a.items(1)).cloned().collect()))
        .taking_nulls();
    library
        .add("array_position(T[], T, int?) -> int", |a| {
            let before = a.integer_or(2, 1).max(1) as usize - 1;
            Ok(positions(a).find(|position| *position > before).into())
        })
        .taking_nulls();
    library
        .add("array_contains(T[], T) -> boolean", |a| unless_null(a, positions(a).next().is_some().into()))
        .taking_nulls();
    library.add("array_positions(T[], T) -> int[]", |a| unless_null(a, positions(a).collect())).taking_nulls();
    library
        .add("array_remove(T[], T) -> T[]", |a| {
            unless_null(a, a.items(0).iter().filter(|it| !it.is_same(&a[1])).cloned().collect())
        })
        .taking_nulls();
    library
        .add("array_replace(T[], T, T) -> T[]", |a| {
            let replaced = a.items(0).iter().map(|it| if it.is_same(&a[1]) { &a.values[2] } else { it });
            unless_null(a, replaced.cloned().collect())
        })
        .taking_nulls();
    library.add("array_sort(T[], boolean?, boolean?) -> T[]", |a| {
        let is_ascending = a.get(1).is_none_or(Value::boolean);
        sorted(a, is_ascending, a.get(2).map_or(is_ascending, Value::boolean))
    });
    library.add("array_sort(T[], flags, flags?) -> T[]", |a| {
        let is_ascending = choice(a.text(1), ["ASC", "DESC"])?;
        sorted(a, is_ascending, choice(a.text_or(2, "NULLS FIRST"), ["NULLS FIRST", "NULLS LAST"])?)
    });

    library.add("@>(T[], T[]) -> boolean", |a| Ok(a[1].items().iter().all(|it| contains(&a[0], it)).into()));
    library.add("<@(T[], T[]) -> boolean", |a| Ok(a[0].items().iter().all(|it| contains(&a[1], it)).into()));
    library.add("&&(T[], T[]) -> boolean", |a| Ok(a[0].items().iter().any(|it| contains(&a[1], it)).into()));
    // The last argument has `<`, `=` or `>` for each order that makes the comparison true.
    library
        .add("any of(T, T[], string) -> boolean", |a| {
            let holds = |item: &Value<'_>| a.text(2).contains(['<', '=', '>'][(a[0].compare(item) as i8 + 1) as usize]);
            let outcomes = || a[1].items().iter().map(|item| (!item.is_null() && !a[0].is_null()).then(|| holds(item)));
            let is_known = !a[1].is_null() && outcomes().all(|outcome| outcome.is_some());
            Ok(outcomes().flatten().find(|holds| *holds).or(is_known.then_some(false)).into())
        })
        .taking_nulls();

    library.add("map of(any, any) -> _", map_of).typed_by(|operands| match (operands[0].kind, operands[1].kind) {
        (ColumnType::Array(key), ColumnType::Array(value)) if !key.is_nested() => {
            Ok(ColumnType::Map(key.clone(), value.clone()))
        }
        _ => Err(Error::misuse("a map is made of an array of keys that are not nested, and an array of values")),
    });
    library
        .add("value at(map, any) -> _", |a| {
            Ok(entries(&a.values[0]).iter().rfind(|(key, _)| key.is_same(&a[1])).map(|(_, value)| value.clone()).into())
        })
        .typed_by(value_type);
}

fn value_type(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let ColumnType::Map(_, value) = operands[0].kind else { return Err(Error::misuse("it is not a map")) };
    Ok(ColumnType::clone(value))
}

fn entries<'a>(map: &'a Value<'a>) -> &'a [(Value<'a>, Value<'a>)] {
    if let Value::Map(entries) = map { entries } else { &[] }
}

/// Returns the length of each dimension: of the array, of its first element, and so on until one is empty.
fn lengths<'a>(array: &'a Value<'a>) -> impl Iterator<Item = usize> {
    let nested = std::iter::successors(Some(array), |array| array.items().first());
    nested.map(|array| array.items().len()).take_while(|length| *length > 0)
}

fn length(a: Arguments<'_>) -> Option<usize> {
    lengths(&a[0]).nth(usize::try_from(a[1].integer()).ok()?.checked_sub(1)?)
}

fn positions(a: Arguments<'_>) -> impl Iterator<Item = usize> {
    (1..).zip(a.items(0)).filter(move |(_, item)| item.is_same(&a[1])).map(|(position, _)| position)
}

fn unless_null<'a>(a: Arguments<'_>, result: Value<'a>) -> Result<Value<'a>> {
    Ok(if a[0].is_null() { Value::Null } else { result })
}

fn contains(array: &Value<'_>, wanted: &Value<'_>) -> bool {
    !wanted.is_null() && array.items().iter().any(|item| item.is_same(wanted))
}

/// Returns true if `given` is `first`, and false if it is `second`. Any other text is an error.
fn choice(given: &str, [first, second]: [&str; 2]) -> Result<bool> {
    let at = [first, second].iter().position(|known| given.eq_ignore_ascii_case(known));
    at.map(|at| at == 0).ok_or_else(|| Error::misuse(format!("{} is neither '{first}' nor '{second}'", quoted(given))))
}

fn sorted(a: Arguments<'_>, is_ascending: bool, nulls_first: bool) -> Result<Value<'_>> {
    let mut items = a.items(0).to_vec();
    items.sort_by(|x, y| match x.is_null() || y.is_null() {
        true if nulls_first => y.compare(x),
        false if !is_ascending => y.compare(x),
        _ => x.compare(y),
    });
    Ok(Value::Array(items))
}

fn map_of(a: Arguments<'_>) -> Result<Value<'_>> {
    let (keys, values) = (a.items(0), a.items(1));
    let mut in_order: Vec<_> = keys.iter().collect();
    in_order.sort_by(|a, b| a.compare(b));
    in_order.dedup_by(|a, b| a.is_same(b));
    if in_order.len() < keys.len() || keys.len() != values.len() || keys.iter().any(Value::is_null) {
        return Err(Error::new("a map needs one value for each key, and keys that differ and are not NULL"));
    }
    Ok(Value::Map(keys.iter().cloned().zip(values.iter().cloned()).collect()))
}

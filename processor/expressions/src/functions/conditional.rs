//! Casts, and functions that compare or choose among values of any type.

use crate::cast::cast;
use crate::error::Error;
use crate::function::Library;
use crate::output::timestamp_text;
use crate::{Decimal, Value};

pub(super) fn add_to(library: &mut Library) {
    // Every result is cast to the type that its caller gives.
    library.add("cast of(any) -> _", |a| Ok(a[0].clone()));
    library.add("try_cast of(any) -> _", |a| Ok(cast(a[0].clone(), a.returns).unwrap_or(Value::Null)));
    library.add("failure of(string, any) -> _", |a| Err(Error::new(a.text(0))));
    library.add("clock text(timestamp) -> string", |a| Ok(timestamp_text(a[0].timestamp(), ' ', "")?.into()));

    library
        .add("nullif(T, T) -> T", |a| Ok(if a[0].is_same(&a[1]) { Value::Null } else { a[0].clone() }))
        .taking_nulls();
    library
        .add("greatest(T...) -> T", |a| {
            // Among equal values, such as zero and minus zero, the first is returned.
            Ok(a.values.iter().rev().filter(|it| !it.is_null()).max_by(|a, b| a.compare(b)).cloned().into())
        })
        .taking_nulls();
    library.add("least(T...) -> T", |a| Ok(a.values.iter().min_by(|a, b| a.compare(b)).cloned().into())).taking_nulls();
    library.add("num_nulls(any...) -> int", |a| Ok(a.iter().filter(|it| it.is_null()).count().into())).taking_nulls();
    library
        .add("num_nonnulls(any...) -> int", |a| Ok(a.iter().filter(|it| !it.is_null()).count().into()))
        .taking_nulls();

    // Arrow compares these types differently from SQL, or not over their whole range.
    library.add("order of(decimal, decimal) -> int", |a| Ok((a[0].decimal().compare(a[1].decimal()) as i32).into()));
    library.add("order of(T, T) -> int", |a| Ok((a[0].compare(&a[1]) as i32).into()));
    library.add("nanoseconds of(interval) -> decimal(38)", |a| Ok(Decimal::whole(a[0].interval().length()).into()));
    library.add("nanoseconds of(timestamp) -> decimal(38)", |a| Ok(Decimal::whole(a[0].timestamp()).into()));

    library.add("only row(T[]) -> T", |a| match a.items(0) {
        [_, _, ..] => Err(Error::new("a subquery that stands for one value has more than one row")),
        rows => Ok(rows.first().cloned().into()),
    });
}

//! Each fast path agrees with the general one, or with the standard library.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{Int32Type, i256};
use logmill_formats::ColumnType;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{Decimal, library};

const TIMESTAMP: ColumnType = ColumnType::Timestamp { digits: 6 };

fn text(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

fn integer(number: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![number]))
}

fn call(name: &str, arrays: &[ArrayRef], returns: &ColumnType) -> Result<ArrayRef, String> {
    let kinds: Vec<_> = arrays.iter().map(|array| ColumnType::holding(array.data_type()).unwrap()).collect();
    let function = library().resolve(name, &kinds.iter().map(Some).collect::<Vec<_>>()).unwrap();
    function.evaluate(arrays, arrays[0].len(), returns, usize::MAX).map_err(|error| error.message)
}

/// A batch is prepared for its constants, and a single row is not. Returns the batch's results.
fn check(name: &str, first: &ArrayRef, constants: &[ArrayRef], returns: &ColumnType) -> Option<ArrayRef> {
    let with = |first: ArrayRef| call(name, &[&[first], constants].concat(), returns);
    let alone: Result<Vec<_>, _> = (0..first.len()).map(|row| with(first.slice(row, 1))).collect();
    let batch = with(first.clone());
    let rows = batch.clone().map(|batch| (0..first.len()).map(|row| batch.slice(row, 1)).collect());
    assert_eq!(rows, alone, "{name} of {first:?} and {constants:?}");
    batch.ok()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_date_pattern_that_is_parsed_once_gives_the_same_results(
        times in prop::collection::vec(prop::option::weighted(0.9, (any::<i64>(), 0..20)), 2..4),
        pattern in prop_oneof![
            "((yyyy|yy|MM|MMM|dd|d|HH|hh|mm|ss|SSS|SSSSSS|a|EEE|xxx|Q|'T')[-: é]){0,5}",
            "(%[YmdHMSFTejZ%!]|%3f|%.3f|%-d|%#z|[- é]){1,5}",
            "((YYYY|MM|Mon|DD|FMDDth|HH24|MI|SS|MS|Day|J)[-: ]){0,5}",
        ],
    ) {
        let times = times.into_iter().map(|time| time.map(|(bits, shift)| bits >> shift));
        let times: ArrayRef = Arc::new(times.collect::<TimestampMicrosecondArray>());
        let pattern = [text(&pattern)];
        for name in ["date_format", "to_char"] {
            let Some(texts) = check(name, &times, &pattern, &ColumnType::String) else { continue };
            check("to_timestamp", &texts, &pattern, &TIMESTAMP);
            check("unix_timestamp", &texts, &pattern, &ColumnType::BigInt);
        }
    }

    #[test]
    fn a_text_pattern_that_is_parsed_once_gives_the_same_results(
        texts in prop::collection::vec(prop::option::weighted(0.9, "[abAÉé%]{0,6}"), 2..5),
        (pattern, other, number) in (r"([abé%_\\]|\(a\|b\)|\(é*\)\?){0,3}", "[aé]{0,2}", -1..3i64),
    ) {
        let texts: ArrayRef = Arc::new(StringArray::from(texts));
        for name in ["is like", "is ilike", "is similar"] {
            check(name, &texts, &[text(&pattern)], &ColumnType::Boolean);
            check(name, &texts, &[text(&pattern), text(&other)], &ColumnType::Boolean);
        }
        check("regexp_extract", &texts, &[text(&pattern), integer(number)], &ColumnType::String);
        check("replace", &texts, &[text(&other), text(&pattern)], &ColumnType::String);
    }

    #[test]
    fn strings_are_cut_as_the_standard_library_cuts_them(whole in "[a/]{1,40}[é/]{0,3}", index in 0..45usize) {
        let string = |name, arrays: &[ArrayRef]| {
            let result = call(name, arrays, &ColumnType::String).unwrap();
            result.as_string::<i32>().iter().next().unwrap().map(str::to_owned)
        };
        let part = string("split_index", &[text(&whole), text("/"), integer(index as i64 / 3)]);
        prop_assert_eq!(part.as_deref(), whole.split('/').nth(index / 3));
        let start = string("left", &[text(&whole), integer(index as i64)]);
        prop_assert_eq!(start, Some(whole.chars().take(index).collect()));
        let length = call("length", &[text(&whole)], &ColumnType::Int).unwrap();
        prop_assert_eq!(length.as_primitive::<Int32Type>().value(0) as usize, whole.chars().count());
    }

    #[test]
    fn decimals_are_added_and_multiplied_as_wide_integers_are(
        numbers in any::<[i128; 2]>(),
        shifts in [select(&[0, 1, 63, 64, 65, 100][..]), select(&[0, 1, 63, 64, 65, 100][..])],
    ) {
        let [a, b] = [0, 1].map(|at| Decimal { unscaled: numbers[at] >> shifts[at], scale: 2 });
        let [wide_a, wide_b] = [a, b].map(|it| i256::from_i128(it.unscaled));
        prop_assert_eq!(a.plus(b).map(|it| it.unscaled), (wide_a + wide_b).to_i128());
        prop_assert_eq!(a.times(b, 4).map(|it| it.unscaled), (wide_a * wide_b).to_i128());
    }
}

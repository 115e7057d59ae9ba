use chrono_tz::Tz;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ColumnType::{self, *};
use crate::{Column, Conventions, DateOrder, EpochUnit};

type Outcome = Result<std::string::String, std::string::String>;

/// Decodes a record with the one column `v`, and writes the value back.
fn read_record(kind: ColumnType, time: Conventions, record: &[u8]) -> Outcome {
    let mut decoded = Decoder::new(vec![Column::new("v", kind)], time).decode([Some(record)].into_iter());
    if let Some((_, reason)) = decoded.refused.pop() {
        return Err(reason);
    }
    let mut out = Vec::new();
    ColumnWriter::new(decoded.rows.column(0)).unwrap().write_json(0, &mut out).unwrap();
    Ok(out.try_into().unwrap())
}

fn read_with(kind: ColumnType, time: Conventions, value: &str) -> Outcome {
    read_record(kind, time, format!(r#"{{"v":{value}}}"#).as_bytes())
}

fn read(kind: ColumnType, value: &str) -> Outcome {
    read_with(kind, Conventions::default(), value)
}

#[test]
fn values_are_read_and_written_exactly() {
    let money = Decimal { precision: 20, scale: 2 };
    for (kind, value, written) in [
        (BigInt, "9007199254740993", "9007199254740993"),
        (BigInt, "-9223372036854775808", "-9223372036854775808"),
        (Int, r#"" 007 ""#, "7"),
        (Int, "1.50e2", "150"),
        (Int, "12.000", "12"),
        (money.clone(), "123456789012345678.91", "123456789012345678.91"),
        (money, r#""-0.500""#, "-0.50"),
        (Double, "0.1", "0.1"),
        (Float, "0.1", "0.1"),
        (Double, r#""-Infinity""#, r#""-Infinity""#),
        (Boolean, r#""TRUE""#, "true"),
        (String, r#""a\u00e9\n\"\ud83d\ude00""#, r#""aé\n\"😀""#),
        (String, "1.10", r#""1.10""#),
        (String, r#"{"a":[1]}"#, r#""{\"a\":[1]}""#),
        (Date, r#""1969-12-31""#, r#""1969-12-31""#),
        (Time, r#""07:05""#, r#""07:05:00""#),
        (Int, "null", "null"),
    ] {
        assert_eq!(read(kind.clone(), value).as_deref(), Ok(written), "{value} as {kind}");
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_never_changed() {
    for (kind, value, reason) in [
        (Int, "2147483648", "`v`: 2147483648 does not fit INT"),
        (TinyInt, "-129", "does not fit TINYINT"),
        (BigInt, "1e999999999999", "does not fit BIGINT"),
        (Int, "1.5", "more digits after the point"),
        (Int, r#""""#, "is not a number"),
        (Int, r#""1,234""#, "set the table's decimal_separator to '.' or ','"),
        (Double, r#""1.234,5""#, "set the table's decimal_separator to ','"),
        (Date, r#""03/04/2024""#, "set the table's date_order"),
        (Timestamp { digits: 3 }, r#""25.04.2024 10:00""#, "set the table's date_order"),
        (Timestamp { digits: 3 }, r#""03/04/24""#, "write the year with four digits"),
        (Timestamp { digits: 3 }, r#""2024-03-10 12:00 EST""#, "is not a time"),
        (Int, r#""12.000""#, "set the table's decimal_separator"),
        (Time, "123456", "is not a time"),
        (BigInt, "9223372036854775808", "does not fit BIGINT"),
        (
            Array(Row([Column::new("n", TinyInt)].into()).into()),
            r#"[{},{"N":"128"}]"#,
            r#"`v[2].n`: "128" does not fit TINYINT"#,
        ),
        (Int, "[1]", "is not INT"),
        (Decimal { precision: 4, scale: 2 }, "100", "does not fit DECIMAL(4,2)"),
        (Decimal { precision: 4, scale: 2 }, "1.005", "more digits after the point"),
        (Float, "1e39", "does not fit FLOAT"),
        (Boolean, "2", "not true or false"),
        (String, r#""\ud800""#, "not valid Unicode"),
        (Timestamp { digits: 3 }, r#""2023-02-29T00:00:00Z""#, "is not a time"),
        (Timestamp { digits: 9 }, r#""9999-01-01T00:00:00Z""#, "does not fit TIMESTAMP(9)"),
        (Timestamp { digits: 3 }, "86400000", "epoch_unit"),
    ] {
        let refused = read(kind.clone(), value).unwrap_err();
        assert!(refused.contains(reason), "{value} as {kind}: {refused}");
    }
}

#[test]
fn timestamps_are_read_in_each_spelling() {
    let millis = Conventions { epoch_unit: Some(EpochUnit::Millis), ..Default::default() };
    let new_york = Conventions { zone: Tz::America__New_York, ..Default::default() };
    let utc = Conventions::default();
    let [day_first, month_first] = DateOrder::NAMED.map(|(_, order)| Conventions { date_order: Some(order), ..utc });
    for (digits, options, value, written) in [
        (3, utc, r#""2024-03-10T14:00+02:00""#, "2024-03-10T12:00:00Z"),
        (3, utc, r#""2024-03-10 12:00:00.123456789""#, "2024-03-10T12:00:00.123Z"),
        (9, utc, r#""2024-03-10 12:00:00.1234567891""#, "2024-03-10T12:00:00.123456789Z"),
        (0, utc, r#""1969-12-31T23:59:59.9-0000""#, "1969-12-31T23:59:59Z"),
        (3, millis, "86400000", "1970-01-02T00:00:00Z"),
        (3, millis, "-1000", "1969-12-31T23:59:59Z"),
        (6, utc, "1710072000.25", "2024-03-10T12:00:00.250Z"),
        (6, utc, "1710072000001", "2024-03-10T12:00:00.001Z"),
        (6, utc, r#""1710072000000001""#, "2024-03-10T12:00:00.000001Z"),
        (9, utc, "1710072000000000001", "2024-03-10T12:00:00.000000001Z"),
        (3, utc, r#""2024/3/9 1:05:07 pm""#, "2024-03-09T13:05:07Z"),
        (3, utc, r#""2024-03-10 12:30 AM""#, "2024-03-10T00:30:00Z"),
        (3, utc, r#""20240310T140000+0100""#, "2024-03-10T13:00:00Z"),
        (3, utc, r#""2024-07-01T12:00+02:00[Europe/Paris]""#, "2024-07-01T10:00:00Z"),
        (3, utc, r#""2024-07-01 12:00 Europe/Paris""#, "2024-07-01T10:00:00Z"),
        (3, new_york, r#""2024-07-01 12:00 GMT""#, "2024-07-01T12:00:00Z"),
        (3, utc, r#""Mon, 04 Mar 2024 10:00:00 -0100""#, "2024-03-04T11:00:00Z"),
        (3, utc, r#""September 4, 2024, 1:00 PM""#, "2024-09-04T13:00:00Z"),
        (3, utc, r#""04-MAR-2024""#, "2024-03-04T00:00:00Z"),
        (3, day_first, r#""03/04/2024 9:00""#, "2024-04-03T09:00:00Z"),
        (3, month_first, r#""03/04/2024""#, "2024-03-04T00:00:00Z"),
        (6, millis, "-0.5", "1969-12-31T23:59:59.999500Z"),
        (3, new_york, r#""2024-03-10 03:30""#, "2024-03-10T07:30:00Z"),
        (3, new_york, r#""2024-03-10T03:30:00Z""#, "2024-03-10T03:30:00Z"),
    ] {
        assert_eq!(read_with(Timestamp { digits }, options, value), Ok(format!("\"{written}\"")), "{value}");
    }
    let skipped = read_with(Timestamp { digits: 3 }, new_york, r#""2024-03-10 02:30""#);
    assert!(skipped.unwrap_err().contains("does not exist in America/New_York"));
}

#[test]
fn a_decimal_separator_holds_for_text_in_any_nesting_and_never_for_a_json_number() {
    let [point, comma] =
        b".,".map(|separator| Conventions { decimal_separator: Some(separator), ..Default::default() });
    let money = Array(Decimal { precision: 12, scale: 3 }.into());
    assert_eq!(
        read_with(money.clone(), point, r#"["1,234","-1,234,567.5",1.234]"#).unwrap(),
        "[1234.000,-1234567.500,1.234]"
    );
    assert_eq!(
        read_with(money.clone(), comma, r#"["1,234","1.234","1 234,5",1.234]"#).unwrap(),
        "[1.234,1234.000,1234.500,1.234]"
    );
    for wrong in [r#"["1.23"]"#, r#"["0.234"]"#, r#"["1,2,3"]"#] {
        assert!(
            read_with(money.clone(), comma, wrong).unwrap_err().ends_with("with decimal_separator = ','"),
            "{wrong}"
        );
    }
}

#[test]
fn a_column_takes_its_exact_name_first_and_other_fields_are_not_checked() {
    for (record, value) in [
        (r#"{"V":1}"#, "1"),
        (r#"{"V":1,"v":2}"#, "2"),
        (r#"{"v":null,"V":1}"#, "null"),
        (r#" { "\u0076" : 3 , "big": 12345678901234567890123, "o": {"v": 9} } "#, "3"),
        ("{}", "null"),
    ] {
        assert_eq!(read_record(Int, Conventions::default(), record.as_bytes()).as_deref(), Ok(value), "{record}");
    }
}

#[test]
fn a_refused_record_leaves_its_neighbours_alone() {
    let mut decoder = Decoder::new(vec![Column::new("a", String), Column::new("b", Int)], Conventions::default());
    let records = [r#"{"a":"x","b":1}"#, r#"{"a":"half","b":"no"}"#, r#"{"b":3,"a":"z"}"#];
    let decoded = decoder.decode(records.iter().map(|record| Some(record.as_bytes())));
    let writer = RowWriter::new(["a", "b"].into_iter().zip(decoded.rows.columns())).unwrap();
    let mut out = Vec::new();
    (0..3).for_each(|row| writer.write(row, &mut out).unwrap());
    assert_eq!(str::from_utf8(&out).unwrap(), r#"{"a":"x","b":1}{"a":null,"b":null}{"a":"z","b":3}"#);
    assert_eq!(decoded.refused.iter().map(|(row, _)| *row).collect::<Vec<_>>(), [1]);
}

#[test]
fn deep_nesting_is_refused_without_exhausting_the_stack() {
    assert!(read(Int, &"[".repeat(1_000_000)).unwrap_err().contains("128 levels"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_that_reads_as_a_time_or_a_number_is_written_so_that_it_reads_the_same(
        text in r"([0-9]{1,4}|2024|[-/.:, TZ+e]|PM|Mar|\[|\]|Europe/Paris|é){1,12}",
        kind in prop::sample::select(&[BigInt, Double, Date, Time, Timestamp { digits: 6 }][..]),
    ) {
        let conventions = Conventions { date_order: Some(DateOrder::DayFirst), decimal_separator: Some(b','), ..Default::default() };
        if let Ok(written) = read_with(kind.clone(), conventions, &format!("\"{text}\"")) {
            prop_assert_eq!(read(kind, &written), Ok(written));
        }
    }

    #[test]
    fn the_scanner_agrees_with_serde_on_what_is_json(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"{}[]\",:\\-.0e \nu\0x"[..])), 0..3),
        kind in prop::sample::select(&[String, Int, Double, Date, Timestamp { digits: 6 }][..]),
    ) {
        let mut record = br#"{"a":[1,-2.5e+3,{"b":null}],"long enough":"a \u00e9 \\ string","t":true,"v":"2024-03-10"}"#.to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut record) = byte;
        }
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&record).is_ok();
        let refused_as_json = read_record(kind, Conventions::default(), &record).is_err_and(|why| why.contains("JSON"));
        prop_assert_eq!(is_json, !refused_as_json);
    }
}

//! Each format gives back what was written in it, and no bytes make it panic.

mod columns;
mod words;

use logmill_schemas::Schemas;
use logmill_schemas::registry::{Offer, register};
use logmill_types::registry::{Registry, SchemaKind};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::json::RowWriter;
use crate::*;

fn config() -> ProptestConfig {
    ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn add(registry: &mut Registry, kind: SchemaKind, text: &str) -> Framing {
    let (version, edit) =
        register(registry, "s", &Offer::new(kind, text)).unwrap_or_else(|it| panic!("{it:?}: {text}"));
    edit.into_iter().for_each(|edit| assert!(registry.apply(edit)));
    Framing { kind, subject: "s".to_owned(), message: None, schema: Some(version.id) }
}

fn read(format: &Format, columns: &[Column], record: &[u8], registry: &Registry) -> Result<String, String> {
    let mut decoded = ValueDecoder::new(format, columns.to_vec(), Conventions::default(), None)
        .decode([Some(record)].into_iter(), registry);
    decoded.refused.pop().map_or(Ok(()), |(_, reason)| Err(reason))?;
    let (names, mut row) = (columns.iter().map(|column| column.name.as_str()), Vec::new());
    RowWriter::new(names.zip(decoded.rows.columns())).unwrap().write(0, &mut row)?;
    Ok(row.try_into().unwrap())
}

fn write(format: &Format, row: &str, registry: &Registry) -> Result<Vec<u8>, String> {
    let layout = Layout { value: format.clone(), ..Layout::default() };
    Encoder::new(&layout, &[], Conventions::default(), registry)?.value(row.as_bytes())
}

/// A type, and the JSON of some values that it holds.
type Typed = (ColumnType, Vec<String>);

fn scalars() -> impl Strategy<Value = Typed> {
    fn of<S: Strategy<Value: ToString> + 'static>(kind: ColumnType, value: S) -> BoxedStrategy<Typed> {
        prop::collection::vec(value.prop_map(|it| it.to_string()), 3).prop_map(move |all| (kind.clone(), all)).boxed()
    }
    let time = |digits: u8, years: &str| {
        let text = format!(r#""{years}-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9]\.[0-9]{{{digits}}}Z""#);
        of(ColumnType::Timestamp { digits }, prop::string::string_regex(&text).unwrap())
    };
    prop_oneof![
        of(ColumnType::Boolean, any::<bool>()),
        of(ColumnType::TinyInt, any::<i8>()),
        of(ColumnType::Int, prop_oneof![any::<i32>(), Just(i32::MIN)]),
        of(ColumnType::BigInt, prop_oneof![any::<i64>(), Just(i64::MIN), Just(0)]),
        of(ColumnType::Float, any::<f32>().prop_map(|it| json!(it))),
        of(ColumnType::Double, any::<f64>().prop_map(|it| json!(it))),
        of(ColumnType::Decimal { precision: 38, scale: 9 }, r"-?(0|[1-9][0-9]{0,28})\.[0-9]{9}"),
        of(ColumnType::String, r#"([,;"\\\r\n \u{feff}\x00]|\PC){0,8}"#.prop_map(|it| json!(it))),
        of(ColumnType::Date, r#""[0-9]{3}[1-9]-0[1-9]-2[0-8]""#),
        of(ColumnType::Time, r#""[01][0-9]:[0-5][0-9]:[0-5][0-9]\.[0-9]{6}""#),
        time(3, "[0-9]{3}[1-9]"),
        time(6, "19[0-9]{2}"),
        time(9, "(17|20)[0-9]{2}"),
    ]
}

/// The last field of the first value is NULL, if it can be in every format.
fn row_of(fields: Vec<Typed>) -> Typed {
    let columns = fields.iter().enumerate().map(|(at, (kind, _))| Column::new(format!("f{at}"), kind.clone()));
    let row = |number: usize| {
        let member = |(at, (kind, values)): (usize, &Typed)| {
            let is_null =
                number == 0 && at + 1 == fields.len() && !matches!(kind, ColumnType::Array(_) | ColumnType::Map(..));
            format!(r#""f{at}":{}"#, if is_null { "null" } else { &values[number] })
        };
        format!("{{{}}}", fields.iter().enumerate().map(member).collect::<Vec<_>>().join(","))
    };
    (ColumnType::Row(columns.collect()), (0..3).map(row).collect())
}

fn rows() -> impl Strategy<Value = (Vec<Column>, Vec<String>)> {
    rows_of(scalars().boxed())
}

fn rows_of(scalars: BoxedStrategy<Typed>) -> impl Strategy<Value = (Vec<Column>, Vec<String>)> {
    let field = scalars.clone().prop_recursive(3, 12, 3, move |inner| {
        let item = prop_oneof![scalars.clone(), prop::collection::vec(inner, 1..4).prop_map(row_of)].boxed();
        let array = |(kind, values): Typed| {
            (ColumnType::Array(kind.into()), [1, 3, 0].map(|count| format!("[{}]", values[..count].join(","))).into())
        };
        let map = |(kind, values): Typed| {
            let entries = [
                format!(r#"{{"":{},"é":{}}}"#, values[0], values[1]),
                "{}".to_owned(),
                format!(r#"{{"k":{}}}"#, values[2]),
            ];
            (ColumnType::Map(ColumnType::String.into(), kind.into()), entries.into())
        };
        prop_oneof![item.clone(), item.clone().prop_map(array), item.prop_map(map)]
    });
    prop::collection::vec(field, 1..5).prop_map(|fields| match row_of(fields) {
        (ColumnType::Row(columns), rows) => (columns.to_vec(), rows),
        _ => unreachable!(),
    })
}

fn each_format(columns: &[Column]) -> Vec<(Format, Registry)> {
    let framed = [SchemaKind::Avro, SchemaKind::Protobuf, SchemaKind::Json].map(|kind| {
        let mut registry = Registry::default();
        (Format::Framed(add(&mut registry, kind, &generate_schema(kind, "t", columns).unwrap())), registry)
    });
    let csv = Format::Csv { delimiter: b';', fields: columns.iter().map(|column| column.name.clone()).collect() };
    framed.into_iter().chain([(csv, Registry::default())]).collect()
}

fn damage(bytes: &mut Vec<u8>, edits: &[(Index, u8, bool)]) {
    for (at, byte, inserts) in edits {
        match bytes.len() {
            1.. if !inserts => *at.get_mut(bytes) = *byte,
            length => bytes.insert(at.index(length + 1), *byte),
        }
    }
}

const EVENT: &str = r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"a","name":"io.debezium.time.Date"},
    {"field":"b","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]}]},
    "payload":{"op":"u","before":{"a":1},"after":{"a":1,"b":"MDk="}}}"#;

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_format_gives_back_its_rows((columns, rows) in rows()) {
        for (format, registry) in each_format(&columns) {
            for row in &rows {
                let row = read(&Format::Json, &columns, row.as_bytes(), &registry).unwrap();
                let record = write(&format, &row, &registry).unwrap();
                prop_assert_eq!(read(&format, &columns, &record, &registry), Ok(row.clone()), "{}", format.name());
                if format.framing().is_some() {
                    let printed = Schemas::default().to_json(&registry, &record).unwrap();
                    prop_assert_eq!(read(&Format::Json, &columns, &printed, &registry), Ok(row), "{}", format.name());
                }
            }
        }
    }

    #[test]
    fn a_damaged_record_is_read_as_it_is_printed_or_is_refused(
        (columns, rows) in rows(),
        damages in prop::collection::vec(prop::collection::vec(any::<(Index, u8, bool)>(), 1..4), 30),
    ) {
        for (format, registry) in each_format(&columns) {
            let (whole, mut schemas) = (write(&format, &rows[1], &registry).unwrap(), Schemas::default());
            let mut records = vec![whole; damages.len()];
            records.iter_mut().zip(&damages).for_each(|(record, edits)| damage(record, edits));
            let mut decoder = ValueDecoder::new(&format, columns.clone(), Conventions::default(), None);
            let decoded = decoder.decode(records.iter().map(|record| Some(&record[..])), &registry);
            for (at, record) in records.iter().enumerate().filter(|(at, _)| decoded.refused.iter().all(|(row, _)| row != at)) {
                let Ok(printed) = schemas.to_json(&registry, record) else { continue };
                let by_json = ValueDecoder::new(&Format::Json, columns.clone(), Conventions::default(), None)
                    .decode([Some(&printed[..])].into_iter(), &registry);
                let show = |rows| format!("{rows:?}");
                prop_assert_eq!(show(by_json.rows), show(decoded.rows.slice(at, 1)), "{}", format.name());
            }
        }
    }

    #[test]
    fn a_damaged_change_event_gives_its_row_or_a_reason(
        damages in prop::collection::vec(prop::collection::vec((any::<Index>(), select(&b"{}[]\",:-9e=u\\"[..]), any::<bool>()), 0..3), 30),
    ) {
        let columns = [Column::new("a", ColumnType::Date), Column::new("b", ColumnType::Decimal { precision: 9, scale: 2 })];
        let format = Format::Debezium { avro: None, decimals: None, primary_key: vec!["a".to_owned()], source: None, reads_before: false };
        for edits in damages {
            let mut record = EVENT.as_bytes().to_vec();
            damage(&mut record, &edits);
            let outcome = read(&format, &columns, &record, &Registry::default());
            let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&record).is_ok();
            prop_assert!(is_json || outcome.is_err());
            if edits.is_empty() {
                prop_assert_eq!(outcome.as_deref(), Ok(r#"{"a":"1970-01-02","b":123.45}"#));
            }
        }
    }
}

#[test]
fn in_csv_only_an_unquoted_empty_field_is_null() {
    let kinds = [ColumnType::Int, ColumnType::String, ColumnType::String, ColumnType::String];
    let columns: Vec<_> =
        ["w", "x", "y", "z"].into_iter().zip(kinds).map(|(name, kind)| Column::new(name, kind)).collect();
    let format = Format::Csv { delimiter: b',', fields: columns.iter().map(|column| column.name.clone()).collect() };
    let (row, registry) = (r#"{"w":1,"x":"","y":null,"z":"a,b"}"#, Registry::default());
    assert_eq!(read(&format, &columns, br#"1,"",,"a,b""#, &registry).as_deref(), Ok(row));
    assert_eq!(write(&format, row, &registry).unwrap(), br#"1,"",,"a,b""#);
    for (record, reason) in [
        ("1,2,3", "it has 3 fields, for 4 columns"),
        ("1,\"2,3,4", "not closed"),
        ("1,\"2\"x,3,4", "after its closing"),
    ] {
        assert!(read(&format, &columns, record.as_bytes(), &registry).unwrap_err().contains(reason), "{record}");
    }
}

#[test]
fn a_small_record_cannot_fill_a_wide_row_many_times_over() {
    let wide = ColumnType::Row((0..1000).map(|at| Column::new(format!("f{at}"), ColumnType::Int)).collect());
    let record = format!(r#"{{"v":[{}{{}}]}}"#, "{},".repeat(100_000));
    let refused = read(
        &Format::Json,
        &[Column::new("v", ColumnType::Array(wide.into()))],
        record.as_bytes(),
        &Registry::default(),
    );
    assert_eq!(refused.unwrap_err(), "`v` makes far more values than its record has bytes");
}

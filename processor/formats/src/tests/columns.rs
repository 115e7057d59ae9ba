//! A row that is encoded from its columns gives the same record, or the same refusal, as its JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Decimal128Array, LargeStringArray, StringArray, TimestampMillisecondArray};

use super::*;

fn arrays_of(columns: &[Column], rows: &[String]) -> Vec<ArrayRef> {
    let mut decoder = crate::json::Decoder::new(columns.to_vec(), Conventions::default());
    let decoded = decoder.decode(rows.iter().map(|row| Some(row.as_bytes())));
    assert_eq!(decoded.refused, []);
    decoded.rows.columns().to_vec()
}

/// Checks the key and the value of each row.
fn check(layout: &Layout, conventions: Conventions, registry: &Registry, columns: &[Column], arrays: &[ArrayRef]) {
    let encoder = Encoder::new(layout, &layout.key_fields, conventions, registry).unwrap();
    let direct = encoder.rows(columns, arrays).unwrap();
    let json = RowWriter::new(columns.iter().map(|column| column.name.as_str()).zip(arrays)).unwrap();
    for row in 0..arrays[0].len() {
        let (mut text, mut out) = (Vec::new(), b">".to_vec());
        let is_json = json.write(row, &mut text);
        let (expected, shown) = (is_json.clone().and_then(|()| encoder.value(&text)), String::from_utf8_lossy(&text));
        assert_eq!(direct.write(row, &mut out).map(|()| out.split_off(1)), expected, "{shown} as {layout:?}");
        assert_eq!(out, b">");
        if is_json.is_ok() {
            assert_eq!(direct.key(None, row), encoder.key(None, Some(&text)), "{shown} as {layout:?}");
        }
    }
}

/// The formats that can hold these columns.
fn formats_for(columns: &[Column]) -> Vec<(Format, Registry)> {
    let framed = [SchemaKind::Avro, SchemaKind::Protobuf, SchemaKind::Json].into_iter().filter_map(|kind| {
        let (mut registry, schema) = (Registry::default(), generate_schema(kind, "t", columns).ok()?);
        Some((Format::Framed(add(&mut registry, kind, &schema)), registry))
    });
    let csv = Format::Csv { delimiter: b',', fields: columns.iter().map(|column| column.name.clone()).collect() };
    framed.chain([csv, Format::Json].map(|format| (format, Registry::default()))).collect()
}

/// Values of the types that `scalars` lacks, and values that a format treats specially.
fn odd_values() -> Vec<Typed> {
    let (text, int) = (Arc::new(ColumnType::String), Arc::new(ColumnType::Int));
    let row = |name: &str| ColumnType::Row([Column::new(name, ColumnType::Int)].into());
    let all = [
        (ColumnType::Boolean, ["true", "false", "null"]),
        (ColumnType::SmallInt, ["0", "1", "-32768"]),
        (ColumnType::BigInt, ["1700000000000", "-1", "9007199254740993"]),
        (ColumnType::Float, ["0.1", "-0.0", r#""NaN""#]),
        (ColumnType::Double, ["0.1", "1e300", r#""-Infinity""#]),
        (ColumnType::Decimal { precision: 6, scale: 2 }, ["-0.05", "1234.50", "7"]),
        (ColumnType::Decimal { precision: 20, scale: 0 }, ["0", "18446744073709551615", "-7"]),
        (ColumnType::String, [r#""{\"string\":\"x\"}""#, r#"" 12 ""#, r#""A""#]),
        (ColumnType::String, [r#""[1]""#, r#""2024-03-10""#, r#""""#]),
        (ColumnType::Bytes, [r#""""#, r#""/wA=""#, r#""1234""#]),
        (ColumnType::Uuid, [r#""123e4567-e89b-12d3-a456-426614174000""#, "null", "null"]),
        (ColumnType::Interval, [r#""P1DT2H""#, r#""PT0S""#, "null"]),
        (ColumnType::Json, [r#"{"a":[1.5]}"#, "1.5", r#""\u007b}""#]),
        (ColumnType::Date, [r#""0000-01-01""#, r#""9999-12-31""#, r#""1969-12-31""#]),
        (ColumnType::Time, [r#""24:00:00""#, r#""00:00""#, r#""01:02:03.000000004""#]),
        (ColumnType::Timestamp { digits: 3 }, [r#""0000-01-01""#, r#""1969-12-31 23:59:59.999""#, "1700000000"]),
        (ColumnType::Array(int.clone()), ["[]", "[1,null]", "[1,2]"]),
        (ColumnType::Map(text, int.clone()), [r#"{"map":1}"#, r#"{"a":1,"b":2}"#, r#"{"int":1}"#]),
        (ColumnType::Map(int.clone(), int), ["{}", r#"{"1":1,"-2":2}"#, r#"{"3":null}"#]),
        (row("a"), [r#"{"a":1}"#, "{}", "null"]),
        (row("null"), [r#"{"null":1}"#, "{}", "null"]),
    ];
    all.into_iter().map(|(kind, values)| (kind, values.map(str::to_owned).into())).collect()
}

#[test]
fn any_column_is_converted_to_any_type_of_field_as_its_json_is() {
    let avro = [
        r#"["null","long","string","double"]"#,
        r#"["string","null"]"#,
        r#"["int"]"#,
        r#"{"type":"long","logicalType":"local-timestamp-millis"}"#,
        r#"{"type":"int","logicalType":"time-millis"}"#,
        r#"{"type":"enum","name":"e","symbols":["A","B"]}"#,
        r#"{"type":"fixed","name":"f","size":2}"#,
        r#"{"type":"fixed","name":"f","size":4,"logicalType":"decimal","precision":4,"scale":2}"#,
        r#"{"type":"record","name":"r","fields":[{"name":"b","type":"int","default":7},{"name":"A","type":"int"}]}"#,
    ];
    let avro = avro.map(|it| format!(r#"{{"type":"record","name":"t","fields":[{{"name":"v","type":{it}}}]}}"#));
    let protobuf = ["uint32", "fixed64", "sint32", "E", "map<bool, int32>", "google.protobuf.Int64Value"].map(|it| {
        let start = r#"syntax = "proto3"; import "google/protobuf/wrappers.proto";"#;
        format!("{start} message T {{ {it} v = 1; }} enum E {{ B = 0; A = 1; }}")
    });
    let written =
        avro.iter().map(|it| (SchemaKind::Avro, it)).chain(protobuf.iter().map(|it| (SchemaKind::Protobuf, it)));
    let written = written.map(|(kind, schema)| {
        let mut registry = Registry::default();
        (Format::Framed(add(&mut registry, kind, schema)), registry)
    });
    let column = |kind: ColumnType| [Column::new("v", kind)];
    let mut arrays: Vec<ArrayRef> = vec![
        Arc::new(Date32Array::from(vec![i32::MAX, -719_529])),
        Arc::new(TimestampMillisecondArray::from(vec![i64::MIN, 253_402_300_800_000])),
        Arc::new(Decimal128Array::from(vec![100, -99]).with_precision_and_scale(2, 2).unwrap()),
        Arc::new(LargeStringArray::from(vec!["[".repeat(128) + &"]".repeat(128)])),
        Arc::new(StringArray::from(vec!["\"", &"a".repeat(127), &"é".repeat(9000)]).slice(1, 2)),
    ];
    for (kind, values) in odd_values() {
        let rows: Vec<_> = values.iter().map(|value| format!(r#"{{"v":{value}}}"#)).collect();
        arrays.extend(arrays_of(&column(kind), &rows));
    }
    let conventions = Conventions { zone: chrono_tz::CET, decimal_separator: Some(b','), ..Conventions::default() };
    for (value, registry) in odd_values().into_iter().flat_map(|(kind, _)| formats_for(&column(kind))).chain(written) {
        let layout = Layout { value, ..Layout::default() };
        for array in &arrays {
            let columns = column(ColumnType::holding(array.data_type()).unwrap());
            check(&layout, conventions, &registry, &columns, std::slice::from_ref(array));
        }
    }
}

#[test]
fn a_value_that_cannot_be_written_refuses_its_row_even_if_it_is_left_out() {
    let columns = [Column::new("day", ColumnType::Date), Column::new("text", ColumnType::String)];
    let arrays: [ArrayRef; 2] =
        [Arc::new(Date32Array::from(vec![i32::MAX, 0])), Arc::new(StringArray::from(vec!["a", "b"]))];
    for (value, registry) in formats_for(&columns[1..]) {
        for key_fields in [Vec::new(), columns[..1].to_vec()] {
            let layout = Layout { value: value.clone(), key_fields, ..Layout::default() };
            check(&layout, Conventions::default(), &registry, &columns, &arrays);
        }
    }
}

#[test]
fn a_row_over_the_size_limit_is_refused() {
    let long: ArrayRef = Arc::new(StringArray::from(vec!["a".repeat(logmill_types::limits::MAX_PART_BYTES)]));
    let columns = [Column::new("v", ColumnType::String)];
    check(&Layout::default(), Conventions::default(), &Registry::default(), &columns, &[long]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..config() })]

    #[test]
    fn any_of_a_table_s_columns_in_any_order_are_encoded_as_their_json_is(
        (table, rows) in rows_of(prop_oneof![2 => scalars(), 1 => select(odd_values())].boxed()),
        picks in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.2)), 1..4),
    ) {
        let arrays = arrays_of(&table, &rows);
        let pick = |(at, is_upper): &(Index, bool)| {
            let Column { name, kind, .. } = at.get(&table).clone();
            (Column::new(if *is_upper { name.to_uppercase() } else { name }, kind), at.get(&arrays).slice(1, 2))
        };
        let (columns, picked): (Vec<_>, Vec<_>) = picks.iter().map(pick).unzip();
        for (value, registry) in formats_for(&table) {
            for key_fields in [Vec::new(), table[..1].to_vec()] {
                let layout = Layout { value: value.clone(), key_fields, ..Layout::default() };
                check(&layout, Conventions::default(), &registry, &table, &arrays);
                check(&layout, Conventions::default(), &registry, &columns, &picked);
            }
        }
    }
}

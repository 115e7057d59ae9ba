//! No input may cause a panic. `tools/scripts/fuzz` runs these targets under libFuzzer, and `LOGMILL_FUZZ` names one.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{ArrayRef, StringArray};
use logmill_expressions::{Operand, Parameter, library};
use logmill_formats::{Column, ColumnType, Conventions, FieldNames, Format, SourceTypes, ValueDecoder};
use logmill_schemas::Schema;
use logmill_story::{Setup, Simulated};
use logmill_types::registry::{Registry, SchemaKind};
use tokio::runtime::Runtime;

type Target = fn(&[u8]) -> Option<()>;

const TARGETS: [(&str, Target); 4] =
    [("statements", statement), ("functions", function), ("records", record), ("schemas", schema)];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
        let wanted = std::env::var("LOGMILL_FUZZ").unwrap();
        TARGETS.into_iter().find(|(name, _)| *name == wanted).expect("it names a target").1
    });
    CHOSEN(input);
});

/// A query is run, and planned as a view. Any other statement only meets the front end, so that the node stays as it is.
fn statement(input: &[u8]) -> Option<()> {
    static NODE: LazyLock<(Runtime, Simulated)> = LazyLock::new(|| {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().thread_stack_size(16 << 20).enable_all().build().unwrap();
        let node = runtime.block_on(Simulated::start(Setup { deadline: Duration::from_secs(2), ..Setup::for_users() }));
        for statement in include_str!("tables.sql").split_terminator(";\n") {
            runtime.block_on(node.sql(statement)).unwrap();
        }
        (runtime, node)
    });
    let ((runtime, node), text) = (&*NODE, str::from_utf8(input).ok()?);
    let statements = match text.starts_with("SELECT") || text.starts_with("WITH") {
        true => vec![text.to_owned(), format!("EXPLAIN CREATE MATERIALIZED VIEW v AS {text}")],
        // No table of that name can be created, but only after its columns and options have been checked.
        false if text.starts_with("CREATE TABLE t ") => vec![text.to_owned()],
        false => vec![format!("EXPLAIN {text}")],
    };
    runtime
        .block_on(runtime.spawn(async move {
            for statement in statements {
                let _ = node.sql(&statement).await;
            }
        }))
        .ok()
}

/// The first line is a function's name, with a space after it for each overload to pass over. The others are arguments.
fn function(input: &[u8]) -> Option<()> {
    let mut lines = str::from_utf8(input).ok()?.split('\n');
    let first = lines.next()?;
    let function = library().named(first.trim_end()).get(first.len() - first.trim_end().len())?;
    let texts: Vec<_> = lines.collect();
    let (has_no_parameters, is_too_short) = (function.id.ends_with("()"), texts.is_empty());
    (!has_no_parameters && !is_too_short).then_some(())?;
    let kind = |at| match function.parameter(at) {
        Parameter::Of(ColumnType::Decimal { .. }) => ColumnType::Decimal { precision: 38, scale: 10 },
        Parameter::Of(kind) => kind.clone(),
        Parameter::Elements => ColumnType::Array(ColumnType::String.into()),
        _ => ColumnType::String,
    };
    let kinds: Vec<_> = (0..texts.len()).map(kind).collect();
    let function = library().resolve(function.name, &kinds.iter().map(Some).collect::<Vec<_>>())?;
    const TEXT_ROOM: usize = 64 << 20;
    let cast = |(text, kind): (&&str, _)| {
        library().named("cast of")[0]
            .evaluate(&[Arc::new(StringArray::from(vec![*text])) as ArrayRef], 1, kind, TEXT_ROOM)
            .ok()
    };
    let arrays = texts.iter().zip(&kinds).map(cast).collect::<Option<Vec<_>>>()?;
    let operands: Vec<_> = kinds.iter().map(|kind| Operand { kind, constant: None }).collect();
    let returns = function.return_type(&operands).unwrap_or(Ok(ColumnType::String)).ok()?;
    function.evaluate(&arrays, 1, &returns, TEXT_ROOM).ok().map(drop)
}

/// It is read as JSON, as CSV and as a change event, into a column of each type.
fn record(input: &[u8]) -> Option<()> {
    use ColumnType::*;
    let simple = [Boolean, Int, BigInt, Float, Double, String, Bytes, Json, Uuid, Date, Time, Interval];
    let row = Row(vec![Column::new("a", Date)].into());
    let others = [Timestamp { digits: 9 }, Decimal { precision: 38, scale: 4 }, Array(row.clone().into()), row];
    for kind in simple.into_iter().chain(others).chain([Map(String.into(), Time.into())]) {
        let (columns, primary_key) = (vec![Column::new("a", kind)], Vec::new());
        let source = Some(SourceTypes { scales: vec![("a".to_owned(), 2)], units: Vec::new() });
        let events = Format::Debezium { avro: None, decimals: None, primary_key, source, reads_before: false };
        for format in [Format::Json, Format::Csv { delimiter: b',', fields: vec!["a".to_owned()] }, events] {
            let names = FieldNames::of(&columns);
            let decoder = ValueDecoder::new(&format, columns.clone(), Conventions::default(), Some(&names));
            decoder.with_event_notes().decode(std::iter::once(Some(input)), &Registry::default());
        }
    }
    Some(())
}

/// A schema of any kind. After a zero byte comes a record to read with it.
fn schema(input: &[u8]) -> Option<()> {
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let (text, body) = (str::from_utf8(parts.next()?).ok()?, parts.next().unwrap_or_default());
    for kind in [SchemaKind::Avro, SchemaKind::Protobuf, SchemaKind::Json] {
        if let Ok((schema, _)) = Schema::compile(kind, text, Vec::new(), &Registry::default()) {
            let _ = (schema.shape(None), schema.cannot_read(&schema), schema.to_json(body, &mut Vec::new()));
        }
    }
    Some(())
}

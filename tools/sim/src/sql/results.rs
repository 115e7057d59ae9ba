//! Compares the view, the records that it set aside, and the sink's files with what they should be.

use std::collections::{BTreeMap, BTreeSet};

use logmill_catalog::Catalog;
use logmill_types::storage::MemoryStorage;
use serde_json::Value;

use super::expected::{Row, Stored, expected, time};
use super::schema::{EVENTS, Query, SINK_FOLDER, STOCK, Schema, VIEW};
use crate::history::{Logs, Verdict, check_output, ensure, text};

fn parse(line: &str) -> Verdict<Value> {
    serde_json::from_str(line).map_err(|cause| format!("the job's output has `{line}`: {cause}"))
}

fn row(object: &Value) -> Row {
    let number = |name| object[name].as_i64().unwrap_or(-1);
    let key = object["key"].as_str().unwrap_or_default().to_owned();
    Row { key, window_start: time(&object["window_start"]), count: number("n"), total: number("total") }
}

/// Returns the latest row of each key in each partition, so a key that is in two partitions appears twice.
fn view_rows(catalog: &Catalog, logs: &Logs) -> Verdict<Vec<Row>> {
    let records = logs.committed(catalog.topics[VIEW].id);
    let latest: BTreeMap<_, _> = records.map(|(id, _, record)| ((id, &record.key), &record.value)).collect();
    latest.into_values().filter(|value| !value.is_empty()).map(|value| Ok(row(&parse(value)?))).collect()
}

/// Reconstructs the rows from the sink's files, as a reader of those files would.
fn sink_rows(storage: &MemoryStorage) -> Verdict<Vec<Row>> {
    let (mut appended, mut changes) = (Vec::new(), BTreeMap::new());
    for (_, content) in storage.files().iter().filter(|(name, _)| name.starts_with(SINK_FOLDER)) {
        for line in text(Some(content)).lines() {
            let object = parse(line)?;
            match object["_offset"].as_i64().zip(object["_partition"].as_i64()) {
                Some(place) => ensure(changes.insert(place, object).is_none(), || format!("`{line}` is stored twice"))?,
                None => appended.push(row(&object)),
            }
        }
    }
    let by_key = changes.values().map(|object| {
        let row = row(object);
        ((row.key.clone(), row.window_start), (object["_deleted"] != true).then_some(row))
    });
    appended.extend(by_key.collect::<BTreeMap<_, _>>().into_values().flatten());
    Ok(appended)
}

pub(super) fn check(catalog: &Catalog, logs: &Logs, storage: &MemoryStorage, schema: Schema) -> Verdict {
    let topic = catalog.topics[if schema.query == Query::Stock { STOCK } else { EVENTS }].id;
    let input = logs.committed(topic).map(|(id, offset, record)| Stored {
        partition: id.index,
        stored_at: logs.stored_at(id, offset),
        record,
    });
    let set_aside = |kind| {
        let topic = catalog.topics.get(&format!("{VIEW}.{kind}"));
        topic.into_iter().flat_map(|topic| logs.records(topic.id)).map(|record| record.value.as_str())
    };
    let expected = expected(schema, input.collect(), &set_aside("late").collect::<BTreeSet<_>>());
    let of = |what: &'static str| move |why| format!("in {what}, {why}");
    check_output(set_aside("late"), expected.late.into_iter()).map_err(of("the late records"))?;
    check_output(set_aside("rejected"), expected.rejected.into_iter()).map_err(of("the rejected records"))?;
    check_output(view_rows(catalog, logs)?.iter(), expected.rows.iter()).map_err(of("the view"))?;
    check_output(sink_rows(storage)?.iter(), expected.rows.iter()).map_err(of("the sink's files"))
}

//! Works out a view's rows from its stored input, by the rules under "Time" in docs/sql.md and with none of the engine.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;
use logmill_types::time::Millis;
use serde_json::Value;

use super::schema::{PARTITIONS, Query, Schema};
use crate::history::Record;

/// The table's delay, the size of a window and the gap of a session.
const SECOND: Millis = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    pub key: String,
    pub window_start: Option<Millis>,
    pub count: i64,
    pub total: i64,
}

pub(super) struct Stored<'a> {
    pub partition: u32,
    pub stored_at: Millis,
    pub record: &'a Record,
}

#[derive(Default)]
pub(super) struct Expected<'a> {
    pub rows: Vec<Row>,
    pub late: Vec<&'a str>,
    pub rejected: Vec<&'a str>,
}

struct Event {
    key: String,
    amount: i64,
    at: Millis,
}

pub(super) fn time(value: &Value) -> Option<Millis> {
    Some(DateTime::parse_from_rfc3339(value.as_str()?).ok()?.timestamp_millis())
}

fn decode(schema: Schema, text: &str) -> Option<Event> {
    let row: Value = serde_json::from_str(text).ok()?;
    let amount = row["amount"].as_i64()?;
    let amount = if amount >= Schema::LARGE_AMOUNT { amount * schema.weight } else { amount };
    Some(Event { key: row["key"].as_str()?.to_owned(), amount, at: time(&row["at"])? })
}

fn aggregate(events: impl Iterator<Item = (Option<Millis>, Event)>) -> Vec<Row> {
    let mut groups = BTreeMap::<_, (i64, i64)>::new();
    for (window_start, event) in events {
        let (count, total) = groups.entry((event.key, window_start)).or_default();
        (*count, *total) = (*count + 1, *total + event.amount);
    }
    groups.into_iter().map(|((key, window_start), (count, total))| Row { key, window_start, count, total }).collect()
}

fn window_start(at: Millis) -> Millis {
    at - at.rem_euclid(SECOND)
}

/// Each event of a session that has ended before `limit`, with that session's start.
fn closed_sessions(mut events: Vec<Event>, limit: Millis) -> Vec<(Option<Millis>, Event)> {
    events.sort_by(|a, b| (&a.key, a.at).cmp(&(&b.key, b.at)));
    let mut starts = Vec::new();
    for session in events.chunk_by(|a, b| a.key == b.key && b.at - a.at <= SECOND) {
        let is_closed = session[session.len() - 1].at + SECOND < limit;
        starts.extend(session.iter().map(|_| is_closed.then_some(session[0].at)));
    }
    starts.into_iter().zip(events).filter(|(start, _)| start.is_some()).collect()
}

/// Computes the result from `input`, ordered by partition. `set_aside` shows which records an idle timeout made late.
pub(super) fn expected<'a>(schema: Schema, mut input: Vec<Stored<'a>>, set_aside: &BTreeSet<&str>) -> Expected<'a> {
    let (mut expected, grace) = (Expected::default(), schema.grace_seconds * SECOND);
    let is_bad =
        |stored: &mut Stored| !stored.record.value.is_empty() && decode(schema, &stored.record.value).is_none();
    expected.rejected = input.extract_if(.., is_bad).map(|stored| stored.record.value.as_str()).collect();
    if schema.query == Query::Stock {
        input.sort_by_key(|stored| stored.stored_at);
        let latest: BTreeMap<_, _> = input.iter().map(|stored| (&stored.record.key, &stored.record.value)).collect();
        expected.rows = aggregate(latest.into_values().filter_map(|value| Some((None, decode(schema, value)?))));
        return expected;
    }
    let events = || input.iter().filter_map(|stored| Some((stored, decode(schema, &stored.record.value)?)));
    let reached = |stored: &Stored, event: &Event| event.at.min(stored.stored_at) - SECOND;
    let greatest = events().map(|(stored, event)| reached(stored, &event)).max().unwrap_or(Millis::MIN);
    let is_late = |event: &Event, watermark| match schema.query {
        Query::Tumble => window_start(event.at) + SECOND + grace <= watermark,
        Query::Sessions => event.at + grace < watermark,
        Query::Aged | Query::Stock => false,
    };
    let (mut watermarks, mut timely) = ([Millis::MIN; PARTITIONS as usize], Vec::new());
    for (stored, event) in events() {
        let (watermark, value) = (&mut watermarks[stored.partition as usize], stored.record.value.as_str());
        let was_raised = schema.has_idle_timeout && set_aside.contains(value) && is_late(&event, greatest);
        let before = std::mem::replace(watermark, reached(stored, &event).max(*watermark));
        if was_raised || is_late(&event, before) { expected.late.push(value) } else { timely.push(event) }
    }
    let watermark = if schema.has_idle_timeout { greatest } else { watermarks.into_iter().min().unwrap_or(greatest) };
    let timely = match schema.query {
        Query::Tumble => {
            let closed = timely.into_iter().filter(|event| window_start(event.at) + SECOND <= watermark);
            closed.map(|event| (Some(window_start(event.at)), event)).collect()
        }
        Query::Sessions => closed_sessions(timely, watermark.saturating_sub(grace)),
        Query::Aged | Query::Stock => timely.into_iter().map(|event| (None, event)).collect(),
    };
    expected.rows = aggregate(timely.into_iter());
    expected
}

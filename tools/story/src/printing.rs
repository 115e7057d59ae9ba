//! Formats the lines that commands print. Users' stories depend on these formats, so they must never change.

use logmill_catalog::operation::describe_offsets;
use logmill_types::admin::{JobEvent, JobInfo, VerifyReply};
use logmill_types::time::format_time;
use logmill_types::units::counted;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Consumed;

pub(crate) fn counts(job: &JobInfo) -> String {
    let n = job.records.unwrap_or_default();
    let all = [
        ("read", n.read),
        ("processed", n.processed),
        ("late", n.late),
        ("rejected", n.rejected),
        ("written", n.written),
        ("errors", n.errors),
    ];
    let shown = all.iter().filter(|(_, count)| *count > 0);
    shown.map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(" ")
}

pub(crate) fn status(job: JobInfo) -> String {
    let state = if job.state_bytes == 0 { "no state" } else { "has state" };
    let watermark = job.watermark.map(format_time);
    let parts = [Some(job.status), job.waiting_on, job.held_back_by, watermark, Some(state.to_owned()), job.error];
    format!("{}. {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "), job.explanation)
}

pub(crate) fn record(record: &Consumed) -> String {
    let key = record.key.as_ref().map(|key| format!("{key} => ")).unwrap_or_default();
    let headers: String = record.headers.iter().map(|header| format!(" [{header}]")).collect();
    format!("{key}{}{headers}", record.value.as_deref().unwrap_or("null"))
}

/// An object's values as they are spelt, so that no number loses a digit.
struct Values;

impl<'de> Visitor<'de> for Values {
    type Value = Vec<&'de str>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry::<IgnoredAny, &RawValue>().transpose());
        entries.map(|entry| entry.map(|(_, value)| value.get())).collect()
    }
}

/// A row without its names and quotes. Times of 1 January 2024 are shortened to the time of day.
pub(crate) fn values(row: &str) -> String {
    let values = serde_json::Deserializer::from_str(row).deserialize_map(Values).unwrap_or_else(|_| vec![row]);
    let unquoted = |value: &str| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned());
    let short = |value: String| value.strip_prefix("2024-01-01T").map_or(value.clone(), |time| time.replace('Z', ""));
    values.into_iter().map(unquoted).map(short).collect::<Vec<_>>().join(" ")
}

pub(crate) fn event(event: JobEvent) -> String {
    let offsets: Vec<_> = event.offsets.into_iter().map(|each| (each.topic, each.offsets)).collect();
    format!("{} at {}", event.action, describe_offsets(&offsets))
}

pub(crate) fn verification(replies: Vec<VerifyReply>) -> Vec<String> {
    let mut lines = Vec::new();
    for VerifyReply { differences, verdict } in replies {
        let kind = |missing| if missing { "missing" } else { "unexpected" };
        lines.extend(differences.iter().map(|it| format!("{} {}", kind(it.missing), values(&it.row))));
        if let Some(verdict) = verdict {
            lines.push(format!("{} right", counted(verdict.matched, "row")));
            lines.extend(verdict.notes);
        }
    }
    lines
}

//! The settings that a topic can have, under Kafka's names.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use logmill_proto::limits::MAX_BATCH_BYTES;
use logmill_proto::units::excerpt;
use logmill_proto::{Error, Result};

const POLICY: &str = "cleanup.policy";

const NUMBERS: [(&str, RangeInclusive<i64>); 4] = [
    ("max.message.bytes", 128..=MAX_BATCH_BYTES as i64),
    ("retention.bytes", -1..=i64::MAX),
    ("retention.ms", -1..=i64::MAX),
    ("segment.bytes", 1024..=1 << 31),
];

pub(super) fn compacted() -> BTreeMap<String, String> {
    BTreeMap::from([(POLICY.to_owned(), "compact".to_owned())])
}

pub(super) fn check(config: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in config {
        let wrong =
            |allowed: String| Error::invalid(format!("`{name}` cannot be `{}`", excerpt(value))).with_help(allowed);
        match NUMBERS.iter().find(|(known, _)| known == name) {
            Some((_, range)) if value.parse().is_ok_and(|number| range.contains(&number)) => {}
            Some((_, range)) => {
                return Err(wrong(format!("give a whole number from {} to {}", range.start(), range.end())));
            }
            None if name != POLICY => {
                let known: Vec<_> = std::iter::once(POLICY).chain(NUMBERS.map(|(name, _)| name)).collect();
                return Err(Error::invalid(format!("`{}` is not a topic setting", excerpt(name)))
                    .with_help(format!("the settings are {}", known.join(", "))));
            }
            None if value.split(',').all(|policy| ["compact", "delete"].contains(&policy.trim())) => {}
            None => return Err(wrong("give `delete`, `compact` or `compact,delete`".to_owned())),
        }
    }
    Ok(())
}

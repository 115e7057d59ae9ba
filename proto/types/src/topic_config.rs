//! The settings that a topic can have, under Kafka's names.

use std::collections::BTreeMap;

use crate::time::Millis;
use crate::units::excerpt;
use crate::{Error, Result};

pub type Config = BTreeMap<String, String>;

pub enum Values {
    Number(i64, i64),
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Text,
}

pub struct Setting {
    pub name: &'static str,
    default: &'static str,
    pub values: Values,
    /// If this is false, the setting is only stored, so that applications that set it on Kafka need no change.
    pub has_effect: bool,
}

const fn setting(name: &'static str, default: &'static str, values: Values) -> Setting {
    Setting { name, default, values, has_effect: true }
}

const fn inert(name: &'static str, default: &'static str, values: Values) -> Setting {
    Setting { name, default, values, has_effect: false }
}

const fn from(least: i64) -> Values {
    Values::Number(least, i64::MAX)
}

const MAX_TEXT_BYTES: usize = 16 << 10;
const NEVER: &str = "9223372036854775807";
const BOOLEAN: Values = Values::OneOf(&["true", "false"]);

pub const POLICY: Setting = setting("cleanup.policy", "delete", Values::AnyOf(&["compact", "delete"]));
pub const TOMBSTONE_TIME: Setting = setting("delete.retention.ms", "86400000", from(0));
pub const MAX_COMPACTION_LAG: Setting = setting("max.compaction.lag.ms", NEVER, from(1));
/// Applications often set this above `MAX_BATCH_BYTES` without needing it. Such a value is accepted, and capped.
pub const BATCH_BYTES: Setting = setting("max.message.bytes", "8388608", Values::Number(128, i32::MAX as i64));
pub const TIMESTAMP_TYPE: Setting =
    setting("message.timestamp.type", "CreateTime", Values::OneOf(&["CreateTime", "LogAppendTime"]));
/// This and the next two settings limit how far a timestamp may be from the clock: ahead, behind, and either way.
pub const TIMESTAMP_AHEAD: Setting = setting("message.timestamp.after.max.ms", NEVER, from(0));
pub const TIMESTAMP_BEHIND: Setting = setting("message.timestamp.before.max.ms", NEVER, from(0));
pub const TIMESTAMP_DISTANCE: Setting = setting("message.timestamp.difference.max.ms", NEVER, from(0));
pub const DIRTY_RATIO: Setting = setting("min.cleanable.dirty.ratio", "0.5", Values::Ratio);
pub const MIN_COMPACTION_LAG: Setting = setting("min.compaction.lag.ms", "0", from(0));
pub const RETENTION_BYTES: Setting = setting("retention.bytes", "-1", from(-1));
pub const RETENTION_TIME: Setting = setting("retention.ms", "-1", from(-1));
/// The default keeps a large partition to few files, and is small enough to be the unit of deletion and transfer.
pub const SEGMENT_BYTES: Setting = setting("segment.bytes", "134217728", Values::Number(1024, 1 << 31));
pub const SEGMENT_TIME: Setting = setting("segment.ms", "604800000", from(1));
pub const KEY_VALIDATION: Setting = setting("key.schema.validation", "false", BOOLEAN);
pub const VALUE_VALIDATION: Setting = setting("value.schema.validation", "false", BOOLEAN);

/// The default `segment.bytes` of a compacted topic. It is small because the active segment is never compacted.
const COMPACTED_SEGMENT_BYTES: &str = "16777216";

pub const SETTINGS: &[Setting] = &[
    POLICY,
    TOMBSTONE_TIME,
    MAX_COMPACTION_LAG,
    BATCH_BYTES,
    TIMESTAMP_TYPE,
    TIMESTAMP_AHEAD,
    TIMESTAMP_BEHIND,
    TIMESTAMP_DISTANCE,
    DIRTY_RATIO,
    MIN_COMPACTION_LAG,
    RETENTION_BYTES,
    RETENTION_TIME,
    SEGMENT_BYTES,
    SEGMENT_TIME,
    KEY_VALIDATION,
    VALUE_VALIDATION,
    inert("compression.gzip.level", "-1", Values::Number(-1, 9)),
    inert("compression.lz4.level", "9", Values::Number(1, 17)),
    inert("compression.zstd.level", "3", Values::Number(-131_072, 22)),
    inert(
        "compression.type",
        "producer",
        Values::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
    ),
    inert("file.delete.delay.ms", "0", from(0)),
    inert("flush.messages", "1", from(1)),
    inert("flush.ms", "0", from(0)),
    inert("follower.replication.throttled.replicas", "", Values::Text),
    inert("index.interval.bytes", "0", from(0)),
    inert("leader.replication.throttled.replicas", "", Values::Text),
    inert("local.retention.bytes", "-2", from(-2)),
    inert("local.retention.ms", "-2", from(-2)),
    inert("message.downconversion.enable", "true", BOOLEAN),
    inert("message.format.version", "3.0-IV1", Values::Text),
    inert("min.insync.replicas", "1", from(1)),
    inert("preallocate", "false", BOOLEAN),
    inert("remote.log.copy.disable", "false", BOOLEAN),
    inert("remote.log.delete.on.disable", "false", BOOLEAN),
    inert("remote.storage.enable", "false", BOOLEAN),
    inert("segment.index.bytes", "10485760", from(4)),
    inert("segment.jitter.ms", "0", from(0)),
    inert("unclean.leader.election.enable", "false", BOOLEAN),
];

impl Setting {
    /// Returns the topic's value for this setting, or else the default.
    pub fn of<'a>(&self, config: &'a Config) -> &'a str {
        match config.get(self.name) {
            Some(value) => value,
            None if self.name == SEGMENT_BYTES.name && POLICY.lists(config, "compact") => COMPACTED_SEGMENT_BYTES,
            None => self.default,
        }
    }

    pub fn lists(&self, config: &Config, item: &str) -> bool {
        self.of(config).split(',').any(|listed| listed.trim() == item)
    }

    pub fn is_on(&self, config: &Config) -> bool {
        self.of(config) == "true"
    }

    /// Returns the setting as a number, or `None` for -1, which means no limit.
    pub fn limit(&self, config: &Config) -> Option<u64> {
        self.of(config).parse().ok()
    }

    /// Returns `now` minus this setting's duration, or `Millis::MIN` if there is no limit.
    pub fn before(&self, config: &Config, now: Millis) -> Millis {
        self.limit(config).map_or(Millis::MIN, |age| now.saturating_sub_unsigned(age))
    }

    fn check(&self, value: &str) -> Result<()> {
        let help = match self.values {
            Values::Number(least, most) if value.parse().is_ok_and(|number| (least..=most).contains(&number)) => None,
            Values::Number(least, most) => Some(format!("give a whole number from {least} to {most}")),
            Values::Ratio if value.parse().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio)) => None,
            Values::Ratio => Some("give a number from 0 to 1".to_owned()),
            Values::OneOf(choices) if choices.contains(&value) => None,
            Values::OneOf(choices) => Some(format!("give one of {}", choices.join(", "))),
            Values::AnyOf(items) if value.len() < 100 && value.split(',').all(|item| items.contains(&item.trim())) => {
                None
            }
            Values::AnyOf(items) => Some(format!("give `{}` or `{}`", items.join("`, `"), items.join(","))),
            Values::Text if value.len() <= MAX_TEXT_BYTES => None,
            Values::Text => Some(format!("give at most {MAX_TEXT_BYTES} bytes")),
        };
        let wrong = |help| Error::invalid(format!("`{}` cannot be `{}`", self.name, excerpt(value))).with_help(help);
        help.map(wrong).map_or(Ok(()), Err)
    }
}

pub fn find(name: &str) -> Result<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
        let known: Vec<_> = SETTINGS.iter().filter(|setting| setting.has_effect).map(|setting| setting.name).collect();
        Error::invalid(format!("`{}` is not a topic setting", excerpt(name)))
            .with_help(format!("the settings are {}", known.join(", ")))
    })
}

pub fn check(config: &Config) -> Result<()> {
    config.iter().try_for_each(|(name, value)| find(name)?.check(value))
}

pub fn compacted() -> Config {
    Config::from([(POLICY.name.to_owned(), "compact".to_owned())])
}

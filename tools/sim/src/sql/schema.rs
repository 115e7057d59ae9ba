//! The table, the view and the sink that a seed chooses.

use crate::random::Random;

pub(super) const EVENTS: &str = "events";
/// The table that has a primary key.
pub(super) const STOCK: &str = "stock";
pub(super) const VIEW: &str = "totals";
pub(super) const SINK_FOLDER: &str = "file:///totals";
pub(super) const PARTITIONS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Query {
    /// Tumbling windows, which the watermark closes.
    Tumble,
    /// Session windows, which give each key event-time timers.
    Sessions,
    /// A query that gives each row a processing-time timer.
    Aged,
    Stock,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schema {
    pub query: Query,
    pub grace_seconds: i64,
    pub has_idle_timeout: bool,
    /// The factor for large amounts, which makes two versions of the view differ in some rows.
    pub weight: i64,
}

impl Schema {
    pub const LARGE_AMOUNT: i64 = 700_000;

    pub fn new(random: &Random) -> Self {
        let query = random.pick([Query::Tumble, Query::Sessions, Query::Aged, Query::Stock]).unwrap_or(Query::Tumble);
        let has_windows = matches!(query, Query::Tumble | Query::Sessions);
        let grace_seconds = i64::from(has_windows && random.one_in(2));
        Self { query, grace_seconds, has_idle_timeout: has_windows && random.one_in(3), weight: 1 }
    }

    pub fn has_changing_rows(self) -> bool {
        matches!(self.query, Query::Aged | Query::Stock) || self.query == Query::Tumble && self.grace_seconds > 0
    }

    pub fn statements(self) -> [String; 3] {
        let (name, constraint) = match self.query {
            Query::Stock => (STOCK, "PRIMARY KEY (item) NOT ENFORCED"),
            _ => (EVENTS, "WATERMARK FOR at AS at - INTERVAL '1' SECOND"),
        };
        let idle = if self.has_idle_timeout { ", idle_timeout = '500ms'" } else { "" };
        [
            format!(
                "CREATE TABLE {name} (item STRING, key STRING, amount BIGINT, at TIMESTAMP, {constraint}) \
                 WITH (partitions = {PARTITIONS}{idle})"
            ),
            format!("CREATE {}", self.view(VIEW, None)),
            format!(
                "CREATE SINK files FROM {VIEW} \
                 WITH (connector = 'filesystem', url = '{SINK_FOLDER}', roll_interval = '300ms')"
            ),
        ]
    }

    /// Returns the view's statement without its leading `CREATE`.
    pub fn view(self, name: &str, option: Option<&str>) -> String {
        let (start, rest) = match self.query {
            Query::Tumble => {
                ("window_start, ", "TUMBLE(events, at, INTERVAL '1' SECOND) GROUP BY key, window_start, window_end")
            }
            Query::Sessions => (
                "window_start, ",
                "SESSION(events PARTITION BY key, at, INTERVAL '1' SECOND) GROUP BY key, window_start, window_end",
            ),
            Query::Aged => ("", "events WHERE at <= now() - INTERVAL '2' SECOND GROUP BY key"),
            Query::Stock => ("", "stock GROUP BY key"),
        };
        let grace = format!("grace = '{}s'", self.grace_seconds);
        let options: Vec<_> = option.into_iter().chain((self.grace_seconds > 0).then_some(&*grace)).collect();
        let options = if options.is_empty() { String::new() } else { format!("WITH ({})", options.join(", ")) };
        let amount =
            format!("CASE WHEN amount >= {} THEN amount * {} ELSE amount END", Self::LARGE_AMOUNT, self.weight);
        format!(
            "MATERIALIZED VIEW {name} {options} AS SELECT key, {start}count(*) AS n, sum({amount}) AS total FROM {rest}"
        )
    }
}

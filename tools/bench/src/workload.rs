//! The events, and what the two jobs must make of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;

use crate::Outcome;

pub const PARTITIONS: u32 = 4;

/// On a whole minute. Each event is one millisecond after the last.
const START: u64 = 1_700_000_040_000;
const MINUTE: u64 = 60_000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub events: u64,
    pub keys: u64,
}

pub struct Event {
    pub user: String,
    pub json: String,
}

/// A result of either job. The running one has no `minute` and no `most`.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub user: String,
    pub minute: u64,
    pub n: u64,
    pub total: u64,
    pub most: u64,
}

/// SplitMix64, so that any event can be made from its number alone.
fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

impl Workload {
    fn user_and_amount(self, id: u64) -> (u64, u64) {
        ((scramble(id) >> 32) % self.keys, scramble(id) % 10_000)
    }

    pub fn events_in(self, ids: Range<u64>) -> impl Iterator<Item = Event> {
        ids.map(move |id| {
            let ((user, amount), at) = (self.user_and_amount(id), START + id);
            let (page, country) = (scramble(!id) % 5000, ["DE", "US", "JP", "BR"][(id % 4) as usize]);
            let json = format!(
                r#"{{"id":{id},"user":"user-{user}","page":"/products/{page}","country":"{country}","amount":{amount},"at":{at}}}"#
            );
            Event { user: format!("user-{user}"), json }
        })
    }

    pub fn all(self) -> impl Iterator<Item = Event> {
        self.events_in(0..self.events)
    }

    /// A line for each event: its key, a tab, and its value.
    pub fn write(self, path: &Path) -> Outcome {
        let mut file = BufWriter::new(File::create(path)?);
        self.all().try_for_each(|event| writeln!(file, "{}\t{}", event.user, event.json))?;
        Ok(file.into_inner()?.sync_all()?)
    }

    /// Fails unless `rows` are exactly what a plain recomputation gives.
    pub fn check(self, system: &str, mut rows: Vec<Row>, windowed: bool) -> Outcome {
        let mut groups = BTreeMap::<_, Row>::new();
        for id in 0..self.events {
            let ((user, amount), minute) =
                (self.user_and_amount(id), if windowed { START + id - id % MINUTE } else { 0 });
            let row = groups.entry((user, minute)).or_insert_with(|| Row {
                user: format!("user-{user}"),
                minute,
                ..Row::default()
            });
            (row.n, row.total) = (row.n + 1, row.total + amount);
            row.most = if windowed { row.most.max(amount) } else { 0 };
        }
        let mut expected: Vec<_> = groups.into_values().collect();
        expected.sort();
        rows.sort();
        if rows == expected {
            return Ok(());
        }
        let first = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        Err(format!("{system} gave {} rows of {}, and the first wrong one is {first:?}", rows.len(), expected.len())
            .into())
    }
}

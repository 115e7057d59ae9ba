//! A task's share of each of its job's metrics.

use bytes::Bytes;
use logmill_runtime::State;
use logmill_types::Result;

use super::keys::{self, METRIC};
use crate::plan::check_name;

const MAX_METRICS: usize = 64;

/// A rescale can bring the metrics of many tasks to one. They are read this many at a time.
const READ_AT_ONCE: usize = 256;

struct Metric {
    name: String,
    /// `None` until an event that counts it has succeeded.
    share: Option<i64>,
    stored: Option<i64>,
}

pub(crate) struct Metrics(Vec<Metric>);

impl Metrics {
    pub(super) fn open(state: &State) -> Result<Self> {
        let (mut metrics, mut from) = (Vec::new(), vec![METRIC]);
        loop {
            let found = state.scan(&from, &[METRIC + 1], READ_AT_ONCE)?;
            metrics.extend(found.iter().map(|(key, value)| {
                let share = Some(keys::metric(value));
                Metric { name: String::from_utf8_lossy(&key[1..]).into(), share, stored: share }
            }));
            let Some((last, _)) = found.get(READ_AT_ONCE - 1) else { return Ok(Self(metrics)) };
            from = [last, &[0][..]].concat();
        }
    }

    /// Returns the metric's number for `add`. An error is the reason why there can be no such metric.
    pub fn number(&mut self, name: &str) -> Result<usize, String> {
        match self.0.iter().position(|metric| metric.name == name) {
            Some(number) => Ok(number),
            None if self.0.len() >= MAX_METRICS => Err(format!("it has more than {MAX_METRICS} metrics")),
            None => {
                check_name(name)?;
                self.0.push(Metric { name: name.to_owned(), share: None, stored: None });
                Ok(self.0.len() - 1)
            }
        }
    }

    pub fn add(&mut self, number: usize, by: i64) {
        let share = self.0[number].share.get_or_insert(0);
        *share = share.saturating_add(by);
    }

    pub(super) fn save(&mut self, state: &mut State) {
        for Metric { name, share, stored } in &mut self.0 {
            if let Some(share) = share.filter(|share| Some(*share) != *stored) {
                let (key, value) = ([&[METRIC], name.as_bytes()].concat(), share.to_le_bytes());
                state.put(key.into(), Bytes::copy_from_slice(&value), stored.replace(share).map(|_| value.len()));
            }
        }
    }
}

//! Finds and formats a processor's state and metrics for `job state` and `job show`.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use logmill_engine::migration::{Entry, StateLayout};
use logmill_processor::interface::show_state;
use logmill_runtime::store::for_each_entry;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::format5;
use super::keys::{self, BROADCAST, MAX_KEY_BYTES, METRIC};

pub(crate) struct ProcessorLayout;

impl StateLayout for ProcessorLayout {
    /// A conversion moves entries from the first range to the second, so none can slip between the two reads.
    fn ranges(&self, key: Option<&[u8]>) -> Vec<Range<Bytes>> {
        let mut group_key = Vec::new();
        match key {
            Some(key) if key.len() > MAX_KEY_BYTES => return Vec::new(),
            Some(key) => keys::put_group_key(&mut group_key, key),
            None => group_key.push(BROADCAST),
        }
        let group = keys::layout().state_key(&group_key);
        let end = [&group[..], &[1]].concat();
        vec![format5::range(key), group.into()..end.into()]
    }

    fn show(&self, stored: &[Entry], now: Millis) -> Result<String> {
        // A running task can move an entry during the read, which may then have it twice.
        let mut entries = BTreeMap::new();
        for (state_key, value) in stored {
            let mut add = |key: &[u8], value: &[u8]| {
                entries.insert(key.to_vec(), value.to_vec());
                Ok(())
            };
            match format5::entry_key(state_key) {
                Some(key) => add(key, value)?,
                None => for_each_entry(value, add)?,
            }
        }
        let mut shown = serde_json::Map::new();
        for (key, value) in entries.iter().filter_map(|(key, stored)| Some((key, keys::live(stored, now)?))) {
            let (state, entry) =
                keys::parse_entry_key(key).ok_or_else(|| Error::internal("its state cannot be read"))?;
            show_state(&mut shown, state, entry, value);
        }
        Ok(serde_json::Value::Object(shown).to_string())
    }

    fn metrics_range(&self) -> Range<Bytes> {
        vec![METRIC].into()..vec![METRIC + 1].into()
    }

    fn metric(&self, (key, share): &Entry) -> (String, i64) {
        (String::from_utf8_lossy(&key[1..]).into(), keys::metric(share))
    }
}

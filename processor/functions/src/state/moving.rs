//! Moves a processor's state to other tasks.
//!
//! A key's pages move as they are. Timers and task state go different ways entry by entry, and the copies of broadcast
//! state are paged differently, so those groups are taken apart.

use bytes::Bytes;
use logmill_engine::migration::{Entry, StateMover};
use logmill_runtime::cell;
use logmill_runtime::store::{Portion, Repager};
use logmill_types::partitioner::key_hash;
use logmill_types::{Result, codec};

use super::format5;
use super::keys::{self, BROADCAST, CLOCK_TIMERS, EVENT_TIMERS, GROUP, GROUP_KEY_AT, KEYED, METRIC, NOTES, Notes};
use super::keys::{TASK, WAITING};

/// Where a waiting event's state key has the hash of the event's key.
const WAITING_HASH_AT: usize = 14;

#[derive(Default)]
pub(crate) struct ProcessorMover(Repager);

fn with_portion(entry: Entry) -> (Entry, Portion) {
    let portion = match entry.0[..] {
        [GROUP, _, _, _, _, TASK | BROADCAST, ..] => Portion::OfGroup(GROUP_KEY_AT + 1),
        [EVENT_TIMERS | CLOCK_TIMERS, _, _, _, _, ..] => Portion::OfGroup(GROUP_KEY_AT),
        _ => Portion::Whole,
    };
    (entry, portion)
}

impl StateMover for ProcessorMover {
    fn split(&mut self, task: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        self.0.split(task, entry.map(with_portion), pieces);
        Ok(())
    }

    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes {
        match key.first() {
            Some(&METRIC) => keys::metric(&one).saturating_add(keys::metric(&other)).to_le_bytes().to_vec().into(),
            Some(&NOTES) => {
                let [one, other] = [one, other].map(|notes| codec::decode::<Notes>(&notes).unwrap_or_default());
                let (is_loaded, expires) = (one.is_loaded && other.is_loaded, one.expires || other.expires);
                codec::encode(&Notes { serial: one.serial.max(other.serial), is_loaded, expires }).into()
            }
            _ => one,
        }
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok(match key {
            [GROUP, _, _, _, _, KEYED, ..] => keys::hash_at(key, 1),
            [GROUP, _, _, _, _, TASK, _, ..] | [METRIC, ..] => Some(key_hash(key)),
            [EVENT_TIMERS | CLOCK_TIMERS, _, _, _, _, _, timer @ ..] => Some(key_hash(cell::split(timer, 1).1)),
            [WAITING, ..] => keys::hash_at(key, WAITING_HASH_AT),
            _ => format5::place(key),
        })
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.0.join(task, piece.map(with_portion), entries)
    }
}

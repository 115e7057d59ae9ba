//! Sorts a keyed table's records by key, for a table whose rows do not fit in memory.

use bytes::Bytes;
use logmill_types::spill::{Sorted, Sorter};
use logmill_types::time::Millis;
use logmill_types::{Result, codec};

use crate::error::decode_own;
use crate::table::{Record, RowVersion};

const CHUNK_BYTES: usize = 256 << 10;
const VERSION_BYTES: usize = 20;

type Parts<'a> = (Option<&'a [u8]>, Option<&'a [u8]>, Millis, RowVersion);

/// Adds a record to the sorter. `key` is its key's text. Records without a key, such as truncations, sort first.
pub(super) fn push(sorter: &mut Sorter, key: Option<&[u8]>, record: &Record<'_>) -> Result<()> {
    let Record { key: own_key, value, timestamp, version } = *record;
    let length = key.map_or(0, |key| key.len() as u32 + 1).to_be_bytes();
    let order = [&version.stored_at.to_be_bytes()[..], &version.partition.to_be_bytes(), &version.offset.to_be_bytes()];
    let parts = (own_key.map(serde_bytes::Bytes::new), value.map(serde_bytes::Bytes::new), timestamp, version);
    sorter.push(&[&length, key.unwrap_or_default(), &order.concat(), &codec::encode(&parts)])
}

/// The part of an entry that is the same for all records of a key.
fn key_part(entry: &[u8]) -> &[u8] {
    let length = entry.first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
    &entry[..size_of::<u32>() + length.saturating_sub(1)]
}

pub(super) fn record(entry: &[u8]) -> Result<Record<'_>> {
    let (key, value, timestamp, version): Parts<'_> = decode_own(&entry[key_part(entry).len() + VERSION_BYTES..])?;
    Ok(Record { key, value, timestamp, version })
}

/// Returns the next entries, and whether the last of them is also the last entry of its key.
pub(super) fn next_chunk(sorted: &mut Sorted) -> Result<(Vec<Bytes>, bool)> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some(entry) = sorted.take()? {
        let ends_key = sorted.peek().is_none_or(|next| key_part(next) != key_part(&entry));
        bytes += entries.push_mut(entry).len();
        if bytes >= if ends_key { CHUNK_BYTES } else { 2 * CHUNK_BYTES } {
            return Ok((entries, ends_key));
        }
    }
    Ok((entries, true))
}

//! Turns a table's change events into insertions and retractions, by keeping the latest row of each key.
//!
//! An update can leave a large value out, which is then taken from the row that it replaces. A truncation has a key of
//! NULLs, reaches every task, and removes the rows of all events that the source made before it.

use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::latest::stored_at;
use super::{Context, Operator};
use crate::cell;
use crate::flow::rows::Work;
use crate::plan::Changes;

/// The group of the truncations' key has these two, and every task needs them. The value is the last one's stamp.
const TRUNCATED: &[u8] = &[EVERY_TASK, 0];
/// It is followed by a stamp and a key. Each key is there once, under a stamp that its row has had.
const INDEX: &[u8] = &[EVERY_TASK, 1];
pub(in crate::flow) const EVERY_TASK: u8 = 0;

/// The one entry of any other group.
const ROW: &[u8] = &[1];

pub(in crate::flow) fn is_truncation(row: &[u8]) -> bool {
    row.starts_with(cell::NULL)
}

/// What follows the key in a scan's row.
#[derive(Default)]
struct Event<'a> {
    version: &'a [u8],
    made_at: &'a [u8],
    /// In a stored row, this is the stamp under which [`INDEX`] has its key.
    unchanged: &'a [u8],
    /// `None` if it deletes.
    values: Option<&'a [u8]>,
}

impl<'a> Event<'a> {
    fn of(cells: &'a [u8]) -> Self {
        let (version, rest) = cell::split(cells, Changes::VERSION_CELLS);
        let (made_at, rest) = cell::split(rest, 1);
        let (unchanged, values) = cell::split(rest, 1);
        Self { version, made_at, unchanged: cell::inside(unchanged), values: Some(values).filter(|it| !it.is_empty()) }
    }

    /// Orders it against a truncation, which may be in another partition.
    fn stamp(&self) -> Vec<u8> {
        [self.made_at, self.version].concat()
    }

    fn stored(&self, indexed_as: &[u8], values: Option<&[u8]>) -> Vec<u8> {
        let mut stored = [self.version, self.made_at].concat();
        cell::put_nested(&mut stored, |out| out.extend_from_slice(indexed_as));
        stored.extend_from_slice(values.unwrap_or_default());
        stored
    }

    /// Its values, with those that it leaves out taken from `old`. `None` if that is needed, and absent.
    fn merged(&self, values: &[u8], old: Option<&[u8]>) -> Option<Vec<u8>> {
        if self.unchanged.is_empty() {
            return Some(values.to_vec());
        }
        let unchanged: Vec<_> = cell::cells(self.unchanged).map(cell::int).collect();
        let pairs = (0..).zip(cell::cells(values).zip(cell::cells(old?)));
        Some(pairs.flat_map(|(at, (new, old))| if unchanged.contains(&at) { old } else { new }).copied().collect())
    }
}

pub(super) struct ChangeEvents {
    key: Vec<Column>,
    truncations_key: Vec<u8>,
}

impl ChangeEvents {
    pub fn new(key: &[Column]) -> Self {
        Self { key: key.to_vec(), truncations_key: cell::NULL.repeat(key.len()) }
    }

    fn index(&self, stamp: &[u8], key: &[u8], cx: &mut Context<'_>) -> Result<()> {
        cx.store.group(&self.truncations_key, cx.state)?.0.put(&[INDEX, stamp, key].concat(), &[])
    }

    fn apply(&self, row: &[u8], truncated: &[u8], cx: &mut Context<'_>) -> Result<()> {
        let (mut group, rest) = cx.store.group(row, cx.state)?;
        let (key, event, stored) = (group.key(), Event::of(rest), group.get(ROW)?.map(<[u8]>::to_vec));
        let (known, stamp) = (stored.as_deref().map(Event::of).unwrap_or_default(), event.stamp());
        if known.version > event.version {
            return Ok(());
        }
        let values = match event.values.filter(|_| *stamp >= *truncated).map(|it| event.merged(it, known.values)) {
            Some(None) => return cx.out.fail(key, 1, &self.key, crate::table::NO_EARLIER_ROW.to_owned()),
            values => values.flatten(),
        };
        cx.out.replace(key, known.values, values.as_deref());
        if values.is_none() {
            cx.out.note_deletion(event.version, key);
        }
        group.put(ROW, &event.stored(if stored.is_none() { &stamp } else { known.unchanged }, values.as_deref()))?;
        if stored.is_none() { self.index(&stamp, &row[..row.len() - rest.len()], cx) } else { Ok(()) }
    }

    /// Removes one key that may be older than the truncation. Says whether there was one.
    fn truncate_one(&self, truncated: &[u8], cx: &mut Context<'_>) -> Result<bool> {
        let (mut index, _) = cx.store.group(&self.truncations_key, cx.state)?;
        let first = index.first(INDEX)?.map(|(entry, _)| entry.to_vec());
        let Some(entry) = first.filter(|entry| entry[INDEX.len()..] < *truncated) else { return Ok(false) };
        index.remove(&entry)?;
        let key = cell::split(&entry[INDEX.len()..], 1 + Changes::VERSION_CELLS).1;
        let (mut group, _) = cx.store.group(key, cx.state)?;
        let Some(stored) = group.get(ROW)?.map(<[u8]>::to_vec) else { return Ok(true) };
        let known = Event::of(&stored);
        if *known.stamp() < *truncated {
            cx.out.replace(key, known.values, None);
            group.remove(ROW)?;
        } else {
            group.put(ROW, &known.stored(&known.stamp(), known.values))?;
            self.index(&known.stamp(), key, cx)?;
        }
        Ok(true)
    }
}

impl Operator for ChangeEvents {
    fn remembers_deletions(&self) -> bool {
        true
    }

    fn forget_deleted(&mut self, key: &[u8], before: Millis, cx: &mut Context<'_>) -> Result<()> {
        let (mut group, _) = cx.store.group(key, cx.state)?;
        let known = group.get(ROW)?.map(Event::of).filter(|it| it.values.is_none() && stored_at(it.version) < before);
        let Some(entry) = known.map(|known| [INDEX, known.unchanged, key].concat()) else { return Ok(()) };
        group.remove(ROW)?;
        cx.store.group(&self.truncations_key, cx.state)?.0.remove(&entry)
    }

    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let mut truncated =
            cx.store.group(&self.truncations_key, cx.state)?.0.get(TRUNCATED)?.unwrap_or_default().to_vec();
        while let Some((row, _)) = work.rest().next() {
            if is_truncation(row) {
                truncated = truncated.max(Event::of(&row[self.truncations_key.len()..]).stamp());
                cx.store.group(row, cx.state)?.0.put(TRUNCATED, &truncated)?;
                while self.truncate_one(&truncated, cx)? {
                    if cx.is_full() {
                        return Ok(());
                    }
                }
            } else {
                self.apply(row, &truncated, cx)?;
            }
            work.pass(1);
            if cx.is_full() {
                break;
            }
        }
        Ok(())
    }
}

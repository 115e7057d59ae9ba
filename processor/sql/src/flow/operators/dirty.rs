//! The ranges of a group's entries whose results may be out of date.
//!
//! An operator marks them as rows arrive, and sweeps them when the step ends. So each result is computed once for all
//! of a step's changes. The ranges are entries of the group, so a sweep can stop anywhere and go on in the next step.

use logmill_runtime::store::Group;
use logmill_types::Result;

/// The first entry of a range, whose value is the range's end.
const DIRTY: u8 = 0x20;

/// The least bytes that sort after everything that begins with `prefix`. Its first byte must not be 0xff.
pub(super) fn after(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix[..prefix.iter().rposition(|byte| *byte != 0xff).map_or(0, |last| last + 1)].to_vec();
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end
}

/// The first entry from `from` on and before `to`, with its value.
pub(super) fn first_within(group: &mut Group<'_>, from: &[u8], to: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let mut found = None;
    group.scan(from, |entry, value| {
        found = (entry < to).then(|| (entry.to_vec(), value.to_vec()));
        false
    })?;
    Ok(found)
}

/// The last entry from `from` on and before `to`.
pub(super) fn last_within(group: &mut Group<'_>, from: &[u8], to: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(group.last_before(&[], to)?.filter(|(entry, _)| *entry >= from).map(|(entry, _)| entry.to_vec()))
}

/// Marks a range, and returns whether the group had none before.
pub(super) fn mark(group: &mut Group<'_>, from: &[u8], to: &[u8]) -> Result<bool> {
    let (start, is_first) = ([&[DIRTY], from].concat(), group.first(&[DIRTY])?.is_none());
    // A range that reaches this one is extended, so that a run of changes makes one entry.
    let earlier = group.last_before(&[DIRTY], &start)?.filter(|(_, end)| *end >= from).map(|(start, _)| start.to_vec());
    group.update(&earlier.unwrap_or(start), |end| Some(end.map_or(to, |end| end.max(to)).to_vec()))?;
    Ok(is_first)
}

/// A walk through a group's marked entries, in their order.
pub(super) struct Sweep {
    /// The entries before this one have been swept.
    pub next: Vec<u8>,
    end: Vec<u8>,
    /// Where the next marked range starts.
    later: Option<Vec<u8>>,
}

impl Sweep {
    /// Takes the first marked range, if there is one.
    pub fn begin(group: &mut Group<'_>) -> Result<Option<Self>> {
        let Some(start) = group.first(&[DIRTY])?.map(|(start, _)| start[1..].to_vec()) else { return Ok(None) };
        let mut sweep = Self { next: start.clone(), end: start.clone(), later: Some(start.clone()) };
        sweep.covers(&start, group).map(|_| Some(sweep))
    }

    /// Takes in the ranges that start by `entry`, and returns whether the entry is in any.
    pub fn covers(&mut self, entry: &[u8], group: &mut Group<'_>) -> Result<bool> {
        if self.later.take_if(|later| later[..] <= *entry).is_some() {
            group.drain(&[DIRTY], |start, end| {
                let is_reached = start[0] == DIRTY && start[1..] <= *entry;
                if is_reached && *end > self.end[..] {
                    end.clone_into(&mut self.end);
                } else if !is_reached && start[0] == DIRTY {
                    self.later = Some(start[1..].to_vec());
                }
                is_reached
            })?;
        }
        Ok(*entry < self.end[..])
    }

    /// Marks what it has not reached.
    pub fn pause(self, group: &mut Group<'_>) -> Result<()> {
        mark(group, &self.next, &self.end.max(self.next.clone())).map(drop)
    }
}

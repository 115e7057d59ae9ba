//! A group's totals, which take parts or single rows, and give the calls' results.

use logmill_runtime::store::Group;
use logmill_types::{Result, varint};

use super::part::{self, Sum, malformed};
use super::{Scalar, bag};
use crate::cell::{self, NULL};
use crate::plan::{Call, Measure};

const TOTALS: &[u8] = &[1];

/// One value serves group after group, so that its buffers are allocated once.
#[derive(Default)]
pub(in crate::flow) struct Totals {
    pub sum: Sum,
    /// Whether the group's row stands, and the results that it last had. An aggregate that upserts keeps no results.
    pub has_row: bool,
    pub written: Vec<u8>,
    /// Its window has ended, so each change is written.
    pub is_due: bool,
    encoded: Vec<u8>,
}

impl Totals {
    /// Becomes the group's totals, or empty ones. Returns whether the group has any.
    #[inline]
    pub fn load(&mut self, calls: &[Call], group: &mut Group<'_>) -> Result<bool> {
        self.sum.clear();
        self.written.clear();
        (self.has_row, self.is_due) = (false, false);
        let stored = group.get(TOTALS)?;
        if let Some(mut stored) = stored {
            self.sum.merge(&mut stored)?;
            self.has_row = stored.split_off_first() == Some(&1);
            if self.has_row {
                self.written.extend_from_slice(varint::read_bytes(&mut stored).ok_or_else(malformed)?);
            }
            self.is_due = stored == [1];
        }
        // A replacement may have added calls since it was stored.
        self.sum.scalars.extend(calls.iter().skip(self.sum.scalars.len()).map(Scalar::of_group));
        Ok(stored.is_some())
    }

    #[inline]
    pub fn save(&mut self, group: &mut Group<'_>) -> Result<()> {
        self.encoded.clear();
        self.sum.encode(&mut self.encoded);
        self.encoded.push(self.has_row.into());
        if self.has_row {
            varint::write_bytes(&mut self.encoded, &self.written);
        }
        self.encoded.push(self.is_due.into());
        group.put(TOTALS, &self.encoded)
    }

    /// Its size when it was last saved.
    pub fn size(&self) -> usize {
        self.encoded.len()
    }

    pub fn forget(group: &mut Group<'_>) -> Result<()> {
        group.remove(TOTALS)
    }

    /// Adds to an element's count, and returns whether its call has seen a change.
    fn count(&mut self, calls: &[Call], entry: &[u8], weight: i64, group: &mut Group<'_>) -> Result<bool> {
        let ((at, element), before) = (bag::parse(entry), group.count(entry, weight)?);
        let after = (before + weight).max(0);
        let change = if calls[at].distinct { after.signum() - before.signum() } else { after - before };
        if change != 0 {
            self.sum.scalars[at].add(element, change);
        }
        Ok(change != 0)
    }

    /// Gives an element of a shared set to the calls in `bits`, and returns whether it is new to any of them.
    fn add_to_set(&mut self, calls: &[Call], entry: &[u8], bits: i64, group: &mut Group<'_>) -> Result<bool> {
        let ((set, element), mut new_bits) = (bag::parse(entry), 0);
        group.update(entry, |known| {
            let known = known.map_or(0, cell::int);
            new_bits = bits & !known;
            Some(cell::ints(&[known | bits]))
        })?;
        if new_bits != 0 {
            let is_new = |call: &Call| call.set.is_some_and(|own| own.number == set && new_bits >> own.bit & 1 == 1);
            let own = calls.iter().zip(&mut self.sum.scalars).filter(|(call, _)| is_new(call));
            own.for_each(|(_, scalar)| scalar.add(element, 1));
        }
        Ok(new_bits != 0)
    }

    /// Takes in a part, and returns whether a result may have changed.
    #[inline]
    pub fn merge(&mut self, calls: &[Call], mut part: &[u8], group: &mut Group<'_>) -> Result<bool> {
        let mut has_changed = self.sum.merge(&mut part)?;
        for element in part::elements(part) {
            let (entry, weight) = element?;
            has_changed |= match calls[bag::parse(entry).0].set {
                Some(_) => self.add_to_set(calls, entry, weight, group)?,
                None => self.count(calls, entry, weight, group)?,
            };
        }
        Ok(has_changed)
    }

    /// Takes in one row.
    pub fn add(&mut self, calls: &[Call], row: &[u8], weight: i64, group: &mut Group<'_>) -> Result<()> {
        self.sum.rows += weight;
        self.add_to(calls, |_| true, row, weight, group)
    }

    /// Gives one row to the calls at some positions.
    pub fn add_to(
        &mut self,
        calls: &[Call],
        takes: impl Fn(usize) -> bool,
        row: &[u8],
        weight: i64,
        group: &mut Group<'_>,
    ) -> Result<()> {
        let (cells, mut entry): (Vec<_>, _) = (cell::cells(row).collect(), Vec::new());
        for (at, call) in calls.iter().enumerate().filter(|(at, _)| takes(*at)) {
            entry.clear();
            call.with_element(&cells, |element| match call.keeps_elements() {
                true => bag::put_entry(call, at, element, &mut entry),
                false => self.sum.scalars[at].add(element, weight),
            });
            if !entry.is_empty() {
                self.count(calls, &entry, weight, group)?;
            }
        }
        Ok(())
    }

    /// Appends the calls' results. The inner error says why one cannot be computed.
    #[inline]
    pub fn results(&self, calls: &[Call], group: &mut Group<'_>, out: &mut Vec<u8>) -> Result<Result<(), String>> {
        for at in 0..calls.len() {
            if let Err(reason) = self.result(calls, at, group, out)? {
                return Ok(Err(reason));
            }
        }
        Ok(Ok(()))
    }

    /// Appends the result of the call at one position.
    #[inline]
    pub fn result(
        &self,
        calls: &[Call],
        at: usize,
        group: &mut Group<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Result<(), String>> {
        match (&calls[at], &self.sum.scalars[at]) {
            (call, Scalar::Count(count @ 1..)) if call.reads_bag() && !call.is_retired => {
                bag::write(call, at, *count, group, out)
            }
            (call, _) if call.is_retired || call.reads_bag() && call.measure != Measure::DistinctEstimate => {
                out.extend_from_slice(NULL);
                Ok(Ok(()))
            }
            (call, scalar) => Ok(scalar.write(call, out)),
        }
    }
}

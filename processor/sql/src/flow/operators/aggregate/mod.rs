//! GROUP BY over rows that may change. A step's rows are combined where they are, and the group's owner adds that up.

mod bag;
mod scalar;
mod totals;

use std::borrow::Cow;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::time::Millis;

pub(super) use self::scalar::Scalar;
use self::totals::Addition;
pub(super) use self::totals::Totals;
use super::{Context, Operator, Output};
use crate::flow::cell::{self, Short};
use crate::flow::rows::{PIECE_BYTES, Work};
use crate::flow::store::Group;
use crate::plan::Emit;
use crate::plan::graph::{Call, Closing};

/// What a group adds to a step beyond its key, and what each of its calls does, about.
const GROUP_BYTES: usize = 96;
const CALL_BYTES: usize = 32;

pub(super) struct Combine {
    key_width: usize,
    calls: Vec<Call>,
    additions: HashMap<Short, Addition>,
    bytes: usize,
}

impl Combine {
    pub fn new(key_width: usize, calls: Vec<Call>) -> Self {
        // An aggregate without keys has its one row even before any input.
        let additions = (key_width == 0).then(|| (Short::new(), Addition::new(&calls))).into_iter().collect();
        Self { key_width, calls, additions, bytes: 0 }
    }
}

impl Operator for Combine {
    fn take(&mut self, work: &mut Work<'_>, _: &mut Context<'_>) -> Result<()> {
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        for (row, weight) in work {
            cells.clear();
            cells.extend(cell::cells(row));
            let key = &row[..cells[..self.key_width].iter().map(|cell| cell.len()).sum()];
            let addition = match self.additions.entry_ref(key) {
                EntryRef::Occupied(known) => known.into_mut(),
                EntryRef::Vacant(place) => {
                    self.bytes += key.len() + GROUP_BYTES + CALL_BYTES * self.calls.len();
                    place.insert_with_key(Short::from_slice(key), Addition::new(&self.calls))
                }
            };
            self.bytes += addition.add(&self.calls, &cells, weight, &mut scratch);
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Output) {
        self.bytes = 0;
        std::mem::take(&mut self.additions).into_iter().for_each(|(key, addition)| addition.write(&key, &mut out.rows));
    }
}

pub(super) struct Aggregate {
    pub calls: Vec<Call>,
    pub closing: Option<Closing>,
    pub shown: Option<Vec<usize>>,
    pub grace: Millis,
    pub columns: Vec<Column>,
}

impl Aggregate {
    /// Brings the group's row up to date.
    fn write(&self, totals: &mut Totals, group: &mut Group<'_>, out: &mut Output) -> Result<()> {
        let has_row = totals.rows > 0 || group.key().is_empty();
        let results = match has_row.then(|| totals.results(&self.calls, group)).transpose()?.transpose() {
            Ok(results) => results,
            Err(reason) => out.fail(group.key(), 1, &self.columns, reason).map(|()| None)?,
        };
        let [old, new] = [&totals.written, &results].map(|results| results.as_deref().map(|all| self.show(all)));
        out.replace(group.key(), old.as_deref(), new.as_deref());
        totals.written = results;
        Ok(())
    }

    /// A result that was written before its call was added is NULL.
    fn show<'a>(&self, results: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(shown) = &self.shown else { return results.into() };
        let cells: Vec<_> = cell::cells(results).collect();
        shown.iter().flat_map(|at| cells.get(*at).copied().unwrap_or(cell::NULL)).copied().collect()
    }

    fn load(&self, group: &mut Group<'_>) -> Result<Option<Totals>> {
        Ok(Totals::load(group)?.map(|totals| totals.with_calls(&self.calls)))
    }

    /// When the row is first written. The watermark here is already behind by the grace period.
    fn first_due(&self, closing: Closing, group: &Group<'_>) -> Millis {
        closing.end.read(group.key()) - if closing.emit == Emit::Close { self.grace } else { 0 }
    }
}

impl Operator for Aggregate {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, part, weight, out| {
            let mut totals = self.load(group)?.unwrap_or_else(|| {
                self.closing.into_iter().for_each(|closing| out.set_timer(self.first_due(closing, group), group));
                let mut totals = Totals::new(&self.calls);
                totals.is_due = self.closing.is_none_or(|closing| closing.emit == Emit::Update);
                totals
            });
            totals.merge(&self.calls, part, group)?;
            let is_last_part = weight > 0;
            if is_last_part && totals.is_due {
                self.write(&mut totals, group, out)?;
            }
            let is_gone = is_last_part && totals.rows <= 0 && !group.key().is_empty();
            if is_gone { group.clear(usize::MAX).map(drop) } else { totals.save(group) }
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let Some(end) = self.closing.map(|closing| closing.end.read(group.key())) else { return Ok(()) };
        if let Some(mut totals) = self.load(group)?.filter(|totals| !totals.is_due) {
            self.write(&mut totals, group, out)?;
            totals.is_due = true;
            if watermark < end {
                totals.save(group)?;
            }
        }
        if watermark < end || !group.clear(group.effort() + PIECE_BYTES)? {
            out.set_timer(end, group);
        }
        Ok(())
    }
}

//! Top-N and deduplication. A key's rows are kept in order, and a step writes how its first ones have changed.

use std::ops::Range;

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Context, Operator, Output, sorted};
use crate::cell;
use crate::flow::rows::Work;
use crate::plan::{Keeping, Numbering, Rank};
use crate::strings::{Strings, recycle};

const ROW: u8 = 1;

/// What a changed place adds to a step beyond its row's cells, about.
const RECORD_BYTES: usize = 96;

/// Copies of one row that have one place. Its entry is in [`Tops::entries`].
struct Placed {
    place: i64,
    entry: Range<usize>,
    copies: i64,
}

/// The tops of some keys, one after another.
#[derive(Default)]
struct Tops {
    placed: Vec<Placed>,
    entries: Vec<u8>,
}

impl Tops {
    fn entry(&self, placed: &Placed) -> &[u8] {
        &self.entries[placed.entry.clone()]
    }

    fn truncate(&mut self, placed: usize, entries: usize) {
        self.placed.truncate(placed);
        self.entries.truncate(entries);
    }

    fn write(&self, key: &[u8], sign: i64, placed: &Placed, out: &mut Output) {
        out.rows.push(sign * placed.copies, &[key, sorted::payload(self.entry(placed)), &cell::ints(&[placed.place])]);
    }

    /// Writes those of `own` that `other` lacks. Both have one place.
    fn write_missing(&self, key: &[u8], sign: i64, [own, other]: [&[Placed]; 2], out: &mut Output) {
        let identity = |placed: &Placed| (self.entry(placed), placed.copies);
        let missing = own.iter().filter(|placed| other.binary_search_by_key(&identity(placed), identity).is_err());
        missing.for_each(|placed| self.write(key, sign, placed, out));
    }

    /// Place by place, so that a row's retraction is just before what replaces it.
    fn write_changes(&self, key: &[u8], tops: [Range<usize>; 2], out: &mut Output) {
        let mut rests = tops.map(|top| &self.placed[top]);
        while let Some(place) = rests.iter().filter_map(|rest| Some(rest.first()?.place)).min() {
            let [before, after] = rests.map(|rest| rest.split_at(rest.partition_point(|placed| placed.place == place)));
            self.write_missing(key, -1, [before.0, after.0], out);
            self.write_missing(key, 1, [after.0, before.0], out);
            rests = [before.1, after.1];
        }
    }
}

/// A key that this step has given rows. Its group's tag is its position, counted from 1.
struct Touched {
    /// Where [`Ranking::tops`] has its top as it was before the step, once it has changed.
    before: Option<Range<usize>>,
    /// How many rows it holds, if the ranking keeps exactly the first ones.
    rows: i64,
}

pub(super) struct Ranking {
    plan: Rank,
    keys: Strings,
    touched: Vec<Touched>,
    tops: Tops,
    held_bytes: usize,
    entry: Vec<u8>,
    /// The entry that is being removed.
    leaving: Vec<u8>,
}

impl Ranking {
    pub fn new(plan: Rank) -> Self {
        let (keys, touched, tops, entry, leaving) = Default::default();
        Self { plan, keys, touched, tops, held_bytes: 0, entry, leaving }
    }

    /// Whether a row that is not among the first now can never be, and no two rows share a place.
    fn keeps_exactly(&self) -> bool {
        self.plan.keeping == Keeping::Best && self.plan.numbering == Numbering::RowNumber
    }

    /// Adds the rows within the limit to `tops`, and says where. Those beyond it are removed, unless all are kept.
    fn read_top(&mut self, group: &mut Group<'_>, out: &mut Output) -> Result<Range<usize>> {
        let (Rank { numbering, limit, keeping, .. }, key) = (&self.plan, group.key());
        let (first, mut rows, mut place, mut peers) = (self.tops.placed.len(), 0, 0, None);
        let Tops { placed, entries } = &mut self.tops;
        group.scan(&[], |entry, count| {
            let (count, at) = (cell::int(count), entries.len()..entries.len() + entry.len());
            if *numbering == Numbering::RowNumber {
                place = rows + 1;
                let places = place..=(*limit).min(rows + count);
                placed.extend(places.map(|place| Placed { place, entry: at.clone(), copies: 1 }));
            } else {
                let (cells, mut sort_key) = (cell::cells(key).chain(cell::cells(sorted::payload(entry))), Vec::new());
                sorted::put_sort_key(&mut sort_key, &self.plan.order[..self.plan.declared], &cells.collect::<Vec<_>>());
                if peers.replace(sort_key.clone()) != Some(sort_key) {
                    place = if *numbering == Numbering::Rank { rows + 1 } else { place + 1 };
                }
                placed.extend((place <= *limit).then_some(Placed { place, entry: at, copies: count }));
            }
            (rows, out.effort) = (rows + count, out.effort + entry.len() / 4);
            if place <= *limit {
                entries.extend_from_slice(entry)
            } else {
                entry.clone_into(&mut self.leaving)
            }
            place <= *limit
        })?;
        if place > *limit && *keeping != Keeping::All {
            group.drain(&self.leaving, |_, _| true)?;
        }
        Ok(first..placed.len())
    }

    fn admit_first(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let taken = group.get(&[ROW])?.map_or(0, cell::int);
        let places = taken + 1..=self.plan.limit.min(taken + weight);
        places.clone().for_each(|place| out.rows.push(1, &[group.key(), rest, &cell::ints(&[place])]));
        group.put(&[ROW], &cell::ints(&[*places.end()]))
    }

    /// Returns the key's position among the touched ones.
    fn touch(&mut self, group: &mut Group<'_>, out: &mut Output) -> Result<usize> {
        if *group.tag() == 0 {
            let mut rows = 0;
            if self.keeps_exactly() {
                group.scan(&[], |_, count| {
                    rows += cell::int(count);
                    true
                })?;
            }
            if let Some(closing) = self.plan.closing.filter(|_| group.is_empty()) {
                out.set_timer(closing.read(group.key()), group);
            }
            self.keys.push(group.key());
            self.touched.push(Touched { before: None, rows });
            self.held_bytes += group.key().len() + 8;
            *group.tag() = self.touched.len() as u32;
        }
        Ok(*group.tag() as usize - 1)
    }

    fn add(&mut self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let (at, limit) = (self.touch(group, out)?, self.plan.limit);
        sorted::begin_entry(ROW, &self.plan.order, group.key(), rest, &mut self.entry);
        let is_full = self.keeps_exactly() && self.touched[at].rows >= limit;
        if is_full && group.last_before(&[], &[ROW + 1])?.is_some_and(|(last, _)| cell::precedes(last, &self.entry)) {
            return Ok(());
        }
        self.entry.extend_from_slice(rest);
        sorted::end_entry(&mut self.entry, rest.len());
        if self.touched[at].before.is_none() && self.plan.closing.is_none() {
            let start = self.tops.entries.len();
            let top = self.read_top(group, out)?;
            self.held_bytes += self.tops.entries.len() - start + RECORD_BYTES * top.len();
            self.touched[at].before = Some(top);
        }
        let mut rows = self.touched[at].rows + weight;
        if rows <= limit || !self.keeps_exactly() {
            self.held_bytes += self.entry.len() + RECORD_BYTES;
        }
        while self.keeps_exactly()
            && rows > limit
            && let Some((last, count)) = group.last_before(&[], &[ROW + 1])?
            && rows - cell::int(count) >= limit
            && cell::precedes(&self.entry, last)
        {
            rows -= cell::int(count);
            last.clone_into(&mut self.leaving);
            group.remove(&self.leaving)?;
        }
        self.touched[at].rows = rows;
        group.count(&self.entry, weight).map(drop)
    }
}

impl Operator for Ranking {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        if self.plan.keeping == Keeping::First {
            return cx.for_each_row(work, |group, rest, weight, out| self.admit_first(group, rest, weight, out));
        }
        cx.for_each_row(work, |group, rest, weight, out| self.add(group, rest, weight, out))
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let (keys, touched) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.touched));
        for (key, Touched { before, .. }) in keys.iter().zip(touched) {
            let mut group = cx.store.group_of(key, cx.state)?;
            *group.tag() = 0;
            if before.is_some() || !self.keeps_exactly() {
                let (entries, after) = (self.tops.entries.len(), self.read_top(&mut group, cx.out)?);
                before.into_iter().for_each(|before| self.tops.write_changes(key, [before, after.clone()], cx.out));
                self.tops.truncate(after.start, entries);
            }
        }
        recycle(&mut self.tops.placed);
        recycle(&mut self.tops.entries);
        self.held_bytes = 0;
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        // A ranking that closes keeps no earlier tops.
        self.read_top(group, out)?;
        self.tops.placed.iter().for_each(|placed| self.tops.write(group.key(), 1, placed, out));
        self.tops.truncate(0, 0);
        group.clear(usize::MAX).map(drop)
    }
}

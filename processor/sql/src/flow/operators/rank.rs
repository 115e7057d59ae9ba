//! Top-N and deduplication. A key's rows are kept in order, and a piece writes how its first ones have changed.

use std::ops::Range;

use hashbrown::HashMap;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Context, Operator, Output, sorted};
use crate::flow::cell::{self, Short};
use crate::flow::rows::Work;
use crate::flow::store::Group;
use crate::plan::graph::{Keeping, Numbering, Rank};

const ROW: u8 = 1;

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

    fn clear(&mut self) {
        self.placed.clear();
        self.entries.clear();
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

pub(super) struct Ranking {
    plan: Rank,
    /// Where in `tops` each key that this piece has changed has its top, as it was before.
    before: HashMap<Short, Range<usize>>,
    tops: Tops,
    entry: Vec<u8>,
}

impl Ranking {
    pub fn new(plan: Rank) -> Self {
        Self { plan, before: HashMap::new(), tops: Tops::default(), entry: Vec::new() }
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
                entry.clone_into(&mut self.entry)
            }
            place <= *limit
        })?;
        if place > *limit && *keeping != Keeping::All {
            group.drain(&self.entry, |_, _| true)?;
        }
        Ok(first..placed.len())
    }

    fn admit_first(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let taken = group.get(&[ROW])?.map_or(0, cell::int);
        let places = taken + 1..=self.plan.limit.min(taken + weight);
        places.clone().for_each(|place| out.rows.push(1, &[group.key(), rest, &cell::ints(&[place])]));
        group.put(&[ROW], &cell::ints(&[*places.end()]))
    }

    fn add(&mut self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let key = group.key();
        let top = match self.before.get(key) {
            Some(top) => top.clone(),
            None => {
                let top = self.read_top(group, out)?;
                if let Some(closing) = self.plan.closing.filter(|_| top.is_empty()) {
                    out.set_timer(closing.read(key), group);
                }
                // A large top would otherwise fill each piece, and be read again for each row.
                if self.before.is_empty() {
                    out.effort = 0;
                }
                self.before.insert(Short::from_slice(key), top.clone());
                top
            }
        };
        sorted::write_entry(ROW, &self.plan.order, key, rest, &mut self.entry);
        let is_out =
            |last: &Placed| last.place == self.plan.limit && cell::precedes(self.tops.entry(last), &self.entry);
        let may_skip = self.plan.keeping == Keeping::Best && self.plan.numbering == Numbering::RowNumber;
        if !(may_skip && self.tops.placed[top].last().is_some_and(is_out)) {
            group.count(&self.entry, weight)?;
        }
        Ok(())
    }
}

impl Operator for Ranking {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        if self.plan.keeping == Keeping::First {
            return cx.for_each_row(work, |group, rest, weight, out| self.admit_first(group, rest, weight, out));
        }
        cx.for_each_row(work, |group, rest, weight, out| self.add(group, rest, weight, out))?;
        for (key, before) in std::mem::take(&mut self.before) {
            let (mut group, _) = cx.store.group(&key, cx.state)?;
            let after = self.read_top(&mut group, cx.out)?;
            if self.plan.closing.is_none() {
                self.tops.write_changes(&key, [before, after], cx.out);
            }
        }
        self.tops.clear();
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        self.read_top(group, out)?;
        self.tops.placed.iter().for_each(|placed| self.tops.write(group.key(), 1, placed, out));
        self.tops.clear();
        group.clear(usize::MAX).map(drop)
    }
}

//! Top-N and deduplication. A key's rows are kept in order, and a piece writes how its first ones have changed.

use hashbrown::HashMap;
use logmill_proto::Result;
use logmill_proto::time::Millis;

use super::{Context, Operator, Output, sorted};
use crate::flow::cell;
use crate::flow::rows::Work;
use crate::flow::store::Group;
use crate::plan::graph::{Keeping, Numbering, Rank};

const ROW: u8 = 1;

/// Copies of one row that have one place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Placed {
    place: i64,
    entry: Vec<u8>,
    copies: i64,
}

pub(super) struct Ranking {
    plan: Rank,
    /// The top of each key that this piece has changed, as it was before.
    before: HashMap<Vec<u8>, Vec<Placed>>,
}

impl Ranking {
    pub fn new(plan: Rank) -> Self {
        Self { plan, before: HashMap::new() }
    }

    /// The rows within the limit, and the entries of those beyond it if they are not kept.
    fn top(&self, group: &mut Group<'_>, out: &mut Output) -> Result<(Vec<Placed>, Vec<Vec<u8>>)> {
        let (Rank { numbering, limit, keeping, .. }, key) = (&self.plan, group.key());
        let (mut top, mut beyond, mut rows, mut place, mut peers) = (Vec::new(), Vec::new(), 0, 0, None);
        group.scan(&[], |entry, count| {
            let count = cell::int(count);
            if *numbering == Numbering::RowNumber {
                place = rows + 1;
                let places = place..=(*limit).min(rows + count);
                top.extend(places.map(|place| Placed { place, entry: entry.to_vec(), copies: 1 }));
            } else {
                let (cells, mut sort_key) = (cell::cells(key).chain(cell::cells(sorted::payload(entry))), Vec::new());
                sorted::put_sort_key(&mut sort_key, &self.plan.order[..self.plan.declared], &cells.collect::<Vec<_>>());
                if peers.replace(sort_key.clone()) != Some(sort_key) {
                    place = if *numbering == Numbering::Rank { rows + 1 } else { place + 1 };
                }
                top.extend((place <= *limit).then(|| Placed { place, entry: entry.to_vec(), copies: count }));
            }
            (rows, out.effort) = (rows + count, out.effort + entry.len() / 4);
            beyond.extend((place > *limit && *keeping != Keeping::All).then(|| entry.to_vec()));
            place <= *limit || *keeping != Keeping::All
        })?;
        Ok((top, beyond))
    }

    fn write(key: &[u8], sign: i64, placed: &Placed, out: &mut Output) {
        out.rows.push(sign * placed.copies, &[key, sorted::payload(&placed.entry), &cell::ints(&[placed.place])]);
    }

    /// Place by place, so that a row's retraction is just before what replaces it.
    fn write_changes(key: &[u8], before: &[Placed], after: &[Placed], out: &mut Output) {
        let gone = before.iter().filter(|old| after.binary_search(old).is_err()).map(|old| (-1, old));
        let new = after.iter().filter(|new| before.binary_search(new).is_err()).map(|new| (1, new));
        let mut changes: Vec<_> = gone.chain(new).collect();
        changes.sort_by_key(|(sign, placed)| (placed.place, *sign));
        changes.into_iter().for_each(|(sign, placed)| Self::write(key, sign, placed, out));
    }

    fn admit_first(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let taken = group.get(&[ROW])?.map_or(0, cell::int);
        let places = taken + 1..=self.plan.limit.min(taken + weight);
        places.clone().for_each(|place| out.rows.push(1, &[group.key(), rest, &cell::ints(&[place])]));
        group.put(&[ROW], &cell::ints(&[*places.end()]))
    }

    fn add(&mut self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let key = group.key();
        if !self.before.contains_key(key) {
            let (top, _) = self.top(group, out)?;
            if let Some(closing) = self.plan.closing.filter(|_| top.is_empty()) {
                out.set_timer(closing.read(key), group);
            }
            // A large top would otherwise fill each piece, and be read again for each row.
            if self.before.is_empty() {
                out.effort = 0;
            }
            self.before.insert(key.to_vec(), top);
        }
        let entry = sorted::entry(ROW, &self.plan.order, key, rest);
        let is_out = |last: &Placed| last.place == self.plan.limit && last.entry < entry;
        let may_skip = self.plan.keeping == Keeping::Best && self.plan.numbering == Numbering::RowNumber;
        if !(may_skip && self.before[key].last().is_some_and(is_out)) {
            group.count(&entry, weight)?;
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
            let (after, beyond) = self.top(&mut group, cx.out)?;
            beyond.iter().try_for_each(|entry| group.remove(entry))?;
            if self.plan.closing.is_none() {
                Self::write_changes(&key, &before, &after, cx.out);
            }
        }
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        let (top, _) = self.top(group, out)?;
        top.iter().for_each(|placed| Self::write(group.key(), 1, placed, out));
        group.clear(usize::MAX).map(drop)
    }
}

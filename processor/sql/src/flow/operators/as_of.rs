//! ASOF JOIN: each left row with the right row of its key that is nearest in time, on one side.
//!
//! Both sides are kept in order of time, and each left row holds its match. A change on the right marks the left rows
//! between it and the next right row.

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{BEGINNING, Millis};

use super::dirty::{self, Sweep, after, first_within};
use super::{Context, Operator, Output, sorted};
use crate::cell::{self, NULL};
use crate::flow::rows::Work;
use crate::plan::{AsOfJoin, SortColumn};

/// A left row, whose value is its count and then its match.
const LEFT: u8 = 1;
/// A right row, whose value is its count.
const RIGHT: u8 = 2;

pub(super) struct NearestMatch {
    plan: AsOfJoin,
    key_width: usize,
    /// In place of a match.
    nulls: Vec<u8>,
}

impl NearestMatch {
    pub fn new(plan: AsOfJoin, key_width: usize, right_width: usize) -> Self {
        Self { plan, key_width, nulls: NULL.repeat(right_width) }
    }

    /// The first column of each side's order. A later time sorts first if the match is the next row in time.
    fn time(&self) -> SortColumn {
        SortColumn { at: self.key_width, descending: self.plan.looks_ahead, nulls_first: false }
    }

    /// Where the entries of `side` with the time of `rest` begin, or else end.
    fn position(&self, side: u8, rest: &[u8], is_end: bool) -> Vec<u8> {
        let mut start = vec![side];
        cell::put_sorted(&mut start, cell::nth(rest, 0), self.plan.looks_ahead, false);
        if is_end { after(&start) } else { start }
    }

    fn find_match(&self, left: &[u8], group: &mut Group<'_>) -> Result<Vec<u8>> {
        let (key, bound) = (group.key(), self.position(RIGHT, left, !self.plan.is_strict));
        let found = group.last_before(&[RIGHT], &bound)?;
        Ok(found.map_or_else(|| self.nulls.clone(), |(entry, _)| [key, sorted::payload(entry)].concat()))
    }

    fn take_left(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let entry = sorted::entry(LEFT, &[self.time()], group.key(), rest);
        let (count, matched) = match group.get(&entry)?.map(|value| cell::split(value, 1)) {
            Some((count, matched)) => (cell::int(count) + weight, matched.to_vec()),
            // `state_ttl` has forgotten the row.
            None if weight < 0 => return Ok(()),
            None => (weight, self.find_match(rest, group)?),
        };
        out.rows.push(weight, &[group.key(), rest, &matched]);
        group.update(&entry, |_| (count > 0).then(|| [&cell::ints(&[count])[..], &matched].concat()))
    }

    fn take_right(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let entry = sorted::entry(RIGHT, &[&[self.time()], &self.plan.ties[..]].concat(), group.key(), rest);
        group.count(&entry, weight)?;
        let first_matched_by = |right: &[u8]| self.position(LEFT, right, self.plan.is_strict);
        let next = first_within(group, &after(&entry), &[RIGHT + 1])?;
        let from = first_matched_by(rest);
        let to = next.map_or(vec![LEFT + 1], |(next, _)| first_matched_by(sorted::payload(&next)));
        if first_within(group, &from, &to)?.is_some() && dirty::mark(group, &from, &to)? {
            out.set_timer(BEGINNING, group);
        }
        Ok(())
    }
}

impl Operator for NearestMatch {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let is_left = work.port == 0;
        cx.for_each_row(work, |group, rest, weight, out| {
            let has_null = cell::cells(group.key()).chain([cell::nth(rest, 0)]).any(|cell| cell == NULL);
            out.effort += rest.len();
            match (is_left, has_null) {
                (true, false) => self.take_left(group, rest, weight, out)?,
                (true, true) => out.rows.push(weight, &[group.key(), rest, &self.nulls]),
                (false, false) => self.take_right(group, rest, weight, out)?,
                (false, true) => {}
            }
            Ok(())
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        while let Some(mut sweep) = Sweep::begin(group)? {
            while let Some((entry, value)) = first_within(group, &sweep.next, &[LEFT + 1])?
                && sweep.covers(&entry, group)?
            {
                let (rest, (count, old)) = (sorted::payload(&entry), cell::split(&value, 1));
                let new = self.find_match(rest, group)?;
                if new != old {
                    out.rows.push(-cell::int(count), &[group.key(), rest, old]);
                    out.rows.push(cell::int(count), &[group.key(), rest, &new]);
                    group.put(&entry, &[count, &new].concat())?;
                }
                (sweep.next, out.effort) = (after(&entry), out.effort + entry.len());
                if out.is_full(group.effort()) {
                    out.set_timer(BEGINNING, group);
                    return sweep.pause(group);
                }
            }
        }
        Ok(())
    }
}

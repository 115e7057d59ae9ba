//! Session windows. Rows wait in order of time, so sessions need no merging: one ends at the first gap that the
//! watermark has passed.

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Context, Operator, Output, WAITING, put_bounds, sorted};
use crate::cell;
use crate::flow::rows::Work;
use crate::plan::Sequence;

/// The earliest session's start, which is behind the watermark, and the latest time that is known to be in it.
const OPEN: &[u8] = &[1];

pub(super) struct Sessions {
    pub sequence: Sequence,
    pub gap: Millis,
}

impl Sessions {
    /// Follows the session from `last`. Returns its latest time so far, and whether that is all that there is.
    fn follow(&self, group: &mut Group<'_>, mut last: Millis, out: &mut Output) -> Result<(Millis, bool)> {
        let from =
            [&[WAITING], &cell::ints(&[(last + 1).saturating_mul(self.sequence.time.units_per_milli)])[..]].concat();
        let mut is_whole = true;
        group.scan(&from, |entry, _| {
            let time = Some(entry).filter(|entry| entry[0] == WAITING);
            let time = time.map(|entry| cell::int(&entry[1..]).div_euclid(self.sequence.time.units_per_milli));
            let Some(time) = time.filter(|time| *time <= last + self.gap) else { return false };
            (last, out.effort) = (time, out.effort + 8);
            is_whole = !out.is_full(0);
            is_whole
        })?;
        Ok((last, is_whole))
    }
}

impl Operator for Sessions {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, rest, weight, out| self.sequence.hold(group, rest, weight, self.gap, out))
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let Some(first) = self.sequence.first_waiting(group)? else { return Ok(()) };
        if first.time >= watermark {
            out.set_timer(first.time + self.gap + 1, group);
            return Ok(());
        }
        let open = group.get(OPEN)?.map(|open| (cell::int(open), cell::int(cell::nth(open, 1))));
        let (start, last) = open.unwrap_or((first.time, first.time));
        let (last, is_whole) = self.follow(group, last, out)?;
        let end = last + self.gap;
        if is_whole && end < watermark {
            let (key, mut bounds, mut has_room) = (group.key(), Vec::new(), true);
            put_bounds(&mut bounds, (start, end));
            group.drain(&[WAITING], |entry, count| {
                let is_in = has_room
                    && entry[0] == WAITING
                    && cell::int(&entry[1..]).div_euclid(self.sequence.time.units_per_milli) <= last;
                if is_in {
                    out.rows.push(cell::int(count), &[key, sorted::payload(entry), &bounds]);
                    has_room = !out.is_full(0);
                }
                is_in
            })?;
            let next = self.sequence.first_waiting(group)?.map(|next| next.time);
            if next.is_none_or(|next| next > last) {
                next.into_iter().for_each(|next| out.set_timer(next + self.gap + 1, group));
                return group.remove(OPEN);
            }
        }
        out.set_timer(if is_whole { end + 1 } else { first.time }, group);
        group.put(OPEN, &cell::ints(&[start, last]))
    }
}

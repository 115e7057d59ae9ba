//! Joins a row with the version of a keyed table that held at the row's time, or with the latest one.
//!
//! By event time a row waits until the watermark has passed it. By processing time it waits only until the table has
//! been read as far as it went when the job began, which is when the watermark first moves.

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{BEGINNING, Millis};

use super::latest::{stored_at, version_and_values};
use super::{Context, Operator, Output, WAITING};
use crate::cell::{self, NULL};
use crate::flow::calculator::Calculator;
use crate::flow::rows::{Rows, Work};
use crate::functions::StepClock;
use crate::plan::Temporal;

/// A version, whose value is the table's row, or empty where it was deleted.
const VERSION: u8 = 1;

const NANOS_PER_MILLI: i128 = 1_000_000;

pub(super) struct Lookup {
    plan: Temporal,
    condition: Calculator,
    left_width: usize,
    /// In place of the table's row.
    nulls: Vec<u8>,
}

/// Rows with their versions, whose condition has yet to be tested.
type Pairs = Rows;

impl Lookup {
    pub fn new(plan: Temporal, left_width: usize, columns: &[Column], clock: &StepClock) -> Result<Self> {
        let condition = Calculator::new(columns, &plan.condition, &[], clock)?;
        Ok(Self { plan, condition, left_width, nulls: NULL.repeat(columns.len() - left_width) })
    }

    /// In nanoseconds, as the table's versions are. By processing time all are zero.
    fn time(&self, row: &[u8]) -> i128 {
        self.plan.as_of.map_or(0, |as_of| {
            cell::wide(cell::nth(row, as_of.at)) * (NANOS_PER_MILLI / i128::from(as_of.units_per_milli))
        })
    }

    /// The least watermark that has passed an entry's time.
    fn due(&self, entry: &[u8]) -> Millis {
        let time = self.plan.as_of.map(|_| cell::wide(&entry[1..]).div_euclid(NANOS_PER_MILLI) as Millis);
        time.unwrap_or(BEGINNING).saturating_add(1)
    }

    fn look_up(
        &self,
        group: &mut Group<'_>,
        row: &[u8],
        weight: i64,
        pairs: &mut Pairs,
        out: &mut Output,
    ) -> Result<()> {
        let (mut after, (time, length)) = (cell::Short::from_slice(&[VERSION]), cell::int_cell(self.time(row) + 1));
        after.extend_from_slice(&time[..length]);
        match group.last_before(&[VERSION], &after)?.filter(|(_, values)| !values.is_empty()) {
            Some((_, values)) => {
                pairs.push(weight, &[row, values]);
                out.effort += values.len();
            }
            None if self.plan.keeps_unmatched => out.rows.push(weight, &[row, &self.nulls]),
            None => {}
        }
        out.effort += row.len();
        Ok(())
    }

    fn write(&self, pairs: &Pairs, out: &mut Output) -> Result<()> {
        for ((pair, weight), passes) in pairs.iter().zip(self.condition.test(pairs.iter(), out)?) {
            if passes {
                out.rows.push(weight, &[pair]);
            } else if self.plan.keeps_unmatched {
                out.rows.push(weight, &[cell::split(pair, self.left_width).0, &self.nulls]);
            }
        }
        Ok(())
    }

    /// Drops the versions that a later one has replaced by `watermark`, and sets a timer for the next.
    fn drop_replaced(&self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let (mut passed, mut next, mut is_deleted) = (Vec::new(), None, false);
        group.scan(&[VERSION], |entry, values| {
            let goes_on = self.due(entry) <= watermark && (passed.len() < 2 || !out.is_full(0));
            out.effort += entry.len();
            if goes_on {
                is_deleted = values.is_empty();
                passed.push(entry.to_vec())
            } else {
                next = Some(self.due(entry))
            }
            goes_on
        })?;
        next.into_iter().for_each(|due| out.set_timer(due, group));
        if let Some(last) = passed.last().filter(|_| is_deleted) {
            out.note_deletion(&last[1..], group.key());
        }
        passed.iter().rev().skip(1).try_for_each(|entry| group.remove(entry))
    }
}

impl Operator for Lookup {
    fn remembers_deletions(&self) -> bool {
        true
    }

    fn forget_deleted(&mut self, key: &[u8], before: Millis, cx: &mut Context<'_>) -> Result<()> {
        let (mut group, _) = cx.store.group(key, cx.state)?;
        let first = group.first(&[VERSION])?.filter(|(_, values)| values.is_empty()).map(|(entry, _)| entry.to_vec());
        let has_passed = |entry: &Vec<u8>| stored_at(&entry[1..]) < before && self.due(entry) <= cx.watermark;
        first.filter(has_passed).map_or(Ok(()), |entry| group.remove(&entry))
    }

    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let (is_table, by_event_time) = (work.port == 1, self.plan.as_of.is_some());
        let (may_look, mut pairs) = (!by_event_time && cx.watermark > BEGINNING, Pairs::default());
        let (mut row, mut entry) = (Vec::new(), Vec::new());
        cx.for_each_row(work, |group, rest, weight, out| {
            if is_table {
                let (version, values) = version_and_values(rest);
                let entry = [&[VERSION], version].concat();
                group.put(&entry, values.unwrap_or_default())?;
                if !by_event_time {
                    return self.drop_replaced(group, BEGINNING + 1, out);
                }
                out.set_timer(self.due(&entry), group);
                return Ok(());
            }
            row.clear();
            [group.key(), rest].into_iter().for_each(|part| row.extend_from_slice(part));
            if may_look {
                return self.look_up(group, &row, weight, &mut pairs, out);
            }
            entry.clear();
            entry.push(WAITING);
            cell::put_int(&mut entry, self.time(&row));
            entry.extend_from_slice(rest);
            group.count(&entry, weight)?;
            if group.first(&[WAITING])?.is_some_and(|(first, _)| first == entry) {
                out.set_timer(self.due(&entry), group);
            }
            Ok(())
        })?;
        self.write(&pairs, cx.out)
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let (key, mut pairs, mut waiting, mut next) = (group.key(), Pairs::default(), Rows::default(), None);
        group.scan(&[WAITING], |entry, count| {
            let is_due = entry[0] == WAITING && self.due(entry) <= watermark;
            if is_due {
                waiting.push(cell::int(count), &[key, cell::split(&entry[1..], 1).1]);
            }
            is_due && !out.is_full(waiting.size())
        })?;
        let mut done = 0;
        for (row, weight) in waiting.iter() {
            self.look_up(group, row, weight, &mut pairs, out)?;
            done += 1;
            if out.is_full(0) {
                break;
            }
        }
        group.drain(&[WAITING], |entry, _| {
            next = (done == 0 && entry[0] == WAITING).then(|| self.due(entry));
            done -= 1;
            done >= 0
        })?;
        next.into_iter().for_each(|due| out.set_timer(due, group));
        if next.is_none_or(|due| due > watermark) {
            self.drop_replaced(group, watermark, out)?;
        }
        self.write(&pairs, out)
    }
}

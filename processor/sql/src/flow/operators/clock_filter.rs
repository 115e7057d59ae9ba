//! A filter on `now()`. Rows enter and leave it as the clock advances.
//!
//! Its key is the columns that the conditions read, so all rows of a group enter at one time and leave at one time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};
use logmill_formats::{Column, ColumnType};
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{END, Millis};

use super::{Context, Operator, Output, WAITING};
use crate::cell;
use crate::cell::columns::to_arrays;
use crate::expr::{Calc, Expr};
use crate::flow::rows::Work;
use crate::functions::StepClock;
use crate::plan::ClockFilter;

/// Like [`WAITING`], it is followed by a row, and its value is the row's count.
const SHOWN: u8 = 1;
/// Its value is when the group's rows enter, and when they leave.
const SPAN: &[u8] = &[2];

/// Times are searched from 1970 to the year 2248, which nanoseconds can hold too.
const TIME_BITS: u32 = 43;

pub(super) struct FollowClock {
    input: Vec<Column>,
    key: Vec<usize>,
    /// Each is over the key and then a time that stands for `now()`. It is absent if it has no conditions.
    enters: Option<Calc>,
    stays: Option<Calc>,
    clock: StepClock,
}

/// For each row, the first time at which `conditions` give `answer`. A row that makes them fail gets its reason noted.
fn first_times(
    conditions: &Calc,
    answer: bool,
    key: &[ArrayRef],
    failed: &mut [Option<String>],
) -> Result<Vec<Millis>> {
    let mut times: Vec<Millis> = vec![0; failed.len()];
    for step in (0..TIME_BITS).rev().map(|bit| 1 << bit) {
        let probes = TimestampMillisecondArray::from_iter_values(times.iter().map(|time| time + step - 1));
        let tested = conditions.run([key, &[Arc::new(probes) as ArrayRef]].concat(), times.len())?.unwrap_or_default();
        tested.failed.into_iter().for_each(|(row, reason)| failed[row] = Some(reason));
        let mut kept = tested.kept.into_iter().peekable();
        for (row, time) in times.iter_mut().enumerate() {
            if kept.next_if_eq(&row).is_some() != answer {
                *time += step;
            }
        }
    }
    Ok(times.into_iter().map(|time| if time == (1 << TIME_BITS) - 1 { END } else { time }).collect())
}

impl FollowClock {
    pub fn new(plan: &ClockFilter, input: &[Column], width: usize, clock: &StepClock) -> Result<Self> {
        let over = [&input[..width], &[Column::new("now", ColumnType::Timestamp { digits: 3 })]].concat();
        let compile = |conditions: &[Expr]| {
            let conditions: Vec<_> = conditions.iter().map(|condition| condition.with_now_in(width)).collect();
            (!conditions.is_empty()).then(|| Calc::new(&over, &conditions, &[], clock)).transpose()
        };
        Ok(Self {
            input: input.to_vec(),
            key: (0..width).collect(),
            enters: compile(&plan.enters)?,
            stays: compile(&plan.stays)?,
            clock: clock.clone(),
        })
    }

    /// When each row passes the filter, or why that cannot be computed.
    fn spans(&self, rows: &[&[u8]]) -> Result<Vec<Result<Range<Millis>, String>>> {
        let (key, mut failed) = (to_arrays(rows, &self.input, &self.key)?, vec![None; rows.len()]);
        let mut search = |conditions: &Option<Calc>, answer, otherwise| match conditions {
            Some(conditions) => first_times(conditions, answer, &key, &mut failed),
            None => Ok(vec![otherwise; rows.len()]),
        };
        let spans = search(&self.enters, true, 0)?.into_iter().zip(search(&self.stays, false, END)?);
        Ok(spans.zip(failed).map(|((from, until), failure)| failure.map_or(Ok(from..until), Err)).collect())
    }
}

/// A row goes where its equals are, also if their timer is due. So each retraction finds its insertion.
fn change(
    group: &mut Group<'_>,
    row: &[u8],
    weight: i64,
    span: Range<Millis>,
    now: Millis,
    out: &mut Output,
) -> Result<()> {
    let [waiting, shown] = [WAITING, SHOWN].map(|place| [&[place], row].concat());
    let is_kept = span.end != END;
    if group.get(&waiting)?.is_some() {
        return group.count(&waiting, weight).map(drop);
    } else if group.get(&shown)?.is_some() {
        out.rows.push(weight, &[group.key(), row]);
        return group.count(&shown, weight).map(drop);
    } else if span.is_empty() || is_kept && (weight < 0 || span.end <= now) {
        return Ok(());
    }
    let waits = weight > 0 && now < span.start;
    if !waits {
        out.rows.push(weight, &[group.key(), row]);
    }
    if waits || is_kept {
        group.count(if waits { &waiting } else { &shown }, weight)?;
        group.put(SPAN, &cell::ints(&[span.start, span.end]))?;
        out.set_timer(if waits { span.start } else { span.end }, group);
    }
    Ok(())
}

impl Operator for FollowClock {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let (rows, weights) = work.piece();
        for ((row, weight), span) in rows.iter().zip(weights).zip(self.spans(&rows)?) {
            match span {
                Ok(span) => {
                    let (mut group, rest) = cx.store.group(row, cx.state)?;
                    change(&mut group, rest, weight, span, self.clock.get(), cx.out)?;
                }
                Err(reason) => cx.out.fail(row, weight, &self.input, reason)?,
            }
        }
        work.pass(rows.len());
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, now: Millis, out: &mut Output) -> Result<()> {
        let Some(span) = group.get(SPAN)?.map(|span| cell::int(span)..cell::int(cell::nth(span, 1))) else {
            return Ok(());
        };
        let has_left = span.end <= now;
        while let Some((entry, count)) = group.first(&[])?.map(|(entry, value)| (entry.to_vec(), cell::int(value))) {
            let (place, row) = (entry[0], &entry[1..]);
            if place == SHOWN && !has_left {
                out.set_timer(span.end, group);
                break;
            } else if out.is_full(group.effort()) {
                out.set_timer(now, group);
                break;
            }
            group.remove(&entry)?;
            if place == SHOWN {
                out.rows.push(-count, &[group.key(), row]);
            } else if place == WAITING && !has_left {
                out.rows.push(count, &[group.key(), row]);
                if span.end != END {
                    group.count(&[&[SHOWN], row].concat(), count)?;
                }
            }
        }
        Ok(())
    }
}

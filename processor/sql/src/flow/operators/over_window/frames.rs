//! Finds the ends of a row's frame among a partition's entries.
//!
//! A position is bytes that sort among the entries. The rows of a frame are those from one position to before another.

use chrono::{DateTime, Months};
use logmill_runtime::store::Group;
use logmill_types::Result;

use super::super::dirty::{after, first_within, last_within};
use super::super::sorted;
use super::{FIRST, LAST, ROW};
use crate::cell::{self, NULL};
use crate::plan::{Distance, FrameBound, OverWindow, WindowFrame};

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// One end of the current row's frame.
#[derive(Default)]
pub(super) struct Edge {
    pub position: Vec<u8>,
    /// How many rows or groups it should be before the start of the partition.
    lacking: i64,
}

fn add_months(nanos: i128, months: i64) -> Option<i128> {
    let (day, count) = (nanos.div_euclid(NANOS_PER_DAY), Months::new(months.unsigned_abs().try_into().ok()?));
    let date = DateTime::from_timestamp(i64::try_from(day * 86_400).ok()?, 0)?;
    let moved = if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }?;
    Some(nanos + i128::from((moved - date).num_days()) * NANOS_PER_DAY)
}

impl Distance {
    /// Returns the cell of a value that is moved up or down by this. A time between two units is rounded as asked.
    fn applied(&self, value: &[u8], sign: i64, rounds_up: bool) -> Vec<u8> {
        let mut moved = Vec::new();
        match *self {
            Self::Exact(upper, lower) => {
                let by = i128::from(upper) << 64 | i128::from(lower);
                cell::put_int(&mut moved, cell::wide(value).saturating_add(i128::from(sign) * by));
            }
            Self::Float(bits) => {
                let (value, by) = (cell::float(value), sign as f64 * f64::from_bits(bits));
                // An infinity that is moved back by infinity reaches every number.
                cell::put_float(&mut moved, if (value + by).is_nan() && !value.is_nan() { by } else { value + by });
            }
            Self::Time { months, days, nanos, nanos_per_unit } => {
                let (time, unit) = (cell::wide(value) * i128::from(nanos_per_unit), i128::from(nanos_per_unit));
                let time = add_months(time, sign * i64::from(months)).unwrap_or(i128::from(sign) << 100);
                let time = time + i128::from(sign) * (i128::from(days) * NANOS_PER_DAY + i128::from(nanos));
                cell::put_int(&mut moved, (time + if rounds_up { unit - 1 } else { 0 }).div_euclid(unit));
            }
        }
        moved
    }

    /// A fixed distance that is at least as long, wherever it starts.
    fn at_most(&self) -> Self {
        let Self::Time { months, days, nanos, nanos_per_unit } = *self else { return self.clone() };
        let days = months.saturating_abs().saturating_mul(31).saturating_add(days.saturating_abs());
        Self::Time { months: 0, days, nanos: nanos.saturating_abs(), nanos_per_unit }
    }
}

impl FrameBound {
    /// The bound from which a row sees the rows whose frames reach it by this bound. It is never on the near side.
    fn mirrored(&self, is_before: bool) -> Self {
        let outward = |count: i64| if is_before { (-count).min(0) } else { (-count).max(0) };
        match self {
            Self::Unbounded => Self::Unbounded,
            Self::Rows(count) => Self::Rows(outward(*count)),
            Self::Groups(count) => Self::Groups(outward(*count)),
            Self::Range { is_before: own, by } if *own != is_before => Self::Range { is_before, by: by.at_most() },
            Self::Range { .. } => Self::Groups(0),
        }
    }
}

impl OverWindow {
    /// What the entries of a row and its peers begin with.
    pub(super) fn peers_of(&self, key: &[u8], entry: &[u8]) -> Vec<u8> {
        let mut prefix = Vec::new();
        sorted::begin_entry(ROW, &self.order[..self.declared], key, sorted::payload(entry), &mut prefix);
        prefix
    }

    /// What `bound` counts as one: the entry's row, or its group of peers.
    fn unit(&self, bound: &FrameBound, key: &[u8], entry: &[u8]) -> Vec<u8> {
        if matches!(bound, FrameBound::Rows(_)) { entry.to_vec() } else { self.peers_of(key, entry) }
    }

    fn step_forward(&self, bound: &FrameBound, position: &[u8], group: &mut Group<'_>) -> Result<Option<Vec<u8>>> {
        Ok(first_within(group, position, LAST)?.map(|(next, _)| after(&self.unit(bound, group.key(), &next))))
    }

    /// Finds an end of the frame of `entry`, which need not be in the partition any more.
    pub(super) fn edge(&self, bound: &FrameBound, is_end: bool, entry: &[u8], group: &mut Group<'_>) -> Result<Edge> {
        let (key, at) = (group.key(), |position| Ok(Edge { position, lacking: 0 }));
        let steps = match bound {
            FrameBound::Unbounded => return at(if is_end { LAST } else { FIRST }.to_vec()),
            FrameBound::Rows(count) | FrameBound::Groups(count) => count + i64::from(is_end),
            FrameBound::Range { is_before, by } => {
                let (order, mut position) = (self.order[0], vec![ROW]);
                let value = cell::cells(key).chain(cell::cells(sorted::payload(entry))).nth(order.at).unwrap_or(NULL);
                let sign = if *is_before == order.descending { 1 } else { -1 };
                let moved =
                    if value == NULL { NULL.to_vec() } else { by.applied(value, sign, is_end == order.descending) };
                cell::put_sorted(&mut position, &moved, order.descending, order.nulls_first);
                return at(if is_end { after(&position) } else { position });
            }
        };
        let mut position = self.unit(bound, key, entry);
        for lacking in (1..=-steps).rev() {
            let Some(before) = last_within(group, FIRST, &position)? else { return Ok(Edge { position, lacking }) };
            position = self.unit(bound, key, &before);
        }
        if steps > 0 {
            position = after(&position);
        }
        for _ in 1..steps {
            let Some(next) = self.step_forward(bound, &position, group)? else { break };
            position = next;
        }
        at(position)
    }

    /// Moves an end of the frame on to `entry`, from the row just before it.
    pub(super) fn follow(
        &self,
        (bound, is_end): (&FrameBound, bool),
        (entry, is_peer): (&[u8], bool),
        edge: &mut Edge,
        group: &mut Group<'_>,
    ) -> Result<()> {
        match bound {
            FrameBound::Unbounded => {}
            FrameBound::Groups(_) | FrameBound::Range { .. } if is_peer => {}
            FrameBound::Range { .. } => *edge = self.edge(bound, is_end, entry, group)?,
            _ if edge.lacking > 0 => edge.lacking -= 1,
            _ => edge.position = self.step_forward(bound, &edge.position, group)?.unwrap_or(LAST.to_vec()),
        }
        Ok(())
    }

    /// Returns the positions between which rows can have `entry` in a frame, or have had it. Frames that are the whole
    /// partition are left out.
    pub(super) fn reach(&self, entry: &[u8], group: &mut Group<'_>) -> Result<(Vec<u8>, Vec<u8>)> {
        let (mut from, mut to) = (entry.to_vec(), after(entry));
        for WindowFrame { start, end } in self.frames.iter().filter(|frame| **frame != WindowFrame::WHOLE) {
            from = from.min(self.edge(&end.mirrored(true), false, entry, group)?.position);
            to = to.max(self.edge(&start.mirrored(false), true, entry, group)?.position);
        }
        Ok((from, to))
    }
}

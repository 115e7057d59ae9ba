//! OVER and LAG. Rows are taken in order of time. Each enters the frame, and leaves it again as a retraction.

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{END, Millis};

use super::aggregate::Totals;
use super::sorted::{self, Waiting};
use super::{Context, Operator, Output};
use crate::cell::{self, NULL};
use crate::flow::rows::Work;
use crate::plan::{Frame, Over};

/// A number that counts up, whose value is a row of the frame. An unbounded frame keeps none.
const FRAME: u8 = 3;
/// Rows of one time that are in the frame and have yet to be written.
const PEERS: u8 = 4;

pub(super) struct Frames {
    pub plan: Over,
    pub columns: Vec<Column>,
}

impl Frames {
    /// In the column's own units, which RANGE counts.
    fn exact_time(&self, key: &[u8], rest: &[u8]) -> i64 {
        cell::cells(key).chain(cell::cells(rest)).nth(self.plan.sequence.time.at).map_or(0, cell::int)
    }

    fn are_peers(&self, a: &[u8], b: &[u8]) -> bool {
        self.plan.sequence.order[..self.plan.declared].iter().all(|by| cell::nth(a, by.at) == cell::nth(b, by.at))
    }

    fn enter(&self, next: &Waiting, totals: &mut Totals, group: &mut Group<'_>) -> Result<()> {
        group.count(&next.entry, -1)?;
        totals.add(&self.plan.calls, &next.row, 1, group)?;
        if matches!(self.plan.frame, Frame::Rows(Some(_)) | Frame::Range(Some(_))) {
            let last = group.last_before(&[FRAME], &[FRAME + 1])?.map_or(0, |(last, _)| cell::int(&last[1..]));
            group.put(&[&[FRAME], &cell::ints(&[last + 1])[..]].concat(), sorted::payload(&next.entry))?;
        }
        Ok(())
    }

    /// Takes out the rows that are not in the frame of a row at `time`. Returns false if the piece ended first.
    fn leave(&self, time: i64, totals: &mut Totals, group: &mut Group<'_>, out: &mut Output) -> Result<bool> {
        while let Some((entry, rest)) = group.first(&[FRAME])?.map(|(entry, rest)| (entry.to_vec(), rest.to_vec()))
            && match self.plan.frame {
                Frame::Rows(Some(before)) => totals.sum.rows > before + 1,
                Frame::Range(Some(before)) => self.exact_time(group.key(), &rest) < time.saturating_sub(before),
                _ => false,
            }
        {
            group.remove(&entry)?;
            totals.add(&self.plan.calls, &[group.key(), &rest].concat(), -1, group)?;
            out.effort += rest.len();
            if matches!(self.plan.frame, Frame::Range(_)) && self.plan.sequence.waits && out.is_full(group.effort()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn write(&self, row: &[u8], weight: i64, totals: &Totals, group: &mut Group<'_>, out: &mut Output) -> Result<()> {
        let mut results = Vec::with_capacity(64);
        if let Err(reason) = totals.results(&self.plan.calls, group, &mut results)? {
            return out.fail(row, weight, &self.columns, reason);
        }
        if !self.plan.lags.is_empty() {
            let is_full = self.plan.frame == Frame::Rows(Some(totals.sum.rows - 1));
            let key = group.key();
            let first = group.first(&[FRAME])?.filter(|_| is_full).map(|(_, rest)| [key, rest].concat());
            for (at, otherwise) in &self.plan.lags {
                let otherwise = || otherwise.map_or(NULL, |at| cell::nth(row, at));
                results.extend_from_slice(first.as_ref().map_or_else(otherwise, |first| cell::nth(first, *at)));
            }
        }
        out.rows.push(weight, &[row, &results]);
        Ok(())
    }

    /// Does the next thing that is due, and returns whether there was one.
    fn advance(&self, watermark: Millis, totals: &mut Totals, group: &mut Group<'_>, out: &mut Output) -> Result<bool> {
        let (key, is_range) = (group.key(), matches!(self.plan.frame, Frame::Range(_)));
        let next = self.plan.sequence.first_waiting(group)?.filter(|next| next.time < watermark);
        let peer = if is_range {
            group.first(&[PEERS])?.map(|(entry, count)| (entry.to_vec(), cell::int(count)))
        } else {
            None
        };
        let peers = peer.as_ref().map(|(entry, _)| [key, sorted::payload(entry)].concat());
        if let Some(next) = next.filter(|next| peers.as_ref().is_none_or(|peer| self.are_peers(peer, &next.row))) {
            self.enter(&next, totals, group)?;
            if is_range {
                group.count(&[&[PEERS], &next.entry[1..]].concat(), 1)?;
            } else if self.leave(0, totals, group, out)? {
                self.write(&next.row, 1, totals, group, out)?;
            }
        } else if let Some(((entry, count), row)) = peer.zip(peers) {
            if self.leave(self.exact_time(&row, &[]), totals, group, out)? {
                group.remove(&entry)?;
                self.write(&row, count, totals, group, out)?;
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl Operator for Frames {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, rest, weight, out| {
            self.plan.sequence.hold(group, rest, weight, 0, out)?;
            if self.plan.sequence.waits {
                return Ok(());
            }
            let mut totals = Totals::default();
            totals.load(&self.plan.calls, group)?;
            while self.advance(END, &mut totals, group, out)? {}
            totals.save(group)
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let mut totals = Totals::default();
        totals.load(&self.plan.calls, group)?;
        let mut has_more = self.advance(watermark, &mut totals, group, out)?;
        while has_more && !out.is_full(group.effort()) {
            has_more = self.advance(watermark, &mut totals, group, out)?;
        }
        let (key, units) = (group.key(), self.plan.sequence.time.units_per_milli);
        if has_more || !self.leave(watermark.saturating_mul(units), &mut totals, group, out)? {
            out.set_timer(watermark, group);
        } else if let Some(next) = self.plan.sequence.first_waiting(group)? {
            out.set_timer(next.time + 1, group);
        } else if let Frame::Range(Some(before)) = self.plan.frame
            && let Some((_, last)) = group.last_before(&[FRAME], &[FRAME + 1])?
        {
            let leaves_at = self.exact_time(key, last).saturating_add(before).div_euclid(units) + 1;
            out.set_timer(leaves_at.max(watermark.saturating_add(1)), group);
        }
        if totals.sum.rows == 0 { Totals::forget(group) } else { totals.save(group) }
    }
}

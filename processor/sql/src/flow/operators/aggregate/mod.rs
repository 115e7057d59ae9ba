//! GROUP BY. A step's rows are first aggregated where they are, and each group's owner merges those parts.

pub(in crate::flow) mod bag;
mod local;
pub(in crate::flow) mod part;
mod results;
mod scalar;
mod sessions;
mod totals;

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;

pub(super) use self::local::LocalAggregate;
use self::results::Results;
pub(in crate::flow) use self::scalar::Scalar;
pub(super) use self::sessions::SessionMerger;
pub(in crate::flow) use self::totals::Totals;
use super::stateless::Project;
use super::{Context, Operator, Output};
use crate::cell;
use crate::flow::rows::{PIECE_BYTES, Work};
use crate::plan::{Call, Closing, Emit, JobOptions, Node, Op, Slices};
use crate::strings::Strings;

/// What a group's record takes beyond its cells, and what each of its results does, about.
const RECORD_BYTES: usize = 48;
const RESULT_BYTES: usize = 20;

/// What a changed group adds to a step beyond its key, in state and in output, about.
pub(super) fn group_bytes(calls: &[Call]) -> usize {
    2 * (RECORD_BYTES + RESULT_BYTES * calls.len())
}

pub(super) struct Aggregate {
    closing: Option<Closing>,
    slices: Option<Slices>,
    options: JobOptions,
    key_width: usize,
    results: Results,
    /// Whether a group's row waits for the end of the step. It does unless the size of a result is unknown.
    defers: bool,
    /// The keys of the groups whose rows wait. Those groups are tagged.
    pending: Strings,
    pending_bytes: usize,
    totals: Totals,
}

impl Aggregate {
    pub fn new(node: &Node, options: JobOptions, upserts: Option<Project>) -> Option<Self> {
        let (Op::Aggregate { calls, closing, shown, slices, .. }, key_width) = (node.op.clone(), node.keying.width)
        else {
            return None;
        };
        let defers = !calls.iter().any(|call| call.reads_bag() && !call.is_retired);
        let results = Results::new((calls, shown), (node.columns.clone(), key_width), upserts);
        let (pending, totals) = Default::default();
        Some(Self { closing, slices, options, key_width, results, defers, pending, pending_bytes: 0, totals })
    }

    #[inline]
    fn merge(&mut self, key: &[u8], part: &[u8], weight: i64, cx: &mut Context<'_>) -> Result<()> {
        let (mut group, totals) = (cx.store.group_of(key, cx.state)?, &mut self.totals);
        let is_new = !totals.load(&self.results.calls, &mut group)?;
        if is_new {
            let is_written =
                |closing: Closing| closing.emit == Emit::Update || closing.end.read(key) <= cx.written_until;
            totals.is_due = self.closing.is_none_or(is_written);
        }
        // An earlier part may have been what changed the group.
        let has_changed = totals.merge(&self.results.calls, part, &mut group)? || is_new || weight > 1;
        let is_gone = weight > 0 && totals.sum.rows <= 0 && !key.is_empty();
        let is_due = weight > 0 && totals.is_due && (has_changed || is_gone || self.results.compares_each_time());
        let is_written = is_due && (is_gone || !self.defers);
        if is_written {
            self.results.write(totals, &mut group, !is_gone, cx.out)?;
        }
        if is_gone {
            group.clear(usize::MAX)?;
        } else {
            totals.save(&mut group)?;
        }
        if is_written {
            return self.results.flush(totals, cx);
        }
        if is_due && std::mem::replace(group.tag(), 1) == 0 {
            self.pending.push(key);
            self.pending_bytes += 2 * key.len() + totals.size() + group_bytes(&self.results.calls) / 2;
        }
        Ok(())
    }

    /// Merges a slice's part into each window that holds the slice. Returns false if the piece ended first.
    fn merge_slice(&mut self, row: (&[u8], &[u8], i64), work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<bool> {
        let (Some(slices), (key, part, weight)) = (self.slices.take(), row) else { return Ok(true) };
        let (at, bound) = slices.bounds[0];
        let time = cell::int(cell::nth(key, at)) - bound.of((0, 1));
        let spans = slices.window.spans(time).filter(|(start, _)| self.options.writes_window(*start));
        let spans: smallvec::SmallVec<[_; 16]> = spans.collect();
        let (mut window_key, done) =
            (Vec::with_capacity(key.len() + 16), work.count_within_row().unwrap_or(0) as usize);
        let mut next = done;
        while next < spans.len() && (next == done || !cx.is_full()) {
            window_key.clear();
            for (at, cell) in cell::cells(key).enumerate() {
                match slices.bounds.iter().find(|(own, _)| *own == at) {
                    Some((_, bound)) => cell::put_int(&mut window_key, bound.of(spans[next])),
                    None => window_key.extend_from_slice(cell),
                }
            }
            self.merge(&window_key, part, weight, cx)?;
            next += 1;
        }
        self.slices = Some(slices);
        if next < spans.len() {
            work.cursor.within_row = cell::ints(&[next as i64]).to_vec();
        }
        Ok(next >= spans.len())
    }
}

impl Operator for Aggregate {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let held_before = self.pending_bytes;
        while !cx.out.is_full(cx.store.effort() + self.pending_bytes.saturating_sub(held_before))
            && let Some((row, weight)) = work.rest().next()
        {
            // No row may be written between two parts of a group.
            if weight == 0 {
                self.flush(cx)?;
            }
            let (key, part) = cell::split(row, self.key_width);
            if self.slices.is_none() {
                cx.store.preload(work.rest().rows());
                self.merge(key, part, weight, cx)?;
            } else if !self.merge_slice((key, part, weight), work, cx)? {
                break;
            }
            work.pass(1);
        }
        Ok(())
    }

    /// The stage calls this for each group of a window that is swept or closed.
    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let stays = self.closing.is_some_and(|closing| watermark < closing.end.read(group.key()));
        if self.totals.load(&self.results.calls, group)? && !self.totals.is_due {
            self.results.write(&mut self.totals, group, stays, out)?;
            self.totals.is_due = true;
            if stays {
                self.totals.save(group)?;
            }
        }
        if stays { Ok(()) } else { group.clear(group.effort() + PIECE_BYTES).map(drop) }
    }

    fn held_bytes(&self) -> usize {
        self.pending_bytes
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        for key in self.pending.iter() {
            let mut group = cx.store.group_of(key, cx.state)?;
            *group.tag() = 0;
            if self.totals.load(&self.results.calls, &mut group)?
                && self.results.write(&mut self.totals, &mut group, true, cx.out)?
            {
                self.totals.save(&mut group)?;
            }
            if self.results.is_full() {
                self.results.flush(&mut self.totals, cx)?;
            }
        }
        self.pending.clear();
        self.pending_bytes = 0;
        self.results.flush(&mut self.totals, cx)
    }
}

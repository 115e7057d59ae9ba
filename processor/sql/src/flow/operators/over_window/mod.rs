//! Window functions over rows that can change, or that come in any order.
//!
//! A partition's rows are kept in order, each with the results that were last written for it. A change marks the rows
//! whose frames reach it. A sweep then computes those again, and writes the ones whose results differ. Ranks follow
//! from those of the row before, so the sweep goes on past the marked rows until the ranks are as they were.

mod frames;
mod partition;

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{BEGINNING, Millis};

use self::frames::Edge;
use self::partition::{Numbers, Partition};
use super::dirty::{self, Sweep, after, first_within};
use super::{Context, Operator, Output, sorted};
use crate::cell;
use crate::flow::rows::{PIECE_BYTES, Work};
use crate::plan::{Numbering, OverWindow, WindowResult};

/// One copy of a row, with the copy's number as its last cell. The value is its `Numbers`, and then its results if
/// it has been written.
const ROW: u8 = 5;
const FIRST: &[u8] = &[ROW];
const LAST: &[u8] = &[ROW + 1];
/// The partition's window has closed, and what is left of it is being removed.
const CLOSED: &[u8] = &[0xfe];

pub(super) struct WindowFunctions {
    plan: OverWindow,
    columns: Vec<Column>,
    /// Which of a row's `Numbers` the results need.
    needed: [bool; 3],
}

/// The row that a sweep has just passed.
struct Passed {
    peers: Vec<u8>,
    numbers: Numbers,
}

fn numbers_and_results(value: &[u8]) -> (Numbers, &[u8]) {
    ([0, 1, 2].map(|at| cell::int(cell::nth(value, at))), cell::split(value, 3).1)
}

impl WindowFunctions {
    pub fn new(plan: OverWindow, columns: &[Column]) -> Self {
        let mut needed = [false; 3];
        for result in &plan.results {
            match result {
                WindowResult::Number(Numbering::RowNumber) | WindowResult::Tile(_) => needed[0] = true,
                WindowResult::Number(Numbering::Rank) | WindowResult::PercentRank => needed[..2].fill(true),
                WindowResult::Number(Numbering::DenseRank) => needed[2] = true,
                _ => {}
            }
        }
        Self { plan, columns: columns.to_vec(), needed }
    }

    /// When a partition's marked rows are swept.
    fn due(&self, group: &Group<'_>) -> Millis {
        self.plan.closing.map_or(BEGINNING, |closing| closing.read(group.key()))
    }

    /// Adds one copy of a row, or with a weight of -1 removes one.
    fn change(&self, group: &mut Group<'_>, rest: &[u8], weight: i64, out: &mut Output) -> Result<()> {
        let (key, mut entry) = (group.key(), Vec::new());
        sorted::begin_entry(ROW, &self.plan.order, key, rest, &mut entry);
        let (payload_at, mut copies) = (entry.len(), 0);
        entry.extend_from_slice(rest);
        if let Some((last, value)) = group.last_before(&entry, &after(&entry))? {
            let (_, results) = numbers_and_results(value);
            copies = cell::int(&last[entry.len()..]);
            if weight < 0 && !results.is_empty() {
                out.rows.push(-1, &[key, rest, results]);
            }
        } else if weight < 0 {
            return Ok(());
        }
        cell::put_int(&mut entry, copies + weight.max(0));
        let payload_bytes = entry.len() - payload_at;
        sorted::end_entry(&mut entry, payload_bytes);
        group.update(&entry, |_| (weight > 0).then(|| cell::ints(&[0; 3])))?;

        let mut partition = Partition::load(&self.plan, group)?;
        partition.note(&entry, weight, group)?;
        partition.save(group)?;
        let (from, to) =
            if self.plan.closing.is_some() { (FIRST.into(), LAST.into()) } else { self.plan.reach(&entry, group)? };
        if dirty::mark(group, &from, &to)? {
            out.set_timer(self.due(group), group);
        }
        out.effort += entry.len();
        Ok(())
    }

    /// Returns a row's numbers, and whether it is a peer of the row before it.
    fn number(&self, peers: &[u8], before: Option<&Passed>) -> (Numbers, bool) {
        let is_peer = before.is_some_and(|before| before.peers == peers);
        let [number, rank, dense_rank] = before.map_or([0; 3], |before| before.numbers);
        let numbers = if is_peer { [number + 1, rank, dense_rank] } else { [number + 1, number + 1, dense_rank + 1] };
        ([0, 1, 2].map(|at| if self.needed[at] { numbers[at] } else { 0 }), is_peer)
    }

    /// Makes `edges` the ends of each frame of `entry`. They are empty, or else those of the row before.
    fn find_frames(&self, entry: &[u8], is_peer: bool, edges: &mut Vec<Edge>, group: &mut Group<'_>) -> Result<()> {
        let bounds = self.plan.frames.iter().flat_map(|frame| [(&frame.start, false), (&frame.end, true)]);
        for (at, (bound, is_end)) in bounds.enumerate() {
            match edges.get_mut(at) {
                Some(edge) => self.plan.follow((bound, is_end), (entry, is_peer), edge, group)?,
                None => edges.push(self.plan.edge(bound, is_end, entry, group)?),
            }
        }
        Ok(())
    }

    /// Brings the rows of one marked range up to date. Returns false if the piece ended first.
    fn sweep(
        &self,
        sweep: &mut Sweep,
        partition: &mut Partition<'_>,
        group: &mut Group<'_>,
        out: &mut Output,
    ) -> Result<bool> {
        let (key, mut edges) = (group.key(), Vec::new());
        let mut before = group.last_before(FIRST, &sweep.next)?.map(|(entry, value)| Passed {
            peers: self.plan.peers_of(key, entry),
            numbers: numbers_and_results(value).0,
        });
        while let Some((entry, value)) = first_within(group, &sweep.next, LAST)? {
            let ((old_numbers, old), peers) = (numbers_and_results(&value), self.plan.peers_of(key, &entry));
            let (numbers, is_peer) = self.number(&peers, before.as_ref());
            if !sweep.covers(&entry, group)? && numbers == old_numbers {
                break;
            }
            self.find_frames(&entry, is_peer, &mut edges, group)?;
            let spans: Vec<_> = edges.chunks(2).map(|ends| [&ends[0].position[..], &ends[1].position]).collect();
            for (frame, span) in spans.iter().enumerate() {
                if !partition.slide(frame, *span, group, out)? {
                    return Ok(false);
                }
            }
            let row = [key, sorted::payload(&entry)].concat();
            let row = cell::split(&row, self.columns.len()).0;
            let new = match partition.results(row, numbers, &spans, group)? {
                Ok(results) => results,
                Err(reason) => out.fail(row, 1, &self.columns, reason).map(|()| Vec::new())?,
            };
            out.replace(row, Some(old).filter(|old| !old.is_empty()), Some(&new[..]).filter(|new| !new.is_empty()));
            group.put(&entry, &[&cell::ints(&numbers)[..], &new].concat())?;
            (sweep.next, before, out.effort) =
                (after(&entry), Some(Passed { peers, numbers }), out.effort + entry.len());
            if out.is_full(group.effort()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sweeps the marked ranges, and returns whether it has finished and the partition is no longer needed.
    fn sweep_all(&self, group: &mut Group<'_>, out: &mut Output) -> Result<bool> {
        let mut partition = Partition::load(&self.plan, group)?;
        if partition.has_changed_for_all(group)? {
            dirty::mark(group, FIRST, LAST)?;
        }
        while let Some(mut sweep) = Sweep::begin(group)? {
            if !self.sweep(&mut sweep, &mut partition, group, out)? {
                out.set_timer(self.due(group), group);
                sweep.pause(group)?;
                return partition.save(group).map(|()| false);
            }
        }
        let is_over = partition.is_empty() || self.plan.closing.is_some();
        partition.save(group).map(|()| is_over)
    }
}

impl Operator for WindowFunctions {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        while let Some((row, weight)) = work.rest().next() {
            let (mut group, rest) = cx.store.group(row, cx.state)?;
            for left in (1..=work.count_within_row().unwrap_or(weight.abs())).rev() {
                if cx.out.is_full(group.effort()) {
                    work.cursor.within_row = cell::ints(&[left]).to_vec();
                    return Ok(());
                }
                self.change(&mut group, rest, weight.signum(), cx.out)?;
            }
            work.pass(1);
        }
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        if group.get(CLOSED)?.is_none() && !self.sweep_all(group, out)? {
            return Ok(());
        }
        if !group.clear(group.effort() + PIECE_BYTES)? {
            group.put(CLOSED, &[])?;
            out.set_timer(self.due(group), group);
        }
        Ok(())
    }
}

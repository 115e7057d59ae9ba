//! A partition's running totals, and the results of one of its rows.
//!
//! Each frame's totals are of the rows between two stored positions. They slide to the frame of the row that is being
//! computed, and a change between the positions goes into them at once. So they are right wherever a sweep stops.

use logmill_runtime::store::Group;
use logmill_types::{Result, codec};
use serde::{Deserialize, Serialize};

use super::super::aggregate::Totals;
use super::super::dirty::{after, first_within, last_within};
use super::super::{Output, sorted};
use super::{FIRST, LAST};
use crate::cell::{self, NULL};
use crate::error::decode_own;
use crate::plan::{Numbering, OverWindow, Pick, WindowFrame, WindowResult};

const HEADER: &[u8] = &[4];
/// With a pick's number and a row's entry, if the pick skips NULLs and that row has a value.
const NOT_NULL: u8 = 6;

/// From one position to before another.
pub(super) type Span<'a> = [&'a [u8]; 2];

/// A row's number, rank and dense rank. Those that no result needs are 0.
pub(super) type Numbers = [i64; 3];

#[derive(Serialize, Deserialize)]
struct Header {
    rows: i64,
    /// The rows that each frame's totals hold.
    held: Vec<[Vec<u8>; 2]>,
    /// What every row's results depend on, as it was when all rows were last marked.
    shared: Vec<u8>,
}

pub(super) struct Partition<'a> {
    plan: &'a OverWindow,
    header: Header,
    totals: Totals,
    /// The calls' results, unless the totals have changed since.
    results: Option<Result<Vec<u8>, String>>,
}

fn index_of(result: usize, entry: &[u8]) -> Vec<u8> {
    [&[NOT_NULL], &(result as u16).to_be_bytes()[..], entry].concat()
}

/// Returns the tile of a row. The first tiles have one row more, if the rows do not divide evenly.
fn tile(number: i64, rows: i64, tiles: i64) -> i64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    let in_larger = larger * (size + 1);
    if number <= in_larger {
        (number - 1) / (size + 1) + 1
    } else {
        larger + (number - 1 - in_larger) / size.max(1) + 1
    }
}

impl<'a> Partition<'a> {
    pub fn load(plan: &'a OverWindow, group: &mut Group<'_>) -> Result<Self> {
        let held =
            |frame: &WindowFrame| [FIRST, if *frame == WindowFrame::WHOLE { LAST } else { FIRST }].map(Vec::from);
        let new = || Ok(Header { rows: 0, held: plan.frames.iter().map(held).collect(), shared: Vec::new() });
        let (header, mut totals) = (group.get(HEADER)?.map_or_else(new, decode_own)?, Totals::default());
        totals.load(&plan.calls, group)?;
        Ok(Self { plan, header, totals, results: None })
    }

    pub fn save(mut self, group: &mut Group<'_>) -> Result<()> {
        self.totals.save(group)?;
        group.put(HEADER, &codec::encode(&self.header))
    }

    pub fn is_empty(&self) -> bool {
        self.header.rows == 0
    }

    fn add_to_totals(&mut self, frame: usize, entry: &[u8], weight: i64, group: &mut Group<'_>) -> Result<()> {
        let (OverWindow { calls, frame_of_call, .. }, row) =
            (self.plan, [group.key(), sorted::payload(entry)].concat());
        self.results = None;
        self.totals.add_to(calls, |call| frame_of_call[call] == frame, &row, weight, group)
    }

    /// Takes note of a row that has come, or with a weight of -1 has gone.
    pub fn note(&mut self, entry: &[u8], weight: i64, group: &mut Group<'_>) -> Result<()> {
        self.header.rows += weight;
        for frame in 0..self.plan.frames.len() {
            let [from, to] = &self.header.held[frame];
            if from[..] <= *entry && *entry < to[..] {
                self.add_to_totals(frame, entry, weight, group)?;
            }
        }
        let row = [group.key(), sorted::payload(entry)].concat();
        for (result, _) in self.plan.picks().filter(|(_, pick)| pick.skips_nulls && cell::nth(&row, pick.at) != NULL) {
            group.count(&index_of(result, entry), weight)?;
        }
        Ok(())
    }

    /// Makes a frame's totals those of `span`. Returns false if the piece ended first.
    pub fn slide(
        &mut self,
        frame: usize,
        [start, end]: Span<'_>,
        group: &mut Group<'_>,
        out: &mut Output,
    ) -> Result<bool> {
        let end = end.max(start);
        while self.plan.frame_of_call.contains(&frame) {
            let [from, to] = &mut self.header.held[frame];
            if from == to {
                (*from, *to) = (start.to_vec(), start.to_vec());
            }
            let first =
                |from: &[u8], to: &[u8], group: &mut Group<'_>| first_within(group, from, to).map(|it| Some(it?.0));
            let (weight, entry);
            if to[..] > *end {
                let limit = end.max(from).to_vec();
                (weight, entry) = (-1, last_within(group, &limit, to)?);
                *to = entry.clone().unwrap_or(limit);
            } else if from[..] < *start {
                let limit = start.min(to).to_vec();
                (weight, entry) = (-1, first(from, &limit, group)?);
                *from = entry.as_deref().map(after).map_or(limit.clone(), |next| next.min(limit));
            } else if to[..] < *end {
                (weight, entry) = (1, first(to, end, group)?);
                *to = entry.as_deref().map(after).map_or(end.to_vec(), |next| next.min(end.to_vec()));
            } else if from[..] > *start {
                (weight, entry) = (1, last_within(group, start, from)?);
                *from = entry.clone().unwrap_or(start.to_vec());
            } else {
                break;
            }
            let Some(entry) = entry else { continue };
            self.add_to_totals(frame, &entry, weight, group)?;
            out.effort += entry.len();
            if out.is_full(group.effort()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the picked row's value, or `None` if the frame has no such row.
    fn pick(result: usize, pick: &Pick, span: Span<'_>, group: &mut Group<'_>) -> Result<Option<Vec<u8>>> {
        let [mut from, mut to] = span.map(|it| if pick.skips_nulls { index_of(result, it) } else { it.to_vec() });
        let mut found = Vec::new();
        for _ in 0..pick.number {
            let next = match pick.from_end {
                true => last_within(group, &from, &to)?.inspect(|entry| to.clone_from(entry)),
                false => first_within(group, &from, &to)?.map(|(entry, _)| entry).inspect(|entry| from = after(entry)),
            };
            let Some(entry) = next else { return Ok(None) };
            found = entry;
        }
        Ok(cell::cells(group.key()).chain(cell::cells(sorted::payload(&found))).nth(pick.at).map(<[u8]>::to_vec))
    }

    fn of_calls(&mut self, group: &mut Group<'_>) -> Result<&Result<Vec<u8>, String>> {
        let known = match self.results.take() {
            Some(known) => known,
            None => {
                let mut cells = Vec::new();
                self.totals.results(&self.plan.calls, group, &mut cells)?.map(|()| cells)
            }
        };
        Ok(self.results.insert(known))
    }

    /// Whether something that all rows' results depend on has changed since the last call.
    pub fn has_changed_for_all(&mut self, group: &mut Group<'_>) -> Result<bool> {
        let (plan, mut shared) = (self.plan, Vec::new());
        let is_whole = |frame: usize| plan.frames[frame] == WindowFrame::WHOLE;
        for (at, result) in plan.results.iter().enumerate() {
            match result {
                WindowResult::Call(call) if is_whole(plan.frame_of_call[*call]) => {
                    _ = self.totals.result(&plan.calls, *call, group, &mut shared)?;
                }
                WindowResult::Pick(pick) if is_whole(pick.frame) => {
                    shared.extend(Self::pick(at, pick, [FIRST, LAST], group)?.unwrap_or_default());
                }
                WindowResult::PercentRank | WindowResult::CumeDist(_) | WindowResult::Tile(_) => {
                    cell::put_int(&mut shared, self.header.rows);
                }
                _ => {}
            }
            shared.push(0);
        }
        Ok(std::mem::replace(&mut self.header.shared, shared) != self.header.shared)
    }

    /// Returns a row's results, once each frame's totals have slid to its span. The inner error says why it has none.
    pub fn results(
        &mut self,
        row: &[u8],
        [number, rank, dense_rank]: Numbers,
        spans: &[Span<'_>],
        group: &mut Group<'_>,
    ) -> Result<Result<Vec<u8>, String>> {
        let (plan, rows, mut out) = (self.plan, self.header.rows, Vec::new());
        let calls = match self.of_calls(group)? {
            Ok(calls) => calls,
            Err(reason) => return Ok(Err(reason.clone())),
        };
        for (at, result) in plan.results.iter().enumerate() {
            match result {
                WindowResult::Call(call) => out.extend_from_slice(cell::nth(calls, *call)),
                WindowResult::Pick(pick) => {
                    let (found, otherwise) = (Self::pick(at, pick, spans[pick.frame], group)?, pick.otherwise);
                    out.extend_from_slice(found.as_deref().unwrap_or(otherwise.map_or(NULL, |at| cell::nth(row, at))));
                }
                WindowResult::Number(Numbering::RowNumber) => cell::put_int(&mut out, number),
                WindowResult::Number(Numbering::Rank) => cell::put_int(&mut out, rank),
                WindowResult::Number(Numbering::DenseRank) => cell::put_int(&mut out, dense_rank),
                WindowResult::PercentRank => cell::put_float(&mut out, (rank - 1) as f64 / (rows - 1).max(1) as f64),
                WindowResult::CumeDist(call) => {
                    cell::put_float(&mut out, cell::int(cell::nth(calls, *call)) as f64 / rows as f64);
                }
                WindowResult::Tile(tiles) => cell::put_int(&mut out, tile(number, rows, *tiles)),
            }
        }
        Ok(Ok(out))
    }
}

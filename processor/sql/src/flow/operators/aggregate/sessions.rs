//! Session windows that are only aggregated. Their totals are kept in place of their rows.
//!
//! Time is cut into slices as long as the gap, so the rows of a slice are all in one session. A key has an entry for
//! each slice, with its first and its last time and its part. Entries that no gap separates are merged when they are due.

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::part::{self, Sum};
use crate::cell::{self, Short};
use crate::flow::operators::{Context, Operator, Output, WAITING};
use crate::flow::rows::Work;
use crate::window::Bound;

/// Some rows of one session.
#[derive(Default)]
struct Span {
    first: Millis,
    last: Millis,
    sum: Sum,
    encoded: Vec<u8>,
}

impl Span {
    fn clear(&mut self) {
        (self.first, self.last) = (Millis::MAX, Millis::MIN);
        self.sum.clear();
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let (times, mut part) = cell::split(stored, 2);
        (self.first, self.last) = (self.first.min(cell::int(times)), self.last.max(cell::int(cell::nth(times, 1))));
        self.sum.merge(&mut part).map(drop)
    }

    fn save(&mut self, gap: Millis, group: &mut Group<'_>) -> Result<()> {
        self.encoded.clear();
        self.encoded.extend_from_slice(&cell::ints(&[self.first, self.last]));
        self.sum.encode(&mut self.encoded);
        group.put(&entry(self.first, gap), &self.encoded)
    }
}

fn entry(time: Millis, gap: Millis) -> Short {
    let mut entry = cell::ints(&[time.div_euclid(gap)]);
    entry.insert(0, WAITING);
    entry
}

pub(in crate::flow) struct SessionMerger {
    gap: Millis,
    /// The bounds that follow the key in the aggregate's key.
    bounds: Vec<Bound>,
    span: Span,
}

impl SessionMerger {
    pub fn new(gap: Millis, bounds: Vec<Bound>) -> Self {
        Self { gap, bounds, span: Span::default() }
    }
}

impl Operator for SessionMerger {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, slice, _, out| {
            let (entry, span) = (entry(cell::int(slice), self.gap), &mut self.span);
            span.clear();
            let is_new = group.get(&entry)?.map(|known| span.merge(known)).transpose()?.is_none();
            span.merge(slice)?;
            span.save(self.gap, group)?;
            if is_new && group.first(&[])?.is_some_and(|(first, _)| *first == *entry) {
                out.set_timer(span.last + self.gap + 1, group);
            }
            Ok(())
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let (span, mut merged, mut is_whole, mut count) = (&mut self.span, Ok(()), true, 0);
        span.clear();
        group.drain(&[], |_, stored| {
            let is_in = count == 0 || cell::int(stored) <= span.last + self.gap;
            is_whole = !is_in || count < 2 || !out.is_full(0);
            if is_in && is_whole {
                merged = std::mem::replace(&mut merged, Ok(())).and(span.merge(stored));
                (count, out.effort) = (count + 1, out.effort + stored.len());
            }
            is_in && is_whole
        })?;
        merged?;
        if count == 0 {
            return Ok(());
        }
        let end = span.last + self.gap;
        if !is_whole || end >= watermark {
            out.set_timer(if is_whole { end + 1 } else { watermark }, group);
            return span.save(self.gap, group);
        }
        out.rows.push_with(1, |out| {
            out.extend_from_slice(group.key());
            self.bounds.iter().for_each(|bound| cell::put_int(out, bound.of((span.first, end))));
            span.sum.encode(out);
            part::put_elements(out, std::iter::empty());
        });
        if let Some(last) = group.first(&[])?.map(|(_, next)| cell::int(cell::nth(next, 1))) {
            out.set_timer(last + self.gap + 1, group);
        }
        Ok(())
    }
}

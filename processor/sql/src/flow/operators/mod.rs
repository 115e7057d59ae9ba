//! The operators of a graph. Each takes insertions and retractions a piece at a time, so that a step can end anywhere.

mod aggregate;
pub(super) mod change_events;
mod clock_filter;
mod join;
mod latest;
mod over;
mod pattern;
mod rank;
mod session;
mod settle;
mod sorted;
mod stateless;
mod temporal;

use logmill_formats::Column;
use logmill_runtime::State;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::rows::{PIECE_BYTES, Rows, Work};
use super::store::{Group, Store};
use super::{cell, columns};
use crate::functions::StepClock;
use crate::plan::graph::{Clock, Graph, Node, Op};
use crate::window::Bound;

/// The first byte of a group's entries for rows that wait for the watermark. `state_ttl` spares such a group.
pub(super) const WAITING: u8 = 0;

pub(super) trait Operator: Send {
    /// Makes some progress in `work`, and stops once the piece is full.
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()>;

    /// Does some of what is due for one key, and sets a timer for the rest. No row before `watermark` is still to come.
    fn fire(&mut self, _: &mut Group<'_>, _watermark: Millis, _: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Whether it puts deleted keys in [`Output::deletions`].
    fn remembers_deletions(&self) -> bool {
        false
    }

    /// Forgets a key if its last change is a deletion that was stored before `before`. No older record can still come.
    fn forget_deleted(&mut self, _key: &[u8], _before: Millis, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// About how much [`Operator::flush`] would write.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Writes what it holds only in memory, since the step is ending.
    fn flush(&mut self, _: &mut Output) {}
}

pub(super) struct Context<'a> {
    pub store: &'a mut Store,
    pub state: &'a State,
    pub out: &'a mut Output,
    /// Of the operator's input, as of the last step.
    pub watermark: Millis,
}

impl Context<'_> {
    fn is_full(&self) -> bool {
        self.out.is_full(self.store.effort())
    }

    /// Gives `each` a row's group, the rest of the row and its weight, until the piece is full.
    fn for_each_row(
        &mut self,
        work: &mut Work<'_>,
        mut each: impl FnMut(&mut Group<'_>, &[u8], i64, &mut Output) -> Result<()>,
    ) -> Result<()> {
        while !self.is_full()
            && let Some((row, weight)) = work.next()
        {
            let (mut group, rest) = self.store.group(row, self.state)?;
            each(&mut group, rest, weight, self.out)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Output {
    pub rows: Rows,
    /// Each with a group's key.
    pub timers: Vec<(Millis, cell::Short)>,
    /// The keys that have been deleted, each after the time at which its record was stored.
    pub deletions: Vec<(Millis, cell::Short)>,
    /// Rows that could not be computed, as JSON, each with the reason.
    pub failures: Vec<(Vec<u8>, String)>,
    /// Work that shows neither in rows nor in state, in bytes.
    pub effort: usize,
}

impl Output {
    pub fn is_full(&self, state_effort: usize) -> bool {
        self.rows.size() + self.effort + state_effort >= PIECE_BYTES
    }

    fn set_timer(&mut self, time: Millis, group: &Group<'_>) {
        self.timers.push((time, cell::Short::from_slice(group.key())));
    }

    /// `version` is that of the change which deletes the key.
    fn note_deletion(&mut self, version: &[u8], key: &[u8]) {
        self.deletions.push((latest::stored_at(version), cell::Short::from_slice(key)));
    }

    /// A row that failed was never written, so its retraction has nothing to report.
    pub fn fail(&mut self, row: &[u8], weight: i64, over: &[Column], reason: String) -> Result<()> {
        if weight > 0 {
            let shown = columns::show(row, over)?;
            self.effort += shown.len() + reason.len();
            self.failures.push((shown, reason));
        }
        Ok(())
    }

    /// Replaces the row of a key, if it differs.
    fn replace(&mut self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        for (weight, row) in [(-1, old), (1, new)].into_iter().filter(|_| old != new) {
            row.into_iter().for_each(|row| self.rows.push(weight, &[key, row]));
        }
    }
}

impl Clock {
    /// `None` if the column is NULL.
    fn try_read(&self, row: &[u8]) -> Option<Millis> {
        let time = Some(cell::nth(row, self.at)).filter(|time| *time != cell::NULL)?;
        let time = cell::int(time).div_euclid(self.units_per_milli);
        Some(self.start_of.map_or(time, |window| window.end_of(time)).saturating_add(self.plus))
    }

    /// An event time is never NULL.
    fn read(&self, row: &[u8]) -> Millis {
        self.try_read(row).unwrap_or_default()
    }
}

fn put_bounds(out: &mut Vec<u8>, span: (Millis, Millis)) {
    Bound::ALL.into_iter().for_each(|bound| cell::put_int(out, bound.of(span)));
}

/// For any node but a scan and the last.
pub(super) fn build(graph: &Graph, node: &Node, clock: &StepClock) -> Result<Box<dyn Operator>> {
    let inputs: Vec<_> = node.inputs.iter().map(|port| &graph.nodes[port.node].columns[..]).collect();
    let (input, width) = (inputs.first().copied().unwrap_or_default(), node.keying.width);
    Ok(match node.op.clone() {
        Op::Calc(calc) => Box::new(stateless::Project::new(input, &node.columns, &calc, clock)?),
        Op::Union => Box::new(stateless::Union),
        Op::Windows { window, time } => Box::new(stateless::Windows { window, time, options: graph.options }),
        Op::Unnest { arrays, keeps_null, keeps_empty } => {
            Box::new(stateless::Unnest { arrays, keeps_null, keeps_empty })
        }
        Op::Latest { in_order } => Box::new(latest::Latest { in_order }),
        Op::ChangeEvents => Box::new(change_events::ChangeEvents::new(&input[..width])),
        Op::Combine { calls } => Box::new(aggregate::Combine::new(width, calls)),
        Op::Aggregate { calls, closing, shown } => Box::new(aggregate::Aggregate {
            calls,
            closing,
            shown,
            grace: graph.options.grace,
            columns: node.columns.clone(),
        }),
        Op::Join(join) => Box::new(join::Joining::new(*join, width, [input, inputs[1]], clock)?),
        Op::Temporal(temporal) => Box::new(temporal::Lookup::new(temporal, input.len(), &node.columns, clock)?),
        Op::Rank(rank) => Box::new(rank::Ranking::new(rank)),
        Op::Session { sequence, gap } => Box::new(session::Sessions { sequence, gap }),
        Op::Over(over) => Box::new(over::Frames { plan: over, columns: input.to_vec() }),
        Op::Pattern(pattern) => Box::new(pattern::Matcher::new(*pattern, input, &node.columns[width..], clock)?),
        Op::ClockFilter(filter) => Box::new(clock_filter::FollowClock::new(&filter, input, width, clock)?),
        Op::Settle => Box::new(settle::Settle),
        Op::Repeat => Box::new(stateless::Repeat),
        Op::Copies => Box::new(settle::Copies),
        Op::Scan(_) | Op::Write(_) => return Err(Error::internal("the plan reads or writes in its middle")),
    })
}

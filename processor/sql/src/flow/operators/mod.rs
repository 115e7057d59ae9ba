//! The operators of a plan. Each takes insertions and retractions a piece at a time, so that a step can end anywhere.

pub(super) mod aggregate;
mod as_of;
pub(super) mod change_events;
mod clock_filter;
mod dirty;
mod join;
pub(super) mod latest;
mod lookup;
mod materialize;
mod over;
mod over_window;
mod pattern;
mod rank;
mod session;
mod sorted;
mod stateless;
mod temporal;
mod values;

use logmill_formats::Column;
use logmill_runtime::State;
use logmill_runtime::store::{Group, Store};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::rows::{Columns, PIECE_BYTES, Rows, Work};
use crate::cell::{self, columns};
use crate::expr::Expr;
use crate::functions::StepClock;
use crate::plan::{Calc, Op, Plan};
use crate::window::Bound;

/// The first byte of a group's entries for rows that wait for the watermark. `state_ttl` spares such a group.
pub(super) const WAITING: u8 = 0;

pub(super) trait Operator: Send {
    /// Makes some progress in `work`, and stops once the piece is full.
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()>;

    /// Takes all of a scan's rows as they are, or returns false.
    fn take_columns(&mut self, _: &Columns) -> bool {
        false
    }

    /// Tells it that its rows are shuffled among this many tasks.
    fn share_among(&mut self, _tasks: usize) {}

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
    fn flush(&mut self, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Context<'a> {
    pub store: &'a mut Store,
    pub state: &'a State,
    pub out: &'a mut Output,
    /// Of the operator's input, as of the last step.
    pub watermark: Millis,
    /// The rows of the windows that end by this have been written, or are being written.
    pub written_until: Millis,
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
        while !self.is_full() {
            self.store.preload(work.rest().rows());
            let Some((row, weight)) = work.next() else { break };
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
    #[inline]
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

fn put_bounds(out: &mut Vec<u8>, span: (Millis, Millis)) {
    Bound::ALL.into_iter().for_each(|bound| cell::put_int(out, bound.of(span)));
}

/// An operator that writes nothing of its own, for a task that has no part in a node.
pub(super) fn idle() -> Box<dyn Operator> {
    Box::new(stateless::Union)
}

/// For any node but a scan and the last.
pub(super) fn build(plan: &Plan, id: usize, clock: &StepClock) -> Result<Box<dyn Operator>> {
    let (node, misplaced) = (&plan.nodes[id], || Error::internal("the plan reads or writes in its middle"));
    let reader = plan.nodes.iter().find(|reader| reader.inputs.iter().any(|port| port.node == id));
    let reader = reader.ok_or_else(misplaced)?;
    let inputs: Vec<_> = node.inputs.iter().map(|port| &plan.nodes[port.node].columns[..]).collect();
    let (input, width) = (inputs.first().copied().unwrap_or_default(), node.keying.width);
    Ok(match node.op.clone() {
        Op::Calc(_) if plan.nodes[node.inputs[0].node].op.upserts() => Box::new(stateless::Union),
        Op::Calc(calc) => Box::new(stateless::Project::new(input, &node.columns, &calc, clock)?),
        Op::Union => Box::new(stateless::Union),
        Op::Windows { window, time, by_slice: false } => {
            Box::new(stateless::Windows { window, time, options: plan.options })
        }
        // A slice that begins before the job does may still be part of a window that is written.
        Op::Windows { window, time, by_slice: true } => {
            Box::new(stateless::Windows { window: window.slices(), time, options: Default::default() })
        }
        Op::Unnest { arrays, keeps_null, keeps_empty } => {
            Box::new(stateless::Unnest { arrays, keeps_null, keeps_empty })
        }
        Op::Latest { in_order, upserts } => Box::new(latest::Latest { in_order, upserts }),
        Op::ChangeEvents => Box::new(change_events::ChangeEvents::new(&input[..width])),
        Op::LocalAggregate { calls, sessions } => {
            let slices = if let Op::Aggregate { slices, .. } = &reader.op { slices.as_ref() } else { None };
            let later_bytes = aggregate::group_bytes(&calls) * slices.map_or(1, |slices| slices.window.per_record());
            Box::new(aggregate::LocalAggregate::new((input, width), calls, sessions, later_bytes))
        }
        Op::Aggregate { upserts, .. } => {
            let project = upserts.then(|| match &reader.op {
                Op::Calc(calc) => stateless::Project::new(&node.columns, &reader.columns, calc, clock),
                _ => {
                    let values = (0..node.columns.len()).map(|at| Some(Expr::column(at))).collect();
                    stateless::Project::new(&node.columns, &node.columns, &Calc { values, ..Calc::default() }, clock)
                }
            });
            Box::new(aggregate::Aggregate::new(node, plan.options, project.transpose()?).ok_or_else(misplaced)?)
        }
        Op::SessionMerger { gap, bounds } => Box::new(aggregate::SessionMerger::new(gap, bounds)),
        Op::Join(join) => Box::new(join::Joining::new(*join, width, [input, inputs[1]], clock)?),
        Op::Temporal(temporal) => Box::new(temporal::Lookup::new(temporal, input.len(), &node.columns, clock)?),
        Op::Lookup(lookup) => Box::new(lookup::IndexLookup::new(&lookup, input.len(), &node.columns, clock)?),
        Op::AsOfJoin(join) => Box::new(as_of::NearestMatch::new(join, width, inputs[1].len())),
        Op::Values(rows) => Box::new(values::Values::new(&rows, &node.columns, clock)?),
        Op::OverWindow(over) => Box::new(over_window::WindowFunctions::new(*over, input)),
        Op::Rank(rank) => Box::new(rank::Ranking::new(rank)),
        Op::Session { sequence, gap } => Box::new(session::Sessions { sequence, gap }),
        Op::Over(over) => Box::new(over::Frames { plan: over, columns: input.to_vec() }),
        Op::Pattern(pattern) => Box::new(pattern::Matcher::new(*pattern, input, &node.columns[width..], clock)?),
        Op::ClockFilter(filter) => Box::new(clock_filter::FollowClock::new(&filter, input, width, clock)?),
        Op::Materialize => Box::new(materialize::Materialize),
        Op::Repeat => Box::new(stateless::Repeat),
        Op::Copies => Box::new(materialize::Copies),
        Op::Scan(_) | Op::Write(_) => return Err(misplaced()),
    })
}

//! GROUP BY, with or without windows.
//!
//! Rows are first aggregated where they are read, by key and slice of time. When the step ends, each partial group
//! goes to the task that owns its key, which merges it into the group of every window that covers the slice.

mod accumulator;
mod groups;
mod keys;
mod partials;
mod results;
mod timers;
mod value;

use std::collections::BTreeMap;

use logmill_engine::Stop;
use logmill_formats::{Column, ColumnType};
use logmill_runtime::{LatenessFilter, StepBuilder, Timers};
use logmill_types::partitioner::key_hash;
use logmill_types::time::Millis;
use logmill_types::{Result, codec};

pub(crate) use self::accumulator::exact_result;
use self::groups::Groups;
use self::keys::Keys;
pub(super) use self::keys::place;
use self::partials::{PartialTable, Partials};
use self::results::ResultWriter;
use self::timers::WindowTimers;
use self::value::{Values, key_arrays};
use super::Operator;
use super::source::SourceRows;
use super::strings::Strings;
use crate::error::decode_own;
use crate::functions::StepClock;
use crate::plan::{Aggregate, JobOptions, JobPlan};
use crate::window::Window;

/// What a call adds to a group's state and its row, about.
const CALL_BYTES: usize = 32;

/// Likewise for a group's state key, its window's bounds, and the record around its row.
const GROUP_BYTES: usize = 96;

/// What the time of a partial group stands for.
#[derive(Clone, Copy)]
enum Timing {
    None,
    /// The source has already made a row for each window.
    WindowEnd,
    Slice(Window),
}

pub(super) struct Aggregation {
    plan: Aggregate,
    options: JobOptions,
    timing: Timing,
    /// The keys that are not a window's bounds.
    key_columns: Vec<Column>,
    partials: PartialTable,
    groups: Groups,
    results: ResultWriter,
    timers: Option<WindowTimers>,
    /// The last step ended with windows still due.
    is_behind: bool,
}

impl Aggregation {
    pub fn new(plan: &JobPlan, aggregate: &Aggregate, clock: &StepClock) -> Result<Self> {
        let timing = match plan.source.window.filter(|_| aggregate.is_windowed()) {
            None => Timing::None,
            Some(_) if plan.source.row_per_window => Timing::WindowEnd,
            Some(window) => Timing::Slice(window),
        };
        Ok(Self {
            plan: aggregate.clone(),
            options: plan.options,
            timing,
            key_columns: aggregate.value_keys().map(|(column, _)| column.clone()).collect(),
            partials: PartialTable::new(&aggregate.calls),
            groups: Groups::new(Keys { operator: aggregate.id }, &aggregate.calls),
            results: ResultWriter::new(plan, aggregate, clock)?,
            timers: None,
            is_behind: false,
        })
    }

    /// This step's partial groups, each with the hash of its key's text.
    fn take_partials(&mut self) -> Result<Partials> {
        let mut partials = self.partials.take();
        let kinds: Vec<ColumnType> = self.key_columns.iter().map(|column| column.kind.clone()).collect();
        let arrays = key_arrays(partials.keys.iter(), &kinds)?;
        let columns = self.key_columns.iter().map(|column| column.name.as_str()).zip(&arrays);
        // A key that has no text hashes as an empty one. Its row fails when it is written.
        partials.hashes = Strings::of_keys(columns, partials.times.len(), |_, _| {})?.iter().map(key_hash).collect();
        Ok(partials)
    }

    fn merge(&mut self, partials: &Partials, at: usize, step: &mut StepBuilder) -> Result<()> {
        let time = partials.times[at];
        let Timing::Slice(window) = self.timing else {
            return self.groups.merge(time, partials, at, &mut step.state);
        };
        let mut ends = window.ends(time).filter(|end| self.options.writes_window(end - window.size));
        ends.try_for_each(|end| self.groups.merge(end, partials, at, &mut step.state))
    }

    fn shuffle(&mut self, step: &mut StepBuilder) -> Result<()> {
        let (mut partials, mut outgoing) = (self.take_partials()?, BTreeMap::new());
        for at in 0..partials.times.len() {
            match step.remote_owner(partials.hashes[at]) {
                None => self.merge(&partials, at, step)?,
                Some(owner) => {
                    let message = outgoing.entry(owner).or_insert_with(|| Partials::new(self.plan.calls.len()));
                    message.take_from(&mut partials, at);
                }
            }
        }
        outgoing.into_iter().for_each(|(owner, message)| step.send(owner, codec::encode(&message).into()));
        Ok(())
    }
}

impl Operator for Aggregation {
    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        if self.plan.is_windowed() {
            let (keys, has_distinct) = (Keys { operator: self.plan.id }, self.plan.calls.iter().any(|c| c.distinct));
            self.timers = Some(WindowTimers::open(keys, self.options, has_distinct, &step.state)?);
        } else if self.plan.keys.is_empty() {
            // An aggregate without keys has its one row even before any input.
            self.partials.group(0, &[]);
            let empty = self.take_partials()?;
            if step.remote_owner(empty.hashes[0]).is_none() {
                self.merge(&empty, 0, step)?;
            }
        }
        Ok(())
    }

    fn process(
        &mut self,
        rows: SourceRows<'_>,
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        let admitted = rows.admit(lateness, step);
        if rows.origins.is_empty() {
            return Ok(());
        }
        let arguments = self.plan.calls.iter().filter_map(|call| Some(&call.argument.as_ref()?.1));
        let kinds = self.key_columns.iter().map(|column| &column.kind).chain(arguments);
        let columns = rows.values.iter().zip(kinds).map(|(array, kind)| Values::new(array, kind));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let (keys, arguments) = columns.split_at(self.key_columns.len());

        let mut slices = match (self.timing, &rows.times) {
            (Timing::Slice(window), Some(times)) => Some((window.slicer(), times)),
            _ => None,
        };
        let (mut key, mut grouped) = (Vec::new(), Vec::with_capacity(rows.origins.len()));
        for (row, record) in rows.origins.iter().enumerate().filter(|(_, record)| admitted[**record]) {
            let time = match (&mut slices, self.timing) {
                (Some((slice, times)), _) => slice(times.value(*record)),
                (None, Timing::WindowEnd) => rows.window_ends[row],
                (None, _) => 0,
            };
            key.clear();
            keys.iter().for_each(|column| column.get(row).encode(&mut key));
            grouped.push((row, self.partials.group(time, &key)));
        }
        let mut arguments = arguments.iter();
        for (at, call) in self.plan.calls.iter().enumerate() {
            self.partials.add(at, call.argument.as_ref().and_then(|_| arguments.next()), &grouped);
        }
        Ok(())
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        let partials: Partials = decode_own(message)?;
        Ok((0..partials.times.len()).try_for_each(|at| self.merge(&partials, at, step))?)
    }

    fn held_bytes(&self) -> usize {
        if self.is_behind {
            // No input is taken until the due windows are out, or they would pile up during a backfill.
            return usize::MAX / 2;
        }
        let group_bytes = GROUP_BYTES + CALL_BYTES * self.plan.calls.len();
        let windows = if let Timing::Slice(window) = self.timing { window.per_record() } else { 1 };
        let (changed, changed_bytes) = self.groups.changes();
        (self.partials.len() * group_bytes + self.partials.variable_bytes()) * windows
            + changed * group_bytes
            + changed_bytes
    }

    fn cached_bytes(&self) -> usize {
        self.groups.cached_bytes()
    }

    fn clear_cache(&mut self) {
        self.groups.trim_cache(0);
    }

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        if self.partials.len() > 0 {
            self.shuffle(step)?;
        }
        let is_due = |(key, _): &(_, _)| self.timers.as_mut().is_none_or(|timers| timers.note_change(key));
        let (mut due, waiting): (Vec<_>, Vec<_>) = self.groups.take_changed().into_iter().partition(is_due);
        self.results.write(&mut due, true, step)?;
        for (key, group) in due.into_iter().chain(waiting) {
            self.groups.store(key, group, &mut step.state);
        }

        let timers = self.timers.as_mut().map(|timers| timers.run(watermark, &mut self.groups, &self.results, step));
        let timers = timers.transpose()?.unwrap_or_default();
        self.is_behind = timers.more_due;
        self.groups.trim_cache(step.cache_bytes());
        Ok(timers)
    }
}

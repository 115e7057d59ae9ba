//! Aggregation before the shuffle: what one step's rows add to each group, whoever owns it.
//!
//! It takes a batch in columns, finds each row's group once, and then runs through the batch once for each call.

use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Scalar, bag, part};
use crate::cell;
use crate::cell::columns::{CellWriter, to_arrays};
use crate::flow::key_index::KeyIndex;
use crate::flow::operators::{Context, Operator, sorted};
use crate::flow::rows::{Columns, Rows, Work};
use crate::plan::{Call, SessionSlices};
use crate::strings::recycle;

/// What a part takes beyond its key, and what each of its calls does, about.
const PART_BYTES: usize = 16;
const CALL_BYTES: usize = 8;

/// What an element takes beyond its bytes, about.
const ELEMENT_BYTES: usize = 12;

/// A group's elements go to its owner in parts of this many, each of which may change a page there.
const ELEMENTS_PER_PART: usize = 256;

/// A call's state in each group.
enum Accumulators {
    Counts(Vec<i64>),
    Scalars(Vec<Scalar>),
    /// The call is retired, or its groups' owners compute it from its elements.
    None,
}

/// A row of a batch.
#[derive(Clone, Copy)]
struct Grouped {
    row: usize,
    group: usize,
    weight: i64,
}

pub(in crate::flow) struct LocalAggregate {
    key_width: usize,
    calls: Vec<Call>,
    sessions: Option<SessionSlices>,
    input: Vec<Column>,
    /// The columns that it reads, other than as the key.
    used: Vec<usize>,
    /// What a group adds to the step in the operators after this one, about.
    later_bytes: usize,
    groups: KeyIndex,
    rows: Vec<i64>,
    /// The first and the last time of each group, if it is a slice of a session.
    times: Vec<(Millis, Millis)>,
    accumulators: Vec<Accumulators>,
    /// Each is a group's number and a bag's entry. Its weight is a count, or the bits of a shared set.
    elements: KeyIndex,
    weights: Vec<i64>,
    bytes: usize,
}

/// Whether a call takes a row.
#[inline]
fn taken_by<'a>(call: &'a Call, columns: &'a Columns) -> impl Fn(&&Grouped) -> bool + 'a {
    let filter = call.filter.map(|at| columns.column(at));
    let argument = call.argument.as_ref().filter(|_| !call.keeps_nulls).map(|(at, _)| columns.column(*at));
    move |Grouped { row, .. }| {
        filter.is_none_or(|filter| filter.is_true(*row)) && argument.is_none_or(|argument| !argument.is_null(*row))
    }
}

/// Replaces what `out` holds with what a row adds to a call: its value, after what that is ordered by.
#[inline]
fn write_element(call: &Call, columns: &Columns, row: usize, out: &mut Vec<u8>) {
    out.clear();
    for by in &call.order {
        let mut cell = Vec::new();
        columns.column(by.at).write(row, &mut cell);
        cell::put_sorted(out, &cell, by.descending, by.nulls_first);
    }
    let start = out.len();
    call.argument.iter().for_each(|(at, _)| columns.column(*at).write(row, out));
    if !call.order.is_empty() {
        sorted::end_entry(out, out.len() - start);
    }
}

impl LocalAggregate {
    pub fn new(
        (input, key_width): (&[Column], usize),
        calls: Vec<Call>,
        sessions: Option<SessionSlices>,
        later_bytes: usize,
    ) -> Self {
        let live = calls.iter().filter(|call| !call.is_retired);
        let mut used: Vec<_> = live.flat_map(Call::reads).chain(sessions.map(|it| it.time.at)).collect();
        used.sort_unstable();
        used.dedup();
        let accumulators = calls.iter().map(|call| match Scalar::new(call) {
            _ if call.is_retired || call.keeps_elements() => Accumulators::None,
            Scalar::Count(_) => Accumulators::Counts(Vec::new()),
            _ => Accumulators::Scalars(Vec::new()),
        });
        let (groups, rows, times, elements, weights) = Default::default();
        let (accumulators, input) = (accumulators.collect(), input.to_vec());
        let mut local = Self {
            key_width,
            calls,
            sessions,
            input,
            used,
            later_bytes,
            groups,
            rows,
            times,
            accumulators,
            elements,
            weights,
            bytes: 0,
        };
        // An aggregate without keys has its one row even before any input.
        if key_width == 0 && sessions.is_none() {
            local.groups.find_or_add(&[]);
            local.make_room();
        }
        local
    }

    /// Gives each new group its accumulators.
    fn make_room(&mut self) {
        let groups = self.groups.len();
        self.rows.resize(groups, 0);
        self.times.resize(if self.sessions.is_some() { groups } else { 0 }, (Millis::MAX, Millis::MIN));
        for (call, accumulators) in self.calls.iter().zip(&mut self.accumulators) {
            match accumulators {
                Accumulators::Counts(counts) => counts.resize(groups, 0),
                Accumulators::Scalars(scalars) => scalars.resize(groups, Scalar::new(call)),
                Accumulators::None => {}
            }
        }
    }

    /// `write_key` appends the key of a row, and returns the row's weight.
    fn add(&mut self, columns: &Columns, write_key: impl Fn(usize, &mut Vec<u8>) -> i64) {
        let time = |sessions: SessionSlices, row| {
            (columns.column(sessions.time.at).wide(row) as i64).div_euclid(sessions.time.units_per_milli)
        };
        let (mut key, group_bytes) = (Vec::new(), PART_BYTES + CALL_BYTES * self.calls.len() + self.later_bytes);
        let group = |row: &usize| {
            key.clear();
            let weight = write_key(*row, &mut key);
            self.sessions.iter().for_each(|it| cell::put_int(&mut key, time(*it, *row).div_euclid(it.gap)));
            let (group, is_new) = self.groups.find_or_add(&key);
            self.bytes += if is_new { 2 * key.len() + group_bytes } else { 0 };
            Grouped { row: *row, group, weight }
        };
        let grouped: Vec<_> = columns.rows.iter().map(group).collect();
        self.make_room();
        grouped.iter().for_each(|it| self.rows[it.group] += it.weight);
        if let Some(sessions) = self.sessions {
            for Grouped { row, group, .. } in &grouped {
                let (time, (first, last)) = (time(sessions, *row), &mut self.times[*group]);
                (*first, *last) = (time.min(*first), time.max(*last));
            }
        }
        for at in 0..self.calls.len() {
            match &self.calls[at] {
                call if call.is_retired => {}
                call if call.keeps_elements() => self.add_elements(at, columns, &grouped),
                _ => self.accumulate(at, columns, &grouped),
            }
        }
    }

    fn accumulate(&mut self, at: usize, columns: &Columns, grouped: &[Grouped]) {
        let call = &self.calls[at];
        let rows = grouped.iter().filter(taken_by(call, columns));
        let (scalars, argument) = match (&mut self.accumulators[at], &call.argument) {
            (Accumulators::Counts(counts), _) => return rows.for_each(|it| counts[it.group] += it.weight),
            (Accumulators::Scalars(scalars), Some((at, _))) => (scalars, columns.column(*at)),
            _ => return,
        };
        let mut element = Vec::new();
        for Grouped { row, group, weight } in rows {
            match &mut scalars[*group] {
                Scalar::Float(sum) => sum.add(argument.float(*row), *weight),
                exact @ Scalar::Exact { .. } => exact.add_number(argument.wide(*row), *weight),
                extreme => {
                    write_element(call, columns, *row, &mut element);
                    self.bytes += extreme.offer(&element).map_or(0, |growth| 2 * (growth / 32 * 32));
                }
            }
        }
    }

    fn add_elements(&mut self, at: usize, columns: &Columns, grouped: &[Grouped]) {
        let call = &self.calls[at];
        let shares = |other: &&Call| {
            let is_alike = other.set.zip(call.set).is_some_and(|(theirs, own)| theirs.number == own.number);
            is_alike && other.argument == call.argument && !other.is_retired
        };
        // The first call of a shared set does the work of all.
        if self.calls[..at].iter().any(|earlier| shares(&earlier)) {
            return;
        }
        let sharing = self.calls[at..].iter().filter(shares);
        let sharing: Vec<_> = sharing.filter_map(|call| Some((call.set?.bit, taken_by(call, columns)))).collect();
        let (is_taken, mut element, mut entry) = (taken_by(call, columns), Vec::new(), Vec::new());
        for row in grouped {
            let weight = match call.set {
                Some(_) => sharing.iter().fold(0, |bits, (bit, is_taken)| bits | i64::from(is_taken(&row)) << bit),
                None => row.weight * i64::from(is_taken(&row)),
            };
            if weight == 0 {
                continue;
            }
            write_element(call, columns, row.row, &mut element);
            entry.clear();
            entry.extend_from_slice(&(row.group as u32).to_be_bytes());
            bag::put_entry(call, call.set.map_or(at, |set| set.number), &element, &mut entry);
            match self.elements.find_or_add(&entry) {
                (_, true) => {
                    self.weights.push(weight);
                    self.bytes += entry.len() + ELEMENT_BYTES;
                }
                (number, _) if call.set.is_some() => self.weights[number] |= weight,
                (number, _) => self.weights[number] += weight,
            }
        }
    }

    /// Writes a group as rows that each have its key and then a part. The weight is 1 for a lone part. Of several,
    /// the last has weight 2, and the others 0.
    fn write(&self, group: usize, elements: &[(u128, usize)], out: &mut Rows) {
        let key = self.groups.key(group);
        let element = |(_, number): &(u128, usize)| (&self.elements.key(*number)[4..], self.weights[*number]);
        let (earlier, last) =
            elements.split_at(elements.len().saturating_sub(1) / ELEMENTS_PER_PART * ELEMENTS_PER_PART);
        for elements in earlier.chunks(ELEMENTS_PER_PART) {
            out.push_with(0, |out| {
                out.extend_from_slice(key);
                part::put_head(out, 0, 0);
                part::put_elements(out, elements.iter().map(element));
            });
        }
        out.push_with(if earlier.is_empty() { 1 } else { 2 }, |out| {
            match self.times.get(group) {
                None => out.extend_from_slice(key),
                Some((first, last)) => {
                    out.extend_from_slice(cell::split(key, self.key_width).0);
                    out.extend_from_slice(&cell::ints(&[*first, *last]));
                }
            }
            part::put_head(out, self.rows[group], self.calls.len());
            for (call, accumulators) in self.calls.iter().zip(&self.accumulators) {
                match accumulators {
                    Accumulators::Counts(counts) => Scalar::Count(counts[group]).encode(out),
                    Accumulators::Scalars(scalars) => scalars[group].encode(out),
                    Accumulators::None => Scalar::of_group(call).encode(out),
                }
            }
            part::put_elements(out, last.iter().map(element));
        });
    }
}

impl Operator for LocalAggregate {
    fn take(&mut self, work: &mut Work<'_>, _: &mut Context<'_>) -> Result<()> {
        let (rows, weights) = work.piece();
        let mut values: Vec<_> = self.input.iter().map(|_| None).collect();
        for (at, array) in self.used.iter().zip(to_arrays(&rows, &self.input, &self.used)?) {
            values[*at] = Some(CellWriter::new(&array, &self.input[*at].kind)?);
        }
        let key_width = self.key_width;
        self.add(&Columns { values, rows: (0..rows.len()).collect(), text_bytes: 0 }, |row, key| {
            key.extend_from_slice(cell::split(rows[row], key_width).0);
            weights[row]
        });
        work.pass(rows.len());
        Ok(())
    }

    fn take_columns(&mut self, columns: &Columns) -> bool {
        let key_width = self.key_width;
        self.add(columns, |row, key| {
            columns.write(0..key_width, row, key);
            1
        });
        true
    }

    fn share_among(&mut self, tasks: usize) {
        self.later_bytes /= tasks;
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        // The first 16 bytes put the elements in order of their groups, and near enough in order for their pages.
        let start = |key: &[u8]| u128::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)));
        let numbers = (0..self.weights.len()).filter(|number| self.weights[*number] != 0);
        let mut elements: Vec<_> = numbers.map(|number| (start(self.elements.key(number)), number)).collect();
        elements.sort_unstable();
        let mut elements = &elements[..];
        for group in 0..self.groups.len() {
            let count = elements.iter().take_while(|(start, _)| (start >> 96) as usize == group).count();
            self.write(group, elements.split_off(..count).unwrap_or_default(), &mut cx.out.rows);
        }

        self.bytes = 0;
        [&mut self.groups, &mut self.elements].into_iter().for_each(KeyIndex::clear);
        [&mut self.rows, &mut self.weights].into_iter().for_each(recycle);
        recycle(&mut self.times);
        self.accumulators.iter_mut().for_each(|accumulators| match accumulators {
            Accumulators::Counts(counts) => recycle(counts),
            Accumulators::Scalars(scalars) => recycle(scalars),
            Accumulators::None => {}
        });
        Ok(())
    }
}

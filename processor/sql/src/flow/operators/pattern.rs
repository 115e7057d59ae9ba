//! MATCH_RECOGNIZE. Rows are taken in order of time, and each may begin an attempt.
//!
//! An attempt follows all its ways through the pattern at once, in order of preference, so no row is kept once it is
//! taken. The earliest attempt is decided first, and its match then rules out those that began before the skip's end.

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::time::{END, Millis};
use logmill_types::{Error, ErrorKind, Result, codec};
use serde::{Deserialize, Serialize};

use super::aggregate::Scalar;
use super::{Context, Operator, Output};
use crate::cell::{self, NULL, columns};
use crate::error::decode_own;
use crate::flow::calculator::Calculator;
use crate::flow::rows::Work;
use crate::functions::StepClock;
use crate::plan::{Pattern, Term, TermValue, Test};
use crate::streaming::{Instruction, Skip};

const SEARCH: &[u8] = &[1];

/// For one key. Each is looked at for each of the key's rows, and all are logged in each step that has one.
const MAX_PARTIAL_MATCHES: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Search {
    rows_taken: u64,
    attempts: Vec<Attempt>,
}

#[derive(Serialize, Deserialize)]
struct Attempt {
    first_row: u64,
    /// In the units of the time column.
    began: i64,
    /// Only those that are preferred to `best`.
    ways: Vec<Way>,
    best: Option<Way>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Way {
    /// The instruction at which it waits for a row.
    at: usize,
    memories: Vec<Memory>,
    /// The first row that may begin the next match, if this one succeeds.
    skip_to: Option<u64>,
}

/// What a way knows of one term.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Memory {
    Cells(Vec<Vec<u8>>),
    Scalar(Scalar),
}

pub(super) struct Matcher {
    plan: Pattern,
    input: Vec<Column>,
    /// For each variable whose test is over the terms.
    tests: Vec<Option<Calculator>>,
    /// The terms that those tests read. Ways that agree in these have the same future.
    tested_terms: Vec<usize>,
}

impl Memory {
    fn new(term: &Term) -> Self {
        if let TermValue::Aggregate(call) = &term.value {
            Self::Scalar(Scalar::new(call))
        } else {
            Self::Cells(Vec::new())
        }
    }

    fn add(&mut self, term: &TermValue, variable: &str, cells: &[&[u8]]) {
        match (self, term) {
            (Self::Scalar(scalar), TermValue::Aggregate(call)) => {
                call.with_element(cells, |element| scalar.add(element, 1))
            }
            (Self::Cells(kept), TermValue::First { at, offset }) if kept.len() <= *offset => {
                kept.push(cells[*at].to_vec())
            }
            (Self::Cells(kept), TermValue::Last { at, offset }) => {
                kept.insert(0, cells[*at].to_vec());
                kept.truncate(offset + 1);
            }
            (Self::Cells(kept), TermValue::Classifier) => {
                *kept = vec![Vec::new()];
                cell::put_text(&mut kept[0], variable.as_bytes());
            }
            _ => {}
        }
    }

    fn write(&self, term: &TermValue, out: &mut Vec<u8>) -> Result<(), String> {
        let (kept, offset) = match (self, term) {
            (Self::Scalar(scalar), TermValue::Aggregate(call)) => return scalar.write(call, out),
            (Self::Cells(kept), TermValue::First { offset, .. } | TermValue::Last { offset, .. }) => {
                (&kept[..], *offset)
            }
            (Self::Cells(kept), _) => (&kept[..], 0),
            (Self::Scalar(_), _) => (&[][..], 0),
        };
        out.extend_from_slice(kept.get(offset).map_or(NULL, Vec::as_slice));
        Ok(())
    }
}

impl Matcher {
    pub fn new(plan: Pattern, input: &[Column], terms: &[Column], clock: &StepClock) -> Result<Self> {
        let exprs =
            || plan.variables.iter().map(|(_, test)| if let Test::Terms(expr) = test { Some(expr) } else { None });
        let tests = exprs()
            .map(|expr| expr.map(|expr| Calculator::new(terms, std::slice::from_ref(expr), &[], clock)).transpose());
        let tested_terms = exprs().flatten().flat_map(|expr| expr.columns()).collect();
        Ok(Self { tests: tests.collect::<Result<_>>()?, tested_terms, input: input.to_vec(), plan })
    }

    fn terms(&self, way: &Way) -> Result<Vec<u8>, String> {
        let mut row = Vec::new();
        way.memories.iter().zip(&self.plan.terms).try_for_each(|(memory, term)| memory.write(&term.value, &mut row))?;
        Ok(row)
    }

    fn has_same_future(&self, a: &Way, b: &Way) -> bool {
        a.at == b.at && self.tested_terms.iter().all(|term| a.memories[*term] == b.memories[*term])
    }

    /// Adds the ways that go on from instruction `at`. Returns false if one is a match, which beats all after it.
    fn branch(&self, way: &Way, at: usize, attempt: &mut Attempt) -> bool {
        let (mut pending, mut seen) = (vec![at], Vec::new());
        while let Some(at) = pending.pop() {
            match self.plan.program[at] {
                _ if seen.contains(&at) => continue,
                Instruction::Jump(to) => pending.push(to),
                Instruction::Split(preferred, other) => pending.extend([other, preferred]),
                Instruction::Accept => {
                    attempt.best = Some(way.clone());
                    return false;
                }
                Instruction::Row(_) => {
                    let next = Way { at, ..way.clone() };
                    if !attempt.ways.iter().any(|known| self.has_same_future(known, &next)) {
                        attempt.ways.push(next);
                    }
                }
            }
            seen.push(at);
        }
        true
    }

    /// Gives row number `number` to a way, and says whether it passes the way's test.
    fn offer(&self, way: &mut Way, number: u64, cells: &[&[u8]], out: &mut Output) -> Result<bool> {
        let Instruction::Row(variable) = self.plan.program[way.at] else { return Ok(false) };
        let (name, test) = &self.plan.variables[variable];
        if matches!(test, Test::Column(at) if cell::int(cells[*at]) == 0) {
            return Ok(false);
        }
        let own = way
            .memories
            .iter_mut()
            .zip(&self.plan.terms)
            .filter(|(_, term)| term.variable.is_none_or(|of| of == variable));
        own.for_each(|(memory, term)| memory.add(&term.value, name, cells));
        way.skip_to = match self.plan.skip {
            Skip::PastLastRow => Some(number + 1),
            Skip::ToFirst(to) if to == variable => way.skip_to.or(Some(number)),
            Skip::ToLast(to) if to == variable => Some(number),
            _ => way.skip_to,
        };
        let Some(test) = &self.tests[variable] else { return Ok(true) };
        match self.terms(way) {
            Ok(terms) => Ok(test.test([(&terms[..], 1)].into_iter(), out)?[0]),
            Err(reason) => out.fail(&cells.concat(), 1, &self.input, reason).map(|()| false),
        }
    }

    fn take_row(&self, search: &mut Search, row: &[u8], time: i64, out: &mut Output) -> Result<()> {
        let (cells, number) = (cell::cells(row).collect::<Vec<_>>(), search.rows_taken);
        search.rows_taken += 1;
        let start = Way { at: 0, memories: self.plan.terms.iter().map(Memory::new).collect(), skip_to: None };
        self.branch(
            &start,
            0,
            search.attempts.push_mut(Attempt { first_row: number, began: time, ways: Vec::new(), best: None }),
        );
        for attempt in &mut search.attempts {
            for mut way in std::mem::take(&mut attempt.ways) {
                out.effort += 64;
                if self.offer(&mut way, number, &cells, out)? && !self.branch(&way, way.at + 1, attempt) {
                    break;
                }
            }
        }
        // Where the first attempt succeeds it covers the later ones, and where it fails so would they.
        if let (Skip::PastLastRow, None, [first, later @ ..]) =
            (self.plan.skip, self.plan.within, &mut search.attempts[..])
        {
            let is_covered = |way: &Way| first.ways.iter().any(|known| self.has_same_future(known, way));
            later.iter_mut().for_each(|attempt| attempt.ways.retain(|way| !is_covered(way)));
        }
        // The first can only lengthen its match, so those that began within it are ruled out already.
        if let (Skip::PastLastRow, Some(Attempt { first_row, best: Some(best), .. })) =
            (self.plan.skip, search.attempts.first())
        {
            let covered = first_row + 1..best.skip_to.unwrap_or(0);
            search.attempts.retain(|attempt| !covered.contains(&attempt.first_row));
        }
        Ok(())
    }

    /// From milliseconds to the units of the time column.
    fn in_units(&self, millis: Millis) -> i64 {
        millis.saturating_mul(self.plan.sequence.time.units_per_milli)
    }

    fn deadline(&self, attempt: &Attempt) -> i64 {
        self.plan.within.map_or(END, |within| attempt.began.saturating_add(self.in_units(within)))
    }

    /// To drop one would let a later match be written in its place, so the job stops.
    fn too_many(&self, key: &[u8]) -> Result<Error> {
        let key = String::from_utf8_lossy(&columns::show(key, &self.input)?).into_owned();
        let problem = format!(
            "key {key} has more than {MAX_PARTIAL_MATCHES} partial matches. Replace the view with one whose pattern has \
             a shorter WITHIN or a limit on its counts, or whose input leaves that key out"
        );
        Ok(Error::new(ErrorKind::TooLarge, problem))
    }

    /// Writes the matches that no row at or after `time`, in those units, can change.
    fn decide(&self, search: &mut Search, time: i64, key: &[u8], out: &mut Output) -> Result<()> {
        let is_over = |attempt: &&mut Attempt| time >= self.deadline(attempt);
        search.attempts.iter_mut().filter(is_over).for_each(|attempt| attempt.ways.clear());
        loop {
            search.attempts.retain(|attempt| !attempt.ways.is_empty() || attempt.best.is_some());
            let held: usize = search.attempts.iter().map(|attempt| attempt.ways.len().max(1)).sum();
            let Some(best) = search.attempts.first_mut().filter(|it| it.ways.is_empty()).and_then(|it| it.best.take())
            else {
                return if held > MAX_PARTIAL_MATCHES { Err(self.too_many(key)?) } else { Ok(()) };
            };
            search.attempts.remove(0);
            match self.terms(&best) {
                Ok(terms) => out.rows.push(1, &[key, &terms]),
                Err(reason) => out.fail(key, 1, &self.input, reason)?,
            }
            search.attempts.retain(|attempt| Some(attempt.first_row) >= best.skip_to);
        }
    }

    /// Takes the rows before `watermark`, until the piece is full. Returns when it is next due.
    fn advance(&self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<Option<Millis>> {
        let (key, waits) = (group.key(), self.plan.sequence.waits);
        let mut search: Search = group.get(SEARCH)?.map(decode_own).transpose()?.unwrap_or_default();
        let (mut next, mut is_begun) = (self.plan.sequence.first_waiting(group)?, false);
        while let Some(row) = next.take_if(|row| row.time < watermark && !(waits && is_begun && out.is_full(0))) {
            group.count(&row.entry, -1)?;
            let time = cell::int(cell::nth(&row.row, self.plan.sequence.time.at));
            self.decide(&mut search, time, key, out)?;
            self.take_row(&mut search, &row.row, time, out)?;
            self.decide(&mut search, time, key, out)?;
            (next, is_begun) = (self.plan.sequence.first_waiting(group)?, true);
        }
        if waits {
            let passed = next.as_ref().map_or(watermark, |row| row.time.min(watermark));
            self.decide(&mut search, self.in_units(passed), key, out)?;
        }
        group.update(SEARCH, |_| (!search.attempts.is_empty()).then(|| codec::encode(&search)))?;
        // Without WITHIN, a timer is needed only for a match that waits to see whether it can be bettered.
        let timeout = match self.plan.within {
            Some(_) => search.attempts.first().map(|first| (self.deadline(first) - 1).div_euclid(self.in_units(1)) + 1),
            None => search.attempts.iter().any(|attempt| attempt.best.is_some()).then_some(END),
        };
        Ok(next.map(|row| row.time + 1).into_iter().chain(timeout).min())
    }
}

impl Operator for Matcher {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, rest, weight, out| {
            self.plan.sequence.hold(group, rest, weight, 0, out)?;
            if !self.plan.sequence.waits && self.advance(group, END, out)?.is_some() {
                out.set_timer(END, group);
            }
            Ok(())
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        if !self.plan.sequence.waits {
            let mut search = group.get(SEARCH)?.map(decode_own).transpose()?.unwrap_or_default();
            return self.decide(&mut search, END, group.key(), out).and_then(|()| group.remove(SEARCH));
        }
        self.advance(group, watermark, out)?.into_iter().for_each(|due| out.set_timer(due, group));
        Ok(())
    }
}

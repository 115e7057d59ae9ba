//! Regular, interval and window joins.
//!
//! Both sides' rows of a key are in one group, each with its count and its number of matches. A row that comes is
//! paired with the other side's, and may stop among them and go on in the next step.

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::Millis;
use smallvec::SmallVec;

use super::{Context, Operator, Output};
use crate::cell::{self, NULL};
use crate::flow::calculator::Calculator;
use crate::flow::rows::{Rows, Work};
use crate::functions::StepClock;
use crate::plan::{Alone, Join};

pub(super) struct Joining {
    plan: Join,
    key_width: usize,
    condition: Calculator,
    /// A row of NULLs for each side.
    nulls: [Vec<u8>; 2],
    has_mark: bool,
    /// Whether no row is written alone, so that none needs to know its matches.
    is_inner: bool,
}

/// A row that has come, and what this piece has found for it.
struct Probe<'a> {
    row: &'a [u8],
    weight: i64,
    /// In earlier pieces.
    matches: i64,
    candidates: usize,
    /// The other side's entry at which it goes on, unless it is done.
    next: Option<Vec<u8>>,
}

fn entry(side: usize, rest: &[u8]) -> SmallVec<[u8; 512]> {
    let mut entry = SmallVec::new();
    entry.push(side as u8 + 1);
    entry.extend_from_slice(rest);
    entry
}

/// Whether it is the retraction of a row that `state_ttl` has forgotten, and that has met none of the rows there are.
fn is_forgotten(side: usize, rest: &[u8], weight: i64, group: &mut Group<'_>) -> Result<bool> {
    Ok(weight < 0 && group.get(&entry(side, rest))?.is_none())
}

fn count_and_matches(value: &[u8]) -> (i64, i64) {
    (cell::int(value), cell::int(cell::nth(value, 1)))
}

impl Joining {
    pub fn new(plan: Join, key_width: usize, inputs: [&[Column]; 2], clock: &StepClock) -> Result<Self> {
        Ok(Self {
            condition: Calculator::new(&inputs.concat(), &plan.condition, &[], clock)?,
            nulls: inputs.map(|columns| NULL.repeat(columns.len())),
            has_mark: plan.sides.iter().any(|side| side.alone == Alone::Marked),
            is_inner: plan.sides.iter().all(|side| side.alone == Alone::Never),
            plan,
            key_width,
        })
    }

    fn can_match(&self, side: usize, row: &[u8]) -> bool {
        let equal = self.plan.equal.iter().map(|columns| cell::nth(row, columns[side]));
        self.plan.nulls_match || cell::cells(row).take(self.key_width).chain(equal).all(|cell| cell != NULL)
    }

    /// Writes a row by itself, if its side does that with such a row.
    fn write_alone(&self, side: usize, row: [&[u8]; 2], weight: i64, is_matched: bool, out: &mut Output) {
        match (self.plan.sides[side].alone, is_matched) {
            (Alone::Never, _) | (Alone::IfUnmatched, true) | (Alone::IfMatched, false) => {}
            _ => out.rows.push_with(weight, |out| {
                let parts = if side == 0 { [row[0], row[1], &self.nulls[1]] } else { [&self.nulls[0], row[0], row[1]] };
                parts.into_iter().for_each(|part| out.extend_from_slice(part));
                if self.has_mark {
                    cell::put_int(out, is_matched);
                }
            }),
        }
    }

    /// Adds the pairs of `probe` with the other side's rows from `from` on, until the piece is full.
    fn gather(
        &self,
        side: usize,
        probe: &mut Probe<'_>,
        from: &[u8],
        pairs: &mut Rows,
        (group, out): (&mut Group<'_>, &mut Output),
    ) -> Result<()> {
        let (key, effort, other) = (group.key(), group.effort(), [2 - side as u8]);
        let (mut first, mut latest) = (cell::Short::from_slice(&other), None);
        if let Some(((own, after), (theirs, before))) = self.plan.sides[side].reach.zip(self.plan.sides[1 - side].reach)
        {
            let time = own.read(probe.row);
            first.extend_from_slice(&cell::ints(&[time.saturating_sub(before).saturating_mul(theirs.units_per_milli)]));
            latest = Some(time.saturating_add(after).saturating_add(1).saturating_mul(theirs.units_per_milli));
        }
        let (row, mut is_begun) = (probe.row, false);
        let is_equal = |columns: &[usize; 2], rest: &[u8]| {
            cell::is_same(cell::nth(row, columns[side]), cell::nth(rest, columns[1 - side] - self.key_width))
        };
        group.scan(if from.is_empty() { &first } else { from }, |entry, value| {
            if entry[0] != other[0] || latest.is_some_and(|latest| cell::int(&entry[1..]) > latest) {
                return false;
            }
            if std::mem::replace(&mut is_begun, true) && out.is_full(effort + pairs.size()) {
                probe.next = Some(entry.to_vec());
                return false;
            }
            if !self.plan.equal.iter().all(|columns| is_equal(columns, &entry[1..])) {
                out.effort += 1 + entry.len() / 8;
                return true;
            }
            let parts = if side == 0 { [probe.row, key, &entry[1..]] } else { [key, &entry[1..], probe.row] };
            pairs.push(probe.weight * cell::int(value), &parts);
            probe.candidates += 1;
            true
        })
    }

    /// Writes the pairs that meet the condition.
    fn write_pairs(&self, pairs: Rows, out: &mut Output) -> Result<()> {
        let passes =
            if self.plan.condition.is_empty() { Vec::new() } else { self.condition.test(pairs.iter(), out)? };
        match passes.contains(&false) {
            true => pairs
                .iter()
                .zip(passes)
                .filter(|(_, passes)| *passes)
                .for_each(|((it, weight), _)| out.rows.push(weight, &[it])),
            false => out.rows.append(pairs),
        }
        Ok(())
    }

    /// Tells the other side's row in `pair` that it has gained or lost matches.
    fn note_match(
        &self,
        side: usize,
        pair: &[u8],
        probe: &Probe<'_>,
        group: &mut Group<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let (other, key) = (1 - side, group.key());
        let row = if side == 0 { &pair[probe.row.len()..] } else { &pair[..pair.len() - probe.row.len()] };
        group.update(&entry(other, &row[key.len()..]), |value| {
            let (count, before) = count_and_matches(value?);
            let after = before + probe.weight;
            if self.plan.sides[other].expiry.is_some() {
                // Nothing is retracted, so only the first match needs a write.
                return Some(cell::ints(&[count, 1]));
            }
            if (before > 0) != (after > 0) {
                self.write_alone(other, [row, &[]], -count, before > 0, out);
                self.write_alone(other, [row, &[]], count, after > 0, out);
            }
            Some(cell::ints(&[count, after]))
        })
    }

    /// Keeps a row that has met all of the other side's.
    fn keep(&self, side: usize, probe: &Probe<'_>, group: &mut Group<'_>, out: &mut Output) -> Result<()> {
        let (entry, own) = (entry(side, &probe.row[group.key().len()..]), &self.plan.sides[side]);
        let matches = if own.alone == Alone::Never { 0 } else { probe.matches };
        group.update(&entry, |value| {
            let count = value.map_or(0, cell::int) + probe.weight;
            (count > 0).then(|| cell::ints(&[count, matches]))
        })?;
        match own.expiry {
            None => self.write_alone(side, [probe.row, &[]], probe.weight, matches > 0, out),
            Some(expiry) if group.first(&entry[..1])?.is_some_and(|(first, _)| *first == *entry) => {
                out.set_timer(expiry.read(probe.row), group);
            }
            Some(_) => {}
        }
        Ok(())
    }
}

impl Operator for Joining {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        // The rows are all of one side, so what they meet does not change until they are kept.
        let (side, mut probes, mut pairs) = (work.port, Vec::new(), Rows::default());
        let mut resumed = std::mem::take(&mut work.cursor.within_row);
        let mut rows = work.rest();
        loop {
            cx.store.preload(rows.rows());
            let Some((row, weight)) = rows.next() else { break };
            let (matches, from) = cell::split(&resumed, 1);
            let matches = cell::cells(matches).next().map_or(0, cell::int);
            let probe = probes.push_mut(Probe { row, weight, matches, candidates: 0, next: None });
            if self.can_match(side, row) {
                let (mut group, rest) = cx.store.group(row, cx.state)?;
                if !(self.is_inner && is_forgotten(side, rest, weight, &mut group)?) {
                    self.gather(side, probe, from, &mut pairs, (&mut group, cx.out))?;
                    if self.is_inner && probe.next.is_none() {
                        self.keep(side, probe, &mut group, cx.out)?;
                    }
                }
            }
            resumed.clear();
            cx.out.effort += 2 * row.len();
            if probe.next.is_some() || cx.out.is_full(cx.store.effort() + pairs.size()) {
                break;
            }
        }

        if self.is_inner {
            let next = probes.pop_if(|last| last.next.is_some()).and_then(|last| last.next);
            work.pass(probes.len());
            work.cursor.within_row = next.map(|next| [&cell::ints(&[0])[..], &next].concat()).unwrap_or_default();
            return self.write_pairs(pairs, cx.out);
        }
        let passes = self.condition.test(pairs.iter(), cx.out)?;
        let mut pairs = pairs.iter().zip(passes);
        for mut probe in probes {
            let mut own_pairs = pairs.by_ref().take(probe.candidates);
            if !self.can_match(side, probe.row) {
                self.write_alone(side, [probe.row, &[]], probe.weight, false, cx.out);
                work.pass(1);
                continue;
            }
            let (mut group, rest) = cx.store.group(probe.row, cx.state)?;
            if is_forgotten(side, rest, probe.weight, &mut group)? {
                own_pairs.for_each(drop);
                work.pass(1);
                continue;
            }
            while let Some(((pair, weight), _)) = own_pairs.find(|(_, passes)| *passes) {
                probe.matches += weight / probe.weight;
                // A retraction goes before what replaces it.
                let writes_pair = |is_first: bool| self.plan.writes_pairs && is_first == (weight < 0);
                if writes_pair(true) {
                    cx.out.rows.push(weight, &[pair]);
                }
                if self.plan.sides[1 - side].alone != Alone::Never {
                    self.note_match(side, pair, &probe, &mut group, cx.out)?;
                }
                if writes_pair(false) {
                    cx.out.rows.push(weight, &[pair]);
                }
            }
            match &probe.next {
                Some(next) => work.cursor.within_row = [&cell::ints(&[probe.matches])[..], next].concat(),
                None => self.keep(side, &probe, &mut group, cx.out).map(|()| work.pass(1))?,
            }
        }
        Ok(())
    }

    fn fire(&mut self, group: &mut Group<'_>, watermark: Millis, out: &mut Output) -> Result<()> {
        let (key, mut row) = (group.key(), SmallVec::<[u8; 512]>::new());
        for (side, expiry) in (0..2).filter_map(|side| Some((side, self.plan.sides[side].expiry?))) {
            let (prefix, mut is_begun, mut next) = ([side as u8 + 1], false, None);
            group.drain(&prefix, |entry, value| {
                let Some(rest) = entry.strip_prefix(&prefix[..]) else { return false };
                row.clear();
                [key, rest].into_iter().for_each(|part| row.extend_from_slice(part));
                let due = expiry.read(&row);
                if due > watermark || is_begun && out.is_full(0) {
                    next = Some(due);
                    return false;
                }
                let (count, matches) = count_and_matches(value);
                self.write_alone(side, [key, rest], count, matches > 0, out);
                out.effort += entry.len();
                is_begun = true;
                true
            })?;
            next.into_iter().for_each(|due| out.set_timer(due, group));
        }
        Ok(())
    }
}

//! A lookup join on other columns than the table's key, so that a row can have many matches.
//!
//! A row waits until the table has been read as far as it went when the job began, and otherwise until its step ends.

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::time::{LOADED, Millis};

use super::dirty::first_within;
use super::{Context, Operator, Output, WAITING};
use crate::cell::{self, NULL};
use crate::flow::calculator::Calculator;
use crate::flow::rows::{Rows, Work};
use crate::functions::StepClock;
use crate::plan::Temporal;

/// A row of the table, whose value is its count.
const ROW: u8 = 1;
/// The row that is being matched, whose value is a `Probe`.
const BEGUN: &[u8] = &[WAITING];

pub(super) struct IndexLookup {
    keeps_unmatched: bool,
    condition: Calculator,
    /// In place of the table's row.
    nulls: Vec<u8>,
}

/// A row, and how far its matching has come.
#[derive(serde::Serialize, serde::Deserialize)]
struct Probe {
    rest: Vec<u8>,
    count: i64,
    is_matched: bool,
    next: Vec<u8>,
}

impl IndexLookup {
    pub fn new(plan: &Temporal, left_width: usize, columns: &[Column], clock: &StepClock) -> Result<Self> {
        let condition = Calculator::new(columns, &plan.condition, &[], clock)?;
        Ok(Self { keeps_unmatched: plan.keeps_unmatched, condition, nulls: NULL.repeat(columns.len() - left_width) })
    }

    /// Writes some of the row's pairs, and returns whether that was all.
    fn advance(&self, probe: &mut Probe, group: &mut Group<'_>, out: &mut Output) -> Result<bool> {
        let (key, mut pairs, mut next) = (group.key(), Rows::default(), None);
        group.scan(&probe.next, |entry, count| {
            next = (!pairs.is_empty() && out.is_full(pairs.size())).then(|| entry.to_vec());
            if next.is_none() {
                pairs.push(probe.count * cell::int(count), &[key, &probe.rest, key, &entry[1..]]);
            }
            next.is_none()
        })?;
        out.effort += pairs.size() + probe.rest.len();
        for ((pair, weight), _) in
            pairs.iter().zip(self.condition.test(pairs.iter(), out)?).filter(|(_, passes)| *passes)
        {
            out.rows.push(weight, &[pair]);
            probe.is_matched = true;
        }
        if next.is_none() && !probe.is_matched && self.keeps_unmatched {
            out.rows.push(probe.count, &[key, &probe.rest, &self.nulls]);
        }
        Ok(next.map(|next| probe.next = next).is_none())
    }
}

impl Operator for IndexLookup {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let is_table = work.port == 1;
        cx.for_each_row(work, |group, rest, weight, out| {
            if is_table {
                let can_match = cell::cells(group.key()).all(|cell| cell != NULL);
                return if can_match { group.count(&[&[ROW], rest].concat(), weight).map(drop) } else { Ok(()) };
            }
            out.set_timer(LOADED, group);
            // The second byte keeps a row without further cells apart from the one that has been begun.
            group.count(&[&[WAITING, 0], rest].concat(), weight).map(drop)
        })
    }

    fn fire(&mut self, group: &mut Group<'_>, _: Millis, out: &mut Output) -> Result<()> {
        while let Some((entry, value)) = first_within(group, BEGUN, &[ROW])? {
            group.remove(&entry)?;
            let mut probe = match entry.get(2..) {
                Some(rest) => {
                    Probe { rest: rest.to_vec(), count: cell::int(&value), is_matched: false, next: vec![ROW] }
                }
                None => crate::error::decode_own(&value)?,
            };
            if !self.advance(&mut probe, group, out)? {
                group.put(BEGUN, &logmill_types::codec::encode(&probe))?;
            }
            if out.is_full(group.effort()) {
                out.set_timer(LOADED, group);
                break;
            }
        }
        Ok(())
    }
}

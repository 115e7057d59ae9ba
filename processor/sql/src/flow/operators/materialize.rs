//! Makes a changing result one that has one row for each key, whose changes come from one task, in order.

use logmill_runtime::store::Group;
use logmill_types::Result;

use super::{Context, Operator};
use crate::cell;
use crate::flow::rows::Work;

/// A row, whose value is its count and its turn.
const ROW: u8 = 1;
/// A turn, whose value is its row. Only a key that has had two rows at once has these.
const TURN: u8 = 2;

pub(super) struct Materialize;

fn turn_key(turn: i64) -> Vec<u8> {
    [&[TURN], &cell::ints(&[turn])[..]].concat()
}

/// The row that was inserted last, and its turn. A row that found no other has turn 0.
fn newest(group: &mut Group<'_>) -> Result<Option<(Vec<u8>, i64)>> {
    Ok(group.last_before(&[], &[TURN + 1])?.map(|(key, value)| match key[0] {
        TURN => (value.to_vec(), cell::int(&key[1..])),
        _ => (key[1..].to_vec(), 0),
    }))
}

impl Operator for Materialize {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, row, weight, out| {
            let (before, entry) = (newest(group)?, [&[ROW], row].concat());
            let next_turn = before.as_ref().map_or(0, |(_, turn)| turn + 1);
            let known = group.get(&entry)?.map(|value| (cell::int(value), cell::int(cell::nth(value, 1))));
            let (count, turn) = known.map_or((weight, next_turn), |(count, turn)| (count + weight, turn));
            group.update(&entry, |_| (count > 0).then(|| cell::ints(&[count, turn])))?;
            if turn > 0 {
                group.update(&turn_key(turn), |_| (count > 0).then_some(row))?;
            }
            let after = newest(group)?;
            match (before, after) {
                // The key was forgotten, and its last row may still stand.
                (None, None) => out.rows.push(-1, &[group.key(), row]),
                (before, after) => {
                    out.replace(
                        group.key(),
                        before.as_ref().map(|(row, _)| &row[..]),
                        after.as_ref().map(|(row, _)| &row[..]),
                    );
                }
            }
            Ok(())
        })
    }
}

/// Its key is the whole row.
pub(super) struct Copies;

impl Operator for Copies {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        while let Some((row, weight)) = work.rest().next() {
            let (mut group, _) = cx.store.group(row, cx.state)?;
            let left = work.count_within_row().unwrap_or(weight);
            for left in (1..=left.abs()).rev().map(|left| left * weight.signum()) {
                if cx.out.is_full(group.effort()) {
                    work.cursor.within_row = cell::ints(&[left]).to_vec();
                    return Ok(());
                }
                let before = group.count(&[ROW], weight.signum())?;
                cx.out.rows.push(weight.signum(), &[row, &cell::ints(&[(before + i64::from(weight > 0)).max(1)])]);
            }
            work.pass(1);
        }
        Ok(())
    }
}

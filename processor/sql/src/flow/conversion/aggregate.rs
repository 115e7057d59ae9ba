//! Converts the state and the messages of a one-stage plan that aggregated.
//!
//! A state key was the operator's id, a space, the window's end, the key's hash and the key's values. Space 0 had the
//! groups. Space 1 had their distinct values, each after the number of its call. Space 2 had the state key before which
//! the groups had been written.

use std::borrow::Cow;

use arrow::datatypes::i256;
use bytes::Bytes;
use logmill_runtime::State;
use logmill_runtime::store::Store;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};
use serde::Deserialize;

use crate::cell::{self, NULL, Short};
use crate::error::decode_own;
use crate::flow::operators::aggregate::{Scalar, Totals, bag, part};
use crate::flow::rows::Rows;
use crate::flow::space;
use crate::functions::FloatSum;
use crate::plan::{Emit, ONE_STAGE_OPERATOR, Op, Plan};
use crate::strings::Strings;
use crate::window::{Bound, Window};

const SPACE_AT: usize = 4;
pub(super) const HASH_AT: usize = SPACE_AT + 1 + size_of::<Millis>();

#[derive(Deserialize)]
enum Value<'a> {
    Null,
    Int(i64),
    Float(f64),
    Decimal(i128),
    Text(Cow<'a, str>),
}

#[derive(Deserialize)]
enum Accumulator {
    Count(u64),
    /// `carry` counts the wraps of `sum`.
    ExactSum {
        count: u64,
        sum: i128,
        carry: i64,
    },
    FloatSum {
        count: u64,
        sum: f64,
    },
    Min(Value<'static>),
    Max(Value<'static>),
    /// `squares` is the sum of the squared distances from the mean.
    Moments {
        count: u64,
        mean: f64,
        squares: f64,
    },
    /// Only a message has these, each in the form of a key's value.
    Distinct(Vec<Vec<u8>>),
}

#[derive(Deserialize)]
struct Group {
    accumulators: Vec<Accumulator>,
    /// Its row was due and was not written.
    withheld: bool,
}

/// Partial groups, in columns. A time is the start of a slice, or the end of a window if the plan is not sliced.
#[derive(Deserialize)]
struct Message {
    times: Vec<Millis>,
    keys: Strings,
    _hashes: Vec<u32>,
    calls: Vec<Vec<Accumulator>>,
}

impl<'a> Value<'a> {
    /// Takes a value from the front of a key.
    fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        fn fixed<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let mut take = || match bytes.split_off_first()? {
            0 => Some(Self::Null),
            1 => fixed(bytes).map(i64::from_be_bytes).map(Self::Int),
            2 => fixed(bytes).map(f64::from_be_bytes).map(Self::Float),
            3 => fixed(bytes).map(i128::from_be_bytes).map(Self::Decimal),
            4 => {
                let end = memchr::memchr(0xff, bytes)?;
                str::from_utf8(&bytes.split_off(..=end)?[..end]).ok().map(|text| Self::Text(text.into()))
            }
            _ => None,
        };
        take().ok_or_else(|| Error::internal("the job's state has a malformed value"))
    }

    fn cell(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Null => out.extend_from_slice(NULL),
            Self::Int(value) => cell::put_int(&mut out, *value),
            Self::Float(value) => cell::put_float(&mut out, *value),
            Self::Decimal(value) => cell::put_int(&mut out, *value),
            Self::Text(text) => cell::put_text(&mut out, text.as_bytes()),
        }
        out
    }
}

impl Accumulator {
    fn scalar(&self) -> Scalar {
        let element = |value: &Value<'_>| if let Value::Null = value { Short::new() } else { value.cell().into() };
        match self {
            Self::Count(count) => Scalar::Count(*count as i64),
            Self::ExactSum { count, sum, carry } => {
                Scalar::exact(*count as i64, i256::from_i128(*sum).wrapping_add(i256::from_parts(0, (*carry).into())))
            }
            Self::FloatSum { count, sum } => Scalar::Float(FloatSum::of_sum(*count as i64, *sum)),
            Self::Min(value) => Scalar::Least(element(value)),
            Self::Max(value) => Scalar::Greatest(element(value)),
            Self::Moments { count, mean, squares } => {
                Scalar::Float(FloatSum::of_moments(*count as i64, *mean, *squares))
            }
            Self::Distinct(_) => Scalar::Count(0),
        }
    }
}

fn window(plan: &Plan) -> Option<Window> {
    plan.scans().next()?.source.window
}

/// Takes a group's values from the front of `old`, and returns its key in the window that has this span.
fn take_key(plan: &Plan, node: usize, old: &mut &[u8], span: (Millis, Millis)) -> Result<Vec<u8>> {
    let (keying, mut key) = (plan.nodes[node].keying, Vec::new());
    for _ in 0..keying.hashed {
        key.extend(Value::take(old)?.cell());
    }
    for scan in plan.scans() {
        for column in scan.calc.values[keying.hashed..keying.width].iter().flatten().filter_map(|it| it.as_column()) {
            cell::put_int(&mut key, Bound::ALL[column - scan.source.columns.len()].of(span));
        }
    }
    Ok(key)
}

pub(super) fn entries(plan: &Plan, node: usize, entries: &[(Bytes, Bytes)], state: &mut State) -> Result<()> {
    let Op::Aggregate { closing, .. } = &plan.nodes[node].op else { return Ok(()) };
    let (mut store, size) = (Store::open(space::layout(plan, node), state)?, window(plan).map_or(0, |it| it.size));
    let written_before = state.get(&[&ONE_STAGE_OPERATOR.to_be_bytes()[..], &[2], &[0; 8]].concat())?;
    for (old_key, stored) in entries.iter().filter(|(key, _)| key.len() > HASH_AT) {
        let end = Millis::from_be_bytes(std::array::from_fn(|at| old_key[SPACE_AT + 1 + at])) ^ Millis::MIN;
        let mut rest = &old_key[HASH_AT + size_of::<u32>()..];
        let mut group = store.group_of(&take_key(plan, node, &mut rest, (end - size, end))?, state)?;
        if let Some((call, mut value)) = rest.split_first_chunk() {
            let entry = [&bag::prefix(u16::from_be_bytes(*call).into())[..], &Value::take(&mut value)?.cell()].concat();
            group.count(&entry, 1)?;
            continue;
        }
        let Group { accumulators, withheld } = decode_own(stored)?;
        let mut totals = Totals::default();
        // The rows were not counted. None can be retracted, so any positive number will do.
        (totals.sum.rows, totals.sum.scalars) = (1, accumulators.iter().map(Accumulator::scalar).collect());
        totals.is_due = closing.is_none_or(|closing| closing.emit == Emit::Update)
            || written_before.as_ref().is_some_and(|before| old_key < before);
        totals.has_row = totals.is_due && !withheld;
        totals.save(&mut group)?;
    }
    store.save(None, state);
    Ok(())
}

pub(super) fn message(plan: &Plan, node: usize, message: &[u8]) -> Result<Rows> {
    let (Message { times, keys, calls, .. }, mut out) = (decode_own(message)?, Rows::default());
    let source = plan.scans().next().map(|scan| &scan.source);
    for (at, (time, mut old_key)) in times.into_iter().zip(keys.iter()).enumerate() {
        let span = match window(plan) {
            Some(window) if source.is_some_and(|source| source.by_slice) => (time, time + window.slices().size),
            window => (time - window.map_or(0, |window| window.size), time),
        };
        let (key, mut elements) = (take_key(plan, node, &mut old_key, span)?, Vec::new());
        for (call, column) in calls.iter().enumerate() {
            for value in if let Accumulator::Distinct(values) = &column[at] { &values[..] } else { &[] } {
                elements.push([&bag::prefix(call)[..], &Value::take(&mut &value[..])?.cell()].concat());
            }
        }
        out.push_with(1, |out| {
            out.extend_from_slice(&key);
            part::put_head(out, 1, calls.len());
            calls.iter().for_each(|column| column[at].scalar().encode(out));
            part::put_elements(out, elements.iter().map(|entry| (&entry[..], 1)));
        });
    }
    Ok(out)
}

#[cfg(test)]
#[test]
fn a_stored_message_of_a_tumbling_window_has_the_start_of_its_window() {
    // The plan counts by `k` and `window_start`, in windows of a minute.
    let (plan, mut keys) = (Plan::decode(include_str!("tumbling_plan.json")).unwrap(), Strings::default());
    keys.push(b"\x04a\xff");
    // A count is the first kind of accumulator.
    let stored = logmill_types::codec::encode(&(vec![120_000_i64], keys, vec![0_u32], vec![vec![(0_u32, 7_u64)]]));
    let (_, rows) = super::message(&plan, &stored).unwrap().unwrap();
    let keys: Vec<_> = rows.iter().map(|(row, _)| cell::split(row, 2).0).collect();
    assert_eq!(keys, [[Value::Text("a".into()).cell(), Value::Int(120_000).cell()].concat()]);
}

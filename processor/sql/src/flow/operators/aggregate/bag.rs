//! The calls that keep their elements, each as a counted entry of the group, in order. So any can be taken back.
//!
//! The approximate ones keep a bounded number of stand-ins for their values, and so do not depend on the rows' order.

use logmill_runtime::store::Group;
use logmill_types::Result;
use logmill_types::limits::MAX_BATCH_BYTES;
use logmill_types::units::format_size;

use crate::cell::{self, NULL};
use crate::functions::discrete_position;
use crate::plan::{Call, Function, Measure};

const BAG: u8 = 2;

/// HyperLogLog with 4,096 registers has a standard error of 1.6%.
const REGISTER_BITS: u32 = 12;

/// A value that is rounded to 8 significant bits is within 0.4%, and a whole number up to 256 is exact.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 8;

pub(in crate::flow) fn prefix(call: usize) -> [u8; 3] {
    let [high, low] = (call as u16).to_be_bytes();
    [BAG, high, low]
}

/// The number of the call that an entry is of, and its element.
pub(super) fn parse(entry: &[u8]) -> (usize, &[u8]) {
    (u16::from_be_bytes([entry[1], entry[2]]).into(), &entry[3..])
}

/// FNV-1a, with SplitMix64's last step to spread its bits. Stored state depends on it.
fn scatter(bytes: &[u8]) -> u64 {
    let hash = bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

/// Appends the entry that counts an element of call number `at`.
#[inline]
pub(super) fn put_entry(call: &Call, at: usize, element: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&prefix(at));
    match call.measure {
        Measure::DistinctEstimate => {
            let hash = scatter(element);
            out.extend_from_slice(&((hash >> (64 - REGISTER_BITS)) as u16).to_be_bytes());
            out.push((hash << REGISTER_BITS).leading_zeros() as u8 + 1);
        }
        Measure::Percentile { approximate: true, .. } if cell::float(element).abs() < 1e308 => {
            let bits = cell::float(element).to_bits() + (1 << (DROPPED_BITS - 1));
            cell::put_float(out, f64::from_bits(bits >> DROPPED_BITS << DROPPED_BITS));
        }
        _ => out.extend_from_slice(element),
    }
}

fn for_each(group: &mut Group<'_>, at: usize, mut visit: impl FnMut(&[u8], i64) -> bool) -> Result<()> {
    let prefix = prefix(at);
    group.scan(&prefix, |entry, count| {
        entry.strip_prefix(&prefix).is_some_and(|element| visit(element, cell::int(count)))
    })
}

/// Appends the result of a call that has `count` elements, at least one. The inner error says why there is none.
pub(super) fn write(
    call: &Call,
    at: usize,
    count: i64,
    group: &mut Group<'_>,
    out: &mut Vec<u8>,
) -> Result<Result<(), String>> {
    let limit = out.len() + MAX_BATCH_BYTES;
    let mut for_each_value = |out: &mut Vec<u8>, add: &mut dyn FnMut(&mut Vec<u8>, &[u8])| {
        for_each(group, at, |element, copies| {
            (0..if call.distinct { 1 } else { copies }).all(|_| {
                add(out, call.value_of(element));
                out.len() <= limit
            })
        })
    };
    match &call.measure {
        Measure::Array => {
            cell::put_nested(out, |out| for_each_value(out, &mut |out, value| out.extend_from_slice(value)))?
        }
        Measure::Concatenation { separator } => {
            let (mut text, mut before) = (Vec::new(), "");
            for_each_value(&mut text, &mut |text, value| {
                text.extend(std::mem::replace(&mut before, separator).bytes().chain(cell::text(value)));
            })?;
            cell::put_text(out, &text);
        }
        Measure::Percentile { fraction, .. } => cell::put_float(out, percentile(group, at, *fraction, count)?),
        Measure::DistinctEstimate => cell::put_int(out, estimate(group, at)?),
        Measure::DiscretePercentile { fraction, descending } => {
            let position = discrete_position(*fraction, count as usize) as i64;
            let mut before = if *descending { count - 1 - position } else { position };
            for_each(group, at, |element, copies| {
                before -= copies;
                out.extend_from_slice(if before < 0 { element } else { &[] });
                before >= 0
            })?
        }
        Measure::Mode { descending } => {
            let (start, mut most) = (out.len(), 0);
            for_each(group, at, |element, copies| {
                if copies + i64::from(*descending) > most {
                    most = copies;
                    out.splice(start.., element.iter().copied());
                }
                true
            })?
        }
        Measure::BitAnd | Measure::BitOr | Measure::BitXor => {
            let mut bits = -i64::from(call.measure == Measure::BitAnd);
            for_each(group, at, |element, copies| {
                match call.measure {
                    Measure::BitAnd => bits &= cell::int(element),
                    Measure::BitOr => bits |= cell::int(element),
                    _ => bits ^= cell::int(element) * if call.distinct { 1 } else { copies % 2 },
                }
                true
            })?;
            cell::put_int(out, bits);
        }
        Measure::Basic(function) => {
            let found = match function {
                Function::Min => group.first(&prefix(at))?,
                _ => group.last_before(&prefix(at), &prefix(at + 1))?,
            };
            out.extend_from_slice(found.map_or(NULL, |(entry, _)| call.value_of(parse(entry).1)));
        }
    }
    let too_large = || format!("`{}` is over {}", call.result.name, format_size(MAX_BATCH_BYTES as u64));
    Ok(if out.len() <= limit { Ok(()) } else { Err(too_large()) })
}

/// Between the two nearest values, in proportion.
fn percentile(group: &mut Group<'_>, at: usize, fraction: f64, count: i64) -> Result<f64> {
    let position = fraction * (count - 1) as f64;
    let (mut passed, mut below, mut above) = (0.0, 0.0, 0.0);
    for_each(group, at, |element, copies| {
        above = cell::float(element);
        if passed <= position {
            below = above;
        }
        passed += copies as f64;
        passed <= position.ceil()
    })?;
    Ok(if below == above { below } else { below + (above - below) * position.fract() })
}

fn estimate(group: &mut Group<'_>, at: usize) -> Result<i64> {
    let (registers, mut used, mut sum, mut last) = (f64::from(1 << REGISTER_BITS), 0.0, 0.0, None);
    // A register's entries come in order of their rank, and its greatest counts.
    for_each(group, at, |element, _| {
        let (register, share) = ([element[0], element[1]], 0.5f64.powi(element[2].into()));
        match last.replace((register, share)) {
            Some((same, replaced)) if same == register => sum += share - replaced,
            _ => (used, sum) = (used + 1.0, sum + share),
        }
        true
    })?;
    let (empty, raw) = (registers - used, 0.7213 / (1.0 + 1.079 / registers) * registers * registers);
    let raw = raw / (sum + empty);
    Ok(if raw <= 3.0 * registers && empty > 0.0 { registers * (registers / empty).ln() } else { raw }.round() as i64)
}

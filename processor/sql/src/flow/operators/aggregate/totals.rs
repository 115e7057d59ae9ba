//! What some rows add to a group, and a group's totals, which take such additions and give the calls' results.

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use logmill_types::{Result, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::bag;
use super::scalar::Scalar;
use crate::error::decode_own;
use crate::flow::cell::{self, NULL, Short};
use crate::flow::rows::Rows;
use crate::flow::store::Group;
use crate::plan::graph::{Call, Measure};

const TOTALS: &[u8] = &[1];

/// What an element takes in a step beyond its bytes, about. Its page is logged with it.
const ELEMENT_OVERHEAD: usize = 24;

/// An addition goes to its owner in parts of about this many elements, each of which may change a page there.
const ELEMENTS_PER_PART: usize = 256;

fn new_scalars(calls: &[Call]) -> Vec<Scalar> {
    calls.iter().map(|call| if call.reads_bag() { Scalar::Count(0) } else { Scalar::new(call) }).collect()
}

#[derive(Default)]
pub(in crate::flow) struct Addition {
    rows: i64,
    scalars: Vec<Scalar>,
    elements: HashMap<Short, i64>,
}

/// The rows, the scalars and the elements of an [`Addition`], or some of the elements alone.
type Part<'a> = (i64, Vec<Scalar>, Vec<(&'a Bytes, i64)>);

impl Addition {
    pub fn new(calls: &[Call]) -> Self {
        Self { scalars: new_scalars(calls), ..Self::default() }
    }

    /// Returns by how many bytes it grew, about.
    pub fn add(&mut self, calls: &[Call], cells: &[&[u8]], weight: i64, scratch: &mut Vec<u8>) -> usize {
        let mut growth = 0;
        self.rows += weight;
        for (at, (call, scalar)) in calls.iter().zip(&mut self.scalars).enumerate() {
            call.with_element(cells, |element| {
                if !call.keeps_elements() {
                    growth += if matches!(scalar, Scalar::Least(_) | Scalar::Greatest(_)) {
                        element.len() / 64 * 64
                    } else {
                        0
                    };
                    return scalar.add(element, weight);
                }
                bag::write_entry(call, at, element, scratch);
                match self.elements.entry_ref(&scratch[..]) {
                    EntryRef::Occupied(known) => *known.into_mut() += weight,
                    EntryRef::Vacant(place) => {
                        growth += scratch.len() + ELEMENT_OVERHEAD;
                        place.insert_with_key(Short::from_slice(scratch), weight);
                    }
                }
            });
        }
        growth
    }

    /// Writes it as rows that each have `key` and then a part. Only the last part, which has weight 1, ends it.
    pub fn write(self, key: &[u8], out: &mut Rows) {
        let mut elements: Vec<_> =
            self.elements.iter().filter(|(_, n)| **n != 0).map(|(e, n)| (Bytes::new(e), *n)).collect();
        elements.sort_unstable();
        while elements.len() > ELEMENTS_PER_PART {
            let part: Part<'_> = (0, Vec::new(), elements.split_off(elements.len() - ELEMENTS_PER_PART));
            out.push(0, &[key, &codec::encode(&part)]);
        }
        out.push(1, &[key, &codec::encode::<Part<'_>>(&(self.rows, self.scalars, elements))]);
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::flow) struct Totals {
    pub rows: i64,
    scalars: Vec<Scalar>,
    /// The results that the group's row last had, if it stands.
    #[serde(with = "serde_bytes")]
    pub written: Option<Vec<u8>>,
    /// Its window has ended, so each change is written at once.
    pub is_due: bool,
}

impl Totals {
    pub fn new(calls: &[Call]) -> Self {
        Self { rows: 0, scalars: new_scalars(calls), written: None, is_due: false }
    }

    pub fn load(group: &mut Group<'_>) -> Result<Option<Self>> {
        group.get(TOTALS)?.map(decode_own).transpose()
    }

    /// A replacement may have added calls since it was stored.
    pub fn with_calls(mut self, calls: &[Call]) -> Self {
        self.scalars.extend(new_scalars(calls.get(self.scalars.len()..).unwrap_or_default()));
        self
    }

    pub fn save(&self, group: &mut Group<'_>) -> Result<()> {
        group.put(TOTALS, &codec::encode(self))
    }

    pub fn forget(group: &mut Group<'_>) -> Result<()> {
        group.remove(TOTALS)
    }

    fn count(&mut self, calls: &[Call], entry: &[u8], weight: i64, group: &mut Group<'_>) -> Result<()> {
        let ((at, element), before) = (bag::parse(entry), group.count(entry, weight)?);
        let after = (before + weight).max(0);
        let change = if calls[at].distinct { after.signum() - before.signum() } else { after - before };
        if change != 0 {
            self.scalars[at].add(element, change);
        }
        Ok(())
    }

    /// Takes in a part that [`Addition::write`] wrote.
    pub fn merge(&mut self, calls: &[Call], part: &[u8], group: &mut Group<'_>) -> Result<()> {
        let (rows, scalars, elements): Part<'_> = decode_own(part)?;
        self.rows += rows;
        self.scalars.iter_mut().zip(&scalars).for_each(|(own, theirs)| own.merge(theirs));
        elements.into_iter().try_for_each(|(entry, weight)| self.count(calls, entry, weight, group))
    }

    /// Takes in one row.
    pub fn add(&mut self, calls: &[Call], row: &[u8], weight: i64, group: &mut Group<'_>) -> Result<()> {
        let (cells, mut entry): (Vec<_>, _) = (cell::cells(row).collect(), Vec::new());
        self.rows += weight;
        for (at, call) in calls.iter().enumerate() {
            entry.clear();
            call.with_element(&cells, |element| match call.keeps_elements() {
                true => bag::write_entry(call, at, element, &mut entry),
                false => self.scalars[at].add(element, weight),
            });
            if !entry.is_empty() {
                self.count(calls, &entry, weight, group)?;
            }
        }
        Ok(())
    }

    /// The calls' results. The inner error says why one cannot be computed.
    pub fn results(&self, calls: &[Call], group: &mut Group<'_>) -> Result<Result<Vec<u8>, String>> {
        let mut results = Vec::with_capacity(8 * calls.len());
        for (at, (call, scalar)) in calls.iter().zip(&self.scalars).enumerate() {
            let written = match scalar {
                Scalar::Count(count @ 1..) if call.reads_bag() && !call.is_retired => {
                    bag::write(call, at, *count, group, &mut results)?
                }
                _ if call.is_retired || call.reads_bag() && call.measure != Measure::DistinctEstimate => {
                    results.extend_from_slice(NULL);
                    Ok(())
                }
                _ => scalar.write(call, &mut results),
            };
            if let Err(reason) = written {
                return Ok(Err(reason));
            }
        }
        Ok(Ok(results))
    }
}

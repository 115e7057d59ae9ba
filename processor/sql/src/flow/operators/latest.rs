//! Turns the records of a keyed table into insertions and retractions, by keeping the latest row of each key.

use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Context, Operator};
use crate::cell;
use crate::flow::rows::Work;
use crate::plan::Changes;

pub(in crate::flow) const ROW: &[u8] = &[1];

pub(super) struct Latest {
    /// A key's records all take one path, so nothing older can follow its delete, and the key can be forgotten.
    pub in_order: bool,
    /// Whether it keeps a NULL in place of a row's values, and so retracts nothing.
    pub upserts: bool,
}

/// What follows the key in a row of [`Changes`]: its version, and its values unless it deletes.
pub(super) fn version_and_values(change: &[u8]) -> (&[u8], Option<&[u8]>) {
    let (version, values) = cell::split(change, Changes::VERSION_CELLS);
    (version, Some(values).filter(|values| !values.is_empty()))
}

pub(super) fn stored_at(version: &[u8]) -> Millis {
    cell::int(cell::nth(version, 1))
}

impl Operator for Latest {
    fn remembers_deletions(&self) -> bool {
        !self.in_order
    }

    fn forget_deleted(&mut self, key: &[u8], before: Millis, cx: &mut Context<'_>) -> Result<()> {
        let (mut group, _) = cx.store.group(key, cx.state)?;
        match group.get(ROW)?.map(version_and_values) {
            Some((version, None)) if stored_at(version) < before => group.remove(ROW),
            _ => Ok(()),
        }
    }

    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        cx.for_each_row(work, |group, change, _, out| {
            let (key, (version, values)) = (group.key(), version_and_values(change));
            group.update(ROW, |known| {
                let (known_version, known_values) = known.map(version_and_values).unwrap_or_default();
                if known_version > version {
                    return known.map(<[u8]>::to_vec);
                }
                match values {
                    _ if !self.upserts => out.replace(key, known_values, values),
                    Some(values) => out.rows.push(1, &[key, values]),
                    None => known_values.into_iter().for_each(|_| out.rows.push(-1, &[key])),
                }
                if values.is_none() && !self.in_order {
                    out.note_deletion(version, key);
                }
                let kept = values.map(|values| if self.upserts { cell::NULL } else { values });
                (values.is_some() || !self.in_order).then(|| [version, kept.unwrap_or_default()].concat())
            })
        })
    }
}

//! Writes a frozen layer to the backend.

use logmill_log::{StorageError, StorageResult};
use logmill_types::changes::{Change, KeyRanges};

use super::layer::Layer;
use super::view::Changes;
use crate::store::{Backend, Direction, EntrySink, Flush};

pub(super) fn flush(layer: &Layer, backend: &dyn Backend) -> StorageResult<()> {
    let view = layer.view(&[], None, usize::MAX);
    // Most windows open and close between two flushes. Their range tombstones would only slow the backend's reads.
    let mut deleted = KeyRanges::default();
    for (from, to) in view.deleted.iter() {
        backend.visit(from, to, Direction::Ascending, &mut |_, _| {
            deleted.add(from, to);
            false
        })?;
    }

    let unusable = |cause| StorageError::state(backend.path(), cause);
    let entries = |sink: EntrySink<'_>| {
        let mut changes = Changes::new(&view, &[], None, Direction::Ascending).map_err(unusable)?;
        while let Some((key, change)) = changes.current() {
            let is_hidden = || view.deleted.end_of(key).is_some();
            match change {
                Change::Put(value) => sink(key, Some(value))?,
                Change::Delete if is_hidden() => {}
                Change::Delete => sink(key, None)?,
                Change::Append { .. } => {
                    let before = if is_hidden() { None } else { backend.get(key)? };
                    sink(key, change.apply_to(before.as_deref()).map_err(unusable)?.as_deref())?;
                }
            }
            changes.advance().map_err(unusable)?;
        }
        Ok(())
    };
    backend.ingest(Flush { deleted: &deleted, bytes: layer.bytes(), entries: &entries })
}

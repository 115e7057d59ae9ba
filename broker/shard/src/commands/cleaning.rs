//! Retention and compaction. The leader decides what goes, and every replica makes the same cut.
//!
//! A compaction arrives in pieces that hold the surviving batches themselves. So apply reads no segment and runs no
//! codec, and replicas keep the same bytes whatever their libraries would make of them.

use logmill_log::segments::Segment;
use logmill_types::batch::StoredBatch;
use logmill_types::{CatalogVersion, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome, Refusal};
use crate::model::PartitionState;
use crate::store::{Write, put};
use crate::{Compacted, keys};

/// One piece of a compaction: the batches that survive between `from` and the end of the last batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// The catalog version against whose jobs the proposer checked this piece.
    pub catalog: CatalogVersion,
    pub partition: PartitionId,
    /// The partition's `CleanerState::revision` when the proposer read it.
    pub revision: u64,
    pub from: Offset,
    /// The surviving batches. None of them is transactional.
    pub batches: Vec<StoredBatch>,
    /// Set in the last piece of a pass.
    pub result: Option<Compacted>,
}

impl Apply<'_> {
    pub(super) fn trim(&mut self, catalog: CatalogVersion, starts: Vec<(PartitionId, Offset)>) -> Outcome {
        if catalog != self.model.applied.catalog_version {
            return Outcome::Refused(Refusal::StaleVersion);
        }
        for (id, start) in starts {
            let Some(state) = self.model.partitions.get_mut(&id) else { continue };
            let start = start.min(state.partition.bounds().unwrap_or_default().stable);
            if start > state.cleaner_state.start {
                state.cleaner_state.start = start;
                let retired = state.partition.log.trim(start);
                self.note_cut(id, start, retired);
            }
        }
        Outcome::Done
    }

    pub(super) fn compact(&mut self, piece: Compaction) -> Outcome {
        let state = self.model.partitions.get_mut(&piece.partition);
        let state = match state.filter(|state| state.cleaner_state.revision == piece.revision) {
            _ if piece.catalog != self.model.applied.catalog_version => {
                return Outcome::Refused(Refusal::StaleVersion);
            }
            Some(state) => state,
            None => return Outcome::Refused(Refusal::StalePiece),
        };
        state.cleaner_state.compacted = piece.result.unwrap_or(state.cleaner_state.compacted);
        let (segment, retired) =
            state.partition.log.rewrite(piece.from, &piece.batches, self.position.index, state.head.segment_bytes);
        self.model.unwritten.note(state);
        self.writes.push(put(keys::segment(&segment), &segment));
        self.note_cut(piece.partition, segment.extent.end_offset, retired);
        Outcome::Done
    }

    /// Records a trim or a compaction piece, which has left no transaction marker before `offset`.
    fn note_cut(&mut self, id: PartitionId, offset: Offset, retired: Vec<Segment>) {
        self.writes.extend(retired.iter().map(|segment| Write::Delete(keys::segment(segment))));
        self.model.retired.extend(retired.into_iter().map(|segment| (self.position.index, segment)));
        let Some(PartitionState { partition, cleaner_state, .. }) = self.model.partitions.get_mut(&id) else { return };
        let [from, to] =
            [cleaner_state.aborted_from, offset].map(|at| keys::numbered(&keys::partition(keys::ABORTED, id), at));
        // Reads slow down as range deletes pile up, and most partitions have nothing there.
        if from < to && !self.store.scan(&from, &to, 1).is_ok_and(|found| found.is_empty()) {
            self.writes.push(Write::DeleteRange(from, to));
        }
        (cleaner_state.revision, cleaner_state.aborted_from) =
            (cleaner_state.revision + 1, cleaner_state.aborted_from.max(offset));
        partition.announce_revision(cleaner_state.revision);
        self.writes.push(put(keys::partition(keys::CLEANER_STATE, id), &(id, *cleaner_state)));
        self.model.announce(id);
    }

    pub(super) fn resize_segments(&mut self, sizes: Vec<(PartitionId, u64)>) -> Outcome {
        for (id, segment_bytes) in sizes {
            if let Some(state) = self.model.partitions.get_mut(&id) {
                state.head.segment_bytes = segment_bytes;
                self.writes.push(put(keys::partition(keys::PARTITIONS, id), &state.head));
            }
        }
        Outcome::Done
    }
}

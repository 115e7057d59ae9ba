//! The change sets of one key prefix, which are merged geometrically so that a read has few to search.

use logmill_types::Result;
use logmill_types::changes::{ChangeSet, ChangeSetBuilder, KeyRanges, merge};

/// Runs are merged once this many of one size class, or of smaller ones, have piled up.
const MERGE_WIDTH: usize = 8;

/// The next apply waits for a merge, so none reads more than this. Larger runs stay apart until they are flushed.
const MAX_MERGE_BYTES: usize = 4 << 20;

/// Runs of less than `MERGE_WIDTH` times this size are all in the first class.
const SMALL_RUN_BYTES: usize = 64;

/// The memory of some runs, with their block indexes and filters.
pub(super) fn memory(runs: &[ChangeSet]) -> usize {
    runs.iter().map(|run| run.size() + run.size() / 8 + 256 + 128 * run.deleted_ranges().iter().len()).sum()
}

fn size_class(run: &ChangeSet) -> u32 {
    (run.size() / SMALL_RUN_BYTES).max(1).ilog(MERGE_WIDTH)
}

/// Returns where the newest runs begin that are due to be merged.
fn merge_start(runs: &[ChangeSet]) -> Option<usize> {
    let (class, mut bytes) = (size_class(runs.last()?), 0);
    let alike = runs.iter().rev().take_while(|run| {
        bytes += run.size();
        size_class(run) <= class && bytes <= MAX_MERGE_BYTES
    });
    Some(alike.count()).filter(|count| *count >= MERGE_WIDTH).map(|count| runs.len() - count)
}

fn has_keys_outside(run: &ChangeSet, ranges: &KeyRanges) -> bool {
    let mut cursor = run.seek(&[]);
    while let Some(end) = cursor.current().and_then(|(key, _)| ranges.end_of(key)) {
        cursor = run.seek(end);
    }
    cursor.current().is_some()
}

/// Drops the runs that `ranges` hide. A run's own ranges matter only to older runs, because the layer has a copy.
fn drop_hidden(runs: &mut Vec<ChangeSet>, ranges: &KeyRanges) {
    let mut has_older = false;
    runs.retain(|run| {
        let is_kept = has_older && !run.deleted_ranges().is_empty() || has_keys_outside(run, ranges);
        has_older |= is_kept;
        is_kept
    });
}

/// Whether [`compact`] has anything to do, now that the last `added` runs have come.
pub(super) fn needs_compaction(runs: &[ChangeSet], added: usize) -> bool {
    let is_due = |at: usize| !runs[at].deleted_ranges().is_empty() || merge_start(&runs[..=at]).is_some();
    (runs.len().saturating_sub(added)..runs.len()).any(is_due)
}

/// Takes the last `added` runs one by one, dropping the runs that each hides and doing the merges that fall due.
/// Returns `None` if one of those would read more than `max_bytes`.
pub(super) fn compact(runs: &[ChangeSet], added: usize, max_bytes: usize) -> Result<Option<Vec<ChangeSet>>> {
    let (earlier, added) = runs.split_at(runs.len().saturating_sub(added));
    let mut runs = earlier.to_vec();
    for run in added {
        if !run.deleted_ranges().is_empty() {
            drop_hidden(&mut runs, run.deleted_ranges());
        }
        runs.push(run.clone());
        while let Some(start) = merge_start(&runs) {
            if runs[start..].iter().map(ChangeSet::size).sum::<usize>() > max_bytes {
                return Ok(None);
            }
            let merged = merge(&runs[start..])?;
            runs.splice(start.., [merged]);
        }
    }
    Ok(Some(runs))
}

/// Copies a run without the changes of some keys.
pub(super) fn without(run: &ChangeSet, is_dropped: impl Fn(&[u8]) -> bool) -> ChangeSet {
    let (mut builder, mut cursor) = (ChangeSetBuilder::new(run.deleted_ranges().clone(), run.size()), run.seek(&[]));
    while let Some((key, change)) = cursor.current() {
        if !is_dropped(key) {
            builder.push(key, change);
        }
        cursor.advance();
    }
    builder.finish()
}

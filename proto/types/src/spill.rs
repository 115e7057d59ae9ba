//! An external merge sort. Sorted runs are spilled to one temporary file, and are merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::Result;

const LENGTH_BYTES: usize = size_of::<u32>();
const WRITE_BYTES: usize = 1 << 20;

/// A temporary file, which is deleted when it is dropped. Its calls block.
pub trait SpillFile: Send + Sync {
    fn write_at(&self, bytes: &[u8], position: u64) -> Result<()>;
    fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()>;
}

/// A factory that creates a new `SpillFile` on each call.
pub type SpillFiles = Arc<dyn Fn() -> Result<Arc<dyn SpillFile>> + Send + Sync>;

/// The position of an entry in memory. `prefix` holds its first eight bytes, which decide most comparisons.
struct Slot {
    prefix: u64,
    start: u32,
    end: u32,
}

pub struct Sorter {
    files: SpillFiles,
    memory_bytes: usize,
    /// The entries that have not been spilled yet, each prefixed with its length.
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    file: Option<Arc<dyn SpillFile>>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    /// Creates a sorter, which spills to a file only if the entries outgrow `memory_bytes`.
    pub fn new(files: SpillFiles, memory_bytes: usize) -> Self {
        let memory_bytes = memory_bytes.min(1 << 30);
        Self { files, memory_bytes, bytes: Vec::new(), slots: Vec::new(), file: None, runs: Vec::new() }
    }

    /// Adds one entry, which is the concatenation of `parts`.
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let (start, length) = (self.bytes.len(), parts.iter().map(|part| part.len()).sum::<usize>());
        self.bytes.extend_from_slice(&(length as u32).to_le_bytes());
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let entry = &self.bytes[start + LENGTH_BYTES..];
        let prefix = u64::from_be_bytes(std::array::from_fn(|at| entry.get(at).copied().unwrap_or(0)));
        self.slots.push(Slot { prefix, start: start as u32, end: self.bytes.len() as u32 });
        // The size is doubled because a vector's capacity can be twice its length.
        if 2 * (self.bytes.len() + size_of_val(&self.slots[..])) > self.memory_bytes {
            self.write_run()
        } else {
            Ok(())
        }
    }

    /// Sorts the entries in memory and returns them, each prefixed with its length.
    fn sorted(&mut self) -> impl Iterator<Item = &[u8]> {
        let Self { bytes, slots, .. } = self;
        let entry = |slot: &Slot| &bytes[slot.start as usize + LENGTH_BYTES..slot.end as usize];
        slots.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| entry(a).cmp(entry(b))));
        slots.iter().map(|slot| &bytes[slot.start as usize..slot.end as usize])
    }

    fn write_run(&mut self) -> Result<()> {
        let file = self.file.clone().map_or_else(|| (self.files)(), Ok)?;
        let start = self.runs.last().map_or(0, |last| last.end);
        let (mut end, mut piece) = (start, Vec::new());
        let mut entries = self.sorted().peekable();
        while let Some(entry) = entries.next() {
            piece.extend_from_slice(entry);
            if piece.len() >= WRITE_BYTES || entries.peek().is_none() {
                file.write_at(&piece, end)?;
                end += piece.len() as u64;
                piece.clear();
            }
        }
        drop(entries);
        self.bytes.clear();
        self.slots.clear();
        self.runs.push(start..end);
        self.file = Some(file);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        let runs = if self.runs.is_empty() {
            vec![Run { buffer: self.sorted().flatten().copied().collect(), unread: 0..0 }]
        } else {
            self.write_run()?;
            self.runs.iter().map(|unread| Run { buffer: Bytes::new(), unread: unread.clone() }).collect()
        };
        let read_bytes = (self.memory_bytes / runs.len() / 4).min(WRITE_BYTES);
        let mut source = Runs { file: self.file, read_bytes, runs };
        let mut heads = BinaryHeap::new();
        for run in 0..source.runs.len() {
            heads.extend(source.take(run)?.map(|entry| Reverse((entry, run))));
        }
        Ok(Sorted { source, heads })
    }
}

#[derive(Clone)]
struct Run {
    buffer: Bytes,
    /// The range of the file that has not been read into `buffer` yet.
    unread: Range<u64>,
}

#[derive(Clone)]
struct Runs {
    file: Option<Arc<dyn SpillFile>>,
    read_bytes: usize,
    runs: Vec<Run>,
}

impl Runs {
    fn take(&mut self, run: usize) -> Result<Option<Bytes>> {
        let Run { buffer, unread } = &mut self.runs[run];
        loop {
            let length = buffer.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
            if buffer.len() >= LENGTH_BYTES + length {
                buffer.advance(LENGTH_BYTES);
                return Ok(Some(buffer.split_to(length)));
            }
            let Some(file) = self.file.as_ref().filter(|_| !unread.is_empty()) else { return Ok(None) };
            let more = (self.read_bytes.max(LENGTH_BYTES + length) as u64).min(unread.end - unread.start);
            let mut filled = vec![0; buffer.len() + more as usize];
            filled[..buffer.len()].copy_from_slice(buffer);
            file.read_at(&mut filled[buffer.len()..], unread.start)?;
            (*buffer, unread.start) = (filled.into(), unread.start + more);
        }
    }
}

/// A cursor over the entries in byte order. A clone continues independently from the same entry.
#[derive(Clone)]
pub struct Sorted {
    source: Runs,
    /// The next entry of each run.
    heads: BinaryHeap<Reverse<(Bytes, usize)>>,
}

impl Sorted {
    pub fn peek(&self) -> Option<&[u8]> {
        self.heads.peek().map(|Reverse((entry, _))| &entry[..])
    }

    pub fn take(&mut self) -> Result<Option<Bytes>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        Ok(Some(match self.source.take(head.0.1)? {
            Some(next) => std::mem::replace(&mut head.0.0, next),
            None => PeekMut::pop(head).0.0,
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Default)]
    struct InMemory(Mutex<Vec<u8>>);

    impl SpillFile for InMemory {
        fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
            let mut content = self.0.lock().unwrap();
            assert_eq!(position, content.len() as u64);
            content.extend_from_slice(bytes);
            Ok(())
        }

        fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()> {
            buffer.copy_from_slice(&self.0.lock().unwrap()[position as usize..][..buffer.len()]);
            Ok(())
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn entries_come_back_in_order_with_any_memory(
            mut entries in prop::collection::vec(prop::collection::vec(0..3u8, 0..14), 0..200),
            memory_bytes in prop::sample::select(vec![0, 100, 2000, 1 << 20]),
        ) {
            let mut sorter = Sorter::new(Arc::new(|| Ok(Arc::new(InMemory::default()))), memory_bytes);
            entries.iter().for_each(|entry| sorter.push(&[entry]).unwrap());
            let sorted = sorter.finish().unwrap();
            entries.sort();
            for mut sorted in [sorted.clone(), sorted] {
                prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.take().unwrap())), entries.clone());
            }
        }
    }
}

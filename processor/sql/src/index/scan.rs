//! Reads a selection of a table's index, a page of each partition at a time.
//!
//! A query sees each partition as it was at one offset, which the first page fixes. If the table changes before the
//! last page, the rest of the rows are read from the topic up to those offsets.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::Topic;
use logmill_engine::Broker;
use logmill_engine::tables::{IndexPage, IndexRead, KeyRange};
use logmill_types::{CatalogVersion, Offset, Result};

use super::entry::Completeness;
use super::{Entry, IndexLayout, Selection};
use crate::table::Record;

/// The first page is read again, this many times as long, if deleted rows have left it short of the LIMIT.
const PAGE_GROWTH: usize = 8;

/// The keys that have been read from a secondary index may take this many pages of memory.
const PAGES_OF_KEYS: usize = 2;

/// An entry of one partition's index.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub key: Bytes,
    pub partition: u32,
    /// The partition has deleted the records before this offset.
    pub start: Offset,
    pub entry: Bytes,
}

impl Found {
    fn all_in(pages: Vec<IndexPage>) -> impl Iterator<Item = Self> {
        (0..).zip(pages).flat_map(|(partition, IndexPage { start, entries, .. })| {
            entries.into_iter().map(move |(key, entry)| Self { key, partition, start, entry })
        })
    }

    pub fn records(&self) -> Result<impl Iterator<Item = Record<'_>>> {
        let records = Entry::decode(&self.entry)?.records.into_iter();
        Ok(records.filter(|record| record.offset >= self.start).map(|record| record.in_partition(self.partition)))
    }

    /// Returns the key's last record that gives a whole row or deletes it.
    pub fn whole_record(&self) -> Result<Option<Record<'_>>> {
        let first = Entry::decode(&self.entry)?.records.first().copied();
        let whole = first.filter(|record| record.completeness == Completeness::Whole && record.offset >= self.start);
        Ok(whole.map(|record| record.in_partition(self.partition)))
    }

    /// Returns that record if the key has no later one.
    pub fn only_record(&self) -> Result<Option<Record<'_>>> {
        Ok(match Entry::decode(&self.entry)?.records[..] {
            [only] if only.completeness == Completeness::Whole && only.offset >= self.start => {
                Some(only.in_partition(self.partition))
            }
            _ => None,
        })
    }
}

fn request(layout: &IndexLayout, catalog: CatalogVersion, ranges: Vec<KeyRange>, max_bytes: usize) -> IndexRead {
    let (table, signature) = (layout.name.clone(), layout.signature);
    IndexRead {
        table,
        catalog,
        signature,
        ranges,
        is_secondary: false,
        is_descending: false,
        max_entries: usize::MAX,
        max_bytes,
    }
}

/// Returns the entries that any partition has for these rows' keys, or `None` if they exceed `max_bytes` in one
/// partition or the index cannot answer.
pub(crate) async fn look_up(
    (broker, catalog): (&dyn Broker, CatalogVersion),
    (layout, topic): (&IndexLayout, &Topic),
    mut keys: Vec<Bytes>,
    max_bytes: usize,
) -> Result<Option<Vec<Found>>> {
    keys.sort_unstable();
    keys.dedup();
    let ranges = keys.into_iter().map(|from| KeyRange { from, to: None }).collect();
    let pages = broker.read_index(topic, request(layout, catalog, ranges, max_bytes)).await?;
    Ok(pages.filter(|pages| pages.iter().all(|page| !page.is_cut)).map(|pages| Found::all_in(pages).collect()))
}

pub(crate) enum Step {
    /// All the entries of some keys. The selection has the range of those keys.
    Entries(Vec<Found>, Selection),
    Done,
    /// The rows that are still wanted must be read from the topic.
    ReadTopic,
}

#[derive(Clone)]
pub(crate) struct IndexScan {
    pub layout: Arc<IndexLayout>,
    topic: Arc<Topic>,
    broker: Arc<dyn Broker>,
    catalog: CatalogVersion,
    /// What has yet to be read.
    pub selection: Selection,
    page_bytes: usize,
    /// The records that the query sees, in each partition.
    pub offsets: Vec<Range<Offset>>,
    first_pages: Option<Vec<IndexPage>>,
    /// The keys of the rows that a secondary index has given so far, and their size.
    given: (HashSet<Bytes>, usize),
}

impl IndexScan {
    /// Reads the first pages, which take about `page_bytes` together. Returns `None` if the topic must be read instead.
    pub async fn begin(
        (broker, catalog): (Arc<dyn Broker>, CatalogVersion),
        (layout, topic): (Arc<IndexLayout>, Arc<Topic>),
        selection: Selection,
        page_bytes: usize,
    ) -> Result<Option<Self>> {
        let (offsets, first_pages, given) = Default::default();
        let mut scan = Self { layout, topic, broker, catalog, selection, page_bytes, offsets, first_pages, given };
        let wanted = scan.selection.likely_rows;
        let mut max_entries = wanted.map_or(usize::MAX, |rows| rows.saturating_add(1));
        loop {
            let Some(pages) = scan.read(max_entries).await? else { return Ok(None) };
            // A query that reads everything also reports each record that it skips, and only the topic has them all.
            if wanted.is_none() && !scan.selection.is_narrowed && pages.iter().any(|page| page.is_irregular) {
                return Ok(None);
            }
            let could_be_longer = pages.iter().any(|page| page.entries.len() == max_entries);
            if !could_be_longer || Some(scan.count_rows(&pages)?) >= wanted {
                scan.offsets = pages.iter().map(|page| page.start..page.position.max(page.start)).collect();
                return Ok(Some(Self { first_pages: Some(pages), ..scan }));
            }
            max_entries = max_entries.saturating_mul(PAGE_GROWTH);
        }
    }

    /// Returns the size of the first pages, or that of a whole round if more pages follow.
    pub fn first_bytes(&self) -> usize {
        let pages = || self.first_pages.iter().flatten();
        let entries = pages().flat_map(|page| &page.entries).map(|(key, entry)| key.len() + entry.len());
        if pages().any(|page| page.is_cut) && !self.selection.is_enough { self.page_bytes } else { entries.sum() }
    }

    async fn read(&self, max_entries: usize) -> Result<Option<Vec<IndexPage>>> {
        let Selection { ranges, is_secondary, is_descending, .. } = self.selection.clone();
        let read = request(&self.layout, self.catalog, ranges, (self.page_bytes / self.topic.placement.len()).max(1));
        self.broker.read_index(&self.topic, IndexRead { is_secondary, is_descending, max_entries, ..read }).await
    }

    /// Returns the last key through which every partition has been read, or `None` if all have been read to the end.
    fn frontier(&self, pages: &[IndexPage]) -> Option<Bytes> {
        let last_keys = pages.iter().filter(|page| page.is_cut).filter_map(|page| Some(page.entries.last()?.0.clone()));
        if self.selection.is_descending { last_keys.max() } else { last_keys.min() }
    }

    fn is_within(&self, key: &Bytes, frontier: Option<&Bytes>) -> bool {
        frontier.is_none_or(|last| if self.selection.is_descending { key >= last } else { key <= last })
    }

    /// Estimates how many rows the pages give.
    fn count_rows(&self, pages: &[IndexPage]) -> Result<usize> {
        let (frontier, mut rows) = (self.frontier(pages), 0);
        for found in Found::all_in(pages.to_vec()).filter(|found| self.is_within(&found.key, frontier.as_ref())) {
            rows += usize::from(found.records()?.last().is_some_and(|record| record.value.is_some()));
        }
        Ok(rows)
    }

    pub async fn next(&mut self) -> Result<Step> {
        let pages = match self.first_pages.take() {
            Some(pages) => pages,
            None if self.selection.ranges.is_empty() => return Ok(Step::Done),
            None if self.given.1 > PAGES_OF_KEYS * self.page_bytes => return Ok(Step::ReadTopic),
            None => match self.read(usize::MAX).await? {
                Some(pages) if pages.iter().zip(&self.offsets).all(|(it, seen)| it.position <= seen.end) => pages,
                _ => return Ok(Step::ReadTopic),
            },
        };
        let frontier = self.frontier(&pages);
        let mut found: Vec<_> = Found::all_in(pages).filter(|it| self.is_within(&it.key, frontier.as_ref())).collect();
        if self.selection.is_secondary {
            let Some(rows) = self.rows_of_secondary(found).await? else { return Ok(Step::ReadTopic) };
            found = rows;
        }
        let mut covered = self.selection.clone();
        match &frontier {
            Some(last) => {
                self.selection.skip_through(last);
                covered.keep_through(last);
            }
            None => self.selection.ranges.clear(),
        }
        Ok(Step::Entries(found, covered))
    }

    /// Returns the entries of the rows that have not been given before, under the rows' own keys.
    async fn rows_of_secondary(&mut self, found: Vec<Found>) -> Result<Option<Vec<Found>>> {
        let mut rows = Vec::new();
        for found in found.into_iter().filter(|found| !found.entry.is_empty()) {
            let key = Entry::decode(&found.entry)?.keys.first().map(|key| Bytes::copy_from_slice(key));
            rows.extend(key.filter(|key| !self.given.0.contains(key)).map(|key| Found { key, ..found }));
        }
        let keys: Vec<_> = rows.iter().map(|row| row.key.clone()).collect();
        if self.layout.keys_can_move && !keys.is_empty() {
            // Another partition may have a newer record, which has other values.
            let table = (&*self.layout, &*self.topic);
            let all = look_up((&*self.broker, self.catalog), table, keys.clone(), 2 * self.page_bytes).await?;
            let Some(all) = all else { return Ok(None) };
            let known: HashSet<_> = rows.iter().map(|row| (row.partition, row.key.clone())).collect();
            for other in all.into_iter().filter(|other| !known.contains(&(other.partition, other.key.clone()))) {
                let seen = &self.offsets[other.partition as usize];
                if other.records()?.all(|record| seen.contains(&record.version.offset)) {
                    rows.push(other);
                }
            }
        }
        self.given.1 += keys.iter().map(|key| key.len() + size_of::<Bytes>()).sum::<usize>();
        self.given.0.extend(keys);
        Ok(Some(rows))
    }

    /// Whether the row with this key has yet to be given.
    pub fn still_wants(&self, key: &[u8]) -> bool {
        if self.selection.is_secondary { !self.given.0.contains(key) } else { self.selection.includes(key) }
    }
}

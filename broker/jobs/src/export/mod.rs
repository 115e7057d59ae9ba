//! Exports and imports of a whole cluster. `docs/export.md` has the format.

mod import;
mod lines;
mod snapshot;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_catalog::operation::Cut;
use logmill_catalog::transfer::Definitions;
use logmill_cluster::Cluster;
use logmill_topics::{Fetcher, GroupCoordinator};
use logmill_types::groups::GroupOffset;
use logmill_types::time::Millis;
use logmill_types::units::counted;
use logmill_types::{Offset, RequestId};
use serde::{Deserialize, Serialize};

use self::import::ImportBatches;
use self::snapshot::{HoldCommits, ReadExtent, TakeExtents};
use crate::Operations;
use crate::operations::archive::{Archive, Contents};

type Export = Archive<Manifest>;

#[derive(Serialize, Deserialize)]
struct Manifest {
    request: RequestId,
    exported_at: Millis,
    definitions: Definitions,
    /// Each topic's partitions in index order, by topic name.
    partitions: BTreeMap<String, Vec<Partition>>,
    /// The committed offsets, by group name.
    group_offsets: BTreeMap<String, Vec<Committed>>,
    /// The saved state, by job name.
    job_states: BTreeMap<String, JobState>,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    start_offset: Offset,
    end_offset: Offset,
    files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
struct File {
    name: String,
    checksum: String,
    records: u64,
    /// The offset after the file's last record.
    end_offset: Offset,
}

#[derive(Serialize, Deserialize)]
struct Committed {
    topic: String,
    partition: u32,
    #[serde(flatten)]
    at: GroupOffset,
}

#[derive(Serialize, Deserialize)]
struct JobState {
    cut: Cut,
    parts: Vec<String>,
}

impl Contents for Manifest {
    const NOUN: &str = "export";
}

impl Manifest {
    fn summary(&self) -> String {
        let records = self.partitions.values().flatten().flat_map(|partition| &partition.files).map(|it| it.records);
        let counts = [
            (records.sum::<u64>() as usize, "record"),
            (self.partitions.len(), "topic"),
            (self.group_offsets.len(), "group"),
            (self.definitions.schemas.len(), "schema"),
            (self.job_states.len(), "job"),
        ];
        counts.map(|(count, noun)| counted(count as u64, noun)).join(", ")
    }
}

pub struct Exporter {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) groups: Arc<GroupCoordinator>,
    pub(crate) operations: Arc<Operations>,
}

logmill_cluster::rpc_service!(Exporter: ImportBatches, HoldCommits, TakeExtents, ReadExtent);

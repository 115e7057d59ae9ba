//! Exports and imports of a whole cluster. `docs/export.md` has the format.

mod importing;
mod lines;
mod snapshot;
mod writing;

use std::collections::BTreeMap;

use logmill_proto::groups::GroupOffset;
use logmill_proto::operation::Cut;
use logmill_proto::time::Millis;
use logmill_proto::transfer::Definitions;
use logmill_proto::units::counted;
use logmill_proto::{Offset, RequestId};
use serde::{Deserialize, Serialize};

pub(crate) use self::importing::ImportBatches;
pub(crate) use self::snapshot::{HoldCommits, ReadExtent, TakeExtents};
use super::archive::{Archive, Contents};

type Export = Archive<Manifest>;

#[derive(Serialize, Deserialize)]
struct Manifest {
    request: RequestId,
    exported_at: Millis,
    definitions: Definitions,
    /// By topic, in order of partition.
    partitions: BTreeMap<String, Vec<Partition>>,
    /// By group.
    group_offsets: BTreeMap<String, Vec<Committed>>,
    /// By job.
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
    /// After its last record.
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

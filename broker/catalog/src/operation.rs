//! Operations on a job, such as a rescale. Each is a state machine stored in the catalog, so any node can resume it.
//!
//! These types are stored as JSON. Nodes also exchange them in the binary encoding, which cannot omit a field.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::admin::TopicOffsets;
use logmill_types::names::fold_case;
use logmill_types::step::{InputProgress, TaskSummary};
use logmill_types::time::{BEGINNING, Millis};
use logmill_types::{CatalogVersion, Error, Offset, RequestId, Result};
use serde::{Deserialize, Serialize};

use crate::history::Signature;
use crate::{Job, NewJob, Program, ReadTarget, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: RequestId,
    pub job: String,
    pub signature: Signature,
    pub goal: Goal,
    pub stage: Stage,
    /// The catalog version at which the current stage began.
    pub revision: CatalogVersion,
    /// The rescaled job. The rescale loads state into its tasks, and it replaces the old job on completion.
    pub successor: Option<Job>,
    /// The checksums of the outgoing and the incoming job's topics, computed while both jobs were running.
    #[serde(default)]
    pub checksums: Option<[Checksum; 2]>,
}

/// A checksum of a topic's records that is independent of their order and partitioning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    /// The offset up to which the checksum covers each partition.
    pub ends: Vec<Offset>,
    pub sum: u128,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    Replace(Box<Replacement>),
    Swap {
        with: String,
        /// Whether `with` takes over even if it has not read all the input that the outgoing job has read.
        #[serde(default)]
        is_forced: bool,
    },
    Rescale {
        parallelism: u32,
    },
    Save {
        url: String,
    },
    Restore {
        url: String,
        checksum: String,
        /// The name under which the savepoint is restored alongside an existing job, before it is swapped in.
        beside: Option<String>,
    },
    Verify,
    /// Freezes the job for an export of the cluster.
    Export,
    /// Creates a new version beside the job, and swaps it in.
    Rebuild {
        version: Box<NewJob>,
        /// Whether the user asked for a different start, which lets the new version read less input than the old.
        is_forced: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub program: Program,
    /// The job's input topics, in the new program's order.
    pub inputs: Vec<String>,
    pub tables: Vec<Arc<Table>>,
    /// The view's new definition.
    pub view: Option<String>,
    /// Whether the new program can write anything that the old one would not have.
    pub changes_results: bool,
    /// Notes for the user, one sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// A restored job is loading its savepoint.
    Loading,
    /// The incoming job works through its input while the outgoing job keeps running.
    CatchingUp,
    /// The tasks finish their in-flight work. `round` counts how often they were frozen before they had drained.
    Draining { round: u32, until: Vec<ReadTarget> },
    /// No task runs. Work that needs the tasks' state is done in this stage.
    Frozen { round: u32 },
    /// The job runs again while its rows are saved. The string names the part that holds the draft manifest.
    Saving(String),
    /// The rows that differ are written while the incoming job runs. From here on, the operation cannot be cancelled.
    #[serde(rename = "Mending")]
    Correcting(Box<Correction>),
    /// The job runs again, and nothing is deleted from its topics while they are verified.
    Pinned(Box<Cut>),
    /// The operation has ended, with a report of what it did or the reason why it was abandoned.
    Ended(Result<String>),
    /// No task runs while an export saves the job's state. The hold expires with the export.
    Held(Box<Cut>),
    /// No task runs while the incoming job's last rows are forwarded and it replaces the outgoing job.
    Switching(Box<Correction>),
}

impl Stage {
    /// Whether readers may have seen the incoming job's rows.
    pub fn is_irreversible(&self) -> bool {
        matches!(self, Self::Correcting(_) | Self::Switching(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub takeover: Takeover,
    /// The outgoing job's `written` count before the correction. Its increase is the number of rows that differed.
    pub written_before: u64,
    /// The incoming job's `Cut::ends` when both jobs had read equally far. Records after these offsets are forwarded.
    #[serde(default)]
    pub ends: [Vec<Offset>; 3],
}

/// How one job takes over another's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    /// The view's definition after the takeover.
    pub view: Option<String>,
    pub rows: Rows,
    /// For a view whose rows have never changed: its definition if the takeover changes some, or why that is refused.
    pub if_rewritten: Option<Result<String>>,
    /// Whether both jobs read the same topics, where no record replaces another. If so, their read counts should match.
    #[serde(default)]
    pub needs_each_record: bool,
}

impl Takeover {
    pub const LOST_INPUT_HELP: &str = "to keep the state and change the query from now on, write CREATE OR REPLACE \
        MATERIALIZED VIEW … WITH (rebuild = false). To give up what those records added, create another view and run \
        ALTER MATERIALIZED VIEW … SWAP WITH … FORCE";
}

/// What becomes of the rows that the outgoing job has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rows {
    /// The rows stay as they are, because they have no key by which to replace them.
    Stay,
    /// The rows are corrected to match the incoming job's. Each key stays in its partition, which `routing` finds.
    Follow {
        routing: String,
        is_own_routing: bool,
        /// Whether a key's encoding may change. If so, the old record must be deleted before the new one is written.
        #[serde(default)]
        respells_keys: bool,
    },
    /// The topic has other writers, so only the keys that the incoming job has written are corrected.
    AreShared,
    /// The incoming job has written the same rows, so none needs correcting.
    AreEqual,
    /// The rows cannot be corrected one by one, so the incoming job's topic replaces the outgoing job's.
    AreReplaced,
}

/// A job's input positions, output offsets and counts at a moment when it had no work in flight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// The progress in each input, by partition.
    pub inputs: Vec<Vec<InputProgress>>,
    /// The end offsets of the job's output, late and rejected topics, by partition.
    pub ends: [Vec<Offset>; 3],
    /// The merged summary of all of the job's tasks.
    pub summary: TaskSummary,
}

impl Cut {
    /// Returns each input topic with the job's position in each of its partitions.
    pub fn offsets(&self, job: &Job) -> Vec<(String, Vec<Offset>)> {
        let positions = self.inputs.iter().map(|input| input.iter().map(|progress| progress.position).collect());
        job.inputs.iter().map(|input| input.topic.clone()).zip(positions).collect()
    }

    /// Returns the highest watermark that any input record has produced.
    pub fn latest(&self) -> Millis {
        self.inputs.iter().flatten().map(|progress| progress.from_records).max().unwrap_or(BEGINNING)
    }
}

/// Formats offsets like `orders [12, 0, 7], users [3]`.
pub fn describe_offsets(offsets: &[(String, Vec<Offset>)]) -> String {
    offsets.iter().map(|(topic, offsets)| format!("{topic} {offsets:?}")).collect::<Vec<_>>().join(", ")
}

pub fn topic_offsets(offsets: Vec<(String, Vec<Offset>)>) -> Vec<TopicOffsets> {
    offsets.into_iter().map(|(topic, offsets)| TopicOffsets { topic, offsets }).collect()
}

impl Operation {
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    /// Returns the name of the incoming job, which is to take over from `job`.
    pub fn incoming(&self) -> Option<&str> {
        match &self.goal {
            Goal::Swap { with: name, .. } | Goal::Restore { beside: Some(name), .. } => Some(name),
            Goal::Rebuild { version, .. } => Some(&version.name),
            _ => None,
        }
    }

    /// Whether the incoming job must have read every record that the outgoing one has.
    pub fn needs_all_input(&self) -> bool {
        matches!(self.goal, Goal::Swap { is_forced: false, .. } | Goal::Rebuild { is_forced: false, .. })
    }

    pub fn involves(&self, job: &str) -> bool {
        self.incoming().into_iter().chain([self.job.as_str()]).any(|own| fold_case(own) == fold_case(job))
    }

    /// Returns a phrase such as "the swap of `totals`".
    pub fn title(&self) -> String {
        let noun = match self.goal {
            Goal::Replace(_) => "replacement",
            Goal::Swap { .. } => "swap",
            Goal::Rescale { .. } => "rescale",
            Goal::Save { .. } => "savepoint",
            Goal::Restore { .. } => "restore",
            Goal::Verify => "verification",
            Goal::Export => "export",
            Goal::Rebuild { .. } => "rebuild",
        };
        format!("the {noun} of `{}`", self.job)
    }

    /// Returns a status such as "the swap of `totals` is writing the rows that differ".
    pub fn describe(&self) -> String {
        let activity = match (&self.stage, &self.goal) {
            (Stage::Loading, _) => "is loading the savepoint",
            (Stage::CatchingUp, _) => "waits for the new version to catch up",
            (Stage::Draining { .. }, _) => "waits for the work in hand",
            (Stage::Frozen { .. }, Goal::Rescale { .. }) => "is moving the state",
            (Stage::Frozen { .. }, Goal::Save { .. }) | (Stage::Held(_), _) => "is saving the state",
            (Stage::Frozen { .. }, _) => "has stopped the tasks",
            (Stage::Saving(_), _) => "is saving the rows",
            (Stage::Correcting(_), _) => "is writing the rows that differ",
            (Stage::Switching(_), _) => "is putting the new version in place",
            (Stage::Pinned(_), _) => "is comparing the rows",
            (Stage::Ended(_), _) => "has ended",
        };
        format!("{} {activity}", self.title())
    }
}

/// What a restore puts in the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restored {
    pub job: Job,
    /// The job's tables. The restore creates those that are missing.
    pub tables: Vec<Arc<Table>>,
    /// The view's definition and its topic's settings, if the job is a view.
    pub view: Option<(String, BTreeMap<String, String>)>,
    /// The partition count of each topic that the job owns.
    pub partitions: u32,
    pub parallelism: u32,
}

/// A change to an operation. One with a `revision` is ignored if the operation has left the stage that began then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OperationChange {
    Begin {
        id: RequestId,
        job: String,
        signature: Signature,
        goal: Goal,
        /// The revision of the job that the goal was planned against, if any.
        planned_at: Option<CatalogVersion>,
        restored: Option<Box<Restored>>,
    },
    Advance {
        job: String,
        revision: CatalogVersion,
        stage: Stage,
        /// If set, these replace the operation's checksums.
        checksums: Option<[Checksum; 2]>,
    },
    Complete {
        job: String,
        revision: CatalogVersion,
        /// The cut of the job that keeps running after the operation.
        cut: Box<Cut>,
        /// For a replacement, the program that runs from the cut on.
        program: Option<Box<Program>>,
        report: String,
    },
    /// Cancels an operation and leaves the job as it was. Without an `id`, it cancels whichever one is in progress.
    Abandon { job: String, id: Option<RequestId>, reason: Error },
}

//! Operations on a job. Each is an entry of the catalog that goes from stage to stage, so any node can carry it on.
//!
//! These types are stored as JSON, and also travel between nodes in the binary form, which can leave no field out.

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
    /// The version that began its stage.
    pub revision: CatalogVersion,
    /// The tasks that a rescale fills, and that take the job's place if it completes.
    pub successor: Option<Job>,
    /// Of the outgoing job's topic and the incoming one's, taken while both ran.
    #[serde(default)]
    pub checksums: Option<[Checksum; 2]>,
}

/// It is the same for two topics that have the same records, in any order and any partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    /// How far it reaches in each partition.
    pub ends: Vec<Offset>,
    pub sum: u128,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    Replace(Box<Replacement>),
    Swap {
        with: String,
        /// It takes over even if it has not read all the input that the job has.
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
        /// The job that is restored beside an existing one, and then swapped in.
        beside: Option<String>,
    },
    Verify,
    /// Holds the job for an export of the cluster.
    Export,
    /// Creates a new version beside the job, and swaps it in.
    Rebuild {
        version: Box<NewJob>,
        /// The user has asked for another start, so it may read less input than the job has.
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
    /// What the user should know, a sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// A restored job is filled from its savepoint.
    Loading,
    /// The job that is to take over works through its input, beside the old one.
    CatchingUp,
    /// `round` counts the times that the tasks were frozen too soon.
    Draining { round: u32, until: Vec<ReadTarget> },
    /// No task runs. Whatever needs their state is done now.
    Frozen { round: u32 },
    /// The job runs again while its rows are saved. It names the part that holds what has been saved so far.
    Saving(String),
    /// The rows that differ are written, while the incoming job runs. From here the operation can only go forward.
    #[serde(rename = "Mending")]
    Correcting(Box<Correction>),
    /// The job runs again, and nothing is deleted from its topics while it is verified.
    Pinned(Box<Cut>),
    /// What was done, or why nothing was.
    Ended(Result<String>),
    /// No task runs while an export takes the job's state. It lapses with that export.
    Held(Box<Cut>),
    /// No task runs while the incoming job's last rows are forwarded, and it takes the other's place.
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
    /// The outgoing job's count, from which the rows that differed are told.
    pub written_before: u64,
    /// As [`Cut::ends`] of the incoming job, when both had come equally far. What follows those is forwarded.
    #[serde(default)]
    pub ends: [Vec<Offset>; 3],
}

/// How one job takes over another's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    /// The view's definition from then on.
    pub view: Option<String>,
    pub rows: Rows,
    /// For a view whose rows have never changed: its definition if some now do, or why none may.
    pub if_rewritten: Option<Result<String>>,
    /// Both jobs read the same topics, and no record there replaces another. So they should have read equally many.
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
    /// They have no key to be replaced by.
    Stay,
    /// They are made the same as the incoming job's. Each key stays in its partition, which `routing` finds.
    Follow {
        routing: String,
        is_own_routing: bool,
        /// A row's key may have other bytes than before, so the old record must be deleted before the new is written.
        #[serde(default)]
        respells_keys: bool,
    },
    /// Others write there too, so only the keys that the incoming job has written are made the same.
    AreShared,
    /// The incoming job has written the same ones.
    AreEqual,
    /// They cannot be corrected one by one, so the incoming job's topic takes the place of theirs.
    AreReplaced,
}

/// A job at a moment when it had no work in hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// For each input, by partition.
    pub inputs: Vec<Vec<InputProgress>>,
    /// For each of the first three of [`Job::topics_written`], by partition.
    pub ends: [Vec<Offset>; 3],
    /// Of all its tasks together.
    pub summary: TaskSummary,
}

impl Cut {
    /// Each input's topic with its positions.
    pub fn offsets(&self, job: &Job) -> Vec<(String, Vec<Offset>)> {
        let positions = self.inputs.iter().map(|input| input.iter().map(|progress| progress.position).collect());
        job.inputs.iter().map(|input| input.topic.clone()).zip(positions).collect()
    }

    /// The greatest watermark that any record has given.
    pub fn latest(&self) -> Millis {
        self.inputs.iter().flatten().map(|progress| progress.from_records).max().unwrap_or(BEGINNING)
    }
}

/// As `orders [12, 0, 7], users [3]`.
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

    /// The job that is to take over.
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

    /// As "the swap of `totals`".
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

    /// As "the swap of `totals` is writing the rows that differ".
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
    /// Those that are missing are created.
    pub tables: Vec<Arc<Table>>,
    /// The definition and the topic's settings, if it is a view.
    pub view: Option<(String, BTreeMap<String, String>)>,
    /// Of each topic that it owns.
    pub partitions: u32,
    pub parallelism: u32,
}

/// Those with a `revision` do nothing unless the operation is still in the stage that began then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OperationChange {
    Begin {
        id: RequestId,
        job: String,
        signature: Signature,
        goal: Goal,
        /// The job's revision, if the goal was planned against that.
        planned_at: Option<CatalogVersion>,
        restored: Option<Box<Restored>>,
    },
    Advance {
        job: String,
        revision: CatalogVersion,
        stage: Stage,
        /// They take the place of the operation's.
        checksums: Option<[Checksum; 2]>,
    },
    Complete {
        job: String,
        revision: CatalogVersion,
        /// Where the job that goes on stands.
        cut: Box<Cut>,
        /// A replacement's program, as it is to run from the cut.
        program: Option<Box<Program>>,
        report: String,
    },
    /// Leaves the job as it was. Without an id, it is whichever operation is under way.
    Abandon { job: String, id: Option<RequestId>, reason: Error },
}

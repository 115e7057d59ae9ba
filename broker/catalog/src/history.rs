//! A job's history: what was done to the job, when, and by whom.

use logmill_types::Offset;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

/// The author and time of a request. The author's name is self-reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub author: String,
    pub time: Millis,
}

impl Signature {
    pub fn new(author: &str, time: Millis) -> Self {
        const MAX_AUTHOR_CHARS: usize = 200;
        Self { author: author.chars().take(MAX_AUTHOR_CHARS).collect(), time }
    }
}

/// One entry in a job's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Cluster version 5 stored `None` for a job that was created while the cluster was still bootstrapping.
    pub signature: Option<Signature>,
    pub action: JobAction,
    /// The statement that the job ran from then on, if this event set one.
    pub definition: Option<String>,
    pub offsets: Vec<(String, Vec<Offset>)>,
}

/// What was done to a job. It is stored and shown as a short phrase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum JobAction {
    Created,
    /// The job was restored from the savepoint at this URL.
    Restored(String),
    /// Any action that leaves the offsets of the job's output as they are.
    Changed(String),
}

impl From<JobAction> for String {
    fn from(action: JobAction) -> Self {
        match action {
            JobAction::Created => "created".to_owned(),
            JobAction::Restored(url) => format!("restored from {url}"),
            JobAction::Changed(phrase) => phrase,
        }
    }
}

impl From<String> for JobAction {
    fn from(stored: String) -> Self {
        match stored.strip_prefix("restored from ") {
            Some(url) => Self::Restored(url.to_owned()),
            None if stored == "created" => Self::Created,
            None => Self::Changed(stored),
        }
    }
}

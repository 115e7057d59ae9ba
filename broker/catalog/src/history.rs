//! What has been done to a job, and by whom.

use logmill_types::Offset;
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

/// Who asked for something, by their own account, and when.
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

/// A line of a job's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Cluster version 5 stored `None` for the creation of a job that came while its cluster was being founded.
    pub signature: Option<Signature>,
    pub action: JobAction,
    /// The statement that the job ran from then on, if that was set.
    pub definition: Option<String>,
    pub offsets: Vec<(String, Vec<Offset>)>,
}

/// What was done to a job. It is stored and shown as a short phrase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum JobAction {
    Created,
    /// With the savepoint's URL.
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

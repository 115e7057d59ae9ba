//! What clients and nodes both know about jobs.

use serde::{Deserialize, Serialize};

use crate::admin::JobInfo;

/// Defines an enum whose variants have the names that users see, and that are stored.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($text),*][self as usize]
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

named_enum! {
    /// The engine that runs a job.
    EngineKind {
        Sql = "sql",
        Sink = "sink",
        /// It runs a user's processor.
        Function = "function",
    }
}

named_enum! {
    /// Whether a job runs.
    JobStatus {
        Running = "running",
        Paused = "paused",
        Finished = "finished",
        Failed = "failed",
    }
}

named_enum! {
    /// What a running job waits for.
    WaitReason {
        Input = "input",
        Watermark = "watermark",
        /// A sink's destination takes no rows.
        Sink = "sink",
        Backpressure = "backpressure",
        Disk = "disk",
        Quorum = "quorum",
        Operation = "operation",
    }
}

impl JobInfo {
    pub fn wait_reason(&self) -> Option<WaitReason> {
        WaitReason::from_name(self.waiting_on.as_deref()?)
    }
}

/// What `job finish` does if a job that feeds the one that it names has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Upstream {
    /// Nothing is finished.
    #[default]
    Refuse,
    /// The jobs that feed it are finished first.
    Finish,
    /// They go on, and it ends once it has read what they have written for the input so far.
    Leave,
}

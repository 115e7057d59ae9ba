//! The types that describe jobs to both clients and nodes.

use serde::{Deserialize, Serialize};

use crate::admin::JobInfo;

/// Defines an enum whose variants each have a name that is shown to users and is also stored.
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
        /// The job runs a user's processor.
        Function = "function",
    }
}

named_enum! {
    /// The lifecycle state of a job.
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
        /// A sink's destination is not accepting rows.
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

/// What `job finish` does if a job upstream of the named job has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Upstream {
    /// The command fails, and finishes no job.
    #[default]
    Refuse,
    /// The upstream jobs are finished first.
    Finish,
    /// The upstream jobs keep running. The named job ends once it has read their output for the input so far.
    Leave,
}

//! The headers that a job adds to a record which it sets aside as late or rejected.

/// Where the record was read.
pub const SOURCE_HEADER: &str = "logmill.source";

/// Why it was set aside.
pub const REASON_HEADER: &str = "logmill.reason";

/// A late record has this if it kept to its table's delay, and its partition's watermark had been raised past it.
pub const RAISED_HEADER: &str = "logmill.raised";

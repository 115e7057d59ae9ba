//! The headers that a job adds to a late or rejected record when it writes that record to a side topic.

/// Where the record was read.
pub const SOURCE_HEADER: &str = "logmill.source";

/// Why the record was late or rejected.
pub const REASON_HEADER: &str = "logmill.reason";

/// Marks a record that was within its table's watermark delay, and is late only because the watermark was raised.
pub const RAISED_HEADER: &str = "logmill.raised";

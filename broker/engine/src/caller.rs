//! Who has asked for a statement or a deployment.

use bytes::Bytes;
use logmill_types::RequestId;

/// The self-reported author of a request, and the request id that makes a retry idempotent.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub request: RequestId,
    pub author: String,
    /// The contents of the file that a `CREATE FUNCTION` statement names.
    pub attachment: Option<Bytes>,
}

//! The gRPC administration service, and how an error travels in a gRPC status.

use logmill_types::{Error, ErrorKind, codec};
use tonic::{Code, Status};

use crate::tls;

tonic::include_proto!("logmill.admin.v1");

/// Limits an error's length, because a status is sent in HTTP/2 headers, and peers accept only a few kilobytes.
const MAX_STATUS_CHARS: usize = 700;

/// Returns the gRPC status for `error`, with the whole error in its details.
pub fn to_status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid | ErrorKind::TooLarge => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::Conflict | ErrorKind::OutOfSequence | ErrorKind::Fenced => Code::FailedPrecondition,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::UnknownOutcome => Code::Unknown,
        ErrorKind::OutOfRange => Code::OutOfRange,
        ErrorKind::DiskFull => Code::ResourceExhausted,
        ErrorKind::Storage => Code::DataLoss,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::Forbidden => Code::PermissionDenied,
        _ => Code::Internal,
    };
    let error = error.shortened(MAX_STATUS_CHARS);
    Status::with_details(code, error.message(), codec::encode(&error).into())
}

/// Returns the error that a server sent. If the status comes from the transport, the outcome is unknown.
pub fn from_status(status: Status) -> Error {
    codec::decode(status.details()).unwrap_or_else(|_| match status.code() {
        Code::Unimplemented => Error::invalid("the server does not know this request")
            .with_help("check that the address is a Logmill node, and no older than this client"),
        Code::OutOfRange | Code::ResourceExhausted => {
            Error::new(ErrorKind::TooLarge, format!("the request or its reply is too large ({})", status.message()))
                .with_help("send or ask for less at once. docs/limits.md has the limits")
        }
        _ if let Some(refusal) = tls::refusal(&status) => refusal,
        _ => Error::new(ErrorKind::UnknownOutcome, format!("the connection broke: {}", status.message())),
    })
}

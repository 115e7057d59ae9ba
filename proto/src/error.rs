//! The error that reaches a user: what went wrong, why, and what to do next.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Denial, codec};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const NO_QUORUM: &str = "has no quorum";

/// What a program can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u16", into = "u16")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A fault in Logmill, or a kind of error that this version does not know.
    Internal = 0,
    /// The request is wrong, and will never succeed as it is.
    Invalid = 1,
    NotFound = 2,
    AlreadyExists = 3,
    /// The request does not fit the present state, such as deleting a topic that a job reads.
    Conflict = 4,
    /// Nothing was done, and trying again may work.
    Unavailable = 5,
    /// The request may or may not have taken effect.
    UnknownOutcome = 6,
    /// An offset lies outside its partition.
    OutOfRange = 7,
    /// A producer's batch is not the next of its sequence.
    OutOfSequence = 8,
    /// A limit of size was passed.
    TooLarge = 9,
    DiskFull = 10,
    /// Stored bytes failed their checksum, or could not be read or written.
    Storage = 11,
    /// Another producer has taken this one's transactional id, or its transaction has timed out. Or a consumer no
    /// longer has the partitions whose offsets it commits. Nothing was committed.
    Fenced = 12,
    /// The caller has not logged in, or their password or certificate was not accepted.
    Unauthenticated = 13,
    /// The user has no right to do that.
    Forbidden = 14,
}

impl From<ErrorKind> for u16 {
    fn from(kind: ErrorKind) -> Self {
        kind as u16
    }
}

impl From<u16> for ErrorKind {
    fn from(code: u16) -> Self {
        use ErrorKind::*;
        let known = [
            Invalid,
            NotFound,
            AlreadyExists,
            Conflict,
            Unavailable,
            UnknownOutcome,
            OutOfRange,
            OutOfSequence,
            TooLarge,
            DiskFull,
            Storage,
            Fenced,
            Unauthenticated,
            Forbidden,
        ];
        known.into_iter().find(|kind| *kind as u16 == code).unwrap_or(Internal)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// The kind, and in the high byte the denial if there is one.
    code: u16,
    message: String,
    help: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { code: kind.into(), message: message.into(), help: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Adds what to do next.
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// The same error, in other words.
    #[doc(hidden)]
    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// The same error, as another kind.
    #[doc(hidden)]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { code: kind.into(), ..self }
    }

    pub(crate) fn with_denial(self, denial: Denial) -> Self {
        Self { code: self.code | (denial as u16 + 1) << 8, ..self }
    }

    /// The exact reason for a refusal, where Kafka's protocol tells more apart than the kinds do.
    #[doc(hidden)]
    pub fn denial(&self) -> Option<Denial> {
        Denial::ALL.get(usize::from(self.code >> 8).checked_sub(1)?).copied()
    }

    /// The error of a step that changes nothing, whatever its own outcome was.
    #[doc(hidden)]
    pub fn without_effect(self) -> Self {
        if self.is_retriable() { self.with_kind(ErrorKind::Unavailable) } else { self }
    }

    /// Puts what was being done in front of the cause.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        (self.code & 0xff).into()
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Whether it says that most of a shard's replicas are down or out of reach.
    #[doc(hidden)]
    pub fn says_no_quorum(&self) -> bool {
        self.message.contains(NO_QUORUM)
    }

    /// Whether an idempotent request that failed this way may succeed if it is sent again.
    pub fn is_retriable(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::UnknownOutcome)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

/// A status travels in HTTP/2 headers, of which peers accept only a few kilobytes.
const MAX_STATUS_CHARS: usize = 700;

/// Cuts `text` to `max_chars`, so that a huge input cannot make a huge message.
pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(crate) fn to_status(error: Error) -> tonic::Status {
    use tonic::Code;
    let code = match error.kind() {
        ErrorKind::Internal => Code::Internal,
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
    };
    let message = shorten(&error.message, MAX_STATUS_CHARS);
    let help = error.help.map(|help| shorten(&help, MAX_STATUS_CHARS / 2));
    let details = codec::encode(&Error { code: error.code, message: message.clone(), help });
    tonic::Status::with_details(code, message, details.into())
}

pub(crate) fn from_status(status: &tonic::Status) -> Error {
    use tonic::Code;
    codec::decode(status.details()).unwrap_or_else(|_| match status.code() {
        Code::Unimplemented => Error::invalid("the server does not know this request")
            .with_help("check that the address is a Logmill node, and no older than this client"),
        Code::OutOfRange | Code::ResourceExhausted => {
            Error::new(ErrorKind::TooLarge, format!("the request or its reply is too large ({})", status.message()))
                .with_help("send or ask for less at once. docs/limits.md has the limits")
        }
        _ if let Some(refusal) = crate::wire::tls::refusal(status) => refusal,
        _ => Error::new(ErrorKind::UnknownOutcome, format!("the connection broke: {}", status.message())),
    })
}

//! The error that reaches a user: what went wrong, why, and what to do next.

mod code;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::code::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which tells a program how it can react.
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
    /// A size limit was exceeded.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredError", into = "StoredError")]
pub struct Error {
    kind: ErrorKind,
    code: Option<ErrorCode>,
    message: String,
    help: Option<String>,
    /// The error that led to this one. It does not leave the process.
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The form in which an error is sent and stored.
#[derive(Serialize, Deserialize)]
struct StoredError {
    /// The low byte is the kind. The high byte is one more than the code, or zero if there is none.
    code: u16,
    message: String,
    help: Option<String>,
}

impl From<Error> for StoredError {
    fn from(Error { kind, code, message, help, .. }: Error) -> Self {
        Self { code: kind as u16 | code.map_or(0, |code| (code as u16 + 1) << 8), message, help }
    }
}

impl From<StoredError> for Error {
    fn from(StoredError { code, message, help }: StoredError) -> Self {
        let exact = usize::from(code >> 8).checked_sub(1).and_then(|at| ErrorCode::ALL.get(at));
        Self { kind: (code & 0xff).into(), code: exact.copied(), message, help, cause: None }
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.code, &self.message, &self.help) == (other.kind, other.code, &other.message, &other.help)
    }
}

impl Eq for Error {}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, code: None, message: message.into(), help: None, cause: None }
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

    /// Replaces the message, and keeps everything else.
    #[doc(hidden)]
    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// Changes the kind. The code is dropped unless the original error was retriable.
    #[doc(hidden)]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, code: self.code.filter(|_| self.is_retriable()), ..self }
    }

    #[doc(hidden)]
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Keeps the error that led to this one, as its [`source`](std::error::Error::source).
    #[doc(hidden)]
    pub fn with_cause(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// The exact reason, for the errors that a program must tell apart within their kind.
    #[doc(hidden)]
    pub fn code(&self) -> Option<ErrorCode> {
        self.code
    }

    /// Turns `UnknownOutcome` into `Unavailable`, for a failure in a step that cannot have changed anything.
    #[doc(hidden)]
    pub fn without_effect(self) -> Self {
        if self.is_retriable() { self.with_kind(ErrorKind::Unavailable) } else { self }
    }

    /// Cuts the message to `max_chars`, and the help to half of that.
    #[doc(hidden)]
    pub fn shortened(self, max_chars: usize) -> Self {
        let help = self.help.as_deref().map(|help| shorten(help, max_chars / 2));
        Self { message: shorten(&self.message, max_chars), help, ..self }
    }

    /// Prefixes the message with what was being done.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

/// Cuts `text` to `max_chars`, so that a huge input cannot make a huge message.
pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
#[test]
fn an_error_keeps_its_stored_form_and_a_retriable_one_keeps_its_code() {
    // The first release stored a fenced producer as kind 12 with code 1.
    let fenced: Error = crate::codec::decode(&[1, 0x8c, 0x02, 1, b'x', 0]).unwrap();
    assert_eq!((fenced.kind(), fenced.code()), (ErrorKind::Fenced, Some(ErrorCode::ProducerFenced)));
    assert_eq!(crate::codec::encode(&fenced), [1, 0x8c, 0x02, 1, b'x', 0]);
    assert_eq!(fenced.with_kind(ErrorKind::UnknownOutcome).code(), None);
    let no_quorum = Error::from(ErrorCode::NoQuorum).with_kind(ErrorKind::UnknownOutcome);
    assert_eq!(no_quorum.code(), Some(ErrorCode::NoQuorum));
}

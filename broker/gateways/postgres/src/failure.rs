//! Errors as PostgreSQL's clients see them, each with a SQLSTATE.

use logmill_types::{Error, ErrorCode, ErrorKind};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// The SQLSTATEs that the gateway itself raises, under PostgreSQL's names for them.
pub(crate) mod state {
    pub const SUCCESSFUL_COMPLETION: &str = "00000";
    pub const WARNING: &str = "01000";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const NUMERIC_VALUE_OUT_OF_RANGE: &str = "22003";
    pub const DATETIME_FIELD_OVERFLOW: &str = "22008";
    pub const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const INVALID_BINARY_REPRESENTATION: &str = "22P03";
    pub const BAD_COPY_FILE_FORMAT: &str = "22P04";
    pub const ACTIVE_SQL_TRANSACTION: &str = "25001";
    pub const READ_ONLY_SQL_TRANSACTION: &str = "25006";
    pub const NO_ACTIVE_SQL_TRANSACTION: &str = "25P01";
    pub const IN_FAILED_SQL_TRANSACTION: &str = "25P02";
    pub const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
    pub const INVALID_CURSOR_NAME: &str = "34000";
    pub const INVALID_SAVEPOINT_SPECIFICATION: &str = "3B001";
    pub const INVALID_CATALOG_NAME: &str = "3D000";
    pub const INVALID_SCHEMA_NAME: &str = "3F000";
    pub const STATEMENT_COMPLETION_UNKNOWN: &str = "40003";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const DATATYPE_MISMATCH: &str = "42804";
    pub const UNDEFINED_PARAMETER: &str = "42P02";
    pub const DUPLICATE_CURSOR: &str = "42P03";
    pub const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
    pub const INVALID_COLUMN_REFERENCE: &str = "42P10";
    pub const OUT_OF_MEMORY: &str = "53200";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const CANT_CHANGE_RUNTIME_PARAM: &str = "55P02";
    pub const QUERY_CANCELED: &str = "57014";
    pub const ADMIN_SHUTDOWN: &str = "57P01";
    pub const CANNOT_CONNECT_NOW: &str = "57P03";
    pub const INTERNAL_ERROR: &str = "XX000";
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub state: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Whether it ends the session.
    pub is_fatal: bool,
}

impl Failure {
    pub fn new(state: &'static str, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), detail: None, hint: None, is_fatal: false }
    }

    pub fn protocol(message: impl Into<String>) -> Self {
        Self::new(state::PROTOCOL_VIOLATION, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(state::FEATURE_NOT_SUPPORTED, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(state::PROGRAM_LIMIT_EXCEEDED, message)
    }

    /// The client has gone, so nobody can be told.
    pub fn disconnected() -> Self {
        Self::new(state::CONNECTION_FAILURE, "the connection has ended").fatal()
    }

    pub fn is_disconnection(&self) -> bool {
        self.state == state::CONNECTION_FAILURE
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds a sentence to the detail.
    pub fn with_detail(self, sentence: &str) -> Self {
        let detail = self.detail.map_or_else(|| sentence.to_owned(), |detail| format!("{detail} {sentence}"));
        Self { detail: Some(detail), ..self }
    }

    /// Prefixes the message with what was being done.
    pub fn context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // A login that has become invalid never becomes valid again.
        let is_fatal = error.kind() == ErrorKind::Unauthenticated;
        Self { hint: error.help().map(str::to_owned), is_fatal, ..Self::new(state_of(&error), error.message()) }
    }
}

fn state_of(error: &Error) -> &'static str {
    match (error.kind(), error.code()) {
        // No code may hide that the statement has perhaps taken effect.
        (ErrorKind::UnknownOutcome, _) => state::STATEMENT_COMPLETION_UNKNOWN,
        (_, Some(ErrorCode::Syntax)) => state::SYNTAX_ERROR,
        (_, Some(ErrorCode::UnknownColumn)) => "42703",
        (_, Some(ErrorCode::UnknownFunction)) => "42883",
        (_, Some(ErrorCode::Unsupported)) => state::FEATURE_NOT_SUPPORTED,
        (_, Some(ErrorCode::BadValue)) => "22000",
        (_, Some(ErrorCode::NullValue)) => "23502",
        (_, Some(ErrorCode::NotAtomic)) => state::ACTIVE_SQL_TRANSACTION,
        (_, Some(ErrorCode::WriteConflict)) | (ErrorKind::Fenced, _) => "40001",
        (_, Some(ErrorCode::QueryStopped)) => state::QUERY_CANCELED,
        (ErrorKind::Invalid, _) => "42000",
        (ErrorKind::NotFound, _) => "42P01",
        (ErrorKind::AlreadyExists, _) => "42P07",
        (ErrorKind::Conflict | ErrorKind::OutOfRange | ErrorKind::OutOfSequence, _) => {
            state::OBJECT_NOT_IN_PREREQUISITE_STATE
        }
        (ErrorKind::Unavailable, _) => state::CANNOT_CONNECT_NOW,
        (ErrorKind::TooLarge, _) => state::PROGRAM_LIMIT_EXCEEDED,
        (ErrorKind::DiskFull, _) => "53100",
        (ErrorKind::Storage, _) => "58030",
        (ErrorKind::Unauthenticated, _) => "28P01",
        (ErrorKind::Forbidden, _) => "42501",
        _ => state::INTERNAL_ERROR,
    }
}

/// Checks that a client's bytes are text. Replacing bad bytes would silently change the client's data.
pub(crate) fn utf8(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|cause| {
        let problem = format!("the text is not valid UTF-8 at byte {}", cause.valid_up_to() + 1);
        Failure::new(state::CHARACTER_NOT_IN_REPERTOIRE, problem).with_hint("convert it to UTF-8")
    })
}

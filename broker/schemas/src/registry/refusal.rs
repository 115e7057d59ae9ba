//! The errors with which the registry refuses a request.

use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind};

use crate::limits::{MAX_REGISTRY_BYTES, MAX_VERSIONS};

/// Confluent's error codes. The first three digits are the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoSubject = 40401,
    NoVersion = 40402,
    NoSchema = 40403,
    SubjectIsDeleted = 40404,
    SubjectIsNotDeleted = 40405,
    VersionIsDeleted = 40406,
    VersionIsNotDeleted = 40407,
    NoCompatibility = 40408,
    NoMode = 40409,
    Incompatible = 409,
    BadSchema = 42201,
    BadVersion = 42202,
    BadCompatibility = 42203,
    BadMode = 42204,
    NotPermitted = 42205,
    IsReferenced = 42206,
    BadSubject = 42208,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn full() -> Self {
        let bytes = format_size(MAX_REGISTRY_BYTES as u64);
        Self::new(Code::NotPermitted, format!("the registry is full: it holds {bytes} and {MAX_VERSIONS} versions"))
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let (kind, help) = match code {
            Code::NoSubject | Code::NoVersion | Code::NoSchema => {
                (ErrorKind::NotFound, "`logmill schema list` shows the subjects and their versions")
            }
            Code::Incompatible => (
                ErrorKind::Conflict,
                "give new fields a default and keep the types, or change the rule with `logmill schema compatibility`",
            ),
            Code::IsReferenced => (ErrorKind::Conflict, "delete the schemas that refer to it first"),
            _ => return Self::invalid(message),
        };
        Self::new(kind, message).with_help(help)
    }
}

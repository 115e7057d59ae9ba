//! Maps the service's errors to Kafka error codes. A code tells the client what to do, so it depends on the request.

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use kafka_protocol::protocol::StrBytes;
use logmill_types::{Error, ErrorCode, ErrorKind};

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub error: ResponseError,
    pub message: Option<StrBytes>,
}

pub(crate) type Answer<T> = Result<T, Refusal>;

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None }
    }
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: Some(text(message)) }
    }

    pub fn explained(error: ResponseError, cause: &Error) -> Self {
        Self::new(error, cause.help().map_or(cause.message().to_owned(), |help| format!("{}; {help}", cause.message())))
    }

    pub fn replace(self, from: ResponseError, error: ResponseError) -> Self {
        if self.error == from { Self { error, ..self } } else { self }
    }
}

pub(crate) fn code<T>(answer: &Answer<T>) -> i16 {
    answer.as_ref().err().map_or(0, |refusal| refusal.error.code())
}

pub(crate) fn reason<T>(answer: &Answer<T>) -> Option<StrBytes> {
    answer.as_ref().err().and_then(|refusal| refusal.message.clone())
}

fn of_code(code: ErrorCode) -> Option<ResponseError> {
    Some(match code {
        ErrorCode::ProducerFenced => InvalidProducerEpoch,
        ErrorCode::WrongProducer => InvalidProducerIdMapping,
        ErrorCode::UnknownProducer => UnknownProducerId,
        ErrorCode::NoTransaction => InvalidTxnState,
        ErrorCode::TransactionTimeout => InvalidTransactionTimeout,
        ErrorCode::BadId => InvalidGroupId,
        ErrorCode::UnknownMember => UnknownMemberId,
        ErrorCode::StaleGeneration | ErrorCode::OffsetsMoved => IllegalGeneration,
        ErrorCode::Rebalancing => RebalanceInProgress,
        ErrorCode::InstanceFenced => FencedInstanceId,
        ErrorCode::InconsistentProtocol => InconsistentGroupProtocol,
        ErrorCode::SessionTimeout => InvalidSessionTimeout,
        ErrorCode::GroupFull => GroupMaxSizeReached,
        ErrorCode::GroupNotEmpty => NonEmptyGroup,
        ErrorCode::GroupForbidden => GroupAuthorizationFailed,
        ErrorCode::TransactionalIdForbidden => TransactionalIdAuthorizationFailed,
        ErrorCode::ClusterForbidden => ClusterAuthorizationFailed,
        ErrorCode::BadTimestamp => InvalidTimestamp,
        ErrorCode::StaleMemberEpoch => StaleMemberEpoch,
        ErrorCode::FencedMemberEpoch => FencedMemberEpoch,
        ErrorCode::UnreleasedInstance => UnreleasedInstanceId,
        ErrorCode::BadPattern => InvalidRegularExpression,
        _ => return None,
    })
}

/// Maps an error to a Kafka code. `special` overrides the error kinds whose code depends on the request.
pub(crate) fn translate(error: Error, special: impl Fn(ErrorKind) -> Option<ResponseError>) -> Refusal {
    let usual = match error.kind() {
        ErrorKind::NotFound => UnknownTopicOrPartition,
        ErrorKind::AlreadyExists => TopicAlreadyExists,
        ErrorKind::Invalid => InvalidRequest,
        ErrorKind::Conflict | ErrorKind::TooLarge => PolicyViolation,
        ErrorKind::OutOfRange => OffsetOutOfRange,
        ErrorKind::OutOfSequence => OutOfOrderSequenceNumber,
        ErrorKind::Unavailable | ErrorKind::UnknownOutcome => RequestTimedOut,
        ErrorKind::DiskFull | ErrorKind::Storage => KafkaStorageError,
        ErrorKind::Unauthenticated => SaslAuthenticationFailed,
        ErrorKind::Forbidden => TopicAuthorizationFailed,
        _ => UnknownServerError,
    };
    Refusal::explained(error.code().and_then(of_code).or_else(|| special(error.kind())).unwrap_or(usual), &error)
}

pub(crate) fn is_passing(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::UnknownOutcome)
}

/// Maps the error of a partition request that is safe to retry.
pub(crate) fn of_partition(error: Error) -> Refusal {
    translate(error, |kind| is_passing(kind).then_some(NotLeaderOrFollower))
}

/// Maps a produce error. `NOT_LEADER_OR_FOLLOWER` means the batch was not stored, so an unknown outcome is a timeout.
pub(crate) fn of_append(error: Error) -> Refusal {
    translate(error, |kind| match kind {
        ErrorKind::Unavailable => Some(NotLeaderOrFollower),
        ErrorKind::Invalid => Some(InvalidRecord),
        ErrorKind::TooLarge => Some(MessageTooLarge),
        ErrorKind::Conflict => Some(InvalidTopicException),
        _ => None,
    })
}

pub(crate) fn of_coordinator(error: Error) -> Refusal {
    translate(error, |kind| (is_passing(kind) || kind == ErrorKind::Storage).then_some(NotCoordinator))
}

pub(crate) fn of_admin(error: Error) -> Refusal {
    translate(error, |_| None)
}

pub(crate) fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_that_was_not_stored_is_answered_with_not_leader() {
        assert_eq!(of_append(Error::unavailable("")).error, NotLeaderOrFollower);
        assert_eq!(of_append(Error::new(ErrorKind::UnknownOutcome, "")).error, RequestTimedOut);
    }
}

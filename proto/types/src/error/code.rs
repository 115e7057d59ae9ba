//! Error codes, which let a program tell errors of the same kind apart. Each has a default message and help text.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

macro_rules! error_codes {
    ($($name:ident: $kind:ident, $message:literal, $help:literal;)*) => {
        /// The exact reason for an error. Codes are sent and stored by their position, so add new ones at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum ErrorCode {
            $(#[doc = $message] $name),*
        }

        impl ErrorCode {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }

        impl From<ErrorCode> for Error {
            fn from(code: ErrorCode) -> Self {
                let (kind, message, help) = match code {
                    $(ErrorCode::$name => (ErrorKind::$kind, $message, $help)),*
                };
                Error::new(kind, message).with_help(help).with_code(code)
            }
        }
    };
}

error_codes! {
    ProducerFenced: Fenced, "another producer has taken the transactional id, or the transaction has timed out",
        "make a new producer, unless another is meant to take over";
    WrongProducer: Fenced, "the transactional id does not belong to this producer",
        "make a new producer";
    UnknownProducer: OutOfSequence, "the partition has no earlier batch of this producer",
        "make a new producer";
    NoTransaction: Conflict, "that does not fit the state of the producer's transaction",
        "abort the transaction, and begin another";
    TransactionTimeout: Invalid, "a transaction's timeout is out of range",
        "give from 1 ms to 24 hours";
    BadId: Invalid, "the name of a group, a member or a transaction is empty or too long",
        "use from 1 to 1,000 bytes";
    UnknownMember: Fenced, "the consumer is no longer in its group",
        "read on from the committed offsets";
    StaleGeneration: Fenced, "the group's partitions have been shared out anew",
        "read on from the committed offsets";
    Rebalancing: Fenced, "the group's partitions are being shared out anew",
        "read on from the committed offsets";
    InstanceFenced: Fenced, "another consumer has joined with the same instance id",
        "give each consumer its own";
    OffsetsMoved: Fenced, "the group's offsets are not the ones that these records were read from",
        "read on from the committed offsets";
    InconsistentProtocol: Conflict, "the group's members share no way of assigning partitions with this one",
        "use another group, or let them all offer the `range` assignor";
    SessionTimeout: Invalid, "a session's timeout is out of range",
        "give from 1 second to 1 hour";
    GroupFull: TooLarge, "the group's members take over 8 MiB, or all groups their share of the node's memory",
        "use several groups, or raise --memory";
    GroupNotEmpty: Conflict, "the group has members, or offsets in an open transaction",
        "stop its consumers first";
    GroupForbidden: Forbidden, "the user has no such right on the group",
        "ask an administrator for an ACL";
    TransactionalIdForbidden: Forbidden, "the user has no such right on the transactional id",
        "ask an administrator for an ACL";
    ClusterForbidden: Forbidden, "the user has no such right on the cluster",
        "ask an administrator for an ACL";
    BadTimestamp: Invalid, "a record's timestamp is further from the clock than its topic's `message.timestamp` settings allow",
        "correct the producer's clock, or change the setting";
    NoQuorum: Unavailable, "most of a shard's replicas are down or out of reach",
        "`logmill cluster health` shows what is wrong";
    OperationAbandoned: Conflict, "the operation was given up",
        "run it again";
    OperationSuperseded: Conflict, "another operation on the job began",
        "run it again after that";
    OperationCancelled: Conflict, "it was cancelled",
        "run it again";
    Syntax: Invalid, "the statement has a syntax error",
        "correct it";
    UnknownColumn: Invalid, "there is no such column",
        "`DESCRIBE` lists a table's columns";
    UnknownFunction: Invalid, "there is no such function",
        "check its name and the types of its arguments";
    Unsupported: Invalid, "that is not supported",
        "write it in another way";
    BadValue: Invalid, "a value does not fit its type or its function",
        "correct the value";
    NullValue: Invalid, "a column that is NOT NULL is given no value",
        "give it one";
    NotAtomic: Invalid, "that cannot be part of a transaction",
        "run it outside BEGIN, for example with the driver's autocommit";
    WriteConflict: Conflict, "another writer has changed a row that this transaction read, so nothing was stored",
        "run the transaction again";
    QueryStopped: TooLarge, "the query was stopped",
        "ask for less, make it a view, or raise the node's --query-timeout";
    StaleMemberEpoch: Fenced, "the consumer may have lost that partition since its last heartbeat",
        "commit again after the next heartbeat";
    FencedMemberEpoch: Fenced, "the consumer's epoch is not the one that its group has for it",
        "give up all partitions, and join again";
    UnreleasedInstance: Conflict, "another consumer still has that instance id",
        "stop it, or wait 45 seconds if it has died";
    BadPattern: Invalid, "the pattern of topics is not a regular expression of at most 1,000 bytes",
        "write it in RE2's syntax";
    KeyReused: Conflict, "that idempotency key has been used for other records, so nothing was stored",
        "use a new key for each request, and the same one only to retry it";
}

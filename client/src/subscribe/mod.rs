//! Follows a table or a view: its rows now, and then each change.

mod feed;
mod text;

use std::collections::VecDeque;

use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

pub(crate) use self::feed::Feed;
use crate::column::column;
use crate::{Client, SqlColumn};

/// What a [`Subscription`] gives. Each `row` is a JSON object, which is kept as text so that no number loses a digit.
/// Each `position` is one that [`Client::subscribe_after`] takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubscriptionEvent {
    /// Forget all rows and the last position. A snapshot follows.
    Reset,
    /// One row of the snapshot.
    Snapshot {
        /// The row.
        row: String,
    },
    /// The snapshot is whole.
    Ready {
        /// The position of the snapshot.
        position: String,
    },
    /// A row is new, or replaces the one that has its key.
    Upsert {
        /// The row.
        row: String,
        /// The position after this change.
        position: String,
    },
    /// The row that has this key is gone.
    Delete {
        /// A row in which only the key's columns are set.
        row: String,
        /// The position after this change.
        position: String,
    },
    /// A table or a view that has no key has one more row.
    Insert {
        /// The row.
        row: String,
        /// The position after this change.
        position: String,
    },
    /// A warning for a person to read, such as that a record could not be decoded.
    Notice(String),
}

impl SubscriptionEvent {
    /// The position after this event, if it has one.
    pub fn position(&self) -> Option<&str> {
        match self {
            Self::Ready { position }
            | Self::Upsert { position, .. }
            | Self::Delete { position, .. }
            | Self::Insert { position, .. } => Some(position.as_str()),
            Self::Reset | Self::Snapshot { .. } | Self::Notice(_) => None,
        }
    }

    fn of_row(row: &str) -> Result<Self> {
        let split = text::split_row(row)?;
        Ok(match (split.op, split.position.map(str::to_owned)) {
            ("reset", _) => Self::Reset,
            ("snapshot", _) => Self::Snapshot { row: split.row() },
            ("ready", Some(position)) => Self::Ready { position },
            ("upsert", Some(position)) => Self::Upsert { row: split.row(), position },
            ("delete", Some(position)) => Self::Delete { row: split.row(), position },
            ("insert", Some(position)) => Self::Insert { row: split.row(), position },
            (op, _) => {
                return Err(Error::invalid(format!("this client cannot read the server's `{}` event", excerpt(op)))
                    .with_help("use a client that is no older than the server"));
            }
        })
    }
}

/// A snapshot of a table or a view, and then its changes without end.
///
/// If its node fails, it goes on from its last position on any node, and no change is missed or repeated. A
/// [`SubscriptionEvent::Reset`] can come at any time: a snapshot that was cut off begins again, and a new one is sent
/// if compaction has removed changes that were still to come.
///
/// ```no_run
/// use logmill_client::{Client, SubscriptionEvent};
///
/// # async fn example(client: Client) -> logmill_client::Result<()> {
/// let mut totals = client.subscribe("totals").await?;
/// loop {
///     match totals.next().await? {
///         SubscriptionEvent::Reset => println!("forget all rows"),
///         SubscriptionEvent::Snapshot { row } | SubscriptionEvent::Upsert { row, .. } => println!("set {row}"),
///         SubscriptionEvent::Delete { row, .. } => println!("remove {row}"),
///         _ => {}
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Subscription {
    feed: Feed,
    columns: Vec<SqlColumn>,
    /// The rows and the notices that have been received and not yet returned.
    rows: VecDeque<String>,
    notices: VecDeque<String>,
}

impl Client {
    /// Subscribes to a table or a view. The first event is [`SubscriptionEvent::Reset`], and a snapshot follows.
    pub async fn subscribe(&self, name: &str) -> Result<Subscription> {
        Subscription::open(self, name, None).await
    }

    /// Subscribes to the changes after the position of an earlier event, which may have come from any node.
    ///
    /// If compaction has removed some of those changes, a reset and a new snapshot come instead.
    pub async fn subscribe_after(&self, name: &str, position: &str) -> Result<Subscription> {
        Subscription::open(self, name, Some(position)).await
    }
}

impl Subscription {
    async fn open(client: &Client, name: &str, position: Option<&str>) -> Result<Self> {
        let from_start = text::statement(name);
        let (feed, header) = Feed::open(client, &text::after(&from_start, position), &from_start).await?;
        // The first two columns are `_op` and `_position`.
        let columns = header.columns.into_iter().skip(2).map(column).collect();
        Ok(Self { feed, columns, rows: header.rows.into(), notices: header.notices.into() })
    }

    /// The columns of each row: those of the table or view, and then any columns of its key that it does not select.
    pub fn columns(&self) -> &[SqlColumn] {
        &self.columns
    }

    /// Waits for the next event, however long the rows stay as they are. It is safe to cancel.
    ///
    /// It fails if no node can serve the subscription for the client's timeout. It can then be called again.
    pub async fn next(&mut self) -> Result<SubscriptionEvent> {
        loop {
            if let Some(row) = self.rows.front() {
                // A row that cannot be read stays, so that a further call does not pass over it.
                let event = SubscriptionEvent::of_row(row)?;
                self.rows.pop_front();
                return Ok(event);
            } else if let Some(notice) = self.notices.pop_front() {
                return Ok(SubscriptionEvent::Notice(notice));
            }
            let reply = self.feed.next().await?;
            (self.rows, self.notices) = (reply.rows.into(), reply.notices.into());
        }
    }
}

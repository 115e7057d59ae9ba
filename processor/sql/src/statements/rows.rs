//! A statement's rows while they are still Arrow columns, and their form as JSON replies.

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use logmill_engine::SqlReplies;
use logmill_formats::Column;
use logmill_formats::json::RowWriter;
use logmill_types::admin::{SqlColumn, SqlReply};
use logmill_types::{Error, Result};

use crate::binder::free_name;
use crate::error::SqlResult;

const REPLY_BYTES: usize = 256 << 10;

pub(crate) enum Piece {
    Rows(RecordBatch),
    /// Remarks for the user. A subscription sends an empty list to show that it is still running.
    Notices(Vec<String>),
}

pub(crate) struct Rows {
    pub columns: Vec<Column>,
    /// The positions of the key's columns, if the rows are those of a subscription.
    pub subscription_key: Option<Vec<usize>>,
    pub pieces: BoxStream<'static, Result<Piece>>,
}

impl Rows {
    pub fn into_replies(self) -> SqlReplies {
        // Duplicate names, such as those after a join, are numbered, because each row is sent as a JSON object.
        let (mut names, mut columns) = (Vec::<String>::new(), Vec::new());
        for (at, Column { name, kind, .. }) in self.columns.iter().enumerate() {
            let name = free_name(name, |name| names.iter().any(|known| known == name));
            let is_key = self.subscription_key.as_ref().is_some_and(|key| key.contains(&at));
            columns.push(SqlColumn { name: names.push_mut(name).clone(), sql_type: kind.to_string(), is_key });
        }
        let header = SqlReply { columns, endless: self.subscription_key.is_some(), ..Default::default() };
        let rest = self.pieces.map(move |piece| match piece? {
            Piece::Rows(batch) => replies(&names, &batch),
            Piece::Notices(notices) => Ok(vec![SqlReply { notices, ..Default::default() }]),
        });
        super::only(header).chain(rest.map_ok(|replies| stream::iter(replies).map(Ok)).try_flatten()).boxed()
    }
}

fn replies(names: &[String], batch: &RecordBatch) -> Result<Vec<SqlReply>> {
    let writer = RowWriter::new(names.iter().map(String::as_str).zip(batch.columns())).sql()?;
    let (mut replies, mut bytes) = (vec![SqlReply::default()], 0);
    for row in 0..batch.num_rows() {
        let mut object = Vec::new();
        writer.write(row, &mut object).map_err(Error::invalid)?;
        if bytes >= REPLY_BYTES {
            replies.push(SqlReply::default());
            bytes = 0;
        }
        bytes += object.len();
        let object = String::from_utf8(object).map_err(|_| Error::internal("a row's JSON is not UTF-8"))?;
        replies.last_mut().expect("there is always one").rows.push(object);
    }
    Ok(replies)
}

//! Runs an ad hoc SELECT on DataFusion's batch engine, and streams its rows to the caller.

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt, stream};
use logmill_engine::SqlReplies;
use logmill_formats::ColumnType;
use logmill_formats::json::RowWriter;
use logmill_types::admin::{SqlColumn, SqlReply};
use logmill_types::{Error, Result};

use crate::batch::in_pieces;
use crate::binder::{Settings, free_name};
use crate::error::SqlResult;
use crate::session::Session;

const REPLY_BYTES: usize = 256 << 10;

pub(super) async fn run(session: &Session, query: Box<Query>) -> Result<SqlReplies> {
    let query = session.plan(&query, Settings::default()).await?;
    let (names, batches) = (unique(&query.column_names), query.execute().await?);
    let schema = batches.schema();
    let columns = names.iter().zip(schema.fields()).map(|(name, field)| SqlColumn {
        name: name.clone(),
        sql_type: ColumnType::holding(field.data_type()).unwrap_or(ColumnType::String).to_string(),
    });
    let header = SqlReply { columns: columns.collect(), ..Default::default() };
    let rows = in_pieces(batches).map(move |batch| replies(&names, &batch?));
    let rows = rows.map_ok(|replies| stream::iter(replies).map(Ok)).try_flatten();
    let (findings, broker) = (query.findings, session.broker.clone());
    let footer = async move {
        let mut notices = findings.notices();
        for topic in findings.topics() {
            let notes = broker.silence_warnings(&topic).await.into_iter().map(|text| format!("note: {text}"));
            notices.extend(notes.filter(|note| !notices.contains(note)).collect::<Vec<_>>());
        }
        Ok(SqlReply { notices, ..Default::default() })
    };
    Ok(super::only(header).chain(rows).chain(stream::once(footer)).boxed())
}

/// Numbers duplicate column names, such as those after a join, because each row is sent as a JSON object.
fn unique(names: &[String]) -> Vec<String> {
    let mut chosen: Vec<String> = Vec::new();
    for name in names {
        chosen.push(free_name(name, |name| chosen.iter().any(|known| known == name)));
    }
    chosen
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

//! Runs an ad hoc SELECT on DataFusion's batch engine, and streams its rows to the caller.

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt, stream};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use super::rows::{Piece, Rows};
use crate::batch::in_pieces;
use crate::binder::Settings;
use crate::session::Session;

pub(crate) fn result_columns(names: &[String], fields: &Fields) -> Vec<Column> {
    let kinds = fields.iter().map(|field| ColumnType::holding(field.data_type()).unwrap_or(ColumnType::String));
    names.iter().zip(kinds).map(|(name, kind)| Column::new(name, kind)).collect()
}

pub(crate) async fn run(session: &Session, query: &Query) -> Result<Rows> {
    let query = session.plan(query, Settings::default()).await?;
    let batches = query.execute().await?;
    let columns = result_columns(&query.column_names, batches.schema().fields());
    let (findings, broker) = (query.findings, session.broker.clone());
    let footer = async move {
        let mut notices = findings.notices();
        for topic in findings.topics() {
            let notes = broker.silence_warnings(&topic).await.into_iter().map(|text| format!("note: {text}"));
            notices.extend(notes.filter(|note| !notices.contains(note)).collect::<Vec<_>>());
        }
        Ok(Piece::Notices(notices))
    };
    let pieces = in_pieces(batches).map_ok(Piece::Rows).chain(stream::once(footer)).boxed();
    Ok(Rows { columns, subscription_key: None, pieces })
}

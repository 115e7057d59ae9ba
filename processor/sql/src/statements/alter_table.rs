//! ALTER TABLE … ADD COLUMN. A job keeps the columns that it was planned with, so none is disturbed.

use logmill_formats::Format;
use logmill_proto::admin::SqlReply;
use logmill_proto::catalog::Change;
use logmill_proto::{Error, ErrorKind, RequestId, Result};

use super::derived::resolve_columns;
use super::notice;
use crate::session::Session;
use crate::syntax::{Declared, MAX_COLUMNS, TableBody};
use crate::table::{BoundTable, Derivation, RecordDecoder, find_column};

pub(super) async fn add_columns(
    session: &Session,
    name: &str,
    if_not_exists: bool,
    mut body: TableBody,
    request: RequestId,
) -> Result<SqlReply> {
    let BoundTable { entry, mut def } = session.table(name)?;
    let (name, another) = (&entry.name, format!("create another table WITH (topic = '{}')", entry.topic));
    if entry.is_view {
        return Err(Error::invalid(format!("`{name}` is a view"))
            .with_help("select the column in CREATE OR REPLACE MATERIALIZED VIEW"));
    }
    if !body.primary_key.is_empty() || body.watermark.is_some() {
        return Err(Error::invalid("a table's primary key and watermark cannot change").with_help(another));
    }
    body.columns.retain(|(column, _)| !if_not_exists || find_column(&def.columns, column).is_err());
    for (column, declared) in &body.columns {
        if find_column(&def.columns, column).is_ok() {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("table `{name}` has a column `{column}`"))
                .with_help("choose another name, or add IF NOT EXISTS"));
        }
        let Declared::Field(field) = declared else { continue };
        if field.required {
            return Err(Error::invalid(format!("`{column}` cannot be NOT NULL, since earlier records lack it"))
                .with_help("leave that out"));
        }
        if matches!(def.reading.layout.value, Format::Csv { .. }) {
            let problem = format!("each record of `{name}` must have the same number of fields, since they are CSV");
            return Err(Error::invalid(problem).with_help("send the wider records to another topic"));
        }
    }
    if def.columns.len() + body.columns.len() > MAX_COLUMNS {
        return Err(Error::invalid(format!("a table has at most {MAX_COLUMNS} columns")));
    }
    if body.columns.is_empty() {
        return Ok(notice(format!("table `{name}` has that already")));
    }
    let plain = def
        .columns
        .iter()
        .filter(|column| !matches!(def.reading.derivation(column), Some(Derivation::Computed { .. })));
    let mut declared: Vec<_> = plain.map(|column| (column.name.clone(), Declared::Field(column.clone()))).collect();
    let known = declared.len();
    declared.extend(body.columns);
    let (columns, derived) = resolve_columns(session, declared)?;
    let added: Vec<_> = columns[known..].iter().map(|column| format!("`{}`", column.name)).collect();
    def.columns.extend_from_slice(&columns[known..]);
    def.reading.derived.extend(derived);
    RecordDecoder::new(&def.reading, def.columns.clone())?;

    let done = notice(format!("added {} to table `{name}`", added.join(", ")));
    session.broker.change(request, Change::AlterTable { before: entry, definition: def.encode() }).await.map(|()| done)
}

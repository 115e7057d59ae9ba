//! The statements that write to the destination's table: for many rows at once, and for one row at a time.

use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures::SinkExt;
use futures::future::{OptionFuture, join_all};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Error, Statement};

use super::Fault;
use super::connection::quoted;
use super::copy::Lines;
use super::values::TableColumn;
use crate::rows::{RowBatch, RowOutcome, RowSchema};

const CHANGES: &str = "pg_temp.logmill_changes";

/// A parameter in text format, which the database parses as it would a COPY value.
#[derive(Debug)]
struct Text<'a>(Option<&'a [u8]>);

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.unwrap_or_default());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// The statements for keyed rows. The second of each pair handles keys that contain a NULL.
struct ByKey {
    key: Vec<usize>,
    /// These merge the rows that were copied into a temporary table.
    merges: [String; 2],
    deletes: [Statement; 2],
}

pub(super) struct Statements {
    copy: Statement,
    insert: Statement,
    by_key: Option<ByKey>,
}

impl Statements {
    pub async fn new(client: &Client, table: &str, columns: &[TableColumn], shape: &RowSchema) -> Result<Self, Fault> {
        let names = columns.iter().map(|column| quoted(&column.name)).collect::<Result<Vec<_>, _>>()?;
        let (all, values) = (names.join(", "), Vec::from_iter((1..=names.len()).map(|at| format!("${at}"))).join(", "));
        let insert = format!("INSERT INTO {table} ({all}) OVERRIDING SYSTEM VALUE");
        if shape.key.is_empty() {
            let copy = client.prepare(&format!("COPY {table} ({all}) FROM STDIN")).await?;
            let insert = client.prepare(&format!("{insert} VALUES ({values})")).await?;
            return Ok(Self { copy, insert, by_key: None });
        }

        let create = format!(
            "CREATE TEMP TABLE logmill_changes AS SELECT {all}, true AS logmill_deleted FROM {table} WITH NO DATA"
        );
        client.batch_execute(&create).await?;
        let each = |form: &dyn Fn(usize, &str) -> String, between| {
            Vec::from_iter((1..).zip(&shape.key).map(|(number, at)| form(number, &names[*at]))).join(between)
        };
        let (key, has_null) =
            (each(&|_, name| name.to_owned(), ", "), each(&|_, name| format!("c.{name} IS NULL"), " OR "));
        let [equal, alike] =
            ["=", "IS NOT DISTINCT FROM"].map(|op| each(&|_, name| format!("t.{name} {op} c.{name}"), " AND "));
        let updates: Vec<_> = names.iter().map(|name| format!("{name} = EXCLUDED.{name}")).collect();
        let or_update = format!("ON CONFLICT ({key}) DO UPDATE SET {}", updates.join(", "));
        let merge = format!(
            "DELETE FROM {table} t USING {CHANGES} c WHERE c.logmill_deleted AND {equal};
             {insert} SELECT {all} FROM {CHANGES} WHERE NOT logmill_deleted {or_update};
             TRUNCATE {CHANGES}"
        );
        // A unique index may treat two NULLs as different keys, so such a row is deleted before it is written again.
        let with_nulls = format!("DELETE FROM {table} t USING {CHANGES} c WHERE ({has_null}) AND {alike}; {merge}");
        let [delete, delete_null] = ["=", "IS NOT DISTINCT FROM"]
            .map(|op| format!("DELETE FROM {table} WHERE {}", each(&|at, name| format!("{name} {op} ${at}"), " AND ")));
        let deletes = [client.prepare(&delete).await?, client.prepare(&delete_null).await?];
        let copy = client.prepare(&format!("COPY {CHANGES} FROM STDIN")).await?;
        let insert = client.prepare(&format!("{insert} VALUES ({values}) {or_update}")).await?;
        Ok(Self { copy, insert, by_key: Some(ByKey { key: shape.key.clone(), merges: [merge, with_nulls], deletes }) })
    }

    pub async fn apply(&self, client: &Client, lines: &Lines, rows: &[usize]) -> Result<(), Error> {
        let (text, has_null_key) = lines.of(rows);
        let mut copying = pin!(client.copy_in(&self.copy).await?);
        copying.feed(Bytes::from(text)).await?;
        copying.finish().await?;
        let Some(ByKey { merges, .. }) = &self.by_key else { return Ok(()) };
        client.batch_execute(&merges[usize::from(has_null_key)]).await
    }

    /// Writes each row under a savepoint and returns the outcomes. All the requests are pipelined.
    pub async fn apply_each(
        &self,
        client: &Client,
        (row_batch, lines): (&RowBatch, &Lines),
        rows: &[usize],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        client.batch_execute("SAVEPOINT logmill_row").await?;
        let apply = async |row: &usize| {
            let (values, has_null_key) = (lines.values(*row), lines.rows[*row].has_null_key);
            let (text, is_delete) =
                (|at: usize| Text(values[at].as_deref()), row_batch.rows.fates[*row] == RowOutcome::Delete);
            let delete =
                self.by_key.as_ref().filter(|_| is_delete || has_null_key).map(|ByKey { key, deletes, .. }| {
                    client
                        .execute_raw(&deletes[usize::from(has_null_key)], Vec::from_iter(key.iter().copied().map(text)))
                });
            let insert =
                (!is_delete).then(|| client.execute_raw(&self.insert, Vec::from_iter((0..values.len()).map(text))));
            // After a success the savepoint moves, and the rollback undoes nothing. After a failure it cannot move.
            let (deleted, inserted, moved, recovered) = futures::join!(
                OptionFuture::from(delete),
                OptionFuture::from(insert),
                client.batch_execute("RELEASE logmill_row; SAVEPOINT logmill_row"),
                client.batch_execute("ROLLBACK TO logmill_row")
            );
            recovered.map(|()| deleted.transpose().and(inserted.transpose()).and(moved))
        };
        join_all(rows.iter().map(&apply).collect::<Vec<_>>()).await.into_iter().collect()
    }
}

//! The destination's table: creating or checking it, and the statements that write to it.

use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;
use logmill_formats::{Column, ColumnType};
use logmill_proto::{Error, Result};
use tokio_postgres::{Client, Statement};

use super::connection::{Target, quoted};
use super::copy::Lines;
use super::{Fault, positions};
use crate::rows::Shape;

const CHANGES: &str = "pg_temp.logmill_changes";

/// From this version on, a unique index can take NULL for a key like any other.
const NULLS_NOT_DISTINCT: i32 = 150_000;

fn sql_type(kind: &ColumnType) -> String {
    use ColumnType::*;
    match kind {
        Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
        Boolean => "boolean",
        TinyInt | SmallInt => "smallint",
        Int => "integer",
        BigInt => "bigint",
        Float => "real",
        Double => "double precision",
        String => "text",
        Date => "date",
        Time => "time",
        Timestamp { .. } => "timestamptz",
        Bytes => "bytea",
        Interval => "interval",
        Uuid => "uuid",
        Json | Array(_) | Map(..) | Row(_) => "jsonb",
    }
    .to_owned()
}

struct Existing {
    name: String,
    type_name: String,
    /// PostgreSQL's letter for its kind of type.
    category: String,
    is_required: bool,
}

impl Existing {
    /// Text may be anything that the database can read, such as a UUID.
    fn takes(&self, kind: &ColumnType) -> bool {
        let is_whole_number = ["smallint", "integer", "bigint"].contains(&self.type_name.as_str());
        match (kind, self.category.as_str()) {
            (ColumnType::Bytes, _) => self.type_name == "bytea",
            (ColumnType::Uuid, "U") => self.type_name == "uuid",
            (ColumnType::Interval, "T") => true,
            (ColumnType::String, _) | (_, "S") | (ColumnType::Boolean, "B") => true,
            (ColumnType::Float | ColumnType::Double | ColumnType::Decimal { scale: 1.., .. }, "N") => !is_whole_number,
            (ColumnType::Timestamp { .. }, "D") => self.type_name.starts_with("timestamp"),
            (ColumnType::Date | ColumnType::Time, "D") => true,
            (_, "N") => kind.is_number(),
            _ => (kind.is_nested() || *kind == ColumnType::Json) && self.type_name.starts_with("json"),
        }
    }
}

async fn existing(client: &Client, table: &str) -> Result<Vec<Existing>, Fault> {
    let query = "SELECT attname::text, format_type(atttypid, atttypmod), typcategory::text,
          attnotnull AND NOT atthasdef AND attidentity = ''
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
    let rows = client.query(query, &[&table]).await?.into_iter();
    Ok(rows
        .map(|row| Existing { name: row.get(0), type_name: row.get(1), category: row.get(2), is_required: row.get(3) })
        .collect())
}

/// The quoted name in the table of each column. An error is why the table cannot take the rows.
fn match_columns(columns: &[Column], table: &[Existing]) -> Result<Vec<String>, String> {
    let mut found = Vec::new();
    for Column { name, kind, .. } in columns {
        let exact = table.iter().find(|it| it.name == *name);
        let theirs = exact.or_else(|| table.iter().find(|it| it.name.to_lowercase() == name.to_lowercase()));
        let theirs = theirs.ok_or_else(|| format!("it has no column `{name}`"))?;
        if !theirs.takes(kind) {
            return Err(format!("its column `{name}` is {}, which cannot hold {kind}", theirs.type_name));
        }
        found.push(&theirs.name);
    }
    if let Some(unfilled) = table.iter().find(|it| it.is_required && !found.contains(&&it.name)) {
        return Err(format!(
            "its column `{}` is NOT NULL without a default, and the rows have no value for it",
            unfilled.name
        ));
    }
    found.into_iter().map(|name| quoted(name).map_err(|error| error.message().to_owned())).collect()
}

pub(super) async fn create_or_check(client: &Client, target: &Target, shape: &Shape) -> Result<(), Fault> {
    // Two sinks that create the same table at once would collide.
    client.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('logmill_positions'))").await?;
    if existing(client, &target.table).await?.is_empty() {
        let names = shape.columns.iter().map(|column| quoted(&column.name)).collect::<Result<Vec<_>>>()?;
        let columns =
            names.iter().zip(&shape.columns).map(|(name, column)| format!("{name} {}", sql_type(&column.kind)));
        let version: i32 = client.query_one("SELECT current_setting('server_version_num')::int", &[]).await?.get(0);
        let is_nullable = shape.key.iter().any(|at| !shape.columns[*at].required) && version >= NULLS_NOT_DISTINCT;
        let key: Vec<_> = shape.key.iter().map(|at| names[*at].as_str()).collect();
        let constraint =
            format!("{} ({})", if is_nullable { "UNIQUE NULLS NOT DISTINCT" } else { "PRIMARY KEY" }, key.join(", "));
        let parts: Vec<_> = columns.chain((!key.is_empty()).then_some(constraint)).collect();
        client.batch_execute(&format!("CREATE TABLE {} ({})", target.table, parts.join(", "))).await?;
    }
    if existing(client, &target.positions).await?.is_empty() {
        client.batch_execute(&format!("CREATE TABLE {} ({})", target.positions, positions::COLUMNS)).await?;
    }
    let unfit = |reason| Error::invalid(format!("table {} cannot take the rows: {reason}", target.table));
    match_columns(&shape.columns, &existing(client, &target.table).await?).map_err(unfit)?;
    // Writing no rows shows whether the user may, and whether the key has its unique index.
    match Statements::new(client, target, shape).await?.apply(client, &Lines::default(), &[]).await {
        Err(error) if error.code().is_some_and(|code| code.code() == "42P10") => {
            Err(unfit("it has no primary key or unique index on exactly the key's columns".to_owned()).into())
        }
        tried => Ok(tried.and(client.batch_execute("COMMIT").await)?),
    }
}

pub(super) struct Statements {
    copy: Statement,
    /// For rows with a key, which are copied to a temporary table first. The second is for keys that have a NULL.
    merges: Option<[String; 2]>,
}

impl Statements {
    pub async fn new(client: &Client, Target { table, .. }: &Target, shape: &Shape) -> Result<Self, Fault> {
        let names = match_columns(&shape.columns, &existing(client, table).await?);
        let names = names.map_err(|reason| Fault::Trouble(format!("table {table} cannot take the rows: {reason}")))?;
        let all = names.join(", ");
        if shape.key.is_empty() {
            return Ok(Self { copy: client.prepare(&format!("COPY {table} ({all}) FROM STDIN")).await?, merges: None });
        }
        let create = format!(
            "CREATE TEMP TABLE logmill_changes AS SELECT {all}, true AS logmill_deleted FROM {table} WITH NO DATA"
        );
        client.batch_execute(&create).await?;
        let each = |form: &dyn Fn(&str) -> String, between| {
            Vec::from_iter(shape.key.iter().map(|at| form(&names[*at]))).join(between)
        };
        let (key, has_null) = (each(&str::to_owned, ", "), each(&|name| format!("c.{name} IS NULL"), " OR "));
        let equal = each(&|name| format!("t.{name} = c.{name}"), " AND ");
        let alike = each(&|name| format!("t.{name} IS NOT DISTINCT FROM c.{name}"), " AND ");
        let updates: Vec<_> = names.iter().map(|name| format!("{name} = EXCLUDED.{name}")).collect();
        let merge = format!(
            "DELETE FROM {table} t USING {CHANGES} c WHERE c.logmill_deleted AND {equal};
             INSERT INTO {table} ({all}) SELECT {all} FROM {CHANGES} WHERE NOT logmill_deleted
               ON CONFLICT ({key}) DO UPDATE SET {};
             TRUNCATE {CHANGES}",
            updates.join(", ")
        );
        // An index may take two NULLs for different keys, so such a row is deleted before it is written again.
        let with_nulls = format!("DELETE FROM {table} t USING {CHANGES} c WHERE ({has_null}) AND {alike}; {merge}");
        Ok(Self {
            copy: client.prepare(&format!("COPY {CHANGES} FROM STDIN")).await?,
            merges: Some([merge, with_nulls]),
        })
    }

    pub async fn apply(&self, client: &Client, lines: &Lines, rows: &[usize]) -> Result<(), tokio_postgres::Error> {
        let (text, has_null_key) = lines.of(rows);
        let mut copying = pin!(client.copy_in(&self.copy).await?);
        copying.feed(Bytes::from(text)).await?;
        copying.finish().await?;
        let Some(merges) = &self.merges else { return Ok(()) };
        client.batch_execute(&merges[usize::from(has_null_key)]).await
    }
}

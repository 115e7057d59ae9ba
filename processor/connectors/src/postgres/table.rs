//! Creates the destination table and Logmill's bookkeeping tables, and checks that they can accept the rows.

use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::connection::{Target, quoted};
use super::copy::Lines;
use super::statements::Statements;
use super::values::{Limit, TableColumn};
use super::{Fault, positions, versions};
use crate::rows::RowSchema;

/// Begins a transaction under a lock, because two sinks that create the same table at once would collide.
const BEGIN_CREATING: &str = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('logmill_positions'))";
/// The first PostgreSQL version whose unique indexes can treat NULL as an ordinary key value.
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
    is_required: bool,
    declared_type: String,
    /// The underlying type, after unwrapping domains and arrays.
    type_name: String,
    /// The `typcategory` letter of that type.
    category: String,
    is_array: bool,
}

impl Existing {
    /// Whether the type can hold `kind`. A string is allowed for any type that the database can parse, such as a UUID.
    fn takes_element(&self, kind: &ColumnType) -> bool {
        let is_whole_number = ["smallint", "integer", "bigint"].contains(&self.type_name.as_str());
        match (kind, self.category.as_str()) {
            (ColumnType::Bytes, _) => self.type_name == "bytea",
            (ColumnType::Uuid, "U") => self.type_name == "uuid",
            // An interval type such as `interval day` would drop the smaller fields.
            (_, "T") if self.type_name.contains(' ') && !self.type_name.contains("second") => false,
            (ColumnType::Interval, "T") => true,
            (ColumnType::String, _) | (_, "S") | (ColumnType::Boolean, "B") => true,
            (ColumnType::Float | ColumnType::Double | ColumnType::Decimal { scale: 1.., .. }, "N") => !is_whole_number,
            (ColumnType::Timestamp { .. }, "D") => self.type_name.starts_with("timestamp"),
            (ColumnType::Date, "D") => self.type_name == "date" || self.type_name.starts_with("timestamp"),
            (ColumnType::Time, "D") => self.type_name.starts_with("time") && !self.type_name.starts_with("timestamp"),
            (_, "N") => kind.is_number(),
            _ => (kind.is_nested() || *kind == ColumnType::Json) && self.type_name.starts_with("json"),
        }
    }

    /// Describes how to write values of `kind` to this column, or returns `None` if it cannot hold them.
    fn for_values(&self, mut kind: &ColumnType) -> Option<TableColumn> {
        let mut dimensions = 0;
        while let ColumnType::Array(item) = kind
            && self.is_array
            && (dimensions == 0 || !self.type_name.starts_with("json"))
        {
            (kind, dimensions) = (item, dimensions + 1);
        }
        let limit = Limit::of(&self.type_name, kind);
        // A string may be an array literal, whose elements cannot be checked against a limit.
        let fits = match self.is_array && dimensions == 0 {
            true => *kind == ColumnType::String && limit == Limit::None,
            false => self.takes_element(kind),
        };
        fits.then(|| TableColumn { name: self.name.clone(), type_name: self.declared_type.clone(), dimensions, limit })
    }
}

/// Reads the table's columns. The result is empty if there is no such table.
async fn existing(client: &Client, table: &str) -> Result<Vec<Existing>, Fault> {
    let query = "WITH RECURSIVE layers (name, is_required, declared, type, modifier, is_array) AS (
          SELECT attname::text, attnotnull AND NOT atthasdef AND attidentity = '', format_type(atttypid, atttypmod),
            atttypid, atttypmod, false
          FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
          UNION ALL
          SELECT name, is_required, declared, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, is_array OR typtype <> 'd'
          FROM layers JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0)
        SELECT name, is_required, declared, format_type(type, modifier), typcategory::text, is_array
        FROM layers JOIN pg_type ON pg_type.oid = type WHERE NOT (typtype = 'd' OR typcategory = 'A' AND typelem <> 0)";
    let column = |row: tokio_postgres::Row| Existing {
        name: row.get(0),
        is_required: row.get(1),
        declared_type: row.get(2),
        type_name: row.get(3),
        category: row.get(4),
        is_array: row.get(5),
    };
    Ok(client.query(query, &[&table]).await?.into_iter().map(column).collect())
}

/// Finds the table's column for each of `columns`. An error is the reason why the table cannot accept the rows.
fn match_columns(columns: &[Column], table: &[Existing]) -> Result<Vec<TableColumn>, String> {
    let mut found = Vec::new();
    for Column { name, kind, .. } in columns {
        let exact = table.iter().find(|it| it.name == *name);
        let theirs = exact.or_else(|| table.iter().find(|it| it.name.to_lowercase() == name.to_lowercase()));
        let theirs = theirs.ok_or_else(|| format!("it has no column `{name}`"))?;
        let unfit = || format!("its column `{name}` is {}, which cannot hold {kind}", theirs.declared_type);
        found.push(theirs.for_values(kind).ok_or_else(unfit)?);
    }
    match table.iter().find(|it| it.is_required && found.iter().all(|known| known.name != it.name)) {
        Some(Existing { name, .. }) => {
            Err(format!("its column `{name}` is NOT NULL without a default, and the rows have no value for it"))
        }
        None => Ok(found),
    }
}

/// Runs `match_columns` on the current table. A crash empties UNLOGGED tables, so none may hold rows or positions.
pub(super) async fn columns(
    client: &Client,
    target: &Target,
    shape: &RowSchema,
) -> Result<Result<Vec<TableColumn>, String>, Fault> {
    let unlogged = "WITH RECURSIVE parts (id) AS (
          SELECT to_regclass(name)::oid FROM unnest($1::text[]) AS name
          UNION ALL SELECT inhrelid FROM pg_inherits JOIN parts ON inhparent = id)
        SELECT relname::text FROM pg_class JOIN parts ON oid = id WHERE relpersistence <> 'p' LIMIT 1";
    let matched = match client.query_opt(unlogged, &[&vec![&target.table, &target.positions]]).await? {
        Some(row) => Err(format!("`{}` is UNLOGGED, so a crash would empty it", row.get::<_, &str>(0))),
        None => match_columns(&shape.columns, &existing(client, &target.table).await?),
    };
    Ok(matched.map_err(|reason| format!("table {} cannot take the rows: {reason}", target.table)))
}

async fn create_if_missing(client: &Client, table: &str, columns: &str) -> Result<(), Fault> {
    if existing(client, table).await?.is_empty() {
        client.batch_execute(&format!("CREATE TABLE {table} ({columns})")).await?;
    }
    Ok(())
}

/// Creates `logmill_versions` for a sink whose input has gained partitions, or that the first release created.
pub(super) async fn create_versions(client: &Client, target: &Target) -> Result<(), Fault> {
    client.batch_execute(BEGIN_CREATING).await?;
    create_if_missing(client, &target.versions, versions::COLUMNS).await?;
    Ok(client.batch_execute("COMMIT").await?)
}

async fn create(client: &Client, table: &str, shape: &RowSchema) -> Result<(), Fault> {
    let names = shape.columns.iter().map(|column| quoted(&column.name)).collect::<Result<Vec<_>>>()?;
    let columns = names.iter().zip(&shape.columns).map(|(name, column)| format!("{name} {}", sql_type(&column.kind)));
    let version: i32 = client.query_one("SELECT current_setting('server_version_num')::int", &[]).await?.get(0);
    let is_nullable = shape.key.iter().any(|at| !shape.columns[*at].required) && version >= NULLS_NOT_DISTINCT;
    let key: Vec<_> = shape.key.iter().map(|at| names[*at].as_str()).collect();
    let constraint =
        format!("{} ({})", if is_nullable { "UNIQUE NULLS NOT DISTINCT" } else { "PRIMARY KEY" }, key.join(", "));
    let parts: Vec<_> = columns.chain((!key.is_empty()).then_some(constraint)).collect();
    client.batch_execute(&format!("CREATE TABLE {table} ({})", parts.join(", "))).await?;
    // Without a primary key, a publication of the table would refuse its updates and deletes.
    if is_nullable {
        client.batch_execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")).await?;
    }
    Ok(())
}

/// Checks the table, or creates it if it is missing and the sink `is_new`. Returns whether it may have rows.
pub(super) async fn create_or_check(
    client: &Client,
    target: &Target,
    shape: &RowSchema,
    is_new: bool,
) -> Result<bool, Fault> {
    let table = &target.table;
    client.batch_execute(BEGIN_CREATING).await?;
    if existing(client, table).await?.is_empty() {
        if !is_new {
            let problem = format!("there is no table {table}, and a new one would lack the rows so far");
            return Err(Error::invalid(problem).into());
        }
        create(client, table, shape).await?;
    }
    create_if_missing(client, &target.positions, positions::COLUMNS).await?;
    if shape.keys_can_move {
        create_if_missing(client, &target.versions, versions::COLUMNS).await?;
    }
    let columns = columns(client, target, shape).await?.map_err(Error::invalid)?;
    // An empty write checks the user's privileges, and that the key has a unique index.
    match Statements::new(client, table, &columns, shape).await?.apply(client, &Lines::default(), &[]).await {
        Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => {
            let lack = "it has no primary key or unique index on exactly the key's columns";
            return Err(Error::invalid(format!("table {table} cannot take the rows: {lack}")).into());
        }
        tried => tried.and(client.batch_execute("COMMIT").await)?,
    }
    Ok(!matches!(client.query_opt(&format!("SELECT FROM {table} LIMIT 1"), &[]).await, Ok(None)))
}

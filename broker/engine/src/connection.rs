//! A client's session with the SQL engine: prepared statements, typed rows, and writes that commit together.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use logmill_types::Result;

/// A column's type as a client sees it. A map, a row, and an array of anything nested are all `Json`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SqlType {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Bytes,
    Json,
    Uuid,
    Date,
    Time,
    /// An instant.
    Timestamp {
        digits: u8,
    },
    Interval,
    Array(Box<SqlType>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SqlValue {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: u8,
    },
    /// A string, or the text of a JSON value.
    Text(String),
    Bytes(Vec<u8>),
    Uuid([u8; 16]),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    Interval {
        months: i32,
        days: i32,
        nanos: i64,
    },
    Array(Vec<SqlValue>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultColumn {
    pub name: String,
    pub kind: SqlType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementKind {
    /// It returns rows and changes nothing: SELECT, SHOW, DESCRIBE or EXPLAIN.
    Query,
    /// It returns rows without end.
    Subscribe,
    Insert,
    Update,
    Delete,
    Truncate,
    Wait,
    /// It changes a definition. The text is its name, such as `CREATE TABLE`.
    Definition(&'static str),
}

/// A statement that has been parsed and checked, and that can run many times.
pub struct Prepared {
    pub kind: StatementKind,
    /// The type of `$1`, `$2` and so on.
    pub parameters: Vec<SqlType>,
    /// The result's columns. A statement that returns no rows has none.
    pub columns: Vec<ResultColumn>,
    /// The engine's own form of the statement.
    pub plan: Box<dyn Any + Send + Sync>,
}

/// A piece of a statement's result.
#[derive(Debug, Default)]
pub struct Chunk {
    pub rows: Vec<Vec<SqlValue>>,
    pub notices: Vec<String>,
    /// How many rows the statement has inserted, updated or deleted.
    pub affected: u64,
}

/// A statement's result. It does its work only while it is polled, and dropping it cancels a query.
///
/// A subscription yields an empty chunk about once a second while nothing changes.
pub type Chunks = BoxStream<'static, Result<Chunk>>;

/// A value in PostgreSQL's text form, or `None` for NULL.
pub type TextValue = Option<String>;

/// A table or a view, for a client that lists what exists.
#[derive(Clone, Debug, Default)]
pub struct TableSchema {
    pub name: String,
    pub kind: TableKind,
    pub columns: Vec<ResultColumn>,
    /// The positions of the columns that are NOT NULL.
    pub required: Vec<usize>,
    /// The positions of the primary key's columns. It is empty for a stream, and for a view that leaves its key out.
    pub primary_key: Vec<usize>,
    /// The name of each index from CREATE INDEX, and the positions of its columns.
    pub indexes: Vec<(String, Vec<usize>)>,
    /// The statement that created a view.
    pub statement: Option<String>,
    /// The tables and views that a view's query names.
    pub reads: Vec<String>,
    /// Each comment, with the number of its column from 1, or with 0 if it is about the whole table.
    pub comments: Vec<(usize, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Table,
    View,
    MaterializedView,
}

/// One client's session. Every method checks the user's rights.
///
/// Writes are held in the session, whose own queries see them, until [`SqlConnection::commit`] stores them all or none.
/// An UPDATE, DELETE or TRUNCATE that is alone in its transaction is stored at once, so that it can be tried again.
///
/// WAIT, SUBSCRIBE and changes of definitions cannot be held back. Outside [`SqlConnection::begin`], they commit the
/// earlier writes and take effect at once. After `begin`, they are refused unless a rollback can undo them.
#[async_trait]
pub trait SqlConnection: Send {
    /// Prepares one statement. `declared` has the types that the client gave for the first parameters.
    async fn prepare(&mut self, text: &str, declared: &[Option<SqlType>]) -> Result<Arc<Prepared>>;

    /// Runs a statement. A write has been held or stored by the time that this returns.
    async fn execute(&mut self, statement: &Arc<Prepared>, parameters: Vec<TextValue>) -> Result<Chunks>;

    /// Returns the columns that rows for COPY must have: those that are named, or else all that can be inserted.
    async fn copy_columns(&mut self, table: &str, columns: &[String]) -> Result<Vec<ResultColumn>>;

    /// Holds rows for a table, as an INSERT into those columns would.
    async fn copy(&mut self, table: &str, columns: &[String], rows: Vec<Vec<TextValue>>) -> Result<()>;

    /// Returns the tables and views that the user may describe, in order of name.
    async fn tables(&mut self) -> Result<Vec<TableSchema>>;

    /// Begins an explicit transaction, which includes the writes that are already held.
    fn begin(&mut self);

    /// Says that more statements follow the next one in its implicit transaction, so its writes must be held.
    fn expect_more(&mut self);

    /// Stores the held writes, and ends any explicit transaction. It costs nothing if no write is held.
    async fn commit(&mut self) -> Result<()>;

    /// Drops the held writes, and ends any explicit transaction.
    fn rollback(&mut self);

    /// Returns a mark for [`SqlConnection::rollback_to`].
    fn savepoint(&self) -> usize;

    /// Drops the writes that were held after the mark was taken.
    fn rollback_to(&mut self, savepoint: usize);

    /// Whether something has taken effect since the last `commit` or `rollback`, so that a rollback cannot undo it.
    fn has_committed_early(&self) -> bool;
}

//! An engine with a few fixed statements. It has the table `t (a text, b text)`, and `numbers`, which holds 1 to 5.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use logmill_engine::connection::*;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::Backend;

type Row = Vec<TextValue>;

pub struct Shared {
    pub rows: Mutex<Vec<Row>>,
    /// Each number that is sent here is a change for the subscribers.
    pub changes: broadcast::Sender<i64>,
    /// How many statements without an end are running.
    pub endless: watch::Sender<usize>,
    pub chunks_pulled: AtomicUsize,
    pub prepares: AtomicUsize,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        let (rows, endless, chunks_pulled, prepares) = Default::default();
        Arc::new(Self { rows, changes: broadcast::Sender::new(16), endless, chunks_pulled, prepares })
    }

    pub async fn until_endless(&self, count: usize) {
        self.endless.subscribe().wait_for(|running| *running == count).await.unwrap();
    }
}

struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.endless.send_modify(|running| *running -= 1);
    }
}

/// The user `secured` must answer the challenge `challenge` with `proof`, and `plain` is refused.
pub struct Login(pub Arc<Shared>);

#[async_trait]
impl Backend for Login {
    async fn log_in(&mut self, user: &str) -> Result<bool> {
        if user == "plain" { Err(Error::new(ErrorKind::Forbidden, "it needs TLS")) } else { Ok(user != "secured") }
    }

    async fn begin_scram(&mut self, user: &str, message: &str) -> Result<String> {
        Ok(format!("challenge for {user} after {message}"))
    }

    async fn end_scram(&mut self, message: &str) -> Result<String> {
        if message == "proof" { Ok("signature".into()) } else { Err(Error::new(ErrorKind::Unauthenticated, "wrong")) }
    }

    fn connect(&mut self) -> Box<dyn SqlConnection> {
        Box::new(Engine { shared: self.0.clone(), held: Vec::new(), has_committed_early: false })
    }
}

struct Engine {
    shared: Arc<Shared>,
    held: Vec<Row>,
    has_committed_early: bool,
}

fn columns(names: &[&str], kind: SqlType) -> Vec<ResultColumn> {
    names.iter().map(|name| ResultColumn { name: (*name).to_owned(), kind: kind.clone() }).collect()
}

fn of_numbers(numbers: impl IntoIterator<Item = i64>) -> Result<Chunk> {
    Ok(Chunk { rows: numbers.into_iter().map(|n| vec![SqlValue::Integer(n)]).collect(), ..Chunk::default() })
}

fn of_texts(rows: impl IntoIterator<Item = Row>) -> Result<Chunk> {
    let row = |row: Row| row.into_iter().map(|value| value.map_or(SqlValue::Null, SqlValue::Text)).collect();
    Ok(Chunk { rows: rows.into_iter().map(row).collect(), ..Chunk::default() })
}

impl Engine {
    fn endless(&self, chunks: Chunks) -> Chunks {
        self.shared.endless.send_modify(|running| *running += 1);
        let running = Running(self.shared.clone());
        chunks.inspect(move |_| _ = running.0.chunks_pulled.fetch_add(1, Ordering::SeqCst)).boxed()
    }
}

#[async_trait]
impl SqlConnection for Engine {
    async fn prepare(&mut self, text: &str, declared: &[Option<SqlType>]) -> Result<Arc<Prepared>> {
        self.shared.prepares.fetch_add(1, Ordering::SeqCst);
        let (numbers, strings) = (columns(&["n"], SqlType::Int), columns(&["a", "b"], SqlType::String));
        let text = text.replace('"', "");
        let (kind, parameters, columns) = match text.as_str() {
            "SELECT n FROM numbers"
            | "SELECT n FROM stalled"
            | "SELECT n FROM unending"
            | "SELECT n FROM panicking" => (StatementKind::Query, vec![], numbers),
            "SELECT n FROM numbers WHERE n > $1" => (StatementKind::Query, vec![SqlType::Int], numbers),
            "SELECT * FROM t" | "SELECT a, b FROM t" => (StatementKind::Query, vec![], strings),
            "SELECT $1, its_type FROM echo" => {
                (StatementKind::Query, vec![declared.first().cloned().flatten().unwrap_or(SqlType::String)], strings)
            }
            "INSERT INTO t VALUES ($1, $2)" => (StatementKind::Insert, vec![SqlType::String; 2], vec![]),
            "INSERT INTO t VALUES ('x', 'y')" => (StatementKind::Insert, vec![], vec![]),
            "CREATE TABLE u" => (StatementKind::Definition("CREATE TABLE"), vec![], vec![]),
            "DELETE FROM stalled" => (StatementKind::Delete, vec![], vec![]),
            "WAIT stalled" => (StatementKind::Wait, vec![], vec![]),
            "SUBSCRIBE v" => (StatementKind::Subscribe, vec![], numbers),
            _ => return Err(Error::new(ErrorKind::NotFound, "no\0table").with_help("create it")),
        };
        Ok(Arc::new(Prepared { kind, parameters, columns, plan: Box::new(text) }))
    }

    async fn execute(&mut self, statement: &Arc<Prepared>, mut values: Vec<TextValue>) -> Result<Chunks> {
        assert_eq!(values.len(), statement.parameters.len());
        let chunk = match (statement.kind, statement.plan.downcast_ref::<String>().unwrap().as_str()) {
            (StatementKind::Insert, _) => {
                self.held.push(if values.is_empty() { vec![Some("x".into()), Some("y".into())] } else { values });
                Ok(Chunk { affected: 1, ..Chunk::default() })
            }
            (StatementKind::Definition(_), _) => {
                self.commit().await?;
                self.has_committed_early = true;
                Ok(Chunk { notices: vec!["created".into()], ..Chunk::default() })
            }
            (StatementKind::Subscribe, _) => {
                let next =
                    async |mut changes: broadcast::Receiver<i64>| Some((of_numbers(changes.recv().await), changes));
                let changes = stream::unfold(self.shared.changes.subscribe(), next);
                return Ok(self.endless(stream::iter([of_numbers([]), of_numbers([1, 2])]).chain(changes).boxed()));
            }
            (_, text) if text.ends_with("stalled") => return Ok(self.endless(stream::pending().boxed())),
            (_, text) if text.ends_with("unending") => {
                return Ok(self.endless(stream::repeat_with(|| of_numbers(0..1000)).boxed()));
            }
            (_, text) if text.ends_with("panicking") => panic!("the engine has a fault"),
            (_, text) if text.ends_with("echo") => {
                of_texts([vec![values.remove(0), Some(format!("{:?}", statement.parameters[0]))]])
            }
            (_, text) if text.contains("numbers") => {
                let above = values.pop().flatten().map_or(Ok(0), |it| it.parse()).map_err(|_| ErrorCode::BadValue)?;
                let chunks = [1..3, 3..3, 3..6].map(|numbers| of_numbers(numbers.filter(|n| *n > above)));
                return Ok(stream::iter(chunks).boxed());
            }
            _ => of_texts(self.shared.rows.lock().iter().chain(&self.held).cloned()),
        };
        Ok(stream::iter([chunk]).boxed())
    }

    async fn copy_columns(&mut self, table: &str, _: &[String]) -> Result<Vec<ResultColumn>> {
        if table == "t" { Ok(columns(&["a", "b"], SqlType::String)) } else { Err(Error::new(ErrorKind::NotFound, "")) }
    }

    async fn copy(&mut self, _: &str, _: &[String], rows: Vec<Row>) -> Result<()> {
        self.held.extend(rows);
        Ok(())
    }

    async fn tables(&mut self) -> Result<Vec<TableSchema>> {
        let columns = columns(&["a", "b"], SqlType::String);
        Ok(vec![TableSchema { name: "t".into(), columns, ..TableSchema::default() }])
    }

    fn begin(&mut self) {}

    fn expect_more(&mut self) {}

    async fn commit(&mut self) -> Result<()> {
        if self.held.iter().any(|row| row[0].as_deref() == Some("conflict")) {
            return Err(ErrorCode::WriteConflict.into());
        }
        self.shared.rows.lock().append(&mut self.held);
        self.has_committed_early = false;
        Ok(())
    }

    fn rollback(&mut self) {
        (self.held, self.has_committed_early) = (Vec::new(), false);
    }

    fn savepoint(&self) -> usize {
        self.held.len()
    }

    fn rollback_to(&mut self, savepoint: usize) {
        self.held.truncate(savepoint);
    }

    fn has_committed_early(&self) -> bool {
        self.has_committed_early
    }
}

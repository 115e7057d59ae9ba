//! The same tables in PostgreSQL and in a node, and the ways to ask each.

use logmill_story::{Setup, Simulated};
use serde_json::Value;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::answers::{Answer, Row};
use super::grammar::{Generator, Table};
use super::servers::Server;

/// How many rows the table of the expressions has.
pub const ROWS: usize = 10;

/// Gives each row's value or error.
const EACH_ROW: &str =
    "CREATE FUNCTION each_row(expr text) RETURNS TABLE (value text, error text) LANGUAGE plpgsql AS $$
    DECLARE wanted int;
    BEGIN
      FOR wanted IN SELECT id FROM t ORDER BY id LOOP
        BEGIN
          error := NULL;
          EXECUTE format('SELECT CAST((%s) AS TEXT) FROM t WHERE id = $1', expr) INTO value USING wanted;
        EXCEPTION WHEN others THEN error := SQLERRM;
        END;
        RETURN NEXT;
      END LOOP;
    END $$";

pub struct Engines {
    postgres: Client,
    node: Simulated,
    table: Table,
    views: usize,
}

fn message(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

/// The text of each of a query's columns.
fn as_text(from: &str, width: usize) -> String {
    format!(
        "SELECT {} FROM {from} AS q({})",
        listed(width, |at| format!("CAST(c{at} AS TEXT) AS t{at}")),
        listed(width, |at| format!("c{at}"))
    )
}

impl Engines {
    /// Text sorts by its bytes, and letters beyond ASCII have their case.
    pub fn start_postgres() -> Server {
        let server = Server::postgres();
        server.query("CREATE DATABASE oracle TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C.UTF-8'");
        server
    }

    pub async fn with_tables(server: &Server, generator: &mut Generator<'_>) -> Self {
        let url = Server::postgres_url(&server.address).strip_suffix("postgres").unwrap().to_owned() + "oracle";
        let (postgres, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let settings =
            "SET timezone = 'UTC'; SET synchronous_commit = off; DROP SCHEMA public CASCADE; CREATE SCHEMA public";
        postgres.batch_execute(&format!("{settings}; {EACH_ROW}")).await.unwrap();

        let (node, table) = (Simulated::start(Setup::for_users()).await, generator.table("value", ROWS));
        let others = [
            ("a", "", generator.table("row", 12)),
            ("b", "", generator.table("row", 8)),
            ("c", ", PRIMARY KEY (id)", generator.table("row", 4)),
        ];
        for (name, key, columns) in [("t", "", table.clone())].into_iter().chain(others) {
            let create = format!(
                "CREATE TABLE {name} ({}{key})",
                listed(columns.len(), |at| format!("{} {}", columns[at].0, columns[at].1))
            );
            let row = |row: usize| format!("({})", listed(columns.len(), |at| columns[at].2[row].clone()));
            for statement in [create, format!("INSERT INTO {name} VALUES {}", listed(columns[0].2.len(), row))] {
                postgres.batch_execute(&statement).await.unwrap();
                node.sql(&statement).await.unwrap_or_else(|error| panic!("{error}: {statement}"));
            }
        }
        Self { postgres, node, table, views: 0 }
    }

    pub async fn close(self) {
        self.node.close().await.unwrap();
    }

    /// The row's values of the columns that the expression names.
    pub fn values_in(&self, expr: &str, row: usize) -> String {
        let used = self
            .table
            .iter()
            .filter(|(name, ..)| expr.split(|it: char| !it.is_alphanumeric()).any(|word| word == name));
        used.map(|(name, _, values)| format!("{name} = {}", values[row])).collect::<Vec<_>>().join(", ")
    }

    /// `None` if a constant part fails. PostgreSQL then fails for every row, even for one that would not come to that part.
    pub async fn expected(&self, expr: &str) -> Result<Option<Vec<Answer>>, String> {
        if let Err(error) = self.postgres.batch_execute(&format!("SELECT {expr} FROM t WHERE false")).await {
            return if error.code().is_some_and(|code| code.code().starts_with("42")) {
                Err(message(error))
            } else {
                Ok(None)
            };
        }
        let rows = self.postgres.query("SELECT * FROM each_row($1)", &[&expr]).await.map_err(message)?;
        Ok(Some(rows.iter().map(|row| row.get::<_, Option<String>>(1).map_or(Ok(row.get(0)), Err)).collect()))
    }

    /// With the number of its columns.
    pub async fn expected_rows(&self, query: &str) -> Result<(usize, Vec<Row>), String> {
        let width = self.postgres.prepare(query).await.map_err(message)?.columns().len();
        let replies = self.postgres.simple_query(&as_text(&format!("({query})"), width)).await.map_err(message)?;
        let rows =
            replies.iter().filter_map(|reply| if let SimpleQueryMessage::Row(row) = reply { Some(row) } else { None });
        Ok((width, rows.map(|row| (0..width).map(|at| row.get(at).map(str::to_owned)).collect()).collect()))
    }

    async fn select(&self, query: &str) -> Result<Vec<Row>, String> {
        let rows = self.node.sql(query).await.map_err(|error| error.message().to_owned())?;
        let values = |row: &String| serde_json::from_str::<serde_json::Map<String, Value>>(row).unwrap().into_values();
        Ok(rows.iter().map(|row| values(row).map(|value| value.as_str().map(str::to_owned)).collect()).collect())
    }

    /// Its rows, and for each record that it has rejected the offset and the reason.
    async fn view(&mut self, query: &str, width: usize) -> Result<(Vec<Row>, Vec<(usize, String)>), String> {
        self.views += 1;
        let (name, columns) = (format!("v{}", self.views), listed(width, |at| format!("c{at}")));
        let create = format!("CREATE MATERIALIZED VIEW {name} AS SELECT * FROM ({query}) AS q({columns})");
        self.node.sql(&create).await.map_err(|error| format!("refused: {}", error.message()))?;
        self.node.wait(&name).await.map_err(|error| format!("refused: {}", error.message()))?;
        let rejected = self.node.consume(&format!("{name}.rejected")).await.unwrap_or_default().into_iter();
        let offset =
            |source: &str| source.rsplit('/').next().and_then(|offset| offset.parse().ok()).unwrap_or(usize::MAX);
        let rejected = rejected.map(|record| (offset(&record.headers[0]), record.headers.join(" "))).collect();
        let rows = self.select(&as_text(&name, width)).await.map_err(|error| format!("refused: {error}"))?;
        self.node.sql(&format!("DROP MATERIALIZED VIEW {name}")).await.unwrap();
        Ok((rows, rejected))
    }

    pub async fn rows(&mut self, query: &str, width: usize, as_view: bool) -> Result<Vec<Row>, String> {
        if !as_view {
            return self.select(&as_text(&format!("({query})"), width)).await;
        }
        let (rows, rejected) = self.view(query, width).await?;
        rejected.into_iter().next().map_or(Ok(rows), |(_, reason)| Err(reason))
    }

    /// The expressions' values for each row. A row for which `expected` is an error is asked for alone.
    pub async fn typed(&self, exprs: &[&str], expected: &[Answer]) -> Vec<Result<Row, String>> {
        let columns = listed(exprs.len(), |at| format!("CAST(({}) AS TEXT) AS c{at}", exprs[at]));
        let (sound, failing): (Vec<_>, Vec<_>) = (0..ROWS).partition(|row| expected[*row].is_ok());
        let mut waiting: Vec<_> = failing.chunks(1).chain(sound.chunks(ROWS)).collect();
        let mut answers = vec![Err(String::new()); ROWS];
        while let Some(rows) = waiting.pop() {
            let ids = listed(rows.len(), |at| rows[at].to_string());
            match self.select(&format!("SELECT {columns} FROM t WHERE id IN ({ids})")).await {
                Ok(values) => rows.iter().zip(values).for_each(|(row, values)| answers[*row] = Ok(values)),
                Err(_) if rows.len() > 1 && exprs.len() == 1 => waiting.extend(rows.chunks(1)),
                Err(error) => rows.iter().for_each(|row| answers[*row] = Err(error.clone())),
            }
        }
        answers
    }

    pub async fn in_view(&mut self, exprs: &[&str]) -> Vec<Result<Row, String>> {
        let (rows, rejected) =
            match self.view(&format!("SELECT id, {} FROM t", exprs.join(", ")), exprs.len() + 1).await {
                Ok(written) => written,
                Err(error) => return vec![Err(error); ROWS],
            };
        let mut answers = vec![Err("refused: the row is missing".to_owned()); ROWS];
        rejected.into_iter().for_each(|(row, reason)| answers[row] = Err(reason));
        for mut row in rows {
            let id: usize = row.remove(0).unwrap().parse().unwrap();
            answers[id] = Ok(row);
        }
        answers
    }
}

//! Asks a real PostgreSQL.

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::answers::{Answer, Row};
use super::node::as_text;
use super::servers::Server;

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

pub struct Postgres(Client);

fn message(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

impl Postgres {
    /// Text sorts by its bytes, and letters beyond ASCII have their case.
    pub fn start() -> Server {
        let server = Server::postgres();
        server.query("CREATE DATABASE oracle TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C.UTF-8'");
        server
    }

    /// Empties the database, and runs the statements.
    pub async fn with_tables(server: &Server, statements: &[String]) -> Self {
        let url = Server::postgres_url(&server.address).strip_suffix("postgres").unwrap().to_owned() + "oracle";
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let settings = "SET timezone = 'UTC'; SET synchronous_commit = off; SET jit = off; \
            DROP SCHEMA public CASCADE; CREATE SCHEMA public";
        client.batch_execute(&format!("{settings}; {EACH_ROW}; {}", statements.join("; "))).await.unwrap();
        Self(client)
    }

    /// `None` if a constant part fails. PostgreSQL then fails for every row, even for one that would not come to that part.
    pub async fn expected(&self, expr: &str) -> Result<Option<Vec<Answer>>, String> {
        if let Err(error) = self.0.batch_execute(&format!("SELECT {expr} FROM t WHERE false")).await {
            return if error.code().is_some_and(|code| code.code().starts_with("42")) {
                Err(message(error))
            } else {
                Ok(None)
            };
        }
        let rows = self.0.query("SELECT * FROM each_row($1)", &[&expr]).await.map_err(message)?;
        Ok(Some(rows.iter().map(|row| row.get::<_, Option<String>>(1).map_or(Ok(row.get(0)), Err)).collect()))
    }

    /// With the number of its columns.
    pub async fn expected_rows(&self, query: &str) -> Result<(usize, Vec<Row>), String> {
        let width = self.0.prepare(query).await.map_err(message)?.columns().len();
        let replies = self.0.simple_query(&as_text(&format!("({query})"), width)).await.map_err(message)?;
        let rows =
            replies.iter().filter_map(|reply| if let SimpleQueryMessage::Row(row) = reply { Some(row) } else { None });
        Ok((width, rows.map(|row| (0..width).map(|at| row.get(at).map(str::to_owned)).collect()).collect()))
    }
}

//! Runs a statement in either server, and returns its answer in a form that can be compared.

use std::collections::HashMap;

use bytes::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Error, Row, SimpleQueryMessage};

use super::statements::Statement;
use crate::postgres::lines;

type Failure = Box<dyn std::error::Error + Sync + Send>;

/// A parameter in text, of whichever type the server has inferred.
#[derive(Debug)]
struct Text<'a>(Option<&'a str>);

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(self.0.unwrap_or_default().as_bytes());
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

/// A result's type and its bytes in the binary format.
struct Binary(String);

impl FromSql<'_> for Binary {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Result<Self, Failure> {
        Ok(Self(format!("{kind} {}", bytes.escape_ascii())))
    }

    fn from_sql_null(kind: &Type) -> Result<Self, Failure> {
        Ok(Self(format!("no {kind}")))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub struct Session {
    pub client: Client,
    /// A statement stays prepared while rows and indexes change.
    prepared: HashMap<String, tokio_postgres::Statement>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self { client, prepared: HashMap::new() }
    }

    /// Returns a query's rows, which are sorted unless it orders them. For another statement, returns its count.
    pub async fn answer(&mut self, statement: &Statement, suffix: &str) -> Result<Vec<String>, Error> {
        let text = format!("{}{suffix}", statement.text);
        let mut answer = match &statement.parameters {
            Some(parameters) => self.run_prepared(text, parameters).await?,
            None => match &self.client.simple_query(&text).await?[..] {
                [SimpleQueryMessage::CommandComplete(count)] if !is_query(&text) => vec![count.to_string()],
                replies => lines(replies),
            },
        };
        if !statement.text.contains(" ORDER BY ") {
            answer.sort();
        }
        Ok(answer)
    }

    async fn run_prepared(&mut self, text: String, parameters: &[Option<String>]) -> Result<Vec<String>, Error> {
        let prepared = match self.prepared.get(&text) {
            Some(known) => known.clone(),
            None => self.client.prepare(&text).await?,
        };
        self.prepared.insert(text.clone(), prepared.clone());
        let values = Vec::from_iter(parameters.iter().map(|value| Text(value.as_deref())));
        let values = Vec::from_iter(values.iter().map(|value| value as &(dyn ToSql + Sync)));
        if !is_query(&text) {
            return Ok(vec![self.client.execute(&prepared, &values).await?.to_string()]);
        }
        let line = |row: &Row| Vec::from_iter((0..row.len()).map(|at| row.get::<_, Binary>(at).0)).join("|");
        Ok(self.client.query(&prepared, &values).await?.iter().map(line).collect())
    }
}

fn is_query(text: &str) -> bool {
    text.starts_with("SELECT")
}

//! Asks Logmill, by typed queries and by views.

use logmill_story::{Setup, Simulated};
use serde_json::Value;

use super::answers::{Answer, Row};
use super::grammar::{ROWS, listed};

pub struct Node {
    node: Simulated,
    views: usize,
}

/// The text of each of a query's columns.
pub fn as_text(from: &str, width: usize) -> String {
    format!(
        "SELECT {} FROM {from} AS q({})",
        listed(width, |at| format!("CAST(c{at} AS TEXT) AS t{at}")),
        listed(width, |at| format!("c{at}"))
    )
}

impl Node {
    pub async fn with_tables(statements: &[String]) -> Self {
        let mut setup = Setup { deadline: super::basics::DEADLINE, ..Setup::for_users() };
        setup.cluster.shards = Some(2);
        let node = Simulated::start(setup).await;
        for statement in statements {
            node.sql(statement).await.unwrap_or_else(|error| panic!("{error}: {statement}"));
        }
        Self { node, views: 0 }
    }

    pub async fn close(self) {
        self.node.close().await.unwrap();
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

    /// The expressions' values for each row. A row for which `expected` is an error is asked for alone, unless
    /// it has the same `inputs` as an earlier row.
    pub async fn typed(&self, exprs: &[&str], expected: &[Answer], inputs: &[String]) -> Vec<Result<Row, String>> {
        let columns = listed(exprs.len(), |at| format!("CAST(({}) AS TEXT) AS c{at}", exprs[at]));
        let (sound, failing): (Vec<_>, Vec<_>) = (0..ROWS).partition(|row| expected[*row].is_ok());
        let first_like = |row: usize| inputs.iter().position(|other| *other == inputs[row]).unwrap_or(row);
        let (failing, repeats): (Vec<_>, Vec<_>) = failing.into_iter().partition(|row| first_like(*row) == *row);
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
        repeats.into_iter().for_each(|row| answers[row] = answers[first_like(row)].clone());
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

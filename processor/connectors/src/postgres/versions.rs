//! The table `logmill_versions`, which orders a key's changes when they lie in several partitions.
//!
//! Partitions are delivered independently. So a transaction first records the version of each of its keys, and skips
//! the keys that already have a later one. A version is deleted once no earlier record is left to deliver.

use std::collections::{BTreeMap, HashSet};

use logmill_catalog::digest;
use logmill_types::time::Millis;
use tokio_postgres::{Client, Statement};

use super::Fault;
use super::copy::Lines;
use crate::rows::RowBatch;

pub(super) const COLUMNS: &str =
    "sink text NOT NULL, key text NOT NULL, version bytea NOT NULL, PRIMARY KEY (sink, key)";

pub(super) struct Versions {
    sink: String,
    noting: Statement,
    deleting: Statement,
}

impl Versions {
    pub async fn new(client: &Client, table: &str, sink: &str) -> Result<Self, Fault> {
        let noting = format!(
            "INSERT INTO {table} AS known SELECT $1, unnest($2::text[]), unnest($3::bytea[])
            ON CONFLICT (sink, key) DO UPDATE SET version = EXCLUDED.version WHERE EXCLUDED.version >= known.version
            RETURNING key"
        );
        let deleting = format!(
            "DELETE FROM {table} WHERE sink = $1 AND key IN
            (SELECT key FROM {table} WHERE sink = $1 AND version < $2 FOR UPDATE SKIP LOCKED)"
        );
        let (noting, deleting) = (client.prepare(&noting).await?, client.prepare(&deleting).await?);
        Ok(Self { sink: sink.to_owned(), noting, deleting })
    }

    /// Keeps the `rows` whose keys have no later change in the table. Call it in the transaction that writes them.
    pub async fn newest(
        &self,
        client: &Client,
        row_batch: &RowBatch,
        lines: &Lines,
        rows: Vec<usize>,
    ) -> Result<Vec<usize>, Fault> {
        let keys: Vec<_> = rows.iter().map(|row| digest(&lines.rows[*row].key)[..32].to_owned()).collect();
        let version = |row: &usize| {
            let (time, partition, offset) =
                (row_batch.stored_at[*row], row_batch.range.partition, row_batch.offsets[*row]);
            [&time.to_be_bytes()[..], &partition.to_be_bytes(), &offset.to_be_bytes()].concat()
        };
        // Lock the keys in sorted order, so that two transactions cannot deadlock.
        let mut lasts = BTreeMap::new();
        lasts.extend(keys.iter().zip(rows.iter().map(version)));
        let (noted, versions): (Vec<_>, Vec<_>) = lasts.into_iter().unzip();
        let newest = client.query(&self.noting, &[&self.sink, &noted, &versions]).await?;
        let newest = newest.iter().map(|row| row.try_get(0)).collect::<Result<HashSet<&str>, _>>()?;
        Ok(rows.iter().zip(&keys).filter(|(_, key)| newest.contains(key.as_str())).map(|(row, _)| *row).collect())
    }

    pub async fn delete_before(&self, client: &Client, time: Millis) -> Result<(), Fault> {
        Ok(client.execute(&self.deleting, &[&self.sink, &&time.to_be_bytes()[..]]).await.map(drop)?)
    }
}

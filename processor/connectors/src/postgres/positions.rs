//! The table `logmill_positions`, with a row for each partition of each sink.

use std::collections::BTreeMap;
use std::ops::Range;

use logmill_runtime::SinkTask;
use logmill_types::units::shorten_reason;
use logmill_types::{Error, ErrorKind, Offset, Result};
use tokio_postgres::{Client, Statement};

use super::Fault;
use super::connection::Target;
use crate::Plan;

pub(super) const COLUMNS: &str = "sink text NOT NULL, partition integer NOT NULL, name text NOT NULL, \
    epoch bigint NOT NULL, next_offset bigint NOT NULL, refused text NOT NULL, PRIMARY KEY (sink, partition)";

/// A partition's position as the database stores it.
pub(super) struct PartitionPosition {
    pub next: Offset,
    /// The rows that the database recently refused. After a crash they may still have to reach the rejected topic.
    pub refused: BTreeMap<Offset, String>,
}

fn mismatch(problem: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("{problem}, so drop the sink and create it again"))
}

impl PartitionPosition {
    pub fn refuse(&mut self, offset: Offset, reason: &str) {
        self.refused.insert(offset, shorten_reason(reason));
    }

    pub fn check(&self, partition: u32, committed: Range<Offset>, logged: Offset) -> Result<()> {
        let has = format!("the database has partition {partition} up to offset {}", self.next);
        match self.next {
            next if next < logged && next < committed.start => {
                Err(mismatch(format!("{has}, and the records from there are deleted")))
            }
            next if next > committed.end.max(logged) => Err(mismatch(format!("{has}, which is past its end"))),
            _ => Ok(()),
        }
    }
}

/// The identity of one epoch of one task, with which it fences earlier epochs in the database.
pub(super) struct PositionTable {
    table: String,
    pub sink: String,
    name: String,
    inherits: Option<(String, Vec<Offset>)>,
    starts: Vec<Offset>,
    shard: u32,
    epoch: i64,
}

impl PositionTable {
    pub fn new(sink_task: &SinkTask, plan: &Plan, target: &Target) -> Self {
        let job = &sink_task.spec().job;
        Self {
            table: target.positions.clone(),
            sink: plan.id.clone(),
            name: job.name.clone(),
            inherits: plan.inherits.clone(),
            starts: job.inputs.iter().flat_map(|input| input.start.clone()).collect(),
            shard: sink_task.shard().0,
            epoch: sink_task.epoch() as i64,
        }
    }

    /// The connection's `application_name`. The names of one task sort by epoch.
    pub fn application_name(&self) -> String {
        format!("logmill {} {} {:020}", self.sink, self.shard, self.epoch)
    }

    /// Takes over the partitions for this epoch. `logged` has their positions according to Logmill's log.
    pub async fn take(
        &self,
        client: &Client,
        logged: &BTreeMap<u32, Offset>,
    ) -> Result<BTreeMap<u32, PartitionPosition>, Fault> {
        // End the sessions of earlier epochs. A leader that was paused in mid-transaction would keep its locks.
        let earlier = r#"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()
            AND usename = session_user AND application_name LIKE $1 AND application_name COLLATE "C" <= $2"#;
        client
            .execute(earlier, &[&format!("logmill {} {} %", self.sink, self.shard), &self.application_name()])
            .await?;
        let mut positions = BTreeMap::new();
        for (&partition, &logged) in logged {
            let (table, index) = (&self.table, partition as i32);
            if self.read(client, &self.sink, partition).await?.is_none() {
                let PartitionPosition { next, refused } = self.first_position(client, partition, logged).await?;
                let insert = format!("INSERT INTO {table} VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING");
                client
                    .execute(&insert, &[&self.sink, &index, &self.name, &self.epoch, &(next as i64), &encode(&refused)])
                    .await?;
            }
            let update = format!("UPDATE {table} SET epoch = $3 WHERE sink = $1 AND partition = $2 AND epoch <= $3");
            let is_own = client.execute(&update, &[&self.sink, &index, &self.epoch]).await? == 1;
            let position = self.read(client, &self.sink, partition).await?.filter(|_| is_own);
            positions
                .insert(partition, position.ok_or_else(|| Fault::Trouble("a later leader has the sink".to_owned()))?);
        }
        Ok(positions)
    }

    async fn read(&self, client: &Client, sink: &str, partition: u32) -> Result<Option<PartitionPosition>, Fault> {
        let select = format!("SELECT next_offset, refused FROM {} WHERE sink = $1 AND partition = $2", self.table);
        let Some(row) = client.query_opt(&select, &[&sink, &(partition as i32)]).await? else { return Ok(None) };
        let refused = serde_json::from_str(row.try_get(1)?).unwrap_or_default();
        Ok(Some(PartitionPosition { next: row.try_get::<_, i64>(0)? as Offset, refused }))
    }

    async fn first_position(
        &self,
        client: &Client,
        partition: u32,
        logged: Offset,
    ) -> Result<PartitionPosition, Fault> {
        let fresh = PartitionPosition { next: logged, refused: BTreeMap::new() };
        let Some((exported, ends)) = &self.inherits else {
            if self.starts.get(partition as usize).is_some_and(|start| logged > *start) {
                return Err(mismatch(format!("{} has lost the position of partition {partition}", self.table)).into());
            }
            return Ok(fresh);
        };
        let (inherited, end) =
            (self.read(client, exported, partition).await?, ends.get(partition as usize).copied().unwrap_or(0));
        Ok(inherited.map_or(fresh, |PartitionPosition { next, refused }| PartitionPosition {
            next: next.min(end),
            refused: refused.into_iter().filter(|(offset, _)| *offset < end).collect(),
        }))
    }

    pub async fn prepare_move(&self, client: &Client) -> Result<Statement, Fault> {
        let condition = "sink = $1 AND partition = $2 AND epoch = $3 AND next_offset = $4";
        Ok(client
            .prepare(&format!("UPDATE {} SET next_offset = $5, refused = $6 WHERE {condition}", self.table))
            .await?)
    }

    /// Moves the partition's position. Fails unless this epoch still owns the partition and the position is `from`.
    pub async fn move_to(
        &self,
        client: &Client,
        moving: &Statement,
        partition: u32,
        from: Offset,
        to: &PartitionPosition,
    ) -> Result<(), Fault> {
        let (partition, from, next, refused) = (partition as i32, from as i64, to.next as i64, encode(&to.refused));
        match client.execute(moving, &[&self.sink, &partition, &self.epoch, &from, &next, &refused]).await? {
            1 => Ok(()),
            _ => Err(Fault::Trouble("its position in the database has moved".to_owned())),
        }
    }
}

fn encode(refused: &BTreeMap<Offset, String>) -> String {
    serde_json::to_string(refused).expect("numbers can be keys")
}

//! Runs the real SQL engine and a file sink through the faults, with a rescale, a rebuild or a swap among them.

mod expected;
mod results;
mod schema;

use std::cell::Cell;
use std::time::Duration;

use chrono::DateTime;
use futures::TryStreamExt;
use logmill_engine::{Broker, Caller};
use logmill_service::RequestContext;
use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::{RequestId, Result};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::schema::{EVENTS, PARTITIONS, Query, STOCK, Schema, VIEW};
use crate::clients::KEYS;
use crate::history::{Fate, Logs, Verdict, Write, compare};
use crate::machine::START;
use crate::world::World;

/// Timers and idle partitions have this long to take effect, once the cluster has settled.
const CATCH_UP_TIME: Duration = Duration::from_secs(20);

impl World {
    pub async fn run_sql(&self) -> Verdict<Logs> {
        let (schema, is_defined) = (Schema::new(&self.random), Cell::new(false));
        tracing::info!("{schema:?}");
        let length = self.random.millis(3000..9000);
        let faults = async { self.run_faults(length).await.map(|()| self.is_ending.set(true)) };
        let operator = async {
            for statement in schema.statements() {
                while !self.run_statement(&statement).await? {}
                is_defined.set(true);
            }
            sleep(self.random.millis(0..length.as_millis() as u64 * 2 / 3)).await;
            self.change_view(schema).await
        };
        let (_, schema) = tokio::try_join!(biased; self.write_input(schema, &is_defined), self.amid(faults, operator))?;
        let mut deadline = None;
        loop {
            let logs = compare(&self.settle().await?)?;
            match results::check(&*self.catalog()?, &logs, &self.storage, schema) {
                Ok(()) => return Ok(logs),
                Err(why) if *deadline.get_or_insert(Instant::now() + CATCH_UP_TIME) < Instant::now() => {
                    return Err(format!("{schema:?}: {why}"));
                }
                Err(why) => tracing::debug!("not right yet: {why}"),
            }
        }
    }

    /// Runs a statement, waits for any operation that it begins, and returns whether it completed.
    async fn run_statement(&self, statement: &str) -> Verdict<bool> {
        tracing::info!("{statement}");
        let caller = Caller { request: RequestId(self.random.any()), ..Caller::default() };
        let run = async |context: &RequestContext| -> Result<()> {
            let has_operation =
                async || context.cluster().fresh_catalog().await.map(|it| it.operations.contains_key(&caller.request));
            if !has_operation().await? {
                context.sql(statement, caller.clone()).await?.try_collect::<Vec<_>>().await?;
            }
            if has_operation().await? {
                context.outcome(caller.request).await?;
            }
            Ok(())
        };
        self.until_answered(run, |_| None).await
    }

    /// Rescales, rebuilds or swaps the view, and returns its resulting schema.
    async fn change_view(&self, schema: Schema) -> Verdict<Schema> {
        // A view that writes each row once must not change its rows while it has a sink.
        let next = Schema { weight: if schema.has_changing_rows() { 2 } else { 1 }, ..schema };
        // A rebuilt version sees no idle partitions, so it would treat different records as late.
        let is_done = match self.random.within(0..if schema.has_idle_timeout { 1 } else { 3 }) {
            0 => {
                let caller = Caller { request: RequestId(self.random.any()), ..Caller::default() };
                let parallelism = self.random.pick([1, 2, 4, 7]).unwrap_or(1);
                let rescale = async |context: &RequestContext| {
                    let id = context.begin_rescale(&caller, VIEW, parallelism).await?;
                    context.outcome(id).await.map(drop)
                };
                return self.until_answered(rescale, |_| None).await.map(|_| schema);
            }
            1 => self.run_statement(&format!("CREATE OR REPLACE {}", next.view(VIEW, Some("rebuild = true")))).await?,
            _ => {
                while !self.run_statement(&format!("CREATE {}", next.view("other", None))).await? {}
                self.run_statement(&format!("ALTER MATERIALIZED VIEW {VIEW} SWAP WITH other")).await?
            }
        };
        Ok(if is_done { next } else { schema })
    }

    /// Writes the input. Each partition has idle periods, and a key's changes may go to any partition.
    async fn write_input(&self, schema: Schema, is_defined: &Cell<bool>) -> Verdict {
        let mut silent = PARTITIONS;
        while !self.is_ending.get() {
            if !is_defined.get() {
                sleep(self.random.millis(1..100)).await;
                continue;
            } else if self.random.one_in(15) {
                silent = self.random.within(0..u64::from(PARTITIONS) + 1) as u32;
            }
            let index = self.random.pick((0..PARTITIONS).filter(|index| *index != silent)).unwrap_or(0);
            let records: Vec<_> = (0..self.random.within(1..5)).map(|_| self.new_record(schema.query)).collect();
            let mut builder = BatchBuilder::default();
            for (key, value) in &records {
                let (key, value) = (Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
                builder.push(&NewRecord { key, value, ..NewRecord::default() });
            }
            let append = async |context: &RequestContext| {
                let topic = if schema.query == Query::Stock { STOCK } else { EVENTS };
                let partition = context.cluster().fresh_catalog().await?.topic(topic)?.partition(index);
                Ok((partition, context.append(partition, builder.finish(None)).await?))
            };
            let Some((partition, first)) = self.at_any_node(300, append).await? else { continue };
            let write = |offset, value| Write { producer: 0, partition, value, fate: Fate::Stored(offset) };
            let writes = (first..).zip(records).map(|(offset, (_, value))| write(offset, value.unwrap_or_default()));
            self.history.borrow_mut().writes.extend(writes);
        }
        Ok(())
    }

    fn new_record(&self, query: Query) -> (String, Option<String>) {
        let random = &self.random;
        let (item, key) = (format!("item-{}", random.within(0..12)), format!("key-{}", random.within(0..KEYS)));
        let behind = match random.within(0..20) {
            0 => -5000,
            1..5 => random.within(0..4000) as i64,
            _ => random.within(0..1000) as i64,
        };
        // Rounding makes some times land exactly on window bounds and watermarks.
        let at = (START + self.began.elapsed().as_millis() as i64 - behind) / 250 * 250;
        let at = DateTime::from_timestamp_millis(at).unwrap_or_default().to_rfc3339();
        let row = json!({ "item": item, "key": key, "amount": random.within(1..1_000_000), "at": at });
        let value = match query {
            Query::Stock if random.one_in(4) => None,
            _ if random.one_in(30) => Some(format!("not JSON {}", random.any())),
            _ => Some(row.to_string()),
        };
        (item, value)
    }
}

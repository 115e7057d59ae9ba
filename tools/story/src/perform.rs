//! Runs each kind of story command.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use logmill_catalog::{Change, JobState};
use logmill_engine::Broker;
use logmill_types::time::Millis;
use logmill_types::{Offset, Result, statements};

use crate::command::{Command, Records};
use crate::{Simulated, framing, printing};

/// For each topic, the partitions and offsets that have been printed.
pub(crate) type Seen = BTreeMap<String, BTreeSet<(u32, Offset)>>;

/// Runs a command, and returns the lines that it prints.
pub(crate) async fn perform(node: &Simulated, command: &Command, seen: &mut Seen) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    match command {
        Command::Sql { script, shows_notices } => {
            for statement in statements::split(script) {
                for reply in node.replies(statement.text).await? {
                    lines.extend(reply.rows);
                    lines.extend(
                        reply.notices.into_iter().filter(|notice| *shows_notices || notice.starts_with("warning")),
                    );
                }
            }
        }
        Command::Rows { view, creation } => {
            if let Some(creation) = creation {
                node.sql(creation).await?;
            }
            node.wait(view).await?;
            lines = node.sql(&format!("SELECT * FROM {view}")).await?.iter().map(|row| printing::values(row)).collect();
            lines.sort();
        }
        Command::Records(topic) => {
            let (mut records, seen) = (node.consume(topic).await?, seen.entry(topic.clone()).or_default());
            records.retain(|record| seen.insert((record.partition, record.offset)));
            records.sort_by(|a, b| a.key.cmp(&b.key));
            lines.extend(records.iter().map(printing::record));
        }
        Command::Produce(Records { topic, partition, batch }) => {
            _ = node.append(topic, *partition, batch.clone()).await?
        }
        Command::Encode(Records { topic, partition, batch }) => {
            node.append(topic, *partition, framing::encode(&node.context().cluster().registry(), topic, batch)?)
                .await?;
        }
        Command::Transact(id, Records { topic, partition, batch }) => {
            _ = node.transact(id, topic, *partition, batch.clone()).await?
        }
        Command::EndTxn { id, commit } => node.end_transaction(id, *commit).await?,
        Command::Schema { subject, kind, text } => {
            lines.push(node.context().register_schema(subject, *kind, text.clone()).await?.to_string());
        }
        Command::Decode(topic) => lines = framing::decode(node.context(), topic).await?,
        Command::Counts(job) => lines.push(printing::counts(&node.job(job).await?)),
        Command::Status(job) => lines.push(printing::status(node.job(job).await?)),
        Command::History(job) => {
            lines.extend(node.context().job_history(job).await?.events.into_iter().map(printing::event))
        }
        Command::Change(change) => node.change(change.clone()).await?,
        Command::Trim(topic, offset) => node.context().trim(vec![(node.partition(topic, 0)?, *offset)]).await?,
        Command::Wait(job) => node.wait(job).await?,
        Command::Finish(job, upstream) => node.settle(job, Some(*upstream)).await?,
        Command::Until { job, text } => node.request(until(node, job, text)).await?,
        Command::Advance(by) => advance(node, *by).await?,
        Command::Rescale(job, parallelism) => _ = node.rescale(job, *parallelism).await?,
        Command::Savepoint { job, name } => _ = node.save(job, name).await?,
        Command::Restore { job, name, parallelism } => _ = node.restore(job, name, *parallelism).await?,
        Command::Verify(job, period) => lines = printing::verification(node.verify(job, *period).await?),
    }
    Ok(lines)
}

/// Advances the clock. A task sleeps in real time until its next timer, so each running job is restarted.
async fn advance(node: &Simulated, by: Millis) -> Result<()> {
    node.setup.clock.advance(by);
    for job in node.context().cluster().catalog().jobs.values().filter(|job| job.state == JobState::Running) {
        node.change(Change::PauseJob { name: job.name.clone() }).await?;
        node.change(Change::ResumeJob { name: job.name.clone(), skip: false }).await?;
    }
    Ok(())
}

async fn until(node: &Simulated, job: &str, text: &str) -> Result<()> {
    while let job = node.job(job).await?
        && !(printing::counts(&job) + " " + &printing::status(job)).contains(text)
    {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

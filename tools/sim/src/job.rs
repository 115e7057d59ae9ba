//! The simulation's topics, and its jobs. A job sends each record to its key's owner, which numbers it and writes it
//! to another topic. So it has state, edges and an outbox, and its output shows any record that is lost or repeated.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use logmill_proto::catalog::{Change, JobInput, JobOutput, NewJob, Program};
use logmill_proto::engine::{Broker, QueryEngine, SqlReplies};
use logmill_proto::partitioner::partition_for;
use logmill_proto::time::Millis;
use logmill_proto::{Error, RequestId, Result, codec};
use logmill_runtime::{Effects, Gate, InputRecord, JobEngine, Pipeline, Rules, Stop, Timers, Timing};
use logmill_server::Engines;

use crate::history::{Record, Verdict, check_output, text};

pub(crate) const NAME: &str = "numbering";
pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";
/// What a consumer group makes of the input.
pub(crate) const COPY: &str = "copy";
/// It is compacted, and the job of the next name copies it to the topic of that name.
pub(crate) const TABLE: &str = "table";
pub(crate) const JOURNAL: &str = "journal";
/// It has a short retention.
pub(crate) const RECENT: &str = "recent";
pub(crate) const INPUT_PARTITIONS: u32 = 3;

pub(crate) struct Numbering;

pub(crate) fn engines() -> Engines {
    Engines { queries: Arc::new(Numbering), jobs: vec![Arc::new(Numbering)] }
}

/// With small segments, so that a snapshot has many files.
pub(crate) fn create_topic(name: &str, partitions: u32, settings: &[(&str, &str)]) -> Change {
    let settings = [("segment.bytes", "2048")].iter().chain(settings);
    let config = settings.map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Change::CreateTopic { name: name.to_owned(), partitions, config }
}

fn create_job(name: &str, input: &str, output: &str) -> Change {
    let (plan, source, settings) = Default::default();
    Change::CreateJob(Box::new(NewJob {
        name: name.to_owned(),
        program: Program { engine: NAME.to_owned(), plan, source, settings, follows_watermark: false },
        input: JobInput { topic: input.to_owned(), start: Vec::new(), stop: None },
        tables: Vec::new(),
        topics: Vec::new(),
        output: JobOutput::Topic(output.to_owned()),
    }))
}

pub(crate) fn definitions() -> [Change; 8] {
    let compacted = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "700"), ("delete.retention.ms", "1000")];
    [
        create_topic(INPUT, INPUT_PARTITIONS, &[]),
        create_topic(OUTPUT, 2, &[]),
        create_topic(COPY, 1, &[]),
        create_topic(TABLE, 1, &compacted),
        create_topic(JOURNAL, 1, &[]),
        create_topic(RECENT, 1, &[("retention.ms", "2000")]),
        create_job(NAME, INPUT, OUTPUT),
        create_job(JOURNAL, TABLE, JOURNAL),
    ]
}

/// Each input record must come out once, and each key's numbers must count up from 1.
pub(crate) fn check<'a>(input: impl Iterator<Item = &'a Record>, output: impl Iterator<Item = &'a Record>) -> Verdict {
    let (mut counts, mut found) = (BTreeMap::<_, u64>::new(), Vec::new());
    for Record { key, value } in output {
        let count = counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
        let original = value.strip_suffix(&format!(" #{count}"));
        found.push((
            key,
            original.ok_or_else(|| format!("the job's output has `{value}` as number {count} of `{key}`"))?,
        ));
    }
    check_output(found.into_iter(), input.map(|record| (&record.key, record.value.as_str())))
}

fn number(key: &str, value: &str, effects: &mut Effects) -> Result<(), Stop> {
    let before = effects.state.get(key.as_bytes())?;
    let count = before.as_ref().map_or(0, |count| codec::decode::<u64>(count).expect("the job wrote it")) + 1;
    effects.state.put(
        Bytes::copy_from_slice(key.as_bytes()),
        codec::encode(&count).into(),
        before.map(|before| before.len()),
    );
    effects.write(0, Some(key.as_bytes()), Some(format!("{value} #{count}").as_bytes()))
}

impl Pipeline for Numbering {
    fn rules(&self) -> Rules {
        Rules { watermark: None, shuffle: Some(0), fail_on_error: true, records_per_call: 100 }
    }

    fn open(&mut self, _: &mut Effects) -> Result<(), Stop> {
        Ok(())
    }

    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        for input in records {
            let (key, value) = (text(input.record.key), text(input.record.value));
            if gate.admit(input, Ok(Timing::default()), effects) {
                match effects.remote_owner(partition_for(key.as_bytes(), INPUT_PARTITIONS)) {
                    Some(owner) => effects.send(owner, codec::encode(&(key, value)).into()),
                    None => number(&key, &value, effects)?,
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        let (key, value): (String, String) = codec::decode(message).expect("another task wrote it");
        number(&key, &value, effects)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn close_step(&mut self, _: Millis, _: &mut Effects) -> Result<Timers, Stop> {
        Ok(Timers::default())
    }
}

impl JobEngine for Numbering {
    fn name(&self) -> &'static str {
        NAME
    }

    fn pipeline(&self, _: &Program) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Numbering))
    }
}

#[async_trait]
impl QueryEngine for Numbering {
    async fn execute(&self, _: Arc<dyn Broker>, _: &str, _: RequestId) -> Result<SqlReplies> {
        Err(Error::invalid("the simulation has no SQL"))
    }
}

//! The simulation's topics, and its jobs. A job sends each record to its key's owner, which numbers it and writes it
//! to another topic. So it has state, edges and an outbox, and its output shows any record that is lost or repeated.

use std::collections::BTreeMap;

use logmill_catalog::history::Signature;
use logmill_catalog::{Change, JobInput, JobOutput, NewJob};

use crate::engine::program;
use crate::history::{Record, Verdict, check_output};

pub(crate) const NAME: &str = "numbering";
pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";
/// The topic that the consumer group copies the input to.
pub(crate) const COPY: &str = "copy";
/// A compacted topic. The job `JOURNAL` copies it to the topic of the same name.
pub(crate) const TABLE: &str = "table";
pub(crate) const JOURNAL: &str = "journal";
/// A topic with a short retention.
pub(crate) const RECENT: &str = "recent";
pub(crate) const INPUT_PARTITIONS: u32 = 3;

/// Defines a topic with small segments, so that a snapshot has many files.
pub(crate) fn create_topic(name: &str, partitions: u32, settings: &[(&str, &str)]) -> Change {
    let settings = [("segment.bytes", "2048")].iter().chain(settings);
    let config = settings.map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Change::CreateTopic { name: name.to_owned(), partitions, config }
}

/// Defines a job, which is a view if it has a `weight`.
pub(crate) fn create_job(name: &str, input: &str, output: &str, weight: Option<u64>) -> Change {
    let view = JobOutput::View { definition: String::new(), keyed: true };
    let inputs = vec![JobInput { topic: input.to_owned(), start: Vec::new(), stop: None }];
    let output = if weight.is_some() { view } else { JobOutput::Topic(output.to_owned()) };
    let (name, program) = (name.to_owned(), program(weight));
    let job = NewJob { name, program, inputs, tables: Vec::new(), topics: Vec::new(), output };
    Change::CreateJob(Box::new(job), Signature::new("", 0))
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
        create_job(NAME, INPUT, OUTPUT, None),
        create_job(JOURNAL, TABLE, JOURNAL, None),
    ]
}

/// Each input record must come out once, and each key's numbers must count up from 1.
pub(crate) fn check<'a>(input: impl Iterator<Item = &'a Record>, output: impl Iterator<Item = &'a Record>) -> Verdict {
    let (mut counts, mut found) = (BTreeMap::<_, u64>::new(), Vec::new());
    for Record { key, value } in output {
        let count = counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
        let original = value.strip_suffix(&format!(" #{count}"));
        let misnumbered = || format!("the job's output has `{value}` as number {count} of `{key}`");
        found.push((key, original.ok_or_else(misnumbered)?));
    }
    check_output(found.into_iter(), input.map(|record| (&record.key, record.value.as_str())))
}

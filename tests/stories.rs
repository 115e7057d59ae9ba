//! Runs each file in `stories/` twice: straight through, and with a power cut after every command.
//! `LOGMILL_STORY=joins` runs only the files that have that in their name.
//!
//! A command's lines of output follow it, each after `> `, where `…` stands for any text. An error is output too.
//! An indented line goes on from the line before. The clock stands at 2025-01-01T00:00:00Z.
//!
//! | command | what it does, and prints |
//! | --- | --- |
//! | `sql STATEMENT` | its rows, and its warnings |
//! | `view NAME [WITH (…)] AS QUERY` | creates the view, waits for it, and prints as `rows` does |
//! | `rows VIEW` | waits for it, and prints its rows' values, sorted |
//! | `produce TOPIC[/PARTITION] RECORD [;; RECORD]…` | one batch. A record is `[KEY => ]VALUE`, and `null` is a tombstone |
//! | `schema SUBJECT TYPE TEXT` | registers it, and prints its id |
//! | `encode TOPIC RECORD [;; RECORD]…` | as `produce`, with the latest schemas of `TOPIC-value` and any of `TOPIC-key` |
//! | `decode TOPIC` | the records of partition 0 in order, as JSON after the id of their schema |
//! | `transact ID TOPIC[/PARTITION] RECORD…`, `commit ID`, `abort ID` | likewise, in the transaction of that id |
//! | `partitions TOPIC N`, `trim TOPIC OFFSET` | as `logmill topic alter` and `trim` do, the latter in partition 0 |
//! | `wait JOB`, `finish JOB`, `pause JOB`, `resume JOB`, `skip JOB` | as `logmill job` does |
//! | `records TOPIC` | the records since the last such command, sorted by key, with their headers |
//! | `counts JOB`, `status JOB` | parts of `logmill job show` |
//! | `advance DURATION` | moves the clock |
//! | `until JOB TEXT` | waits until the job's counts or status contain the text |

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use logmill_proto::Result;
use logmill_proto::batch::Batch;
use logmill_proto::catalog::Change;
use logmill_proto::engine::Broker;
use logmill_proto::time::format_time;
use logmill_proto::units::parse_duration;

use crate::support::{Setup, Simulated, batch, eventually, framing, json, sorted};

struct Command {
    line: usize,
    text: String,
    expected: Vec<String>,
}

fn parse(story: &str) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    for (line, text) in (1..).zip(story.lines()).filter(|(_, text)| !text.is_empty() && !text.starts_with('#')) {
        match (text.strip_prefix("> "), commands.last_mut()) {
            (Some(output), Some(last)) => last.expected.push(output.to_owned()),
            (None, Some(last)) if text.starts_with(' ') => last.text += text,
            _ => commands.push(Command { line, text: text.to_owned(), expected: Vec::new() }),
        }
    }
    commands
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    text.char_indices().map(|(at, _)| at).chain([text.len()]).any(|at| matches(rest, &text[at..]))
}

async fn counts(node: &Simulated, job: &str) -> Result<String> {
    let n = node.job(job).await?.records.unwrap_or_default();
    let all = [
        ("read", n.read),
        ("processed", n.processed),
        ("late", n.late),
        ("rejected", n.rejected),
        ("written", n.written),
        ("errors", n.errors),
    ];
    Ok(all
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!("{name}={count}"))
        .collect::<Vec<_>>()
        .join(" "))
}

async fn status(node: &Simulated, job: &str) -> Result<String> {
    let job = node.job(job).await?;
    let state = if job.state_bytes == 0 { "no state" } else { "has state" };
    let parts = [
        Some(job.status),
        job.waiting_on,
        job.held_back_by,
        job.watermark.map(format_time),
        Some(state.to_owned()),
        job.error,
    ];
    Ok(format!("{}. {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "), job.explanation))
}

fn parse_batch(text: &str) -> (&str, u32, Batch) {
    let (target, records) = text.split_once(' ').expect("there is a record");
    let (topic, partition) = target.split_once('/').unwrap_or((target, "0"));
    let records = records.split(";;").map(str::trim).map(|record| {
        let (key, value) = record.split_once(" => ").map_or((None, record), |(key, value)| (Some(key), value));
        (key, Some(value).filter(|value| *value != "null"))
    });
    (topic, partition.parse().unwrap(), batch(records, None))
}

/// A row without its names and quotes. Times of 1 January 2024 are shortened to the time of day.
fn values(row: &str) -> String {
    let row = json(row);
    let values =
        row.as_object().unwrap().values().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let short = |value: String| value.strip_prefix("2024-01-01T").map_or(value.clone(), |time| time.replace('Z', ""));
    values.map(short).collect::<Vec<_>>().join(" ")
}

type Seen = BTreeMap<String, BTreeSet<(u32, u64)>>;

async fn perform(node: &Simulated, command: &str, seen: &mut Seen) -> Result<Vec<String>> {
    let (verb, rest) = command.split_once(' ').expect("a command has an argument");
    let name = rest.to_owned();
    match verb {
        "sql" => {
            let lines = node.replies(rest).await?.into_iter().flat_map(|reply| {
                reply.rows.into_iter().chain(reply.notices.into_iter().filter(|notice| notice.starts_with("warning")))
            });
            return Ok(lines.collect());
        }
        "view" | "rows" => {
            if verb == "view" {
                node.sql(&format!("CREATE MATERIALIZED VIEW {rest}")).await?;
            }
            let view = rest.split(' ').next().expect("there is a name");
            node.wait(view).await?;
            return Ok(sorted(node.sql(&format!("SELECT * FROM {view}")).await?.iter().map(|row| values(row))));
        }
        "records" => {
            let (mut records, seen) = (node.consume(rest).await?, seen.entry(name).or_default());
            records.retain(|record| seen.insert((record.partition, record.offset)));
            records.sort_by_key(|record| record.key.clone());
            let lines = records.into_iter().map(|record| {
                let key = record.key.map(|key| format!("{key} => ")).unwrap_or_default();
                let headers: String = record.headers.iter().map(|header| format!(" [{header}]")).collect();
                format!("{key}{}{headers}", record.value.as_deref().unwrap_or("null"))
            });
            return Ok(lines.collect());
        }
        "counts" => return Ok(vec![counts(node, rest).await?]),
        "status" => return Ok(vec![status(node, rest).await?]),
        "produce" => {
            let (topic, partition, batch) = parse_batch(rest);
            node.append(topic, partition, batch).await?;
        }
        "schema" => {
            let [subject, kind, text] = rest.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("there is a text") };
            return Ok(vec![
                node.service().register_schema(subject, kind.parse()?, text.to_owned()).await?.to_string(),
            ]);
        }
        "encode" => {
            let (topic, partition, batch) = parse_batch(rest);
            node.append(topic, partition, framing::encode(&node.service().registry(), topic, &batch)).await?;
        }
        "decode" => return framing::decode(node.service(), rest).await,
        "transact" => {
            let (id, rest) = rest.split_once(' ').expect("there is a topic");
            let (topic, partition, batch) = parse_batch(rest);
            node.transact(id, topic, partition, batch).await?;
        }
        "commit" | "abort" => node.decide(rest, verb == "commit").await?,
        "partitions" | "trim" => {
            let (topic, number) = rest
                .split_once(' ')
                .map(|(topic, number)| (topic, number.parse().unwrap()))
                .expect("there is a number");
            match verb {
                "trim" => {
                    node.service()
                        .trim(vec![(node.service().catalog().topic(topic)?.partition(0), u64::from(number))])
                        .await?
                }
                _ => {
                    node.change(Change::AlterTopic {
                        name: topic.to_owned(),
                        partitions: Some(number),
                        config: BTreeMap::new(),
                    })
                    .await?
                }
            }
        }
        "until" => {
            let (job, text) = rest.split_once(' ').expect("there is a text");
            let shown = async || counts(node, job).await.unwrap() + " " + &status(node, job).await.unwrap();
            eventually(command, async || shown().await.contains(text).then_some(())).await;
        }
        "advance" => node.setup.clock.advance(parse_duration(rest)?),
        "wait" => node.wait(rest).await?,
        "finish" => node.finish(rest).await?,
        "pause" => node.change(Change::PauseJob { name }).await?,
        "resume" | "skip" => node.change(Change::ResumeJob { name, skip: verb == "skip" }).await?,
        other => panic!("`{other}` is not a command"),
    }
    Ok(Vec::new())
}

/// Returns what differed.
async fn tell(path: &Path, cuts_power: bool) -> Vec<String> {
    let (mut node, mut seen, mut differences) = (Simulated::start(Setup::default()).await, Seen::new(), Vec::new());
    for Command { line, text, expected } in parse(&std::fs::read_to_string(path).unwrap()) {
        let printed = perform(&node, &text, &mut seen).await;
        let printed = printed.unwrap_or_else(|error| vec![format!("error: {error}").replace('\n', " ")]);
        if printed.len() != expected.len() || !expected.iter().zip(&printed).all(|(wanted, got)| matches(wanted, got)) {
            let (name, printed) = (path.file_name().unwrap().display(), printed.join("\n> "));
            differences.push(format!("{name}:{line}: {text}\n> {printed}\nexpected:\n> {}\n", expected.join("\n> ")));
        }
        if cuts_power {
            node = node.restart_after_power_cut(line as u64).await;
        }
    }
    node.close().await.unwrap();
    differences
}

async fn tell_all(cuts_power: bool) {
    let stories = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stories")).unwrap();
    let (paths, mut differences) = (stories.map(|entry| entry.unwrap().path()).collect::<Vec<_>>(), Vec::new());
    assert!(!paths.is_empty());
    let chosen = std::env::var("LOGMILL_STORY").unwrap_or_default();
    for path in paths.into_iter().filter(|path| path.to_string_lossy().contains(&chosen)) {
        differences.extend(tell(&path, cuts_power).await);
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

#[tokio::test]
async fn every_story_holds() {
    tell_all(false).await;
}

#[tokio::test]
async fn every_story_holds_through_power_cuts() {
    tell_all(true).await;
}

//! The `logmill produce` command.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use logmill_client::{Client, Error, ErrorKind, NewRecord, NewTopic, Producer, Result};
use logmill_schemas::Writer;
use logmill_sql::PrimaryKeys;
use logmill_text::json::Token;
use logmill_types::partitioner::partition_for;
use logmill_types::units::{counted, excerpt};

use crate::failure::Outcome;
use crate::input::{self, Format, Source, Values, at_line};
use crate::meta::MetaRecord;
use crate::object::{self, Object};
use crate::output::{Output, Progress, note};
use crate::schemas::FetchedSchemas;

const UNFIT_HELP: &str = "--schema takes the latest version, and a Protobuf file's first message unless --message names \
    another. To read values by a table's options, produce them to another topic without it, and INSERT them from there";

/// The most values whose primary keys are extracted in one call.
const VALUES_AT_ONCE: usize = 256;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Created, with one partition, if it is missing
    topic: String,

    /// May be gzipped. Without it, or with `-`, stdin is read
    file: Option<PathBuf>,

    /// Take each record's key from this field. The key chooses the partition [default: the primary key of the topic's table]
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,

    /// Give the records no key, even if the topic's table has a primary key
    #[arg(long, conflicts_with_all = ["key", "meta"])]
    no_key: bool,
    /// Write to this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,

    #[command(flatten)]
    input: input::Options,

    /// Encode each record with this subject's latest schema [default: TOPIC-value]
    #[arg(long, value_name = "SUBJECT", require_equals = true, conflicts_with = "meta")]
    schema: Option<Option<String>>,

    /// The Protobuf message to encode, if it is not the schema's first
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,

    /// Read whole records, as `consume --meta` prints them
    #[arg(long, conflicts_with = "key")]
    meta: bool,
}

/// How values become records.
struct Loading {
    input: input::Options,
    writer: Option<Writer>,
    key: Option<String>,
    /// The primary key reader of the topic's table, and the topic's partition count.
    primary_keys: Option<(PrimaryKeys, u32)>,
    partition: Option<u32>,
    meta: bool,
    /// Whether the topic was created for this load, and so lacks the partitions that the records came from.
    is_new_topic: bool,
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let Args { topic, file, key, no_key, partition, input, schema, message, meta } = args;
    let file = file.filter(|path| path.as_os_str() != "-");
    let (input, source) = (input.for_file(file.as_deref()), input::source(file.as_deref())?);
    let writer = match schema.map(|subject| subject.unwrap_or_else(|| format!("{topic}-value"))) {
        Some(subject) => Some(FetchedSchemas::new(client).writer(&subject, message.as_deref()).await?),
        None => None,
    };
    let (producer, is_new_topic) = open_producer(client, &topic).await?;
    if file.is_none() && io::stdin().is_terminal() {
        note("type records, and end with Ctrl-D");
    }
    let is_told = key.is_some() || no_key || meta || is_new_topic;
    let primary_keys = if is_told { None } else { primary_keys(client, &topic, writer.is_some()).await? };
    let loading = Loading { input, writer, key, primary_keys, partition, meta, is_new_topic };
    let stored = load(producer, &topic, source, loading, file.is_some() || !io::stdin().is_terminal()).await?;
    output.result(&serde_json::json!({ "topic": topic, "records": stored }), || {
        note(format_args!("stored {} in `{topic}`", counted(stored, "record")));
        Ok(())
    })
}

pub async fn load_json(client: &Client, topic: &str, key: &str, source: Source) -> Result<u64> {
    let (input, key) = (input::Options::of(Format::Json), Some(key.to_owned()));
    let loading =
        Loading { input, writer: None, key, primary_keys: None, partition: None, meta: false, is_new_topic: false };
    load(client.producer(topic).await?, topic, source, loading, true).await
}

/// Returns the key reader of the topic's first table with a primary key. `are_json` is as for `PrimaryKeys::of`.
async fn primary_keys(client: &Client, topic: &str, are_json: bool) -> Result<Option<(PrimaryKeys, u32)>> {
    for definition in client.table_definitions(topic).await? {
        let keys = PrimaryKeys::of(&definition, are_json).map_err(|error| error.with_help("add --key or --no-key"))?;
        if let Some(keys) = keys {
            return Ok(Some((keys, client.topic(topic).await?.partitions.len() as u32)));
        }
    }
    Ok(None)
}

async fn open_producer(client: &Client, topic: &str) -> Result<(Producer, bool)> {
    match client.producer(topic).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return Ok((found?, false)),
    }
    match client.create_topic(NewTopic::new(topic)).await {
        Ok(()) => note(format_args!("created topic `{topic}`, with 1 partition")),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok((client.producer(topic).await?, false)),
        Err(error) => return Err(error),
    }
    Ok((client.producer(topic).await?, true))
}

/// Produces all of the source's values, and returns how many records were stored.
async fn load(producer: Producer, topic: &str, source: Source, loading: Loading, shows_progress: bool) -> Result<u64> {
    let (producer, runtime) = (Arc::new(producer), tokio::runtime::Handle::current());
    let sending = producer.clone();
    // Read on another thread, because a failure must be reported even while a read blocks on a quiet pipe.
    let reading = tokio::task::spawn_blocking(move || runtime.block_on(loading.send_all(source, &sending)));
    let watching = async {
        let (mut progress, started, mut shown) = (Progress::start(), Instant::now(), 0);
        while producer.flush().await.is_ok() {
            let stored = producer.acknowledged();
            if shows_progress && std::mem::replace(&mut shown, stored) != stored {
                let rate = stored as f64 / started.elapsed().as_secs_f64();
                progress.show(|| format!("stored {} so far, {rate:.0} a second", counted(stored, "record")));
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    };
    let read = tokio::select! {
        read = reading => read.unwrap_or_else(|cause| Err(Error::internal(cause.to_string()))),
        () = watching => Ok(()),
    };
    let (flushed, stored) = (producer.flush().await, producer.acknowledged());
    let Err(error) = flushed.and(read) else { return Ok(stored) };
    let count =
        format!("{} {} stored in `{topic}`", counted(stored, "record"), if stored == 1 { "was" } else { "were" });
    let certainty = if error.is_retriable() { ", and later ones may have been" } else { "" };
    let explained = Error::new(error.kind(), format!("{}. {count}{certainty}", error.message()));
    Err(error.help().into_iter().fold(explained, Error::with_help))
}

/// Reads on a separate thread, so that the values that have arrived can be taken as a batch.
fn read_ahead(mut values: Box<dyn Values>) -> Receiver<Result<(Vec<u8>, u64)>> {
    let (sender, receiver) = sync_channel(VALUES_AT_ONCE);
    std::thread::spawn(move || {
        while let Some(next) = values.next().transpose() {
            let has_failed = next.is_err();
            if sender.send(next.map(|(value, line)| (value.to_vec(), line))).is_err() || has_failed {
                break;
            }
        }
    });
    receiver
}

impl Loading {
    async fn send_all(mut self, source: Source, producer: &Producer) -> Result<()> {
        let (mut values, mut encoded) = (input::open(source, self.input)?, Vec::new());
        let Some((mut keys, partitions)) = self.primary_keys.take() else {
            while let Some(value) = values.next()? {
                self.send(producer, value, (None, None), &mut encoded).await?;
            }
            return Ok(());
        };
        let values = read_ahead(values);
        while let Ok(first) = values.recv() {
            let some: Vec<_> = std::iter::once(first).chain(values.try_iter().take(VALUES_AT_ONCE)).collect();
            let mut found = keys.find(some.iter().flatten().map(|(value, _)| &value[..]))?.into_iter();
            for next in some {
                let ((value, line), key) = (next?, found.next().flatten());
                let place = match keys.are_record_keys {
                    true => (key.as_deref(), None),
                    false => (None, key.as_ref().map(|key| partition_for(key, partitions))),
                };
                self.send(producer, (&value, line), place, &mut encoded).await?;
            }
        }
        Ok(())
    }

    /// Sends a value, with the key and partition that the topic's table assigns to it. `encoded` is a scratch buffer.
    async fn send(
        &self,
        producer: &Producer,
        (value, line): (&[u8], u64),
        (table_key, table_partition): (Option<&[u8]>, Option<u32>),
        encoded: &mut Vec<u8>,
    ) -> Result<()> {
        let json = || str::from_utf8(value).map_err(|_| at_line(line, "it is not UTF-8"));
        let meta = self.meta.then(|| MetaRecord::parse(json()?).map_err(|why| at_line(line, why))).transpose()?;
        let key = self.key.as_ref().map(|field| find_key(json()?, field, line)).transpose()?.flatten();
        if let Some(writer) = &self.writer {
            encoded.clear();
            let token = Token::parse(value).ok_or_else(|| at_line(line, "it is not JSON"))?;
            writer.write(&token, encoded).map_err(|fault| at_line(line, fault).with_help(UNFIT_HELP))?;
        }
        let value = if self.writer.is_some() { &encoded[..] } else { value };
        let record = meta.as_ref().map_or_else(|| NewRecord::new(value), MetaRecord::to_record);
        let record = key.as_deref().map(str::as_bytes).or(table_key).into_iter().fold(record, NewRecord::key);
        let own = meta.as_ref().and_then(|meta| meta.partition).filter(|_| !self.is_new_topic);
        let partition = self.partition.or(own).or(table_partition);
        let sent = producer.send(partition.into_iter().fold(record, NewRecord::partition)).await;
        sent.map(drop).map_err(|error| error.context(format_args!("line {line}")))
    }
}

/// Returns the text of a record's key field, or `None` if the field is `null`.
fn find_key<'a>(json: &'a str, field: &str, line: u64) -> Result<Option<Cow<'a, str>>> {
    let record =
        Object::parse(json).ok_or_else(|| at_line(line, "it is not a JSON object, so it has no field for --key"))?;
    record.get(field).map(object::text).ok_or_else(|| {
        let names: Vec<_> = record.0.iter().take(20).map(|(name, _)| excerpt(name)).collect();
        at_line(line, format_args!("the record has no field `{field}` to take its key from"))
            .with_help(format!("its fields are: {}", names.join(", ")))
    })
}

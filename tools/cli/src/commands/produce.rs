//! `logmill produce`.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use logmill_client::{Client, Error, ErrorKind, NewRecord, NewTopic, Producer, Result};
use logmill_proto::units::{counted, excerpt};
use logmill_schemas::Writer;
use logmill_text::json::Token;

use crate::failure::Outcome;
use crate::input::{self, Format, Source, at_line};
use crate::meta::MetaRecord;
use crate::object::{self, Object};
use crate::output::{Output, Progress, note};
use crate::schemas::FetchedSchemas;

const UNFIT_HELP: &str = "--schema takes the latest version, and a Protobuf file's first message unless --message names \
    another. To read values by a table's options, produce them to another topic without it, and INSERT them from there";

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Created, with one partition, if it is missing
    topic: String,

    /// May be gzipped. Without it, or with `-`, stdin is read
    file: Option<PathBuf>,

    /// Take each record's key from this field. The key chooses the partition
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,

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
    partition: Option<u32>,
    meta: bool,
    /// The topic was made for this load, so it lacks the partitions that the records came from.
    is_new_topic: bool,
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let Args { topic, file, key, partition, input, schema, message, meta } = args;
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
    let loading = Loading { input, writer, key, partition, meta, is_new_topic };
    let stored = load(producer, &topic, source, loading, file.is_some() || !io::stdin().is_terminal()).await?;
    output.result(&serde_json::json!({ "topic": topic, "records": stored }), || {
        note(format_args!("stored {} in `{topic}`", counted(stored, "record")));
        Ok(())
    })
}

pub async fn load_json(client: &Client, topic: &str, key: &str, source: Source) -> Result<u64> {
    let (input, key) = (input::Options::of(Format::Json), Some(key.to_owned()));
    let loading = Loading { input, writer: None, key, partition: None, meta: false, is_new_topic: false };
    load(client.producer(topic).await?, topic, source, loading, true).await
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

/// Returns how many records were stored.
async fn load(producer: Producer, topic: &str, source: Source, loading: Loading, shows_progress: bool) -> Result<u64> {
    let (producer, runtime) = (Arc::new(producer), tokio::runtime::Handle::current());
    let sending = producer.clone();
    // Reads block, and a failure must be reported even while a quiet pipe holds one.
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

impl Loading {
    async fn send_all(self, source: Source, producer: &Producer) -> Result<()> {
        let (mut values, mut encoded) = (input::open(source, self.input)?, Vec::new());
        while let Some((value, line)) = values.next()? {
            let json = || str::from_utf8(value).map_err(|_| at_line(line, "it is not UTF-8"));
            let meta = self.meta.then(|| MetaRecord::parse(json()?).map_err(|why| at_line(line, why))).transpose()?;
            let key = self.key.as_ref().map(|field| find_key(json()?, field, line)).transpose()?.flatten();
            if let Some(writer) = &self.writer {
                encoded.clear();
                let token = Token::parse(value).ok_or_else(|| at_line(line, "it is not JSON"))?;
                writer.write(&token, &mut encoded).map_err(|fault| at_line(line, fault).with_help(UNFIT_HELP))?;
            }
            let value = if self.writer.is_some() { &encoded } else { value };
            let record = meta.as_ref().map_or_else(|| NewRecord::new(value), MetaRecord::to_record);
            let record = key.iter().fold(record, |record, key| record.key(key.as_bytes()));
            let partition =
                self.partition.or(meta.as_ref().and_then(|meta| meta.partition).filter(|_| !self.is_new_topic));
            let sent = producer.send(partition.into_iter().fold(record, NewRecord::partition)).await;
            sent.map_err(|error| error.context(format_args!("line {line}")))?;
        }
        Ok(())
    }
}

/// `None` if the field is `null`.
fn find_key<'a>(json: &'a str, field: &str, line: u64) -> Result<Option<Cow<'a, str>>> {
    let record =
        Object::parse(json).ok_or_else(|| at_line(line, "it is not a JSON object, so it has no field for --key"))?;
    record.get(field).map(object::text).ok_or_else(|| {
        let names: Vec<_> = record.0.iter().take(20).map(|(name, _)| excerpt(name)).collect();
        at_line(line, format_args!("the record has no field `{field}` to take its key from"))
            .with_help(format!("its fields are: {}", names.join(", ")))
    })
}

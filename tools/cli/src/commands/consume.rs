//! The `logmill consume` command.

use std::io::{self, BufWriter, Write};

use logmill_client::{Client, ConsumerOptions, ErrorKind, Fetched, GroupConsumer, Position, Record, Result};
use logmill_types::time::{Clock, SystemClock};
use logmill_types::units::parse_time;

use super::serve::stop_signal;
use crate::failure::{Failure, Outcome};
use crate::meta;
use crate::output::{harmless, note};
use crate::schemas::FetchedSchemas;

#[derive(clap::Args)]
pub struct Args {
    topic: String,

    /// Start at `earliest`, `latest`, an offset, or a time (RFC 3339, or such as -2h)
    #[arg(long, default_value = "earliest", value_name = "POSITION", value_parser = position, allow_hyphen_values = true)]
    from: Position,

    /// Stop before this offset or time, at the latest at the end found at the start
    #[arg(long, value_name = "POSITION", value_parser = position, allow_hyphen_values = true)]
    until: Option<Position>,

    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,

    /// Go on printing records as they commit
    #[arg(long)]
    follow: bool,

    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max: Option<u64>,

    /// Share the topic with this group's other members, and go on from its offsets. --from is for where it has none
    #[arg(long, value_name = "NAME", conflicts_with = "partition")]
    group: Option<String>,

    /// Print each record's partition, offset, timestamp, key, headers and value, as JSON
    #[arg(long)]
    meta: bool,

    /// Print a record that names a schema as it is stored, and not as JSON
    #[arg(long)]
    raw: bool,
}

struct Printer<'a> {
    out: BufWriter<io::Stdout>,
    with_meta: bool,
    schemas: Option<FetchedSchemas<'a>>,
    has_warned: bool,
}

pub fn position(text: &str) -> Result<Position> {
    Ok(match (text, text.parse()) {
        ("earliest", _) => Position::Earliest,
        ("latest", _) => Position::Latest,
        (_, Ok(offset)) => Position::Offset(offset),
        _ => Position::Time(parse_time(text, SystemClock.now())?),
    })
}

pub async fn run(client: &Client, args: Args) -> Outcome {
    let options = ConsumerOptions::default().from(args.from);
    let options = args.until.into_iter().fold(options, ConsumerOptions::until);
    let options = args.partition.into_iter().fold(options, ConsumerOptions::partition);
    let options = if args.follow { options.follow() } else { options };
    let (out, mut left) = (BufWriter::with_capacity(256 << 10, io::stdout()), args.max.unwrap_or(u64::MAX));
    let schemas = (!args.raw).then(|| FetchedSchemas::new(client));
    let mut printer = Printer { out, with_meta: args.meta, schemas, has_warned: false };
    if let Some(group) = &args.group {
        let (mut consumer, interrupted) =
            (client.group_consumer(group, &[&args.topic], options).await?, stop_signal()?);
        let printed = print_as_member(&mut consumer, &mut printer, left, interrupted).await;
        // If the cluster is what failed, leaving the group would only fail just as slowly.
        let may_leave = !matches!(&printed, Err(Failure::Error(error)) if error.is_retriable());
        return printed.and(if may_leave { consumer.leave().await.map_err(Failure::from) } else { Ok(()) });
    }
    let mut consumer = client.consumer(&args.topic, options).await?;
    while left > 0
        && let Some(fetched) = consumer.next().await?
    {
        left -= printer.print(&fetched, left).await?;
    }
    Ok(())
}

/// Consumes as a group member, and commits only the records that have been printed.
async fn print_as_member(
    consumer: &mut GroupConsumer,
    printer: &mut Printer<'_>,
    mut left: u64,
    interrupted: impl Future<Output = ()>,
) -> Outcome {
    let mut interrupted = std::pin::pin!(interrupted);
    while left > 0 {
        let fetched = tokio::select! {
            biased;
            () = &mut interrupted => None,
            fetched = consumer.next() => fetched?,
        };
        if let Some(fetched) = &fetched {
            let printed = printer.print(fetched, left).await?;
            fetched.records().nth(printed as usize).inspect(|unprinted| consumer.put_back(fetched, unprinted));
            left -= printed;
        }
        match consumer.commit().await {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                note(format_args!("warning: the last records may be printed again: {}", error.message()));
            }
            committed => committed?,
        }
        left = if fetched.is_some() { left } else { 0 };
    }
    Ok(())
}

impl Printer<'_> {
    /// Prints records, with an empty line for a null value. Returns how many were printed.
    async fn print(&mut self, fetched: &Fetched, most: u64) -> Outcome<u64> {
        let mut printed = 0;
        for record in fetched.records().take(most.try_into().unwrap_or(usize::MAX)) {
            let value = self.json(&record, record.value()).await?;
            let written = match self.with_meta {
                true => {
                    let key = self.json(&record, record.key()).await?;
                    meta::write(&mut self.out, &record, [key.as_deref(), value.as_deref()])
                }
                false => self.out.write_all(value.as_deref().or(record.value()).unwrap_or_default()),
            };
            written.and_then(|()| self.out.write_all(b"\n")).map_err(Failure::of_stdout)?;
            printed += 1;
        }
        self.out.flush().map(|()| printed).map_err(Failure::of_stdout)
    }

    async fn json(&mut self, record: &Record<'_>, bytes: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some(schemas) = &mut self.schemas else { return Ok(None) };
        let json = schemas.json(bytes).await?;
        if let Some(Err(reason)) = &json
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let place = format!("{}/{}", record.partition(), record.offset());
            note(harmless(&format!(
                "warning: record {place}, like any later one of its kind, is printed as it is: {reason}"
            )));
        }
        Ok(json.and_then(Result::ok))
    }
}

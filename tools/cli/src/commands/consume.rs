//! `logmill consume`.

use std::io::{self, BufWriter, Write};

use logmill_client::{Client, ConsumerOptions, Fetched, Position, Result};
use logmill_proto::time::{Clock, SystemClock, parse_time};

use crate::failure::{Failure, Outcome};
use crate::meta;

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

    /// Print each record's partition, offset, timestamp, key, headers and value, as JSON
    #[arg(long)]
    meta: bool,
}

fn position(text: &str) -> Result<Position> {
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
    let mut consumer = client.consumer(&args.topic, if args.follow { options.follow() } else { options }).await?;
    let (mut out, mut left) = (BufWriter::with_capacity(256 << 10, io::stdout()), args.max.unwrap_or(u64::MAX));
    while left > 0
        && let Some(fetched) = consumer.next().await?
    {
        left -= print(&mut out, &fetched, left, args.meta).map_err(Failure::of_stdout)?;
    }
    Ok(())
}

/// A null value is an empty line. Returns how many records were printed.
fn print(out: &mut impl Write, fetched: &Fetched, most: u64, with_meta: bool) -> io::Result<u64> {
    let mut printed = 0;
    for record in fetched.records().take(most.try_into().unwrap_or(usize::MAX)) {
        match with_meta {
            true => meta::write(out, &record)?,
            false => out.write_all(record.value().unwrap_or_default())?,
        }
        out.write_all(b"\n")?;
        printed += 1;
    }
    out.flush().map(|()| printed)
}

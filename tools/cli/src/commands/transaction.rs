//! The `logmill transaction` command.

use std::time::Duration;

use logmill_client::{Client, Error, ErrorKind};
use logmill_types::time::format_time;
use logmill_types::units::excerpt;

use crate::failure::Outcome;
use crate::output::{Output, harmless, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open transactions, oldest first
    List,
    /// Abort an open transaction, and fence its producer
    Abort { id: String },
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    let open = client.transactions().await?;
    match command {
        Command::List => output.list(&open, ["id", "started_at", "times_out_at", "partitions", "groups"], |it| {
            let (started_at, times_out_at) = (format_time(it.started_at), format_time(it.times_out_at));
            [it.id.clone(), started_at, times_out_at, it.partitions.join(", "), it.groups.join(", ")]
        }),
        Command::Abort { id } if open.iter().any(|transaction| transaction.id == id) => {
            client.transactional_producer(&id, Duration::from_secs(60)).await?;
            note(format_args!("fenced the producer `{}`, and aborted what it had open", harmless(&id)));
            Ok(())
        }
        Command::Abort { id } => {
            let problem = format!("`{}` has no open transaction", harmless(&excerpt(&id)));
            Err(Error::new(ErrorKind::NotFound, problem).with_help("`logmill transaction list` shows them").into())
        }
    }
}

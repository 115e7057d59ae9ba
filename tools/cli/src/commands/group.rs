//! The `logmill group` command.

use std::collections::BTreeSet;

use logmill_client::{Client, Error, GroupInfo, Position};

use super::consume::position;
use crate::failure::Outcome;
use crate::output::{Output, harmless, note, or_dash, print, print_fields};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups, with their lag
    List,
    /// Show a group's members, offsets and lag
    Show { name: String },
    /// Move the offsets of a group that has no members
    Reset {
        name: String,
        /// `earliest`, `latest`, an offset, or a time (RFC 3339, or such as -2h)
        #[arg(long, value_name = "POSITION", value_parser = position, allow_hyphen_values = true)]
        to: Position,
        /// Only in this topic, which may be new to the group. May be given several times
        #[arg(long, value_name = "NAME")]
        topic: Vec<String>,
        /// Only in this partition
        #[arg(long, value_name = "N", requires = "topic")]
        partition: Option<u32>,
    },
    /// Delete a group that has no members, with its offsets
    Delete { name: String },
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    match command {
        Command::List => output.list(&client.groups().await?, ["name", "state", "members", "lag"], |group| {
            [group.name.clone(), group.state.clone(), group.members.len().to_string(), group.lag.to_string()]
        }),
        Command::Show { name } => show(output, &client.group(&name).await?),
        Command::Reset { name, to, topic, partition } => {
            let mut topics = BTreeSet::from_iter(topic);
            if topics.is_empty() {
                topics.extend(client.group(&name).await?.partitions.into_iter().map(|partition| partition.topic));
            }
            if topics.is_empty() {
                return Err(Error::invalid("the group has no offsets").with_help("name a topic with --topic").into());
            }
            client.reset_group(&name, &topics.iter().map(String::as_str).collect::<Vec<_>>(), partition, to).await?;
            show(output, &client.group(&name).await?)
        }
        Command::Delete { name } => {
            client.delete_group(&name).await?;
            note(format_args!("deleted group `{}`", harmless(&name)));
            Ok(())
        }
    }
}

fn show(output: Output, group: &GroupInfo) -> Outcome {
    output.result(group, || {
        let (members, lag) = (group.members.len().to_string(), group.lag.to_string());
        let (name, state) = (group.name.clone(), group.state.clone());
        print_fields([("name", name), ("state", state), ("members", members), ("lag", lag)])?;
        print("")?;
        output.list(&group.partitions, ["topic", "partition", "offset", "end_offset", "lag", "member"], |it| {
            let (end, lag, member) = (it.end_offset.to_string(), it.lag.to_string(), or_dash(it.member.as_ref()));
            [it.topic.clone(), it.partition.to_string(), or_dash(it.offset), end, lag, member]
        })
    })
}

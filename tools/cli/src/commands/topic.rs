//! The `logmill topic` command.

use logmill_client::{Client, NewTopic, Position, TopicChange, TopicInfo};
use logmill_types::topic_config;
use logmill_types::units::{counted, format_size};

use super::consume::position;
use crate::failure::Outcome;
use crate::output::{Output, note, or_dash, print, print_fields};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        name: String,
        #[arg(long, default_value_t = 1, value_name = "N")]
        partitions: u32,
        /// A setting, under Kafka's name. May be given several times
        #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
        config: Vec<(String, String)>,
    },
    /// List the topics
    List,
    /// Show a topic's partitions, offsets and settings
    Show { name: String },
    /// Add partitions, or change settings
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// The new number, which cannot be lower
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// A setting, under Kafka's name. May be given several times
        #[arg(long, value_name = "NAME=VALUE", value_parser = setting, group = "change")]
        config: Vec<(String, String)>,
        /// A setting to take back to its default
        #[arg(long, value_name = "NAME", group = "change")]
        unset: Vec<String>,
    },
    /// Delete a topic's oldest records
    Trim {
        name: String,
        /// An offset, a time (RFC 3339, or such as -2h), or `latest`
        #[arg(long, value_name = "POSITION", value_parser = position, allow_hyphen_values = true)]
        before: Position,
        /// Trim only this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
    },
    /// Delete a topic and its records
    Delete { name: String },
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as segment.bytes=1048576")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn record_count(topic: &TopicInfo) -> u64 {
    topic.partitions.iter().map(|partition| partition.end_offset - partition.start_offset).sum()
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    match command {
        Command::Create { name, partitions, config } => {
            let topic = NewTopic::new(&name).partitions(partitions);
            client.create_topic(config.iter().fold(topic, |topic, (name, value)| topic.config(name, value))).await?;
            note(format_args!("created topic `{name}`, with {}", counted(partitions.into(), "partition")));
            note_inert(&config);
            show_as_json(client, output, &name).await
        }
        Command::Alter { name, partitions, config, unset } => {
            let change = partitions.into_iter().fold(TopicChange::new(&name), TopicChange::partitions);
            let change = config.iter().fold(change, |change, (name, value)| change.config(name, value));
            client.alter_topic(unset.into_iter().fold(change, TopicChange::unset)).await?;
            note(format_args!("changed topic `{name}`"));
            note_inert(&config);
            show_as_json(client, output, &name).await
        }
        Command::Trim { name, before, partition } => {
            let starts = async || {
                client.topic(&name).await.map(|it| it.partitions.iter().map(|it| it.start_offset).sum::<u64>())
            };
            let earlier = starts().await?;
            client.trim_topic(&name, partition, before).await?;
            let trimmed = counted(starts().await?.saturating_sub(earlier), "offset");
            note(format_args!("trimmed {trimmed} from topic `{name}`"));
            show_as_json(client, output, &name).await
        }
        Command::List => output.list(&client.topics().await?, ["name", "partitions", "records", "size"], |topic| {
            let (partitions, records) = (topic.partitions.len().to_string(), record_count(topic).to_string());
            [topic.name.clone(), partitions, records, format_size(topic.bytes)]
        }),
        Command::Show { name } => show(output, &client.topic(&name).await?),
        Command::Delete { name } => {
            client.delete_topic(&name).await?;
            note(format_args!("deleted topic `{name}`"));
            Ok(())
        }
    }
}

fn note_inert(config: &[(String, String)]) {
    for (name, _) in config.iter().filter(|(name, _)| topic_config::find(name).is_ok_and(|setting| !setting.has_effect))
    {
        note(format_args!("warning: `{name}` is stored, but has no effect in Logmill"));
    }
}

async fn show_as_json(client: &Client, output: Output, name: &str) -> Outcome {
    if output.is_json() { output.result(&client.topic(name).await?, || Ok(())) } else { Ok(()) }
}

fn show(output: Output, topic: &TopicInfo) -> Outcome {
    output.result(topic, || {
        let fields = [
            ("name", topic.name.clone()),
            ("records", record_count(topic).to_string()),
            ("size", format_size(topic.bytes)),
            ("read_by", or_dash(Some(topic.read_by.join(", ")).filter(|jobs| !jobs.is_empty()))),
            ("held_by", or_dash(topic.held_by.as_ref())),
        ];
        let settings = topic.config.iter().map(|(name, value)| (name.as_str(), value.clone()));
        print_fields(fields.into_iter().chain(settings))?;
        print("")?;
        output.list(&topic.partitions, ["partition", "leader", "start_offset", "end_offset"], |partition| {
            let (start, end) = (partition.start_offset.to_string(), partition.end_offset.to_string());
            [partition.id.to_string(), or_dash(partition.leader), start, end]
        })
    })
}

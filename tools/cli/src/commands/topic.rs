//! `logmill topic`.

use logmill_client::{Client, NewTopic, TopicInfo};
use logmill_proto::units::{counted, format_size};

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
            for (name, _) in
                config.iter().filter(|(name, _)| name.starts_with("retention.") || name == "cleanup.policy")
            {
                note(format_args!("warning: `{name}` is stored, but this version keeps every record"));
            }
            if output.is_json() { output.result(&client.topic(&name).await?, || Ok(())) } else { Ok(()) }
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

fn show(output: Output, topic: &TopicInfo) -> Outcome {
    output.result(topic, || {
        let fields = [
            ("name", topic.name.clone()),
            ("records", record_count(topic).to_string()),
            ("size", format_size(topic.bytes)),
            ("read_by", or_dash(Some(topic.read_by.join(", ")).filter(|jobs| !jobs.is_empty()))),
        ];
        print_fields(
            fields.into_iter().chain(topic.config.iter().map(|(name, value)| (name.as_str(), value.clone()))),
        )?;
        print("")?;
        output.list(&topic.partitions, ["partition", "leader", "start_offset", "end_offset"], |partition| {
            let (start, end) = (partition.start_offset.to_string(), partition.end_offset.to_string());
            [partition.id.to_string(), or_dash(partition.leader), start, end]
        })
    })
}

//! `logmill cluster`.

use logmill_client::Client;

use crate::failure::Outcome;
use crate::output::{Output, or_dash, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and which of them lead and hold each shard
    Status,
}

pub async fn run(client: &Client, output: Output, Command::Status: Command) -> Outcome {
    let cluster = client.cluster().await?;
    output.result(&cluster, || {
        output.list(&cluster.nodes, ["node", "address", "up"], |node| {
            [node.id.to_string(), node.address.clone(), node.up.to_string()]
        })?;
        print("")?;
        output.list(&cluster.shards, ["shard", "leader", "replicas"], |shard| {
            let replicas: Vec<_> = shard.replicas.iter().map(u64::to_string).collect();
            [shard.id.to_string(), or_dash(shard.leader), replicas.join(", ")]
        })
    })
}

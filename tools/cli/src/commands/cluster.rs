//! The `logmill cluster` command.

use logmill_client::{Client, ClusterInfo, Error, ErrorKind};
use logmill_types::units::counted;
use serde_json::json;

use crate::failure::Outcome;
use crate::output::{Output, Progress, harmless, note, or_dash, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and which of them lead and hold each shard
    Status,
    /// List what is wrong, and exit with 1 if anything is
    Health {
        /// Wait until nothing is wrong, as between the steps of a rolling restart
        #[arg(long)]
        wait: bool,
    },
    /// Move a node's leaders to the others, and keep them there. It keeps its replicas
    Maintenance {
        node: u64,
        /// Let the node lead again
        #[arg(long)]
        off: bool,
    },
    /// Move a node's replicas to the others, and take it out of the cluster. It may be down
    RemoveNode { node: u64 },
    /// Go on without a quorum, by giving up the nodes that are down for good
    Recover {
        /// Any write that only those nodes had is lost, and they can never come back
        #[arg(long, required = true)]
        accept_data_loss: bool,
    },
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    match command {
        Command::Status => return status(output, &client.cluster().await?),
        Command::Health { wait: false } => return health(output, &client.cluster().await?),
        Command::Health { wait: true } => return health(output, &client.wait_until_healthy(show_progress()).await?),
        Command::Maintenance { node, off } => {
            client.set_maintenance(node, !off).await?;
            note(match off {
                true => format!("node {node} may lead again"),
                false => format!("node {node} is in maintenance, and leads only a shard that no other node can"),
            });
        }
        Command::RemoveNode { node } => {
            client.remove_node(node, show_progress()).await?;
            note(format_args!("removed node {node}"));
        }
        Command::Recover { .. } => client.recover_accepting_data_loss().await?.iter().for_each(note),
    }
    Ok(())
}

fn show_progress() -> impl FnMut(&ClusterInfo) {
    let mut progress = Progress::start();
    move |cluster| {
        if let Some(first) = cluster.problems.first() {
            progress
                .show(|| format!("{} left: {}", counted(cluster.problems.len() as u64, "problem"), harmless(first)));
        }
    }
}

fn status(output: Output, cluster: &ClusterInfo) -> Outcome {
    output.result(cluster, || {
        output.list(&cluster.nodes, ["node", "address", "up", "role", "rack"], |node| {
            let (id, rack) = (node.id.to_string(), or_dash(node.rack.as_ref()));
            [id, node.address.clone(), node.up.to_string(), node.role.clone(), rack]
        })?;
        print("")?;
        output.list(&cluster.shards, ["shard", "leader", "replicas"], |shard| {
            let replicas: Vec<_> = shard.replicas.iter().map(u64::to_string).collect();
            [shard.id.to_string(), or_dash(shard.leader), replicas.join(", ")]
        })?;
        note(format_args!("cluster id: {}", harmless(&cluster.id)));
        Ok(())
    })
}

fn health(output: Output, cluster: &ClusterInfo) -> Outcome {
    let problems = &cluster.problems;
    let mut report = json!({ "healthy": problems.is_empty(), "problems": problems });
    if !cluster.warnings.is_empty() {
        report["warnings"] = json!(cluster.warnings);
    }
    output.result(&report, || match problems.is_empty() {
        true => print("healthy"),
        false => problems.iter().try_for_each(|problem| print(harmless(problem))),
    })?;
    cluster.warnings.iter().for_each(|warning| note(format_args!("warning: {}", harmless(warning))));
    if problems.is_empty() {
        return Ok(());
    }
    let summary = format!("the cluster has {}", counted(problems.len() as u64, "problem"));
    Err(Error::new(ErrorKind::Unavailable, summary).with_help(harmless(&cluster.advice.join("; "))).into())
}

//! The command line. Each command's own arguments are with its code.

use std::time::Duration;

use clap::{Parser, Subcommand};
use logmill_client::{Client, Error, Result};
use logmill_types::units::parse_duration;

use crate::commands::{
    acl, apply, certs, cluster, consume, demo, erase, function, group, infer, job, lineage, produce, schema, sql, test,
    topic, transaction, transfer, user,
};
use crate::login::Login;
use crate::output::Output;
use crate::settings::Settings;

fn version() -> &'static str {
    format!("{} (cluster version {})", env!("CARGO_PKG_VERSION"), logmill_server::CLUSTER_VERSION).leak()
}

/// A replicated log broker with a stream processor inside it.
#[derive(Parser)]
#[command(name = "logmill", version = version(), after_help = "Start with `logmill demo`.")]
pub struct Args {
    /// Any nodes of the cluster
    #[arg(long, global = true, env = "LOGMILL_SERVER", default_value = "127.0.0.1:7450")]
    #[arg(value_name = "HOST:PORT[,…]", value_parser = Client::new, help_heading = "Global options")]
    pub server: Client,

    /// Give up after making no progress for this long
    #[arg(long, global = true, default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = timeout, help_heading = "Global options")]
    pub timeout: Duration,

    /// How to print results
    #[arg(long, global = true, default_value = "table", value_name = "FORMAT", help_heading = "Global options")]
    pub output: Output,

    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub login: Login,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a node
    Serve(Box<Settings>),
    /// Run a windowed job over real flight data, on a throwaway node
    Demo(demo::Args),
    /// Look at and look after the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Create, list, show, change, trim and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Write records from a file or stdin to a topic
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Look at, reset and delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List and abort open transactions
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Register, show, check and delete schemas
    #[command(subcommand)]
    Schema(schema::Command),
    /// Sample a topic or a file, and print a CREATE TABLE for it
    Infer(infer::Args),
    /// Run SQL statements, or start a shell
    Sql(sql::Args),
    /// Make the cluster's tables, views, jobs and sinks match files of SQL
    Apply(apply::Args),
    /// Show where a table, a view, a sink or a column gets its data from, or where that goes
    Lineage(lineage::Args),
    /// Remove a table's records, and what was made from them, from every file of the cluster
    Erase(erase::Args),
    /// Test SQL against a file of inputs and expected rows, on a throwaway node
    Test(test::Args),
    /// Start a project for your own processor or SQL function
    #[command(subcommand)]
    Function(function::Command),
    /// Create, look at, wait for, change and verify jobs and views
    #[command(subcommand)]
    Job(job::Command),
    /// Write all topics, group offsets, schemas, definitions and job state to a folder
    Export(transfer::Args),
    /// Fill an empty cluster from an export, or go on with that
    Import(transfer::Args),
    /// Make a CA, and certificates for nodes and users
    Certs(certs::Args),
    /// Create, change, list and delete users
    #[command(subcommand)]
    User(user::Command),
    /// Say what each user may do
    #[command(subcommand)]
    Acl(acl::Command),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn timeout(text: &str) -> Result<Duration> {
    match parse_duration(text)? {
        0 => Err(Error::invalid("nothing can be done in no time")),
        millis => Ok(Duration::from_millis(millis as u64)),
    }
}

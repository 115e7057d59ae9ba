//! `logmill serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use logmill_client::{Error, Result};
use logmill_proto::units::parse_size;
use logmill_server::{DEFAULT_MEMORY_BYTES, Engines, MemoryBudget, Node, NodeOptions};
use logmill_sql::SqlEngine;
use serde::{Deserialize, Deserializer};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, Outcome};

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 7450);

#[derive(clap::Args, Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Args {
    /// Where the node keeps its data [default: logmill-data]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "data_dir")]
    data_dir: Option<PathBuf>,

    /// One port: UDP for records, TCP for administration [default: 127.0.0.1:7450]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    #[serde(deserialize_with = "address_setting")]
    listen: Option<SocketAddr>,

    /// The address that `cluster status` gives for this node, if not that of --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// The number of Raft groups, fixed when the data directory is made [default: 8]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,

    /// The most memory for caches, buffers and queries [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(deserialize_with = "size_setting")]
    memory: Option<u64>,

    /// Listen on an address other than loopback. Anyone who can reach it can do anything
    #[arg(long)]
    insecure: bool,

    /// A TOML file with any of these settings, under the same names. A flag wins over it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    addresses.ok_or_else(|| Error::invalid("it is not an address").with_help("write HOST:PORT, such as 127.0.0.1:7450"))
}

fn address_setting<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<SocketAddr>, D::Error> {
    address(&String::deserialize(setting)?).map(Some).map_err(serde::de::Error::custom)
}

fn size_setting<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<u64>, D::Error> {
    parse_size(&String::deserialize(setting)?).map(Some).map_err(serde::de::Error::custom)
}

fn read_config(path: &Path) -> Result<Args> {
    let wrong = |cause: String| Error::invalid(format!("{} cannot be read: {}", path.display(), cause.trim_end()));
    let text = std::fs::read_to_string(path).map_err(|cause| wrong(cause.to_string()))?;
    toml::from_str(&text).map_err(|cause| wrong(cause.to_string()))
}

impl Args {
    fn options(self) -> Result<NodeOptions> {
        let file = self.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        Ok(NodeOptions {
            data_dir: self.data_dir.or(file.data_dir).unwrap_or_else(|| "logmill-data".into()),
            listen: self.listen.or(file.listen).unwrap_or(DEFAULT_LISTEN.into()),
            advertise: self.advertise.or(file.advertise),
            shards: self.shards.or(file.shards),
            memory: MemoryBudget::new(self.memory.or(file.memory).unwrap_or(DEFAULT_MEMORY_BYTES))?,
            insecure: self.insecure || file.insecure,
        })
    }
}

pub async fn start_node(options: NodeOptions) -> Result<Node> {
    let sql = Arc::new(SqlEngine::new(options.memory.query_bytes()));
    Node::start(options, Engines { queries: sql.clone(), jobs: vec![sql] }).await
}

/// Resolves at the first SIGTERM or SIGINT from now on.
pub fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|cause| Failure::new(format!("cannot handle signals: {cause}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(args: Args) -> Outcome {
    let started = Instant::now();
    let filter = EnvFilter::try_from_env("LOGMILL_LOG").unwrap_or_else(|_| EnvFilter::new("logmill=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();

    let (options, stop) = (args.options()?, stop_signal()?);
    let data_dir = options.data_dir.clone();
    let node = start_node(options).await?;
    let elapsed = started.elapsed().as_millis();
    tracing::info!("ready on {} after {elapsed} ms, with data in {}", node.address(), data_dir.display());
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = node.failed() => {}
    }
    Ok(node.close().await?)
}

//! A node on the real disk, clock and network.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;

use logmill_cluster::{ClusterOptions, DEFAULT_SHARDS, Env};
use logmill_log::disk::OsDisk;
use logmill_proto::time::SystemClock;
use logmill_proto::{Error, Result};
use logmill_service::Limits;
use logmill_shard::store::RocksStores;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Core, Engines, MemoryBudget, grpc, quic};

/// Together they bound what a restart replays, and how often a busy shard is checkpointed.
const LOG_FILE_BYTES: u64 = 32 << 20;
const LOG_FILES: u64 = 4;

/// Room for a checkpoint of every shard and for the log to grow, once writes are refused.
const DISK_RESERVE_BYTES: u64 = 256 << 20;

/// Several steps' worth, so that a sender is not stopped by one slow commit at the receiver.
const QUEUE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub data_dir: PathBuf,
    /// Port 0 takes any that is free for both UDP and TCP.
    pub listen: SocketAddr,
    /// Where clients reach the node, if not at `listen`.
    pub advertise: Option<String>,
    pub shards: Option<u32>,
    pub memory: MemoryBudget,
    /// Allows an address other than loopback, though anyone who reaches it can do anything.
    pub insecure: bool,
}

pub struct Node {
    core: Core,
    address: SocketAddr,
    endpoint: quinn::Endpoint,
}

impl Node {
    /// Returns once the node serves.
    pub async fn start(options: NodeOptions, engines: Engines) -> Result<Self> {
        if !options.listen.ip().to_canonical().is_loopback() && !options.insecure {
            return Err(Error::invalid(format!(
                "anyone who can reach {} could read and delete all data",
                options.listen
            ))
            .with_help("listen on 127.0.0.1, or add --insecure if the network is trusted"));
        }
        let cannot_listen = |cause: io::Error| {
            Error::invalid(format!("cannot listen on {}: {cause}", options.listen))
                .with_help("stop what uses the port, or choose another address with --listen")
        };
        // First, so that a client that comes during recovery waits in the socket's queue.
        let (tcp, udp) = bind(options.listen).map_err(cannot_listen)?;
        let address = tcp.local_addr().map_err(cannot_listen)?;
        let most_files = getrlimit(Resource::Nofile).maximum;
        // If the limit cannot be raised, only a node with very many partitions will notice.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });

        let core = open_core(&options, engines).await?;
        let advertised = options.advertise.unwrap_or_else(|| address.to_string());
        let serving =
            grpc::serve(core.clone(), tcp, advertised).and_then(|()| quic::serve(core.service().clone(), udp));
        match serving {
            Ok(endpoint) => Ok(Self { core, address, endpoint }),
            Err(cause) => core.close().await.and(Err(Error::internal(format!("cannot serve on {address}: {cause}")))),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Resolves if a fault stops the node. [`Node::close`] then returns the fault.
    pub async fn failed(&self) {
        self.core.lifecycle().stopping().await;
    }

    pub async fn close(self) -> Result<()> {
        self.endpoint.close(0u8.into(), b"the node is stopping");
        self.core.close().await
    }
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, UdpSocket)> {
    loop {
        let tcp = TcpListener::bind(address)?;
        match UdpSocket::bind(tcp.local_addr()?) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse && address.port() == 0 => {}
            udp => return Ok((tcp, udp?)),
        }
    }
}

async fn open_core(options: &NodeOptions, engines: Engines) -> Result<Core> {
    let (memory, databases) = (options.memory, options.shards.unwrap_or(DEFAULT_SHARDS) as usize + 1);
    let random = || {
        let bytes = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system gives random bytes");
        u64::from_le_bytes(bytes.expose())
    };
    let env = Env {
        disk: Arc::new(OsDisk),
        stores: Arc::new(RocksStores::new(memory.block_cache_bytes(), memory.write_buffer_bytes(), databases)),
        clock: Arc::new(SystemClock),
        random: Arc::new(random),
    };
    let cluster = ClusterOptions {
        dir: options.data_dir.clone(),
        shards: options.shards,
        log_file_bytes: LOG_FILE_BYTES,
        log_files: LOG_FILES,
        recent_batch_bytes: memory.recent_batch_bytes(),
    };
    let limits = Limits {
        proposal_bytes: memory.proposal_bytes(),
        disk_reserve_bytes: DISK_RESERVE_BYTES,
        queue_bytes: QUEUE_BYTES,
        state_cache_bytes: memory.state_cache_bytes(),
    };
    Core::open(env, cluster, limits, engines).await
}

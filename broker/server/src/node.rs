//! A node on the real disk, clock and network.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_cluster::{ClusterOptions, DEFAULT_SHARDS, Directory, Entrance, Env, SystemThreads};
use logmill_log::disk::OsDisk;
use logmill_proto::limits::MAX_CONNECTIONS;
use logmill_proto::storage::Reach;
use logmill_proto::time::SystemClock;
use logmill_proto::wire::tls;
use logmill_proto::{Error, NodeId, Result};
use logmill_service::Limits;
use logmill_shard::store::RocksStores;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::certificates::Certificates;
use crate::grpc::Gateway;
use crate::http::{self, Gate};
use crate::network::QuicNetwork;
use crate::tcp::Door;
use crate::{Core, DEFAULT_MEMORY_BYTES, Engines, KafkaListen, MemoryBudget, TlsFiles, endpoint, kafka};

/// Together they bound what a restart replays, and how often a busy shard is checkpointed.
const LOG_FILE_BYTES: u64 = 32 << 20;
const LOG_FILES: u64 = 4;

/// Room for a checkpoint of every shard and for the log to grow, once writes are refused.
const DISK_RESERVE_BYTES: u64 = 256 << 20;

/// Several steps' worth, so that a sender is not stopped by one slow commit at the receiver.
const QUEUE_BYTES: u64 = 16 << 20;

/// A task gets through about this much in the time that a batch waits for it.
const RIDE_BYTES: usize = 32 << 10;

/// The catalog is held in memory, and sent whole to a node that is behind.
const MAX_PARTITIONS: u64 = 100_000;

/// How long a stopping node lets its SQL statements run on.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Time for a request that was sent to a stopping node to arrive, and be told to go elsewhere.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub data_dir: PathBuf,
    /// Port 0 takes any that is free for both UDP and TCP.
    pub listen: SocketAddr,
    /// Where clients and other nodes reach this one, if not at its address among the founders, or else at `listen`.
    pub advertise: Option<String>,
    pub kafka_listen: KafkaListen,
    /// Where Kafka's clients reach it, if not where it listens for them.
    pub kafka_advertise: Option<String>,
    pub id: Option<NodeId>,
    pub entrance: Entrance,
    pub rack: Option<String>,
    pub shards: Option<u32>,
    pub memory: MemoryBudget,
    pub rebuild_bytes_per_second: u64,
    pub scrub_interval: Duration,
    pub reach: Reach,
    pub query_timeout: Duration,
    /// With them, the node wants TLS, a login and a right for everything.
    pub tls: Option<TlsFiles>,
    /// The users to whom no ACL and no quota applies.
    pub administrators: BTreeSet<String>,
    /// Without TLS, allows an address other than loopback, though anyone who reaches it can do anything.
    pub insecure: bool,
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self {
            data_dir: "logmill-data".into(),
            listen: ([127, 0, 0, 1], 7450).into(),
            advertise: None,
            kafka_listen: KafkaListen::Usual,
            kafka_advertise: None,
            id: None,
            entrance: Entrance::Alone,
            rack: None,
            shards: None,
            memory: MemoryBudget::new(DEFAULT_MEMORY_BYTES).expect("the default is enough"),
            rebuild_bytes_per_second: 64 << 20,
            scrub_interval: Duration::from_hours(24),
            reach: Reach::default(),
            query_timeout: Duration::from_hours(1),
            tls: None,
            administrators: ["admin".to_owned()].into(),
            insecure: false,
        }
    }
}

pub struct Node {
    core: Core,
    address: SocketAddr,
    gateway: Gateway,
    endpoint: quinn::Endpoint,
    _accepting: AbortOnDropHandle<()>,
    _reloading: Option<AbortOnDropHandle<()>>,
}

impl Node {
    /// Returns once the node serves. A new one first waits until it is in its cluster.
    pub fn start(options: NodeOptions, engines: Engines) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let for_kafka = if let KafkaListen::At(address) = options.kafka_listen { Some(address) } else { None };
            let needs_loopback = options.tls.is_none() && !options.insecure;
            let is_exposed = |address: &SocketAddr| needs_loopback && !address.ip().to_canonical().is_loopback();
            if let Some(exposed) = [options.listen].into_iter().chain(for_kafka).find(is_exposed) {
                return Err(Error::invalid(format!("anyone who can reach {exposed} could read and delete all data"))
                .with_help("give --tls-cert, --tls-key and --tls-ca, which `logmill certs` makes, or --insecure on a trusted network"));
            }
            let cannot_listen = |cause: io::Error| {
                Error::invalid(format!("cannot listen on {}: {cause}", options.listen))
                    .with_help("stop what uses the port, or choose another address with --listen")
            };
            // First, so that a client that comes during recovery waits in the socket's queue.
            let (tcp, udp) = bind(options.listen).map_err(cannot_listen)?;
            let address = tcp.local_addr().map_err(cannot_listen)?;
            let tcp = tcp
                .set_nonblocking(true)
                .and_then(|()| tokio::net::TcpListener::from_std(tcp))
                .map_err(cannot_listen)?;
            let for_kafka = options.kafka_listen.bind()?;
            let cluster = options.for_cluster(address, for_kafka.as_ref().map(|(_, address)| *address))?;
            let has_peers = !matches!(options.entrance, Entrance::Alone);
            let (certificates, reloading) =
                options.tls.clone().map(|it| Certificates::load(it, has_peers)).transpose()?.unzip();
            let reloading = reloading.map(|reloading| AbortOnDropHandle::new(tokio::spawn(reloading)));
            let gate = Gate { only_host: needs_loopback.then(|| tls::host(&cluster.address).to_owned()) };
            let network = Arc::new(QuicNetwork::new(certificates.clone()));
            let env = options.env(network.clone());
            let directory = Directory::claim(env.disk.clone(), &*env.random, &cluster)?;

            let port =
                endpoint::open(udp, directory.secret(), options.memory, certificates.clone()).map_err(cannot_listen)?;
            let (endpoint, service) = (port.endpoint.clone(), Arc::new(SetOnce::new()));
            let accepting = AbortOnDropHandle::new(tokio::spawn(endpoint::accept(port, network, service.clone())));
            let core = Core::open(env, directory, cluster, options.limits(), engines).await?;
            if certificates.is_some() {
                core.service().secure(options.administrators);
            }
            let _ = service.set(core.service().clone());
            let door = |name, listener, share: u64, config| {
                let max_connections = MAX_CONNECTIONS.min((open_files() / share) as usize);
                Door { name, listener, max_connections, certificates: certificates.clone(), config }
            };
            if let Some((listener, address)) = for_kafka {
                tracing::info!("listening for Kafka's clients on {address}");
                kafka::serve(core.service(), door("Kafka", listener, 4, |it| &it.server), options.memory.kafka_bytes());
            }
            let gateway = Gateway::new(core.clone(), options.query_timeout);
            http::serve(gateway.clone(), gate, door("gRPC and HTTP", tcp, 8, |it| &it.http));
            Ok(Self { core, address, gateway, endpoint, _accepting: accepting, _reloading: reloading })
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Resolves if a fault stops the node. [`Node::close`] then returns the fault.
    pub async fn failed(&self) {
        self.core.lifecycle().stopping().await;
    }

    /// In a cluster, it first moves its work to the other nodes.
    pub fn close(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let cluster = self.core.service().cluster();
            let leaving = async {
                let statements_ended = self.gateway.refuse_new_calls();
                cluster.hand_over_all().await;
                let _ = timeout(DRAIN_TIMEOUT, statements_ended).await;
                tokio::time::sleep(LINGER).await;
            };
            if cluster.addresses().len() > 1 {
                tokio::select! {
                    biased;
                    () = self.failed() => {}
                    () = leaving => {}
                }
            }
            self.endpoint.close(0u8.into(), b"the node is stopping");
            self.core.close().await
        })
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

/// The limit, after raising it as far as it goes. Half is for partitions, a quarter for Kafka's clients, an eighth for
/// gRPC and HTTP, and the rest for RocksDB and reads.
fn open_files() -> u64 {
    let most_files = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, the lower one counts.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Each keeps two files open.
fn max_partitions() -> usize {
    (open_files().saturating_sub(256) / 4).min(MAX_PARTITIONS) as usize
}

impl NodeOptions {
    fn for_cluster(&self, listening_at: SocketAddr, for_kafka: Option<SocketAddr>) -> Result<ClusterOptions> {
        let listed =
            if let Entrance::Found(peers) = &self.entrance { self.id.and_then(|id| peers.get(&id)) } else { None };
        let address = self.advertise.as_ref().or(listed).cloned().unwrap_or_else(|| listening_at.to_string());
        let is_nowhere = address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified());
        if is_nowhere && !matches!(self.entrance, Entrance::Alone) {
            return Err(Error::invalid(format!("no other node can reach this one at {address}"))
                .with_help("add --advertise HOST:PORT"));
        }
        Ok(ClusterOptions {
            dir: self.data_dir.clone(),
            node: self.id,
            kafka_address: for_kafka
                .map(|at| self.kafka_advertise.clone().unwrap_or_else(|| kafka::advertised(at, &address))),
            address,
            rack: self.rack.clone(),
            entrance: self.entrance.clone(),
            shards: self.shards,
            max_partitions: max_partitions(),
            log_file_bytes: LOG_FILE_BYTES,
            log_files: LOG_FILES,
            recent_batch_bytes: self.memory.recent_batch_bytes(),
            transfer_bytes_per_second: self.rebuild_bytes_per_second,
            scrub_interval: self.scrub_interval,
        })
    }

    fn env(&self, network: Arc<QuicNetwork>) -> Env {
        let (memory, databases) = (self.memory, self.shards.unwrap_or(DEFAULT_SHARDS) as usize + 1);
        let random = || {
            let bytes = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system gives random bytes");
            u64::from_le_bytes(bytes.expose())
        };
        Env {
            disk: Arc::new(OsDisk),
            stores: Arc::new(RocksStores::new(memory.block_cache_bytes(), memory.write_buffer_bytes(), databases)),
            network,
            threads: Arc::new(SystemThreads),
            clock: Arc::new(SystemClock),
            random: Arc::new(random),
        }
    }

    fn limits(&self) -> Limits {
        Limits {
            proposal_bytes: self.memory.proposal_bytes(),
            disk_reserve_bytes: DISK_RESERVE_BYTES,
            queue_bytes: QUEUE_BYTES,
            ride_bytes: RIDE_BYTES,
            threads: tokio::runtime::Handle::current().metrics().num_workers(),
            state_cache_bytes: self.memory.state_cache_bytes(),
            compaction_bytes: self.memory.compaction_bytes(),
            group_bytes: self.memory.group_bytes(),
        }
    }
}

//! Starts and stops a node that uses the real disk, clock and network.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join};
use logmill_catalog::AUDIT_TOPIC;
use logmill_cluster::{Bootstrap, ClusterOptions, DEFAULT_SHARDS, Directory, Env, Mark, SecretKey, SystemThreads};
use logmill_gateways::certificates::Certificates;
use logmill_gateways::grpc::Gateway;
use logmill_gateways::http::{self, RequestGuard};
use logmill_gateways::listen::advertised;
use logmill_gateways::tcp::Listener;
use logmill_gateways::{kafka, postgres};
use logmill_jobs::CrashRecord;
use logmill_kafka::TopicDefaults;
use logmill_log::disk::OsDisk;
use logmill_service::{Engines, Service};
use logmill_shard::store::RocksStores;
use logmill_topics::Limits;
use logmill_types::storage::Reach;
use logmill_types::time::SystemClock;
use logmill_types::{Error, NodeId, Result};
use logmill_wire::tls;
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::network::QuicNetwork;
use crate::open_files::OpenFiles;
use crate::{DEFAULT_MEMORY_BYTES, Listen, MemoryBudget, TlsFiles, data_dir, endpoint};

/// The size and number of log files bound how much a restart replays, and how often a busy shard is checkpointed.
const LOG_FILE_BYTES: u64 = 32 << 20;
const LOG_FILES: u64 = 4;

/// Writes are refused below this much free space, which leaves room to checkpoint every shard and to grow the log.
const DISK_RESERVE_BYTES: u64 = 256 << 20;

/// A queue between tasks holds several steps, so that one slow commit at the receiver does not stall the sender.
const QUEUE_BYTES: u64 = 16 << 20;

/// The largest batch for a speculative step. A task processes about this much in the time that the batch waits.
const RIDE_BYTES: usize = 32 << 10;

/// Retention ignores a forward jump of the clock for this long, so that an operator has time to notice it.
const CLOCK_DOUBT: Duration = Duration::from_hours(1);

/// How long startup waits to audit a start without TLS. If that needs other nodes, it is written once they are up.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a stopping node waits for its running SQL statements.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a stopping node stays up so that requests in flight can arrive and be redirected.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub data_dir: PathBuf,
    /// Port 0 selects any port that is free for both UDP and TCP.
    pub listen: SocketAddr,
    /// The address for clients and other nodes. It defaults to the node's address among the founders, or to `listen`.
    pub advertise: Option<String>,
    pub kafka_listen: Listen,
    /// The address for Kafka clients, if it differs from the Kafka listener's.
    pub kafka_advertise: Option<String>,
    pub pg_listen: Listen,
    pub id: Option<NodeId>,
    pub bootstrap: Bootstrap,
    /// If set, the node joins only this cluster, and never founds one.
    pub cluster_id: Option<u64>,
    pub rack: Option<String>,
    pub shards: Option<u32>,
    pub memory: MemoryBudget,
    pub rebuild_bytes_per_second: u64,
    pub scrub_interval: Duration,
    pub reach: Reach,
    pub query_timeout: Duration,
    /// If set, the node requires TLS, a login and authorization for every request.
    pub tls: Option<TlsFiles>,
    /// The users to whom no ACL and no quota applies.
    pub administrators: BTreeSet<String>,
    /// Allows listening beyond loopback without TLS, although anyone who reaches the node can then do anything.
    pub insecure: bool,
    /// Lets a data directory that has run with TLS start without it.
    pub allow_without_tls: bool,
    /// The first of these keys encrypts the secrets' keys in the data directory. Any of them may decrypt those keys.
    pub secrets_keys: Vec<SecretKey>,
    /// The defaults for topics that Kafka clients create.
    pub topic_defaults: TopicDefaults,
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self {
            data_dir: "logmill-data".into(),
            listen: ([127, 0, 0, 1], 7450).into(),
            advertise: None,
            kafka_listen: Listen::Usual,
            kafka_advertise: None,
            pg_listen: Listen::Usual,
            id: None,
            bootstrap: Bootstrap::Alone,
            cluster_id: None,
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
            allow_without_tls: false,
            secrets_keys: Vec::new(),
            topic_defaults: TopicDefaults { partitions: 1, creates_on_first_use: true },
        }
    }
}

pub struct Node {
    service: Arc<Service>,
    address: SocketAddr,
    gateway: Gateway,
    pg_gateway: postgres::Gateway,
    endpoint: quinn::Endpoint,
    _accepting: AbortOnDropHandle<()>,
    _reloading: Option<AbortOnDropHandle<()>>,
}

impl Node {
    /// Starts a node and returns once it is serving. A new node first waits until it has joined its cluster.
    pub fn start(options: NodeOptions, engines: Engines) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let chosen = [Some(options.listen), options.kafka_listen.chosen(), options.pg_listen.chosen()];
            let needs_loopback = options.tls.is_none() && !options.insecure;
            let is_exposed = |address: &SocketAddr| needs_loopback && !address.ip().to_canonical().is_loopback();
            if let Some(exposed) = chosen.into_iter().flatten().find(is_exposed) {
                return Err(Error::invalid(format!("anyone who can reach {exposed} could read and delete all data"))
                .with_help("give --tls-cert, --tls-key and --tls-ca, which `logmill certs` makes, or --insecure on a trusted network"));
            }
            let cannot_listen = |cause: io::Error| {
                Error::invalid(format!("cannot listen on {}: {cause}", options.listen))
                    .with_help("stop what uses the port, or choose another address with --listen")
            };
            // Bind first, so that a client that connects during recovery waits in the socket's queue.
            let (tcp, udp) = bind(options.listen).map_err(cannot_listen)?;
            let address = tcp.local_addr().map_err(cannot_listen)?;
            tcp.set_nonblocking(true).map_err(cannot_listen)?;
            let tcp = tokio::net::TcpListener::from_std(tcp).map_err(cannot_listen)?;
            let for_kafka = options.kafka_listen.bind(&kafka::PORT)?;
            let for_postgres = options.pg_listen.bind(&postgres::PORT)?;
            let files = OpenFiles::claim();
            let bound = [&for_kafka, &for_postgres].map(|port| port.as_ref().map(|(_, address)| *address));
            let cluster = options.for_cluster(address, bound, files)?;
            let has_peers = !matches!(options.bootstrap, Bootstrap::Alone);
            let (certificates, reloading) =
                options.tls.clone().map(|it| Certificates::load(it, &options.data_dir, has_peers)).transpose()?.unzip();
            let reloading = reloading.map(|reloading| AbortOnDropHandle::new(tokio::spawn(reloading)));
            let guard = RequestGuard { only_host: needs_loopback.then(|| tls::host(&cluster.address).to_owned()) };
            let network = Arc::new(QuicNetwork::new(certificates.clone()));
            let stores = Arc::new(options.stores(files));
            let env = options.env(network.clone(), stores.clone());
            let directory = options.claim_directory(&env, &cluster)?;
            let was_secured = directory.has(Mark::Secured)?;
            options.check_still_secured(was_secured)?;
            let connections = options.memory.connections();
            let port =
                endpoint::open(udp, directory.secret(), (&options.memory, connections.clone()), certificates.clone())
                    .map_err(cannot_listen)?;
            let (endpoint, opened) = (port.endpoint.clone(), Arc::new(SetOnce::new()));
            let accepting = AbortOnDropHandle::new(tokio::spawn(endpoint::accept(port, network, opened.clone())));
            // If the file cannot be opened, the node runs without detecting jobs that crash it.
            let crashes = CrashRecord::open(&options.data_dir).ok();
            let service = Service::open(env, directory, cluster, options.limits(), engines, crashes).await?;
            let lifecycle = service.cluster.lifecycle();
            lifecycle.spawn_endless("measuring memory", options.memory.clone().measure(stores));
            let ballast = data_dir::keep_ballast(options.data_dir.clone(), DISK_RESERVE_BYTES);
            lifecycle.spawn_endless("keeping room on the disk", ballast);
            // The first release wrote no `Mark::Secured`, but only a node with TLS creates the audit topic.
            let was_secured = was_secured || service.cluster.catalog().topics.contains_key(AUDIT_TOPIC);
            if let Err(refusal) = options.check_still_secured(was_secured) {
                return service.cluster.close().await.and(Err(refusal));
            }
            if was_secured && certificates.is_none() {
                tracing::warn!("the node has run with TLS, and now lets anyone in");
                let (written, writing) = tokio::sync::oneshot::channel();
                lifecycle.spawn(service.authorizer.clone().audit_start_without_tls().map(|()| _ = written.send(())));
                let _ = timeout(AUDIT_TIMEOUT, writing).await;
            }
            if let Some(certificates) = certificates.clone() {
                let cluster = service.cluster.clone();
                lifecycle.spawn(async move {
                    certificates.first_revocation_list().await;
                    // Keep retrying, since the write fails while the disk is full.
                    while cluster.directory().mark(Mark::HasRevoked).is_err() {
                        tokio::time::sleep(Duration::from_secs(2)).await;
                    }
                });
                service.authorizer.secure(options.administrators);
            }
            let _ = opened.set(service.clone());
            let listen = |name, listener, max_connections, config| Listener {
                runs_inline: false,
                name,
                listener,
                max_connections,
                memory: connections.clone(),
                certificates: certificates.clone(),
                config,
            };
            if let Some((listener, address)) = for_kafka {
                tracing::info!("listening for Kafka's clients on {address}");
                let listener = listen("Kafka", listener, files.kafka_connections(), |it| &it.server);
                kafka::serve(&service, listener, options.topic_defaults);
            }
            let pg_gateway = postgres::Gateway::new(&options.memory.pool, options.query_timeout);
            if let Some((listener, address)) = for_postgres {
                tracing::info!("listening for PostgreSQL's clients on {address}");
                let listener = listen("PostgreSQL", listener, files.postgres_connections(), |it| &it.postgres);
                postgres::serve(&service, listener, pg_gateway.clone());
            }
            let gateway = Gateway::new(service.clone(), options.query_timeout);
            http::serve(gateway.clone(), guard, listen("gRPC and HTTP", tcp, files.http_connections(), |it| &it.http));
            Ok(Self { service, address, gateway, pg_gateway, endpoint, _accepting: accepting, _reloading: reloading })
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Resolves if a fault stops the node. [`Node::close`] then returns the fault.
    pub async fn failed(&self) {
        self.service.cluster.lifecycle().stopping().await;
    }

    /// Stops the node. In a cluster, it first hands its work over to the other nodes.
    pub fn close(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let cluster = &self.service.cluster;
            let leaving = async {
                let statements_ended = join(self.gateway.refuse_new_calls(), self.pg_gateway.end_sessions());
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
            self.service.cluster.close().await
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

impl NodeOptions {
    fn claim_directory(&self, env: &Env, cluster: &ClusterOptions) -> Result<Directory> {
        data_dir::release_ballast_if_full(&self.data_dir);
        let directory = Directory::claim(env.disk.clone(), &*env.random, cluster)?;
        data_dir::keep_private(&self.data_dir);
        if self.tls.is_some() {
            directory.mark(Mark::Secured)?;
        }
        Ok(directory)
    }

    fn check_still_secured(&self, was_secured: bool) -> Result<()> {
        if !was_secured || self.tls.is_some() || self.allow_without_tls {
            return Ok(());
        }
        let dir = self.data_dir.display();
        Err(Error::invalid(format!("{dir} has run with TLS, and without it anyone could read it")).with_help(
            "give --tls-cert, --tls-key and --tls-ca again. To run with no logins, give --allow-without-tls",
        ))
    }

    fn for_cluster(
        &self,
        listening_at: SocketAddr,
        [for_kafka, for_postgres]: [Option<SocketAddr>; 2],
        files: OpenFiles,
    ) -> Result<ClusterOptions> {
        let listed =
            if let Bootstrap::Found(peers) = &self.bootstrap { self.id.and_then(|id| peers.get(&id)) } else { None };
        let address = self.advertise.as_ref().or(listed).cloned().unwrap_or_else(|| listening_at.to_string());
        let is_nowhere = address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified());
        if is_nowhere && !matches!(self.bootstrap, Bootstrap::Alone) {
            return Err(Error::invalid(format!("no other node can reach this one at {address}"))
                .with_help("add --advertise HOST:PORT"));
        }
        Ok(ClusterOptions {
            dir: self.data_dir.clone(),
            node: self.id,
            kafka_address: for_kafka.map(|at| self.kafka_advertise.clone().unwrap_or_else(|| advertised(at, &address))),
            pg_address: for_postgres.map(|at| advertised(at, &address)),
            address,
            rack: self.rack.clone(),
            bootstrap: self.bootstrap.clone(),
            cluster_id: self.cluster_id,
            secrets_keys: self.secrets_keys.clone(),
            shards: self.shards,
            max_partitions: files.partitions(),
            log_file_bytes: LOG_FILE_BYTES,
            log_files: LOG_FILES,
            recent_batch_bytes: self.memory.recent_batch_bytes(),
            unwritten_batch_bytes: self.memory.unwritten_batch_bytes(),
            transfer_bytes_per_second: self.rebuild_bytes_per_second,
            scrub_interval: self.scrub_interval,
        })
    }

    fn stores(&self, files: OpenFiles) -> RocksStores {
        let (memory, databases) = (&self.memory, self.shards.unwrap_or(DEFAULT_SHARDS) as usize + 1);
        RocksStores::new(memory.pool.block_cache_bytes(), memory.write_buffer_bytes(), databases)
            .with_open_files(files.for_each_database(databases))
    }

    fn env(&self, network: Arc<QuicNetwork>, stores: Arc<RocksStores>) -> Env {
        let random = || {
            let bytes = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system gives random bytes");
            u64::from_le_bytes(bytes.expose())
        };
        Env {
            disk: Arc::new(OsDisk),
            stores,
            memory: self.memory.pool.clone(),
            network,
            threads: Arc::new(SystemThreads),
            clock: Arc::new(SystemClock),
            random: Arc::new(random),
        }
    }

    fn limits(&self) -> Limits {
        Limits {
            proposal_bytes: self.memory.sixteenth(),
            disk_reserve_bytes: DISK_RESERVE_BYTES,
            queue_bytes: QUEUE_BYTES,
            ride_bytes: RIDE_BYTES,
            threads: tokio::runtime::Handle::current().metrics().num_workers(),
            state_cache_bytes: usize::MAX,
            compaction_bytes: self.memory.sixteenth(),
            group_bytes: self.memory.sixteenth(),
            clock_doubt: CLOCK_DOUBT,
        }
    }
}

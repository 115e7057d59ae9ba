//! A node's settings: its flags, and the file that can stand in for them.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use logmill_client::{Error, Result};
use logmill_server::{Bootstrap, Listen, MemoryBudget, NodeOptions, SecretKey, TlsFiles, TopicDefaults};
use logmill_types::NodeId;
use logmill_types::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_types::routes::check_address;
use logmill_types::storage::Reach;
use logmill_types::units::{excerpt, parse_duration, parse_size};
use serde::{Deserialize, Deserializer};

type Peers = BTreeMap<NodeId, String>;

#[derive(clap::Args, Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where the node keeps its data [default: logmill-data]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "data_dir")]
    data_dir: Option<PathBuf>,

    /// One port: UDP for records and other nodes, TCP for administration [default: 127.0.0.1:7450]
    #[arg(long, value_name = "HOST:PORT", value_parser = socket)]
    #[serde(deserialize_with = "socket_setting")]
    listen: Option<SocketAddr>,

    /// Where clients and other nodes reach this one [default: its address in --peers, or else --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = check_address)]
    #[serde(deserialize_with = "address_setting")]
    advertise: Option<String>,

    /// Where Kafka's clients connect [default: 127.0.0.1:9092, or any free port if that is taken]
    #[arg(long, value_name = "HOST:PORT", value_parser = socket)]
    #[serde(alias = "kafka_listen", deserialize_with = "socket_setting")]
    kafka_listen: Option<SocketAddr>,

    /// Where Kafka's clients are told to reach this node [default: --kafka-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = check_address)]
    #[serde(alias = "kafka_advertise", deserialize_with = "address_setting")]
    kafka_advertise: Option<String>,

    /// Where PostgreSQL's clients connect [default: 127.0.0.1:5450, or any free port if that is taken]
    #[arg(long, value_name = "HOST:PORT|off", value_parser = socket_or_off)]
    #[serde(alias = "pg_listen", deserialize_with = "socket_or_off_setting")]
    pg_listen: Option<Listen>,

    /// The partitions of a topic that a Kafka client creates without giving a number [default: 1]
    #[arg(long, value_name = "N")]
    #[serde(alias = "num_partitions")]
    num_partitions: Option<u32>,
    /// Whether a Kafka client's first use of a topic creates it [default: true]
    #[arg(long, value_name = "true|false")]
    #[serde(alias = "auto_create_topics")]
    auto_create_topics: Option<bool>,
    /// This node's id in its cluster, from 1 to 65535
    #[arg(long, value_name = "N")]
    #[serde(alias = "node_id")]
    node_id: Option<u64>,

    /// Found a cluster of these nodes. Give each of them the same list
    #[arg(long, value_name = "1=HOST:PORT,2=…", value_parser = peers, conflicts_with = "join")]
    #[serde(deserialize_with = "peers_setting")]
    peers: Option<Peers>,

    /// Join the cluster of the node at this address, which may be alone
    #[arg(long, value_name = "HOST:PORT", value_parser = check_address)]
    #[serde(deserialize_with = "address_setting")]
    join: Option<String>,

    /// Run only in the cluster with this id, which `cluster status` shows, and never begin a new one
    #[arg(long, value_name = "ID", value_parser = cluster_id)]
    #[serde(alias = "cluster_id", deserialize_with = "cluster_id_setting")]
    cluster_id: Option<u64>,
    /// Nodes that can fail together share a name. A shard's replicas go to different racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,

    /// The number of Raft groups, fixed when the cluster is founded [default: 8]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,

    /// The most memory that the node uses [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(deserialize_with = "size_setting")]
    memory: Option<u64>,

    /// The most that this node sends each second to fill new replicas [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    #[serde(alias = "rebuild_rate", deserialize_with = "rate_setting")]
    rebuild_rate: Option<u64>,

    /// The pause between two checks of all stored data [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = pause)]
    #[serde(alias = "scrub_interval", deserialize_with = "pause_setting")]
    scrub_interval: Option<Duration>,

    /// A host that sinks may write to, as HOST, HOST:PORT or *.DOMAIN. Repeat it for more [default: any]
    #[arg(long, value_name = "HOST")]
    #[serde(alias = "allow_host")]
    allow_host: Vec<String>,

    /// A folder or s3://BUCKET/PATH for sinks, savepoints and exports. Repeat it for more [default: any]
    #[arg(long, value_name = "URL")]
    #[serde(alias = "allow_folder")]
    allow_folder: Vec<String>,

    /// The longest that a SELECT, an INSERT or a `job verify` may run [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = pause)]
    #[serde(alias = "query_timeout", deserialize_with = "pause_setting")]
    query_timeout: Option<Duration>,

    /// The node's certificate. With it, everything needs TLS, a login and an ACL
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_cert")]
    tls_cert: Option<PathBuf>,

    /// The certificate's key
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_key")]
    tls_key: Option<PathBuf>,

    /// The CAs whose nodes and users are believed
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_ca")]
    tls_ca: Option<PathBuf>,

    /// Lists of the certificates that those CAs have revoked [default: crl.pem beside --tls-ca, if it is there]
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "tls_crl")]
    tls_crl: Option<PathBuf>,
    /// A file with a random text, under which the keys of secrets are stored. To change it, give the new one first
    #[arg(long, value_name = "FILE")]
    #[serde(alias = "secrets_key")]
    secrets_key: Vec<PathBuf>,
    /// A user who may do everything. Repeat it for more [default: admin]
    #[arg(long, value_name = "NAME")]
    admin: Vec<String>,

    /// How the log is written to stderr [default: text]
    #[arg(long, value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    log_format: Option<LogFormat>,

    /// Listen on an address other than loopback, without TLS. Anyone who can reach it can do anything
    #[arg(long)]
    insecure: bool,

    /// Start a data directory that has run with TLS without it, and so with no logins. The audit topic records that
    #[arg(long)]
    #[serde(alias = "allow_without_tls")]
    allow_without_tls: bool,
    /// A TOML file with any of these settings, under the same names. A flag wins over it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

fn socket(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    addresses.ok_or_else(|| Error::invalid("it is not an address").with_help("write HOST:PORT, such as 127.0.0.1:7450"))
}

fn socket_or_off(text: &str) -> Result<Listen> {
    if text == "off" {
        return Ok(Listen::Off);
    }
    socket(text).map(Listen::At).map_err(|error| error.with_help("write HOST:PORT, such as 127.0.0.1:5450, or `off`"))
}

fn peers(text: &str) -> Result<Peers> {
    let mut peers = Peers::new();
    for peer in text.split(',').map(str::trim) {
        let wrong = |why: &str| {
            Error::invalid(format!("`{}` {why}", excerpt(peer))).with_help("write 1=HOST:PORT,2=HOST:PORT,3=HOST:PORT")
        };
        let parsed =
            peer.split_once('=').and_then(|(id, address)| Some((NodeId(id.trim().parse().ok()?), address.trim())));
        let (id, address) = parsed.ok_or_else(|| wrong("is not a node's id and address"))?;
        if peers.values().any(|other| other == address) || peers.insert(id, check_address(address)?).is_some() {
            return Err(wrong("repeats an id or an address"));
        }
    }
    Ok(peers)
}

fn cluster_id(text: &str) -> Result<u64> {
    u64::from_str_radix(text.trim_start_matches("logmill-"), 16)
        .map_err(|_| Error::invalid("it is not a cluster's id").with_help("`logmill cluster status` shows that"))
}

fn read_key(path: &Path) -> Result<SecretKey> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::invalid(cause.to_string()));
    let help = "check the path. For a directory that has no key yet, make one with `openssl rand -base64 32`";
    let key = text.and_then(|text| SecretKey::derive(&text));
    key.map_err(|error| error.context(format!("{} cannot be a --secrets-key", path.display())).with_help(help))
}

/// Parses a rate of at least 1 MiB. Below that, the gaps between a transfer's chunks would look like a stall.
fn rate(text: &str) -> Result<u64> {
    Some(parse_size(text)?).filter(|rate| *rate >= 1 << 20).ok_or_else(|| Error::invalid("the least is 1MiB"))
}

fn pause(text: &str) -> Result<Duration> {
    let millis = Some(parse_duration(text)?).filter(|millis| *millis >= 1000);
    Ok(Duration::from_millis(millis.ok_or_else(|| Error::invalid("the least is 1s"))? as u64))
}

/// Defines deserializers that parse a setting in the file as the same text that its flag takes.
macro_rules! settings {
    ($($name:ident: $kind:ty = $parse:ident;)*) => {$(
        fn $name<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<$kind>, D::Error> {
            $parse(&String::deserialize(setting)?).map(Some).map_err(serde::de::Error::custom)
        }
    )*};
}

settings! {
    socket_setting: SocketAddr = socket;
    socket_or_off_setting: Listen = socket_or_off;
    address_setting: String = check_address;
    peers_setting: Peers = peers;
    cluster_id_setting: u64 = cluster_id;
    size_setting: u64 = parse_size;
    rate_setting: u64 = rate;
    pause_setting: Duration = pause;
}

fn read_config(path: &Path) -> Result<Settings> {
    let wrong = |cause: String| Error::invalid(format!("{} cannot be read: {}", path.display(), cause.trim_end()));
    let text = std::fs::read_to_string(path).map_err(|cause| wrong(cause.to_string()))?;
    toml::from_str(&text).map_err(|cause| wrong(cause.to_string()))
}

impl Settings {
    pub fn options(self) -> Result<(NodeOptions, LogFormat)> {
        let (file, default) =
            (self.config.as_deref().map(read_config).transpose()?.unwrap_or_default(), NodeOptions::default());
        let bootstrap = match (self.peers, self.join, file.peers, file.join) {
            (None, None, Some(_), Some(_)) => {
                return Err(Error::invalid("the settings have both `peers` and `join`").with_help("keep one of them"));
            }
            (Some(peers), ..) | (None, None, Some(peers), _) => Bootstrap::Found(peers),
            (None, Some(address), ..) | (None, None, None, Some(address)) => Bootstrap::Join(address),
            (None, None, None, None) => Bootstrap::Alone,
        };
        let revocations = self.tls_crl.or(file.tls_crl);
        let tls = match (self.tls_cert.or(file.tls_cert), self.tls_key.or(file.tls_key), self.tls_ca.or(file.tls_ca)) {
            (Some(certificate), Some(key), Some(authority)) => {
                Some(TlsFiles { certificate, key, authority, revocations })
            }
            (None, None, None) if revocations.is_none() => None,
            _ => {
                return Err(Error::invalid("TLS needs all of --tls-cert, --tls-key and --tls-ca")
                    .with_help("`logmill certs` makes them, as node.pem, node-key.pem and ca.pem"));
            }
        };
        let administrators = [self.admin, file.admin].into_iter().find(|named| !named.is_empty());
        let partitions = self.num_partitions.or(file.num_partitions).unwrap_or(default.topic_defaults.partitions);
        if !(1..=MAX_PARTITIONS_PER_TOPIC).contains(&partitions) {
            return Err(Error::invalid(format!("--num-partitions must be from 1 to {MAX_PARTITIONS_PER_TOPIC}")));
        }
        let creates_on_first_use = self.auto_create_topics.or(file.auto_create_topics).unwrap_or(true);
        let key_files = if self.secrets_key.is_empty() { file.secrets_key } else { self.secrets_key };
        let rebuild_rate = self.rebuild_rate.or(file.rebuild_rate);
        let options = NodeOptions {
            data_dir: self.data_dir.or(file.data_dir).unwrap_or(default.data_dir),
            listen: self.listen.or(file.listen).unwrap_or(default.listen),
            advertise: self.advertise.or(file.advertise),
            kafka_listen: self.kafka_listen.or(file.kafka_listen).map_or(default.kafka_listen, Listen::At),
            kafka_advertise: self.kafka_advertise.or(file.kafka_advertise),
            pg_listen: self.pg_listen.or(file.pg_listen).unwrap_or(default.pg_listen),
            id: self.node_id.or(file.node_id).map(NodeId),
            bootstrap,
            rack: self.rack.or(file.rack),
            shards: self.shards.or(file.shards),
            memory: self.memory.or(file.memory).map_or(Ok(default.memory), MemoryBudget::new)?,
            rebuild_bytes_per_second: rebuild_rate.unwrap_or(default.rebuild_bytes_per_second),
            scrub_interval: self.scrub_interval.or(file.scrub_interval).unwrap_or(default.scrub_interval),
            reach: Reach {
                hosts: if self.allow_host.is_empty() { file.allow_host } else { self.allow_host },
                folders: if self.allow_folder.is_empty() { file.allow_folder } else { self.allow_folder },
            },
            query_timeout: self.query_timeout.or(file.query_timeout).unwrap_or(default.query_timeout),
            tls,
            administrators: administrators.map_or(default.administrators, |named| named.into_iter().collect()),
            insecure: self.insecure || file.insecure,
            allow_without_tls: self.allow_without_tls || file.allow_without_tls,
            cluster_id: self.cluster_id.or(file.cluster_id),
            secrets_keys: key_files.iter().map(|path| read_key(path)).collect::<Result<_>>()?,
            topic_defaults: TopicDefaults { partitions, creates_on_first_use },
        };
        Ok((options, self.log_format.or(file.log_format).unwrap_or_default()))
    }
}

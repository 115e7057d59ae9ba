//! How a new data directory gets into a cluster.
//!
//! It asks the nodes that it was told of. One that is in a cluster lets it in. The founder with the lowest id starts a
//! cluster only once every other founder has said that it is new too, so a wiped node can never start a second one.
//! A node that has heard from an older cluster remembers that, and founds none even if all the others are wiped too.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use logmill_proto::catalog::Change;
use logmill_proto::nodes::{Node, NodeChange, Role};
use logmill_proto::{CatalogVersion, Error, ErrorKind, NodeId, RequestId, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::directory::{Admission, Mark};
use crate::network::{Lane, Pipe, broken};
use crate::protocol::{Applicant, Opening, Verdict};
use crate::{Cluster, ClusterOptions, DEFAULT_SHARDS, Directory, Entrance, Env, version};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

const DATA_IS_MISSING: &str = "its data directory is empty too, but these nodes had a cluster, so they found no new one. \
    Start a node that has the data. To begin again without it, stop all nodes, empty their directories, and leave out \
    --cluster-id";

pub(crate) fn describe(directory: &Directory, options: &ClusterOptions) -> Node {
    directory.read(|identity| Node {
        id: identity.node,
        address: options.address.clone(),
        rack: options.rack.clone(),
        directory: identity.directory,
        admitted: identity.admission.as_ref().map(|admission| admission.admitted).unwrap_or_default(),
        role: Role::Serving,
    })
}

/// Waits for as long as it takes.
pub(crate) async fn obtain(env: &Env, directory: &Directory, options: &ClusterOptions) -> Result<Admission> {
    if let Some(admission) = directory.read(|identity| identity.admission.clone()) {
        return Ok(admission);
    }
    let me = Mutex::new(Applicant {
        node: describe(directory, options),
        shards: options.shards,
        founders: options.founders().cloned(),
        cluster: options.cluster_id,
        knows_of_cluster: options.cluster_id.is_some() || directory.has(Mark::OlderCluster)?,
    });
    let (admission, mut addresses, is_founding) = tokio::select! {
        biased;
        outcome = apply(env, directory, &me, &options.entrance) => outcome?,
        () = answer_as_new(env, &me) => unreachable!("it answers for ever"),
    };
    addresses.remove(&me.lock().node.id);
    directory.update(|identity| {
        (identity.admission, identity.addresses) = (Some(admission.clone()), addresses);
        identity.is_founding = is_founding;
    })?;
    Ok(admission)
}

async fn answer_as_new(env: &Env, me: &Mutex<Applicant>) {
    let answer = async |mut pipe: Pipe| {
        let opening = Opening::receive(&mut pipe).await;
        let me = me.lock().clone();
        let verdict = match opening {
            Ok(Opening::CheckVersion) => return pipe.sender.send(&Ok::<_, Error>(())).await,
            Ok(Opening::Apply(_)) => Ok(Verdict::AlsoNew(me)),
            Ok(Opening::Call { .. }) => Err(Error::unavailable(format!("node {} is in no cluster yet", me.node.id))),
            Err(error) => Err(error),
        };
        pipe.sender.send(&verdict).await
    };
    let mut answering = FuturesUnordered::new();
    loop {
        tokio::select! {
            pipe = env.network.accept() => answering.push(answer(pipe)),
            Some(_) = answering.next() => {}
        }
    }
}

/// Returns the other nodes' addresses too, and whether this node has founded the cluster.
async fn apply(
    env: &Env,
    directory: &Directory,
    applicant: &Mutex<Applicant>,
    entrance: &Entrance,
) -> Result<(Admission, BTreeMap<NodeId, String>, bool)> {
    let me = &applicant.lock().clone();
    let others: Vec<_> = match entrance {
        Entrance::Alone => Vec::new(),
        Entrance::Found(peers) => peers.iter().filter(|(id, _)| **id != me.node.id).map(|(_, at)| at).collect(),
        Entrance::Join(address) => vec![address],
    };
    if me.knows_of_cluster && others.is_empty() {
        return Err(Error::invalid("the data directory is empty, and this node belongs to a cluster that exists")
            .with_help("check --data-dir, and that its disk is mounted. To replace a node, add --join"));
    }
    let ask = |address, pause| async move {
        sleep(pause).await;
        (address, timeout(ANSWER_TIMEOUT, ask(env, me, address)).await.unwrap_or_else(|_| Err(broken("no answer"))))
    };
    let mut asking: FuturesUnordered<_> = others.iter().map(|address| ask(address.as_str(), Duration::ZERO)).collect();
    let is_first = me.founders.iter().flat_map(BTreeMap::keys).all(|id| *id >= me.node.id);
    // By their addresses, the nodes whose last answer was that they are new.
    let (mut new, mut remind_at) = (BTreeMap::new(), Instant::now() + REMINDER_INTERVAL / 2);
    while !(is_first && new.len() == others.len()) {
        let Some((address, verdict)) = asking.next().await else { break };
        new.remove(address);
        let waiting_for = match verdict {
            Ok(Verdict::Welcome(admission, addresses)) => return Ok((admission, addresses, false)),
            Ok(Verdict::Later(why)) => {
                directory.mark(Mark::OlderCluster)?;
                applicant.lock().knows_of_cluster = true;
                Some(why)
            }
            Ok(Verdict::AlsoNew(other)) if other.knows_of_cluster || applicant.lock().knows_of_cluster => {
                Some(DATA_IS_MISSING.to_owned())
            }
            Ok(Verdict::AlsoNew(other)) if me.founders.is_some() && other.founders.is_some() => {
                check_agreement(me, &other, address)?;
                new.insert(address, other);
                None
            }
            Ok(Verdict::AlsoNew(_)) => Some("it is in no cluster yet".to_owned()),
            Err(error) if error.is_retriable() => Some(error.message().to_owned()),
            Err(error) => return Err(error.context(format!("the node at {address} refused this one"))),
        };
        if let Some(why) = waiting_for.filter(|_| Instant::now() >= remind_at) {
            tracing::warn!("this node is in no cluster yet, and is waiting for {address}: {why}");
            remind_at = Instant::now() + REMINDER_INTERVAL;
        }
        asking.push(ask(address, RETRY_PAUSE));
    }
    let new: BTreeMap<_, _> = new.into_values().chain([me.clone()]).map(|founder| (founder.node.id, founder)).collect();
    let shards = new.values().find_map(|founder| founder.shards).unwrap_or(DEFAULT_SHARDS);
    let founders: Vec<_> = new.into_values().map(|founder| founder.node).collect();
    let addresses = founders.iter().map(|node| (node.id, node.address.clone())).collect();
    Ok((Admission { cluster: (env.random)(), shards, founders, admitted: CatalogVersion(0) }, addresses, true))
}

async fn ask(env: &Env, me: &Applicant, address: &str) -> Result<Verdict> {
    version::check_node(env, address).await?;
    let mut pipe = env.network.connect(address, Lane::Control).await?;
    Opening::Apply(me.clone()).send(&mut pipe).await?;
    pipe.receiver.reply().await
}

fn check_agreement(me: &Applicant, other: &Applicant, address: &str) -> Result<()> {
    let listed_at = me.founders.as_ref().and_then(|founders| founders.get(&other.node.id));
    let difference = if me.founders != other.founders {
        "has another list in --peers".to_owned()
    } else if other.node.id == me.node.id || listed_at.is_none_or(|listed_at| listed_at != address) {
        format!("has --node-id {}, and --peers gives it another", other.node.id)
    } else if me.shards.zip(other.shards).is_some_and(|(own, theirs)| own != theirs) {
        "has another number in --shards".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the node at {address} {difference}")).with_help("make the founders' flags agree"))
}

impl Cluster {
    pub(crate) async fn admit(&self, applicant: Applicant) -> Result<Verdict> {
        let Applicant { node, shards, cluster, .. } = applicant;
        let (mut admission, own) = (self.admission.clone(), &self.local.options.address);
        if shards.is_some_and(|shards| shards != admission.shards) {
            let problem = format!("its cluster has {} shards", admission.shards);
            return Err(Error::invalid(problem).with_help("leave out --shards"));
        }
        if cluster.is_some_and(|cluster| cluster != admission.cluster) {
            let problem = format!("it is in cluster {:016x}", admission.cluster);
            return Err(Error::invalid(problem).with_help("check --cluster-id, and --join or --peers"));
        }
        if own.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified()) {
            return Err(Error::invalid(format!("it gives {own} as its address, at which no other node can reach it"))
                .with_help("restart it with --advertise HOST:PORT"));
        }
        let is_it = |known: &Node| (known.id, known.directory) == (node.id, node.directory);
        admission.admitted = match admission.founders.iter().any(is_it) {
            true => CatalogVersion(0),
            false => match self.admit_to_catalog(node).await {
                Err(error) if error.is_retriable() => return Ok(Verdict::Later(error.message().to_owned())),
                admitted => admitted?,
            },
        };
        Ok(Verdict::Welcome(admission, self.addresses()))
    }

    async fn admit_to_catalog(&self, node: Node) -> Result<CatalogVersion> {
        let id = node.id;
        if self.view().is_up(id) {
            // At the same address it is the applicant's own forerunner, whose end has yet to be noticed.
            let address = self.addresses().remove(&id).unwrap_or_default();
            let kind = if address == node.address { ErrorKind::Unavailable } else { ErrorKind::Conflict };
            return Err(Error::new(kind, format!("node {id} is up, at {address}"))
                .with_help("choose another --node-id, or stop that node to replace it"));
        }
        self.change_catalog(RequestId::default(), Change::Nodes(NodeChange::Admit(node.clone()))).await?;
        let catalog = self.fresh_catalog().await?;
        let row = catalog.catalog.nodes.get(&id).filter(|row| row.directory == node.directory);
        row.map(|row| row.admitted).ok_or_else(|| Error::unavailable(format!("two nodes are joining as node {id}")))
    }
}

//! Brings a new data directory into a cluster, by joining one or by founding one.
//!
//! The node asks its configured peers, and any peer that is in a cluster admits it. The founder with the lowest id
//! starts a cluster only once every other founder has said that it is new too, so a wiped node never starts a second
//! one. A node that has heard from an older cluster remembers that, and founds none even if all others are wiped.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use logmill_catalog::nodes::{Node, Role};
use logmill_types::{CatalogVersion, Error, NodeId, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::directory::{ClusterIdentity, Mark};
use crate::network::{Pipe, TrafficClass, broken};
use crate::protocol::{JoinRequest, JoinResponse, Opening};
use crate::{Bootstrap, ClusterOptions, DEFAULT_SHARDS, Directory, Env, upgrade};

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

/// Returns the directory's cluster identity. A new directory first joins or founds a cluster, with no timeout.
pub(crate) async fn obtain(env: &Env, directory: &Directory, options: &ClusterOptions) -> Result<ClusterIdentity> {
    if let Some(admission) = directory.read(|identity| identity.admission.clone()) {
        return Ok(admission);
    }
    let me = Mutex::new(JoinRequest {
        node: describe(directory, options),
        shards: options.shards,
        founders: options.founders().cloned(),
        cluster: options.cluster_id,
        knows_of_cluster: options.cluster_id.is_some() || directory.has(Mark::OlderCluster)?,
    });
    let (admission, mut addresses, is_founding) = tokio::select! {
        biased;
        outcome = apply(env, directory, &me, &options.bootstrap) => outcome?,
        () = answer_as_new(env, &me) => unreachable!("it answers for ever"),
    };
    addresses.remove(&me.lock().node.id);
    directory.update(|identity| {
        (identity.admission, identity.addresses) = (Some(admission.clone()), addresses);
        identity.is_founding = is_founding;
    })?;
    Ok(admission)
}

async fn answer_as_new(env: &Env, me: &Mutex<JoinRequest>) {
    let answer = async |mut pipe: Pipe| {
        let opening = Opening::receive(&mut pipe).await;
        let me = me.lock().clone();
        let response = match opening {
            Ok(Opening::CheckVersion) => return pipe.sender.send(&Ok::<_, Error>(())).await,
            Ok(Opening::Apply(_)) => Ok(JoinResponse::AlsoNew(me)),
            Ok(Opening::Call { .. }) => Err(Error::unavailable(format!("node {} is in no cluster yet", me.node.id))),
            Err(error) => Err(error),
        };
        pipe.sender.send(&response).await
    };
    let mut answering = FuturesUnordered::new();
    loop {
        tokio::select! {
            pipe = env.network.accept() => answering.push(answer(pipe)),
            Some(_) = answering.next() => {}
        }
    }
}

/// Joins or founds a cluster. Returns its identity, the nodes' addresses, and whether this node founded it.
async fn apply(
    env: &Env,
    directory: &Directory,
    request: &Mutex<JoinRequest>,
    bootstrap: &Bootstrap,
) -> Result<(ClusterIdentity, BTreeMap<NodeId, String>, bool)> {
    let me = &request.lock().clone();
    let others: Vec<_> = match bootstrap {
        Bootstrap::Alone => Vec::new(),
        Bootstrap::Found(peers) => peers.iter().filter(|(id, _)| **id != me.node.id).map(|(_, at)| at).collect(),
        Bootstrap::Join(address) => vec![address],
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
    // `new` holds the nodes whose last answer was that they are new, keyed by address.
    let (mut new, mut remind_at) = (BTreeMap::new(), Instant::now() + REMINDER_INTERVAL / 2);
    while !(is_first && new.len() == others.len()) {
        let Some((address, response)) = asking.next().await else { break };
        new.remove(address);
        let waiting_for = match response {
            Ok(JoinResponse::Welcome(admission, addresses)) => return Ok((admission, addresses, false)),
            Ok(JoinResponse::Later(why)) => {
                directory.mark(Mark::OlderCluster)?;
                request.lock().knows_of_cluster = true;
                Some(why)
            }
            Ok(JoinResponse::AlsoNew(other)) if other.knows_of_cluster || request.lock().knows_of_cluster => {
                Some(DATA_IS_MISSING.to_owned())
            }
            Ok(JoinResponse::AlsoNew(other)) if me.founders.is_some() && other.founders.is_some() => {
                check_agreement(me, &other, address)?;
                new.insert(address, other);
                None
            }
            Ok(JoinResponse::AlsoNew(_)) => Some("it is in no cluster yet".to_owned()),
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
    Ok((ClusterIdentity { cluster: (env.random)(), shards, founders, admitted: CatalogVersion(0) }, addresses, true))
}

async fn ask(env: &Env, me: &JoinRequest, address: &str) -> Result<JoinResponse> {
    upgrade::check_node(env, address).await?;
    let mut pipe = env.network.connect(address, TrafficClass::Control).await?;
    Opening::Apply(me.clone()).send(&mut pipe).await?;
    pipe.receiver.reply().await
}

fn check_agreement(me: &JoinRequest, other: &JoinRequest, address: &str) -> Result<()> {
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

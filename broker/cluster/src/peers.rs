//! Tracks the other nodes' addresses and liveness, and opens calls to them.
//!
//! Each node keeps a pipe to every other node, on which it receives heartbeats. It sends nothing else to a node whose
//! heartbeats stop. So a leader that can send but not receive stops sending, and its followers elect another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_types::{Error, NodeId, Result, ShardId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::clock::{ClusterClock, Leader, Reading};
use crate::network::{Network, Pipe, TrafficClass, broken};
use crate::protocol::{Call, Caller, Heartbeat, Opening};
use crate::status::NodeStatus;
use crate::upgrade::runs_another_release;
use crate::version::another_release;
use crate::{Directory, Env, Lifecycle, View};

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// A node is down after this silence. It exceeds the election timeout, so a pause without an election breaks no pipe.
const SILENCE: Duration = Duration::from_millis(1500);

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Peers {
    pub caller: Caller,
    pub clock: ClusterClock,
    own_address: String,
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
    lifecycle: Lifecycle,
    known: Mutex<BTreeMap<NodeId, Peer>>,
    view: watch::Sender<View>,
    /// Delivers the calls that this node makes to itself, which take the same path as any other call.
    own_pipes: mpsc::Sender<Pipe>,
}

struct Peer {
    address: String,
    /// Present while the peer is up. It is cancelled when the peer goes down, which breaks the pipes to it.
    session: Option<CancellationToken>,
    /// Notified when the peer calls this node, so that reconnecting to it need not wait.
    has_called: Arc<Notify>,
    /// Whether the peer last refused this node because it runs another release.
    runs_another_release: bool,
    _following: DropGuard,
}

impl Peers {
    pub fn new(
        caller: Caller,
        own_address: String,
        env: &Env,
        directory: Arc<Directory>,
        lifecycle: Lifecycle,
    ) -> (Arc<Self>, mpsc::Receiver<Pipe>) {
        let (own_pipes, receiver) = mpsc::channel(16);
        let view = watch::Sender::new(View(BTreeMap::from([(caller.node, Arc::default())])));
        let (known, clock, network) = (Mutex::default(), ClusterClock::new(env.clock.clone()), env.network.clone());
        (Arc::new(Self { caller, clock, own_address, network, directory, lifecycle, known, view, own_pipes }), receiver)
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn own_status(&self) -> Arc<NodeStatus> {
        self.view().0[&self.caller.node].clone()
    }

    pub fn update_own_status(&self, change: impl FnOnce(&mut NodeStatus)) {
        self.view.send_if_modified(|view| {
            let mut status = NodeStatus::clone(&view.0[&self.caller.node]);
            change(&mut status);
            status != *view.0[&self.caller.node] && view.0.insert(self.caller.node, Arc::new(status)).is_some()
        });
    }

    pub fn addresses(&self) -> BTreeMap<NodeId, String> {
        let own = (self.caller.node, self.own_address.clone());
        self.known.lock().iter().map(|(node, peer)| (*node, peer.address.clone())).chain([own]).collect()
    }

    /// Starts watching a node's heartbeats, or records its new address.
    pub fn learn(self: &Arc<Self>, node: NodeId, address: &str) -> Result<()> {
        let mut known = self.known.lock();
        match known.get_mut(&node) {
            _ if node == self.caller.node => return Ok(()),
            Some(peer) if peer.address == address => return Ok(()),
            Some(peer) => address.clone_into(&mut peer.address),
            None => {
                let (stop, has_called) = (CancellationToken::new(), Arc::new(Notify::new()));
                let following = stop.clone().run_until_cancelled_owned(self.clone().follow(node, has_called.clone()));
                self.lifecycle.spawn_endless("following another node", async { following.await.unwrap_or(()) });
                let peer = Peer {
                    address: address.to_owned(),
                    session: None,
                    has_called,
                    runs_another_release: false,
                    _following: stop.drop_guard(),
                };
                known.insert(node, peer);
            }
        }
        drop(known);
        Ok(self.directory.update(|identity| drop(identity.addresses.insert(node, address.to_owned())))?)
    }

    pub fn forget(&self, node: NodeId) -> Result<()> {
        let Some(peer) = self.known.lock().remove(&node) else { return Ok(()) };
        self.mark_down(node, peer.session);
        if self.known.lock().is_empty() {
            self.clock.use_own();
        }
        Ok(self.directory.update(|identity| drop(identity.addresses.remove(&node)))?)
    }

    pub fn note_call(&self, node: NodeId) {
        self.known.lock().get(&node).filter(|peer| peer.session.is_none()).inspect(|peer| peer.has_called.notify_one());
    }

    fn mark_down(&self, node: NodeId, session: Option<CancellationToken>) {
        self.view.send_if_modified(|view| view.0.remove(&node).is_some());
        session.inspect(CancellationToken::cancel);
    }

    /// Keeps a heartbeat pipe open to `node`. Stops this node if the cluster has expelled it.
    async fn follow(self: Arc<Self>, node: NodeId, has_called: Arc<Notify>) {
        let mut last_refusal = None;
        loop {
            let Some(address) = self.known.lock().get(&node).map(|peer| peer.address.clone()) else { return };
            let connected = tokio::select! {
                biased;
                connected = self.network.connect(&address, TrafficClass::Control) => connected,
                () = has_called.notified() => continue,
            };
            let cause = match async { self.hear(node, connected?).await }.await {
                Ok(expulsion) => {
                    let help = "to bring this machine back, empty its data directory and start it with --join";
                    return self.lifecycle.fail(Error::invalid(expulsion).with_help(help));
                }
                Err(cause) => cause,
            };
            let session = self.known.lock().get_mut(&node).and_then(|peer| peer.session.take());
            let was_up = session.is_some();
            self.mark_down(node, session);
            if was_up {
                tracing::warn!("node {node} is down: {}", cause.message());
            }
            if was_up || cause.is_retriable() {
                last_refusal = None;
                self.note_release(node, false);
            } else if last_refusal.replace(cause.clone()).as_ref() != Some(&cause) {
                self.report_refusal(node, &address, cause).await;
            }
            self.network.forget(&address);
            let _ = timeout(RETRY_PAUSE, has_called.notified()).await;
        }
    }

    /// Logs a refusal. It asks for the peer's version first, since another release may be unable to give the reason.
    async fn report_refusal(&self, node: NodeId, address: &str, refusal: Error) {
        let is_another_release = runs_another_release(&*self.network, address).await;
        self.note_release(node, is_another_release);
        let cause = if is_another_release { another_release() } else { refusal };
        tracing::warn!("cannot reach node {node} at {address}: {}", cause.message());
    }

    fn note_release(&self, node: NodeId, is_another: bool) {
        if let Some(peer) = self.known.lock().get_mut(&node) {
            peer.runs_another_release = is_another;
        }
    }

    pub fn runs_another_release(&self, node: NodeId) -> bool {
        self.known.lock().get(&node).is_some_and(|peer| peer.runs_another_release)
    }

    /// Receives a node's heartbeats until the pipe fails. `Ok` holds the reason why this node has been expelled.
    async fn hear(&self, node: NodeId, mut pipe: Pipe) -> Result<String> {
        let call = Call::Watch { address: self.own_address.clone() };
        Opening::Call { caller: self.caller, to: node, call }.send(&mut pipe).await?;
        loop {
            // Sleep in short steps, so that a pause of this process does not count as the peer's silence.
            let silence = async {
                for _ in 0..SILENCE.div_duration_f32(HEARTBEAT_INTERVAL) as u32 {
                    sleep(HEARTBEAT_INTERVAL).await;
                }
            };
            let news = tokio::select! {
                biased;
                news = pipe.receiver.reply() => news?,
                () = silence => return Err(broken("it has gone silent")),
            };
            let (reading, status) = match news {
                Heartbeat::Expelled(why) => return Ok(why),
                Heartbeat::Alive(reading, status) => (reading, status),
            };
            if let Some(peer) = self.known.lock().get_mut(&node) {
                if let Some(status) = status {
                    if peer.session.is_none() {
                        tracing::info!("node {node} is up");
                        peer.session = Some(CancellationToken::new());
                    }
                    self.view.send_modify(|view| drop(view.0.insert(node, status)));
                }
                self.hear_clock(node, reading);
            }
        }
    }

    fn hear_clock(&self, sender: NodeId, reading: Reading) {
        let leader = match self.view().leader(ShardId::CATALOG) {
            Some(leader) if leader == self.caller.node => Leader::Here,
            Some(leader) if leader == sender => Leader::Sender,
            _ => Leader::Other,
        };
        self.clock.hear(sender, reading, leader);
    }

    /// Makes the pipe break if `node` is up now and goes down later.
    pub fn guard(&self, node: NodeId, pipe: Pipe) -> Pipe {
        let session = self.known.lock().get(&node).and_then(|peer| peer.session.clone());
        session.into_iter().fold(pipe, Pipe::until)
    }

    /// Opens a call. The pipe breaks if the node goes down. An `Unavailable` error means that nothing was sent.
    pub async fn open(&self, node: NodeId, class: TrafficClass, call: Call) -> Result<Pipe> {
        let down = || Error::unavailable(format!("node {node} is down"));
        let mut pipe = if node == self.caller.node {
            let (near, far) = Pipe::looped();
            self.own_pipes.send(far).await.map_err(|_| down())?;
            near
        } else {
            let peer =
                self.known.lock().get(&node).and_then(|peer| Some((peer.address.clone(), peer.session.clone()?)));
            let (address, session) = peer.ok_or_else(down)?;
            let connected = session.run_until_cancelled(self.network.connect(&address, class)).await;
            connected.ok_or_else(down)??.until(session)
        };
        Opening::Call { caller: self.caller, to: node, call }.send(&mut pipe).await?;
        Ok(pipe)
    }

    /// Makes a call as control traffic, and returns its one reply.
    pub async fn call<T: DeserializeOwned>(&self, node: NodeId, call: Call) -> Result<T> {
        let mut pipe = self.open(node, TrafficClass::Control, call).await?;
        pipe.receiver.reply().await
    }
}

//! A network that delays frames, holds them behind a partition, and repeats whole calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, sink};
use logmill_cluster::network::{Network, Pipe, TrafficClass, broken};
use logmill_types::codec::Pieces;
use logmill_types::{Error, NodeId, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::random::Random;

/// The same idle timeout as real QUIC connections have.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn address(node: NodeId) -> String {
    format!("node-{node}:1")
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Weather {
    pub longest_delay_ms: u64,
    pub repeats_calls: bool,
}

pub(crate) const CALM: Weather = Weather { longest_delay_ms: 2, repeats_calls: false };

pub(crate) struct Switch {
    random: Random,
    pub weather: Mutex<Weather>,
    /// The blocked links, each as a sender and a receiver.
    pub blocked: watch::Sender<BTreeSet<(NodeId, NodeId)>>,
    /// The number of repeated calls in `TrafficClass::Bulk`, which carries writes.
    pub repeated_calls: AtomicU64,
    listeners: Mutex<BTreeMap<String, End>>,
}

/// One process's endpoint on the network.
#[derive(Clone)]
struct End {
    node: NodeId,
    dead: CancellationToken,
    accepted: mpsc::UnboundedSender<Pipe>,
}

pub(crate) struct Port {
    switch: Arc<Switch>,
    own: End,
    accepted: tokio::sync::Mutex<mpsc::UnboundedReceiver<Pipe>>,
}

/// The sending end of one direction of a pipe.
struct Wire {
    frames: mpsc::UnboundedSender<(Instant, Bytes)>,
    lag: Duration,
}

impl Switch {
    pub fn new(random: Random) -> Arc<Self> {
        Arc::new(Self {
            random,
            weather: Mutex::new(CALM),
            blocked: watch::Sender::default(),
            repeated_calls: AtomicU64::new(0),
            listeners: Mutex::default(),
        })
    }

    pub fn listen(self: &Arc<Self>, node: NodeId, dead: CancellationToken) -> Port {
        let (sender, accepted) = mpsc::unbounded_channel();
        let own = End { node, dead, accepted: sender };
        self.listeners.lock().insert(address(node), own.clone());
        Port { switch: self.clone(), own, accepted: accepted.into() }
    }

    fn wire(&self, from: &End, to: &End, lag: Duration) -> (Wire, BoxStream<'static, Result<Bytes>>) {
        let (frames, sent) = mpsc::unbounded_channel();
        let (route, dead, reset_after) = ((from.node, to.node), from.dead.clone(), self.random.millis(1..5000));
        let arrivals = stream::try_unfold(
            (sent, self.blocked.subscribe(), dead),
            move |(mut sent, mut blocked, dead)| async move {
                let next = dead.run_until_cancelled(sent.recv()).await;
                // A dead process sends nothing, not even a notice that it has died.
                let Some(next) = next.filter(|_| !dead.is_cancelled()) else {
                    sleep(reset_after).await;
                    return Err(broken("it was reset"));
                };
                if let Some((due, _)) = next.as_ref().filter(|(due, _)| *due > Instant::now()) {
                    sleep_until(*due).await;
                }
                let open = async { drop(blocked.wait_for(|blocked| !blocked.contains(&route)).await) };
                timeout(IDLE_TIMEOUT, open).await.map_err(broken)?;
                Ok(next.map(|(_, frame)| (frame, (sent, blocked, dead))))
            },
        );
        (Wire { frames, lag }, arrivals.boxed())
    }

    /// Builds a pipe that sends each frame on all of `wires`.
    fn pipe(self: &Arc<Self>, wires: Vec<Wire>, incoming: BoxStream<'static, Result<Bytes>>) -> Pipe {
        let outgoing = sink::unfold((self.clone(), wires), |(switch, wires), frame: Pieces| async move {
            let frame = frame.join();
            let longest = switch.weather.lock().longest_delay_ms;
            for wire in &wires {
                // The receiver may be gone, which a sender learns only from the replies.
                let _ =
                    wire.frames.send((Instant::now() + wire.lag + switch.random.millis(0..longest + 1), frame.clone()));
            }
            Ok((switch, wires))
        });
        Pipe::new(outgoing, incoming)
    }
}

impl Network for Port {
    fn connect<'a>(&'a self, address: &'a str, class: TrafficClass) -> BoxFuture<'a, Result<Pipe>> {
        Box::pin(async move {
            let (switch, own) = (&self.switch, &self.own);
            let other = switch.listeners.lock().get(address).cloned();
            let Some(other) = other.filter(|other| !other.dead.is_cancelled() && !own.dead.is_cancelled()) else {
                sleep(switch.random.millis(1..2000)).await;
                return Err(Error::unavailable(format!("cannot reach {address}")));
            };
            let open = |lag| {
                let ((there, requests), (back, replies)) =
                    (switch.wire(own, &other, lag), switch.wire(&other, own, Duration::ZERO));
                let _ = other.accepted.send(switch.pipe(vec![back], requests));
                (there, replies)
            };
            let (there, replies) = open(Duration::ZERO);
            // A transfer's frames depend on its replies, so a replayed copy would not look like any real retry.
            let is_repeated =
                switch.weather.lock().repeats_calls && class != TrafficClass::Transfer && switch.random.one_in(8);
            switch.repeated_calls.fetch_add((is_repeated && class == TrafficClass::Bulk).into(), Ordering::Relaxed);
            let echo = is_repeated.then(|| open(switch.random.millis(0..1000)).0);
            Ok(switch.pipe([there].into_iter().chain(echo).collect(), replies))
        })
    }

    fn accept(&self) -> BoxFuture<'_, Pipe> {
        Box::pin(async { self.accepted.lock().await.recv().await.expect("it holds a sender itself") })
    }

    fn forget(&self, _: &str) {}
}

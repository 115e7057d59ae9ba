//! One time for the whole cluster, so that records of different shards can be ordered by when they were stored.
//!
//! The catalog's leader keeps that time near the median of the nodes' clocks, and the other nodes follow the leader.
//! So one wrong clock has no effect on three nodes. A node that is alone uses its own clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use logmill_types::NodeId;
use logmill_types::stamps::{CLOCK_TOLERANCE, stamp};
use logmill_types::time::{Clock, Millis};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

type Micros = i64;

/// Messages always arrive with some delay, so a follower uses the greatest of this many readings from the leader.
const READINGS_KEPT: usize = 8;
/// A smaller difference from the median may be no more than the delay of a message.
const TOLERANCE: Micros = 50_000;
/// The cluster time is set back by at most 1/100 of the elapsed time, so that followers can keep up.
const SLEW_DIVISOR: Micros = 100;
/// How long a node's clock counts towards the median after its last reading arrived.
const REMEMBERED: Duration = Duration::from_secs(5);

/// A node's own clock and its cluster time, which it sends to the other nodes several times a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    own: Micros,
    cluster: Micros,
}

/// Which node leads the catalog, as seen by the node that receives a reading.
#[derive(Clone, Copy)]
pub(crate) enum Leader {
    Here,
    Sender,
    Other,
}

pub(crate) struct ClusterClock {
    own: Arc<dyn Clock>,
    /// Each time in [`State`] is what its clock would have shown at this instant.
    origin: Instant,
    state: Mutex<State>,
    era: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// The cluster time, or `None` until a reading has arrived from another node.
    cluster: Option<Micros>,
    /// When `cluster` was last set by a leader, which may be this node.
    set_at: Option<Instant>,
    others: BTreeMap<NodeId, (Micros, Instant)>,
    from_leader: VecDeque<Micros>,
}

impl ClusterClock {
    pub fn new(own: Arc<dyn Clock>) -> Self {
        Self { own, origin: Instant::now(), state: Mutex::default(), era: AtomicUsize::new(0) }
    }

    fn elapsed(&self) -> Micros {
        self.origin.elapsed().as_micros() as Micros
    }

    fn own_micros(&self) -> Micros {
        self.own.now().saturating_mul(1000)
    }

    fn cluster_micros(&self) -> Micros {
        let cluster = self.state.lock().cluster;
        cluster.map_or_else(|| self.own_micros(), |cluster| cluster + self.elapsed())
    }

    pub fn now(&self) -> Millis {
        self.cluster_micros().div_euclid(1000)
    }

    pub fn stamp(&self) -> Millis {
        stamp(self.era.load(Ordering::Relaxed), self.now())
    }

    pub fn set_era(&self, era: usize) {
        self.era.store(era, Ordering::Relaxed);
    }

    pub fn reading(&self) -> Reading {
        Reading { own: self.own_micros(), cluster: self.cluster_micros() }
    }

    /// Goes back to this node's own clock. It is called when the last other node has left.
    pub fn use_own(&self) {
        *self.state.lock() = State::default();
    }

    pub fn hear(&self, sender: NodeId, reading: Reading, leader: Leader) {
        let (now, elapsed, mut state) = (Instant::now(), self.elapsed(), self.state.lock());
        state.others.insert(sender, (reading.own - elapsed, now));
        state.others.retain(|_, (_, heard_at)| now - *heard_at < REMEMBERED);
        let own = self.own_micros() - elapsed;
        let mut clocks: Vec<_> = state.others.values().map(|(time, _)| *time).chain([own]).collect();
        clocks.sort_unstable();
        // Of an even number of clocks, any time between the middle two is a median.
        let (lower, upper) = (clocks[(clocks.len() - 1) / 2], clocks[clocks.len() / 2]);
        state.cluster = Some(match (leader, state.cluster.zip(state.set_at)) {
            (Leader::Sender, _) => {
                state.from_leader.truncate(READINGS_KEPT - 1);
                state.from_leader.push_front(reading.cluster - elapsed);
                state.from_leader.iter().copied().max().unwrap_or(own)
            }
            // A cluster time that is behind jumps forward at once. One that is ahead is set back slowly.
            (_, None) if own.abs_diff(lower) > TOLERANCE as u64 => lower,
            (_, None) => own,
            (Leader::Here, Some((time, _))) if time < lower - TOLERANCE => lower,
            // This error is too large to correct slowly. A new era keeps the stamps in order across the jump.
            (Leader::Here, Some((time, _))) if time > upper + CLOCK_TOLERANCE * 1000 => upper,
            (Leader::Here, Some((time, set_at))) if time > upper + TOLERANCE => {
                upper.max(time - (now - set_at).as_micros() as Micros / SLEW_DIVISOR)
            }
            (_, Some((time, _))) => time,
        });
        match leader {
            Leader::Here => (state.set_at, state.from_leader) = (Some(now), VecDeque::new()),
            Leader::Sender => state.set_at = Some(now),
            Leader::Other => {}
        }
    }
}

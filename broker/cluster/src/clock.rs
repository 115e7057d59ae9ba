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

/// A message is always late by some time, so a follower goes by the greatest of this many readings.
const READINGS_KEPT: usize = 8;
/// A smaller difference from the median may be no more than the delay of a message.
const TOLERANCE: Micros = 50_000;
/// The time is set back by at most this share of the time that has passed, which followers can keep up with.
const SLEW_DIVISOR: Micros = 100;
/// A node's clock counts for so long after it was last heard.
const REMEMBERED: Duration = Duration::from_secs(5);

/// What a node tells the others, several times a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    own: Micros,
    cluster: Micros,
}

/// Which node leads the catalog, as the node that has heard a reading knows it.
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
    /// `None` until another node has been heard.
    cluster: Option<Micros>,
    /// When it was last set by a leader, this node or another.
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

    /// For a node that no longer has any other.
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
            // A time that proves too early is mended at once, and one that is too late only slowly.
            (_, None) if own.abs_diff(lower) > TOLERANCE as u64 => lower,
            (_, None) => own,
            (Leader::Here, Some((time, _))) if time < lower - TOLERANCE => lower,
            // This much would take too long to mend slowly. A new era keeps the stamps in order.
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

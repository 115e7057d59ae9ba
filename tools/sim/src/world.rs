//! One run: its machines, its network, and what its clients have seen.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_cluster::{Bootstrap, ClusterOptions};
use logmill_service::RequestContext;
use logmill_types::storage::MemoryStorage;
use logmill_types::{ErrorKind, NodeId, Offset, PartitionId};
use tokio::time::Instant;

use crate::history::{History, Verdict};
use crate::machine::{Machine, Process};
use crate::network::{Switch, address};
use crate::random::Random;

pub(crate) struct World {
    pub random: Random,
    pub switch: Arc<Switch>,
    pub began: Instant,
    pub machines: RefCell<BTreeMap<NodeId, Machine>>,
    pub history: RefCell<History>,
    /// The end offset of each partition, as far as clients know.
    pub known_ends: RefCell<BTreeMap<PartitionId, Offset>>,
    /// The latest generation of the consumer group in which a member has been given its partitions.
    pub generation: Cell<i32>,
    pub is_ending: Cell<bool>,
    pub storage: MemoryStorage,
    template: ClusterOptions,
}

/// A process that is serving.
pub(crate) type Serving = (Arc<Process>, RequestContext);

impl World {
    pub fn new(seed: u64) -> Self {
        let random = Random::new(seed);
        let founders = (1..=random.pick([1, 3, 3, 3, 3, 5]).unwrap_or(3)).map(NodeId);
        // The log is so short that a node which was away for a moment needs a snapshot.
        let template = ClusterOptions {
            dir: "/data".into(),
            node: None,
            address: String::new(),
            kafka_address: None,
            pg_address: None,
            rack: None,
            bootstrap: Bootstrap::Found(founders.clone().map(|node| (node, address(node))).collect()),
            cluster_id: None,
            secrets_keys: Vec::new(),
            shards: Some(random.within(2..4) as u32),
            max_partitions: 100,
            log_file_bytes: 4096 << random.within(0..4),
            log_files: 2,
            recent_batch_bytes: 1024,
            unwritten_batch_bytes: 2048 << random.within(0..6),
            transfer_bytes_per_second: 64 << random.within(10..16),
            scrub_interval: Duration::from_secs(5),
        };
        let (machines, history, known_ends, generation, is_ending, storage) = Default::default();
        let (switch, began) = (Switch::new(random.clone()), Instant::now());
        let world =
            Self { random, switch, began, machines, history, known_ends, generation, is_ending, template, storage };
        founders.for_each(|node| world.add_machine(node, world.template.bootstrap.clone()));
        world
    }

    pub fn add_machine(&self, node: NodeId, bootstrap: Bootstrap) {
        let options = ClusterOptions { node: Some(node), address: address(node), bootstrap, ..self.template.clone() };
        self.machines.borrow_mut().insert(node, Machine::new(options, self.began));
        self.start(node);
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.machines.borrow().keys().copied().collect()
    }

    pub fn staying(&self) -> Vec<NodeId> {
        self.nodes().into_iter().filter(|node| !self.machine(*node).is_leaving).collect()
    }

    pub fn machine(&self, node: NodeId) -> RefMut<'_, Machine> {
        RefMut::map(self.machines.borrow_mut(), |machines| machines.get_mut(&node).expect("no machine is taken away"))
    }

    pub fn start(&self, node: NodeId) {
        self.machine(node).start(&self.switch, &self.storage, &self.random);
    }

    pub fn serving(&self, node: NodeId) -> Option<Serving> {
        let process = self.machines.borrow().get(&node)?.process.clone()?;
        Some((process.clone(), process.context()?.clone()))
    }

    pub fn any_serving(&self) -> Option<Serving> {
        self.random.pick(self.nodes().into_iter().filter_map(|node| self.serving(node)))
    }

    /// Removes the processes that have stopped by themselves, and fails unless each had a valid reason.
    pub fn reap(&self) -> Verdict {
        for (node, machine) in self.machines.borrow_mut().iter_mut() {
            let Some(fault) = machine.process.as_ref().and_then(|process| process.fault.get().cloned()) else {
                continue;
            };
            tracing::info!("node {node} has stopped: {}", fault.message());
            if machine.disk.has_faulted() {
                machine.cut_power(&self.random);
            } else if machine.is_damaged && fault.kind() == ErrorKind::Storage {
                // Wipe the node, as its operator would.
                machine.wipe();
            } else if machine.is_leaving && fault.message().contains("has been removed") {
                machine.kill();
            } else {
                return Err(format!("node {node} stopped for no reason: {}", fault.message()));
            }
        }
        Ok(())
    }
}

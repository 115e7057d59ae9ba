//! Injects faults and operator actions into a run.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use logmill_catalog::Hold;
use logmill_catalog::nodes::{REPLICAS, Role};
use logmill_cluster::Bootstrap;
use logmill_engine::TaskSpec;
use logmill_jobs::ShardHost;
use logmill_log::disk::Fault;
use logmill_service::RequestContext;
use logmill_types::NodeId;
use tokio::time::sleep;

use crate::engine::Numbering;
use crate::history::Verdict;
use crate::job;
use crate::machine::{LIMITS, MAX_SKEW};
use crate::network::{CALM, Weather, address};
use crate::world::World;

pub(crate) const FAULTY_TIME: Duration = Duration::from_secs(9);
const MAX_MACHINES: usize = 5;

macro_rules! events {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum Event {
            $($(#[$doc])* $name),*
        }

        const EVENTS: &[Event] = &[$(Event::$name),*];
    };
}

events! {
    Kill,
    /// Cuts the power a few disk changes from now, so that it tears a write.
    CutPower,
    CutAllPower,
    FailSync,
    FillDisk,
    Wipe,
    FlipBit,
    Terminate,
    Isolate,
    /// The node can send, but cannot receive.
    Deafen,
    Mute,
    CutSomeLinks,
    BadWeather,
    SkewClock,
    /// A task runs twice, as if one had failed to stop.
    Zombie,
    Join,
    Remove,
    Maintain,
}

impl World {
    /// Injects faults until `until`, which is measured from the start of the run.
    pub async fn run_faults(&self, until: Duration) -> Verdict {
        // Each run leaves out some kinds of fault, so that the others coincide more often.
        let kinds: Vec<_> = EVENTS.iter().copied().filter(|_| self.random.one_in(2)).collect();
        // Three replicas only guarantee to survive the loss of one.
        let mut may_lose_data = self.nodes().len() >= REPLICAS;
        // In some runs faults pile up, and in others each lasts long enough for an election.
        let longest_pause = self.random.pick([300, 800, 1500]).unwrap_or(1);
        while self.began.elapsed() < until {
            sleep(self.random.millis(0..longest_pause)).await;
            self.reap()?;
            if self.random.one_in(2) {
                self.repair_faults();
                continue;
            }
            let (Some(&event), Some(node)) = (self.random.pick(&kinds), self.random.pick(self.staying())) else {
                continue;
            };
            let loses_data = matches!(event, Event::Wipe | Event::FlipBit);
            if loses_data && !(may_lose_data && self.staying().len() >= REPLICAS && self.problems().is_empty()) {
                continue;
            }
            may_lose_data &= !loses_data;
            tracing::info!("{event:?} at node {node}");
            self.cause(event, node).await?;
        }
        Ok(())
    }

    pub fn repair_faults(&self) {
        tracing::debug!("repairing faults");
        self.switch.blocked.send_if_modified(|blocked| !std::mem::take(blocked).is_empty());
        *self.switch.weather.lock() = CALM;
        for node in self.nodes() {
            self.machine(node).disk.set_capacity(u64::MAX);
            self.start(node);
        }
    }

    async fn cause(&self, event: Event, node: NodeId) -> Verdict {
        let random = &self.random;
        match event {
            Event::Kill => self.machine(node).kill(),
            Event::CutPower => self.plan(node, Fault::PowerCut { at_change: random.within(0..40) }),
            Event::CutAllPower => self.cut_all_power(),
            Event::FailSync => self.plan(node, Fault::FailedSync { at_sync: random.within(0..10) }),
            Event::FillDisk => self.machine(node).disk.set_capacity(LIMITS.disk_reserve_bytes),
            Event::Wipe => self.machine(node).wipe(),
            Event::FlipBit => self.flip_bit(node),
            Event::Terminate => self.terminate(node).await?,
            Event::Isolate => self.block(|from, to| from == node || to == node),
            Event::Deafen => self.block(|_, to| to == node),
            Event::Mute => self.block(|from, _| from == node),
            Event::CutSomeLinks => self.block(|_, _| random.one_in(3)),
            Event::BadWeather => {
                *self.switch.weather.lock() =
                    Weather { longest_delay_ms: 1 << random.within(2..10), repeats_calls: true };
            }
            Event::SkewClock => self
                .machine(node)
                .clock
                .skew
                .store(random.within(0..2 * MAX_SKEW as u64) as i64 - MAX_SKEW, Ordering::Relaxed),
            Event::Zombie => self.serving(node).into_iter().for_each(|(_, context)| start_zombies(&context)),
            Event::Join if self.nodes().len() < MAX_MACHINES && self.serving(node).is_some() => {
                self.add_machine(NodeId(self.nodes().len() as u64 + 1), Bootstrap::Join(address(node)));
            }
            Event::Remove if self.may_remove() => {
                self.machine(node).is_leaving = true;
                self.set_role(node, Role::Leaving).await?;
            }
            Event::Maintain if self.serving(node).is_some() => {
                self.set_role(node, if random.one_in(3) { Role::Serving } else { Role::Maintenance }).await?;
            }
            Event::Join | Event::Remove | Event::Maintain => {}
        }
        Ok(())
    }

    pub fn cut_all_power(&self) {
        self.nodes().into_iter().for_each(|node| self.machine(node).cut_power(&self.random));
    }

    fn plan(&self, node: NodeId, fault: Fault) {
        self.machine(node).disk.plan(fault);
    }

    pub fn block(&self, is_blocked: impl Fn(NodeId, NodeId) -> bool) {
        let links = self.nodes().into_iter().flat_map(|from| self.nodes().into_iter().map(move |to| (from, to)));
        self.switch.blocked.send_replace(links.filter(|(from, to)| is_blocked(*from, *to)).collect());
    }

    fn flip_bit(&self, node: NodeId) {
        let mut machine = self.machine(node);
        machine.kill();
        if let Some((path, size)) = self.random.pick(machine.disk.files().into_iter().filter(|(_, size)| *size > 0)) {
            tracing::info!("damaging {}", path.display());
            machine.disk.flip_bit(&path, self.random.within(0..size * 8));
            machine.is_damaged = true;
        }
    }

    async fn terminate(&self, node: NodeId) -> Verdict {
        let Some((process, context)) = self.serving(node) else { return Ok(()) };
        context.cluster().hand_over_all().await;
        let _ = context.cluster().close().await;
        self.reap()?;
        if process.fault.get().is_none() {
            self.machine(node).kill();
        }
        Ok(())
    }

    /// Allows at most one removal, and only from a healthy cluster. A damaged node needs enough peers to rebuild from.
    fn may_remove(&self) -> bool {
        let is_damaged = self.machines.borrow().values().any(|machine| machine.is_damaged);
        self.staying() == self.nodes() && self.nodes().len() > 1 && !is_damaged && self.problems().is_empty()
    }

    pub async fn set_role(&self, node: NodeId, role: Role) -> Verdict {
        self.at_any_node(2, async |context| context.cluster().set_role(node, role).await).await.map(drop)
    }
}

fn start_zombies(context: &RequestContext) {
    let catalog = context.cluster().catalog();
    let Ok(job) = catalog.job(job::NAME) else { return };
    if job.hold == Some(Hold::Frozen) {
        return;
    }
    for leadership in job.task_shards().into_iter().filter_map(|shard| context.cluster().leadership(shard).ok()) {
        let shard = leadership.shard().id();
        let (context, catalog, job) = (context.clone(), catalog.clone(), job.clone());
        context.cluster().lifecycle().clone().spawn(async move {
            let host = ShardHost::new(context.service.jobs.runner.clone(), leadership, &catalog, job.clone()).await;
            let spec = TaskSpec::new(&catalog, job, shard, &Numbering::default());
            if let (Ok(host), Ok(spec)) = (host, spec) {
                // The zombie fences the real task, which restarts and fences the zombie in turn.
                let _ = logmill_runtime::run(Arc::new(host), spec, Ok(Box::new(Numbering::default()))).await;
            }
        });
    }
}

//! Runs one async task for each group that has members. The task handles its requests in order, and runs its timers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use logmill_cluster::Leadership;
use logmill_types::groups::GroupMetadata;
use logmill_types::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::group::{Group, Reply, Room};
use crate::GroupCoordinator;
use crate::errors::done;

type Request = Box<dyn FnOnce(&mut Group, Instant) + Send>;

/// A group's name, and the Raft term in which this node leads its shard.
type Key = (String, u64);

#[derive(Default)]
pub(crate) struct GroupTasks {
    /// The request queue of each task. It needs no bound, because each caller waits for its reply.
    running: Mutex<BTreeMap<Key, mpsc::UnboundedSender<Request>>>,
    bytes: AtomicUsize,
}

impl GroupTasks {
    pub(super) fn names(&self) -> Vec<String> {
        self.running.lock().keys().map(|(name, _)| name.clone()).collect()
    }
}

struct GroupTask {
    all: Arc<GroupTasks>,
    key: Key,
    requests: mpsc::UnboundedReceiver<Request>,
    bytes: usize,
}

impl GroupTask {
    async fn run(mut self, leadership: &Leadership) -> Result<()> {
        let saved = leadership.shard().group_metadata(&self.key.0).map_err(|error| leadership.unreadable(error))?;
        let empty = || GroupMetadata { group: self.key.0.clone(), ..GroupMetadata::default() };
        let consumer = leadership.shard().consumer_group(&self.key.0).map_err(|error| leadership.unreadable(error))?;
        let mut group = Group::restore(saved.unwrap_or_else(empty), consumer, Instant::now());
        loop {
            let due = group.advance(Instant::now());
            if let Some(save) = group.take_changes() {
                done(leadership.propose(save).await?)?;
            }
            group.answers.drain(..).for_each(|answer| answer());
            self.note_size(group.size());
            let request = match due {
                Some(due) => timeout_at(due, self.requests.recv()).await.ok().flatten(),
                None => {
                    // Requests are sent under this lock, so none can be lost while the task exits.
                    let mut running = self.all.running.lock();
                    let Ok(request) = self.requests.try_recv() else {
                        running.remove(&self.key);
                        return Ok(());
                    };
                    Some(request)
                }
            };
            request.into_iter().for_each(|request| request(&mut group, Instant::now()));
            // Each heartbeat can change such a group, so those that have waited share one save.
            for _ in 0..self.requests.len() {
                let Some(request) = group.consumer.as_ref().and_then(|_| self.requests.try_recv().ok()) else { break };
                request(&mut group, Instant::now());
            }
        }
    }

    fn note_size(&mut self, bytes: usize) {
        self.all.bytes.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Ordering::Relaxed);
    }
}

impl Drop for GroupTask {
    fn drop(&mut self) {
        self.note_size(0);
        self.requests.close();
        let mut running = self.all.running.lock();
        if running.get(&self.key).is_some_and(|own| own.is_closed()) {
            running.remove(&self.key);
        }
    }
}

impl GroupCoordinator {
    pub(super) fn room_for_groups(&self) -> Room {
        match self.tasks.bytes.load(Ordering::Relaxed) {
            bytes if bytes < self.member_bytes / 2 => Room::ForNewMembers,
            bytes if bytes < self.member_bytes => Room::ForGrowth,
            _ => Room::None,
        }
    }

    /// Runs `request` in the group's task, and waits for the reply, which a later request may trigger.
    pub(super) async fn in_group<T: Send + 'static>(
        &self,
        leadership: &Leadership,
        name: &str,
        request: impl FnOnce(&mut Group, Instant, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send_to_group(leadership, name, Box::new(|group, now| request(group, now, reply)));
        answer.await.map_err(|_| Error::new(ErrorKind::UnknownOutcome, "the group's coordinator has stopped"))?
    }

    fn send_to_group(&self, leadership: &Leadership, name: &str, request: Request) {
        let (key, mut started) = ((name.to_owned(), leadership.term()), None);
        let mut running = self.tasks.running.lock();
        let queue = running.entry(key.clone()).or_insert_with(|| {
            let (queue, requests) = mpsc::unbounded_channel();
            started = Some(GroupTask { all: self.tasks.clone(), key, requests, bytes: 0 });
            queue
        });
        let _ = queue.send(request);
        drop(running);
        if let Some((coordinator, leadership)) = started.map(|started| (started, leadership.clone())) {
            self.cluster.lifecycle().spawn(async move { drop(leadership.during(coordinator.run(&leadership)).await) });
        }
    }

    /// Starts a task for each saved group with members, so that members that never reconnect still time out.
    pub(crate) async fn take_over_groups(self: Arc<Self>, leadership: Leadership) -> Result<()> {
        let shard = leadership.shard().clone();
        let list = move || shard.pick_groups(|saved| (!saved.members.is_empty()).then_some(saved.group));
        let names = self.cluster.env().blocking(list).await.map_err(|error| leadership.unreadable(error))?;
        names.iter().for_each(|name| self.send_to_group(&leadership, name, Box::new(|_, _| {})));
        std::future::pending().await
    }
}

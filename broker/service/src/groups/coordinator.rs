//! Each group that has members has a task of its own, which takes its requests one at a time and keeps its timers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use logmill_cluster::Lead;
use logmill_proto::groups::Roster;
use logmill_proto::{Error, ErrorKind, Result};
use logmill_shard::Command;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::group::{Group, Reply, Room};
use crate::{Service, done};

type Request = Box<dyn FnOnce(&mut Group, Instant) + Send>;

/// A group, in the term in which this node leads its shard.
type Key = (String, u64);

#[derive(Default)]
pub(crate) struct Coordinators {
    /// A queue is as long as its group has callers, each of whom waits for an answer.
    running: Mutex<BTreeMap<Key, mpsc::UnboundedSender<Request>>>,
    bytes: AtomicUsize,
}

impl Coordinators {
    pub(super) fn names(&self) -> Vec<String> {
        self.running.lock().keys().map(|(name, _)| name.clone()).collect()
    }
}

struct Coordinator {
    all: Arc<Coordinators>,
    key: Key,
    requests: mpsc::UnboundedReceiver<Request>,
    bytes: usize,
}

impl Coordinator {
    async fn run(mut self, lead: &Lead) -> Result<()> {
        let saved = lead.shard().roster(&self.key.0).map_err(|error| lead.unreadable(error))?;
        let empty = || Roster { group: self.key.0.clone(), ..Roster::default() };
        let mut group = Group::restore(saved.unwrap_or_else(empty), Instant::now());
        loop {
            let due = group.advance(Instant::now());
            if std::mem::take(&mut group.is_unsaved) {
                done(lead.propose(Command::SaveRoster(Box::new(group.view().roster))).await?)?;
            }
            group.answers.drain(..).for_each(|answer| answer());
            self.note_size(group.size());
            let request = match due {
                Some(due) => timeout_at(due, self.requests.recv()).await.ok().flatten(),
                None => {
                    // Requests are sent under this lock, so none is left behind.
                    let mut running = self.all.running.lock();
                    let Ok(request) = self.requests.try_recv() else {
                        running.remove(&self.key);
                        return Ok(());
                    };
                    Some(request)
                }
            };
            request.into_iter().for_each(|request| request(&mut group, Instant::now()));
        }
    }

    fn note_size(&mut self, bytes: usize) {
        self.all.bytes.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Ordering::Relaxed);
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.note_size(0);
        self.requests.close();
        let mut running = self.all.running.lock();
        if running.get(&self.key).is_some_and(|own| own.is_closed()) {
            running.remove(&self.key);
        }
    }
}

impl Service {
    pub(super) fn room_for_groups(&self) -> Room {
        match self.coordinators.bytes.load(Ordering::Relaxed) {
            bytes if bytes < self.limits.group_bytes / 2 => Room::ForNewMembers,
            bytes if bytes < self.limits.group_bytes => Room::ForGrowth,
            _ => Room::None,
        }
    }

    /// Has the group's task run `request`, and waits until that or a later one answers.
    pub(super) async fn in_group<T: Send + 'static>(
        &self,
        lead: &Lead,
        name: &str,
        request: impl FnOnce(&mut Group, Instant, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send_to_group(lead, name, Box::new(|group, now| request(group, now, reply)));
        answer.await.map_err(|_| Error::new(ErrorKind::UnknownOutcome, "the group's coordinator has stopped"))?
    }

    fn send_to_group(&self, lead: &Lead, name: &str, request: Request) {
        let (key, mut started) = ((name.to_owned(), lead.term()), None);
        let mut running = self.coordinators.running.lock();
        let queue = running.entry(key.clone()).or_insert_with(|| {
            let (queue, requests) = mpsc::unbounded_channel();
            started = Some(Coordinator { all: self.coordinators.clone(), key, requests, bytes: 0 });
            queue
        });
        let _ = queue.send(request);
        drop(running);
        if let Some((coordinator, lead)) = started.map(|started| (started, lead.clone())) {
            self.cluster.lifecycle().spawn(async move { drop(lead.during(coordinator.run(&lead)).await) });
        }
    }

    /// Starts the timers of the members that an earlier leader had, who may never be heard from again.
    pub(crate) async fn take_over_groups(&self, lead: &Lead) -> Result<()> {
        let shard = lead.shard().clone();
        let list = move || shard.pick_rosters(|roster| (!roster.members.is_empty()).then_some(roster.group));
        let names = self.cluster.env().blocking(list).await.map_err(|error| lead.unreadable(error))?;
        names.iter().for_each(|name| self.send_to_group(lead, name, Box::new(|_, _| {})));
        Ok(())
    }
}

//! Riding along: a batch is offered to the tasks that wait for it, and proposed with their steps as one entry.
//!
//! A step that was made for an offset which the batch then does not get costs its task a new epoch. So a batch is
//! offered only when its offset is all but certain: it is new, and no other is on its way to the partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use logmill_cluster::{Cluster, Leadership, inline};
use logmill_engine::host::{Offer, Pending, TaskHost};
use logmill_log::compression;
use logmill_shard::commands::Ride;
use logmill_shard::{Command, Outcome};
use logmill_topics::{AppendSubmitter, Limits, Permit};
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::step::Step;
use logmill_types::{Error, JobId, PartitionId, Result, ShardId};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::ShardHost;
use crate::tasks::throttle::BackfillThrottle;

/// About one write. Timers tick each millisecond, so a slow task can hold a batch for up to two. A task that has been
/// quick runs in the producer's own poll, and so holds the batch for the whole of its first slow step.
const BOARDING_TIME: Duration = Duration::from_micros(250);

/// After something has come between, as a group's output can, since more is likely to.
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(1);

type TaskKey = (JobId, ShardId);

pub struct Rides {
    cluster: Arc<Cluster>,
    /// No larger batch is offered to tasks, and no larger step goes along with one.
    max_bytes: usize,
    pub(super) throttle: BackfillThrottle,
    /// Each with the term of its lead.
    waiting: Mutex<HashMap<TaskKey, (u64, oneshot::Sender<Ticket>)>>,
    platforms: Mutex<HashMap<PartitionId, Arc<Platform>>>,
}

/// Each append to a partition holds a reference to this until it is applied.
#[derive(Default)]
struct Platform {
    /// Held from the offer until the entry is queued, so that no batch overtakes it.
    turn: tokio::sync::Mutex<()>,
    missed_at: Mutex<Option<Instant>>,
}

#[derive(Clone)]
enum Journey {
    Boarding,
    Queued,
    /// The batch is where it was offered, and the steps of these jobs with it.
    Arrived(Vec<JobId>),
}

struct Ticket {
    partition: PartitionId,
    stored: StoredBatch,
    seat: oneshot::Sender<Step>,
    /// It ends without arriving if the batch is not appended as it was offered.
    journey: watch::Receiver<Journey>,
}

fn missed() -> Error {
    Error::unavailable("a step was made from a batch that was not stored as it was offered")
}

async fn arrival(mut journey: watch::Receiver<Journey>) -> Result<Vec<JobId>> {
    match journey.wait_for(|journey| matches!(journey, Journey::Arrived(_))).await.as_deref() {
        Ok(Journey::Arrived(jobs)) => Ok(jobs.clone()),
        _ => Err(missed()),
    }
}

async fn board(
    host: ShardHost,
    seat: oneshot::Sender<Step>,
    mut journey: watch::Receiver<Journey>,
    step: Step,
) -> Result<Pending<()>> {
    let job = step.job;
    let size = step.size();
    let left_behind = match size <= host.service.rides.max_bytes {
        true => seat.send(step).err(),
        false => {
            drop(seat);
            Some(step)
        }
    };
    if let Some(step) = left_behind {
        arrival(journey).await?;
        return host.propose(step).await;
    }
    host.usage.written_bytes.add(size);
    host.note_advance();
    // The task's next step must not be queued before this one.
    journey.wait_for(|journey| !matches!(journey, Journey::Boarding)).await.map_err(|_| missed())?;
    Ok(Box::pin(async move { if arrival(journey).await?.contains(&job) { Ok(()) } else { Err(missed()) } }))
}

/// Resolves once a batch is offered to the task.
pub(crate) fn next_offer(host: ShardHost, job: JobId) -> BoxFuture<'static, Offer> {
    let ((invitation, invited), leadership) = (oneshot::channel(), &host.leadership);
    host.service.rides.waiting.lock().insert((job, leadership.shard().id()), (leadership.term(), invitation));
    Box::pin(async move {
        // Another task of the job has taken its place, and will fence this one.
        let Ok(Ticket { partition, stored, seat, journey }) = invited.await else {
            return std::future::pending().await;
        };
        host.usage.read_bytes.add(stored.batch.size());
        Offer { partition, stored, seat: Box::new(move |step| Box::pin(board(host, seat, journey, step))) }
    })
}

/// The steps that are ready in time. Tasks that have been quick make theirs at once, on this thread.
async fn collect_steps(seats: Vec<oneshot::Receiver<Step>>) -> Vec<Step> {
    let (deadline, mut steps) = (Instant::now() + BOARDING_TIME, Vec::new());
    inline::run_woken();
    for mut seat in seats {
        let waited = if Instant::now() < deadline { timeout_at(deadline, &mut seat).await.ok() } else { None };
        // Once it is closed, a task that was too slow knows that it was.
        seat.close();
        steps.extend(waited.map_or_else(|| seat.try_recv().ok(), Result::ok));
    }
    steps
}

impl Rides {
    pub fn new(cluster: Arc<Cluster>, limits: &Limits) -> Self {
        let (throttle, (waiting, platforms)) = (BackfillThrottle::new(limits.threads), Default::default());
        Self { cluster, max_bytes: limits.ride_bytes, throttle, waiting, platforms }
    }

    fn platform(&self, partition: PartitionId) -> Arc<Platform> {
        let mut platforms = self.platforms.lock();
        if !platforms.contains_key(&partition) && platforms.len().is_power_of_two() {
            let known = self.cluster.catalog_state();
            platforms.retain(|id, _| known.readers_of_sources.contains_key(&id.topic));
            self.waiting.lock().retain(|_, (_, invitation)| !invitation.is_closed());
        }
        platforms.entry(partition).or_default().clone()
    }

    /// The ride without its steps, and a seat for each task that may make one.
    fn offer(
        &self,
        leadership: &Leadership,
        (partition, batch): (PartitionId, &Batch),
        jobs: &[JobId],
        journey: &watch::Sender<Journey>,
    ) -> Option<(Ride, Vec<oneshot::Receiver<Step>>)> {
        let fits = |batch: &Batch| batch.size() <= self.max_bytes;
        let (offset, earliest) =
            leadership.shard().foresee_append(partition, Some(batch).filter(|batch| fits(batch))?)?;
        let plain = compression::plain(batch).ok().filter(fits)?.placed(offset, leadership.term() as u32);
        let stored = StoredBatch { batch: plain, stored_at: self.cluster.stamp().max(earliest) };
        let invite = |job: &JobId| {
            let waiting = self.waiting.lock().remove(&(*job, leadership.shard().id()));
            let ((_, invitation), (seat, taken)) =
                (waiting.filter(|(term, _)| *term == leadership.term())?, oneshot::channel());
            invitation
                .send(Ticket { partition, stored: stored.clone(), seat, journey: journey.subscribe() })
                .ok()
                .map(|()| taken)
        };
        let seats: Vec<_> = jobs.iter().filter_map(invite).take(Ride::MAX_STEPS).collect();
        let ride = || Ride { partition, batch: batch.clone(), offset, stored_at: stored.stored_at, steps: Vec::new() };
        (!seats.is_empty()).then(|| (ride(), seats))
    }
}

#[async_trait]
impl AppendSubmitter for Rides {
    async fn submit(
        &self,
        leadership: &Leadership,
        partition: PartitionId,
        batch: Batch,
        permit: Permit,
    ) -> Result<Pending<Outcome>> {
        self.throttle.note_append(batch.size(), Instant::now());
        let known = self.cluster.catalog_state();
        let Some(jobs) = known.readers_of_sources.get(&partition.topic) else {
            return Ok(Box::pin(permit.submit(leadership, Command::Append { partition, batch }).await?));
        };
        let (platform, journey) = (self.platform(partition), watch::Sender::new(Journey::Boarding));
        let turn = platform.turn.lock().await;
        // One reference is the map's.
        let is_clear = Arc::strong_count(&platform) == 2
            && platform.missed_at.lock().is_none_or(|at| at.elapsed() > PAUSE_AFTER_MISS);
        let (command, riders) =
            match is_clear.then(|| self.offer(leadership, (partition, &batch), jobs, &journey)).flatten() {
                Some((mut ride, seats)) => {
                    ride.steps = collect_steps(seats).await;
                    let riders: Vec<_> = ride.steps.iter().map(|step| step.job).collect();
                    (Command::Ride(Box::new(ride)), Some(riders))
                }
                None => (Command::Append { partition, batch }, None),
            };
        let (held, arriving) = ((permit, platform.clone()), journey.clone());
        let on_applied = move |outcome| {
            let (_permit, platform) = held;
            match (outcome, riders) {
                (Outcome::Rode { applied, .. }, Some(riders)) => {
                    let jobs = riders.into_iter().enumerate().filter(|(place, _)| applied >> place & 1 == 1);
                    arriving.send_replace(Journey::Arrived(jobs.map(|(_, job)| job).collect()));
                }
                (_, Some(_)) => *platform.missed_at.lock() = Some(Instant::now()),
                (_, None) => {}
            }
        };
        let outcome = leadership.submit(command, on_applied).await?;
        drop(turn);
        // Another thread may have applied the entry by now.
        journey.send_if_modified(|journey| {
            let is_boarding = matches!(journey, Journey::Boarding);
            if is_boarding {
                *journey = Journey::Queued;
            }
            is_boarding
        });
        Ok(Box::pin(outcome))
    }
}

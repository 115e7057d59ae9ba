//! Riding along: a batch is offered to the tasks that wait for it, and proposed with their steps as one entry.
//!
//! A step that was made for an offset which the batch then does not get costs its task a new epoch. So a batch is
//! offered only when its offset is all but certain: it is new, and no other is on its way to the partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_cluster::Lead;
use logmill_log::compression;
use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::host::{Offer, Pending, TaskHost};
use logmill_proto::step::Step;
use logmill_proto::{Error, JobId, PartitionId, Result, ShardId};
use logmill_shard::commands::Ride;
use logmill_shard::{Command, Outcome};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::{Service, ShardHost};

/// About one write. Timers tick each millisecond, so one task that hangs can hold a batch for up to two.
const BOARDING_TIME: Duration = Duration::from_micros(250);

/// After something has come between, as a group's output can, since more is likely to.
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(1);

type TaskKey = (JobId, ShardId);

#[derive(Default)]
pub(crate) struct Rides {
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
    let left_behind = match size <= host.service().limits.ride_bytes {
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
    let ((invitation, invited), lead) = (oneshot::channel(), host.lead());
    host.service().rides.waiting.lock().insert((job, lead.shard().id()), (lead.term(), invitation));
    Box::pin(async move {
        // Another task of the job has taken its place, and will fence this one.
        let Ok(Ticket { partition, stored, seat, journey }) = invited.await else {
            return std::future::pending().await;
        };
        host.usage.read_bytes.add(stored.batch.size());
        Offer { partition, stored, seat: Box::new(move |step| Box::pin(board(host, seat, journey, step))) }
    })
}

/// The steps that are ready in time.
async fn collect_steps(seats: Vec<oneshot::Receiver<Step>>) -> Vec<Step> {
    let (deadline, mut steps) = (Instant::now() + BOARDING_TIME, Vec::new());
    for mut seat in seats {
        let waited = if Instant::now() < deadline { timeout_at(deadline, &mut seat).await.ok() } else { None };
        // Once it is closed, a task that was too slow knows that it was.
        seat.close();
        steps.extend(waited.map_or_else(|| seat.try_recv().ok(), Result::ok));
    }
    steps
}

impl Service {
    fn platform(&self, partition: PartitionId) -> Arc<Platform> {
        let mut platforms = self.rides.platforms.lock();
        if !platforms.contains_key(&partition) && platforms.len().is_power_of_two() {
            let known = self.cluster.catalog();
            platforms.retain(|id, _| known.readers_of_sources.contains_key(&id.topic));
            self.rides.waiting.lock().retain(|_, (_, invitation)| !invitation.is_closed());
        }
        platforms.entry(partition).or_default().clone()
    }

    /// The ride without its steps, and a seat for each task that may make one.
    fn offer(
        &self,
        lead: &Lead,
        (partition, batch): (PartitionId, &Batch),
        jobs: &[JobId],
        journey: &watch::Sender<Journey>,
    ) -> Option<(Ride, Vec<oneshot::Receiver<Step>>)> {
        let fits = |batch: &Batch| batch.size() <= self.limits.ride_bytes;
        let (offset, earliest) = lead.shard().foresee_append(partition, Some(batch).filter(|batch| fits(batch))?)?;
        let plain = compression::plain(batch).ok().filter(fits)?.placed(offset, lead.term() as u32);
        let stored = StoredBatch { batch: plain, stored_at: self.cluster.stamp().max(earliest) };
        let invite = |job: &JobId| {
            let waiting = self.rides.waiting.lock().remove(&(*job, lead.shard().id()));
            let ((_, invitation), (seat, taken)) =
                (waiting.filter(|(term, _)| *term == lead.term())?, oneshot::channel());
            invitation
                .send(Ticket { partition, stored: stored.clone(), seat, journey: journey.subscribe() })
                .ok()
                .map(|()| taken)
        };
        let seats: Vec<_> = jobs.iter().filter_map(invite).take(Ride::MAX_STEPS).collect();
        let ride = || Ride { partition, batch: batch.clone(), offset, stored_at: stored.stored_at, steps: Vec::new() };
        (!seats.is_empty()).then(|| (ride(), seats))
    }

    /// Queues an append, with whatever steps can go along. Its outcome is that of a plain append.
    pub(crate) async fn submit_with_steps(
        &self,
        lead: &Lead,
        partition: PartitionId,
        batch: Batch,
    ) -> Result<Pending<Outcome>> {
        let known = self.cluster.catalog();
        let Some(jobs) = known.readers_of_sources.get(&partition.topic) else {
            return Ok(Box::pin(lead.submit(Command::Append { partition, batch }).await?));
        };
        let (platform, journey) = (self.platform(partition), watch::Sender::new(Journey::Boarding));
        let turn = platform.turn.lock().await;
        // One reference is the map's.
        let is_clear = Arc::strong_count(&platform) == 2
            && platform.missed_at.lock().is_none_or(|at| at.elapsed() > PAUSE_AFTER_MISS);
        let (command, riders) = match is_clear.then(|| self.offer(lead, (partition, &batch), jobs, &journey)).flatten()
        {
            Some((mut ride, seats)) => {
                ride.steps = collect_steps(seats).await;
                let riders: Vec<_> = ride.steps.iter().map(|step| step.job).collect();
                (Command::Ride(Box::new(ride)), Some(riders))
            }
            None => (Command::Append { partition, batch }, None),
        };
        let outcome = lead.submit(command).await?;
        drop(turn);
        journey.send_replace(Journey::Queued);
        Ok(Box::pin(async move {
            match (outcome.await?, riders) {
                (Outcome::Rode { offset, applied }, Some(riders)) => {
                    let jobs = riders
                        .into_iter()
                        .enumerate()
                        .filter(|(place, _)| applied >> place & 1 == 1)
                        .map(|(_, job)| job);
                    journey.send_replace(Journey::Arrived(jobs.collect()));
                    Ok(Outcome::Appended(offset))
                }
                (outcome, riders) => {
                    riders.inspect(|_| *platform.missed_at.lock() = Some(Instant::now()));
                    Ok(outcome)
                }
            }
        }))
    }
}

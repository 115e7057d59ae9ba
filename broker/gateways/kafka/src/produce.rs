//! Handles `Produce`. Batches are queued in order before the next request starts, and acknowledged once committed.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use logmill_engine::host::Pending;
use logmill_types::access::{Action, Resource};
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::transactions::{Participant, Writer};
use logmill_types::{ErrorKind, Offset, PartitionId};
use tokio::time::{Instant, timeout_at};

use crate::call::{Call, Known, Session, named_partitions};
use crate::codes::{self, Answer, Refusal, code, reason};
use crate::handler::{Ending, Fault, Response, Topics, decode, encode};

/// From this version on, a producer does not send `AddPartitionsToTxn` first, so the produce adds the partition.
const IMPLICIT_ADD_VERSION: i16 = 12;

/// The position of the magic byte, which is the same in record batches and in the older message formats.
const MAGIC_AT: usize = 16;

struct Queued {
    /// The partition and the batch's first sequence number, if the batch has one.
    place: Option<(PartitionId, i32)>,
    outcome: Answer<(Pending<Offset>, Option<Millis>)>,
}

fn parse(call: &Call, known: &Known, topic: &str, index: i32, records: Option<Bytes>) -> Answer<(PartitionId, Batch)> {
    let (id, records) = (call.partition(Action::Write, known, topic, index)?, records.unwrap_or_default());
    if records.get(MAGIC_AT).is_some_and(|magic| *magic < 2) {
        return Err(Refusal::new(UnsupportedForMessageFormat, "only record batches of version 2 are taken"));
    }
    let batch =
        Batch::try_from(records).map_err(|_| Refusal::new(InvalidRecord, "it is not one whole record batch"))?;
    Ok((id, batch))
}

pub(crate) fn begin(call: Call, mut body: Bytes) -> BoxFuture<'static, Result<Ending, Fault>> {
    Box::pin(async move {
        let ProduceRequest { transactional_id, acks, timeout_ms, topic_data, .. } = decode(&mut body, call.version)?;
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.max(1000) as u64);
        let known = call.catalog_with(named_partitions!(topic_data, name, partition_data, index)).await;
        let mut parsed = Topics::new();
        for topic in topic_data {
            let batches = topic.partition_data.into_iter().map(|data| match acks {
                -1..=1 => (data.index, parse(&call, &known, &topic.name, data.index, data.records)),
                _ => (data.index, Err(InvalidRequiredAcks.into())),
            });
            parsed.push((topic.name.clone(), batches.collect()));
        }
        let added = add_to_transaction(&call, transactional_id.as_ref().map(|id| id.as_str()), &parsed).await;

        let mut queued = Topics::new();
        for (name, batches) in parsed {
            let outcomes = &mut queued.push_mut((name, Vec::new())).1;
            for (index, batch) in batches {
                let place = batch.as_ref().ok().and_then(|(id, batch)| Some((*id, batch.sequence()?.first)));
                let outcome = async { submit(&call, added.clone().and(batch)?).await }.await;
                outcomes.push((index, Queued { place, outcome }));
            }
        }
        Ok(respond(call, queued, acks != 0, deadline).boxed())
    })
}

async fn add_to_transaction(
    call: &Call,
    id: Option<&str>,
    parsed: &Topics<Answer<(PartitionId, Batch)>>,
) -> Answer<()> {
    let batches = parsed.iter().flat_map(|(_, batches)| batches).filter_map(|(_, batch)| batch.as_ref().ok());
    let batches: Vec<_> = batches.filter(|(_, batch)| batch.is_transactional()).collect();
    let Some(sequence) = batches.first().and_then(|(_, batch)| batch.sequence()) else { return Ok(()) };
    call.require(Action::Write, Resource::TransactionalId, id.unwrap_or_default())?;
    let Some(id) = id.filter(|_| call.version >= IMPLICIT_ADD_VERSION) else { return Ok(()) };
    let writer = Writer { id: id.to_owned(), epoch: sequence.sender() };
    let participants = batches.into_iter().map(|(id, _)| Participant::Partition(*id)).collect();
    // On `NOT_ENOUGH_REPLICAS`, a producer retries without looking for another leader.
    let passing = |kind| codes::is_passing(kind).then_some(NotEnoughReplicas);
    let added = call.context.add_missing_to_transaction(&writer, participants).await;
    added.map_err(|error| codes::translate(error, passing))
}

async fn submit(call: &Call, (id, batch): (PartitionId, Batch)) -> Answer<(Pending<Offset>, Option<Millis>)> {
    let permit = call.service().topics.admission.admit(batch.size()).await;
    let submitted = call.context.submit(id, batch.clone(), permit).await;
    if batch.codec() != 0 {
        // Yield to other work, because each of many small batches can decompress to the size limit.
        tokio::task::yield_now().await;
    }
    submitted.map_err(|error| match error.kind() {
        ErrorKind::Invalid if batch.verify_checksum().is_err() => Refusal::explained(CorruptMessage, &error),
        _ => codes::of_append(error),
    })
}

/// Chooses between `UNKNOWN_PRODUCER_ID`, which resets a producer, and `OUT_OF_ORDER_SEQUENCE_NUMBER`, which makes it
/// resend. A partition with no state for it cannot tell, but in the second case this session rejected an earlier batch.
fn tell_apart<T>(session: &Session, (id, sequence): (PartitionId, i32), answer: Answer<T>) -> Answer<T> {
    let mut refused = session.refused.lock();
    let Err(refusal) = answer else {
        refused.remove(&id);
        return answer;
    };
    let earliest = refused.entry(id).or_insert(sequence);
    *earliest = sequence.min(*earliest);
    Err(if *earliest < sequence { refusal.replace(UnknownProducerId, OutOfOrderSequenceNumber) } else { refusal })
}

async fn settle(session: &Session, queued: Queued, deadline: Instant) -> Answer<(Offset, Option<Millis>)> {
    let Queued { place, outcome } = queued;
    let waiting = async {
        let (offset, append_time) = outcome?;
        let offset = timeout_at(deadline, offset).await.map_err(|_| RequestTimedOut)?;
        Ok((offset.map_err(codes::of_append)?, append_time))
    };
    let answer = waiting.await;
    match place {
        Some(place) => tell_apart(session, place, answer),
        None => answer,
    }
}

async fn respond(call: Call, queued: Topics<Queued>, is_wanted: bool, deadline: Instant) -> Result<Response, Fault> {
    let mut responses = Vec::new();
    for (name, outcomes) in queued {
        let mut partition_responses = Vec::new();
        for (index, queued) in outcomes {
            let answer = settle(&call.session, queued, deadline).await;
            if let (Err(refusal), false) = (&answer, is_wanted) {
                // Closing the connection is the only way to make an `acks=0` producer look up the leader again.
                return Err(format!("a batch with acks=0 has failed: {}", refusal.error));
            }
            partition_responses.push(message!(PartitionProduceResponse {
                index,
                error_code: code(&answer),
                error_message: reason(&answer),
                base_offset: answer.as_ref().map_or(-1, |(offset, _)| *offset as i64),
                log_append_time_ms: answer.as_ref().ok().and_then(|(_, time)| *time).unwrap_or(-1),
                // With -1, Kafka's producer would retry a batch forever after `UNKNOWN_PRODUCER_ID`.
                log_start_offset: 0,
            }));
        }
        responses.push(message!(TopicProduceResponse { name, partition_responses }));
    }
    let response = message!(ProduceResponse { responses, throttle_time_ms: call.throttle_millis() });
    let pieces =
        if is_wanted { vec![encode(&response, call.version, call.correlation_id)?.into()] } else { Vec::new() };
    Ok(Response { pieces, room: None })
}

//! Fetch. It answers at once if there is enough to read, and otherwise when the commit that makes it so is applied.

use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError::{FetchSessionIdNotFound, OffsetOutOfRange, UnsupportedCompressionType};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use logmill_proto::access::Action;
use logmill_proto::{Offset, PartitionId};
use logmill_service::{Excerpt, Isolation};
use tokio::time::{Instant, timeout_at};

use crate::apis::{Ending, Fault, Response, decode};
use crate::call::{Call, isolation, named_partitions};
use crate::codes::{self, Answer, code};
use crate::splice::encode_fetch;

/// Clients ask for 50 MiB, and gain nothing from more than a few.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// For when slow consumers hold much of the memory. A socket takes this much at once.
const LEAN_RESPONSE_BYTES: usize = 64 << 10;

const MAX_WAIT_MS: i32 = 60_000;

const ZSTD: u8 = 4;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;

struct Wanted {
    id: PartitionId,
    from: Offset,
    max_bytes: usize,
}

impl Wanted {
    fn after(&self, excerpt: &Excerpt) -> Offset {
        excerpt.batches.last().map_or(self.from, |last| last.batch.end_offset())
    }
}

fn size(excerpt: &Excerpt) -> usize {
    excerpt.batches.iter().map(|stored| stored.batch.size()).sum()
}

/// Only the first batch of a response may pass a limit, so that a consumer always gets on.
async fn read(call: &Call, wanted: &Wanted, isolation: Isolation, room: &mut usize, is_first: bool) -> Answer<Excerpt> {
    let (service, limit) = (call.service(), wanted.max_bytes.min(*room));
    if limit == 0 && !is_first {
        let bounds = service.check_offset(wanted.id, wanted.from).await.map_err(codes::of_partition)?;
        return Ok(Excerpt { bounds, batches: Vec::new(), aborted: Vec::new() });
    }
    let mut excerpt =
        call.actor.read_stored(wanted.id, wanted.from, limit, isolation).await.map_err(codes::of_partition)?;
    // Also for one that is left out, or each further partition would be read in vain.
    *room = room.saturating_sub(size(&excerpt));
    if size(&excerpt) > limit && !is_first {
        excerpt.batches.clear();
    }
    let has_zstd = || excerpt.batches.iter().any(|stored| stored.batch.codec() == ZSTD);
    if call.version < FIRST_VERSION_WITH_ZSTD && has_zstd() {
        Err(UnsupportedCompressionType.into())
    } else {
        Ok(excerpt)
    }
}

async fn poll(request: &FetchRequest, call: &mut Call, wanted: &[Answer<Wanted>]) -> Vec<Answer<Excerpt>> {
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.clamp(0, MAX_WAIT_MS) as u64);
    let (max_bytes, isolation) =
        (MAX_RESPONSE_BYTES.min(request.max_bytes.max(0) as usize), isolation(request.isolation_level));
    loop {
        let pool = &call.session.memory.responses;
        let mut left = if pool.can_spare(max_bytes) { max_bytes } else { max_bytes.min(LEAN_RESPONSE_BYTES) };
        let mut room = pool.take(left).await;
        let (mut found, mut bytes, mut ends) = (Vec::new(), 0, Vec::new());
        for wanted in wanted {
            let excerpt = match wanted {
                Ok(wanted) => read(call, wanted, isolation, &mut left, bytes == 0).await,
                Err(refusal) => Err(refusal.clone()),
            };
            if let (Ok(wanted), Ok(excerpt)) = (wanted, &excerpt) {
                bytes += size(excerpt);
                ends.extend(
                    Some((wanted.id, wanted.after(excerpt))).filter(|(_, end)| *end >= isolation.end(excerpt.bounds)),
                );
            }
            found.push(excerpt);
        }
        // An error is not waited on, and nor is a partition that has more than was taken.
        if ends.len() < wanted.len()
            || ends.is_empty()
            || bytes as i64 >= request.min_bytes.into()
            || Instant::now() >= deadline
        {
            call.actor.charge(bytes);
            room.shrink_to(bytes);
            call.response_room = Some(room);
            return found;
        }
        drop((room, found));
        let waits = ends.into_iter().map(|(id, end)| call.service().wait_for_record(id, end, isolation));
        let _ = timeout_at(deadline, waits.collect::<FuturesUnordered<_>>().next()).await;
    }
}

/// Without its records.
fn describe(partition_index: i32, excerpt: Answer<Excerpt>, isolation: Isolation) -> PartitionData {
    let error_code = code(&excerpt);
    let Ok(Excerpt { bounds, aborted, .. }) = excerpt else {
        return message!(PartitionData {
            partition_index,
            error_code,
            high_watermark: -1,
            records: Some(Bytes::new())
        });
    };
    let aborted = aborted.into_iter().map(|aborted| {
        message!(AbortedTransaction {
            producer_id: aborted.producer.0.into(),
            first_offset: aborted.first_offset as i64
        })
    });
    message!(PartitionData {
        partition_index,
        high_watermark: bounds.end as i64,
        last_stable_offset: bounds.stable as i64,
        log_start_offset: bounds.start as i64,
        aborted_transactions: (isolation == Isolation::Committed).then(|| aborted.collect()),
        records: Some(Bytes::new()),
    })
}

/// The response, and each of its partitions' batches.
async fn fetch(request: FetchRequest, call: &mut Call) -> (FetchResponse, Vec<Vec<Bytes>>) {
    // Sessions are declined, so each request names all of its partitions.
    if request.session_id != 0 {
        return (message!(FetchResponse { error_code: FetchSessionIdNotFound.code() }), Vec::new());
    }
    let known = call.catalog_with(named_partitions!(request.topics, topic, partitions, partition)).await;
    let asked = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |asked| (&topic.topic, asked)));
    let wanted = asked.map(|(topic, asked)| {
        let id = call.led_partition(Action::Read, &known, topic, asked.partition, asked.current_leader_epoch)?;
        let from = asked.fetch_offset.try_into().map_err(|_| OffsetOutOfRange)?;
        Ok(Wanted { id, from, max_bytes: asked.partition_max_bytes.max(0) as usize })
    });
    let wanted: Vec<_> = wanted.collect();
    let found = poll(&request, call, &wanted).await;
    let stored = |found: &Answer<Excerpt>| {
        found.iter().flat_map(|excerpt| &excerpt.batches).map(|stored| stored.batch.bytes().clone()).collect()
    };
    let batches = found.iter().map(stored).collect();
    let (mut found, isolation) = (found.into_iter(), isolation(request.isolation_level));
    let responses = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().zip(&mut found).map(|(asked, found)| describe(asked.partition, found, isolation));
        message!(FetchableTopicResponse { partitions: partitions.collect(), topic: topic.topic })
    });
    (message!(FetchResponse { responses: responses.collect() }), batches)
}

pub(crate) fn begin(mut call: Call, mut body: Bytes) -> BoxFuture<'static, Result<Ending, Fault>> {
    Box::pin(async move {
        let request = decode(&mut body, call.version)?;
        drop(body);
        let (response, batches) = fetch(request, &mut call).await;
        let pieces = encode_fetch(&response, batches, call.version, call.correlation_id)?;
        Ok(ready(Ok(Response { pieces, _room: call.response_room })).boxed())
    })
}

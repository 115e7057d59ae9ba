//! Handles `Fetch`. It responds at once if there is enough to read, and otherwise waits for more records to commit.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError::{FetchSessionIdNotFound, OffsetOutOfRange, UnsupportedCompressionType};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use logmill_topics::{FetchResult, Isolation, ReadLimit, ReplyRoom};
use logmill_types::access::Action;
use logmill_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use crate::call::{Call, isolation, named_partitions};
use crate::codes::{self, Answer, code};
use crate::handler::{Ending, Fault, Response, decode};
use crate::splice::encode_fetch;

/// Clients ask for 50 MiB, and gain nothing from more than a few.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

const MAX_WAIT_MS: i32 = 60_000;

/// How long a fetch is delayed if its client ignored the previous throttle time.
const THROTTLE_PAUSE: Duration = Duration::from_millis(500);

/// The session epochs of a full fetch. Any other epoch marks an incremental fetch.
const FULL_FETCH_EPOCHS: [i32; 2] = [-1, 0];

const ZSTD: u8 = 4;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;

struct Wanted {
    id: PartitionId,
    from: Offset,
    max_bytes: usize,
}

impl Wanted {
    fn after(&self, fetched: &FetchResult) -> Offset {
        fetched.batches.last().map_or(self.from, |last| last.batch.end_offset())
    }
}

fn size(fetched: &FetchResult) -> usize {
    fetched.batches.iter().map(|stored| stored.batch.size()).sum()
}

/// Reads one partition. Only a response's first batch may exceed a limit, so that a consumer always makes progress.
/// `left` is the space left in the response, and `first_bytes` is the limit for that first batch until it is found.
async fn read(
    call: &Call,
    wanted: &Wanted,
    isolation: Isolation,
    left: &mut usize,
    first_bytes: Option<usize>,
) -> Answer<FetchResult> {
    let max_bytes = wanted.max_bytes.min(*left);
    let limit = ReadLimit { max_bytes, batch_bytes: first_bytes.unwrap_or(max_bytes) };
    if limit.batch_bytes == 0 {
        let bounds = call.context.check_offset(wanted.id, wanted.from).await;
        return bounds.map(FetchResult::empty).map_err(codes::of_partition);
    }
    let fetched =
        call.context.read_stored(wanted.id, wanted.from, limit, isolation).await.map_err(codes::of_partition)?;
    // Count an omitted batch too, or every remaining partition would be read in vain.
    *left = left.saturating_sub(fetched.too_large.unwrap_or_else(|| size(&fetched)));
    let has_zstd = || fetched.batches.iter().any(|stored| stored.batch.codec() == ZSTD);
    if call.version < FIRST_VERSION_WITH_ZSTD && has_zstd() {
        Err(UnsupportedCompressionType.into())
    } else {
        Ok(fetched)
    }
}

/// Reads each partition once, within `room_bytes`. If the first batch does not fit, the error is its size.
async fn read_all(
    call: &Call,
    wanted: &[Answer<Wanted>],
    isolation: Isolation,
    (max_bytes, room_bytes): (usize, usize),
) -> Result<Vec<Answer<FetchResult>>, usize> {
    let (mut found, mut left, mut first_bytes) = (Vec::new(), max_bytes.min(room_bytes), Some(room_bytes));
    for wanted in wanted {
        let fetched = match wanted {
            Ok(wanted) => read(call, wanted, isolation, &mut left, first_bytes).await,
            Err(refusal) => Err(refusal.clone()),
        };
        match fetched.as_ref().ok().filter(|_| first_bytes.is_some()) {
            Some(FetchResult { too_large: Some(size), .. }) => return Err(*size),
            Some(FetchResult { batches, .. }) if !batches.is_empty() => first_bytes = None,
            _ => {}
        }
        found.push(fetched);
    }
    Ok(found)
}

/// Long-polls for records. It returns only the partitions' bounds if `takes_records` is off or memory is short.
async fn poll(
    request: &FetchRequest,
    call: &Call,
    wanted: &[Answer<Wanted>],
    takes_records: bool,
) -> (Vec<Answer<FetchResult>>, Option<ReplyRoom>) {
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.clamp(0, MAX_WAIT_MS) as u64);
    let (max_bytes, isolation) =
        (MAX_RESPONSE_BYTES.min(request.max_bytes.max(0) as usize), isolation(request.isolation_level));
    let mut least = 1;
    loop {
        let room =
            if takes_records { call.service().topics.reply_memory.reserve(max_bytes, least).await } else { None };
        let room_bytes = room.as_ref().map_or(0, ReplyRoom::bytes);
        let found = match read_all(call, wanted, isolation, (max_bytes, room_bytes)).await {
            Ok(found) => found,
            Err(size) => {
                least = size;
                continue;
            }
        };
        let Some(mut room) = room else { return (found, None) };
        let bytes: usize = found.iter().flatten().map(size).sum();
        let end = |(wanted, fetched): (&Answer<Wanted>, &Answer<FetchResult>)| {
            let (wanted, fetched) = wanted.as_ref().ok().zip(fetched.as_ref().ok())?;
            Some((wanted.id, wanted.after(fetched))).filter(|(_, end)| *end >= isolation.end(fetched.bounds))
        };
        let ends: Vec<_> = wanted.iter().zip(&found).filter_map(end).collect();
        // Respond at once if a partition has an error, or has more records than were read.
        if ends.len() < wanted.len()
            || ends.is_empty()
            || bytes as i64 >= request.min_bytes.into()
            || Instant::now() >= deadline
        {
            call.context.charge(bytes);
            room.resize(bytes);
            return (found, Some(room).filter(|_| bytes > 0));
        }
        drop((room, found));
        let waits = ends.into_iter().map(|(id, end)| call.service().topics.fetcher.wait_for_record(id, end, isolation));
        let _ = timeout_at(deadline, waits.collect::<FuturesUnordered<_>>().next()).await;
    }
}

/// Builds a partition's response, leaving its records empty.
fn describe(partition_index: i32, fetched: Answer<FetchResult>, isolation: Isolation) -> PartitionData {
    let (error_code, records) = (code(&fetched), Some(Bytes::new()));
    let Ok(FetchResult { bounds, aborted, .. }) = fetched else {
        return message!(PartitionData { partition_index, error_code, high_watermark: -1, records });
    };
    let aborted = aborted.into_iter().map(|aborted| {
        let producer_id = aborted.producer.0.into();
        message!(AbortedTransaction { producer_id, first_offset: aborted.first_offset as i64 })
    });
    message!(PartitionData {
        partition_index,
        high_watermark: bounds.end as i64,
        last_stable_offset: bounds.stable as i64,
        log_start_offset: bounds.start as i64,
        aborted_transactions: (isolation == Isolation::Committed).then(|| aborted.collect()),
        records,
    })
}

/// Returns the throttle time for the user's quota. As in Kafka, the client is told at once and does the waiting.
async fn throttle(call: &Call) -> i32 {
    let mut millis = call.throttle_millis();
    if millis > 0 && call.session.was_throttled.load(Ordering::Relaxed) {
        sleep(THROTTLE_PAUSE.min(Duration::from_millis(millis as u64))).await;
        millis = call.throttle_millis();
    }
    call.session.was_throttled.store(millis > 0, Ordering::Relaxed);
    millis
}

/// Returns the response, the batches of each of its partitions, and the memory reserved for those batches.
async fn fetch(request: FetchRequest, call: &Call) -> (FetchResponse, Vec<Vec<Bytes>>, Option<ReplyRoom>) {
    // Fetch sessions are not supported, so each request must name all of its partitions.
    if !FULL_FETCH_EPOCHS.contains(&request.session_epoch) {
        return (message!(FetchResponse { error_code: FetchSessionIdNotFound.code() }), Vec::new(), None);
    }
    let known = call.catalog_with(named_partitions!(request.topics, topic, partitions, partition)).await;
    let asked = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |asked| (&topic.topic, asked)));
    let wanted = asked.map(|(topic, asked)| {
        let id = call.led_partition(Action::Read, &known, topic, asked.partition, asked.current_leader_epoch)?;
        let from = asked.fetch_offset.try_into().map_err(|_| OffsetOutOfRange)?;
        Ok(Wanted { id, from, max_bytes: asked.partition_max_bytes.max(0) as usize })
    });
    let wanted: Vec<_> = wanted.collect();
    let throttle_time_ms = throttle(call).await;
    let (found, room) = poll(&request, call, &wanted, throttle_time_ms == 0).await;
    let stored = |found: &Answer<FetchResult>| {
        found.iter().flat_map(|fetched| &fetched.batches).map(|stored| stored.batch.bytes().clone()).collect()
    };
    let batches = found.iter().map(stored).collect();
    let (mut found, isolation) = (found.into_iter(), isolation(request.isolation_level));
    let responses = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().zip(&mut found).map(|(asked, found)| describe(asked.partition, found, isolation));
        message!(FetchableTopicResponse { partitions: partitions.collect(), topic: topic.topic })
    });
    (message!(FetchResponse { responses: responses.collect(), throttle_time_ms }), batches, room)
}

pub(crate) fn begin(call: Call, mut body: Bytes) -> BoxFuture<'static, Result<Ending, Fault>> {
    Box::pin(async move {
        let request = decode(&mut body, call.version)?;
        drop(body);
        let (response, batches, room) = fetch(request, &call).await;
        let pieces = encode_fetch(&response, batches, call.version, call.correlation_id)?;
        Ok(ready(Ok(Response { pieces, room })).boxed())
    })
}

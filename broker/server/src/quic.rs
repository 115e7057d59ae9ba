//! The data gateway. [`logmill_proto::wire`] has the protocol.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, future, stream};
use logmill_proto::access::Action;
use logmill_proto::batch::{Batch, StoredBatch};
use logmill_proto::engine::Broker;
use logmill_proto::host::{BoundedRead, Pending};
use logmill_proto::limits::LOGIN_TIME;
use logmill_proto::transactions::{Participant, Writer};
use logmill_proto::wire::{self, Coordination, Reply, Request};
use logmill_proto::{Error, Offset, PartitionId, Result};
use logmill_service::{Actor, Isolation, Permit, ReadLimit, ReplyRoom};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

/// Requests of one stream that are being worked on at once.
const PIPELINED_REQUESTS: usize = 8;

/// A request holds memory from its first byte, so its sender may not dawdle.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A heartbeat or a subscription fits in this, and so does not wait behind writes.
const SMALL_REQUEST_BYTES: usize = 1024;

/// Leaves room in a frame for one more batch of the largest size.
const MAX_FETCH_BYTES: u32 = 4 << 20;

/// Bounds the memory that one consumer takes from the others, if it has many partitions.
const SENDS_PER_CONNECTION: usize = 16;

/// One connection.
struct Session {
    /// A login holds the lock, so that one connection's guesses take turns.
    actor: Mutex<Actor>,
    sends: Semaphore,
    logged_in: Notify,
}

pub(crate) async fn serve(actor: Actor, connection: &Connection) {
    // If that fails, each request is told why.
    let _ = actor.await_rights().await;
    let (lifecycle, has_login) = (actor.service().cluster().lifecycle().clone(), actor.has_login());
    let session = Arc::new(Session {
        actor: Mutex::new(actor),
        sends: Semaphore::new(SENDS_PER_CONNECTION),
        logged_in: Notify::new(),
    });
    let accepting = async {
        let mut most_open = 0;
        while let Ok((send, receive)) = connection.accept_bi().await {
            lifecycle.spawn(Box::pin(serve_stream(session.clone(), send, receive)));
            // Each stream holds the session once or twice. A stranger cannot open enough to have its limit raised.
            most_open = most_open.max(Arc::strong_count(&session));
            if most_open > 16 {
                crate::endpoint::allow_streams(connection, most_open);
            }
        }
    };
    let stays_a_stranger = async {
        if has_login || tokio::time::timeout(LOGIN_TIME, session.logged_in.notified()).await.is_ok() {
            crate::endpoint::welcome(connection);
            future::pending().await
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stays_a_stranger => connection.close(1u8.into(), b"this node wants a login"),
    }
}

enum Answer {
    One(Reply),
    Records { partition: PartitionId, offsets: Range<Offset>, max_bytes: usize },
    Routes,
}

/// The answers to a stream's requests, in order. Nothing is read after a subscription, or a request that is refused.
fn answers(session: Arc<Session>, actor: Actor, receive: RecvStream) -> BoxStream<'static, Result<Answer>> {
    let started = stream::unfold(Some((session, actor, receive)), |open| async {
        let (session, actor, mut receive) = open?;
        Some(match start_next(&session, &actor, &mut receive).await.transpose()? {
            Ok((answer, reads_on)) => (answer, reads_on.then_some((session, actor, receive))),
            Err(error) => (future::err(error).boxed(), None),
        })
    });
    started.buffered(PIPELINED_REQUESTS).boxed()
}

async fn serve_stream(session: Arc<Session>, mut send: SendStream, receive: RecvStream) {
    let actor = session.actor.lock().await.clone();
    let mut answers = answers(session.clone(), actor.clone(), receive);
    while let Some(answer) = answers.next().await {
        let sent = match answer {
            Ok(Answer::One(reply)) => send_frame(&mut send, Ok(reply)).await,
            Ok(Answer::Routes) => Box::pin(push_routes(&actor, &mut send)).await,
            Ok(Answer::Records { partition, offsets, max_bytes }) => {
                let stopped = send.stopped();
                tokio::select! {
                    pushed = push_records(&actor, &session.sends, &mut send, partition, offsets, max_bytes) => pushed,
                    _ = stopped => return,
                }
            }
            Err(error) => Err(error),
        };
        if let Err(error) = sent {
            drop(answers);
            // If the stream itself is what failed, there is nobody to tell.
            let _ = send_frame(&mut send, Err(error)).await;
            return;
        }
    }
}

/// Reads a request, and does the part of it that must happen in order. Says too whether another may follow. `None` is
/// the end of the stream.
async fn start_next(
    session: &Session,
    actor: &Actor,
    receive: &mut RecvStream,
) -> Result<Option<(Pending<Answer>, bool)>> {
    let mut prefix = [0; 4];
    if receive.read_exact(&mut prefix).await.is_err() {
        return Ok(None);
    }
    let (length, service, mut permit) = (wire::frame_length(prefix)?, actor.service(), None);
    if length > SMALL_REQUEST_BYTES {
        actor.require_login()?;
        actor.pay(length).await;
        permit = Some(service.admit(length).await);
    }
    let mut message = vec![0; length];
    let read = tokio::time::timeout(REQUEST_TIMEOUT, receive.read_exact(&mut message)).await;
    if !matches!(read, Ok(Ok(()))) {
        return Err(Error::unavailable("a request did not arrive whole"));
    }
    let actor = actor.clone();
    let offset = |offset| Answer::One(Reply::Offset(offset));
    let request = wire::decode_message(&message)?;
    let reads_on = !matches!(request, Request::Subscribe { .. } | Request::WatchRoutes | Request::Login { .. });
    if permit.is_none() && !matches!(request, Request::Login { .. }) {
        actor.require_login()?;
    }
    let writes = match &request {
        Request::Coordinate(call) => matches!(**call, Coordination::Commit(_)),
        other => matches!(other, Request::Append { .. } | Request::AppendInTransaction { .. }),
    };
    if writes && permit.is_none() {
        actor.pay(length).await;
    }
    let answer = match request {
        Request::Login { user, password } => {
            let mut actor = session.actor.lock().await;
            *actor = actor.with_password(&user, &password).await?;
            session.logged_in.notify_one();
            future::ok(Answer::One(Reply::Done)).boxed()
        }
        Request::Append { partition, batch } => append(&actor, partition, batch, permit).await?.map_ok(offset).boxed(),
        Request::AppendInTransaction { id, partition, batch } => {
            let sequence = batch.sequence().ok_or_else(|| Error::invalid("a transaction's batch needs a producer"))?;
            // The coordinator needs room for a write too.
            let _room = permit.map(|_| service.set_aside(length)).transpose()?;
            actor
                .enlist_missing(&Writer { id, epoch: sequence.sender() }, vec![Participant::Partition(partition)])
                .await?;
            append(&actor, partition, batch, None).await?.map_ok(offset).boxed()
        }
        Request::Coordinate(call) => {
            let room = permit.map(|_| service.set_aside(length)).transpose()?;
            async move { coordinate(&actor, *call).await.map(Answer::One) }.inspect(|_| drop(room)).boxed()
        }
        Request::NewProducer => async move { Ok(Answer::One(Reply::Producer(actor.new_producer().await?))) }.boxed(),
        Request::OffsetAt { partition, time } => {
            async move { actor.offset_at(partition, time).await.map(offset) }.boxed()
        }
        Request::Subscribe { partition, from, until, max_bytes } => {
            actor.require_on_partition(Action::Read, partition)?;
            let (offsets, max_bytes) = (from..until.unwrap_or(Offset::MAX), max_bytes.min(MAX_FETCH_BYTES) as usize);
            future::ok(Answer::Records { partition, offsets, max_bytes }).boxed()
        }
        Request::WatchRoutes => future::ok(Answer::Routes).boxed(),
    };
    Ok(Some((answer, reads_on)))
}

async fn append(
    actor: &Actor,
    partition: PartitionId,
    batch: Batch,
    permit: Option<Permit>,
) -> Result<Pending<Offset>> {
    let permit = match permit {
        Some(permit) => permit,
        None => actor.service().admit(batch.size()).await,
    };
    Ok(actor.submit(partition, batch, permit).await?.0)
}

async fn coordinate(actor: &Actor, call: Coordination) -> Result<Reply> {
    match call {
        Coordination::Claim(claim) => actor.claim(claim).await.map(Reply::Epoch),
        Coordination::Decide(decision) => actor.decide(decision).await.map(Reply::Epoch),
        Coordination::Join(join) => actor.join_group(join).await.map(Reply::Admission),
        Coordination::Sync(sync) => actor.sync_group(sync).await.map(Reply::Assigned),
        Coordination::Heartbeat(by) => actor.heartbeat(by).await.map(|()| Reply::Done),
        Coordination::Leave(by) => actor.leave_group(by).await.map(|()| Reply::Done),
        Coordination::Offsets { group } => actor.group_offsets(&group).await.map(Reply::GroupOffsets),
        Coordination::Commit(commit) => actor.commit_offsets(commit).await.map(|()| Reply::Done),
    }
}

/// Sends batches as they commit. The stream's flow control keeps it at the consumer's pace.
async fn push_records(
    actor: &Actor,
    sends: &Semaphore,
    send: &mut SendStream,
    partition: PartitionId,
    mut offsets: Range<Offset>,
    max_bytes: usize,
) -> Result<()> {
    while !offsets.is_empty() {
        actor.service().wait_for_record(partition, offsets.start, Isolation::Committed).await?;
        let _turn = sends.acquire().await;
        actor.throttle().await;
        let (stored, mut room) = Box::pin(read(actor, partition, offsets.start, max_bytes)).await?;
        actor.charge(stored.iter().map(|stored| stored.batch.size()).sum());
        // A batch that lies past the end shows that the offsets before it have no record.
        let within =
            |batch: Batch| if batch.base_offset() < offsets.end { batch } else { Batch::gap(offsets.clone(), 0) };
        let mut batches: Vec<_> = stored.into_iter().map(|stored| within(stored.batch)).collect();
        batches.truncate(1 + batches.iter().take_while(|batch| batch.end_offset() < offsets.end).count());
        offsets.start = batches.last().map_or(offsets.start, Batch::end_offset);
        let encoded = wire::encode_frame(&Ok::<_, Error>(Reply::Batches(batches)));
        room.resize(encoded.len());
        let room = Arc::new(room);
        let mut frame = [Bytes::from_owner(ReservedFrame { encoded, _room: room.clone() })];
        while !frame[0].is_empty() {
            let Some(written) = room.unless_stalled(send.write_chunks(&mut frame)).await else {
                // The consumer subscribes again once it reads on.
                let _ = send.reset(0u8.into());
                return Err(Error::unavailable("the consumer has stalled"));
            };
            written.map_err(|cause| Error::unavailable(cause.to_string()))?;
        }
    }
    Ok(())
}

/// QUIC keeps a frame until the consumer has acknowledged all of it, so its room lasts as long.
struct ReservedFrame {
    encoded: Vec<u8>,
    _room: Arc<ReplyRoom>,
}

impl AsRef<[u8]> for ReservedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}

/// The next batches, with the memory for them and for the frame that they are copied to.
async fn read(
    actor: &Actor,
    partition: PartitionId,
    from: Offset,
    max_bytes: usize,
) -> Result<(Vec<StoredBatch>, ReplyRoom)> {
    let mut batch_bytes = 1;
    loop {
        let room = actor.service().reserve_reply(2 * max_bytes, 2 * batch_bytes).await;
        let room =
            room.ok_or_else(|| Error::unavailable("the node has no memory for more consumers of large records"))?;
        let limit = ReadLimit { max_bytes: max_bytes.min(room.bytes() / 2), batch_bytes: room.bytes() / 2 };
        match actor.read_committed(partition, from, limit).await? {
            BoundedRead::Batches(batches) => return Ok((batches, room)),
            BoundedRead::TooLarge(size) => batch_bytes = size,
        }
    }
}

async fn push_routes(actor: &Actor, send: &mut SendStream) -> Result<()> {
    let (cluster, mut view) = (actor.service().cluster(), actor.service().cluster().watch_view());
    loop {
        let (told, due) = (cluster.routes(), Instant::now() + wire::ROUTES_INTERVAL);
        send_frame(send, Ok(Reply::Routes(told.clone()))).await?;
        while timeout_at(due, view.changed()).await.is_ok_and(|changed| changed.is_ok()) && cluster.routes() == told {}
    }
}

async fn send_frame(send: &mut SendStream, reply: Result<Reply>) -> Result<()> {
    send.write_chunk(wire::encode_frame(&reply).into()).await.map_err(|cause| Error::unavailable(cause.to_string()))
}

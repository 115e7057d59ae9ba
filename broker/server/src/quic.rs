//! The data gateway. [`logmill_proto::wire`] has the protocol.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, future, stream};
use logmill_proto::engine::Broker;
use logmill_proto::host::Pending;
use logmill_proto::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_proto::wire::{self, Reply, Request, transport};
use logmill_proto::{Error, Offset, PartitionId, Result};
use logmill_service::Service;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, Incoming, RecvStream, SendStream, ServerConfig, TokioRuntime};
use quinn_proto::HashedConnectionIdGenerator;
use rustls::pki_types::PrivatePkcs8KeyDer;

/// More than a producer keeps unacknowledged, so that streams waiting for memory cannot starve one that has it.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

/// Requests of one stream that are being worked on at once.
const PIPELINED_REQUESTS: usize = 8;

/// A request holds memory from its first byte, so its sender may not dawdle.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Leaves room in a frame for one more batch of the largest size.
const MAX_FETCH_BYTES: u32 = 4 << 20;

pub(crate) fn serve(service: Arc<Service>, socket: UdpSocket) -> io::Result<Endpoint> {
    // With the same keys at every start, a restarted node can reset old connections, and their clients need not time out.
    let [connection_ids, reset @ ..] = service.cluster().secret();
    let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, reset.map(u64::to_le_bytes).as_flattened());
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(connection_ids)));
    config.min_reset_interval(Duration::from_millis(1));
    transport::tune_endpoint(&mut config, &socket);
    let server = server_config().map_err(io::Error::other)?;
    let endpoint = Endpoint::new(config, Some(server), socket, Arc::new(TokioRuntime))?;

    let (accepting, lifecycle) = (endpoint.clone(), service.cluster().lifecycle().clone());
    lifecycle.clone().spawn(async move {
        while let Some(incoming) = accepting.accept().await {
            lifecycle.spawn(serve_connection(service.clone(), incoming));
        }
    });
    Ok(endpoint)
}

/// QUIC is always encrypted. The certificate is made at each start, and proves nothing.
fn server_config() -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let made = rcgen::generate_simple_self_signed([transport::SERVER_NAME.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut tls = rustls::ServerConfig::builder_with_provider(transport::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    tls.alpn_protocols = vec![wire::ALPN.to_vec()];
    let mut streams = transport::config(CONNECTION_WINDOW_BYTES);
    streams.max_concurrent_bidi_streams((MAX_PARTITIONS_PER_TOPIC + 16).into());
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(streams));
    Ok(config)
}

async fn serve_connection(service: Arc<Service>, incoming: Incoming) {
    let Ok(connection) = incoming.await else { return };
    while let Ok((send, receive)) = connection.accept_bi().await {
        service.cluster().lifecycle().spawn(serve_stream(service.clone(), send, receive));
    }
}

enum Answer {
    One(Reply),
    Subscription { partition: PartitionId, from: Offset, until: Option<Offset>, max_bytes: u32 },
}

/// The answers to a stream's requests, in order. Nothing is read after a request that is refused.
fn answers(service: Arc<Service>, receive: RecvStream) -> BoxStream<'static, Result<Answer>> {
    let started = stream::unfold(Some((service, receive)), |open| async {
        let (service, mut receive) = open?;
        Some(match start_next(&service, &mut receive).await.transpose()? {
            Ok(answer) => (answer, Some((service, receive))),
            Err(error) => (future::err(error).boxed(), None),
        })
    });
    started.buffered(PIPELINED_REQUESTS).boxed()
}

async fn serve_stream(service: Arc<Service>, mut send: SendStream, receive: RecvStream) {
    let mut answers = answers(service.clone(), receive);
    while let Some(answer) = answers.next().await {
        let sent = match answer {
            Ok(Answer::One(reply)) => send_frame(&mut send, Ok(reply)).await,
            Ok(Answer::Subscription { partition, from, until, max_bytes }) => {
                let (stopped, max_bytes) = (send.stopped(), max_bytes.min(MAX_FETCH_BYTES) as usize);
                tokio::select! {
                    pushed = push(&service, &mut send, partition, from..until.unwrap_or(Offset::MAX), max_bytes) => pushed,
                    _ = stopped => return,
                }
            }
            Err(error) => Err(error),
        };
        if let Err(error) = sent {
            // If the stream itself is what failed, there is nobody to tell.
            let _ = send_frame(&mut send, Err(error)).await;
            return;
        }
    }
}

/// Reads a request, and does the part of it that must happen in order. `None` is the end of the stream.
async fn start_next(service: &Arc<Service>, receive: &mut RecvStream) -> Result<Option<Pending<Answer>>> {
    let mut prefix = [0; 4];
    if receive.read_exact(&mut prefix).await.is_err() {
        return Ok(None);
    }
    let length = wire::frame_length(prefix)?;
    let permit = service.admit(length).await;
    let mut message = vec![0; length];
    let read = tokio::time::timeout(REQUEST_TIMEOUT, receive.read_exact(&mut message)).await;
    if !matches!(read, Ok(Ok(()))) {
        return Err(Error::unavailable("a request did not arrive whole"));
    }
    let service = service.clone();
    let offset = |offset| Answer::One(Reply::Offset(offset));
    Ok(Some(match wire::decode_message(&message)? {
        Request::Append { partition, batch } => {
            service.submit_append(partition, batch, permit).await?.map_ok(offset).boxed()
        }
        Request::NewProducer => async move { Ok(Answer::One(Reply::Producer(service.new_producer().await?))) }.boxed(),
        Request::OffsetAt { partition, time } => {
            async move { service.offset_at(partition, time).await.map(offset) }.boxed()
        }
        Request::Subscribe { partition, from, until, max_bytes } => {
            future::ok(Answer::Subscription { partition, from, until, max_bytes }).boxed()
        }
    }))
}

/// Sends batches as they commit. The stream's flow control keeps it at the consumer's pace.
async fn push(
    service: &Service,
    send: &mut SendStream,
    partition: PartitionId,
    mut offsets: std::ops::Range<Offset>,
    max_bytes: usize,
) -> Result<()> {
    while !offsets.is_empty() {
        let stored = service.fetch(partition, offsets.start, max_bytes).await?.into_iter();
        let batches: Vec<_> = stored.map(|stored| stored.batch).take_while(|b| b.base_offset() < offsets.end).collect();
        offsets.start = batches.last().map_or(offsets.end, |last| last.end_offset());
        send_frame(send, Ok(Reply::Batches(batches))).await?;
    }
    Ok(())
}

async fn send_frame(send: &mut SendStream, reply: Result<Reply>) -> Result<()> {
    send.write_chunk(wire::encode_frame(&reply).into()).await.map_err(|cause| Error::unavailable(cause.to_string()))
}

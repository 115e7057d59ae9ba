//! Accepts connections on the node's TCP ports, and enforces the connection limit, TLS and the login deadline.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_cluster::inline::Priority;
use logmill_types::limits::LOGIN_TIME;
use logmill_types::memory::{Account, Reservation};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::certificates::{Certificates, Configs, user_of};

/// The memory that an idle connection uses.
pub const PLAIN_CONNECTION_BYTES: usize = 20 << 10;
pub const ENCRYPTED_CONNECTION_BYTES: usize = 48 << 10;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

/// The client at the other end of a connection.
pub struct Peer {
    pub address: SocketAddr,
    pub local: SocketAddr,
    pub has_tls: bool,
    /// The user that the client's certificate names.
    pub certified: Option<String>,
    is_welcome: AtomicBool,
}

impl Peer {
    /// Marks the client as logged in, which lifts the login deadline.
    pub fn welcome(&self) {
        self.is_welcome.store(true, Ordering::Relaxed);
    }
}

pub struct Connection {
    pub peer: Arc<Peer>,
    stream: Stream,
    /// The connection is closed at this deadline unless the client has logged in.
    deadline: Pin<Box<Sleep>>,
    /// Resolves if the peer's certificate is revoked. It is `None` if there is no certificate, or after it resolves.
    revocation: Option<BoxFuture<'static, ()>>,
    _place: Place,
}

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;
type Place = (OwnedSemaphorePermit, Reservation);

pub struct Listener {
    pub name: &'static str,
    pub listener: TcpListener,
    pub max_connections: usize,
    pub memory: Account,
    pub certificates: Option<Arc<Certificates>>,
    pub config: fn(&Configs) -> &Arc<ServerConfig>,
    /// Whether connections run as inline tasks. That suits a protocol whose requests take little CPU.
    pub runs_inline: bool,
}

impl Listener {
    /// Runs `serve` for each connection, in a task of its own.
    pub async fn open<F: Future<Output = ()> + Send>(
        self,
        lifecycle: logmill_cluster::Lifecycle,
        serve: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) {
        let (places, mut was_full) = (Arc::new(Semaphore::new(self.max_connections)), false);
        loop {
            let stream = match self.listener.accept().await {
                Ok((stream, _)) => stream,
                Err(cause) => {
                    tracing::warn!("a client cannot connect for {}: {cause}", self.name);
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let bytes = if self.certificates.is_some() { ENCRYPTED_CONNECTION_BYTES } else { PLAIN_CONNECTION_BYTES };
            let (place, room) = (places.clone().try_acquire_owned().ok(), self.memory.try_reserve(bytes));
            if !std::mem::replace(&mut was_full, place.is_none() || room.is_none()) && was_full {
                match place {
                    None => {
                        tracing::warn!("the limit of {} connections for {} is reached", self.max_connections, self.name)
                    }
                    Some(_) => tracing::warn!("--memory has no room for another connection for {}", self.name),
                }
            }
            let Some(place) = place.zip(room) else { continue };
            let config = self.certificates.as_ref().map(|all| (all.clone(), (self.config)(&all.current()).clone()));
            let serve = serve.clone();
            let conversation = async move {
                match timeout(LOGIN_TIME, Connection::greet(stream, config, place)).await {
                    Ok(Ok(connection)) => serve(connection).await,
                    Ok(Err(cause)) => tracing::debug!("a TLS handshake has failed: {cause}"),
                    Err(_) => {}
                }
            };
            match self.runs_inline {
                true => lifecycle.spawn_inline(Priority::High, conversation),
                false => lifecycle.spawn(conversation),
            }
        }
    }
}

impl Connection {
    /// Performs the TLS handshake. A plaintext client is accepted too, so that it can be sent an error.
    async fn greet(
        stream: TcpStream,
        config: Option<(Arc<Certificates>, Arc<ServerConfig>)>,
        place: Place,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (address, local, mut first) = (stream.peer_addr()?, stream.local_addr()?, [0]);
        let is_welcome = AtomicBool::new(config.is_none());
        let mut peer = Peer { address, local, has_tls: false, certified: None, is_welcome };
        let mut revocation = None;
        let stream = match config {
            Some((certificates, config)) if stream.peek(&mut first).await? == 1 && first == [HANDSHAKE] => {
                let stream = TlsAcceptor::from(config).accept(stream).await?;
                let chain = stream.get_ref().1.peer_certificates();
                (peer.has_tls, peer.certified) = (true, chain.and_then(user_of));
                revocation =
                    chain.filter(|_| peer.certified.is_some()).map(|chain| certificates.revocation(chain.to_vec()));
                Either::Right(Box::new(stream))
            }
            _ => Either::Left(stream),
        };
        Ok(Self { peer: Arc::new(peer), stream, deadline: Box::pin(sleep(LOGIN_TIME)), revocation, _place: place })
    }

    /// Performs the TLS handshake on a connection that began in plaintext. The login deadline stays as it is.
    pub async fn encrypt(self, certificates: Arc<Certificates>, config: Arc<ServerConfig>) -> io::Result<Self> {
        let Self { stream: Either::Left(stream), deadline, _place: place, .. } = self else {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it already speaks TLS"));
        };
        let greeting = Self::greet(stream, Some((certificates, config)), place);
        let encrypted = timeout_at(deadline.deadline(), greeting).await??;
        Ok(Self { deadline, ..encrypted })
    }

    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Stream>> {
        if !self.peer.is_welcome.load(Ordering::Relaxed) && self.deadline.as_mut().poll(context).is_ready() {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "it has not logged in"));
        }
        self.revocation.take_if(|revocation| revocation.as_mut().poll(context).is_ready());
        if self.revocation.is_none() && self.peer.certified.is_some() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "its certificate has been revoked"));
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().stream(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().stream(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_shutdown(context)
    }
}

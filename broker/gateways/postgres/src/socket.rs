//! A connection's two buffers. Reading and flushing can be interrupted at any point without losing a byte.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use logmill_types::limits::MAX_FRAME_BYTES;
use logmill_types::memory::{Account, Reservation};
use logmill_types::units::format_size;
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::Stream;
use crate::failure::{Failure, Outcome, state};
use crate::messages::{Frame, HEADER_BYTES, Reader, without_nul};

pub(crate) const MAX_MESSAGE_BYTES: usize = MAX_FRAME_BYTES;

/// The longest message before the login. This is PostgreSQL's limit for a start-up message.
pub(crate) const MAX_LOGIN_BYTES: usize = 10_000;

/// The size of each buffer of an idle connection.
const IDLE_BYTES: usize = 4 << 10;

/// A buffer holds this much without a reservation. Output is sent once there is this much of it.
const FREE_BYTES: usize = 64 << 10;

/// A large message holds memory that others may be waiting for, so its transfer has a time limit.
const TRANSFER_TIME: Duration = Duration::from_secs(60);

/// How long a client has to take the error that ends its session.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Socket {
    stream: Box<dyn Stream>,
    input: BytesMut,
    output: BytesMut,
    memory: Account,
    /// The memory of the large message that is being read or handled.
    room: Option<Reservation>,
    /// Whether a buffer may be larger than an idle connection's.
    has_grown: bool,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>, memory: Account) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new(), memory, room: None, has_grown: false }
    }

    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// Reads whatever has arrived, with room for at least `wanted` more bytes.
    async fn fill(&mut self, wanted: usize) -> Outcome {
        self.input.reserve(wanted);
        self.has_grown |= self.input.capacity() > 2 * IDLE_BYTES;
        match self.stream.read_buf(&mut self.input).await {
            Ok(1..) => Ok(()),
            _ => Err(Failure::disconnected()),
        }
    }

    async fn fill_to(&mut self, length: usize) -> Outcome {
        while self.input.len() < length {
            self.fill((length - self.input.len()).max(IDLE_BYTES)).await?;
        }
        Ok(())
    }

    /// Waits for the next message to begin, and returns its tag.
    pub async fn peek(&mut self) -> Outcome<u8> {
        self.fill_to(1).await.map(|()| self.input[0])
    }

    /// Reads the next message, which may have up to `limit` bytes.
    pub async fn read(&mut self, limit: usize) -> Outcome<Frame> {
        self.room = None;
        self.fill_to(HEADER_BYTES).await?;
        let claimed = Reader(&self.input[1..]).i32().and_then(|length| usize::try_from(length).ok());
        let length = match claimed {
            Some(length @ 4..) if length <= limit => length + 1,
            Some(4..) => {
                let problem = format!("a message is larger than the limit of {}", format_size(limit as u64));
                return Err(Failure::too_large(problem).with_hint("send the data in smaller pieces").fatal());
            }
            _ => return Err(Failure::protocol("a message has an impossible length").fatal()),
        };
        // A length alone reserves nothing.
        self.fill_to(length.min(FREE_BYTES)).await?;
        if self.input.len() < length {
            self.room = Some(timeout(TRANSFER_TIME, self.memory.reserve(length)).await.map_err(|_| {
                Failure::new(state::OUT_OF_MEMORY, "the node has no memory free for a large message")
                    .with_hint("try again, or raise the node's --memory")
                    .fatal()
            })?);
            let too_slow = |_| Failure::protocol("a large message took too long to arrive").fatal();
            timeout(TRANSFER_TIME, self.fill_to(length)).await.map_err(too_slow)??;
        }
        let frame = Frame(self.input.split_to(length));
        if length > FREE_BYTES {
            // The rest would otherwise keep the large allocation alive.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(frame)
    }

    /// Resolves if the client disconnects. It keeps the messages that arrive meanwhile, for as long as they fit.
    pub async fn closed(&mut self) -> Failure {
        while self.input.len() < FREE_BYTES {
            if let Err(failure) = self.fill(1).await {
                return failure;
            }
        }
        std::future::pending().await
    }

    /// Queues a message. No string in it may have a NUL.
    pub fn send(&mut self, message: impl Message) {
        let before = self.output.len();
        if let Err(cause) = message.encode(&mut self.output) {
            self.output.truncate(before);
            tracing::error!("a message to a PostgreSQL client cannot be encoded: {cause}");
        }
    }

    /// Queues a message whose body is already encoded, which saves an allocation for each row.
    pub fn send_body(&mut self, tag: u8, body: &[u8]) -> Outcome {
        let length = i32::try_from(body.len() + 4).map_err(|_| Failure::too_large("a row is larger than 2 GiB"))?;
        self.output.put_u8(tag);
        self.output.put_i32(length);
        self.output.put_slice(body);
        Ok(())
    }

    pub fn send_failure(&mut self, failure: &Failure) {
        self.send(ErrorResponse::new(fields(if failure.is_fatal { "FATAL" } else { "ERROR" }, failure)));
    }

    pub fn send_notice(&mut self, severity: &str, notice: &Failure) {
        self.send(NoticeResponse::new(fields(severity, notice)));
    }

    /// Whether so much output is queued that it must be flushed before more is made.
    pub fn is_full(&self) -> bool {
        self.output.len() >= FREE_BYTES
    }

    pub async fn flush(&mut self) -> Outcome {
        self.has_grown |= self.output.len() > 2 * IDLE_BYTES;
        while !self.output.is_empty() {
            let Ok(1..) = self.stream.write_buf(&mut self.output).await else { return Err(Failure::disconnected()) };
        }
        // The TLS layer buffers whatever the socket did not accept at once.
        self.stream.flush().await.map_err(|_| Failure::disconnected())
    }

    /// Frees the buffers that a large request or result has left behind.
    pub fn shrink(&mut self) {
        if self.has_grown && self.input.is_empty() && self.output.is_empty() {
            (self.input, self.output, self.has_grown) = (BytesMut::new(), BytesMut::new(), false);
        }
    }

    /// Ends the connection. Unless the client has left, it is told why, and the reason is returned.
    pub async fn close(mut self, failure: Failure) -> Result<(), String> {
        let (has_left, failure) = (failure.is_disconnection(), failure.fatal());
        if !has_left {
            self.send_failure(&failure);
        }
        let closing = async {
            if self.flush().await.is_ok() {
                let _ = self.stream.shutdown().await;
            }
        };
        let _ = timeout(CLOSING_TIME, closing).await;
        if has_left { Ok(()) } else { Err(failure.message) }
    }
}

fn fields(severity: &str, failure: &Failure) -> Vec<(u8, String)> {
    let always = [(b'S', severity), (b'V', severity), (b'C', failure.state), (b'M', &failure.message)];
    let optional = [(b'D', &failure.detail), (b'H', &failure.hint)];
    let optional = optional.into_iter().filter_map(|(code, text)| Some((code, text.as_deref()?)));
    always.into_iter().chain(optional).map(|(code, text)| (code, without_nul(text))).collect()
}

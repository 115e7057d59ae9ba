//! Reads the first packets of a connection, with which a client asks for encryption.

use std::io;

use pgwire::messages::startup::{GssEncRequest, SslRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Stream;
use crate::socket::MAX_LOGIN_BYTES;

/// A start-up message or a request to cancel, without its length.
pub struct Packet(pub(crate) Vec<u8>);

pub enum Opening {
    /// The client has been told to begin the TLS handshake.
    Tls,
    Packet(Packet),
}

/// Reads up to the first packet that does not ask for encryption, or up to the start of TLS if `offers_tls` is set.
///
/// It never reads ahead. Bytes that follow a request for TLS therefore reach the handshake and make it fail, and cannot
/// be mistaken for something that the client sent inside TLS.
pub async fn read_opening(stream: &mut dyn Stream, offers_tls: bool) -> io::Result<Opening> {
    let invalid = |problem| io::Error::new(io::ErrorKind::InvalidData, problem);
    // A client may ask for GSSAPI and for TLS before it starts.
    for _ in 0..3 {
        let length = stream.read_u32().await? as usize;
        if !(8..=MAX_LOGIN_BYTES).contains(&length) {
            return Err(invalid(
                "it does not begin with PostgreSQL's protocol. Is it set up for TLS, and this node not?",
            ));
        }
        let mut body = vec![0; length - 4];
        stream.read_exact(&mut body).await?;
        let accepts = match body[..].try_into().map(i32::from_be_bytes) {
            Ok(SslRequest::BODY_MAGIC_NUMBER) => offers_tls,
            Ok(GssEncRequest::BODY_MAGIC_NUMBER) => false,
            _ => return Ok(Opening::Packet(Packet(body))),
        };
        stream.write_all(if accepts { b"S" } else { b"N" }).await?;
        stream.flush().await?;
        if accepts {
            return Ok(Opening::Tls);
        }
    }
    Err(invalid("it keeps asking for encryption"))
}

//! The frames on a QUIC stream. Each is a little-endian `u32` length, and then that many bytes.

use logmill_types::limits::MAX_FRAME_BYTES;
use logmill_types::{Error, ErrorKind, codec};
use quinn::RecvStream;
use serde::Serialize;

pub fn encode_frame<T: Serialize>(message: &T) -> Vec<u8> {
    let mut frame = codec::encode_onto(message, vec![0; 4]);
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a message of {0} bytes is over the limit of {1}")]
    TooLarge(usize, usize),
    #[error("{0}")]
    Broken(String),
}

impl From<FrameError> for Error {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::TooLarge(..) => Self::new(ErrorKind::TooLarge, error.to_string()),
            FrameError::Broken(cause) => Self::new(ErrorKind::UnknownOutcome, format!("the connection broke: {cause}")),
        }
    }
}

/// Reads frames from a stream. Its methods are cancel-safe, because it keeps partial reads for the next call.
pub struct FrameReader {
    stream: RecvStream,
    max_bytes: usize,
    prefix: Vec<u8>,
    body: Vec<u8>,
}

impl FrameReader {
    pub fn new(stream: RecvStream, max_bytes: usize) -> Self {
        Self { stream, max_bytes, prefix: Vec::new(), body: Vec::new() }
    }

    /// Reads only the length of the next frame, so that the caller can reserve memory for it first.
    pub async fn length(&mut self) -> Result<usize, FrameError> {
        fill(&mut self.stream, &mut self.prefix, size_of::<u32>()).await?;
        let length = u32::from_le_bytes(std::array::from_fn(|at| self.prefix[at])) as usize;
        if length <= self.max_bytes { Ok(length) } else { Err(FrameError::TooLarge(length, self.max_bytes)) }
    }

    pub async fn frame(&mut self) -> Result<Vec<u8>, FrameError> {
        let length = self.length().await?;
        // Beyond `MAX_FRAME_BYTES`, memory is allocated only as the bytes arrive.
        self.body.reserve_exact(length.min(MAX_FRAME_BYTES).saturating_sub(self.body.len()));
        fill(&mut self.stream, &mut self.body, length).await?;
        self.prefix.clear();
        Ok(std::mem::take(&mut self.body))
    }
}

async fn fill(stream: &mut RecvStream, buffer: &mut Vec<u8>, length: usize) -> Result<(), FrameError> {
    while buffer.len() < length {
        match stream.read_chunk(length - buffer.len(), true).await {
            Ok(Some(chunk)) => buffer.extend_from_slice(&chunk.bytes),
            Ok(None) => return Err(FrameError::Broken("the other end closed the stream".to_owned())),
            Err(cause) => return Err(FrameError::Broken(cause.to_string())),
        }
    }
    Ok(())
}

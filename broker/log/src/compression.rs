//! Kafka's four codecs. A batch is stored as its producer compressed it. Decompression stops at `MAX_BATCH_BYTES`.

use std::borrow::Cow;
use std::io::{Read, Write};

use logmill_types::batch::{Batch, BatchError, HEADER_BYTES};
use logmill_types::limits::MAX_BATCH_BYTES;

pub const GZIP: u8 = 1;
pub const SNAPPY: u8 = 2;
pub const LZ4: u8 = 3;
pub const ZSTD: u8 = 4;

const MAX_BODY_BYTES: usize = MAX_BATCH_BYTES - HEADER_BYTES;

/// Java's snappy starts with this and two version numbers, and gives each block a length.
const SNAPPY_FRAMING: &[u8] = b"\x82SNAPPY\0";

/// The batch's records, without compression.
pub fn records(batch: &Batch) -> Result<Cow<'_, [u8]>, BatchError> {
    let body = batch.body();
    let inflated = match batch.codec() {
        0 => return Ok(body.into()),
        GZIP => inflate(flate2::bufread::MultiGzDecoder::new(body)),
        SNAPPY => inflate_snappy(body),
        LZ4 => inflate(lz4_flex::frame::FrameDecoder::new(body)),
        ZSTD => inflate(zstd::Decoder::with_buffer(body).map_err(|_| BatchError::Compression)?),
        _ => Err(BatchError::Attributes),
    };
    inflated.map(Cow::Owned)
}

/// Returns the batch in uncompressed form, so that its records can be read.
pub fn plain(batch: &Batch) -> Result<Batch, BatchError> {
    if batch.is_plain() { Ok(batch.clone()) } else { batch.plain(&records(batch)?) }
}

/// Validates a client's batch. Some clients leave out the maximum timestamp, which is then filled in.
pub fn accept(batch: Batch) -> Result<Batch, BatchError> {
    batch.validate_header()?;
    let greatest = batch.validate_records(&records(&batch)?)?;
    Ok(if greatest == batch.max_timestamp() { batch } else { batch.with_max_timestamp(greatest, false) })
}

/// Compresses an uncompressed batch with `codec`. The batch is returned unchanged if that saves no space.
pub fn compress(batch: Batch, codec: u8) -> Batch {
    let body = batch.body();
    let compressed = match codec {
        GZIP => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(body).and_then(|()| encoder.finish()).ok()
        }
        SNAPPY => snap::raw::Encoder::new().compress_vec(body).ok(),
        LZ4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(body).ok().and_then(|()| encoder.finish().ok())
        }
        ZSTD => zstd::bulk::compress(body, 0).ok(),
        _ => None,
    };
    match compressed.filter(|compressed| compressed.len() < body.len()) {
        Some(compressed) => batch.with_body(codec, &compressed),
        None => batch,
    }
}

fn inflate(decoder: impl Read) -> Result<Vec<u8>, BatchError> {
    let mut out = Vec::new();
    decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut out).map_err(|_| BatchError::Compression)?;
    if out.len() > MAX_BODY_BYTES { Err(BatchError::Inflated) } else { Ok(out) }
}

fn inflate_snappy(body: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut out = Vec::new();
    let mut add_block = |block: &[u8]| {
        let (start, size) = (out.len(), snap::raw::decompress_len(block).map_err(|_| BatchError::Compression)?);
        if size > MAX_BODY_BYTES - start {
            return Err(BatchError::Inflated);
        }
        out.resize(start + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| BatchError::Compression)
    };
    match body.strip_prefix(SNAPPY_FRAMING) {
        None => add_block(body)?,
        Some(framed) => {
            let mut rest = framed.get(8..).ok_or(BatchError::Compression)?;
            while !rest.is_empty() {
                let (length, after) = rest.split_first_chunk().ok_or(BatchError::Compression)?;
                let split = after.split_at_checked(u32::from_be_bytes(*length) as usize);
                let (block, after) = split.ok_or(BatchError::Compression)?;
                add_block(block)?;
                rest = after;
            }
        }
    }
    Ok(out)
}

//! Splices record batches into a fetch response without copying. The protocol crate can only encode whole responses.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::Encodable;
use logmill_types::varint;

use crate::handler::{Fault, encode};

/// From this version on, a length is a varint, and each structure ends with a count of tagged fields.
const FIRST_FLEXIBLE_VERSION: i16 = 12;

/// Smaller batches are copied, which costs less than another slice in the vectored write.
const SHARED_BYTES: usize = 2 << 10;

/// Returns the position of each partition's records length in a frame of `length` bytes. Records are its last field.
fn places(
    response: &FetchResponse,
    version: i16,
    length: usize,
    [tags, empty]: [usize; 2],
) -> Result<Vec<usize>, Fault> {
    let unfit = |cause| format!("the answer does not fit version {version}: {cause}");
    let (mut places, mut topic_end) = (Vec::new(), length - tags);
    for topic in response.responses.iter().rev() {
        let mut end = topic_end - tags;
        for partition in topic.partitions.iter().rev() {
            places.push(end - tags - empty);
            end -= partition.compute_size(version).map_err(unfit)?;
        }
        topic_end -= topic.compute_size(version).map_err(unfit)?;
    }
    places.reverse();
    Ok(places)
}

fn put_length(buffer: &mut Vec<u8>, length: usize, is_flexible: bool) {
    if !is_flexible {
        return buffer.put_u32(length as u32);
    }
    varint::write(buffer, length as u64 + 1);
}

/// Encodes the frame in pieces. Each partition of `response` must have empty records, with its batches in `batches`.
pub(crate) fn encode_fetch(
    response: &FetchResponse,
    batches: Vec<Vec<Bytes>>,
    version: i16,
    correlation_id: i32,
) -> Result<Vec<Bytes>, Fault> {
    let (frame, is_flexible) = (encode(response, version, correlation_id)?, version >= FIRST_FLEXIBLE_VERSION);
    let sizes @ [_, empty] = if is_flexible { [1, 1] } else { [0, 4] };
    // The first piece is the frame's length.
    let small_bytes: usize = batches.iter().flatten().map(Bytes::len).filter(|size| *size < SHARED_BYTES).sum();
    let (mut pieces, mut copied, mut taken) = (vec![Bytes::new()], Vec::with_capacity(frame.len() + small_bytes), 4);
    for (place, batches) in places(response, version, frame.len(), sizes)?.into_iter().zip(batches) {
        copied.extend_from_slice(&frame[taken..place]);
        taken = place + empty;
        put_length(&mut copied, batches.iter().map(Bytes::len).sum(), is_flexible);
        for batch in batches {
            match batch.len() {
                ..SHARED_BYTES => copied.extend_from_slice(&batch),
                _ if copied.is_empty() => pieces.push(batch),
                _ => pieces.extend([std::mem::take(&mut copied).into(), batch]),
            }
        }
    }
    copied.extend_from_slice(&frame[taken..]);
    pieces.push(copied.into());
    pieces[0] = Bytes::copy_from_slice(&(pieces.iter().map(Bytes::len).sum::<usize>() as u32).to_be_bytes());
    Ok(pieces)
}

#[cfg(test)]
#[test]
fn the_pieces_are_what_the_protocol_crate_would_encode() {
    use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};

    let sizes: [&[&[usize]]; 4] = [&[&[], &[127], &[5000, 5000, 61, 2048]], &[], &[&[126]], &[&[3, 20_000]]];
    let batches = |sizes: &[usize]| sizes.iter().map(|size| Bytes::from(vec![*size as u8; *size])).collect::<Vec<_>>();
    let response = |is_whole: bool| {
        let partition = |sizes: &&[usize]| {
            message!(PartitionData {
                aborted_transactions: Some(vec![AbortedTransaction::default(); sizes.len()]),
                records: Some(if is_whole { batches(sizes).concat().into() } else { Bytes::new() }),
            })
        };
        let topic = |sizes: &[&[usize]]| {
            let topic = crate::codes::text("t".repeat(sizes.len())).into();
            message!(FetchableTopicResponse { topic, partitions: sizes.iter().map(partition).collect() })
        };
        message!(FetchResponse { responses: sizes.map(topic).into() })
    };
    for version in 4..=12 {
        let pieces = encode_fetch(&response(false), sizes.concat().into_iter().map(batches).collect(), version, 9);
        assert_eq!(pieces.unwrap().concat(), encode(&response(true), version, 9).unwrap(), "version {version}");
    }
}

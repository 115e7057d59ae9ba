use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn sample() -> Batch {
    let mut builder = BatchBuilder::default();
    let headers = [("h", Some(&b"v"[..])), ("null", None)];
    builder.push(&NewRecord { timestamp: 1_000, key: Some(b"k"), value: Some(b"one"), headers: &headers });
    builder.push(&NewRecord { timestamp: 900, key: Some(b""), value: None, headers: &[] });
    builder.finish(Some(Sequence { producer: ProducerId(7), epoch: 0, first: 5 }))
}

fn validate(batch: &Batch) -> Result<Millis, BatchError> {
    batch.validate_header().and_then(|()| batch.validate_records(batch.body()))
}

#[test]
fn a_filtered_batch_keeps_its_offsets_and_a_stamped_one_gives_each_record_its_time() {
    let fields = |batch: &Batch| batch.records().flatten().map(|r| (r.offset, r.timestamp)).collect::<Vec<_>>();
    let batch = sample().placed(40, 3);
    let kept = batch.filtered(|record| record.value.is_none()).unwrap();
    assert_eq!((fields(&kept), kept.end_offset(), kept.max_timestamp()), (vec![(41, 900)], 42, 900));
    let stamped = batch.with_max_timestamp(77, true);
    assert_eq!(fields(&stamped.plain(stamped.body()).unwrap()), [(40, 77), (41, 77)]);
    let gap = Batch::gap(5..1 << 40, 3);
    assert_eq!((gap.check_readable(), gap.end_offset(), fields(&gap)), (Ok(()), 1 << 40, vec![]));
}

#[test]
fn records_come_back_with_nulls_apart_from_empties() {
    let batch = sample().placed(40, 3);
    assert_eq!(validate(&batch), Ok(1_000));
    assert_eq!((batch.end_offset(), batch.leader_epoch(), batch.max_timestamp()), (42, 3, 1_000));
    let records: Vec<_> = batch.records().map(Result::unwrap).collect();
    let fields: Vec<_> = records.iter().map(|r| (r.offset, r.timestamp, r.key, r.value)).collect();
    assert_eq!(fields, [(40, 1_000, Some(&b"k"[..]), Some(&b"one"[..])), (41, 900, Some(&b""[..]), None)]);
    let headers: Vec<_> = records[0].headers().map(Result::unwrap).collect();
    assert_eq!(headers, [("h", Some(&b"v"[..])), ("null", None)]);
}

#[test]
fn sequences_wrap_at_two_to_the_31() {
    assert_eq!(sequence_after(i32::MAX - 1, 3), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// The test recomputes the checksum, so that the corruption reaches the parser.
    #[test]
    fn a_batch_that_validates_can_be_read_whole(edits in prop::collection::vec((0..sample().size(), any::<u8>()), 1..4)) {
        let mut bytes = sample().bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        let checksum = checksum(&bytes);
        put(&mut bytes, at::CRC, checksum.to_be_bytes());
        if let Ok(batch) = Batch::try_from(Bytes::from(bytes)) {
            let readable = batch.records().flatten().filter(|record| record.headers().all(|header| header.is_ok())).count();
            prop_assert!(validate(&batch).is_err() || readable == batch.offset_count() as usize);
        }
    }
}

//! Each codec, with sound, damaged and explosive batches.

use logmill_log::compression::{GZIP, LZ4, SNAPPY, ZSTD, accept, compress, plain};
use logmill_types::batch::{Batch, BatchBuilder, BatchError, NewRecord};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const CODECS: [u8; 4] = [GZIP, SNAPPY, LZ4, ZSTD];

fn batch(records: usize, value_bytes: usize) -> Batch {
    let (mut builder, value) = (BatchBuilder::default(), vec![b'x'; value_bytes]);
    (0..records)
        .for_each(|n| builder.push(&NewRecord { timestamp: n as i64, value: Some(&value), ..Default::default() }));
    builder.finish(None)
}

fn in_javas_framing(batch: &Batch) -> Batch {
    let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in batch.body().chunks(300) {
        let block = snap::raw::Encoder::new().compress_vec(block).unwrap();
        body.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    batch.with_body(SNAPPY, &body)
}

fn all_forms(batch: &Batch) -> Vec<Batch> {
    CODECS.map(|codec| compress(batch.clone(), codec)).into_iter().chain([in_javas_framing(batch)]).collect()
}

#[test]
fn each_codec_gives_back_its_records_and_snappy_comes_raw_or_in_javas_framing() {
    let original = batch(20, 50);
    for compressed in all_forms(&original) {
        assert!(compressed.size() < original.size());
        assert_eq!(plain(&accept(compressed).unwrap()), Ok(original.clone()));
    }
}

#[test]
fn a_missing_greatest_timestamp_is_filled_in() {
    let whole = compress(batch(20, 50), ZSTD);
    assert_eq!(accept(whole.with_max_timestamp(-1, false)), Ok(whole));
}

#[test]
fn a_small_batch_that_inflates_past_the_limit_is_refused() {
    for bomb in all_forms(&batch(9, 1 << 20)) {
        assert_eq!(accept(bomb), Err(BatchError::Inflated));
    }
    // Frames can follow each other, so this one stands for 16 GiB.
    for codec in [GZIP, ZSTD] {
        let frame = compress(batch(1, 4 << 20), codec);
        assert_eq!(accept(frame.with_body(codec, &frame.body().repeat(4096))), Err(BatchError::Inflated));
    }
}

#[test]
fn a_damaged_body_is_refused_or_can_be_read_whole() {
    let (mut random, mut refused) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for sound in all_forms(&batch(20, 50)) {
        for _ in 0..1000 {
            let mut body = sound.body().to_vec();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..body.len());
                body[at] = random.random();
            }
            body.truncate(random.random_range(0..4 * body.len()));
            match accept(sound.with_body(sound.codec(), &body)) {
                Ok(batch) => assert_eq!(plain(&batch).unwrap().records().map(Result::unwrap).count(), 20),
                Err(_) => refused += 1,
            }
        }
    }
    assert!((2500..5000).contains(&refused), "{refused}");
}

//! An export's records, written as lines and read back.

use logmill_types::batch::{BatchBuilder, NewRecord};

use super::lines::{self, Rebuilt};

const VALUES: [&[u8]; 2] = [b"text", b"\xff\x00"];

/// Returns a file that has `VALUES` at offsets 5 and 6.
fn file() -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for value in VALUES {
        builder.push(&NewRecord { timestamp: 1000, value: Some(value), ..NewRecord::default() });
    }
    let (batch, mut file) = (builder.finish(None).placed(5, 0), Vec::new());
    for record in batch.records() {
        lines::write(&mut file, &record.unwrap(), 2000);
    }
    file
}

#[test]
fn imported_records_keep_their_offsets_and_bytes() {
    let mut rebuilt = Rebuilt::from(0, 0);
    rebuilt.read(&file(), 7).unwrap();
    let batches = rebuilt.take();
    let spans: Vec<_> = batches.iter().map(|stored| stored.batch.base_offset()..stored.batch.end_offset()).collect();
    assert_eq!(spans, [0..5, 5..7]);
    let values: Vec<_> = batches[1].batch.records().map(|record| record.unwrap().value.unwrap().to_vec()).collect();
    assert_eq!(values, VALUES.map(<[u8]>::to_vec));
    assert_eq!(batches[1].stored_at, 2000);
}

#[test]
fn a_retried_import_skips_the_records_that_it_has_loaded() {
    let mut rebuilt = Rebuilt::from(6, 0);
    rebuilt.read(&file(), 7).unwrap();
    let batches = rebuilt.take();
    assert_eq!(batches.len(), 1);
    assert_eq!((batches[0].batch.base_offset(), batches[0].batch.record_count()), (6, 1));
}

#[test]
fn a_record_past_the_end_of_its_partition_is_refused() {
    assert_eq!(Rebuilt::from(0, 0).read(&file(), 6).unwrap_err(), "offset 6 is out of order");
}

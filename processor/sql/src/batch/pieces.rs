//! Splits a query's result into pieces that are small enough to encode.
//!
//! Columns can share buffers, as in `SELECT s, s, s`, so a batch can be far larger encoded than it is in memory.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use logmill_types::{Error, Result};

use crate::error::SqlResult;
use crate::functions::text_bytes;

const PIECE_BYTES: usize = 8 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;

fn check_row(columns: &[ArrayRef]) -> Result<()> {
    let mut bytes = 0;
    for column in columns {
        // A slice of a list would count the elements of the other rows too.
        bytes += text_bytes(&[take(column, &UInt32Array::from(vec![0]), None).sql()?]);
        if bytes > MAX_ROW_BYTES {
            return Err(Error::invalid("a row of the result has more than 64 MiB of text")
                .with_help("select fewer or shorter columns"));
        }
    }
    Ok(())
}

fn cut(batch: RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut later = vec![batch];
    std::iter::from_fn(move || {
        let mut piece = later.pop()?;
        while text_bytes(piece.columns()) > PIECE_BYTES && piece.num_rows() > 0 {
            let half = piece.num_rows() / 2;
            if half == 0 {
                return Some(check_row(piece.columns()).map(|()| piece));
            }
            later.push(piece.slice(half, piece.num_rows() - half));
            piece = piece.slice(0, half);
        }
        Some(Ok(piece))
    })
}

pub(crate) fn in_pieces(batches: SendableRecordBatchStream) -> BoxStream<'static, Result<RecordBatch>> {
    batches.map(|batch| batch.sql().map(|batch| stream::iter(cut(batch)))).try_flatten().boxed()
}

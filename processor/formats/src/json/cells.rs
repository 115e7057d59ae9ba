//! Gives the binary formats a column's values with their types.

use arrow::datatypes::{Decimal128Type, DecimalType};
use logmill_schemas::{Cell, Cells, Fault};
use logmill_text::intervals::NANOS_PER_DAY;
use logmill_text::timestamps::{SECONDS_PER_DAY, WRITABLE_SECONDS, instant_of};

use super::encode::{ColumnWriter, Unwritable, Values};

/// The column must hold no JSON values, since no cell describes one.
impl Cells for ColumnWriter {
    fn cell(&self, row: usize) -> Cell<'_> {
        let only_if = |is_usual: bool, cell| if is_usual { cell } else { Cell::Other };
        match &self.values {
            _ if self.is_null(row) => Cell::Null,
            Values::Boolean(values) => Cell::Boolean(values.value(row)),
            Values::Integer(values) => Cell::Integer(values.value(row)),
            Values::Float(values) => only_if(values.value(row).is_finite(), Cell::Float(values.value(row))),
            Values::Double(values) => only_if(values.value(row).is_finite(), Cell::Double(values.value(row))),
            Values::Decimal(values) => {
                let (unscaled, scale) = (values.value(row), values.scale() as u8);
                let fits = Decimal128Type::is_valid_decimal_precision(unscaled, values.precision());
                only_if(fits, Cell::Decimal { unscaled, scale })
            }
            Values::String { values, .. } => Cell::Text(values.value(row)),
            Values::Bytes(values) => Cell::Bytes(values.value(row)),
            Values::Date(values) => {
                let days = values.value(row);
                only_if(WRITABLE_SECONDS.contains(&(i64::from(days) * SECONDS_PER_DAY)), Cell::Date(days))
            }
            Values::Time(values) => {
                only_if((0..NANOS_PER_DAY).contains(&values.value(row)), Cell::Time(values.value(row)))
            }
            Values::Timestamp { values, units_per_second } => {
                let instant = instant_of(values.value(row), *units_per_second);
                only_if(WRITABLE_SECONDS.contains(&instant.0), Cell::Instant(instant))
            }
            Values::Repeated { offsets, keys, .. } => {
                let (first, count) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
                if keys.is_some() { Cell::Map { first, count } } else { Cell::Array { first, count } }
            }
            Values::Row(_, names) => Cell::Row(names),
            Values::Json(_) | Values::Uuid(_) | Values::Interval(_) => Cell::Other,
        }
    }

    fn part(&self, at: usize) -> &dyn Cells {
        self.part(at)
    }

    fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.write_json(row, out).map_err(|Unwritable(why)| Fault::new(why))
    }
}

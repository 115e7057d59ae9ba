//! Tumbling and hopping windows. A tumbling window is one that hops by its own size.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use logmill_formats::{Column, ColumnType};
use logmill_proto::time::Millis;
use logmill_proto::units::format_duration;
use logmill_proto::{Error, Result};
use serde::{Deserialize, Serialize};

/// Each window that a record falls in is a group of its own in the state.
const MAX_WINDOWS_PER_RECORD: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub size: Millis,
    pub slide: Millis,
    /// Windows start at multiples of the slide after 1970, plus this.
    pub offset: Millis,
}

/// A column that a window adds to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Bound {
    Start,
    End,
    /// The window's last millisecond.
    Time,
}

impl Bound {
    pub const ALL: [Self; 3] = [Self::Start, Self::End, Self::Time];

    pub fn column(self) -> Column {
        Column::new(["window_start", "window_end", "window_time"][self as usize], ColumnType::Timestamp { digits: 3 })
    }
}

impl Window {
    pub fn new(size: Millis, slide: Millis, offset: Millis) -> Result<Self> {
        if size <= 0 || slide <= 0 {
            return Err(Error::invalid("a window's size and slide must be at least a millisecond"));
        }
        if slide > size {
            return Err(Error::invalid(
                "a HOP window's slide is longer than its size, so records would fall between windows",
            )
            .with_help("the slide comes first: HOP(table, column, slide, size)"));
        }
        let window = Self { size, slide, offset: offset.rem_euclid(slide) };
        if window.per_record() > MAX_WINDOWS_PER_RECORD as usize {
            return Err(Error::invalid(format!("each record would be in {} windows", window.per_record()))
                .with_help(format!("the limit is {MAX_WINDOWS_PER_RECORD}: use a longer slide")));
        }
        Ok(window)
    }

    /// The most windows that hold any one time.
    pub fn per_record(&self) -> usize {
        (self.size as usize).div_ceil(self.slide as usize)
    }

    fn floor(&self, time: Millis, step: Millis) -> Millis {
        time - (time - self.offset).rem_euclid(step)
    }

    /// The end of the earliest window that holds `time`.
    pub fn earliest_end(&self, time: Millis) -> Millis {
        self.floor(time - self.size, self.slide) + self.slide + self.size
    }

    /// The ends of the windows that hold `time`, earliest first.
    pub fn ends(&self, time: Millis) -> impl Iterator<Item = Millis> + use<> {
        (self.earliest_end(time)..=time + self.size).step_by(self.slide as usize)
    }

    /// Returns a function from a time to the start of its slice. All times in a slice are in the same windows.
    pub fn slicer(self) -> impl FnMut(Millis) -> Millis {
        let (mut slice, mut rest) = (self.size, self.slide);
        while rest != 0 {
            (slice, rest) = (rest, slice % rest);
        }
        remembering(slice, move |time| self.floor(time, slice))
    }

    /// [`Window::earliest_end`], for a series of times.
    pub fn earliest_end_finder(self) -> impl FnMut(Millis) -> Millis {
        let mut start = remembering(self.slide, move |time| self.floor(time, self.slide));
        move |time| start(time - self.size) + self.slide + self.size
    }

    pub fn bound(&self, bound: Bound, ends: &[Millis]) -> ArrayRef {
        let before_end = [self.size, 0, 1][bound as usize];
        Arc::new(TimestampMillisecondArray::from_iter_values(ends.iter().map(|end| end - before_end)))
    }

    pub fn describe(&self) -> String {
        let size = format_duration(self.size);
        let shape = match self.slide == self.size {
            true => format!("tumbling windows of {size}"),
            false => format!("windows of {size}, every {}", format_duration(self.slide)),
        };
        if self.offset == 0 { shape } else { format!("{shape}, offset by {}", format_duration(self.offset)) }
    }
}

/// Neighbouring records are mostly in the same step of time, so remembering the last one saves a division.
fn remembering(step: Millis, floor: impl Fn(Millis) -> Millis) -> impl FnMut(Millis) -> Millis {
    let mut last = 0..0;
    move |time| {
        if !last.contains(&time) {
            last.start = floor(time);
            last.end = last.start + step;
        }
        last.start
    }
}

/// A timestamp column in milliseconds, rounded down also before 1970.
pub(crate) fn to_millis(times: &dyn Array) -> TimestampMillisecondArray {
    match times.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            times.as_primitive::<TimestampMicrosecondType>().unary(|time| time.div_euclid(1_000))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            times.as_primitive::<TimestampNanosecondType>().unary(|time| time.div_euclid(1_000_000))
        }
        _ => times.as_primitive().clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_before_1970_is_in_the_window_that_starts_before_it() {
        let window = Window::new(10_000, 10_000, 0).unwrap();
        assert_eq!(window.ends(-15_000).collect::<Vec<_>>(), [-10_000]);
    }

    #[test]
    fn every_time_and_its_slice_are_in_exactly_the_windows_that_cover_it() {
        for (size, slide, offset) in [(6, 6, 0), (6, 2, 1), (10, 4, -3), (7, 3, 0)] {
            let window = Window::new(size, slide, offset).unwrap();
            let (mut slice, mut earliest_end) = (window.slicer(), window.earliest_end_finder());
            for time in -30..30 {
                let starts = (-60..60).filter(|start: &i64| (start - offset) % slide == 0);
                let covering: Vec<_> =
                    starts.filter(|start| (*start..start + size).contains(&time)).map(|s| s + size).collect();
                assert_eq!(window.ends(time).collect::<Vec<_>>(), covering);
                assert_eq!(window.ends(slice(time)).collect::<Vec<_>>(), covering);
                assert_eq!(earliest_end(time), covering[0]);
            }
        }
    }
}

//! Tumbling, hopping and cumulating windows. A tumbling window is one that hops by its own size.

mod calendar;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use logmill_formats::{Column, ColumnType};
use logmill_types::step::ViewWatermark;
use logmill_types::time::{Millis, UNTIMED, is_time};
use logmill_types::units::{counted, format_duration};
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::calendar::{Calendar, Zone};

/// The most windows that one record can fall in, since each is a separate group in the state.
const MAX_WINDOWS_PER_RECORD: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub size: Millis,
    pub slide: Millis,
    /// Windows start at multiples of the slide after 1970, plus this.
    pub offset: Millis,
    /// Whether the windows cumulate: within each `size` they share a start, and one ends after each slide.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cumulates: bool,
    /// The unit and the origin of `size`, `slide` and `offset`.
    #[serde(default, skip_serializing_if = "Calendar::is_plain")]
    pub calendar: Calendar,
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

    /// Returns this bound of the window that has the given start and end.
    pub fn of(self, (start, end): (Millis, Millis)) -> Millis {
        [start, end, end - 1][self as usize]
    }

    pub fn array(self, spans: impl IntoIterator<Item = (Millis, Millis)>) -> ArrayRef {
        Arc::new(TimestampMillisecondArray::from_iter_values(spans.into_iter().map(|span| self.of(span))))
    }

    pub fn column(self) -> Column {
        Column::new(["window_start", "window_end", "window_time"][self as usize], ColumnType::Timestamp { digits: 3 })
    }
}

/// The windows that a view writes once, and which of their bounds is its event time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ViewTime {
    pub window: Window,
    pub bound: Bound,
}

impl ViewTime {
    /// Picks a view's event time from the bounds that it selects. The end is the last choice, being outside its window.
    pub fn choose<'a>(selected: impl Iterator<Item = (Window, Bound, &'a str)>) -> Option<(Self, String)> {
        let (window, bound, name) = selected.min_by_key(|(_, bound, _)| [1, 2, 0][*bound as usize])?;
        Some((Self { window, bound }, name.to_owned()))
    }

    /// Returns the view's watermark once all windows that end by `written` are out. The job's is `lag` ahead of that.
    pub fn watermark(&self, written: Millis, lag: Millis) -> Option<ViewWatermark> {
        if !is_time(written) {
            return (written >= UNTIMED).then_some(ViewWatermark::LAST);
        }
        let next = self.window.spans(written).next()?;
        let watermark = self.bound.of(next);
        Some(ViewWatermark { watermark, reached: watermark.min(written), next_at: next.1 + lag })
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
        let window =
            Self { size, slide, offset: offset.rem_euclid(slide), cumulates: false, calendar: Calendar::default() };
        if window.per_record() > MAX_WINDOWS_PER_RECORD as usize {
            return Err(Error::invalid(format!("each record would be in {} windows", window.per_record()))
                .with_help(format!("the limit is {MAX_WINDOWS_PER_RECORD}: use a longer slide")));
        }
        Ok(window)
    }

    pub fn cumulating(size: Millis, step: Millis, offset: Millis) -> Result<Self> {
        if step > 0 && size % step != 0 {
            return Err(Error::invalid("a CUMULATE window's size is not a whole number of its steps")
                .with_help("the step comes first: CUMULATE(table, column, step, size)"));
        }
        Self::new(size, step, 0).map(|window| Self { offset: offset.rem_euclid(size), cumulates: true, ..window })
    }

    pub fn in_zone(self, zone: Option<Zone>) -> Self {
        Self { calendar: Calendar { zone, ..self.calendar }, ..self }
    }

    /// Whether every window is `size` ms long. The methods that identify a window by its end apply only then.
    pub fn is_fixed(&self) -> bool {
        !self.cumulates && self.calendar.is_plain()
    }

    /// The start and the end of each window that holds `time`, earliest first.
    pub fn spans(self, time: Millis) -> impl Iterator<Item = (Millis, Millis)> {
        let position = self.calendar.position(time);
        let shared_start = self.cumulates.then(|| self.floor(position, self.size));
        let ends = match shared_start {
            Some(start) => self.floor(position, self.slide) + self.slide..=start + self.size,
            None => self.earliest_end(position)..=position + self.size,
        };
        let span =
            move |end| (self.calendar.instant(shared_start.unwrap_or(end - self.size)), self.calendar.instant(end));
        ends.step_by(self.slide as usize).map(span)
    }

    /// The end of the last window that starts at `start`.
    pub fn end_of(&self, start: Millis) -> Millis {
        // If a clock change skipped a window's start, the window starts at the moment of the change.
        let step = if self.cumulates { self.size } else { self.slide };
        self.calendar.instant(self.floor(self.calendar.position(start), step) + self.size)
    }

    /// The most windows that hold any one time.
    pub fn per_record(&self) -> usize {
        (self.size as usize).div_ceil(self.slide as usize)
    }

    fn floor(&self, time: Millis, step: Millis) -> Millis {
        time - (time - self.offset).rem_euclid(step)
    }

    /// The end of the earliest window that holds `time`.
    fn earliest_end(&self, time: Millis) -> Millis {
        self.floor(time - self.size, self.slide) + self.slide + self.size
    }

    /// Returns the tumbling windows in each of which all times are in the same windows of this kind.
    pub fn slices(&self) -> Self {
        let (mut size, mut rest) = (self.size, self.slide);
        while rest != 0 {
            (size, rest) = (rest, size % rest);
        }
        Self { size, slide: size, offset: self.offset.rem_euclid(size), cumulates: false, calendar: self.calendar }
    }

    /// Returns a function from a time to its window, for tumbling windows. Most times are in the same one as the last.
    pub fn first_span_finder(self) -> impl FnMut(Millis) -> (Millis, Millis) {
        let mut last = (0, 0);
        move |time| {
            if !(last.0..last.1).contains(&time) {
                last = self.spans(time).next().unwrap_or((time, time));
            }
            last
        }
    }

    /// Returns a function from a time to the end of its earliest window.
    pub fn earliest_end_finder(self) -> impl FnMut(Millis) -> Millis {
        let mut start = remembering(self.slide, move |time| self.floor(time, self.slide));
        move |time| match self.is_fixed() {
            true => start(time - self.size) + self.slide + self.size,
            false => self.spans(time).next().map_or(time, |(_, end)| end),
        }
    }

    pub fn describe(&self) -> String {
        let length =
            |length| if self.calendar.in_months { counted(length as u64, "month") } else { format_duration(length) };
        let (size, slide) = (length(self.size), length(self.slide));
        let shape = match (self.cumulates, self.slide == self.size) {
            (true, _) => format!("windows that grow by {slide} to {size}"),
            (_, true) => format!("tumbling windows of {size}"),
            _ => format!("windows of {size}, every {slide}"),
        };
        if self.offset == 0 { shape } else { format!("{shape}, offset by {}", length(self.offset)) }
    }
}

/// Caches the last result of `floor`. Neighbouring records are mostly in the same time step, so this saves a division.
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
        assert_eq!(window.spans(-15_000).collect::<Vec<_>>(), [(-20_000, -10_000)]);
    }

    #[test]
    fn local_windows_hold_their_times_and_leave_no_gap_when_the_clocks_change() {
        const QUARTER: Millis = 15 * 60_000;
        // Santiago's clocks skip midnight, and Lord Howe's move by half an hour.
        for (zone, size) in
            [("America/New_York", QUARTER), ("America/Santiago", 96 * QUARTER), ("Australia/Lord_Howe", 4 * QUARTER)]
        {
            let calendar = Calendar { zone: Some(Zone::parse(zone).unwrap()), in_months: false };
            let (window, mut last) = (Window { calendar, ..Window::new(size, size, 0).unwrap() }, None);
            for time in (1_704_067_200_000..1_735_689_600_000).step_by(QUARTER as usize) {
                let [(start, end)] = window.spans(time).collect::<Vec<_>>()[..] else { panic!("one window") };
                assert!((start..end).contains(&time) && window.end_of(start) == end, "{zone} at {time}");
                assert!(last.replace(end).is_none_or(|last| last == end || last == start), "{zone} at {time}");
            }
        }
    }

    #[test]
    fn every_time_and_its_slice_are_in_exactly_the_windows_that_cover_it() {
        for (size, slide, offset) in [(6, 6, 0), (6, 2, 1), (10, 4, -3), (7, 3, 0)] {
            let window = Window::new(size, slide, offset).unwrap();
            let (mut slice, mut earliest_end) = (window.slices().first_span_finder(), window.earliest_end_finder());
            let ends = |time| window.spans(time).map(|(_, end)| end).collect::<Vec<_>>();
            for time in -30..30 {
                let starts = (-60..60).filter(|start: &i64| (start - offset) % slide == 0);
                let covering: Vec<_> =
                    starts.filter(|start| (*start..start + size).contains(&time)).map(|s| s + size).collect();
                let (start, end) = slice(time);
                assert!([time, start, end - 1].into_iter().all(|time| ends(time) == covering));
                assert_eq!(earliest_end(time), covering[0]);
            }
        }
    }
}

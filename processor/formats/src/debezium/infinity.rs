//! Maps PostgreSQL's infinite dates and timestamps to the earliest and latest supported values, preserving order.

use logmill_schemas::Datum;
use logmill_text::EpochUnit::{Micros, Millis};
use logmill_text::timestamps::{SECONDS_PER_DAY, WRITABLE_SECONDS};

/// The numbers that Debezium writes for infinite timestamps, each with whether it is positive infinity. Which pair is
/// used depends on the unit and on Debezium's version.
const COUNTS: [(i64, bool); 4] =
    [(-9_223_372_036_832_400_000, false), (9_223_372_036_825_200_000, true), (i64::MIN, false), (i64::MAX, true)];

/// The day counts that Debezium writes for infinite dates, in the same form.
const DAYS: [(i64, bool); 2] = [(-2_147_472_691, false), (2_146_033_979, true)];

/// The start of the year 1.
const FIRST_SECOND: i64 = -62_135_596_800;

/// Returns `Some(true)` for positive infinity, `Some(false)` for negative infinity, and `None` for any other field.
pub(super) fn sign_of(text: &[u8], count: Option<i64>) -> Option<bool> {
    match text {
        b"infinity" | b"+5877611-06-21Z" | b"+292278994-08-16T23:00:00Z" => Some(true),
        b"-infinity" | b"-5877611-06-22Z" | b"-292275055-05-16T23:00:00Z" => Some(false),
        _ => COUNTS.into_iter().find(|(known, _)| Some(*known) == count).map(|(_, is_late)| is_late),
    }
}

pub(super) fn bound(is_late: bool, is_date: bool) -> Datum<'static> {
    let instant = if is_late { (WRITABLE_SECONDS.end - 1, 999_999_000) } else { (FIRST_SECOND, 0) };
    if is_date { Datum::Date(instant.0.div_euclid(SECONDS_PER_DAY)) } else { Datum::Instant(instant) }
}

/// Replaces an infinity with the earliest or latest supported value, and returns any other value unchanged.
pub(super) fn bounded(datum: Datum<'_>) -> Datum<'_> {
    let found = match datum {
        Datum::Date(days) => DAYS.into_iter().find(|(known, _)| *known == days),
        Datum::Local(time) => {
            COUNTS.into_iter().find(|(it, _)| [Millis.instant(*it), Micros.instant(*it)].contains(&time))
        }
        _ => None,
    };
    found.map_or(datum, |(_, is_late)| bound(is_late, matches!(datum, Datum::Date(_))))
}

//! PostgreSQL's infinite dates and timestamps become the first and the last that a table holds, so they keep their order.

use logmill_schemas::Datum;
use logmill_text::EpochUnit::{Micros, Millis};
use logmill_text::timestamps::{SECONDS_PER_DAY, WRITABLE_SECONDS};

/// What Debezium writes for an infinite timestamp, with whether it is the late one. Which pair depends on the unit, and
/// on Debezium's version.
const COUNTS: [(i64, bool); 4] =
    [(-9_223_372_036_832_400_000, false), (9_223_372_036_825_200_000, true), (i64::MIN, false), (i64::MAX, true)];

/// Likewise for a date.
const DAYS: [(i64, bool); 2] = [(-2_147_472_691, false), (2_146_033_979, true)];

/// The start of the year 1.
const FIRST_SECOND: i64 = -62_135_596_800;

/// For a field that stands for an infinity: whether it is the late one.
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

/// The value itself, unless it stands for an infinity.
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

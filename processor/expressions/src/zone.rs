//! Time zones, named as PostgreSQL names them.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::calendar::{DAY, SECOND, civil};
use crate::error::{Error, Result, quoted};

/// The zone database lists clock changes up to this year. Later years follow the same rules.
const LAST_LISTED_YEAR: i32 = 2099;

/// Zone abbreviations with their hours east of UTC. Each is a fixed offset, even if a zone has the same name.
const ABBREVIATIONS: [(&str, i32); 22] = [
    ("z", 0),
    ("wet", 0),
    ("bst", 1),
    ("cet", 1),
    ("met", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("msk", 3),
    ("jst", 9),
    ("kst", 9),
    ("aest", 10),
    ("aedt", 11),
    ("edt", -4),
    ("est", -5),
    ("cdt", -5),
    ("cst", -6),
    ("mdt", -6),
    ("mst", -7),
    ("pdt", -7),
    ("pst", -8),
    ("hst", -10),
];

static NAMED: LazyLock<HashMap<String, Zone>> = LazyLock::new(|| {
    let regions = TZ_VARIANTS.iter().map(|zone| (zone.name().to_ascii_lowercase(), Zone::Region(*zone)));
    regions.chain(ABBREVIATIONS.map(|(name, hours)| (name.to_owned(), Zone::Fixed(hours * 3600)))).collect()
});

#[derive(Clone, Copy)]
pub(crate) enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Region(Tz),
}

/// Parses an offset such as `+2`, `-03:30` or `UTC+2` into seconds.
pub(crate) fn written_offset(name: &str) -> Option<i32> {
    let offset = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "0"));
    let seconds = i32::from(hours.parse::<i8>().ok()?).abs() * 3600 + i32::from(minutes.parse::<u8>().ok()?) * 60;
    Some(if hours.starts_with('-') { -seconds } else { seconds })
}

impl Zone {
    /// Parses a zone name. As in POSIX and PostgreSQL, offsets count westward, so `UTC+2` is two hours behind UTC.
    pub fn named(name: &str) -> Result<Self> {
        let known = NAMED.get(&*logmill_text::ascii_lowercase(name)).copied();
        known.or_else(|| written_offset(name).map(|west| Self::Fixed(-west))).ok_or_else(|| {
            Error::misuse(format!("{} is not a time zone. Use an IANA name, such as 'America/New_York'", quoted(name)))
        })
    }

    /// Returns how far local time is ahead of UTC at an instant.
    fn offset(self, instant: i128) -> Result<i128> {
        let zone = match self {
            Self::Fixed(seconds) => return Ok(i128::from(seconds) * SECOND),
            Self::Region(zone) => zone,
        };
        let mut time = civil(instant)?;
        if time.year() > LAST_LISTED_YEAR {
            // Any 28 years in a row have each of the 14 calendars.
            let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
            let alike =
                (LAST_LISTED_YEAR - 27..=LAST_LISTED_YEAR).find(|year| calendar(*year) == calendar(time.year()));
            time = alike.and_then(|year| time.with_year(year)).unwrap_or(time);
        }
        Ok(i128::from(zone.offset_from_utc_datetime(&time).fix().local_minus_utc()) * SECOND)
    }

    /// Converts an instant to local time.
    pub fn clock_time(self, instant: i128) -> Result<i128> {
        Ok(instant + self.offset(instant)?)
    }

    /// Converts local time to an instant. A repeated time takes the later one, and a skipped time the earlier offset.
    pub fn instant(self, clock_time: i128) -> Result<i128> {
        let (before, after) = (self.offset(clock_time - DAY)?, self.offset(clock_time + DAY)?);
        Ok(clock_time - if before == after || self.offset(clock_time - after)? == after { after } else { before })
    }
}

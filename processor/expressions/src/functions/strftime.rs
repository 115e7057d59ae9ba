//! A strftime pattern that has been parsed once, for formatting many times.

use std::fmt::Write;

use chrono::format::{Item, Numeric, Pad, StrftimeItems};
use chrono::{Datelike, NaiveDateTime, Timelike};

pub(super) struct Pattern(Vec<Piece>);

/// The usual items are written directly, and any other by chrono.
enum Piece {
    Character(char),
    Year,
    TwoDigits(fn(&NaiveDateTime) -> u32),
    Millis,
    Other(Item<'static>),
}

impl Pattern {
    /// Returns `None` if the pattern is not valid.
    pub fn new(strftime: &str) -> Option<Self> {
        let (mut pieces, millis) = (Vec::new(), StrftimeItems::new("%3f").next());
        for item in StrftimeItems::new(strftime).parse().ok()? {
            let piece = match item {
                Item::Literal(text) | Item::Space(text) => {
                    pieces.extend(text.chars().map(Piece::Character));
                    continue;
                }
                Item::Numeric(Numeric::Year, Pad::Zero) => Piece::Year,
                Item::Numeric(Numeric::Month, Pad::Zero) => Piece::TwoDigits(Datelike::month),
                Item::Numeric(Numeric::Day, Pad::Zero) => Piece::TwoDigits(Datelike::day),
                Item::Numeric(Numeric::Hour, Pad::Zero) => Piece::TwoDigits(Timelike::hour),
                Item::Numeric(Numeric::Minute, Pad::Zero) => Piece::TwoDigits(Timelike::minute),
                Item::Numeric(Numeric::Second, Pad::Zero) => Piece::TwoDigits(Timelike::second),
                _ if Some(&item) == millis.as_ref() => Piece::Millis,
                other => Piece::Other(other.to_owned()),
            };
            pieces.push(piece);
        }
        Some(Self(pieces))
    }

    /// Appends a time in UTC. It fails if the pattern has an item that can only be parsed.
    pub fn write(&self, time: NaiveDateTime, out: &mut String) -> std::fmt::Result {
        let by_chrono =
            |item: &Item<'_>, out: &mut String| write!(out, "{}", time.and_utc().format_with_items([item].into_iter()));
        for piece in &self.0 {
            match piece {
                Piece::Character(character) => out.push(*character),
                Piece::Year => match time.year() {
                    year @ 0..=9999 => push_digits(out, year as u32, [1000, 100, 10, 1]),
                    _ => by_chrono(&Item::Numeric(Numeric::Year, Pad::Zero), out)?,
                },
                Piece::TwoDigits(field) => push_digits(out, field(&time), [10, 1]),
                Piece::Millis => push_digits(out, time.nanosecond() / 1_000_000, [100, 10, 1]),
                Piece::Other(item) => by_chrono(item, out)?,
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn push_digits<const N: usize>(out: &mut String, number: u32, units: [u32; N]) {
    for unit in units {
        out.push(char::from(b'0' + (number / unit % 10) as u8));
    }
}

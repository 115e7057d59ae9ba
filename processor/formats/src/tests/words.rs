//! The code that reads and writes text a word at a time agrees with plainer code and with other libraries.

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike, SecondsFormat};
use logmill_text::json::{Hint, Kind, Scanner, is_plain};
use logmill_text::timestamps::{self, SECONDS_PER_DAY, WRITABLE_SECONDS};
use logmill_text::{csv, numbers};

use super::*;

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = b">".to_vec();
    write(&mut out);
    String::from_utf8(out).unwrap().strip_prefix('>').unwrap().to_owned()
}

#[test]
fn days_have_the_dates_that_chrono_gives() {
    let (first, end) = (WRITABLE_SECONDS.start / SECONDS_PER_DAY, WRITABLE_SECONDS.end / SECONDS_PER_DAY);
    for days in (first..end).step_by(97).chain(first..first + 800).chain(-26_000..12_000).chain(end - 800..end) {
        let date = DateTime::from_timestamp(days * SECONDS_PER_DAY, 0).unwrap();
        assert_eq!(timestamps::date_parts(days), Some([date.year() as u32, date.month(), date.day()]));
        let text = date.to_rfc3339_opts(SecondsFormat::Secs, true);
        assert_eq!(timestamps::parse_usual(text.as_bytes(), &Conventions::default()), Some((date.timestamp(), 0)));
    }
    assert_eq!([i64::MIN, first - 1, end, i64::MAX].map(timestamps::date_parts), [None; 4]);
}

#[test]
fn a_special_byte_is_found_at_any_position_of_any_length() {
    for (length, byte) in (1..70).flat_map(|length| b"\"\\\n\r\0\x1f ,\x7f".map(|byte| (length, byte))) {
        for at in 0..length {
            let mut text = vec![b'a'; length];
            text[at] = byte;
            let json = serde_json::to_vec(str::from_utf8(&text).unwrap()).unwrap();
            assert_eq!(is_plain(&text), json.len() == length + 2);
            let is_quoted = written(|out| csv::write_field(out, &text, b',')).len() > length;
            assert_eq!(is_quoted, b"\"\n\r,".contains(&byte));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..config() })]

    #[test]
    fn numbers_are_written_as_other_libraries_write_them(
        (bits, shift, power, step) in (any::<i128>(), 2..128, 0..19u32, -1..=1i64),
        scale in 0..12i8,
    ) {
        for integer in [bits as i64 >> (shift % 64), 10i64.pow(power) + step, step - 10i64.pow(power), i64::MIN] {
            prop_assert_eq!(written(|out| numbers::write_integer(out, integer)), integer.to_string());
        }
        let decimal = written(|out| numbers::write_decimal(out, bits >> shift, scale.into()));
        prop_assert_eq!(decimal, Decimal128Type::format_decimal(bits >> shift, 38, scale));
    }

    #[test]
    fn instants_are_written_as_chrono_writes_them(
        (seconds, nanos) in (WRITABLE_SECONDS, 0..1_000_000_000i64),
        (zeros, units) in (0..10u32, select(&[1, 1000, 1_000_000, 1_000_000_000i64][..])),
    ) {
        let (seconds, unit) = (seconds % (i64::MAX / units), 1_000_000_000 / units);
        let fraction = (nanos - nanos % 10i64.pow(zeros)) / unit;
        let time = DateTime::from_timestamp(seconds, (fraction * unit) as u32).unwrap();
        let text = written(|out| timestamps::write_instant(out, seconds * units + fraction, units).unwrap());
        prop_assert_eq!(text, time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    }

    /// Only the general parser reads a numeric offset.
    #[test]
    fn the_usual_form_of_a_timestamp_is_read_as_any_other(
        date in "[0-9]{2}(00|[0-9]{2})-(02-(29|30)|[01][0-9]-[0-3][0-9])",
        time in r"[T ][0-2][0-9](:[0-6][0-9]){2}(\.[0-9]{0,11})?",
        edits in prop::collection::vec((any::<Index>(), select(&b"/09:-.TZ \xb0"[..]), any::<bool>()), 0..2),
    ) {
        let (mut text, utc) = ((date + &time).into_bytes(), Conventions::default());
        damage(&mut text, &edits);
        let usual = timestamps::parse_usual(&[&text, &b"Z"[..]].concat(), &utc);
        if usual.is_some() {
            prop_assert_eq!(timestamps::parse_instant(&[&text, &b"+00:00"[..]].concat(), &utc).ok(), usual);
            prop_assert_eq!(timestamps::parse_usual(&text, &utc), usual);
            prop_assert_eq!(timestamps::parse_usual(&text, &Conventions { zone: chrono_tz::CET, ..utc }), None);
        }
    }

    #[test]
    fn a_hint_is_true_and_changes_nothing_else(
        padding in 0..40usize,
        value in r#"-?[0-9]{0,20}|"[a-z]{0,70}([é\x01\\]|\\n|\\u00e9)?[a-z]{0,20}"?"#,
        after in r#"[,}.eE" ]?[0-9"]{0,9}"#,
    ) {
        let text = format!("{:padding$}{value}{after}", "");
        let (mut plain, mut hinting) = (Scanner::new(text.as_bytes()), Scanner::new(text.as_bytes()));
        let (token, hinted) = (plain.value(0), hinting.hinted_value(0));
        prop_assert_eq!(hinted.map(|(it, _)| (it.kind, it.text)), token.map(|it| (it.kind, it.text)));
        prop_assert_eq!(hinting.at, plain.at);
        if value.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(&text).into_iter::<String>();
            let string = token.ok().and_then(|token| Some(token.to_str()?.into_owned()));
            prop_assert_eq!(string, strings.next().unwrap().ok());
        }
        match hinted {
            Ok((token, Hint::Ascii)) => prop_assert!(token.kind == Kind::String && token.text.is_ascii()),
            Ok((token, Hint::Integer(number))) => prop_assert_eq!(token.to_str().unwrap().parse(), Ok(number)),
            _ => {}
        }
    }
}

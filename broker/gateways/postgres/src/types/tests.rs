//! The expected texts and bytes are from PostgreSQL 15 in UTC: `format('%s', x)`, and the type's `send` function.

use logmill_engine::connection::SqlValue::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A type, a value, its text, and its binary form in hexadecimal.
type Case = (Oid, SqlValue, &'static str, &'static str);

fn text(text: &str) -> SqlValue {
    Text(text.to_owned())
}

fn texts(items: &[&str]) -> SqlValue {
    Array(items.iter().copied().map(text).collect())
}

fn decimal(unscaled: i128, scale: u8) -> SqlValue {
    Decimal { unscaled, scale }
}

fn interval(months: i32, days: i32, nanos: i64) -> SqlValue {
    Interval { months, days, nanos }
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn written(kind: Type, value: &SqlValue, format: Format) -> Outcome<Vec<u8>> {
    let mut out = Vec::new();
    kind.write(&mut out, value, format).map(|()| out)
}

fn assert_written(kind: Type, value: &SqlValue, text: &str, hex: &str) {
    assert_eq!(String::from_utf8(written(kind, value, Format::Text).unwrap()).unwrap(), text);
    assert_eq!(written(kind, value, Format::Binary).unwrap(), bytes(hex), "{value:?}");
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    vec![
        (16, Boolean(true), "t", "01"),
        (16, Boolean(false), "f", "00"),
        (21, Integer(-32768), "-32768", "8000"),
        (23, Integer(i32::MAX.into()), "2147483647", "7fffffff"),
        (20, Integer(i64::MIN), "-9223372036854775808", "8000000000000000"),
        (26, Integer(u32::MAX.into()), "4294967295", "ffffffff"),
        (700, Float(0.0), "0", "00000000"),
        (700, Float(-0.0), "-0", "80000000"),
        (700, Float(1.5), "1.5", "3fc00000"),
        (700, Float(0.1), "0.1", "3dcccccd"),
        (700, Float(100000.0), "100000", "47c35000"),
        (700, Float(1e6), "1e+06", "49742400"),
        (700, Float(1234567.0), "1.234567e+06", "4996b438"),
        (700, Float(0.0001), "0.0001", "38d1b717"),
        (700, Float(0.00001), "1e-05", "3727c5ac"),
        (700, Float(f32::MAX), "3.4028235e+38", "7f7fffff"),
        (700, Float(1e-45), "1e-45", "00000001"),
        (701, Double(-0.0), "-0", "8000000000000000"),
        (701, Double(0.30000000000000004), "0.30000000000000004", "3fd3333333333334"),
        (701, Double(123456789012345.0), "123456789012345", "42dc12218377de40"),
        (701, Double(1e15), "1e+15", "430c6bf526340000"),
        (701, Double(0.0001), "0.0001", "3f1a36e2eb1c432d"),
        (701, Double(-1.5e-5), "-1.5e-05", "beef75104d551d69"),
        (701, Double(1e100), "1e+100", "54b249ad2594c37d"),
        (701, Double(5e-324), "5e-324", "0000000000000001"),
        (701, Double(f64::NAN), "NaN", "7ff8000000000000"),
        (701, Double(f64::INFINITY), "Infinity", "7ff0000000000000"),
        (700, Float(f32::NEG_INFINITY), "-Infinity", "ff800000"),
        (1700, decimal(0, 0), "0", "0000000000000000"),
        (1700, decimal(0, 3), "0.000", "0000000000000003"),
        (1700, decimal(1, 0), "1", "00010000000000000001"),
        (1700, decimal(10000, 0), "10000", "00010001000000000001"),
        (1700, decimal(-12345678, 3), "-12345.678", "0003000140000003000109291a7c"),
        (1700, decimal(5, 5), "0.00005", "0001fffe000000051388"),
        (1700, decimal(-1, 12), "-0.000000000001", "0001fffd4000000c0001"),
        (1700, decimal(100000000, 4), "10000.0000", "00010001000000040001"),
        (1700, decimal(150, 2), "1.50", "000200000000000200011388"),
        (1700, decimal(10i128.pow(38) - 1, 10), "9999999999999999999999999999.9999999999",
            "000a00060000000a270f270f270f270f270f270f270f270f270f26ac"),
        (25, text("é\\ \"x\""), "é\\ \"x\"", "c3a95c20227822"),
        (25, text(""), "", ""),
        (1043, text("a"), "a", "61"),
        (1042, text("a "), "a ", "6120"),
        (19, text("pg"), "pg", "7067"),
        (18, text("r"), "r", "72"),
        (18, text(""), "", "00"),
        (22, text("1 3"), "1 3", "0000000100000000000000150000000200000000000000020001000000020003"),
        (22, text(""), "", "0000000100000000000000150000000000000000"),
        (30, text("23"), "23", "00000001000000000000001a00000001000000000000000400000017"),
        (17, Bytes(vec![0, 255, 92]), "\\x00ff5c", "00ff5c"),
        (114, text("{\"a\": 1}"), "{\"a\": 1}", "7b2261223a20317d"),
        (3802, text("[1]"), "[1]", "015b315d"),
        (2950, Uuid(std::array::from_fn(|at| at as u8)), "00010203-0405-0607-0809-0a0b0c0d0e0f",
            "000102030405060708090a0b0c0d0e0f"),
        (1082, Date(0), "1970-01-01", "ffffd533"),
        (1082, Date(19792), "2024-03-10", "00002283"),
        (1082, Date(-1), "1969-12-31", "ffffd532"),
        (1082, Date(-719162), "0001-01-01", "fff4dbf9"),
        (1082, Date(-719163), "0001-12-31 BC", "fff4dbf8"),
        (1082, Date(2932897), "10000-01-01", "002c95d4"),
        (1083, Time(0), "00:00:00", "0000000000000000"),
        (1083, Time(45_296_500_000_000), "12:34:56.5", "0000000a8be1bd20"),
        (1083, Time(86_399_999_999_000), "23:59:59.999999", "000000141dd75fff"),
        (1083, Time(86_400_000_000_000), "24:00:00", "000000141dd76000"),
        (1184, Timestamp(0), "1970-01-01 00:00:00+00", "fffca2fec4c82000"),
        (1184, Timestamp(-1_000), "1969-12-31 23:59:59.999999+00", "fffca2fec4c81fff"),
        (1184, Timestamp(1_710_079_200_120_000_000), "2024-03-10 14:00:00.12+00", "0002b64d9c0aecc0"),
        (1184, Timestamp(-62_135_596_800_000_001_000), "0001-12-31 23:59:59.999999+00 BC", "ff1fe2ffc59c5fff"),
        (1114, Timestamp(1_710_079_200_000_000_000), "2024-03-10 14:00:00", "0002b64d9c091800"),
        (1186, interval(0, 0, 0), "00:00:00", "00000000000000000000000000000000"),
        (1186, interval(14, 3, 14_706_500_000_000), "1 year 2 mons 3 days 04:05:06.5",
            "000000036c9361a0000000030000000e"),
        (1186, interval(-1, 1, -1_000), "-1 mons +1 day -00:00:00.000001", "ffffffffffffffff00000001ffffffff"),
        (1186, interval(-13, -1, 3_600_000_000_000), "-1 years -1 mons -1 days +01:00:00",
            "00000000d693a400fffffffffffffff3"),
        (1186, interval(0, 1, 0), "1 day", "00000000000000000000000100000000"),
        (1186, interval(0, 0, -360_000_000_000_000), "-100:00:00", "ffffffac2e53f0000000000000000000"),
        (1186, interval(1, -2, 0), "1 mon -2 days", "0000000000000000fffffffe00000001"),
        (1007, Array(vec![]), "{}", "000000000000000000000017"),
        (1007, Array(vec![Integer(1), Null]), "{1,NULL}",
            "00000001000000010000001700000002000000010000000400000001ffffffff"),
        (1000, Array(vec![Boolean(true)]), "{t}", "00000001000000000000001000000001000000010000000101"),
        (1028, Array(vec![Integer(7)]), "{7}", "00000001000000000000001a00000001000000010000000400000007"),
        (1002, texts(&["i"]), "{i}", "00000001000000000000001200000001000000010000000169"),
        (1003, texts(&["a"]), "{a}", "00000001000000000000001300000001000000010000000161"),
        (1015, texts(&["a"]), "{a}", "00000001000000000000041300000001000000010000000161"),
        (1009, texts(&["", "null", "a b", "\"\\", "{,}", "é"]), "{\"\",\"null\",\"a b\",\"\\\"\\\\\",\"{,}\",é}",
            "000000010000000000000019000000060000000100000000000000046e756c6c0000000361206200000002225c000000037b2c7d00000002c3a9"),
        (1001, Array(vec![Bytes(vec![1])]), "{\"\\\\x01\"}", "00000001000000000000001100000001000000010000000101"),
        (1231, Array(vec![decimal(150, 2)]), "{1.50}",
            "0000000100000000000006a400000001000000010000000c000200000000000200011388"),
        (1185, Array(vec![Timestamp(0)]), "{\"1970-01-01 00:00:00+00\"}",
            "0000000100000000000004a0000000010000000100000008fffca2fec4c82000"),
        (199, texts(&["{}"]), "{\"{}\"}", "0000000100000000000000720000000100000001000000027b7d"),
        (1187, Array(vec![interval(0, 1, 0)]), "{\"1 day\"}",
            "0000000100000000000004a200000001000000010000001000000000000000000000000100000000"),
        (1006, texts(&["1 2"]), "{\"1 2\"}",
            "0000000100000000000000160000000100000001000000200000000100000000000000150000000200000000000000020001000000020002"),
    ]
}

#[test]
fn each_type_is_written_and_read_as_in_postgresql() {
    for (oid, value, text, hex) in cases() {
        assert_written(Type::new(oid), &value, text, hex);
        assert_eq!(read_value(Type::new(oid), &bytes(hex), Format::Binary).unwrap(), text);
    }
}

#[test]
fn a_value_of_a_neighbouring_type_is_written_as_the_columns_type() {
    let cases: [Case; _] = [
        (701, Integer(3), "3", "4008000000000000"),
        (701, Float(0.25), "0.25", "3fd0000000000000"),
        (700, decimal(15, 1), "1.5", "3fc00000"),
        (20, decimal(7, 0), "7", "0000000000000007"),
        (1700, Integer(-5), "-5", "00010000400000000005"),
        (1184, Date(1), "1970-01-02 00:00:00+00", "fffca312e29f8000"),
        (25, Integer(7), "7", "37"),
        (1184, Timestamp(-1), "1969-12-31 23:59:59.999999+00", "fffca2fec4c81fff"),
        (1083, Time(1999), "00:00:00.000001", "0000000000000001"),
    ];
    for (oid, value, text, hex) in cases {
        assert_written(Type::new(oid), &value, text, hex);
    }
    let money = Type { modifier: (10 << 16 | 2) + 4, ..Type::new(1700) };
    assert_written(money, &Integer(5), "5.00", "00010000000000020005");
    assert_eq!(written(Type::new(1083), &Time(1999), Format::ExactText).unwrap(), b"00:00:00.000001999");
}

#[test]
fn a_value_that_its_column_cannot_hold_is_an_error() {
    for (oid, value, state) in
        [(21, Integer(32768), "22003"), (23, text("1"), "42804"), (1184, Timestamp(i128::MAX), "22008")]
    {
        assert_eq!(written(Type::new(oid), &value, Format::Binary).unwrap_err().state, state);
    }
}

#[test]
fn parameters_beyond_the_engines_types_keep_their_meaning_or_are_refused() {
    let read =
        |oid, hex: &str| read_value(Type::new(oid), &bytes(hex), Format::Binary).map_err(|failure| failure.state);
    assert_eq!(read(1700, "0001000b00000000000a").unwrap(), format!("1{}", "0".repeat(45)));
    assert_eq!(read(1700, "00000000c0000000").unwrap(), "NaN");
    assert_eq!(read(1184, "8000000000000000").unwrap(), "-infinity");
    assert_eq!(read(1007, "000000020000000000000017000000010000000100000001000000010000000400000001"), Err("0A000"));
    assert_eq!(read(23, "0001"), Err("22P03"));
    assert_eq!(read(25, "ff"), Err("22021"));
    let huge = "0000000a00017fff000000000001".repeat(400);
    assert_eq!(read(1231, &format!("0000000100000000000006a40000019000000001{huge}")), Err("54000"));
}

#[test]
fn what_postgresql_ignores_after_a_date_or_a_time_is_dropped() {
    let read = |oid, text: &str| read_value(Type::new(oid), text.as_bytes(), Format::Text).unwrap();
    assert_eq!(read(1082, "2024-03-10 -05"), "2024-03-10");
    assert_eq!(read(1082, "2024-03-10T23:00:00.000+09:00"), "2024-03-10");
    assert_eq!(read(1082, "0044-03-15 BC"), "0044-03-15 BC");
    assert_eq!(read(1083, "12:00:00.5+05:30"), "12:00:00.5");
}

#[test]
fn a_numeric_parameter_gets_a_type_that_does_not_round_it() {
    let cases = [
        ("1.005", 18, 3),
        ("-1E-7", 18, 7),
        ("1.5e3", 18, 0),
        ("{1.5,NULL,\"12345678901234567.25\"}", 38, 2),
        ("1.1234567890123456789012345678901234567890", 38, 37),
        ("1e999", 38, 0),
    ];
    for (text, precision, scale) in cases {
        assert_eq!(decimal_for(text), SqlType::Decimal { precision, scale }, "{text}");
    }
}

#[test]
fn a_damaged_binary_value_is_read_or_refused_as_bad_data() {
    let mut random = SmallRng::seed_from_u64(1);
    for (oid, _, _, hex) in cases().into_iter().filter(|case| !case.3.is_empty()) {
        for _ in 0..200 {
            let mut damaged = bytes(hex);
            let at = random.random_range(0..damaged.len());
            damaged[at] = random.random();
            damaged.truncate(random.random_range(0..4 * damaged.len()));
            if let Err(failure) = read_value(Type::new(oid), &damaged, Format::Binary) {
                assert!(failure.state.starts_with("22") || failure.state == "0A000", "{failure:?}");
            }
        }
    }
}

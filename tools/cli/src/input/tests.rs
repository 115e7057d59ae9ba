use std::io::{Cursor, Read, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Format, Options, open};

/// Gives a few bytes at each read, as a pipe may.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        let most = into.len().min(self.1);
        self.0.read(&mut into[..most])
    }
}

/// Each value after its line, and then the error if there is one.
fn read_in_pieces(input: &[u8], format: Format, piece: usize) -> Vec<String> {
    let mut seen = Vec::new();
    let outcome =
        open(Box::new(Trickle(Cursor::new(input.to_vec()), piece)), Options::of(format)).and_then(|mut values| {
            while let Some((value, line)) = values.next()? {
                seen.push(format!("{line} {}", String::from_utf8_lossy(value)));
            }
            Ok(())
        });
    seen.extend(outcome.err().map(|error| error.message().to_owned()));
    seen
}

fn read(input: impl AsRef<[u8]>, format: Format) -> Vec<String> {
    let whole = read_in_pieces(input.as_ref(), format, usize::MAX);
    for piece in 2..8 {
        assert_eq!(read_in_pieces(input.as_ref(), format, piece), whole, "in pieces of {piece}");
    }
    whole
}

#[test]
fn json_keeps_its_text_in_every_layout() {
    let (first, second) = (r#"{"a":-1.50e3,"b":"é \"\\"}"#, r#"{"n":12345678901234567890123}"#);
    let expected = |line: u64| [format!("1 {first}"), format!("{line} {second}")];
    assert_eq!(read(format!("\u{feff}{first}\r\n\r\n{second}"), Format::Json), expected(3));
    assert_eq!(read(format!("[{first},\n{second}]\n"), Format::Json), expected(2));
    assert_eq!(read(format!("{first}{second}"), Format::Json), expected(1));
    let indented = "{\n  \"a\": -1.50e3,\n  \"b\": \"é \\\"\\\\\"\n}\n";
    assert_eq!(read(format!("{indented}{second}"), Format::Json), expected(5));
    assert_eq!(read("\"text\"\n42\n[]", Format::Json), ["1 \"text\"", "2 42"]);
}

#[test]
fn bad_json_stops_at_its_line() {
    let after_one = |rest: &str| read(format!("{{}}\n{rest}"), Format::Json)[1..].join("; ");
    assert_eq!(after_one("{\"a\":1\n{}\n"), "line 2: the record is not valid JSON: expected `,` or `}`, on line 3");
    assert_eq!(after_one("{\"a\":"), "line 2: the record is not valid JSON: it is cut short");
    assert_eq!(after_one("1,2,3\n"), "line 2: the record is not valid JSON: trailing characters");
    assert_eq!(after_one("[1,2]\n"), "line 2: an array's records must be objects");
    assert_eq!(after_one("[{},\n"), "2 {}; line 3: the input ends before its array does");
}

#[test]
fn a_csv_value_keeps_its_text_and_only_an_unquoted_empty_one_is_null() {
    let row = r#"{"w":"007","x":"","y":null,"z":"a,b"}"#;
    assert_eq!(read("w,x, y ,z\r\n\r\n007,\"\",,\"a,b\"", Format::Csv), [format!("3 {row}")]);
    assert_eq!(read("w,x,y,z\n  \n007,\"\",,\"a,b\"\n \n", Format::Csv), [format!("3 {row}")]);
    assert_eq!(read("w;x;y;z\n007;\"\";;a,b\n", Format::Csv), [format!("2 {row}")]);
    assert_eq!(read("w\tx\ty\tz\n007\t\"\"\t\ta,b\n", Format::Csv), [format!("2 {row}")]);
    assert_eq!(read("a\n\"1\n\"\"2\"\n3\n", Format::Csv), [r#"2 {"a":"1\n\"2"}"#, r#"4 {"a":"3"}"#]);
}

#[test]
fn a_bad_csv_row_stops_at_its_line() {
    assert_eq!(read("a,b\n1\n", Format::Csv), ["line 2: the row has 1 field, and the header has 2"]);
    assert_eq!(read("a,b\n1,\"2\n3,4\n", Format::Csv), ["line 2: field 2 has a quote that is not closed"]);
    assert_eq!(read("a,b\n1,\"2\n3,\"4\"\n", Format::Csv), ["line 2: field 2 has a quote that is not closed"]);
    assert_eq!(read(b"a,\xc3\xa9\n1,caf\xe9\n", Format::Csv), ["line 2: field 2 is not UTF-8"]);
    assert_eq!(read("a,a\n1,2\n", Format::Csv), ["line 1: the header has `a` twice"]);
}

#[test]
fn a_file_as_people_save_it_gives_the_records_of_a_clean_one() {
    let values = |input: &[u8], format| -> Vec<_> {
        read(input, format).iter().map(|it| it.split_once(' ').unwrap().1.to_owned()).collect()
    };
    let clean = "city,n,note\nKöln,1,5 €\nBern,2,\n";
    let wanted = values(clean.as_bytes(), Format::Csv);
    assert_eq!(wanted, [r#"{"city":"Köln","n":"1","note":"5 €"}"#, r#"{"city":"Bern","n":"2","note":null}"#]);
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.trim_end().to_owned(),
        clean.replace('\n', "\n\n,,\n \n"),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', ", ").replace("5 €", "\"5 €\""),
        clean.replace('\n', ",,\n"),
        clean.replace("city,n,note", " city , n,\"note\""),
        format!("sep=;\n{}", clean.replace(',', ";")),
        format!("Sales\n\n{clean}"),
        format!("Sales,,\n{clean}"),
        clean.replace("€\n", "€,\n").replace("2,\n", "2,,\n"),
        format!("Account,1,\nPeriod,March,\n\n{clean}"),
        format!("Sales,,\nExported on 2024-01-01,,\n,,\n{clean}"),
        format!("Sales, by city\n\n{clean}"),
        format!("\"Sales, by city\";;\n{}", clean.replace(',', ";")),
        format!("\u{feff}{clean}"),
    ];
    for text in texts {
        assert_eq!(values(text.as_bytes(), Format::Csv), wanted, "{text:?}");
    }
    for (text, format) in [(clean.to_owned(), Format::Csv), (wanted.join("\n"), Format::Json)] {
        let utf_16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let marked = format!("\u{feff}{text}");
        let windows = encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
        for bytes in [utf_16(&marked, u16::to_le_bytes), utf_16(&marked, u16::to_be_bytes)] {
            assert_eq!(values(&bytes, format), wanted, "{bytes:?}");
        }
        for bytes in [utf_16(&text, u16::to_le_bytes), utf_16(&text, u16::to_be_bytes), windows] {
            let outcome = read(&bytes, format);
            assert!(matches!(&outcome[..], [only] if only.ends_with("is not UTF-8")), "{outcome:?}");
        }
    }
}

#[test]
fn a_first_row_with_other_separators_in_its_text_is_not_the_header() {
    assert_eq!(read("id\ttext\n1\tHello, world\n", Format::Csv), [r#"2 {"id":"1","text":"Hello, world"}"#]);
    assert_eq!(read("a, b;c, d\n1, 2;3,5\n", Format::Csv), [r#"2 {"a, b":"1, 2","c, d":"3,5"}"#]);
    assert_eq!(read("id,genres\n1,a|b|c|d|e\n", Format::Csv), [r#"2 {"id":"1","genres":"a|b|c|d|e"}"#]);
}

#[test]
fn lines_that_could_be_data_are_never_taken_for_a_title() {
    let cases = [
        ("tags\nred\nred|blue\ngreen|blue\n", 3),
        ("name\nSmith, John\nDoe, Jane\n", 2),
        ("Sales\n\ncity;n\nBern;2\n", 3),
        ("id,name\nab,cd,ef,gh\n", 2),
        ("Account:,1\nPeriod:,March\nday,n\nx,1\n", 3),
    ];
    for (text, other) in cases {
        let wanted = format!("line 1: this line may be the header, or a title above the one in line {other}");
        assert_eq!(read(text, Format::Csv), [wanted], "{text:?}");
    }
}

#[test]
fn a_separator_at_the_end_is_taken_only_if_every_row_has_it() {
    let unlike = "line 3: the first row has a field more than the header, and this one does not";
    assert_eq!(read("a,b\n1,2,\n3,4\n", Format::Csv), [r#"2 {"a":"1","b":"2"}"#, unlike]);
    assert_eq!(read("a,b\n1,2\n3,4,\n", Format::Csv)[1], "line 3: the row has 3 fields, and the header has 2");
}

#[test]
fn a_column_without_a_name_is_given_one() {
    assert_eq!(read(",close\n0,10.5\n", Format::Csv), [r#"2 {"column1":"0","close":"10.5"}"#]);
}

#[test]
fn options_settle_what_a_file_leaves_open() {
    let options = Options {
        encoding: Some(encoding_rs::WINDOWS_1251),
        delimiter: Some(b':'),
        header_line: Some(2),
        ..Options::of(Format::Csv)
    };
    let mut values = open(Box::new(&b"x:y\na,b:c\n\xe4:2\n"[..]), options).unwrap();
    assert_eq!(values.next().unwrap(), Some((r#"{"a,b":"д","c":"2"}"#.as_bytes(), 3)));
}

#[test]
fn lines_are_kept_byte_for_byte() {
    assert_eq!(read("a\r\n\n {", Format::Lines), ["1 a\r", "2 ", "3  {"]);
}

#[test]
fn gzip_and_utf_16_are_recognised_and_a_cut_archive_is_an_error() {
    let utf_16: Vec<_> = "\u{feff}a\né\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    archive.write_all(&utf_16).unwrap();
    let archive = archive.finish().unwrap();
    assert_eq!(read(&archive, Format::Csv), [r#"2 {"a":"é"}"#]);
    let cut = read_in_pieces(&archive[..archive.len() - 4], Format::Csv, usize::MAX);
    assert!(cut.last().unwrap().contains("the input cannot be read"), "{cut:?}");
}

#[test]
fn an_endless_record_is_refused() {
    for (start, format) in [("{\"a\":\"", Format::Json), ("a\n\"", Format::Csv), ("", Format::Lines)] {
        let mut values = open(Box::new(start.as_bytes().chain(std::io::repeat(b'x'))), Options::of(format)).unwrap();
        assert!(values.next().unwrap_err().message().ends_with("the record is over 8 MiB"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_input_reads_the_same_however_it_arrives(input in r#"(\{"a":|[-1.e]|\}|\[|\]|"|,|;|\\|é|\r|\n| ){0,24}"#) {
        for format in [Format::Json, Format::Csv, Format::Lines] {
            read(&input, format);
        }
    }
}

//! JSON's fast path, and state and records in binary forms.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use logmill_processor::{Context, Harness, Input, List, Map, Processor, Result, Setup, SideOutput, Timestamp, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Reads each record as a `T` and writes it again.
struct Echo<T>(PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned + 'static> Processor for Echo<T> {
    type Input = T;

    fn open(setup: &mut Setup<T>) -> Result<Self> {
        setup.input(Input::json("in"));
        Ok(Self(PhantomData))
    }

    fn process(&mut self, item: T, context: &mut Context) -> Result<()> {
        context.emit(&item)
    }
}

/// Checks that each text gives the bytes or the error that `serde_json` gives. Returns how many were valid.
fn compare<T: Serialize + DeserializeOwned + 'static>(texts: impl IntoIterator<Item = Vec<u8>>) -> usize {
    let mut harness = Harness::<Echo<T>>::new(&[]).unwrap();
    let is_valid = |text: &Vec<u8>| {
        let expected = serde_json::from_slice::<T>(text).and_then(|item| serde_json::to_vec(&item));
        let found = harness.feed_bytes("in", None, Some(text)).map_err(|error| error.to_string());
        let found = found.map(|()| harness.take_records(None).unwrap().remove(0).value.unwrap());
        assert_eq!(found, expected.map_err(|error| error.to_string()), "{}", text.escape_ascii());
        found.is_ok()
    };
    texts.into_iter().filter(is_valid).count()
}

/// The text cut short, and with a byte removed, replaced or inserted, at each place.
fn mutations(text: &str) -> Vec<Vec<u8>> {
    let (text, mut all) = (text.as_bytes(), Vec::new());
    for (before, after) in (0..=text.len()).map(|at| text.split_at(at)) {
        let later = after.get(1..).unwrap_or_default();
        all.extend([before.to_vec(), [before, later].concat()]);
        for byte in b"\0\t\n\x1f !\"#+,-./09:E[\\]en{}\x7f\x80\xc3\xff" {
            all.extend([[before, &[*byte], later].concat(), [before, &[*byte], after].concat()]);
        }
    }
    all
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum Kind {
    #[default]
    Plain,
    Sized(u8),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Id(u64);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Row {
    n: i64,
    big: u64,
    small: u8,
    text: String,
    #[serde(rename = "é\"", skip_serializing_if = "Option::is_none")]
    odd: Option<i128>,
    maybe: Option<i32>,
    real: f64,
    flag: bool,
    id: Id,
    kind: Kind,
    at: Option<Timestamp>,
    any: serde_json::Value,
    by_number: BTreeMap<i32, String>,
    inner: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Strict {
    n: i64,
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Open {
    n: i64,
    #[serde(flatten)]
    rest: BTreeMap<String, serde_json::Value>,
}

#[test]
fn json_is_read_written_and_refused_exactly_as_serde_json_does_it() {
    let texts = [
        r#"{"n":-10,"text":"a plain text of some length"}"#,
        r#" { "n": 0 , "skipped" : "abcdefgh" , "also":1700000000000,"text":"" } "#,
        r#"{"small":255,"maybe":null,"real":1,"flag":true,"id":7,"kind":{"Sized":3},"n":1}"#,
        r#"{"x":[1,{"y":2.5e3}],"z":"é\n","text":"\u00e9","maybe":5,"any":12,"at":1700000000}"#,
        r#"{"é\"":-5,"inner":[{"n":1}],"by_number":{"1":"a"},"any":"s","kind":"Plain"}"#,
        r#"{"n":999999999999999999,"big":1844674407370955161,"n":1}"#,
        "{}",
        r#"[1,"a"]"#,
    ];
    let all = || texts.into_iter().flat_map(mutations);
    let valid = [compare::<Row>(all()), compare::<Strict>(all()), compare::<Open>(all())];
    assert!(valid.iter().all(|count| *count > 500), "{valid:?}");
    assert!(compare::<String>(mutations(r#""text""#)) > 0 && compare::<Option<i64>>(mutations("-12")) > 0);
}

#[test]
fn whole_numbers_and_strings_of_every_length_are_exact() {
    let powers = (0..20).map(|power| 10u64.pow(power)).flat_map(|power| [power - 1, power, power + 1]);
    let numbers = powers.chain((0..10_000).map(|half| half * 10_001)).chain([1 << 63, u64::MAX]);
    let texts: Vec<_> = numbers.map(|it| format!(r#"{{"big":{it},"n":{}}}"#, (it as i64).wrapping_neg())).collect();
    assert_eq!(compare::<Row>(texts.iter().map(|text| text.clone().into_bytes())), texts.len());
    let letters = "abcdefghijklmnopqrstuvwxyz".repeat(2);
    let texts = (0..50).map(|length| format!(r#"{{"n":1,"text":"{}"}}"#, &letters[..length]).into_bytes());
    assert_eq!(compare::<Strict>(texts), 50);
}

/// Keeps each record in every kind of state, in JSON until `switch` records have come and as MessagePack from then on.
struct Keeper {
    switch: u64,
    last: Value<Row>,
    list: List<Row>,
    map: Map<i64, Row>,
}

impl Processor for Keeper {
    type Input = Row;

    fn open(setup: &mut Setup<Row>) -> Result<Self> {
        setup.input(Input::json("in"));
        let switch = setup.config("switch")?.unwrap_or(0);
        Ok(Self {
            switch,
            last: setup.value("last", None),
            list: setup.list("list", None),
            map: setup.map("map", None),
        })
    }

    fn process(&mut self, row: Row, context: &mut Context) -> Result<()> {
        let (last, list, map) = match context.position().1 < self.switch {
            true => (self.last, self.list, self.map),
            false => (self.last.binary(), self.list.binary(), self.map.binary()),
        };
        list.push(context, &row)?;
        map.insert(context, &row.n, &row)?;
        let seen = (last.get(context)?, self.list.items(context)?, map.entries(context)?);
        last.set(context, &row)?;
        context.emit(&seen)
    }
}

#[test]
fn binary_state_reads_and_shows_as_json_does_and_the_two_forms_mix() -> Result<()> {
    let run = |switch| {
        let mut harness = Harness::<Keeper>::new(&[("switch", switch)])?;
        for n in 0..3 {
            let (at, by_number) = ("2025-01-01T00:00:00Z", json!({ "-1": "a" }));
            let row = json!({ "n": n, "real": 0.5, "kind": { "Sized": 2 }, "at": at, "by_number": by_number });
            harness.feed("in", Some("k"), &json!({ "n": -n, "big": u64::MAX, "text": "é", "inner": [row] }))?;
        }
        Result::<_>::Ok((harness.take_output::<serde_json::Value>()?, harness.state(Some("k"))))
    };
    let in_json = run("9")?;
    assert_eq!(in_json.1["list"][2]["inner"][0]["by_number"], json!({ "-1": "a" }));
    assert_eq!([run("0")?, run("2")?], [in_json.clone(), in_json]);
    Ok(())
}

#[test]
fn any_stored_bytes_can_be_shown() {
    use logmill_processor::interface::{StateKind, show_state};
    let show = |stored: &[u8]| {
        let mut shown = serde_json::Map::new();
        show_state(&mut shown, ("v", StateKind::Value), &[], stored);
        shown["v"].take()
    };
    assert_eq!([show(b"\xc1\xc4\x02ab"), show(b"\xc1\x81\x91\x01\x02")], [json!([97, 98]), json!([[[1], 2]])]);
    let deep = [&[0xc1][..], &[0x91; 100_000], &[0]].concat();
    let broken: [&[u8]; 5] = [b"\xc1", b"\xc1\xdd\xff\xff\xff\xff", b"\xc1\x01\x91\x01", b"\xc1\xd4\x01\x01", &deep];
    assert!(broken.into_iter().all(|stored| show(stored).is_string()));
}

#[derive(Serialize, Deserialize)]
struct Name<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

/// Turns JSON into MessagePack and back.
struct Converter(SideOutput<Name<'static>>);

impl Processor for Converter {
    type Input = Option<BTreeMap<String, String>>;

    fn open(setup: &mut Setup<Self::Input>) -> Result<Self> {
        setup.input(Input::raw("json").map(|()| None));
        setup.input(Input::message_pack("packed").map(Some));
        Ok(Self(setup.side_output("aside")))
    }

    fn process(&mut self, unpacked: Self::Input, context: &mut Context) -> Result<()> {
        if let Some(fields) = unpacked {
            self.0.emit_message_pack(context, &Name { name: "b".into() })?;
            return context.emit(&fields);
        }
        let name: Name = context.json()?;
        let value = context.value().filter(|_| matches!(name.name, Cow::Borrowed(_)));
        self.0.emit_bytes(context, Some(b"raw"), value);
        context.emit_message_pack(&name)
    }
}

#[test]
fn records_can_be_borrowed_and_can_be_message_pack() -> Result<()> {
    let (mut harness, packed) = (Harness::<Converter>::new(&[])?, b"\x81\xa4name\xa1a");
    harness.feed_bytes("json", None, Some(br#"{"name":"a"}"#))?;
    harness.feed_bytes("packed", None, Some(packed))?;
    harness.feed_bytes("packed", None, None)?;
    let mut values = |output| harness.take_records(output).unwrap().into_iter().map(|it| it.value.unwrap());
    assert!(values(None).eq([&packed[..], br#"{"name":"a"}"#]));
    assert!(values(Some("aside")).eq([&br#"{"name":"a"}"#[..], b"\x81\xa4name\xa1b"]));
    for bad in [&packed[..6], b"\x80\x80", b"\x80\xa5a", br#"{"name":"a"}"#] {
        assert!(harness.feed_bytes("packed", None, Some(bad)).is_err());
    }
    Ok(())
}

//! A JSON object's fields in their order, each value as it was written, so that no number loses a digit.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Finds a field as a table does: the last with exactly this name, or else the last that matches ignoring case.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let last =
            |matches: &dyn Fn(&str) -> bool| self.0.iter().rfind(|(own, _)| matches(own)).map(|(_, value)| *value);
        last(&|own| own == name).or_else(|| last(&|own| own.to_lowercase() == name.to_lowercase()))
    }
}

/// A string without its quotes and escapes, or any other value as it was written. `None` for `null`.
pub fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        quoted if quoted.starts_with('"') => {
            Some(serde_json::from_str(quoted).map_or(quoted.into(), |Text(text)| text))
        }
        other => Some(other.into()),
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(16);
        while let Some((Text(name), value)) = map.next_entry()? {
            fields.push((name, value));
        }
        Ok(Object(fields))
    }
}

/// Returns the texts that a table shows for a row of SQL.
pub fn cells(row: &str) -> Vec<String> {
    let fields = Object::parse(row).unwrap_or_default().0.into_iter();
    fields.map(|(_, value)| text(value).map_or("NULL".to_owned(), Into::into)).collect()
}

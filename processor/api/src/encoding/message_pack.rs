//! Reads and writes MessagePack. A struct is a map from its fields' names, so a type can change as it can in JSON.

use std::fmt;

use rmp_serde::{Deserializer, Serializer};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;

/// The deepest nesting that is read from a record or shown. It is the same as in JSON.
const MAX_DEPTH: usize = 128;

/// Reads one value, which must take all of the bytes.
pub(crate) fn read_record<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let mut reader = Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    let value = T::deserialize(&mut reader)?;
    reader.set_max_depth(1);
    match IgnoredAny::deserialize(&mut reader) {
        Err(rmp_serde::decode::Error::InvalidMarkerRead(_)) => Ok(value),
        _ => Err("it has more bytes after its MessagePack value".into()),
    }
}

/// Replaces what `out` holds.
pub(crate) fn write_record(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    out.clear();
    Ok(value.serialize(&mut Serializer::new(out).with_struct_map())?)
}

/// A type that has a form for people and one for machines gets the first, so that state shows as it would in JSON.
#[inline]
pub(super) fn append_state(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    Ok(value.serialize(&mut Serializer::new(out).with_struct_map().with_human_readable())?)
}

#[inline]
pub(super) fn read_state<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(T::deserialize(&mut Deserializer::from_read_ref(bytes).with_human_readable())?)
}

/// Returns `None` if the bytes are not one value, or use an extension type.
pub(super) fn to_json(bytes: &[u8]) -> Option<Value> {
    read_record(bytes).ok().map(|AsJson(value)| value)
}

/// Any value, including what JSON has no form for: bytes, and maps whose keys are not strings.
struct AsJson(Value);

impl<'a> Deserialize<'a> for AsJson {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(Self)
    }
}

struct JsonVisitor;

macro_rules! scalars {
    ($($method:ident($kind:ty))*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'a> Visitor<'a> for JsonVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that is not of an extension type")
    }

    scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f32(f32) visit_f64(f64));
    scalars!(visit_str(&str) visit_bytes(&[u8]));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|AsJson(item)| item)).collect()
    }

    /// A map that has an array or a map as a key becomes an array of pairs.
    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((AsJson(key), AsJson(value))) = entries.next_entry()? {
            pairs.push([key, value]);
        }
        if pairs.iter().any(|[key, _]| key.is_array() || key.is_object()) {
            return Ok(pairs.into());
        }
        let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
        Ok(pairs.into_iter().map(|[key, value]| (name(key), value)).collect())
    }
}

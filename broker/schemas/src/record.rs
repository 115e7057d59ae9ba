//! The names in an Avro record or a Protobuf message, and how a column finds its field among them.

use logmill_text::json::{Member, Token, is_like};
use logmill_types::units::excerpt;

use crate::Fault;

const MAX_RENAMES: usize = 64;

#[derive(Default)]
pub struct Record {
    /// The full name, with its namespace or package.
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Default)]
pub struct Field {
    pub name: String,
    pub(crate) aliases: Vec<String>,
    /// The Protobuf field number, which identifies the field across a rename.
    pub(crate) number: Option<u32>,
    /// Set for a field of strings (false) or plain bytes (true). A schema may change one into the other.
    pub(crate) holds_bytes: Option<bool>,
    /// The default as JSON, or the reason why a record that lacks the field cannot be read.
    pub(crate) default: Option<Result<Vec<u8>, Fault>>,
}

/// Where a column's value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Field(usize),
    /// The field at this position is written as a string and read as bytes, or the reverse.
    Recast(usize),
    /// The writer had no such field, and the reader's schema gives this JSON.
    Default(Vec<u8>),
    /// The writer had no such field, and the reader's default cannot be used.
    BadDefault(Fault),
    Absent,
}

impl Record {
    /// Whether the record has this name, with or without its package.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.strip_suffix(name).is_some_and(|before| before.is_empty() || before.ends_with('.'))
    }

    /// Finds a field by name. An exact match is preferred to one that ignores letter case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.fields.iter().position(|field| field.name == name);
        exact.or_else(|| self.fields.iter().position(|field| is_like(&field.name, name)))
    }

    /// Finds a column's source. `reader` is this record in the table's schema. Renames are followed through `versions`.
    pub fn origin(&self, column: &str, reader: Option<&Self>, versions: &[&Self]) -> Origin {
        let known = reader.and_then(|reader| Some(&reader.fields[reader.position(column)?]));
        let find = |matches: &dyn Fn(&Field) -> bool| self.fields.iter().position(matches);
        let found = known
            .and_then(|known| find(&|field| known.number.is_some() && field.number == known.number))
            .or_else(|| self.position(column))
            .or_else(|| {
                let names = other_names(column, versions.iter().copied().chain(reader).chain([self]));
                names.into_iter().find_map(|name| find(&|field| is_like(&field.name, name)))
            });
        let default = || match known.and_then(|known| known.default.clone()) {
            Some(Ok(json)) => Origin::Default(json),
            Some(Err(fault)) => Origin::BadDefault(fault),
            None => Origin::Absent,
        };
        let differs = |at: usize| {
            known.and_then(|known| known.holds_bytes).zip(self.fields[at].holds_bytes).is_some_and(|(a, b)| a != b)
        };
        found.map_or_else(default, |at| if differs(at) { Origin::Recast(at) } else { Origin::Field(at) })
    }

    /// Orders a JSON object's values by field. A member without a field is an error, since it would be lost.
    pub(crate) fn arrange<'a>(&self, members: &[Member<'a>]) -> Result<Vec<Option<Token<'a>>>, Fault> {
        let mut values = vec![None; self.fields.len()];
        for (at, (name, value)) in members.iter().enumerate() {
            let is_in_place = self.fields.get(at).is_some_and(|field| field.name.as_bytes() == name.text);
            let text = || name.to_str().unwrap_or_default();
            let unknown = || Fault::new(format!("is not a field of `{}`", self.name)).in_field(&excerpt(&text()));
            let field = if is_in_place { at } else { self.position(&text()).ok_or_else(unknown)? };
            values[field] = Some(*value);
        }
        Ok(values)
    }
}

/// Returns `name` and every name that aliases link to it, nearest first.
fn other_names<'a>(name: &'a str, records: impl Iterator<Item = &'a Record>) -> Vec<&'a str> {
    let mut renames = Vec::new();
    for field in records.flat_map(|record| &record.fields) {
        renames.extend(field.aliases.iter().map(|alias| (field.name.as_str(), alias.as_str())));
    }
    let (mut names, mut next) = (vec![name], 0);
    while let Some(known) = names.get(next).copied().filter(|_| next < MAX_RENAMES) {
        let joined = renames.extract_if(.., |(new, old)| is_like(new, known) || is_like(old, known));
        names.extend(joined.map(|(new, old)| if is_like(new, known) { old } else { new }));
        next += 1;
    }
    names
}

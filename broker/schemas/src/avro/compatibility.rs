//! Whether one Avro schema can read what another wrote, by the specification's rules of resolution.

use std::collections::{HashMap, HashSet};

use super::{RecordType, Schema, Type, TypeId};
use crate::Fault;
use crate::limits::MAX_TRIALS;

struct Comparison<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    /// Pairs of a reader's and a writer's type, each with the fields that lead to it.
    pending: Vec<(TypeId, TypeId, String)>,
    problems: Vec<Fault>,
    steps: usize,
}

impl Schema {
    /// Returns the reasons why this schema cannot read the records of `writer`.
    pub fn cannot_read(&self, writer: &Self) -> Vec<Fault> {
        let pending = vec![(self.root, writer.root, String::new())];
        let mut comparison = Comparison { reader: self, writer, pending, problems: Vec::new(), steps: 0 };
        let mut seen = HashSet::new();
        while let Some((read, written, path)) = comparison.pending.pop() {
            if comparison.steps > 16 * MAX_TRIALS {
                return vec![Fault::new("is too intricate to compare")];
            }
            if seen.insert((read, written)) {
                comparison.compare(read, written, &path);
            }
        }
        comparison.problems
    }
}

fn is_same_kind(read: &Type, written: &Type) -> bool {
    let same_name = read.name().zip(written.name()).is_none_or(|(read, written)| read.takes(&written.full));
    std::mem::discriminant(read) == std::mem::discriminant(written) && same_name
}

fn is_promotion(read: &Type, written: &Type) -> bool {
    matches!(
        (written, read),
        (Type::Int(_), Type::Long(_) | Type::Float | Type::Double)
            | (Type::Long(_), Type::Float | Type::Double)
            | (Type::Float, Type::Double)
            | (Type::String(_), Type::Bytes(_))
            | (Type::Bytes(_), Type::String(_))
    )
}

impl Comparison<'_> {
    fn report(&mut self, path: &str, problem: String) {
        self.problems.push(Fault::new(problem).in_field(path));
    }

    fn compare(&mut self, read_id: TypeId, written_id: TypeId, path: &str) {
        let (read, written) = (self.reader.get(read_id), self.writer.get(written_id));
        self.steps += 1 + path.len();
        match (read, written) {
            (_, Type::Union(branches)) => {
                self.steps += branches.len() * path.len();
                self.pending.extend(branches.iter().map(|branch| (read_id, *branch, path.to_owned())));
            }
            (Type::Union(branches), _) => {
                self.steps += branches.len();
                let find =
                    |fits: fn(&Type, &Type) -> bool| branches.iter().find(|it| fits(self.reader.get(**it), written));
                let same_label = find(|read, written| read.label() == written.label());
                match same_label.or_else(|| find(is_same_kind)).or_else(|| find(is_promotion)) {
                    Some(branch) => self.pending.push((*branch, written_id, path.to_owned())),
                    None => self.report(path, format!("can be {}, which the reader's union lacks", written.label())),
                }
            }
            _ if is_promotion(read, written) => {}
            _ if !is_same_kind(read, written) => {
                self.report(path, format!("is written as {}, and read as {}", written.label(), read.label()));
            }
            (Type::Array(read), Type::Array(written)) | (Type::Map(read), Type::Map(written)) => {
                self.pending.push((*read, *written, format!("{path}[]")));
            }
            (Type::Fixed { size: read, .. }, Type::Fixed { size: written, .. }) if read != written => {
                self.report(path, format!("is written in {written} bytes, and read in {read}"));
            }
            (Type::Enum { symbols: known, has_default: false, .. }, Type::Enum { symbols, .. }) => {
                self.steps += known.len() + symbols.len();
                let known: HashSet<_> = known.iter().collect();
                if let Some(symbol) = symbols.iter().find(|symbol| !known.contains(symbol)) {
                    self.report(path, format!("can be {symbol}, which the reader's enum lacks, with no default"));
                }
            }
            (Type::Record(read), Type::Record(written)) => self.compare_fields(read, written, path),
            _ => {}
        }
    }

    fn compare_fields(&mut self, read: &RecordType, written: &RecordType, path: &str) {
        let written: HashMap<_, _> =
            written.record.fields.iter().map(|field| &field.name).zip(&written.types).collect();
        self.steps += written.len();
        for (at, field) in read.record.fields.iter().enumerate().rev() {
            let path = if path.is_empty() { field.name.clone() } else { format!("{path}.{}", field.name) };
            self.steps += path.len();
            match std::iter::once(&field.name).chain(&field.aliases).find_map(|name| written.get(name)) {
                Some(id) => self.pending.push((read.types[at], **id, path)),
                None => match &read.defaults[at] {
                    Some(Ok(_)) => {}
                    Some(Err(problem)) => self.report(&path, format!("is not written, and {problem}")),
                    None => self.report(&path, "is not written, and has no default".to_owned()),
                },
            }
        }
    }
}

//! Whether one Protobuf schema can read what another wrote, by the rules of Confluent's registry.

use std::collections::{HashMap, HashSet};

use super::{Field, Kind, Label, Message, Schema};
use crate::Fault;

impl Schema {
    /// Returns the reasons why this schema cannot read the records of `writer`.
    pub fn cannot_read(&self, writer: &Self) -> Vec<Fault> {
        let own: HashMap<_, _> = self.messages.iter().map(|message| (&message.record.name, message)).collect();
        let mut pending: Vec<_> = writer.declared().into_iter().map(|(id, _)| id).collect();
        let (mut seen, mut problems): (HashSet<_>, _) = (pending.iter().copied().collect(), Vec::new());
        let entries: HashSet<_> =
            writer.messages.iter().flat_map(|message| &message.fields).filter_map(entry).collect();
        while let Some(id) = pending.pop() {
            let written = writer.message(id);
            // A map's entry is compared along with its field.
            if entries.contains(&id) {
                pending.extend(written.fields.iter().filter_map(message).filter(|id| seen.insert(*id)));
                continue;
            }
            let Some(read) = own.get(&written.record.name) else {
                problems.push(Fault::new("is a message that the reader lacks").in_field(&written.record.name));
                continue;
            };
            self.compare(read, writer, written, &mut problems);
            // Changes to an imported message matter too, as long as the reader still uses it.
            let kept = written.fields.iter().filter(|field| read.fields.iter().any(|own| own.number == field.number));
            pending.extend(kept.filter_map(message).filter(|id| seen.insert(*id)));
        }
        problems
    }

    /// Names the field's wire-compatible family. Types in one family have the same encoding.
    fn family(&self, field: &Field) -> String {
        match field.kind {
            Kind::Message(entry) if field.label == Label::Map => {
                let parts: Vec<_> =
                    self.message(entry).fields.iter().map(|part| self.scalar_family(part.kind)).collect();
                format!("map<{}>", parts.join(", "))
            }
            kind => self.scalar_family(kind).to_owned(),
        }
    }

    fn scalar_family(&self, kind: Kind) -> &str {
        match kind {
            Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
                "an int, bool or enum"
            }
            Kind::Sint32 | Kind::Sint64 => "a sint",
            Kind::Fixed32 | Kind::Sfixed32 => "a fixed32",
            Kind::Fixed64 | Kind::Sfixed64 => "a fixed64",
            Kind::Float => "a float",
            Kind::Double => "a double",
            Kind::String | Kind::Bytes => "a string or bytes",
            Kind::Message(id) => &self.record(id).name,
        }
    }

    fn compare(&self, read: &Message, writer: &Self, written: &Message, problems: &mut Vec<Fault>) {
        let mut report = |of: &Message, at: usize, problem: String| {
            problems.push(Fault::new(problem).in_field(&of.record.fields[at].name).in_field(&of.record.name));
        };
        let by_number = |fields: &[Field], number| fields.binary_search_by_key(&number, |field| field.number).ok();
        let oneofs = |of: &Message| of.fields.iter().filter_map(|field| field.oneof.clone()).collect::<HashSet<_>>();
        let (own_oneofs, mut first_in_oneof) = (oneofs(read), HashMap::new());
        for (at, field) in read.fields.iter().enumerate() {
            let Some(old) = by_number(&written.fields, field.number).map(|at| &written.fields[at]) else {
                if field.label == Label::Required {
                    report(read, at, "is required, and is not written".to_owned());
                }
                continue;
            };
            let (now, before) = (self.family(field), writer.family(old));
            let is_list = |field: &Field| field.label == Label::Repeated;
            if now != before {
                report(read, at, format!("is written as {before}, and read as {now}"));
            } else if is_list(field) != is_list(old) && field.kind.wire_type() != super::DELIMITED {
                report(read, at, "is repeated on one side only".to_owned());
            } else if field.label == Label::Required && old.label != Label::Required {
                report(read, at, "is required, and may not be written".to_owned());
            } else if let Some(oneof) = &field.oneof
                && let Some(first) = first_in_oneof.insert(oneof, &old.oneof)
                && (first.is_none() || *first != old.oneof)
            {
                report(read, at, format!("can be written along with another field of the oneof `{oneof}`"));
            }
        }
        for (at, old) in
            written.fields.iter().enumerate().filter(|(_, old)| by_number(&read.fields, old.number).is_none())
        {
            if old.label == Label::Required {
                report(written, at, "is required, and the reader lacks it".to_owned());
            } else if let Some(oneof) = old.oneof.as_ref().filter(|oneof| own_oneofs.contains(*oneof)) {
                report(written, at, format!("is missing from the reader's oneof `{oneof}`"));
            }
        }
    }
}

fn message(field: &Field) -> Option<u32> {
    if let Kind::Message(id) = field.kind { Some(id) } else { None }
}

fn entry(field: &Field) -> Option<u32> {
    message(field).filter(|_| field.label == Label::Map)
}

//! The positions (Confluent's message indexes) by which a record names its message.
//!
//! Java's serializer counts the messages that a schema's text declares. So the entry of a map counts where the text
//! spells it out as a message, as the text of a generated class does, and not where `map<>` implies it. A descriptor
//! has no `map<>`, so all of its entries count.
//!
//! Go's serializer and Logmill's first release count every entry, and Java's counts none if it normalizes schemas. The
//! reader falls back to those ways of counting when the record's fields do not fit Java's usual one.

use protox::prost::Message as _;
use protox::prost_reflect::prost_types::FileDescriptorProto;
use protox::prost_reflect::{DynamicMessage, ReflectMessage, Value};

use super::read::entry;
use super::{DELIMITED, Label, Role, Schema};
use crate::Malformed;
use crate::binary::Cursor;

impl Schema {
    /// Reads the positions, and gives the message that they lead to.
    #[inline]
    pub(super) fn locate(&self, input: &mut Cursor<'_>) -> Result<u32, Malformed> {
        let start = *input;
        match self.follow(input, |role| role != Role::ImpliedEntry)? {
            Some(message) if !self.counts_differ || self.has_fields_of(message, *input) => Ok(message),
            usual => self.locate_otherwise(usual.map(|message| (message, *input)), start, input),
        }
    }

    /// Tries each way of counting. It picks the first message that has all the record's fields, or else the first
    /// found.
    #[cold]
    fn locate_otherwise<'a>(
        &self,
        usual: Option<(u32, Cursor<'a>)>,
        start: Cursor<'a>,
        input: &mut Cursor<'a>,
    ) -> Result<u32, Malformed> {
        let mut found = Vec::from_iter(usual);
        for counts in [|_| true, |role| role == Role::Message] as [fn(Role) -> bool; 2] {
            let mut body = start;
            found.extend(self.follow(&mut body, counts)?.map(|message| (message, body)));
        }
        let fitting = found.iter().find(|(message, body)| self.has_fields_of(*message, *body));
        let (message, body) = *fitting.or(found.first()).ok_or(Malformed("names a message that its schema lacks"))?;
        *input = body;
        Ok(message)
    }

    /// Whether the message declares each field that `body` has, with a type that is written that way.
    fn has_fields_of(&self, message: u32, mut body: Cursor<'_>) -> bool {
        let fields = &self.message(message).fields;
        while !body.0.is_empty() {
            let Ok((number, wire_type, _)) = entry(&mut body) else { return false };
            let Some(field) = fields.iter().find(|field| field.number == number) else { return false };
            let is_packed = field.label == Label::Repeated && wire_type == DELIMITED;
            if wire_type != field.kind.wire_type() && !is_packed {
                return false;
            }
        }
        true
    }

    #[inline]
    fn follow(&self, input: &mut Cursor<'_>, counts: impl Fn(Role) -> bool) -> Result<Option<u32>, Malformed> {
        let Ok(steps) = u64::try_from(input.signed()?) else { return Ok(None) };
        let (mut found, mut among) = (self.top_level.first(), &self.top_level);
        for _ in 0..steps {
            let mut counted = among.iter().filter(|id| counts(self.message(**id).role));
            found = usize::try_from(input.signed()?).ok().and_then(|at| counted.nth(at));
            match found.map(|id| self.message(*id)) {
                Some(message) if message.role == Role::Message => among = &message.inner,
                _ => return Ok(None),
            }
        }
        Ok(found.copied())
    }

    /// Returns the file's own messages, without map entries, each with the positions that lead to it.
    pub(super) fn declared(&self) -> Vec<(u32, Vec<u32>)> {
        let mut found: Vec<_> = self.top_level.iter().zip(0..).map(|(id, at)| (*id, vec![at])).collect();
        let mut next = 0;
        while let Some((id, path)) = found.get(next).cloned() {
            let counted = self.message(id).inner.iter().filter(|id| self.message(**id).role != Role::ImpliedEntry);
            let inner = counted.zip(0..).filter(|(id, _)| self.message(**id).role == Role::Message);
            found.extend(inner.map(|(id, at)| (*id, [&path[..], &[at]].concat())));
            next += 1;
        }
        found
    }

    /// Returns each message's positions, or `None` if no map entry precedes a message, so that all layouts agree.
    pub fn positions(&self) -> Option<Vec<Vec<u32>>> {
        let is_entry = |id: &u32| self.message(*id).role != Role::Message;
        let declared = self.declared();
        let is_mixed = declared.iter().any(|(id, _)| !self.message(*id).inner.is_sorted_by_key(is_entry));
        is_mixed.then(|| declared.into_iter().map(|(_, path)| path).collect())
    }

    /// Returns the descriptor with implied map entries last, as Confluent's registry does. A client that counts all of
    /// a descriptor's messages then finds the one that Java's serializer meant.
    pub fn descriptor_for_clients(&self) -> Vec<u8> {
        let kind = FileDescriptorProto::default().descriptor();
        let Ok(mut file) = DynamicMessage::decode(kind, &self.descriptor[..]) else { return self.descriptor.clone() };
        self.put_entries_last(&mut file, "message_type", &self.top_level);
        file.encode_to_vec()
    }

    fn put_entries_last(&self, parent: &mut DynamicMessage, list: &str, ids: &[u32]) {
        let Some(Value::List(messages)) = parent.get_field_by_name_mut(list) else { return };
        let mut each: Vec<_> = messages.drain(..).zip(ids.iter().map(|id| self.message(*id))).collect();
        each.sort_by_key(|(_, message)| message.role == Role::ImpliedEntry);
        for (mut value, message) in each {
            if let Value::Message(descriptor) = &mut value {
                self.put_entries_last(descriptor, "nested_type", &message.inner);
            }
            messages.push(value);
        }
    }
}

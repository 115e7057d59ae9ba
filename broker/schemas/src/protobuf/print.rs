//! Prints a descriptor as normalized .proto text. Messages keep their order, since records name them by position.

use protox::prost_reflect::prost_types::field_descriptor_proto::Label;
use protox::prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, Syntax, Value,
};

#[derive(Default)]
struct Printer {
    text: String,
    depth: usize,
    is_incomplete: bool,
    keeps_positions: bool,
}

/// Prints the file. Returns `None` if it has extensions or services, which are not printed.
///
/// `keeps_positions` spells out map entries that precede a message, so that it keeps its position in the descriptor.
pub(crate) fn print(file: &FileDescriptor, keeps_positions: bool) -> Option<String> {
    let mut printer = Printer { keeps_positions, ..Default::default() };
    printer.line(format!("syntax = \"{}\";", if file.syntax() == Syntax::Proto3 { "proto3" } else { "proto2" }));
    if !file.package_name().is_empty() {
        printer.line(format!("package {};", file.package_name()));
    }
    for import in file.dependencies() {
        let public = if file.public_dependencies().any(|it| it == import) { "public " } else { "" };
        printer.line(format!("import {public}{};", Value::String(import.name().to_owned())));
    }
    printer.option_lines(&file.options());
    file.messages().for_each(|message| printer.message(&message));
    file.enums().for_each(|values| printer.enumeration(&values));
    (!printer.is_incomplete && file.extensions().len() + file.services().len() == 0).then_some(printer.text)
}

/// Formats an option's value. A map has no stable order, so its entries are sorted.
fn value_text(value: &Value, kind: &Kind) -> Vec<String> {
    match (value, kind) {
        (Value::List(items), _) => items.iter().flat_map(|item| value_text(item, kind)).collect(),
        (Value::Map(entries), Kind::Message(entry)) => {
            let kind = entry.map_entry_value_field().kind();
            let text = |(key, value): (&_, _)| {
                format!("{{ key: {}, value: {} }}", Value::from(Clone::clone(key)), value_text(value, &kind).concat())
            };
            let mut entries: Vec<_> = entries.iter().map(text).collect();
            entries.sort();
            entries
        }
        (Value::Message(message), _) => vec![format!("{{ {} }}", settings(message, ':', "[]").join(", "))],
        (Value::EnumNumber(number), Kind::Enum(values)) if let Some(named) = values.get_value(*number) => {
            vec![named.name().to_owned()]
        }
        _ => vec![value.to_string()],
    }
}

fn settings(message: &DynamicMessage, sign: char, brackets: &str) -> Vec<String> {
    let (opener, closer) = brackets.split_at(1);
    let own = message.fields().map(|(field, value)| (field.name().to_owned(), value_text(value, &field.kind())));
    let added = message.extensions().map(|(extension, value)| {
        (format!("{opener}{}{closer}", extension.full_name()), value_text(value, &extension.kind()))
    });
    let lines = |(name, values): (String, Vec<String>)| values.into_iter().map(move |it| format!("{name} {sign} {it}"));
    own.chain(added).flat_map(lines).collect()
}

fn options(options: &DynamicMessage) -> Vec<String> {
    settings(options, '=', "()")
}

fn bracketed(options: &[String]) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(values) => format!(".{}", values.full_name()),
        scalar => format!("{scalar:?}").to_lowercase(),
    }
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text.extend(["  ".repeat(self.depth), line, "\n".to_owned()]);
    }

    fn block(&mut self, head: String, own_options: &DynamicMessage, body: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{"));
        self.depth += 1;
        self.option_lines(own_options);
        body(self);
        self.depth -= 1;
        self.line("}".to_owned());
    }

    fn option_lines(&mut self, own: &DynamicMessage) {
        options(own).into_iter().for_each(|option| self.line(format!("option {option};")));
    }

    fn reserved<'a>(&mut self, ranges: impl Iterator<Item = (i64, i64)>, names: impl Iterator<Item = &'a str>) {
        ranges.for_each(|(first, last)| self.line(format!("reserved {first} to {last};")));
        names.for_each(|name| self.line(format!("reserved {};", Value::String(name.to_owned()))));
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.is_incomplete |= message.child_extensions().len() + message.extension_ranges().len() > 0;
        self.block(format!("message {}", message.name()), &message.options(), |printer| {
            let ranges = message.reserved_ranges().map(|range| (range.start.into(), i64::from(range.end) - 1));
            printer.reserved(ranges, message.reserved_names());
            let spells_out =
                printer.keeps_positions && !message.child_messages().is_sorted_by_key(|it| it.is_map_entry());
            let mut inner = message.child_messages();
            let fields = message.descriptor_proto().field.iter();
            for field in fields.filter_map(|field| message.get_field(field.number() as u32)) {
                // A map declares its entry message at its own position, so print the earlier messages first.
                let as_map = field.is_map() && !spells_out;
                if let Some(entry) = field.kind().as_message().filter(|_| as_map) {
                    inner.by_ref().take_while(|it| it != entry).for_each(|earlier| printer.message(&earlier));
                }
                match field.containing_oneof().filter(|oneof| !oneof.is_synthetic()) {
                    None => printer.field(&field, true, as_map),
                    Some(oneof) if oneof.fields().next() == Some(field) => {
                        let body = |printer: &mut Self| {
                            oneof.fields().for_each(|field| printer.field(&field, false, field.is_map()))
                        };
                        printer.block(format!("oneof {}", oneof.name()), &oneof.options(), body);
                    }
                    Some(_) => {}
                }
            }
            inner.for_each(|later| printer.message(&later));
            message.child_enums().for_each(|values| printer.enumeration(&values));
        });
    }

    fn field(&mut self, field: &FieldDescriptor, has_label: bool, as_map: bool) {
        let (proto, kind) = (field.field_descriptor_proto(), field.kind());
        let is_optional = proto.proto3_optional() || field.parent_file().syntax() == Syntax::Proto2;
        let head = match (proto.label(), kind.as_message()) {
            (_, Some(entry)) if as_map => {
                let parts: Vec<_> = entry.fields().map(|part| type_name(&part.kind())).collect();
                format!("map<{}>", parts.join(", "))
            }
            (Label::Repeated, _) => format!("repeated {}", type_name(&kind)),
            (Label::Required, _) => format!("required {}", type_name(&kind)),
            _ if has_label && is_optional => format!("optional {}", type_name(&kind)),
            _ => type_name(&kind),
        };
        let mut all = options(&field.options());
        let default = || format!("default = {}", value_text(&field.default_value(), &kind).concat());
        all.extend(proto.default_value.is_some().then(default));
        if field.json_name().to_lowercase() != field.name().replace('_', "").to_lowercase() {
            all.push(format!("json_name = {}", Value::String(field.json_name().to_owned())));
        }
        self.line(format!("{head} {} = {}{};", field.name(), field.number(), bracketed(&all)));
    }

    fn enumeration(&mut self, values: &EnumDescriptor) {
        self.block(format!("enum {}", values.name()), &values.options(), |printer| {
            let ranges = values.reserved_ranges().map(|range| ((*range.start()).into(), (*range.end()).into()));
            printer.reserved(ranges, values.reserved_names());
            let in_order = values.enum_descriptor_proto().value.iter();
            for value in in_order.filter_map(|it| values.get_value_by_name(it.name())) {
                let own_options = bracketed(&options(&value.options()));
                printer.line(format!("{} = {}{own_options};", value.name(), value.number()));
            }
        });
    }
}

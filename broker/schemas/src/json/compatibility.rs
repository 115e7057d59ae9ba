//! Whether every value that one JSON Schema allows is allowed by another. Where that cannot be told, it is not.

use serde_json::Value;

use super::{Node, Schema};
use crate::Fault;
use crate::limits::{MAX_DEPTH, MAX_TRIALS};

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

/// For each group of types, the keywords that set a lower bound, those that set an upper one, and those that a reader
/// must leave out or keep as they are.
const KEYWORDS: [(&[&str], [&[&str]; 3]); 5] = [
    (&["integer", "number"], [&["minimum", "exclusiveMinimum"], &["maximum", "exclusiveMaximum"], &[]]),
    (&["string"], [&["minLength"], &["maxLength"], &["pattern"]]),
    (
        &["array"],
        [
            &["minItems", "minContains"],
            &["maxItems", "maxContains"],
            &["uniqueItems", "contains", "prefixItems", "additionalItems", "unevaluatedItems"],
        ],
    ),
    (
        &["object"],
        [
            &["minProperties"],
            &["maxProperties"],
            &["patternProperties", "propertyNames", "dependencies", "dependentRequired", "dependentSchemas"],
        ],
    ),
    (&TYPES, [&[], &[], &["not", "if", "then", "else", "unevaluatedProperties", "$ref", "$dynamicRef"]]),
];

static ANYTHING: Value = Value::Bool(true);

#[derive(Default)]
struct Comparison {
    /// The pairs that are being compared. One that is met again inside itself fits.
    open: Vec<(usize, usize, &'static str)>,
    steps: usize,
}

impl Schema {
    /// What keeps this schema from taking the records of `writer`.
    pub fn cannot_read(&self, writer: &Self) -> Vec<Fault> {
        Comparison::default().takes(self.top(), writer.top()).err().into_iter().collect()
    }
}

/// The values that it lists, if it allows no others.
fn listed(node: Node<'_>) -> Option<Vec<&Value>> {
    node.value.get("const").map(|only| vec![only]).or_else(|| Some(node.value["enum"].as_array()?.iter().collect()))
}

fn is_of(value: &Value, kind: &str) -> bool {
    kind == match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Whether some value of this type may be valid.
fn allows(node: Node<'_>, kind: &str) -> bool {
    let types = node.types();
    let is_named = types.is_empty() || types.contains(&kind) || kind == "integer" && types.contains(&"number");
    *node.value != false && is_named && listed(node).is_none_or(|values| values.iter().any(|value| is_of(value, kind)))
}

fn or_anything<'a>(node: Node<'a>, keyword: &str) -> Node<'a> {
    node.get(keyword).unwrap_or(node.at(&ANYTHING))
}

impl Comparison {
    fn takes(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        TYPES.into_iter().rev().try_for_each(|kind| self.takes_type(read, written, kind))
    }

    fn takes_type(&mut self, read: Node<'_>, written: Node<'_>, kind: &'static str) -> Result<(), Fault> {
        let (read, written) = (read.resolved(), written.resolved());
        let pair = (read.id(), written.id(), kind);
        if *read.value == true || !allows(written, kind) || self.open.contains(&pair) {
            return Ok(());
        }
        self.steps += 1;
        if self.steps > MAX_TRIALS || self.open.len() > 2 * MAX_DEPTH {
            return Err(Fault::new("is too intricate to compare"));
        }
        self.open.push(pair);
        // It is enough that the reader takes the writer's own rules, or one of its `allOf`, or each of its choices.
        let mut outcome = self.takes_rules(read, written, kind);
        if outcome.is_err() && written.list("allOf").any(|part| self.takes_type(read, part, kind).is_ok()) {
            outcome = Ok(());
        }
        if outcome.is_err() && !written.choices().is_empty() {
            outcome = written.choices().into_iter().try_for_each(|choice| self.takes_type(read, choice, kind));
        }
        self.open.pop();
        outcome
    }

    fn takes_rules(&mut self, read: Node<'_>, written: Node<'_>, kind: &'static str) -> Result<(), Fault> {
        let lacks_type = || Fault::new(format!("can be written as {kind}, which the reader does not take"));
        if !allows(read, kind) {
            return Err(lacks_type());
        }
        read.list("allOf").try_for_each(|part| self.takes_type(part, written, kind))?;
        if !read.choices().is_empty() {
            let options = Some(written.choices()).filter(|choices| !choices.is_empty()).unwrap_or(vec![written]);
            for option in options.into_iter().filter(|option| allows(option.resolved(), kind)) {
                let mut outcome = Err(lacks_type());
                for choice in read.choices().into_iter().filter(|choice| allows(choice.resolved(), kind)) {
                    outcome = outcome.or_else(|_| self.takes_type(choice, option, kind));
                }
                outcome?;
            }
        }
        compare_keywords(read, written, kind)?;
        match kind {
            "array" if read.value["items"].is_array() && read.value["items"] != written.value["items"] => {
                Err(Fault::new("has other `items` for the reader"))
            }
            "array" => self.takes(or_anything(read, "items"), or_anything(written, "items")),
            "object" => self.takes_properties(read, written),
            _ => Ok(()),
        }
    }

    fn takes_properties(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        for name in read.list("required").filter_map(|name| name.value.as_str()) {
            let has_default = read.value["properties"][name].get("default").is_some();
            self.steps += written.list("required").count() / 64;
            if !has_default && written.list("required").all(|own| own.value != name) {
                return Err(Fault::new("is required, and may not be written").in_field(name));
            }
        }
        let [read_others, written_others] = [read, written].map(|node| or_anything(node, "additionalProperties"));
        let dropped = written.properties().filter(|(name, _)| read.value["properties"].get(name).is_none());
        for (name, _) in read.properties().chain(dropped) {
            let [own, theirs] = [read, written].map(|node| node.get("properties").and_then(|all| all.get(name)));
            self.takes(own.unwrap_or(read_others), theirs.unwrap_or(written_others)).map_err(|fault| {
                let problem = match (own, theirs) {
                    (_, None) => "may be written with any value, since the writer's additionalProperties is not false",
                    (None, _) => "is written, and the reader's additionalProperties does not take it",
                    _ => return fault.in_field(name),
                };
                Fault::new(problem).in_field(name)
            })?;
        }
        let closed = |_| Fault::new("may have properties that the reader's additionalProperties does not take");
        self.takes(read_others, written_others).map_err(closed)
    }
}

fn compare_keywords(read: Node<'_>, written: Node<'_>, kind: &str) -> Result<(), Fault> {
    let stricter = |keyword: &str| Err(Fault::new(format!("has a stricter `{keyword}` for the reader")));
    let numbers = |keyword: &str| read.value[keyword].as_f64().zip(written.value[keyword].as_f64());
    for (_, groups) in KEYWORDS.iter().filter(|(types, _)| types.contains(&kind)) {
        let is_looser: [fn((f64, f64)) -> bool; 3] = [|(own, old)| own <= old, |(own, old)| own >= old, |_| false];
        for (keywords, is_looser) in groups.iter().zip(is_looser) {
            let differs = |keyword: &&&str| read.value.get(keyword).is_some_and(|own| *own != written.value[keyword]);
            if let Some(keyword) = keywords.iter().filter(differs).find(|it| !numbers(it).is_some_and(is_looser)) {
                return stricter(keyword);
            }
        }
    }
    let divides = numbers("multipleOf").is_some_and(|(own, old)| (old / own - (old / own).round()).abs() < 1e-9);
    if ["integer", "number"].contains(&kind) && read.get("multipleOf").is_some() && !divides {
        return stricter("multipleOf");
    }
    match (listed(read), listed(written)) {
        (Some(known), Some(values)) => match values.iter().find(|value| is_of(value, kind) && !known.contains(value)) {
            Some(value) => Err(Fault::new(format!("can be {value}, which the reader's enum lacks"))),
            None => Ok(()),
        },
        (Some(_), None) if kind != "null" => stricter("enum"),
        _ => Ok(()),
    }
}

//! Checks that one JSON Schema allows every value that another allows. An undecidable case counts as incompatible.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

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
            &["propertyNames", "dependencies", "dependentRequired", "dependentSchemas"],
        ],
    ),
    (&TYPES, [&[], &[], &["not", "if", "then", "else", "unevaluatedProperties", "$ref", "$dynamicRef"]]),
];

/// The formats that validation checks, up to draft 7. Any other `format` is only an annotation.
const FORMATS: [&str; 20] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "idn-email",
    "idn-hostname",
    "ipv4",
    "ipv6",
    "iri",
    "iri-reference",
    "json-pointer",
    "period",
    "regex",
    "relative-json-pointer",
    "time",
    "uri",
    "uri-reference",
    "uri-template",
    "uuid",
];

static ANYTHING: Value = Value::Bool(true);

#[derive(Default)]
struct Comparison {
    /// The pairs that are being compared. A pair that recurs inside itself counts as compatible.
    open: Vec<(usize, usize, &'static str)>,
    steps: usize,
    /// A cache of the patterns that property names were matched against, each compiled as a string schema.
    patterns: HashMap<String, Option<Schema>>,
}

impl Schema {
    /// Returns the reasons why this schema cannot accept the records of `writer`.
    pub fn cannot_read(&self, writer: &Self) -> Vec<Fault> {
        Comparison::default().takes(self.top(), writer.top()).err().into_iter().collect()
    }
}

/// Returns the values of the node's `const` or `enum`, if it has one.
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

fn checked_format(node: Node<'_>) -> Option<&str> {
    node.value["format"].as_str().filter(|format| FORMATS.contains(format) && !node.is_after_draft_7())
}

/// Whether the property has a default that fits its type, and its `const` or `enum` if it has one.
fn has_default(property: Node<'_>) -> bool {
    let (Some(default), rules) = (property.value.get("default"), property.resolved()) else { return false };
    let is_whole = default.as_f64().is_some_and(|number| number.fract() == 0.0);
    let fits = |kind| (is_of(default, kind) || kind == "integer" && is_whole) && allows(rules, kind);
    TYPES.into_iter().any(fits) && listed(rules).is_none_or(|values| values.contains(&default))
}

fn unevaluated<'a>(node: Node<'a>, keyword: &str) -> Option<Node<'a>> {
    node.get(keyword).filter(|rule| node.is_after_draft_7() && *rule.value != true)
}

/// Returns the schema for the properties that the node neither names nor matches by pattern.
fn other_properties(node: Node<'_>) -> Node<'_> {
    let stands_alone = node.applied().next().is_none();
    let rest = unevaluated(node, "unevaluatedProperties").filter(|_| stands_alone);
    node.get("additionalProperties").or(rest).unwrap_or(node.at(&ANYTHING))
}

impl Comparison {
    fn spend(&mut self, steps: usize) -> Result<(), Fault> {
        self.steps += steps;
        if self.steps > MAX_TRIALS || self.open.len() > 2 * MAX_DEPTH {
            return Err(Fault::new("is too intricate to compare"));
        }
        Ok(())
    }

    fn takes(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        TYPES.into_iter().rev().try_for_each(|kind| self.takes_type(read, written, kind))
    }

    fn takes_type(&mut self, read: Node<'_>, written: Node<'_>, kind: &'static str) -> Result<(), Fault> {
        let (read, written) = (read.resolved(), written.resolved());
        let pair = (read.id(), written.id(), kind);
        if *read.value == true || !allows(written, kind) || self.open.contains(&pair) {
            return Ok(());
        }
        self.spend(1)?;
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
            "array" => {
                // The writer's `items` says nothing of the first ones, if those have their own rules.
                let rest = read.get("items").or(unevaluated(read, "unevaluatedItems"));
                if let Some(rest) = rest.filter(|_| read.get("prefixItems").is_none()) {
                    written.list("prefixItems").try_for_each(|item| self.takes(rest, item))?;
                }
                self.takes(or_anything(read, "items"), or_anything(written, "items"))
            }
            "object" => self.takes_properties(read, written),
            _ => Ok(()),
        }
    }

    fn takes_properties(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        for name in read.list("required").filter_map(|name| name.value.as_str()) {
            // As in Confluent's check, a default stands in for a property that is not written.
            let has_default = has_default(read.at(&read.value["properties"][name]));
            self.steps += written.list("required").count() / 64;
            if !has_default && written.list("required").all(|own| own.value != name) {
                return Err(Fault::new("is required, and may not be written").in_field(name));
            }
        }
        let dropped = written.properties().filter(|(name, _)| read.value["properties"].get(name).is_none());
        read.properties().chain(dropped).try_for_each(|(name, _)| self.takes_property(read, written, name))?;
        self.takes_patterns(read, written)?;
        self.evaluates_as_much(read, written)?;
        let closed = |_| Fault::new("may have properties that the reader's additionalProperties does not take");
        self.takes(other_properties(read), other_properties(written)).map_err(closed)
    }

    /// The rules that an object has for a property, by its name and by each pattern that it matches.
    fn rules_for<'a>(&mut self, object: Node<'a>, name: &str) -> Result<Vec<Node<'a>>, Fault> {
        let mut rules: Vec<_> = object.get("properties").and_then(|all| all.get(name)).into_iter().collect();
        for (pattern, rule) in object.patterns() {
            self.spend(1 + (name.len() + pattern.len()) / 16)?;
            let compile = || Schema::parse(json!({ "pattern": pattern }), Vec::new()).ok();
            let names = self.patterns.entry(pattern.to_owned()).or_insert_with(compile).as_ref();
            let names = names.ok_or_else(|| Fault::new("has a pattern that is not valid"))?;
            rules.extend(names.compiled.validate(&name.into(), names.index).is_ok().then_some(rule));
        }
        Ok(rules)
    }

    fn takes_property(&mut self, read: Node<'_>, written: Node<'_>, name: &str) -> Result<(), Fault> {
        let (mut own, mut theirs) = (self.rules_for(read, name)?, self.rules_for(written, name)?);
        let problem = match (own.is_empty(), theirs.is_empty()) {
            (_, true) => Some("may be written with any value, since the writer's additionalProperties is not false"),
            (true, _) => Some("is written, and the reader's additionalProperties does not take it"),
            _ => None,
        };
        own.extend(own.is_empty().then(|| other_properties(read)));
        theirs.extend(theirs.is_empty().then(|| other_properties(written)));
        // A written value satisfies all of the writer's rules, so the reader need only accept one of them.
        for rule in own {
            self.spend(theirs.len() - 1)?;
            let first = self.takes(rule, theirs[0]);
            let outcome = theirs[1..].iter().fold(first, |so_far, next| so_far.or_else(|_| self.takes(rule, *next)));
            outcome.map_err(|fault| problem.map_or(fault, Fault::new).in_field(name))?;
        }
        Ok(())
    }

    /// Compares `patternProperties`. Any two different patterns are assumed to be able to match the same name.
    fn takes_patterns(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        for (pattern, rule) in read.patterns() {
            let sources = match written.get("patternProperties").and_then(|all| all.get(pattern)) {
                Some(same) => vec![same],
                None => written.patterns().map(|(_, it)| it).chain([other_properties(written)]).collect(),
            };
            self.spend(sources.len())?;
            let stricter = |_| Fault::new(format!("has stricter `patternProperties` for the reader, at `{pattern}`"));
            sources.into_iter().try_for_each(|source| self.takes(rule, source)).map_err(stricter)?;
        }
        for (pattern, rule) in written.patterns().filter(|(it, _)| read.value["patternProperties"].get(it).is_none()) {
            self.takes(other_properties(read), rule).map_err(|_| {
                Fault::new(format!(
                    "may have properties that match `{pattern}`, which the reader's additionalProperties does not take"
                ))
            })?;
        }
        Ok(())
    }

    /// If `unevaluatedProperties` closes a composed object, the reader must keep each name and pattern in some part.
    fn evaluates_as_much(&mut self, read: Node<'_>, written: Node<'_>) -> Result<(), Fault> {
        let is_closed =
            read.get("additionalProperties").is_none() && unevaluated(read, "unevaluatedProperties").is_some();
        if !is_closed || [read, written].iter().all(|node| node.applied().next().is_none()) {
            return Ok(());
        }
        let (own, theirs) = (self.evaluated(read)?, self.evaluated(written)?);
        let lost = Fault::new("is written, and the reader's unevaluatedProperties may not take it");
        theirs.difference(&own).next().map_or(Ok(()), |name| Err(lost.in_field(name)))
    }

    fn evaluated<'a>(&mut self, object: Node<'a>) -> Result<BTreeSet<&'a str>, Fault> {
        let (mut names, mut parts) = (Vec::new(), vec![object]);
        while let Some(part) = parts.pop() {
            let before = names.len();
            names.extend(part.properties().chain(part.patterns()).map(|(name, _)| name));
            self.spend(1 + names.len() - before)?;
            parts.extend(part.applied());
        }
        Ok(names.into_iter().collect())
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
    if kind == "string" && checked_format(read).is_some_and(|own| Some(own) != checked_format(written)) {
        return stricter("format");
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

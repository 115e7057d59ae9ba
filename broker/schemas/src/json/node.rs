//! A part of a JSON Schema, from which `$ref`s can be followed.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Imports;

/// Limits on the subschemas that apply to one value through `$ref` and the like: their number, and their chain length.
const MAX_APPLIED: usize = 10_000;
const MAX_CHAIN: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub imports: &'a Imports,
    pub document: &'a Value,
    pub value: &'a Value,
}

impl<'a> Node<'a> {
    pub fn at(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    pub fn get(self, keyword: &str) -> Option<Self> {
        self.value.get(keyword).map(|value| self.at(value))
    }

    pub fn list(self, keyword: &str) -> impl Iterator<Item = Self> + Clone + use<'a> {
        self.value[keyword].as_array().into_iter().flatten().map(move |value| self.at(value))
    }

    /// The branches of its `anyOf` or `oneOf`.
    pub fn choices(self) -> Vec<Self> {
        self.list("anyOf").chain(self.list("oneOf")).collect()
    }

    pub fn properties(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value["properties"].as_object().into_iter().flatten().map(move |(name, it)| (name.as_str(), self.at(it)))
    }

    /// Each expression of its `patternProperties`, with its schema.
    pub fn patterns(self) -> impl Iterator<Item = (&'a str, Self)> {
        let all = self.value["patternProperties"].as_object().into_iter().flatten();
        all.map(move |(pattern, it)| (pattern.as_str(), self.at(it)))
    }

    /// Whether its document is of draft 2019-09 or a later one.
    pub fn is_after_draft_7(self) -> bool {
        let draft = self.document["$schema"].as_str().unwrap_or_default().trim_end_matches('#');
        draft.contains("//json-schema.org/draft/20") || draft.ends_with("//json-schema.org/schema")
    }

    /// Returns the type names in the node's `type` keyword.
    pub fn types(self) -> Vec<&'a str> {
        self.get("type").into_iter().chain(self.list("type")).filter_map(|kind| kind.value.as_str()).collect()
    }

    pub fn id(self) -> usize {
        std::ptr::from_ref(self.value) as usize
    }

    /// Returns the target of the node's `$ref`, if that is a document or a pointer into one.
    fn target(self) -> Option<Self> {
        let reference = self.value["$ref"].as_str()?;
        let (address, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let is_own = address.is_empty() || self.document["$id"] == address;
        let document = if is_own { self.document } else { self.imports.find(address)? };
        Some(Self { document, value: document.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)?, ..self })
    }

    pub fn resolved(self) -> Self {
        std::iter::successors(Some(self), |node| node.target()).take(MAX_CHAIN).last().unwrap_or(self)
    }

    fn members(self, keyword: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.value[keyword].as_object().into_iter().flatten().map(move |(_, value)| self.at(value))
    }

    /// Returns the subschemas that may apply to the same value as this node.
    pub fn applied(self) -> impl Iterator<Item = Self> {
        let single = ["not", "if", "then", "else"].into_iter().filter_map(move |keyword| self.get(keyword));
        let listed = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(move |keyword| self.list(keyword));
        let dependent = ["dependencies", "dependentSchemas"].into_iter().flat_map(move |keyword| self.members(keyword));
        single.chain(self.target()).chain(listed).chain(dependent)
    }

    /// Deducts the worst-case cost of validating `value` from `steps`. Overlapping parts can double it at each level.
    pub fn spend(self, value: &Value, steps: &mut usize) -> Option<()> {
        *steps = steps.checked_sub(1)?;
        self.applied().try_for_each(|next| next.spend(value, steps))?;
        let any_of = |keywords: &'static [&str]| keywords.iter().filter_map(move |keyword| self.get(keyword));
        for (name, member) in value.as_object().into_iter().flatten() {
            let own = self.get("properties").and_then(|all| all.get(name)).or_else(|| self.get("additionalProperties"));
            let mut all = any_of(&["unevaluatedProperties"]).chain(own).chain(self.members("patternProperties"));
            all.try_for_each(|next| next.spend(member, steps))?;
        }
        for (at, item) in value.as_array().into_iter().flatten().enumerate() {
            let own = ["items", "prefixItems"].map(|keyword| self.value[keyword].get(at).map(|own| self.at(own)));
            let all = any_of(&["items", "additionalItems", "unevaluatedItems", "contains"]);
            all.chain(own.into_iter().flatten()).try_for_each(|next| next.spend(item, steps))?;
        }
        Some(())
    }

    /// Returns how many subschemas apply with this node, and their longest chain, or `None` if over the limits.
    fn expansion(self, depth: usize, known: &mut HashMap<usize, (usize, usize)>) -> Option<(usize, usize)> {
        if let Some(known) = known.get(&self.id()) {
            return Some(*known);
        }
        let (mut count, mut chain) = (1, 1);
        for next in self.applied() {
            let (more, further) = next.expansion(depth.checked_sub(1)?, known)?;
            (count, chain) = (count + more, chain.max(further + 1));
        }
        known.insert(self.id(), (count, chain));
        (count <= MAX_APPLIED && chain <= MAX_CHAIN).then_some((count, chain))
    }
}

/// Refuses schemas whose references form a cycle, or are so many that one value would take long to validate.
pub(super) fn check_expansion<'a>(
    imports: &'a Imports,
    documents: impl Iterator<Item = &'a Value>,
) -> Result<(), String> {
    let mut pending: Vec<_> = documents.map(|document| Node { imports, document, value: document }).collect();
    let mut known = HashMap::new();
    while let Some(node) = pending.pop() {
        let is_foreign = |address: &&str| node.target().is_none() && !address.contains("//json-schema.org/");
        let dynamic = || node.value["$dynamicRef"].as_str().or(node.value["$recursiveRef"].as_str());
        if let Some(address) = node.value["$ref"].as_str().filter(is_foreign).or_else(dynamic) {
            return Err(format!("`{address}` is not among the schema's references, or a JSON Pointer into one"));
        }
        node.expansion(MAX_CHAIN, &mut known).ok_or_else(|| {
            format!("over {MAX_APPLIED} of its parts apply to one value, or over {MAX_CHAIN} one through another")
        })?;
        let members = node.value.as_object().into_iter().flat_map(|members| members.values());
        pending.extend(members.chain(node.value.as_array().into_iter().flatten()).map(|value| node.at(value)));
    }
    Ok(())
}

//! The columns that a JSON Schema describes.

use super::{Node, Schema};
use crate::shape::Walk;
use crate::{Fault, Shape};

impl Schema {
    pub fn shape(&self) -> Result<Shape, Fault> {
        shape(self.top(), &mut Walk::default())
    }
}

fn shape(node: Node<'_>, walk: &mut Walk) -> Result<Shape, Fault> {
    let node = node.resolved();
    let (mut types, mut choices) = (node.types(), node.choices());
    types.retain(|kind| *kind != "null");
    choices.retain(|choice| choice.types() != ["null"]);
    let inner = |walk: &mut Walk, keyword| node.get(keyword).map_or(Ok(Shape::String), |inner| shape(inner, walk));
    let properties: Vec<_> = node.properties().collect();
    Ok(match (&types[..], node.value["format"].as_str()) {
        ([], _) if let [only] = choices[..] => shape(only, walk)?,
        (["boolean"], _) => Shape::Boolean,
        (["integer"], _) => Shape::BigInt,
        (["number"], _) => Shape::Double,
        (["string"], Some("date-time")) => Shape::Timestamp { digits: 6 },
        (["string"], Some("date")) => Shape::Date,
        (["array"], _) => walk.enter(node.id(), |walk| Ok(Shape::Array(inner(walk, "items")?.into())))?,
        (["object"] | [], _) if !properties.is_empty() => walk.enter(node.id(), |walk| {
            walk.fields(properties.iter().map(|(name, _)| *name), |walk, at| shape(properties[at].1, walk))
        })?,
        (["object"], _) if node.value["additionalProperties"].is_object() => walk.enter(node.id(), |walk| {
            Ok(Shape::Map(Shape::String.into(), inner(walk, "additionalProperties")?.into()))
        })?,
        _ => Shape::String,
    })
}

//! JSON Schema, drafts 4 to 2020-12. `boon` validates. Nothing is ever fetched: a `$ref` names a reference.

mod compatibility;
mod node;
mod shape;

use std::error::Error;

use boon::{CompileError, Compiler, Draft, ErrorKind, SchemaIndex, Schemas, UrlLoader, ValidationError};
use logmill_types::units::shorten_reason;
use serde_json::Value;

use self::node::Node;
use crate::Fault;

const BASE: &str = "logmill:///";

/// The validation budget: how many subschema applications each byte of a record allows.
const STEPS_PER_BYTE: usize = 32;
const SPARE_STEPS: usize = 20_000;

pub(crate) struct Schema {
    root: Value,
    imports: Imports,
    compiled: Schemas,
    index: SchemaIndex,
}

/// The referenced schemas, each with the name that a `$ref` uses for it.
#[derive(Clone)]
struct Imports(Vec<(String, Value)>);

impl Imports {
    fn find(&self, address: &str) -> Option<&Value> {
        let is_named = |name: &str| {
            let before = address.strip_suffix(name.trim_start_matches(['.', '/']));
            before.is_some_and(|before| before.is_empty() || before.ends_with('/'))
        };
        let found = self.0.iter().filter(|(name, import)| is_named(name) || import["$id"] == address);
        found.max_by_key(|(name, _)| name.len()).map(|(_, import)| import)
    }
}

impl UrlLoader for Imports {
    fn load(&self, url: &str) -> Result<Value, Box<dyn Error>> {
        self.find(url).cloned().ok_or_else(|| "it is not among the schema's references".into())
    }
}

fn first_cause<'a, 's, 'v>(error: &'a ValidationError<'s, 'v>) -> &'a ValidationError<'s, 'v> {
    let causes = error.causes.iter().map(first_cause);
    causes.rev().max_by_key(|cause| cause.instance_location.tokens.len()).unwrap_or(error)
}

impl Schema {
    pub fn parse(root: Value, imports: Vec<(String, Value)>) -> Result<Self, String> {
        let (mut compiler, mut compiled, imports) = (Compiler::new(), Schemas::new(), Imports(imports));
        let documents = imports.0.iter().map(|(_, import)| import).chain([&root]);
        node::check_expansion(&imports, documents)?;
        compiler.set_default_draft(Draft::V7);
        compiler.use_loader(Box::new(imports.clone()));
        let address = format!("{BASE}schema");
        let explain = |error: CompileError| shorten_reason(&format!("{error:#}").replace(BASE, "").replace('\n', " "));
        compiler.add_resource(&address, root.clone()).map_err(explain)?;
        let index = compiler.compile(&address, &mut compiled).map_err(explain)?;
        Ok(Self { root, imports, compiled, index })
    }

    fn top(&self) -> Node<'_> {
        Node { imports: &self.imports, document: &self.root, value: &self.root }
    }

    pub fn validate(&self, json: &[u8]) -> Result<(), Fault> {
        let value = serde_json::from_slice(json).map_err(|cause| Fault::new(format!("is not valid JSON: {cause}")))?;
        let steps = &mut (STEPS_PER_BYTE * json.len() + SPARE_STEPS);
        self.top().spend(&value, steps).ok_or_else(|| Fault::new("would take its schema too long to validate"))?;
        self.compiled.validate(&value, self.index).map_err(|error| {
            let cause = first_cause(&error);
            let path = cause.instance_location.to_string().replace('/', ".");
            let rule = match cause.kind {
                ErrorKind::FalseSchema => "it is not allowed".to_owned(),
                _ => cause.kind.to_string(),
            };
            Fault::new(format!("breaks a rule: {}", shorten_reason(&rule))).in_field(path.trim_start_matches('.'))
        })
    }
}

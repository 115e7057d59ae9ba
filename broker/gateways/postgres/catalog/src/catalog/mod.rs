//! The objects that one query can see, and the rows of the system tables that describe them.

mod information_schema;
mod pg_catalog;
mod relations;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use logmill_types::Result;

pub use self::relations::Relation;
use self::relations::{Index, derived_oid};
use self::tables::RowBuilder;
pub use self::tables::SystemTable;
use crate::error::not_found;
use crate::names::{QualifiedName, quote};
use crate::types::{self, REGCLASS, REGNAMESPACE, REGPROC, REGROLE, REGTYPE, TYPES};
use crate::value::Row;
use crate::{Context, DATABASE, Oid, SERVER_VERSION};

/// The id of the session's user, who is the only role and is shown as the owner of everything.
pub const USER_OID: Oid = 10;

const SCHEMAS: [(Oid, &str); 3] = [(11, "pg_catalog"), (2200, "public"), (13_207, "information_schema")];

/// The settings that tools read, and their values unless the session has its own.
const SETTINGS: [(&str, &str); 8] = [
    ("default_table_access_method", "heap"),
    ("default_transaction_isolation", "read committed"),
    ("jit", "off"),
    ("max_identifier_length", "63"),
    ("max_index_keys", "32"),
    ("search_path", "public"),
    ("server_version", SERVER_VERSION),
    ("server_version_num", "150000"),
];

pub struct Catalog<'a> {
    pub context: &'a Context,
    /// When the query started, in microseconds since 1970.
    pub started: i64,
    relations: Vec<Relation<'a>>,
    /// Positions in `relations`. A primary key's index is also found by the id of its constraint.
    by_oid: HashMap<Oid, usize>,
    by_name: HashMap<String, Vec<usize>>,
}

impl<'a> Catalog<'a> {
    pub fn new(context: &'a Context) -> Self {
        let relations = relations::relations(&context.tables);
        let (mut by_oid, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (position, relation) in relations.iter().enumerate() {
            by_oid.insert(relation.oid, position);
            by_oid.extend(relation.index().and_then(|index| index.constraint).map(|oid| (oid, position)));
            by_name.entry(relation.name.clone()).or_default().push(position);
        }
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        Self { context, started, relations, by_oid, by_name }
    }

    pub fn rows(&self, table: &'static SystemTable) -> Vec<Row> {
        let mut builder = RowBuilder { table, rows: Vec::new() };
        if table.schema == "pg_catalog" {
            pg_catalog::fill(self, &mut builder);
        } else {
            information_schema::fill(self, &mut builder);
        }
        builder.rows
    }

    pub fn relation(&self, oid: Oid) -> Option<&Relation<'a>> {
        self.by_oid.get(&oid).map(|position| &self.relations[*position]).filter(|relation| relation.oid == oid)
    }

    /// Returns the index of the primary key whose constraint has this id.
    pub fn primary_key(&self, constraint: Oid) -> Option<&Relation<'a>> {
        let found = self.by_oid.get(&constraint).map(|position| &self.relations[*position]);
        found.filter(|relation| relation.oid != constraint)
    }

    fn indexes(&self) -> impl Iterator<Item = (&Relation<'a>, &Index<'a>)> {
        self.relations.iter().filter_map(|relation| Some((relation, relation.index()?)))
    }

    fn primary_keys(&self) -> impl Iterator<Item = (&Relation<'a>, &Index<'a>)> {
        self.indexes().filter(|(_, index)| index.constraint.is_some())
    }

    fn of_kind(&self, relkinds: &'static str) -> impl Iterator<Item = &Relation<'a>> {
        self.relations.iter().filter(|relation| relkinds.contains(relation.relkind()))
    }

    pub fn settings(&self) -> BTreeMap<&str, &str> {
        let own = self.context.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        SETTINGS.into_iter().chain(own).collect()
    }

    /// Returns the id of the object that `text` names. `kind` is a type such as `regclass`.
    pub fn object_named(&self, text: &str, kind: Oid) -> Result<Oid> {
        if text == "-" {
            return Ok(0);
        }
        let name = QualifiedName::parse(text);
        let unqualified = name.as_ref().filter(|name| name.schema.is_none()).map(|name| name.name.as_str());
        let (what, found) = match kind {
            REGCLASS => ("relation", name.and_then(|name| self.relation_named(&name))),
            REGTYPE => ("type", types::type_named(text)),
            REGNAMESPACE => ("schema", unqualified.and_then(schema_oid)),
            REGROLE => ("role", (unqualified == Some(&self.context.user)).then_some(USER_OID)),
            _ => {
                let name = name.filter(|name| name.can_be_in("pg_catalog"));
                let known = name.filter(|name| TYPES.values().any(|found| found.input_function == name.name));
                ("function", known.map(|name| function_oid(&name.name)))
            }
        };
        found.ok_or_else(|| not_found(what, text))
    }

    fn relation_named(&self, name: &QualifiedName) -> Option<Oid> {
        let mut found = self.by_name.get(&name.name)?.iter().map(|position| &self.relations[*position]);
        found.find(|relation| name.can_be_in(relation.schema)).map(|relation| relation.oid)
    }

    /// The reverse of [`Self::object_named`]. It returns `None` for any other type.
    pub fn name_of(&self, oid: Oid, kind: Oid) -> Option<String> {
        match kind {
            _ if oid == 0 => types::is_object_name(kind).then(|| "-".to_owned()),
            REGCLASS => self.relation(oid).map(|relation| {
                let name = quote(&relation.name);
                if relation.is_visible() { name } else { format!("{}.{name}", relation.schema) }
            }),
            REGTYPE => TYPES.get(&oid).map(|found| found.sql_name.clone()),
            REGNAMESPACE => SCHEMAS.iter().find(|(known, _)| *known == oid).map(|(_, name)| (*name).to_owned()),
            REGROLE => (oid == USER_OID).then(|| quote(&self.context.user)),
            REGPROC => {
                let mut functions = TYPES.values().map(|found| found.input_function);
                functions.find(|name| function_oid(name) == oid).map(str::to_owned)
            }
            _ => None,
        }
    }
}

fn schema_oid(name: &str) -> Option<Oid> {
    SCHEMAS.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid)
}

fn function_oid(name: &str) -> Oid {
    derived_oid("function", name)
}

pub fn database_oid() -> Oid {
    derived_oid("database", DATABASE)
}

/// Each collation's id and name. All of them compare bytes.
pub const COLLATIONS: [(Oid, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];

//! PostgreSQL's built-in types, and how Logmill's types map to them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use logmill_engine::connection::SqlType;

use crate::Oid;
use crate::names::{QualifiedName, data_lines};

pub const BOOL: Oid = 16;
pub const BYTEA: Oid = 17;
pub const CHAR: Oid = 18;
pub const NAME: Oid = 19;
pub const INT8: Oid = 20;
pub const INT2: Oid = 21;
pub const INT2VECTOR: Oid = 22;
pub const INT4: Oid = 23;
pub const REGPROC: Oid = 24;
pub const TEXT: Oid = 25;
pub const OID: Oid = 26;
pub const XID: Oid = 28;
pub const OIDVECTOR: Oid = 30;
pub const JSON: Oid = 114;
pub const NODE_TREE: Oid = 194;
pub const FLOAT4: Oid = 700;
pub const FLOAT8: Oid = 701;
/// The type of a string literal, a NULL or a parameter, until its use gives it one.
pub const UNKNOWN: Oid = 705;
pub const NAME_ARRAY: Oid = 1003;
pub const TEXT_ARRAY: Oid = 1009;
pub const BPCHAR: Oid = 1042;
pub const VARCHAR: Oid = 1043;
pub const DATE: Oid = 1082;
pub const TIME: Oid = 1083;
pub const TIMESTAMP: Oid = 1114;
pub const TIMESTAMPTZ: Oid = 1184;
pub const INTERVAL: Oid = 1186;
pub const NUMERIC: Oid = 1700;
pub const REGCLASS: Oid = 2205;
pub const REGTYPE: Oid = 2206;
pub const ANY: Oid = 2276;
pub const ANY_ARRAY: Oid = 2277;
pub const VOID: Oid = 2278;
pub const ANY_ELEMENT: Oid = 2283;
pub const UUID: Oid = 2950;
pub const REGNAMESPACE: Oid = 4089;
pub const REGROLE: Oid = 4096;

/// The record that `pg_get_keywords` returns. Like the next id, it never reaches a client.
pub const KEYWORD_RECORD: Oid = 1 << 30;
/// Added to the id of an element's type, this is the record that `_pg_expandarray` returns.
pub const ELEMENT_RECORD: Oid = 1 << 31;

/// PostgreSQL adds this to the modifiers of `numeric` and `varchar`.
const MODIFIER_OFFSET: i32 = 4;

/// A row of `pg_type`.
#[derive(Clone)]
pub struct Type {
    pub name: String,
    pub sql_name: String,
    pub array: Oid,
    pub element: Oid,
    pub length: i32,
    pub category: char,
    pub alignment: char,
    pub storage: char,
    pub is_preferred: bool,
    pub collation: Oid,
    /// The default operator class of a B-tree on this type, or 0.
    pub operator_class: Oid,
    pub input_function: &'static str,
}

pub static TYPES: LazyLock<BTreeMap<Oid, Type>> = LazyLock::new(|| {
    let mut types = BTreeMap::new();
    for (oid, base) in data_lines(include_str!("types.txt")).filter_map(Type::parse) {
        if base.array != 0 {
            types.insert(base.array, base.array_type(oid));
        }
        types.insert(oid, base);
    }
    types
});

impl Type {
    fn parse(line: &'static str) -> Option<(Oid, Self)> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let (&[oid, name, array, element, length, flags, collation, class, input], sql_name) =
            fields.split_first_chunk()?;
        let mut flags = flags.chars();
        let parsed = Self {
            name: name.to_owned(),
            sql_name: sql_name.join(" "),
            array: array.parse().ok()?,
            element: element.parse().ok()?,
            length: length.parse().ok()?,
            category: flags.next()?,
            alignment: flags.next()?,
            storage: flags.next()?,
            is_preferred: flags.next().is_some(),
            collation: collation.parse().ok()?,
            operator_class: class.parse().ok()?,
            input_function: input,
        };
        Some((oid.parse().ok()?, parsed))
    }

    fn array_type(&self, element: Oid) -> Self {
        const ARRAY_OPS: Oid = 10_000;
        Self {
            name: format!("_{}", self.name),
            sql_name: format!("{}[]", self.sql_name),
            array: 0,
            element,
            length: -1,
            category: if self.category == 'P' { 'P' } else { 'A' },
            alignment: if self.alignment == 'd' { 'd' } else { 'i' },
            storage: 'x',
            is_preferred: false,
            collation: self.collation,
            operator_class: ARRAY_OPS,
            input_function: "array_in",
        }
    }

    pub fn is_passed_by_value(&self) -> bool {
        matches!(self.length, 1 | 2 | 4 | 8)
    }
}

/// Returns the id and the modifier of the PostgreSQL type that stands for `kind`.
pub fn type_of(kind: &SqlType) -> (Oid, i32) {
    let oid = match kind {
        SqlType::Boolean => BOOL,
        SqlType::SmallInt => INT2,
        SqlType::Int => INT4,
        SqlType::BigInt => INT8,
        SqlType::Float => FLOAT4,
        SqlType::Double => FLOAT8,
        SqlType::Decimal { precision, scale } => {
            return (NUMERIC, (i32::from(*precision) << 16 | i32::from(*scale)) + MODIFIER_OFFSET);
        }
        SqlType::String => TEXT,
        SqlType::Bytes => BYTEA,
        SqlType::Json => JSON,
        SqlType::Uuid => UUID,
        SqlType::Date => DATE,
        SqlType::Time => TIME,
        // Six digits are PostgreSQL's default, and the most that it has.
        SqlType::Timestamp { digits: digits @ ..6 } => return (TIMESTAMPTZ, i32::from(*digits)),
        SqlType::Timestamp { .. } => TIMESTAMPTZ,
        SqlType::Interval => INTERVAL,
        SqlType::Array(element) => {
            let (element, modifier) = type_of(element);
            return array_of(element).map_or((JSON, -1), |array| (array, modifier));
        }
    };
    (oid, -1)
}

pub fn array_of(element: Oid) -> Option<Oid> {
    TYPES.get(&element).map(|found| found.array).filter(|array| *array != 0 && element_of(element).is_none())
}

pub fn element_of(array: Oid) -> Option<Oid> {
    TYPES.get(&array).filter(|found| found.category == 'A').map(|found| found.element)
}

pub fn is_string(kind: Oid) -> bool {
    matches!(kind, TEXT | NAME | VARCHAR | BPCHAR | CHAR)
}

/// Whether a value of this type is an object's id, and is read and written as the object's name.
pub fn is_object_name(kind: Oid) -> bool {
    matches!(kind, REGCLASS | REGTYPE | REGPROC | REGNAMESPACE | REGROLE)
}

pub fn is_object_id(kind: Oid) -> bool {
    kind == OID || is_object_name(kind)
}

pub fn is_number(kind: Oid) -> bool {
    matches!(kind, INT2 | INT4 | INT8 | NUMERIC | FLOAT4 | FLOAT8 | XID) || is_object_id(kind)
}

/// Returns the fields of a record. Other types have none.
pub fn fields_of(kind: Oid) -> Vec<(&'static str, Oid)> {
    match kind {
        KEYWORD_RECORD => vec![("word", TEXT), ("catcode", CHAR)],
        ELEMENT_RECORD.. => vec![("x", kind - ELEMENT_RECORD), ("n", INT4)],
        _ => Vec::new(),
    }
}

pub fn precision_and_scale(modifier: i32) -> Option<(i32, i32)> {
    (modifier >= MODIFIER_OFFSET).then(|| ((modifier - MODIFIER_OFFSET) >> 16, (modifier - MODIFIER_OFFSET) & 0xffff))
}

/// Returns a type's name as SQL writes it, such as `numeric(10,2)[]`.
pub fn format_type(kind: Oid, modifier: i32) -> String {
    let Some(found) = TYPES.get(&kind) else {
        return if kind == 0 { "-" } else { "???" }.to_owned();
    };
    let name = &found.sql_name;
    match (kind, precision_and_scale(modifier)) {
        _ if name.ends_with("[]") => format_type(found.element, modifier) + "[]",
        (NUMERIC, Some((precision, scale))) => format!("{name}({precision},{scale})"),
        (VARCHAR | BPCHAR, Some(_)) => format!("{name}({})", modifier - MODIFIER_OFFSET),
        (TIME | TIMESTAMP | TIMESTAMPTZ, _) if modifier >= 0 => name.replacen(' ', &format!("({modifier}) "), 1),
        _ => name.clone(),
    }
}

/// Finds a type by any name that SQL has for it. A modifier, as in `numeric(10,2)`, makes no difference.
pub fn type_named(text: &str) -> Option<Oid> {
    let text = text.trim();
    if text.ends_with("[]") {
        return array_of(type_named(text.trim_end_matches("[]"))?);
    }
    let plain = match text.split_once('(') {
        Some((before, rest)) => format!("{}{}", before.trim_end(), rest.split_once(')')?.1),
        None => text.to_owned(),
    };
    let find = |matches: &dyn Fn(&Type) -> bool| TYPES.iter().find(|(_, found)| matches(found)).map(|(oid, _)| *oid);
    match plain.to_ascii_lowercase().as_str() {
        "int" => Some(INT4),
        "char" => Some(BPCHAR),
        "float" => Some(FLOAT8),
        "decimal" | "dec" => Some(NUMERIC),
        lower => find(&|found| found.sql_name == lower).or_else(|| {
            let name = QualifiedName::parse(&plain).filter(|name| name.can_be_in("pg_catalog"))?;
            find(&|found| found.name == name.name)
        }),
    }
}

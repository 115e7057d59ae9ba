//! Functions that describe the session and the objects in the catalog.

use logmill_types::{Error, ErrorCode, Result};

use super::{Call, Function, function};
use crate::DATABASE;
use crate::catalog::{COLLATIONS, USER_OID, database_oid};
use crate::convert::parse;
use crate::error::{bad_value, not_found, unsupported};
use crate::names::{KEYWORDS, quote};
use crate::types::*;
use crate::value::Value;
use crate::{Oid, SERVER_VERSION};

pub static FUNCTIONS: &[Function] = &[
    function("version", &[], TEXT, |_| {
        Ok(format!("PostgreSQL {SERVER_VERSION} (Logmill {})", env!("CARGO_PKG_VERSION")).into())
    }),
    function("current_database", &[], NAME, |_| Ok(DATABASE.into())),
    function("current_catalog", &[], NAME, |_| Ok(DATABASE.into())),
    function("current_schema", &[], NAME, |_| Ok("public".into())),
    function("current_schemas", &[BOOL], NAME_ARRAY, |call| {
        Ok(Value::array(call.flag(0).then_some("pg_catalog").into_iter().chain(["public"])))
    }),
    function("current_user", &[], NAME, user),
    function("current_role", &[], NAME, user),
    function("session_user", &[], NAME, user),
    function("user", &[], NAME, user),
    function("current_setting", &[TEXT, BOOL], TEXT, current_setting).optional(1),
    function("set_config", &[TEXT, TEXT, BOOL], TEXT, set_config).taking_nulls(),
    function("pg_backend_pid", &[], INT4, |call| Ok(call.catalog.context.process_id.into())),
    function("pg_is_in_recovery", &[], BOOL, |_| Ok(false.into())),
    function("pg_client_encoding", &[], NAME, |_| Ok("UTF8".into())),
    function("pg_encoding_to_char", &[INT4], NAME, |call| match call.integer(0) {
        6 => Ok("UTF8".into()),
        _ => Err(unsupported("an encoding other than UTF8")),
    }),
    // Pools call this to reset a session, which can hold no advisory lock and has no temporary schema.
    function("pg_advisory_unlock_all", &[], VOID, |_| Ok("".into())),
    function("pg_my_temp_schema", &[], OID, |_| Ok(0.into())),
    function("pg_is_other_temp_schema", &[OID], BOOL, |_| Ok(false.into())),
    function("has_database_privilege", &[TEXT, TEXT], BOOL, |call| {
        has_privilege(call, "database", call.text(0) == DATABASE, "connect")
    }),
    function("has_database_privilege", &[OID, TEXT], BOOL, |call| {
        has_privilege(call, "database", call.oid(0) == database_oid(), "connect")
    }),
    function("has_schema_privilege", &[TEXT, TEXT], BOOL, |call| {
        has_privilege(call, "schema", call.catalog.object_named(&quote(call.text(0)), REGNAMESPACE).is_ok(), "usage")
    }),
    function("has_schema_privilege", &[OID, TEXT], BOOL, |call| {
        has_privilege(call, "schema", call.catalog.name_of(call.oid(0), REGNAMESPACE).is_some(), "usage")
    }),
    function("pg_get_userbyid", &[OID], NAME, |call| match call.oid(0) {
        USER_OID => user(call),
        other => Ok(format!("unknown (OID={other})").into()),
    }),
    function("pg_get_keywords", &[], KEYWORD_RECORD, |_| {
        Ok(Value::array(KEYWORDS.iter().map(|(word, category)| Value::array([*word, *category]))))
    })
    .returning_set(),
    function("pg_typeof", &[ANY], REGTYPE, |call| Ok(call.kinds[0].into())).taking_nulls(),
    function("format_type", &[OID, INT4], TEXT, |call| {
        let modifier = call.value(1).integer().map_or(-1, |modifier| modifier as i32);
        Ok((!call.value(0).is_null()).then(|| format_type(call.oid(0), modifier)).into())
    })
    .taking_nulls(),
    function("to_regclass", &[TEXT], REGCLASS, |call| find(call, REGCLASS)),
    function("to_regtype", &[TEXT], REGTYPE, |call| find(call, REGTYPE)),
    function("to_regnamespace", &[TEXT], REGNAMESPACE, |call| find(call, REGNAMESPACE)),
    function("pg_table_is_visible", &[OID], BOOL, |call| {
        Ok(call.catalog.relation(call.oid(0)).map(|relation| relation.is_visible()).into())
    }),
    function("pg_type_is_visible", &[OID], BOOL, |call| Ok(TYPES.get(&call.oid(0)).map(|_| true).into())),
    function("pg_collation_is_visible", &[OID], BOOL, |call| {
        Ok(COLLATIONS.iter().any(|(oid, _)| *oid == call.oid(0)).then_some(true).into())
    }),
    function("pg_relation_is_publishable", &[REGCLASS], BOOL, |call| {
        Ok(call.catalog.relation(call.oid(0)).map(|_| false).into())
    }),
    function("pg_get_indexdef", &[OID, INT4, BOOL], TEXT, index_definition).optional(2),
    function("pg_get_constraintdef", &[OID, BOOL], TEXT, |call| {
        Ok(call.catalog.primary_key(call.oid(0)).map(|key| format!("PRIMARY KEY ({})", key.column_list())).into())
    })
    .optional(1),
    function("pg_get_viewdef", &[REGCLASS, BOOL], TEXT, |call| {
        Ok(call.catalog.relation(call.oid(0)).and_then(|view| view.view_definition()).into())
    })
    .optional(1),
    function("obj_description", &[OID, NAME], TEXT, |call| {
        Ok(call.catalog.relation(call.oid(0)).and_then(|table| table.comment(0)).into())
    })
    .optional(1),
    function("col_description", &[OID, INT4], TEXT, |call| {
        Ok(call.catalog.relation(call.oid(0)).and_then(|table| table.comment(call.integer(1))).into())
    }),
    // The catalog lists no such objects, and PostgreSQL answers NULL for an object that does not exist.
    function("shobj_description", &[OID, NAME], TEXT, null),
    function("pg_get_expr", &[NODE_TREE, OID, BOOL], TEXT, null).optional(1),
    function("pg_get_serial_sequence", &[TEXT, TEXT], TEXT, null),
    function("pg_get_ruledef", &[OID, BOOL], TEXT, null).optional(1),
    function("pg_get_triggerdef", &[OID, BOOL], TEXT, null).optional(1),
    function("pg_get_partkeydef", &[OID], TEXT, null),
    function("pg_get_statisticsobjdef_columns", &[OID], TEXT, null),
    function("pg_function_is_visible", &[OID], BOOL, null),
    function("pg_get_function_arguments", &[OID], TEXT, null),
    function("pg_get_function_identity_arguments", &[OID], TEXT, null),
    function("pg_get_function_result", &[OID], TEXT, null),
    function("pg_get_function_sqlbody", &[OID], TEXT, null),
    // The catalog does not know sizes.
    function("pg_table_size", &[REGCLASS], INT8, null),
    function("pg_indexes_size", &[REGCLASS], INT8, null),
    function("pg_relation_size", &[REGCLASS], INT8, null),
    function("pg_total_relation_size", &[REGCLASS], INT8, null),
    function("pg_database_size", &[NAME], INT8, null),
    function("pg_database_size", &[OID], INT8, null),
];

fn null(_: &Call) -> Result<Value> {
    Ok(Value::Null)
}

fn user(call: &Call) -> Result<Value> {
    Ok(call.catalog.context.user.as_str().into())
}

fn find(call: &Call, kind: Oid) -> Result<Value> {
    Ok(call.catalog.object_named(call.text(0), kind).ok().into())
}

fn current_setting(call: &Call) -> Result<Value> {
    match call.catalog.settings().get(call.text(0).to_ascii_lowercase().as_str()) {
        None if !call.flag(1) => Err(bad_value(format_args!("there is no setting \"{}\"", call.text(0)))
            .with_help("`SELECT name FROM pg_settings` lists the settings")),
        value => Ok(value.copied().into()),
    }
}

/// A catalog query cannot change the session, so this accepts only what would have no effect.
fn set_config(call: &Call) -> Result<Value> {
    let (name, value) = (call.text(0).to_ascii_lowercase(), call.value(1).text());
    match value {
        Some(value) if name == "jit" => Ok(if parse(value, BOOL, None)? == true.into() { "on" } else { "off" }.into()),
        Some(value) if call.catalog.settings().get(name.as_str()) == Some(&value) => Ok(value.into()),
        _ => Err(Error::from(ErrorCode::Unsupported)
            .with_message("set_config cannot change a setting".to_owned())
            .with_help("use SET")),
    }
}

/// Answers for the one privilege that every user who has logged in holds. The catalog does not know the ACLs.
fn has_privilege(call: &Call, what: &str, exists: bool, held: &str) -> Result<Value> {
    match call.value(0).text() {
        _ if !call.text(1).trim().eq_ignore_ascii_case(held) => {
            Err(unsupported(format_args!("the privilege {} of a {what}", call.text(1))))
        }
        Some(name) if !exists => Err(not_found(what, name)),
        _ => Ok(exists.then_some(true).into()),
    }
}

fn index_definition(call: &Call) -> Result<Value> {
    let Some(index) = call.catalog.relation(call.oid(0)).filter(|relation| relation.index().is_some()) else {
        return Ok(Value::Null);
    };
    if call.integer(1) == 0 {
        return Ok(index.index_definition(!call.flag(2)).into());
    }
    let column = usize::try_from(call.integer(1) - 1).ok().and_then(|position| index.columns.get(position));
    Ok(column.map(|column| quote(column.name)).unwrap_or_default().into())
}

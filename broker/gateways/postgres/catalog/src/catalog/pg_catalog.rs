//! The rows of the tables in `pg_catalog`.

use super::tables::{RowBuilder, add_row};
use super::{COLLATIONS, Catalog, SCHEMAS, USER_OID, database_oid, derived_oid, function_oid, schema_oid};
use crate::DATABASE;
use crate::Oid;
use crate::types::{TYPES, UNKNOWN, element_of};
use crate::value::Value;

const HEAP: Oid = 2;
const BTREE: Oid = 403;
const PG_CLASS: Oid = 1259;
const PG_REWRITE: Oid = 2618;

pub fn fill(catalog: &Catalog, rows: &mut RowBuilder) {
    let user = catalog.context.user.as_str();
    match rows.table.name {
        "pg_class" => classes(catalog, rows),
        "pg_attribute" => attributes(catalog, rows),
        "pg_index" => indexes(catalog, rows),
        "pg_constraint" => constraints(catalog, rows),
        "pg_type" => types(rows),
        "pg_opclass" => operator_classes(rows),
        "pg_namespace" => SCHEMAS.into_iter().for_each(|(oid, name)| add_row!(rows, oid: oid, nspname: name)),
        "pg_database" => add_row!(rows, oid: database_oid(), datname: DATABASE),
        "pg_tablespace" => add_row!(rows, oid: 1663, spcname: "pg_default"),
        "pg_roles" => add_row!(rows, rolname: user),
        "pg_user" => add_row!(rows, usename: user),
        "pg_am" => {
            add_row!(rows, oid: HEAP, amname: "heap", amtype: 't');
            add_row!(rows, oid: BTREE, amname: "btree", amtype: 'i');
        }
        "pg_collation" => {
            for (oid, name) in COLLATIONS {
                let (provider, locale) = if name == "default" { ('d', None) } else { ('c', Some(name)) };
                add_row!(rows, oid: oid, collname: name, collprovider: provider,
                    collcollate: locale, collctype: locale);
            }
        }
        "pg_settings" => {
            catalog.settings().into_iter().for_each(|(name, value)| add_row!(rows, name: name, setting: value));
        }
        "pg_tables" => {
            for table in catalog.of_kind("r") {
                add_row!(rows, schemaname: table.schema, tablename: &*table.name, tableowner: user,
                    hasindexes: table.has_index());
            }
        }
        "pg_matviews" => {
            for view in catalog.of_kind("m") {
                add_row!(rows, matviewname: &*view.name, matviewowner: user, hasindexes: view.has_index(),
                    definition: view.view_definition());
            }
        }
        "pg_views" => {
            for view in catalog.of_kind("v") {
                add_row!(rows, schemaname: view.schema, viewname: &*view.name, viewowner: user,
                    definition: view.view_definition());
            }
        }
        "pg_description" => {
            for relation in &catalog.relations {
                for (column, comment) in relation.user_table().iter().flat_map(|table| &table.comments) {
                    add_row!(rows, objoid: relation.oid, classoid: PG_CLASS, objsubid: *column, description: &**comment);
                }
            }
        }
        "pg_depend" => dependencies(catalog, rows),
        "pg_indexes" => {
            for (relation, index) in catalog.indexes() {
                add_row!(rows, tablename: &*index.table.name, indexname: &*relation.name,
                    indexdef: relation.index_definition(true));
            }
        }
        _ => {}
    }
}

fn classes(catalog: &Catalog, rows: &mut RowBuilder) {
    for relation in &catalog.relations {
        let (access_method, replica_identity) = match relation.relkind() {
            'i' => (BTREE, 'n'),
            'v' => (0, 'n'),
            _ => (HEAP, 'd'),
        };
        add_row!(rows,
            oid: relation.oid,
            relname: &*relation.name,
            relnamespace: schema_oid(relation.schema),
            relowner: USER_OID,
            relam: access_method,
            relhasindex: relation.has_index(),
            relkind: relation.relkind(),
            relnatts: relation.columns.len(),
            relreplident: replica_identity,
        );
    }
}

/// In PostgreSQL a view has a rule, which belongs to the view and depends on each table that the view reads.
fn dependencies(catalog: &Catalog, rows: &mut RowBuilder) {
    for (view, table) in catalog.of_kind("mv").filter_map(|view| Some((view, view.user_table()?))) {
        let sources = catalog.of_kind("rmv").filter(|it| it.schema == "public" && table.reads.contains(&it.name));
        for (source, kind) in sources.map(|source| (source, 'n')).chain([(view, 'i')]) {
            add_row!(rows, classid: PG_REWRITE, objid: derived_oid("rule", &view.name), objsubid: 0,
                refclassid: PG_CLASS, refobjid: source.oid, refobjsubid: 0, deptype: kind);
        }
    }
}

fn attributes(catalog: &Catalog, rows: &mut RowBuilder) {
    for relation in &catalog.relations {
        for (position, column) in relation.columns.iter().enumerate() {
            let kind = &TYPES[&column.kind];
            add_row!(rows,
                attrelid: relation.oid,
                attname: column.name,
                atttypid: column.kind,
                attlen: kind.length,
                attnum: position + 1,
                attndims: i32::from(element_of(column.kind).is_some()),
                atttypmod: column.modifier,
                attbyval: kind.is_passed_by_value(),
                attalign: kind.alignment,
                attstorage: kind.storage,
                attnotnull: column.is_required,
                attcollation: kind.collation,
            );
        }
    }
}

fn indexes(catalog: &Catalog, rows: &mut RowBuilder) {
    for (relation, index) in catalog.indexes() {
        let types = || relation.columns.iter().map(|column| &TYPES[&column.kind]);
        add_row!(rows,
            indexrelid: relation.oid,
            indrelid: index.table_oid,
            indnatts: index.positions.len(),
            indnkeyatts: index.positions.len(),
            indisunique: index.constraint.is_some(),
            indisprimary: index.constraint.is_some(),
            indkey: Value::vector(index.positions.iter().map(|position| position + 1)),
            indcollation: Value::vector(types().map(|kind| kind.collation)),
            indclass: Value::vector(types().map(|kind| kind.operator_class)),
            indoption: Value::vector(types().map(|_| 0)),
        );
    }
}

fn constraints(catalog: &Catalog, rows: &mut RowBuilder) {
    for (relation, index) in catalog.primary_keys() {
        add_row!(rows,
            oid: index.constraint,
            conname: &*relation.name,
            conrelid: index.table_oid,
            conindid: relation.oid,
            confupdtype: ' ',
            confdeltype: ' ',
            confmatchtype: ' ',
            conkey: Value::array(index.positions.iter().map(|position| position + 1)),
        );
    }
}

fn types(rows: &mut RowBuilder) {
    for (&oid, kind) in TYPES.iter() {
        add_row!(rows,
            oid: oid,
            typname: &*kind.name,
            typlen: kind.length,
            typbyval: kind.is_passed_by_value(),
            typtype: if kind.category == 'P' || oid == UNKNOWN { 'p' } else { 'b' },
            typcategory: kind.category,
            typispreferred: kind.is_preferred,
            typelem: kind.element,
            typarray: kind.array,
            typinput: function_oid(kind.input_function),
            typalign: kind.alignment,
            typstorage: kind.storage,
            typcollation: kind.collation,
        );
    }
}

fn operator_classes(rows: &mut RowBuilder) {
    for (&oid, kind) in TYPES.iter().filter(|(_, kind)| kind.operator_class != 0 && !kind.name.starts_with('_')) {
        let name = format!("{}_ops", kind.name.trim_start_matches("any"));
        add_row!(rows, oid: kind.operator_class, opcname: name, opcintype: oid);
    }
}

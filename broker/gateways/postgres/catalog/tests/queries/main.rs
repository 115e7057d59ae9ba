//! Tests of catalog queries, through the crate's public interface.

mod refusals;
mod support;

use logmill_engine::connection::SqlType;
use logmill_pg_catalog::{CatalogQuery, Context};

use self::support::{context, line, lines, prepare, table};

#[test]
fn queries_give_the_answers_of_postgresql() {
    let context = context();
    let cases: Vec<_> = include_str!("answers.txt").split("\n\n").skip(1).collect();
    assert!(cases.len() > 30);
    for case in cases {
        let (text, expected) = case.split_once(";\n").unwrap();
        let query = prepare(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let heading: Vec<_> = query.columns.iter().map(|(name, kind)| format!("{name}:{kind}")).collect();
        let mut found = vec![heading.join("|")];
        found.extend(lines(&context, text).unwrap_or_else(|error| panic!("{text}: {error}")));
        assert_eq!(found, expected.lines().collect::<Vec<_>>(), "{text}");
    }
}

#[test]
fn parameters_take_the_types_that_postgresql_gives_them() {
    let text = "SELECT typname FROM pg_type WHERE oid = ANY($1) AND typname <> $2 AND typname LIKE $3 AND $4 \
                ORDER BY 1 LIMIT $5";
    let query = prepare(text).unwrap();
    assert_eq!(query.parameters, [1028, 19, 25, 16, 20]);
    let values = ["{16,20,21,23}", "int2", "int%", "true", "1"].map(|value| Some(value.to_owned()));
    assert_eq!(line(&query.run(&context(), &values).unwrap().concat(), "|"), "int4");
    assert!(query.run(&context(), &values[1..]).is_err());

    let declared = CatalogQuery::prepare(text, &[0, 1043]).unwrap().unwrap();
    assert_eq!(declared.parameters, [1028, 1043, 25, 16, 20]);
}

#[test]
fn views_are_listed_in_the_information_schema_with_their_queries() {
    let text = "SELECT table_type, view_definition, string_agg(column_name, ',' ORDER BY ordinal_position) \
                FROM information_schema.tables JOIN information_schema.columns USING (table_name) \
                JOIN information_schema.views USING (table_name) GROUP BY 1, 2";
    let expected = "VIEW|SELECT region, count(*) AS n FROM orders GROUP BY 1|region,n";
    assert_eq!(lines(&context(), text).unwrap(), [expected]);
}

#[test]
fn an_id_does_not_depend_on_the_other_tables() {
    let (text, mut context) = ("SELECT 'orders'::regclass::oid, 'orders_pkey'::regclass::oid", context());
    let before = lines(&context, text).unwrap();
    context.tables.retain(|table| table.name == "orders");
    assert_eq!(lines(&context, text).unwrap(), before);
}

/// Without hash joins, these would pass the limit on work.
#[test]
fn a_thousand_tables_stay_within_the_limits() {
    let names: Vec<_> = (0..20).map(|number| format!("c{number}")).collect();
    let columns: Vec<_> = names.iter().map(|name| (name.as_str(), SqlType::Int)).collect();
    let tables = (0..1_000).map(|number| table(&format!("t{number}"), &columns, &[1])).collect();
    let context = Context { tables, ..context() };
    let joined = "SELECT count(*) FROM pg_attribute a, pg_attribute b, pg_namespace n, pg_class c \
                  LEFT JOIN pg_index i ON i.indrelid = c.oid \
                  WHERE n.nspname = 'public' AND c.relnamespace = n.oid AND a.attrelid = c.oid \
                  AND b.attrelid = i.indexrelid AND b.attname <> a.attname";
    assert_eq!(lines(&context, joined).unwrap(), ["19000"]);
    let correlated = "SELECT sum((SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid)) FROM pg_class c \
                      WHERE oid IN (SELECT indrelid FROM pg_index)";
    assert_eq!(lines(&context, correlated).unwrap(), ["20000"]);
}

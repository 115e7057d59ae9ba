//! The PostgreSQL sink changes no value, gets through rows that are refused, and waits out the database's own faults.

use std::process::Command;
use std::time::Duration;

use super::postgres::create_sink;
use super::{EVENTS, await_trouble, produce};
use crate::support::{Process, Relay, Server, succeed};

#[test]
fn a_value_that_its_column_would_change_is_rejected_and_one_that_fits_arrives() {
    let (database, node) = (Server::postgres(), Process::start());
    let cases = [
        ("DECIMAL(10,2)", "numeric(10,0)", "20.00", "19.99", "20"),
        ("DOUBLE", "real", "0.5", "0.123456789012", "0.5"),
        ("DOUBLE", "numeric(6,1)", "1.5", "1.55", "1.5"),
        ("TIMESTAMP", "timestamptz(0)", "'2025-01-01 10:00:01'", "'2025-01-01 10:00:01.5'", "2025-01-01 10:00:01+00"),
        (
            "TIMESTAMP(9)",
            "timestamptz",
            "'2025-01-01 10:00:01.5'",
            "'2025-01-01 10:00:01.000000001'",
            "2025-01-01 10:00:01.5+00",
        ),
        ("STRING", "varchar(2)", "'ab'", "'ab  '", "ab"),
        ("ARRAY<DECIMAL(4,2)>", "numeric(4,1)[]", "[1.50, NULL]", "[1.55]", "{1.5,NULL}"),
        ("ARRAY<STRING>", "varchar(6)[]", r#"['b, "c"', 'NULL']"#, "['a       ']", r#"{"b, \"c\"","NULL"}"#),
    ];
    for (at, (ours, theirs, fits, unfit, stored)) in cases.into_iter().enumerate() {
        let (table, sink) = (format!("t{at}"), format!("s{at}"));
        database.query(&format!("CREATE TABLE {sink} (v {theirs})"));
        node.run(&["sql", &format!("CREATE TABLE {table} (v {ours}); INSERT INTO {table} VALUES ({fits}), ({unfit})")]);
        create_sink(&node, &database.address, &sink, &table);
        node.run(&["job", "wait", &sink]);
        assert_eq!(database.query(&format!("TABLE {sink}")), [stored], "{theirs}");
        assert!(node.job(&sink)["last_rejected"].as_str().unwrap().contains("which would change"), "{theirs}");
    }
}

#[test]
fn two_keys_that_only_the_database_takes_for_the_same_do_not_stop_it() {
    let (database, node) = (Server::postgres(), Process::start());
    database.query("CREATE TABLE copy (id uuid PRIMARY KEY, n int)");
    let (one, other) = ("0a0b0c0d-0000-4000-8000-00000000000e", "11111111-0000-4000-8000-000000000001");
    let rows = format!("('{one}', 1), ('{}', 2), ('{other}', 3)", one.to_uppercase());
    node.run(&["sql", &format!("CREATE TABLE t (id STRING PRIMARY KEY, n INT); INSERT INTO t VALUES {rows}")]);
    create_sink(&node, &database.address, "copy", "t");
    node.say("job wait copy");
    assert_eq!(database.query("TABLE copy ORDER BY id"), [format!("{one}|2"), format!("{other}|3")]);
}

#[test]
fn it_gets_through_60000_rows_of_which_a_distant_database_refuses_most() {
    let (database, node) = (Server::postgres(), Process::start());
    let relay = Relay::slowed(&database.address, |_| Duration::from_millis(7));
    database.query("CREATE TABLE copy (id bigint CHECK (id % 10 = 0), k text, at timestamptz)");
    node.run(&["sql", EVENTS]);
    produce(&node, 0..60_000);
    create_sink(&node, &relay.address, "copy", "events");
    node.say("job wait copy");
    assert_eq!(database.query("SELECT count(*), count(DISTINCT id) FROM copy"), ["6000|6000"]);
    assert_eq!(node.job("copy")["records"]["rejected"], 54_000);
}

#[test]
fn it_waits_for_a_missing_partition_and_a_sequence_that_is_used_up() {
    let (database, node) = (Server::postgres(), Process::start());
    database.query(
        "CREATE TABLE parted (id bigint, k text, at timestamptz) PARTITION BY RANGE (id);
        CREATE SEQUENCE few MAXVALUE 5;
        CREATE TABLE numbered (id bigint, k text, at timestamptz, number bigint DEFAULT nextval('few'))",
    );
    node.run(&["sql", EVENTS]);
    produce(&node, 0..20);
    for (sink, cause, cure) in [
        ("parted", "no partition", "CREATE TABLE part PARTITION OF parted DEFAULT"),
        ("numbered", "maximum value", "ALTER SEQUENCE few NO MAXVALUE"),
    ] {
        create_sink(&node, &database.address, sink, "events");
        assert!(await_trouble(&node, sink).contains(cause));
        database.query(cure);
        node.run(&["job", "wait", sink]);
        assert_eq!(database.query(&format!("SELECT count(*), count(DISTINCT id) FROM {sink}")), ["20|20"]);
    }
}

#[test]
fn a_key_that_can_be_null_works_where_all_tables_are_published() {
    let (database, node) = (Server::postgres(), Process::start());
    database.query("CREATE PUBLICATION everything FOR ALL TABLES");
    let view = "CREATE MATERIALIZED VIEW few AS SELECT k, count(*) AS n FROM t GROUP BY k HAVING count(*) < 3";
    node.run(&["sql", &format!("CREATE TABLE t (k STRING); {view}")]);
    create_sink(&node, &database.address, "copy", "few");
    for (rows, expected) in [("('a'), ('a'), (NULL)", &["a|2", "|1"][..]), ("('a'), (NULL)", &["|2"])] {
        node.run(&["sql", &format!("INSERT INTO t VALUES {rows}")]);
        node.say("job wait copy");
        assert_eq!(database.query("TABLE copy ORDER BY k"), expected);
    }
}

#[test]
fn an_unlogged_table_is_refused() {
    let (database, node) = (Server::postgres(), Process::start());
    database.query(
        "CREATE UNLOGGED TABLE plain (id int); CREATE TABLE parted (id int) PARTITION BY RANGE (id);
        CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT",
    );
    node.run(&[
        "sql",
        &format!("CREATE TABLE t (id INT); CREATE SECRET pg AS '{}'", Server::postgres_url(&database.address)),
    ]);
    for table in ["plain", "parted"] {
        let sink = format!("CREATE SINK s FROM t WITH (connector = 'postgres', url = SECRET pg, table = '{table}')");
        node.refuses(&["sql", &sink], "", "is UNLOGGED");
    }
}

#[test]
fn it_takes_the_modes_of_tls_as_libpq_does() {
    let [own, other] = [0, 1].map(|_| rcgen::generate_simple_self_signed(["db.example".to_owned()]).unwrap());
    let mut node = Process::stopped();
    let system_authorities = node.folder.path().join("system.pem");
    std::fs::write(&system_authorities, own.cert.pem()).unwrap();
    node.variables.push(("SSL_CERT_FILE".to_owned(), system_authorities.display().to_string()));
    node.resume();
    node.run(&["sql", EVENTS]);
    let attempt = |database: &Server, name: &str, parameters: &str, authority: &str| {
        let secret =
            format!("CREATE OR REPLACE SECRET pg AS '{}?{parameters}'", Server::postgres_url(&database.address));
        let sink = format!(
            "CREATE SINK {name} FROM events WITH (connector = 'postgres', url = SECRET pg, table = '{name}'{authority})"
        );
        node.attempt(&["sql", &format!("{secret}; {sink}")], "")
    };

    // As PostgreSQL's manual makes one: without extensions, it is of version 1.
    let mut old = Server::stopped("postgres");
    for arguments in [
        "req -new -nodes -subj /CN=db -keyout server.key -out server.csr",
        "x509 -req -in server.csr -signkey server.key -out server.crt",
    ] {
        succeed(Command::new("openssl").args(arguments.split(' ')).current_dir(old.folder.path()));
    }
    old.resume();
    for mode in ["prefer", "require"] {
        let ran = attempt(&old, mode, &format!("sslmode={mode}"), "");
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }

    let mut renamed = Server::stopped("postgres");
    std::fs::write(renamed.folder.path().join("server.crt"), own.cert.pem()).unwrap();
    std::fs::write(renamed.folder.path().join("server.key"), own.signing_key.serialize_pem()).unwrap();
    renamed.resume();
    let [own, other] = [own, other].map(|it| format!(", tls_ca = '{}'", it.cert.pem()));
    for (parameters, authority, wanted) in [
        ("sslmode=verify-full", &own, "certificate"),
        ("sslmode=verify-ca", &other, "certificate"),
        ("sslmode=verify-ca", &String::new(), "not valid for name"),
        ("sslmode=verify-ca&sslrootcert=ca.pem", &own, "`sslrootcert`"),
    ] {
        let ran = attempt(&renamed, "copy", parameters, authority);
        assert!(ran.code == Some(1) && ran.stderr.contains(wanted), "{ran:?}");
    }
    assert_eq!(attempt(&renamed, "copy", "sslmode=verify-ca", &own).code, Some(0));
}

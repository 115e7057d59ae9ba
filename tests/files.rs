//! A first trial: from a file to a table, and from rejected records back into their job.

use serde_json::json;

use crate::support::Process;

#[test]
fn a_spreadsheets_file_gives_a_table_that_reads_all_of_it() {
    let node = Process::start();
    let file = b"Verk\xe4ufe 2024;;;;;\r\n;;;;;\r\n Tag ;Ort;PLZ;Betrag;Zeit;\r\n03.04.2024;K\xf6ln;01067;1.234,50;2024-04-03 10:00;\r\n\
        ;;;;;\r\n25.04.2024;\"A;\nB\";50667;0,25;;";
    std::fs::write(node.folder.path().join("sales.csv"), file).unwrap();
    let statement = node.run(&["infer", "sales", "sales.csv", "--encoding", "windows-1252"]);
    let columns =
        "\"Tag\" DATE,\n  \"Ort\" STRING,\n  \"PLZ\" STRING,\n  \"Betrag\" DECIMAL(18,2),\n  \"Zeit\" TIMESTAMP(6)";
    assert_eq!(
        statement,
        format!("CREATE TABLE \"sales\" (\n  {columns}\n) WITH (date_order = 'dmy', decimal_separator = ',');\n")
    );
    node.refuses(&["produce", "sales", "sales.csv"], "", "--encoding");
    node.run(&["produce", "sales", "sales.csv", "--encoding", "windows-1252"]);
    assert_eq!(node.run(&["infer", "sales"]), statement);
    node.run(&["sql", &statement]);
    assert_eq!(
        node.run(&["sql", "SELECT * FROM sales", "--output", "json"]),
        "{\"Tag\":\"2024-04-03\",\"Ort\":\"Köln\",\"PLZ\":\"01067\",\"Betrag\":1234.50,\"Zeit\":\"2024-04-03T10:00:00Z\"}\n\
         {\"Tag\":\"2024-04-25\",\"Ort\":\"A;\\nB\",\"PLZ\":\"50667\",\"Betrag\":0.25,\"Zeit\":null}\n"
    );
}

#[test]
fn a_sample_gives_nested_types_and_says_what_it_leaves_in_doubt() {
    let node = Process::start();
    let records = r#"{"n":1,"big":9223372036854775808,"x":1,"seen_at":1710072000000,"day":"03/04/2024","who":{"a\"b":[true]},"odd":1}
        {"N":null,"x":2.5e0,"odd":{}}"#;
    let ran = node.attempt(&["infer", "t", "-"], records);
    let columns = [
        r#""n" BIGINT"#,
        r#""big" DECIMAL(38,0)"#,
        r#""x" DOUBLE"#,
        r#""seen_at" TIMESTAMP(6)"#,
        r#""day" STRING"#,
        r#""who" ROW<"a""b" ARRAY<BOOLEAN>>"#,
        r#""odd" STRING"#,
    ];
    assert_eq!(ran.stdout, format!("CREATE TABLE \"t\" (\n  {}\n);\n", columns.join(",\n  ")));
    assert!(ran.stderr.contains("`day` is a date only with date_order"), "{ran:?}");
    node.feed(&["produce", "t"], records);
    node.run(&["sql", &ran.stdout]);
    assert_eq!(node.objects(&["sql", "SELECT * FROM t"]).len(), 2);

    let mixed = node.feed(&["infer", "m", "-", "--format", "csv"], "lat;price\n52.520;12,50");
    assert!(mixed.contains("\"lat\" STRING,\n  \"price\" DECIMAL(18,2)"), "{mixed}");

    node.feed(
        &["produce", "changes", "--meta"],
        r#"{"key":{"id":1},"value":{"op":"c","before":null,"after":{"v":"a","id":1}}}"#,
    );
    let statement = node.run(&["infer", "changes"]);
    assert!(
        statement.ends_with("PRIMARY KEY (\"id\") NOT ENFORCED\n) WITH (format = 'debezium-json');\n"),
        "{statement}"
    );
    node.run(&["sql", &statement]);
    assert_eq!(node.objects(&["sql", "SELECT * FROM changes"]), [json!({ "v": "a", "id": 1 })]);
    let enveloped = r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"d","name":"io.debezium.time.Date"}]}]},
        "payload":{"op":"c","before":null,"after":{"d":1}}}"#;
    assert!(node.feed(&["infer", "e", "-"], enveloped).contains("\"d\" DATE"));
}

#[test]
fn late_records_are_counted_in_a_verdict_and_sent_again_once() {
    let node = Process::start();
    node.run(&[
        "sql",
        "CREATE TABLE t (at TIMESTAMP, WATERMARK FOR at AS at); CREATE TABLE old (at TIMESTAMP);
        CREATE MATERIALIZED VIEW v AS SELECT window_start, count(*) AS n FROM TUMBLE(t, at, INTERVAL '1' DAY) GROUP BY window_start;
        INSERT INTO t VALUES ('2024-01-01'), ('2024-01-03'), ('2024-01-02')",
    ]);
    node.say("job wait v");
    assert!(node.attempt(&["job", "verify", "v"], "").stderr.contains("is right, apart from 1 late record"));
    for sent in [1, 0] {
        assert_eq!(node.objects(&["job", "retry", "v", "--late", "--to", "old"])[0]["sent"], sent);
    }
    assert_eq!(node.values("old"), [json!({ "at": "2024-01-02T00:00:00Z" })]);

    node.say("topic alter t --partitions 2");
    node.feed(&["produce", "t", "--partition", "1"], r#"{"at":"2024-01-01T12:00:00Z"}"#);
    node.say("job wait v");
    node.refuses(&["job", "retry", "v", "--late"], "", "a rebuild would count it twice");
}

#[test]
fn each_rejected_record_is_sent_again_once() {
    let mut node = Process::start();
    node.run(&["sql", "CREATE TABLE t (k STRING, n INT) WITH (partitions = 2); CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS n FROM t"]);
    let records =
        [("a", "1"), ("b", "2kg"), ("c", "4kg"), ("d", "junk")].map(|(k, n)| json!({ "k": k, "n": n }).to_string());
    node.feed(&["produce", "t", "--key", "k"], records.join("\n"));
    let total = |node: &Process| {
        node.run(&["job", "wait", "v"]);
        node.objects(&["sql", "SELECT n FROM v"])[0]["n"].clone()
    };
    assert_eq!(total(&node), 1);

    node.refuses(&["job", "retry", "v", "--fix", "false"], "", "the command of --fix has failed");
    node.refuses(&["job", "retry", "v", "--fix", "sed p"], "", "it printed");
    node.run(&["sql", "CREATE MATERIALIZED VIEW keys AS SELECT k FROM t"]);
    node.refuses(&["job", "retry", "v"], "", "job `keys` reads `t` too");
    node.run(&["job", "delete", "keys"]);

    let retry = ["job", "retry", "v", "--fix", "sed -e s/kg// -e 's/.*junk.*//'"];
    assert_eq!(node.objects(&retry), [json!({ "job": "v", "sent": 2, "dropped": 1 })]);
    node.kill_and_resume();
    assert_eq!(node.objects(&retry), [json!({ "job": "v", "sent": 0, "dropped": 0 })]);
    assert_eq!(total(&node), 7);
    node.run(&["sql", "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 2 * sum(n) AS n FROM t"]);
    assert_eq!(total(&node), 14);
    assert_eq!((node.objects(&retry)[0]["sent"].clone(), total(&node)), (json!(0), json!(14)));
    let placed = |key: &str| {
        node.objects(&["consume", "t", "--meta"])
            .into_iter()
            .filter(|it| it["key"] == key)
            .map(|it| it["partition"].clone())
            .collect::<Vec<_>>()
    };
    assert!(
        ["b", "c"].map(placed).iter().all(|partitions| matches!(&partitions[..], [first, again] if first == again))
    );
}

#[test]
fn a_fix_sees_a_record_that_names_its_schema_as_json() {
    let node = Process::start();
    node.feed(
        &["schema", "register", "t-value", "-"],
        r#"{"type":"record","name":"R","fields":[{"name":"n","type":"long"}]}"#,
    );
    node.run(&[
        "sql",
        "CREATE TABLE t (n TINYINT) WITH (format = 'avro-confluent'); CREATE MATERIALIZED VIEW v AS SELECT n FROM t",
    ]);
    node.feed(&["produce", "t", "--schema"], r#"{"n":5000}"#);
    node.run(&["job", "wait", "v"]);
    node.refuses(&["job", "retry", "v", "--fix", "tr n m"], "", "`m` is not a field of `R`");
    node.run(&["job", "retry", "v", "--fix", "tr -d 0"]);
    node.run(&["job", "wait", "v"]);
    assert_eq!(node.run(&["consume", "v"]), "{\"n\":5}\n");
}

#[test]
fn a_column_that_no_record_has_had_is_named_by_select_job_wait_and_job_show() {
    let node = Process::start();
    node.feed(&["produce", "sales"], "{\"id\":1,\"sold\":5,\"note\":null}\n");
    let view = "CREATE MATERIALIZED VIEW copy AS SELECT * FROM sales";
    node.run(&["sql", &format!("CREATE TABLE sales (id INT, soled INT, note STRING); {view}")]);
    let said = || {
        [&["sql", "SELECT * FROM sales"][..], &["job", "wait", "copy"], &["job", "show", "copy"]].map(|arguments| {
            let ran = node.attempt(arguments, "");
            (ran.stdout + &ran.stderr).contains("warning: no record of `sales` has a field for `soled`, so it is NULL")
        })
    };
    assert_eq!(said(), [true; 3]);
    node.feed(&["produce", "sales"], "{\"soled\":5}\n");
    assert_eq!(said(), [false; 3]);
}

#[test]
fn change_events_are_inferred_as_such_without_their_earlier_rows() {
    let node = Process::start();
    node.feed(&["produce", "changes"], "{\"op\":\"c\",\"after\":{\"id\":1}}\n{\"op\":\"t\"}\n");
    let statement = node.say("infer changes");
    assert!(statement.contains("PRIMARY KEY (\"id\")") && !statement.contains("\"op\""), "{statement}");
}

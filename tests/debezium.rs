//! Real Debezium on a real PostgreSQL. A view of its change events must equal the source's table.

use std::process::{Command, Stdio};

use crate::support::{DEADLINE, Process, Server, repository};

const SOURCE: &str = "
    CREATE TABLE things (id int PRIMARY KEY, body text, price numeric(12,2), ratio numeric, day date, at timestamp,
      at_ms timestamp(3), at_tz timestamptz, opens time, closes timetz, took interval, doc jsonb, uid uuid, raw bytea,
      tags int[], f float8, ok boolean);
    ALTER TABLE things ALTER body SET STORAGE EXTERNAL";

/// The decimal has another scale than the source's.
const COLUMNS: &str =
    "id INT PRIMARY KEY, body STRING, price DECIMAL(14,4), ratio DECIMAL(38,20), day DATE, at TIMESTAMP,
    at_ms TIMESTAMP, at_tz TIMESTAMP, opens TIME, closes TIME, took INTERVAL, doc JSON, uid UUID, raw BYTES,
    tags ARRAY<INT>, f DOUBLE, ok BOOLEAN";

/// Each of the connector's encodings, with the options that it needs.
const ENCODINGS: [(&str, &str); 3] = [
    ("described", ""),
    ("bare", ", source_scales = 'price=2', source_units = 'at=us, at_ms=ms, opens=us'"),
    ("textual", ", decimal_handling = 'string'"),
];

/// It is valid in both systems. The bounds show PostgreSQL's infinities as Logmill's first and last times.
fn as_text(table: &str) -> String {
    let bounded = |column: &str| {
        let time =
            format!("least(greatest(CAST({column} AS TIMESTAMPTZ), '0001-01-01'), '9999-12-31 23:59:59.999999')");
        format!("CASE WHEN {column} IS NOT NULL THEN {time} END")
    };
    let [day, at, at_ms, at_tz] = ["day", "at", "at_ms", "at_tz"].map(bounded);
    format!(
        "SELECT concat_ws(' | ', id, md5(body), round(price, 4), round(ratio, 20), CAST({day} AS DATE), {at}, {at_ms}, \
         {at_tz}, opens, CAST(closes AS TIME), round(EXTRACT(EPOCH FROM took), 6), doc -> 'a' ->> 1, uid, raw, tags, f, \
         CAST(ok AS INT)) AS line FROM {table} ORDER BY id"
    )
}

fn insert(first: u32) -> String {
    format!(
        "INSERT INTO things VALUES
        ({first}, repeat('large', 4000), 12.34, 1 / 3.0, '1969-07-20', '1970-02-01 10:00:00.123456',
         '2024-03-10 02:30:00.5', '2024-11-03 01:30:00-04', '00:00:01', '17:30:00+00', '26:03:04.000005',
         '{{\"a\": [1, \"é\"]}}', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\\x00ff', '{{1,NULL}}', '-Infinity', true),
        ({first} + 1, '', -0.01, -7, 'infinity', 'infinity', 'infinity', 'infinity', '24:00:00', '00:00:00+00',
         '-1 second', '[]', NULL, '', '{{}}', 'NaN', false),
        ({first} + 2, NULL, 0, 0, '-infinity', '-infinity', '-infinity', '-infinity', NULL, NULL, NULL, NULL, NULL, NULL,
         NULL, 'Infinity', NULL)"
    )
}

#[test]
#[ignore = "it needs a JVM"]
fn a_view_of_change_events_stays_equal_to_the_source() {
    let (mut database, node) = (Server::postgres(), Process::start());
    database.query("ALTER SYSTEM SET wal_level = logical");
    database.kill();
    database.resume();
    database.query(&format!("{SOURCE}; {}", insert(1)));
    for (name, options) in ENCODINGS {
        let options = format!("format = 'debezium-json', topic = '{name}.public.things', partitions = 3{options}");
        let table = format!("CREATE TABLE {name}_events ({COLUMNS}) WITH ({options})");
        node.run(&["sql", &format!("{table}; CREATE MATERIALIZED VIEW {name} AS SELECT * FROM {name}_events")]);
    }
    let mut connector = Command::new(repository("tools/scripts/kafka-clients"));
    connector.args(["run", "debezium", &node.kafka_address, database.address.rsplit(':').next().unwrap()]);
    let mut connector = connector.stdin(Stdio::piped()).spawn().unwrap();

    let rows = |table: &str| -> Vec<_> {
        node.objects(&["sql", &as_text(table)]).iter().map(|row| row["line"].as_str().unwrap().to_owned()).collect()
    };
    let changes = [
        "",
        &insert(11),
        "UPDATE things SET price = price + 1; DELETE FROM things WHERE id = 2; UPDATE things SET id = 23 WHERE id = 13",
        &format!("TRUNCATE things; {}", insert(31)),
        "ALTER TABLE things REPLICA IDENTITY FULL; UPDATE things SET id = 41 WHERE id = 31",
    ];
    for change in changes {
        database.query(change);
        let (source, began) = (database.query(&as_text("things")), std::time::Instant::now());
        for (name, _) in ENCODINGS {
            // As text, Debezium itself writes the end of a day as its start.
            let end_of_day = if name == "textual" { "| 00:00:00" } else { "| 24:00:00" };
            let expected: Vec<_> = source.iter().map(|row| row.replace("| 24:00:00", end_of_day)).collect();
            while rows(name) != expected && began.elapsed() < DEADLINE {
                node.run(&["job", "wait", name]);
            }
            assert_eq!(rows(name), expected, "{name}, after {change}");
            assert_eq!(rows(&format!("{name}_events")), expected, "{name}, after {change}");
        }
    }

    // Without the old row, the event has no way to give the large value to the new key.
    database.query("ALTER TABLE things REPLICA IDENTITY DEFAULT; UPDATE things SET id = 51 WHERE id = 41");
    crate::support::until("the job stops", || node.job("described")["status"] == "failed");
    assert!(node.job("described")["error"].as_str().unwrap().contains("REPLICA IDENTITY FULL"));
    assert!(connector.wait().unwrap().success());
}

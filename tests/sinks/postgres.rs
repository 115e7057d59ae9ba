use rustix::process::Signal;
use serde_json::json;

use super::{EVENTS, await_trouble, produce};
use crate::support::{Cluster, Moment, Process, Relay, Server, sorted, until};

pub(super) fn create_sink(node: &Process, address: &str, name: &str, from: &str) {
    let secret = format!("CREATE OR REPLACE SECRET pg AS '{}?sslmode=disable'", Server::postgres_url(address));
    let sink =
        format!("CREATE SINK {name} FROM {from} WITH (connector = 'postgres', url = SECRET pg, table = '{name}')");
    node.run(&["sql", &format!("{secret}; {sink}")]);
}

fn assert_each_once(database: &Server, count: u64) {
    assert_eq!(database.query("SELECT count(*), count(DISTINCT id) FROM copy"), [format!("{count}|{count}")]);
}

#[test]
fn each_row_arrives_once_whichever_side_dies_at_whichever_point() {
    let (mut database, mut node) = (Server::postgres(), Process::start());
    let relay = Relay::to(&database.address);
    database.query("CREATE TABLE copy (id bigint CHECK (id % 100 <> 13), k text, at timestamptz)");
    node.run(&["sql", EVENTS]);
    create_sink(&node, &relay.address, "copy", "events");
    let (points, mut sent) = (["BEGIN", "\tk3\t", "SAVEPOINT", "COMMIT"], 0);
    for moment in points.into_iter().flat_map(|text| [Moment::Before(text), Moment::After(text)]) {
        for kills_node in [true, false] {
            let armed = relay.arm(moment);
            produce(&node, sent..sent + 100);
            let caught = armed.caught();
            if kills_node {
                node.kill_and_resume();
            } else {
                database.kill();
                drop(caught);
                assert!(!await_trouble(&node, "copy").contains("hunter2"));
                database.resume();
            }
            node.say("job wait copy");
            sent += 100;
            assert_each_once(&database, sent / 100 * 99);
        }
    }
    let refused = sorted(node.values("copy.rejected").iter().map(|event| event["id"].as_u64().unwrap()));
    assert_eq!(refused, Vec::from_iter((13..sent).step_by(100)));
    node.say("job finish copy");
    let job = node.job("copy");
    assert_eq!(
        (&job["status"], &job["records"]["read"], &job["records"]["written"]),
        (&json!("finished"), &json!(1600), &json!(1584))
    );
    assert!(job["last_rejected"].as_str().unwrap().contains("violates check constraint"));
}

#[test]
fn it_stops_at_a_change_event_that_it_cannot_apply_until_it_is_told_to_skip_it() {
    let (database, node) = (Server::postgres(), Process::start());
    node.run(&[
        "sql",
        "CREATE TABLE changes (id INT PRIMARY KEY, n INT) WITH (format = 'debezium-json', partitions = 1)",
    ]);
    let event = |(id, n): (u32, &str)| format!("{{\"op\":\"u\",\"after\":{{\"id\":{id},\"n\":{n}}}}}\n");
    node.feed(&["produce", "changes"], [(1, "1"), (1, "\"many\""), (2, "2")].map(event).concat());
    create_sink(&node, &database.address, "copy", "changes");
    node.refuses(&["job", "wait", "copy"], "", "changes/0/1: `n`");
    assert_eq!(database.query("SELECT * FROM copy"), ["1|1"]);
    node.say("job resume copy --skip");
    node.say("job wait copy");
    assert_eq!(database.query("SELECT * FROM copy ORDER BY id"), ["1|1", "2|2"]);
    assert_eq!(node.values("copy.rejected").len(), 1);
}

#[tokio::test]
async fn a_leader_that_was_paused_in_mid_commit_wakes_and_changes_nothing() {
    let (database, cluster) = (Server::postgres(), Cluster::found(3, "").await);
    let (relay, mut sent) = (Relay::to(&database.address), 0);
    cluster[1].run(&["sql", &EVENTS.replace("= 2", "= 1")]);
    create_sink(&cluster[1], &relay.address, "copy", "events");
    for moment in [Moment::Before("BEGIN"), Moment::Before("COMMIT"), Moment::After("COMMIT")] {
        cluster.balanced().await;
        let armed = relay.arm(moment);
        produce(&cluster[1], sent..sent + 50);
        let (caught, leader) =
            (armed.caught(), cluster.client().topic("events").await.unwrap().partitions[0].leader.unwrap());
        cluster[leader].signal(Signal::STOP);
        let other = &cluster[leader % 3 + 1];
        produce(other, sent + 50..sent + 100);
        other.say("job wait copy");
        caught.let_go();
        cluster[leader].signal(Signal::CONT);
        cluster.healthy().await;
        produce(other, sent + 100..sent + 150);
        other.say("job wait copy");
        sent += 150;
        assert_each_once(&database, sent);
    }
}

#[test]
fn it_finishes_when_the_database_has_records_past_the_end_that_the_finish_took() {
    let (database, node) = (Server::postgres(), Process::start());
    let relay = Relay::to(&database.address);
    node.run(&["sql", &EVENTS.replace("= 2", "= 1")]);
    create_sink(&node, &relay.address, "copy", "events");
    produce(&node, 0..2);
    node.say("job wait copy");
    let armed = relay.arm(Moment::Before("\tk3\t"));
    produce(&node, 2..100);
    let (last_epoch, armed) = (armed.caught(), relay.arm(Moment::Before("pg_terminate_backend")));
    let finish = node.spawn(&["job", "finish", "copy"]);
    let next_epoch = armed.caught();
    drop(last_epoch);
    // As the last epoch leaves it if these come in the instant between the choice of the end and its commit.
    produce(&node, 100..150);
    database.query(
        "INSERT INTO copy SELECT generate_series(next_offset, 149) FROM logmill_positions;
        UPDATE logmill_positions SET next_offset = 150",
    );
    next_epoch.let_go();
    let finished = finish.wait_with_output().unwrap();
    assert!(finished.status.success(), "{finished:?}");
    assert_each_once(&database, 150);
}

#[test]
fn a_keyed_view_is_upserted_and_deleted_with_every_type_and_any_name() {
    let (database, node) = (Server::postgres(), Process::start());
    node.run(&[
        "sql",
        r#"
        CREATE TABLE things (k STRING PRIMARY KEY, "Odd ""name;" STRING, price DECIMAL(20,2), f DOUBLE, ok BOOLEAN,
          d DATE, at TIMESTAMP(6), tags ARRAY<STRING>);
        CREATE MATERIALIZED VIEW by_ok AS SELECT count(*) AS n FROM things GROUP BY ok;
        CREATE MATERIALIZED VIEW overall AS SELECT count(*) AS n FROM things"#,
    ]);
    [("rows", "things"), ("counts", "by_ok"), ("total", "overall")]
        .iter()
        .for_each(|(name, from)| create_sink(&node, &database.address, name, from));
    let odd = "'); DROP TABLE rows; --\t\\N\n\\.\n";
    let full = json!({ "k": "a", "Odd \"name;": odd, "price": "123456789012345678.91", "f": 0.1, "ok": true, "d": "2024-02-29",
        "at": "2024-03-10T14:00:00.123456+02:00", "tags": ["x\\", null] });
    let change = |key: &str, value: serde_json::Value| {
        let value = Some(value.to_string()).filter(|_| !value.is_null());
        node.feed(&["produce", "things", "--meta"], json!({ "key": key, "value": value }).to_string());
        ["rows", "counts", "total"].iter().for_each(|sink| drop(node.run(&["job", "wait", sink])));
    };
    change("a", json!({ "k": "a" }));
    change("b", json!({ "k": "b" }));
    assert_eq!(database.query("SELECT ok, n FROM counts"), ["|2"]);
    change("a", full);
    change("nul", json!({ "k": "nul", "Odd \"name;": "\0", "ok": true }));
    change("b", json!(null));
    let expected = r#"a|123456789012345678.91|0.1|t|2024-02-29|2024-03-10 12:00:00.123456+00|["x\\", null]"#;
    assert_eq!(database.query("SELECT k, price, f, ok, d, at, tags FROM rows"), [expected]);
    assert_eq!(database.query(r#"SELECT to_json("Odd ""name;") FROM rows"#), [json!(odd).to_string()]);
    assert_eq!(database.query("SELECT ok, n FROM counts"), ["t|2"]);
    assert_eq!((database.query("SELECT n FROM total"), node.values("rows.rejected").len()), (vec!["2".to_owned()], 1));

    let hops: Vec<_> = node.objects(&["sql", "EXPLAIN counts"]).iter().map(|row| row["plan"].to_string()).collect();
    let wanted = [
        "producers → topic things",
        "job by_ok → topic by_ok: exactly once",
        "counts, upserted and deleted by key: exactly once",
    ];
    assert!(hops.len() == 3 && hops.iter().zip(wanted).all(|(hop, wanted)| hop.contains(wanted)), "{hops:?}");
    node.refuses(&["sql", "DROP VIEW by_ok"], "", "job `counts` uses it");
    node.refuses(
        &["sql", "CREATE OR REPLACE MATERIALIZED VIEW by_ok AS SELECT count(*) AS m FROM things GROUP BY ok"],
        "",
        "sink `counts` reads",
    );
    node.refuses(&["job", "rescale", "counts", "--parallelism", "2"], "", "is a sink");
    node.run(&["sql", "DROP SINK counts; DROP VIEW by_ok"]);
}

#[test]
fn an_unfit_table_is_refused_and_a_secret_shows_nowhere() {
    let (database, node) = (Server::postgres(), Process::start());
    let (url, mut shown) = (Server::postgres_url(&database.address), String::new());
    node.run(&["sql", &format!("CREATE TABLE t (k STRING PRIMARY KEY, price DOUBLE); CREATE SECRET pg AS '{url}'")]);
    node.run(&["sql", &format!("CREATE SECRET wrong AS '{}'", url.replace("hunter2", "hunter2b"))]);
    let sink = |options: &str| format!("CREATE SINK s FROM t WITH (connector = 'postgres', table = 'x', {options})");
    let mut refuse = |statement: &str, wanted: &str| {
        let ran = node.attempt(&["sql", statement], "");
        assert!(ran.code == Some(1) && ran.stderr.contains(wanted), "wanted `{wanted}`: {ran:?}");
        shown += &ran.stderr;
    };
    for (columns, wanted) in [
        ("k text PRIMARY KEY", "no column `price`"),
        ("k text PRIMARY KEY, price int", "cannot hold DOUBLE"),
        ("k text, price real", "no primary key or unique index"),
        ("k text PRIMARY KEY, price real, more int NOT NULL", "`more` is NOT NULL"),
    ] {
        database.query(&format!("DROP TABLE IF EXISTS x; CREATE TABLE x ({columns})"));
        refuse(&sink("url = SECRET pg"), wanted);
    }
    refuse(&sink("url = SECRET wrong"), "password authentication failed");
    refuse(&sink("url = SECRET absent"), "secret `absent` does not exist");
    refuse(&sink(&format!("url = '{url}'")), "CREATE SECRET");
    refuse(&sink("url = SECRET pg, tabel = 'y'"), "`tabel` is not an option");
    refuse(&format!("CREATE SECRET other '{url}'"), "CREATE [OR REPLACE] SECRET");
    refuse(&format!("CREATE SECRET other AS '{url}' '{url}'"), "CREATE [OR REPLACE] SECRET");
    database.query("ALTER TABLE x DROP more");
    node.run(&["sql", &sink("url = SECRET pg")]);
    refuse("DROP SECRET pg", "sink `s` uses it");

    // A new value takes effect at once.
    node.run(&["sql", &format!("CREATE OR REPLACE SECRET pg AS '{}'", url.replace("hunter2", "hunter2c"))]);
    shown += &await_trouble(&node, "s");
    node.run(&["sql", &format!("CREATE OR REPLACE SECRET pg AS '{url}'; INSERT INTO t VALUES ('a', 1.5)")]);
    node.say("job wait s");
    assert_eq!(database.query("SELECT * FROM x"), ["a|1.5"]);
    shown += &node.run(&["sql", "SHOW SECRETS; SHOW SINKS; EXPLAIN s"]);
    node.say("export backup");
    let export = std::fs::read_to_string(node.folder.path().join("backup/export.json")).unwrap();
    shown += &[node.say("job show s"), node.say("job history s"), node.log(), export].concat();
    assert!(shown.contains("SECRET pg") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn it_speaks_tls_and_checks_the_certificate_when_asked() {
    let (mut database, node) = (Server::stopped("postgres"), Process::start());
    let [own, other] = [0, 1].map(|_| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    std::fs::write(database.folder.path().join("server.crt"), own.cert.pem()).unwrap();
    std::fs::write(database.folder.path().join("server.key"), own.signing_key.serialize_pem()).unwrap();
    database.resume();
    node.run(&[
        "sql",
        &format!("{EVENTS}; CREATE SECRET pg AS '{}?sslmode=verify-full'", Server::postgres_url(&database.address)),
    ]);
    let sink = |more: String| {
        format!("CREATE SINK copy FROM events WITH (connector = 'postgres', url = SECRET pg, table = 'copy'{more})")
    };
    node.refuses(&["sql", &sink(String::new())], "", "certificate");
    node.refuses(&["sql", &sink(format!(", tls_ca = '{}'", other.cert.pem()))], "", "certificate");
    node.run(&["sql", &sink(format!(", tls_ca = '{}'", own.cert.pem()))]);
    produce(&node, 0..10);
    node.say("job wait copy");
    assert_each_once(&database, 10);
    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name LIKE 'logmill %'";
    assert_eq!(database.query(encrypted), ["t"]);
}

#[test]
fn it_follows_a_database_back_to_a_backup_and_into_an_imported_cluster() {
    let (database, node) = (Server::postgres(), Process::start());
    node.run(&["sql", EVENTS]);
    create_sink(&node, &database.address, "copy", "events");
    produce(&node, 0..100);
    node.say("job wait copy");
    database.query("CREATE TABLE backup AS TABLE logmill_positions");
    produce(&node, 100..200);
    node.say("job wait copy");
    node.say("job pause copy");
    produce(&node, 200..300);
    database.query(
        "DELETE FROM copy WHERE id >= 100; TRUNCATE logmill_positions; INSERT INTO logmill_positions TABLE backup",
    );
    let folder = node.folder.path().join("export").display().to_string();
    node.run(&["export", &folder]);
    node.say("job resume copy");
    until("the rows are back", || database.query("SELECT count(*) FROM copy") == ["300"]);
    assert_each_once(&database, 300);

    // The old cluster has delivered more than its export says.
    let imported = Process::start();
    imported.run(&["import", &folder]);
    assert_eq!(imported.job("copy")["status"], "paused");
    imported.run(&["sql", &format!("CREATE SECRET pg AS '{}'", Server::postgres_url(&database.address))]);
    imported.say("job resume copy");
    produce(&imported, 300..400);
    imported.say("job wait copy");
    assert_each_once(&database, 400);
}

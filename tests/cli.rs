//! The command line, against real nodes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Process, eventually, logmill};

#[test]
fn a_command_waits_for_a_node_that_is_starting_and_gives_up_on_one_that_never_does() {
    let mut node = Process::stopped();
    // On a busy machine a short timeout can end before the first try has failed, so the error cannot name a cause yet.
    let names_the_cause = |timeout: &str| {
        let ran = node.attempt(&["topic", "list", "--timeout", timeout], "");
        assert!(ran.code == Some(1) && ran.stdout.is_empty(), "{ran:?}");
        ran.stderr.contains(&format!("no progress for {timeout}: cannot reach {}", node.address))
    };
    assert!(["200ms", "2s", "20s"].into_iter().any(names_the_cause));
    let waiting = node.spawn(&["cluster", "status", "--output", "json"]);
    node.resume();
    let status = crate::support::json(str::from_utf8(&waiting.wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(
        status["nodes"],
        json!([{ "id": 1, "address": node.address, "up": true, "rack": null, "role": "serving", "kafka_address": node.kafka_address, "pg_address": node.pg_address }])
    );
    assert_eq!(status["shards"][7], json!({ "id": 7, "leader": 1, "replicas": [1], "term": 1 }));
    assert!(node.terminate().success());
}

#[test]
fn wrong_usage_exits_with_2() {
    let node = Process::stopped();
    for arguments in [
        &["topic"][..],
        &["consume", "t", "--from", "soon"],
        &["job", "list", "--server", "nowhere"],
        &["sql", "--nope"],
    ] {
        assert_eq!(node.attempt(arguments, "").code, Some(2), "{arguments:?}");
    }
}

#[test]
fn a_node_refuses_what_would_endanger_its_data() {
    let mut node = Process::start();
    node.run(&["cluster", "status"]);
    let serve = ["serve", "--data-dir", "data", "--listen"];
    node.refuses(&[&serve[..], &["127.0.0.1:0"]].concat(), "", "is in use by another Logmill process");
    node.refuses(&[&serve[..], &[&node.address]].concat(), "", "cannot listen on");
    node.refuses(&[&serve[..], &["0.0.0.0:0"]].concat(), "", "--insecure");
    node.terminate();

    let write_config = |text: &str| std::fs::write(node.folder.path().join("node.toml"), text).unwrap();
    write_config("data-dir = 'data'\nlisten = '127.0.0.1:0'\nmemory = '256MiB'\nshards = 2\n");
    node.refuses(&["serve", "--config", "node.toml"], "", "has 8 shards, and that cannot change");
    write_config("shard = 2\n");
    node.refuses(&["serve", "--config", "node.toml"], "", "unknown field `shard`");
}

#[test]
fn bash_completes_a_command() {
    let ask = "COMP_WORDS=(logmill job res); COMP_CWORD=2; _logmill logmill res job; echo ${COMPREPLY[*]}";
    let words = crate::support::succeed(std::process::Command::new("bash").args([
        "-c",
        "eval \"$(\"$0\" completions bash)\"; eval \"$1\"",
        env!("CARGO_BIN_EXE_logmill"),
        ask,
    ]));
    assert_eq!(crate::support::sorted(words.split_whitespace()), ["rescale", "restore", "resume"]);
}

#[test]
fn topics_are_created_shown_and_deleted() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--partitions", "2", "--config", "max.message.bytes=200"]);
    node.refuses(&["topic", "create", "t"], "", "topic `t` already exists");
    node.refuses(&["topic", "create", "../up"], "", "cannot be the name of a topic");
    node.refuses(&["topic", "create", "u", "--config", "colour=red"], "", "`colour` is not a topic setting");
    node.feed(&["produce", "t", "--partition", "1"], "{}\n{}\n");
    node.refuses(&["produce", "t", "--partition", "2"], "{}", "topic `t` has no partition 2");
    node.refuses(&["produce", "t", "--format", "lines"], &"x".repeat(200), "does not fit");
    let shown = &node.objects(&["topic", "show", "t"])[0];
    assert_eq!(shown["partitions"][1], json!({ "id": 1, "leader": 1, "start_offset": 0, "end_offset": 2 }));
    assert_eq!(shown["config"], json!({ "max.message.bytes": "200" }));

    node.run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT n FROM t"]);
    node.refuses(&["topic", "delete", "t"], "", "job `v` uses it");
    node.refuses(&["produce", "v"], "{}", "only job `v` writes to topic `v`");
    node.run(&["job", "delete", "v"]);
    node.run(&["topic", "delete", "t"]);
    assert_eq!(node.objects(&["topic", "list"]).len(), 0);
    node.refuses(&["consume", "t"], "", "topic `t` does not exist");
}

#[test]
fn produce_stops_at_a_bad_record_and_says_how_many_were_stored() {
    let node = Process::start();
    let ran = node.attempt(&["produce", "t", "--key", "k"], "{\"k\":1}\n{\"K\":\"\\u00e9\"}\n{oops}\n{\"k\":4}\n");
    assert_eq!(ran.code, Some(1));
    for wanted in ["created topic `t`", "line 3: the record is not valid JSON", "2 records were stored in `t`"] {
        assert!(ran.stderr.contains(wanted), "{ran:?}");
    }
    let keys: Vec<_> = node.objects(&["consume", "t", "--meta"]).iter().map(|record| record["key"].clone()).collect();
    assert_eq!(keys, ["1", "é"]);
    node.refuses(&["produce", "t", "--key", "id"], "{\"k\":1}", "no field `id`");
    node.refuses(&["produce", "other", "missing.json"], "", "cannot read missing.json");
    assert_eq!(node.objects(&["topic", "list"]).len(), 1);

    std::fs::write(node.folder.path().join("agents.CSV"), "id,name\n007,Bond\n").unwrap();
    node.run(&["produce", "agents", "agents.CSV"]);
    assert_eq!(node.run(&["consume", "agents"]), "{\"id\":\"007\",\"name\":\"Bond\"}\n");
}

#[test]
fn what_consume_meta_prints_produce_meta_stores_again() {
    let node = Process::start();
    let records = concat!(
        r#"{"partition":0,"offset":0,"timestamp":1000,"key":null,"headers":{},"value":""}"#,
        "\n",
        r#"{"partition":0,"offset":1,"timestamp":2000,"key":"","headers":{"a":"1","b":null},"value":null}"#,
        "\n",
        r#"{"partition":0,"offset":2,"timestamp":3000,"key":null,"key_base64":"/w==","headers":{},"headers_base64":{"c":"/g=="},"value_base64":"AP8="}"#,
        "\n",
    );
    node.feed(&["produce", "t", "--meta"], records);
    assert_eq!(node.run(&["consume", "t", "--meta"]), records);
    node.refuses(&["produce", "t", "--meta"], r#"{"id":1}"#, "`id` is not one of");

    let offsets = |options: &[&str]| {
        let records = node.objects(&[&["consume", "t", "--meta"], options].concat());
        records.iter().map(|record| record["offset"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(offsets(&["--from", "1", "--max", "1"]), [1]);
    assert_eq!(offsets(&["--from", "1970-01-01T00:00:01.5Z"]), [1, 2]);
    assert_eq!(offsets(&["--until", "1970-01-01T00:00:03Z"]), [0, 1]);
    assert_eq!(offsets(&["--from", "-2h"]), [0; 0]);
    assert_eq!(offsets(&["--from", "latest"]), [0; 0]);
    node.refuses(&["consume", "t", "--from", "4"], "", "offset 4 is past the end");
}

#[test]
fn a_record_goes_from_an_open_pipe_to_a_follower_and_a_closed_pipe_is_no_error() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let (mut producer, mut follower) = (node.spawn(&["produce", "t"]), node.spawn(&["consume", "t", "--follow"]));
    let mut printed = BufReader::new(follower.stdout.take().unwrap()).lines();
    for n in 0..3 {
        writeln!(producer.stdin.as_mut().unwrap(), "{{\"n\":{n}}}").unwrap();
        assert_eq!(printed.next().unwrap().unwrap(), format!("{{\"n\":{n}}}"));
    }
    drop(printed);
    writeln!(producer.stdin.take().unwrap(), "{{}}").unwrap();
    assert!(producer.wait().unwrap().success());
    let ended = follower.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn a_follower_reads_partitions_that_are_added() {
    let node = Process::start();
    node.feed(&["produce", "t"], "{}");
    let mut follower = node.spawn(&["consume", "t", "--follow", "--max", "101"]);
    let mut printed = BufReader::new(follower.stdout.take().unwrap()).lines();
    printed.next().unwrap().unwrap();
    node.say("topic alter t --partitions 4");
    node.feed(&["produce", "t", "--key", "k"], (0..100).map(|k| format!("{{\"k\":{k}}}\n")).collect::<String>());
    assert_eq!(printed.count(), 100);
    assert!(follower.wait().unwrap().success());
}

#[test]
fn a_script_stops_at_its_first_error_and_jobs_are_controlled() {
    let node = Process::start();
    let script = "CREATE TABLE t (s STRING, n INT); -- a; comment\nINSERT INTO t VALUES ('a;\u{1b}[0m', 1), (NULL, 20);\n\nSELECT m FROM t;\nDROP TABLE t";
    std::fs::write(node.folder.path().join("script.sql"), script).unwrap();
    node.refuses(&["sql", "-f", "script.sql"], "", "script.sql, line 4: there is no column `m`");
    let table = "| s           |  n |\n|-------------|----|\n| a;\\u{1b}[0m |  1 |\n| NULL        | 20 |\n";
    assert_eq!(node.feed(&["sql"], "SELECT * FROM t"), table);
    assert_eq!(node.feed(&["sql"], "-- old line ends\rSELECT * FROM t\r"), table);

    node.run(&["sql", "CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS total FROM t"]);
    node.run(&["job", "wait", "v"]);
    node.run(&["job", "pause", "v"]);
    node.feed(&["produce", "t"], r#"{"n":"many"}"#);
    let paused = &node.objects(&["job", "list"])[0];
    assert_eq!([&paused["status"], &paused["lag"], &paused["waiting_on"]], [&json!("paused"), &json!(1), &json!(null)]);
    node.run(&["job", "resume", "v"]);
    assert!(node.attempt(&["job", "wait", "v"], "").stderr.contains("warning: `v` has 1 record rejected"));
    let shown = node.run(&["job", "show", "v"]);
    assert!(shown.contains("t/0/2: `n`: \"many\"") && shown.contains("on_error = reject"), "{shown}");
    node.refuses(&["job", "show", "w"], "", "job `w` does not exist");
}

#[test]
fn a_statement_past_a_limit_is_refused_and_the_node_goes_on() {
    let node = Process::start();
    node.run(&["sql", "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)"]);
    let chain = |link: &str, length: usize| format!("SELECT n{} AS m FROM t", link.repeat(length));
    let too_deep = [
        chain(" + 1", 50_000),
        chain("::INT", 50_000),
        format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(20_000)),
        format!("SELECT {}true", "NOT ".repeat(50_000)),
    ];
    too_deep.iter().for_each(|statement| node.refuses(&["sql"], statement, "deep"));
    node.refuses(&["sql"], &format!("SELECT '{}'", "x".repeat(1 << 20)), "over 1 MiB");

    // An unoptimised build takes many seconds to plan this, and as long again to start each task.
    node.feed(&["sql", "--timeout", "3m"], format!("CREATE MATERIALIZED VIEW v AS {}", chain(" + 1", 150)));
    node.run(&["job", "wait", "v", "--timeout", "3m"]);
    assert_eq!(node.run(&["consume", "v"]), "{\"m\":151}\n");
}

/// `script` gives the shell a real terminal.
#[test]
fn the_shell_takes_statements_over_several_lines_and_goes_on_after_an_error() {
    let node = Process::start();
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", "\"$LOGMILL\" sql --output json", "/dev/null"]);
    terminal.env("LOGMILL", logmill([""; 0]).get_program()).env("LOGMILL_SERVER", &node.address);
    terminal.env("HOME", node.folder.path()).env("TERM", "dumb").env("SHELL", "/bin/sh");
    let mut shell = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let typed = b"SELECT nope;\nCREATE SECRET s AS 'hunter2';\nSELECT 6 *\n 7 AS answer;\nexit\n";
    shell.stdin.as_mut().unwrap().write_all(typed).unwrap();
    let printed = std::io::read_to_string(shell.stdout.take().unwrap()).unwrap();
    assert!(shell.wait().unwrap().success(), "{printed}");
    assert!(printed.contains("error: there is no column `nope`") && printed.contains("{\"answer\":42}"), "{printed}");
    let history = std::fs::read_to_string(node.folder.path().join(".logmill_history")).unwrap();
    assert!(history.contains("AS answer") && !history.contains("hunter2"), "{history}");
}

#[tokio::test]
async fn damage_in_real_files_gives_the_right_data_or_an_error_that_names_the_file() {
    let mut node = Process::start();
    node.run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS total FROM t"]);
    node.run(&["sql", "INSERT INTO t VALUES (1), (2)"]);
    node.run(&["job", "wait", "v"]);
    assert!(node.terminate().success());

    let mut folders = vec![node.data_dir()];
    let mut segment = None;
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let holds_input =
                |bytes: Vec<u8>| bytes.len() < 4096 && bytes.windows(7).any(|bytes| bytes == b"{\"n\":2}");
            match std::fs::read(&path).map(holds_input) {
                Ok(true) => segment = Some(path),
                Ok(false) => {}
                Err(_) => folders.push(path),
            }
        }
    }
    let segment = segment.expect("a segment holds the records");
    let mut bytes = std::fs::read(&segment).unwrap();
    let digit = bytes.iter().rposition(|byte| *byte == b'2').unwrap();
    bytes[digit] ^= 1;
    std::fs::write(&segment, bytes).unwrap();

    node.resume();
    node.refuses(&["consume", "t"], "", &segment.display().to_string());
    assert_eq!(node.objects(&["sql", "SELECT * FROM v"]), [json!({ "total": 3 })]);

    node.kill();
    std::fs::write(node.data_dir().join("node"), "").unwrap();
    node.resume();
    eventually("the node gives up", async || node.has_exited().then_some(())).await;
    assert!(node.log().contains(&node.data_dir().join("node").display().to_string()), "{}", node.log());
}

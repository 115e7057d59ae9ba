//! The main job on real data and real processes, against a plain recomputation.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use logmill_types::partitioner::partition_for;
use logmill_types::time::format_time;
use logmill_types::units::parse_time;
use serde_json::json;

use crate::support::{Process, eventually, json, logmill, sorted};

const HOUR: i64 = 3_600_000;
const PARTITIONS: u32 = 4;

const DEFINITIONS: &str = "
    CREATE TABLE departures (origin STRING, delay INT, scheduled TIMESTAMP,
      WATERMARK FOR scheduled AS scheduled - INTERVAL '30' MINUTE) WITH (partitions = 4);
    CREATE MATERIALIZED VIEW hourly WITH (grace = '2 hours') AS
    SELECT origin, window_start, count(*) AS flights, max(delay) AS worst
    FROM TUMBLE(departures, scheduled, INTERVAL '1' HOUR) GROUP BY origin, window_start, window_end";

fn departures() -> Vec<String> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(&include_bytes!("../tools/cli/data/departures.jsonl.gz")[..])
        .read_to_string(&mut text)
        .unwrap();
    text.lines().map(str::to_owned).collect()
}

/// The view's rows, and the late records.
fn recompute(departures: &[String]) -> (Vec<String>, Vec<&str>) {
    let (mut greatest, mut hours, mut late) = ([i64::MIN / 2; PARTITIONS as usize], BTreeMap::new(), Vec::new());
    for line in departures {
        let flight = json(line);
        let text = |field: &str| flight[field].as_str().unwrap().to_owned();
        let time = parse_time(&text("scheduled"), 0).unwrap();
        let (start, greatest) =
            (time - time % HOUR, &mut greatest[partition_for(text("carrier").as_bytes(), PARTITIONS) as usize]);
        if start + 3 * HOUR <= *greatest - HOUR / 2 {
            late.push(line.as_str());
        } else {
            let (flights, worst) = hours.entry((text("origin"), start)).or_insert((0, None));
            (*flights, *worst) = (*flights + 1, flight["delay"].as_i64().max(*worst));
        }
        *greatest = time.max(*greatest);
    }
    let rows = hours.into_iter().map(|((origin, start), (flights, worst))| {
        json!({ "origin": origin, "window_start": format_time(start), "flights": flights, "worst": worst }).to_string()
    });
    (sorted(rows), sorted(late))
}

#[tokio::test]
async fn a_month_of_flights_gives_the_exact_answer_though_the_node_is_killed_on_the_way() {
    let (mut node, departures) = (Process::start(), departures());
    node.run(&["sql", DEFINITIONS]);
    let mut producer = node.spawn(&["produce", "departures", "--key", "carrier"]);
    let (mut stdin, client, mut sent) = (producer.stdin.take().unwrap(), node.client(), 0);
    for share in departures.chunks(departures.len() / 5 + 1) {
        writeln!(stdin, "{}", share.join("\n")).unwrap();
        let stored =
            async || client.topic("departures").await.unwrap().partitions.iter().map(|p| p.end_offset).sum::<u64>();
        eventually("some of the share is stored", async || (stored().await > sent).then_some(())).await;
        sent += share.len() as u64;
        node.kill_and_resume();
    }
    drop(stdin);
    let produced = producer.wait_with_output().unwrap();
    assert!(produced.status.success(), "{produced:?}");

    let (rows, late) = recompute(&departures);
    let finished = node.attempt(&["job", "finish", "hourly"], "");
    assert!(finished.stderr.contains(&format!("{} records that came late", late.len())), "{finished:?}");
    assert_eq!(sorted(node.run(&["consume", "departures"]).lines()), sorted(&departures));
    assert_eq!(sorted(node.run(&["--output", "json", "sql", "SELECT * FROM hourly"]).lines()), rows);
    assert_eq!(sorted(node.run(&["consume", "hourly.late"]).lines()), late);
}

#[test]
fn the_demo_runs_from_an_empty_folder_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = logmill(["demo", "--output", "json"]);
    let ran = demo.current_dir(&folder).env("TMPDIR", folder.path()).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");

    let mut expected = BTreeMap::new();
    departures().iter().for_each(|line| *expected.entry(json(line)["origin"].to_string()).or_insert(0) += 1);
    let rows = str::from_utf8(&ran.stdout).unwrap().lines().map(json);
    let printed: BTreeMap<_, _> =
        rows.map(|row| (row["origin"].to_string(), row["flights"].as_u64().unwrap())).collect();
    assert_eq!((printed.len(), printed), (3, expected));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

//! Three nodes with jobs, Rust and Kafka clients, and one fault after another. `tools/scripts/soak` runs it at length.
//!
//! `LOGMILL_SOAK_MINUTES` is the length, and `LOGMILL_SOAK_NODE` the path of another build of `logmill`.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{Cluster, Process, Traffic, repository, sorted};

const USUAL_LENGTH: Duration = Duration::from_secs(20);

/// From this length on, each gauge must also stay flat. In a shorter run the caches are still filling at its end.
const LONG: Duration = Duration::from_secs(600);

/// Shorter than an election, so that some writes end in doubt.
const IMPATIENCE: Duration = Duration::from_millis(600);

/// For about 140 records a second into the jobs.
const PAUSE: Duration = Duration::from_millis(250);

/// The least that a node takes, so that the caches fill during the warm-up.
const MEMORY_MIB: u64 = 128;

const SAMPLES_BETWEEN_FAULTS: u32 = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Restart,
}

/// Node 1 is only paused, so that what it leaks adds up over the whole run.
const FAULTS: [(Fault, u64); 8] = [
    (Fault::Kill, 2),
    (Fault::Pause, 1),
    (Fault::Restart, 3),
    (Fault::Pause, 2),
    (Fault::Kill, 3),
    (Fault::Pause, 1),
    (Fault::Restart, 2),
    (Fault::Pause, 3),
];

struct Gauge {
    name: &'static str,
    read: fn(&Process) -> u64,
    /// What it may gain from the second third of the run to the last, beyond a twentieth.
    slack: u64,
    /// What no sample may exceed, in a run of any length.
    limit: u64,
}

const GAUGES: [Gauge; 2] = [
    Gauge { name: "anonymous memory in KiB", read: |node| node.kib("RssAnon"), slack: 0, limit: MEMORY_MIB << 10 },
    Gauge { name: "open files", read: open_files, slack: 4, limit: 256 },
];

fn open_files(node: &Process) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().count() as u64
}

/// It lasts until records flow without the node.
async fn suffer(fault: Fault, node: &mut Process, traffic: &Traffic) {
    match fault {
        Fault::Kill => node.kill(),
        Fault::Pause => node.signal(Signal::STOP),
        Fault::Restart => assert!(node.terminate().success()),
    }
    traffic.flows().await;
    match fault {
        Fault::Kill | Fault::Restart => node.resume(),
        Fault::Pause => node.signal(Signal::CONT),
    }
}

/// Prints each gauge's median in each third of the run, of which the first is the warm-up. Returns those that grew.
///
/// Nodes 2 and 3 restart in turn, and the one that stays up takes over the work of the other. So each one's memory swings
/// by a factor of two with the faults, and their average is judged. What grows with each restart shows in both.
fn growth([first, second, third]: &[Vec<[u64; 2]>; 3]) -> Vec<String> {
    let averages = second.iter().zip(third).map(|(a, b)| [0, 1].map(|at| a[at].midpoint(b[at]))).collect();
    let mut grown = Vec::new();
    for (nodes, samples) in [("node 1", first), ("nodes 2 and 3", &averages)] {
        for (at, Gauge { name, slack, .. }) in GAUGES.iter().enumerate() {
            let thirds @ [_, before, after] = [0, 1, 2].map(|third| {
                let part = &samples[third * samples.len() / 3..(third + 1) * samples.len() / 3];
                sorted(part.iter().map(|sample| sample[at]))[part.len() / 2]
            });
            let line = format!("{nodes}, {name}: {thirds:?}");
            println!("{line}");
            grown.extend((after > before + before / 20 + slack).then_some(line));
        }
    }
    grown
}

#[test]
fn a_steady_leak_counts_as_growth_and_a_warm_up_does_not() {
    type Sample = fn(u64) -> [u64; 2];
    let run = |nodes: [Sample; 3]| growth(&nodes.map(|sample| (0..90).map(sample).collect()));
    let flat: Sample = |at| [80_000 + 1000 * at.min(30), 100 + at % 3];
    let leaking: Sample = |at| [80_000 + 400 * at, 100];
    assert_eq!(run([flat; 3]), [""; 0]);
    assert_eq!(run([leaking, flat, flat]), ["node 1, anonymous memory in KiB: [86000, 98000, 110000]"]);
    assert_eq!(run([flat, leaking, leaking]), ["nodes 2 and 3, anonymous memory in KiB: [86000, 98000, 110000]"]);
    assert_eq!(run([|at| [80_000, 100 + at / 2], flat, flat]), ["node 1, open files: [107, 122, 137]"]);
    // Work that moves from node 3 to node 2 is no growth.
    assert_eq!(run([flat, leaking, |at| [80_000 - 400 * at, 100]]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_history_holds_and_memory_and_files_stay_in_bounds_through_fault_after_fault() {
    let minutes = |text: String| Duration::from_secs_f64(60.0 * text.parse::<f64>().expect("a number of minutes"));
    let length = env::var("LOGMILL_SOAK_MINUTES").map_or(USUAL_LENGTH, minutes);
    let mut nodes = [0; 3].map(|_| Process::stopped());
    nodes.iter_mut().for_each(|node| node.program = env::var_os("LOGMILL_SOAK_NODE").map(PathBuf::from));
    let mut cluster = Cluster::found_from(nodes.into(), &format!("--memory {MEMORY_MIB}MiB")).await;
    let mut traffic = Traffic::paced(&cluster, IMPATIENCE, PAUSE).await;
    traffic.add_kcat(&cluster);

    // It copies a topic with a group and transactions until its input ends, and then checks the copy.
    let (log, mut copier) =
        (cluster[1].folder.path().join("client-log"), Command::new(repository("tools/scripts/kafka-clients")));
    copier.args(["run", "librdkafka", &cluster.kafka_addresses()]).stderr(fs::File::create(&log).unwrap());
    let mut copier = copier.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (said, complaints) = (BufReader::new(copier.stdout.take().unwrap()), || fs::read_to_string(&log).unwrap());
    assert_eq!(said.lines().next_line().await.unwrap().as_deref(), Some("midway"), "{}", complaints());

    let (began, mut samples) = (Instant::now(), [const { Vec::new() }; 3]);
    for (count, (fault, victim)) in FAULTS.into_iter().cycle().enumerate() {
        // Even the shortest run has a fault of each kind.
        if count >= 3 && began.elapsed() >= length {
            break;
        }
        suffer(fault, &mut cluster[victim], &traffic).await;
        cluster.healthy().await;
        let mut latest = Vec::new();
        for _ in 0..SAMPLES_BETWEEN_FAULTS {
            tokio::time::sleep((length / 60).min(Duration::from_secs(3))).await;
            latest = cluster.nodes.iter().map(|node| GAUGES.map(|gauge| (gauge.read)(node))).collect();
            for (value, gauge) in latest.iter().flat_map(|sample: &[u64; 2]| sample.iter().zip(&GAUGES)) {
                assert!(*value <= gauge.limit, "a node's {} is {value}, over {}", gauge.name, gauge.limit);
            }
            samples.iter_mut().zip(&latest).for_each(|(samples, sample)| samples.push(*sample));
        }
        println!("{:>5} s, {fault:?} {victim}, then [KiB, files] {latest:?}", began.elapsed().as_secs());
        assert!(copier.try_wait().unwrap().is_none(), "{}", complaints());
    }
    let grown = growth(&samples);

    // Waiting closes its input.
    assert!(copier.wait().await.unwrap().success(), "{}", complaints());
    let unacknowledged = traffic.check(&mut cluster).await;
    println!("the history holds, with {unacknowledged} writes that the impatient producer gave up");
    if length >= LONG {
        assert!(grown.is_empty(), "these grew after the warm-up: {grown:?}");
    }
}

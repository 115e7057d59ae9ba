//! Runs the driver, DuckDB and the Java programs in `peers`. Each reads one command per line, and replies with a line.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::Outcome;
use crate::process::{self, Process};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/driver");
const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka-clients");

/// The JVM heap. It is ample for the jobs' state, and close to the default of a Flink task manager.
const HEAP: &str = "-Xmx512m";

/// A larger heap, for the jobs whose state is in RocksDB.
const HEAP_BESIDE_ROCKSDB: &str = "-Xmx4g";

pub fn java(module: &str, options: &[&str], class: &str) -> Outcome<Command> {
    static BUILT: OnceLock<Result<(), String>> = OnceLock::new();
    let goals = ["--quiet", "--batch-mode", "compile", "dependency:build-classpath"];
    let build = || process::run(Command::new("mvn").args(goals).current_dir(PROJECT));
    BUILT.get_or_init(|| build().map_err(|cause| cause.to_string())).clone()?;

    let products = format!("{PROJECT}/{module}/target");
    let mut java = Command::new("java");
    java.env("CLASSPATH", format!("{products}/classes:{}", fs::read_to_string(format!("{products}/classpath"))?));
    // Keep compiler threads alive, so that their CPU time can be read at any moment.
    java.arg("-XX:-UseDynamicNumberOfCompilerThreads");
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error").args(options).arg(class);
    Ok(java)
}

pub struct Program {
    pub process: Process,
    name: &'static str,
    answers: BufReader<ChildStdout>,
    /// The folder for the program's log and state.
    pub folder: TempDir,
}

impl Program {
    pub fn driver() -> Outcome<Self> {
        let folder = TempDir::new()?;
        let built = folder.path().join("driver");
        process::run(Command::new("go").args(["build", "-o"]).arg(&built).current_dir(DRIVER))?;
        Self::start(Command::new(built), "the driver", folder)
    }

    pub fn streams() -> Outcome<Self> {
        Self::processor("kafka", "logmill.bench.StreamsPeer", &[HEAP])
    }

    pub fn flink() -> Outcome<Self> {
        Self::processor("flink", "logmill.bench.FlinkPeer", &[HEAP])
    }

    /// Starts Flink from the `flink-sql` module, because that module includes RocksDB.
    pub fn flink_for_large_state() -> Outcome<Self> {
        Self::processor("flink-sql", "logmill.bench.FlinkPeer", &[HEAP_BESIDE_ROCKSDB])
    }

    /// A heap for state has its full size from the start, because growing it would cost Flink full collections.
    pub fn flink_sql(state_heap_mebibytes: Option<u64>) -> Outcome<Self> {
        let for_state = state_heap_mebibytes.map(|size| format!("-Xms{size}m -Xmx{size}m -XX:NewRatio=3"));
        let heap: Vec<_> = for_state.as_deref().unwrap_or(HEAP_BESIDE_ROCKSDB).split(' ').collect();
        Self::processor("flink-sql", "logmill.bench.FlinkSqlPeer", &heap)
    }

    /// Starts the DuckDB that the tests use. It takes a statement on each line, and answers with rows or an error.
    pub fn duckdb() -> Outcome<Self> {
        let mut command = Command::new(CLIENTS);
        command.args(["run", "duckdb-sql", "-"]);
        Self::start(command, "DuckDB", TempDir::new()?)
    }

    /// Starts the program that keeps TPC-H's tables in both a node and DuckDB.
    pub fn tpc(pg_address: &str) -> Outcome<Self> {
        let mut command = Command::new(CLIENTS);
        command.args(["run", "tpc", pg_address]);
        Self::start(command, "TPC-H's program", TempDir::new()?)
    }

    fn processor(module: &str, class: &'static str, heap: &[&str]) -> Outcome<Self> {
        let folder = TempDir::new()?;
        let temporary = format!("-Djava.io.tmpdir={}", folder.path().display());
        Self::start(java(module, &[heap, &["-XX:+UseParallelGC", &temporary]].concat(), class)?, class, folder)
    }

    fn start(mut command: Command, name: &'static str, folder: TempDir) -> Outcome<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(folder.path().join("log"))?);
        let mut process = Process::spawn(&mut command)?;
        let answers = BufReader::new(process.0.stdout.take().ok_or("a program has no stdout")?);
        Ok(Self { process, name, answers, folder })
    }

    /// Sends a command, which is one word followed by `name=value` words.
    pub fn send(&mut self, command: &str) -> Outcome {
        self.send_line(&command.split_whitespace().collect::<Vec<_>>().join("\t"))
    }

    pub fn send_line(&mut self, line: &str) -> Outcome {
        let sent = writeln!(self.process.0.stdin.as_mut().ok_or("a program has no stdin")?, "{line}");
        sent.map_err(|_| self.stopped().into())
    }

    pub fn answer<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        let mut answer = String::new();
        match self.answers.read_line(&mut answer)? {
            0 => Err(self.stopped().into()),
            _ => Ok(serde_json::from_str(&answer)?),
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, command: &str) -> Outcome<T> {
        self.send(command).and_then(|()| self.answer())
    }

    pub fn tell(&mut self, command: &str) -> Outcome {
        self.ask(command)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn stopped(&self) -> String {
        format!("{} stopped: {}", self.name, self.log())
    }
}

//! Runs the driver and the Java programs in `peers`. Each reads one command per line, and replies with one line.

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

/// The JVM heap. It is ample for the jobs' state, and close to the default of a Flink task manager.
const HEAP: &str = "-Xmx512m";

/// A larger heap, because Nexmark's joins keep every bid.
const HEAP_FOR_JOINS: &str = "-Xmx4g";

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
        Self::processor("kafka", "logmill.bench.StreamsPeer", HEAP)
    }

    pub fn flink() -> Outcome<Self> {
        Self::processor("flink", "logmill.bench.FlinkPeer", HEAP)
    }

    /// Starts Flink from the `flink-sql` module, because that module includes RocksDB.
    pub fn flink_for_large_state() -> Outcome<Self> {
        Self::processor("flink-sql", "logmill.bench.FlinkPeer", HEAP_FOR_JOINS)
    }

    pub fn flink_sql() -> Outcome<Self> {
        Self::processor("flink-sql", "logmill.bench.FlinkSqlPeer", HEAP_FOR_JOINS)
    }

    fn processor(module: &str, class: &'static str, heap: &str) -> Outcome<Self> {
        let folder = TempDir::new()?;
        let temporary = format!("-Djava.io.tmpdir={}", folder.path().display());
        Self::start(java(module, &[heap, "-XX:+UseParallelGC", &temporary], class)?, class, folder)
    }

    fn start(mut command: Command, name: &'static str, folder: TempDir) -> Outcome<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(folder.path().join("log"))?);
        let mut process = Process::spawn(&mut command)?;
        let answers = BufReader::new(process.0.stdout.take().ok_or("a program has no stdout")?);
        Ok(Self { process, name, answers, folder })
    }

    /// Sends a command, which is one word followed by `name=value` words.
    pub fn send(&mut self, command: &str) -> Outcome {
        let line = command.split_whitespace().collect::<Vec<_>>().join("\t");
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

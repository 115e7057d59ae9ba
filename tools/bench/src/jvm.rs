//! The Java programs in `peers`, which Maven builds. Each takes a command for each line, and answers with a line.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::Outcome;
use crate::process::{self, Process};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// Ample for the jobs' state, and about the heap that Flink gives a task manager by default.
const PROCESSOR_JVM: [&str; 2] = ["-Xmx512m", "-XX:+UseParallelGC"];

/// With a young generation so large that it is seldom collected during a run at a low rate.
const DRIVER_JVM: [&str; 4] = ["-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:+UseParallelGC"];

pub fn java(module: &str, options: &[&str], class: &str) -> Outcome<Command> {
    static BUILT: OnceLock<Result<(), String>> = OnceLock::new();
    let goals = ["--quiet", "--batch-mode", "compile", "dependency:build-classpath"];
    let build = || process::run(Command::new("mvn").args(goals).current_dir(PROJECT));
    BUILT.get_or_init(|| build().map_err(|cause| cause.to_string())).clone()?;

    let products = format!("{PROJECT}/{module}/target");
    let mut java = Command::new("java");
    java.env("CLASSPATH", format!("{products}/classes:{}", fs::read_to_string(format!("{products}/classpath"))?));
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error").args(options).arg(class);
    Ok(java)
}

pub struct Jvm {
    pub process: Process,
    class: &'static str,
    answers: BufReader<ChildStdout>,
    /// For its log and its state.
    pub folder: TempDir,
}

impl Jvm {
    pub fn driver() -> Outcome<Self> {
        Self::start("kafka", &DRIVER_JVM, "logmill.bench.Driver")
    }

    pub fn streams() -> Outcome<Self> {
        Self::start("kafka", &PROCESSOR_JVM, "logmill.bench.StreamsPeer")
    }

    pub fn flink() -> Outcome<Self> {
        Self::start("flink", &PROCESSOR_JVM, "logmill.bench.FlinkPeer")
    }

    fn start(module: &str, options: &[&str], class: &'static str) -> Outcome<Self> {
        let folder = TempDir::new()?;
        let temporary = format!("-Djava.io.tmpdir={}", folder.path().display());
        let mut java = java(module, &[options, &[&temporary]].concat(), class)?;
        java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(folder.path().join("log"))?);
        let mut process = Process::spawn(&mut java)?;
        let answers = BufReader::new(process.0.stdout.take().ok_or("a JVM has no stdout")?);
        Ok(Self { process, class, answers, folder })
    }

    /// `command` is a word, and then `name=value` words.
    pub fn send(&mut self, command: &str) -> Outcome {
        let line = command.split_whitespace().collect::<Vec<_>>().join("\t");
        let sent = writeln!(self.process.0.stdin.as_mut().ok_or("a JVM has no stdin")?, "{line}");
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

    fn stopped(&self) -> String {
        format!("{} stopped: {}", self.class, fs::read_to_string(self.folder.path().join("log")).unwrap_or_default())
    }
}

//! A real `logmill serve` process, and commands run against it.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use logmill_client::Client;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::{Certs, free_address};

pub fn logmill(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_logmill"));
    command.args(arguments).env_remove("LOGMILL_SERVER").stdin(Stdio::null());
    command
}

pub struct Process {
    pub address: String,
    pub kafka_address: String,
    pub pg_address: String,
    pub folder: TempDir,
    /// More arguments for `serve`.
    pub flags: Vec<String>,
    /// More of its environment.
    pub variables: Vec<(String, String)>,
    /// The network namespace to run in.
    pub namespace: Option<String>,
    /// Another build of `logmill` to serve with.
    pub program: Option<PathBuf>,
    /// With them it has TLS, and its commands and clients are the administrator's.
    pub certs: Option<Certs>,
    /// Arguments for `prlimit`, to serve under.
    pub limits: Vec<&'static str>,
    child: Option<Child>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn stopped() -> Self {
        Self {
            address: free_address(),
            kafka_address: free_address(),
            pg_address: free_address(),
            folder: TempDir::new().unwrap(),
            flags: Vec::new(),
            variables: Vec::new(),
            namespace: None,
            program: None,
            certs: None,
            limits: Vec::new(),
            child: None,
        }
    }

    /// It does not wait for the node, since clients do.
    pub fn start() -> Self {
        let mut process = Self::stopped();
        process.resume();
        process
    }

    pub fn stopped_with(certs: &Certs) -> Self {
        let mut process = Self::stopped();
        process.certs = Some(certs.clone());
        process
    }

    /// The administrator's login, for a program that runs `logmill`.
    pub fn login_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let files = [("LOGMILL_TLS_CA", "ca"), ("LOGMILL_TLS_CERT", "admin"), ("LOGMILL_TLS_KEY", "admin-key")];
        self.certs.iter().flat_map(|certs| files.map(|(variable, name)| (variable, certs.path(name)))).collect()
    }

    /// From `/proc`, such as `VmHWM`.
    pub fn kib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix(field)).expect("the node is running");
        size.trim_matches([':', 'k', 'B']).trim().parse().unwrap()
    }

    pub fn running_threads(&self) -> usize {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let states = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        states.filter(|stat| stat.contains(") R ")).count()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn resume(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut serve = self.program.as_ref().map_or_else(|| logmill([""; 0]), Command::new);
        if let Some(namespace) = &self.namespace {
            serve = Command::new("ip");
            serve.args(["netns", "exec", namespace, env!("CARGO_BIN_EXE_logmill")]);
        }
        if !self.limits.is_empty() {
            serve = Command::new("prlimit");
            serve.args(&self.limits).arg(env!("CARGO_BIN_EXE_logmill"));
        }
        serve.args(["serve", "--listen", &self.address]).args(&self.flags).envs(self.variables.clone());
        // A namespace has no loopback, and its node must start all the same.
        serve.args(self.namespace.is_none().then(|| format!("--kafka-listen={}", self.kafka_address)));
        serve.args(self.namespace.is_none().then(|| format!("--pg-listen={}", self.pg_address)));
        if let Some(certs) = &self.certs {
            for (flag, name) in [("--tls-ca", "ca"), ("--tls-cert", "node"), ("--tls-key", "node-key")] {
                serve.arg(flag).arg(certs.path(name));
            }
        }
        serve.arg("--data-dir").arg(self.data_dir());
        self.child = Some(serve.stdout(Stdio::null()).stderr(log).spawn().unwrap());
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some())
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn kill_and_resume(&mut self) {
        self.kill();
        self.resume();
    }

    pub fn id(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// After `STOP` it waits, since the other threads run on until one of them has been scheduled to take the signal.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            retry_on_intr(|| waitid(WaitId::Pid(pid), options)).unwrap();
        }
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub fn client(&self) -> Client {
        self.certs
            .iter()
            .fold(Client::new(&self.address).unwrap(), |client, certs| client.with_security(certs.of("admin")))
    }

    /// With pipes for stdin, stdout and stderr.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = logmill(arguments);
        command.env("LOGMILL_SERVER", &self.address).envs(self.login_variables()).current_dir(self.folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn attempt(&self, arguments: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        let mut child = self.spawn(arguments);
        // A command that fails may not read all of it.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Returns stdout.
    #[track_caller]
    pub fn feed(&self, arguments: &[&str], stdin: impl AsRef<[u8]>) -> String {
        let ran = self.attempt(arguments, stdin);
        assert_eq!(ran.code, Some(0), "{arguments:?}: {}", ran.stderr);
        ran.stdout
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        self.feed(arguments, "")
    }

    /// `line` is split at its spaces.
    #[track_caller]
    pub fn say(&self, line: &str) -> String {
        self.run(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// A topic's values.
    #[track_caller]
    pub fn values(&self, topic: &str) -> Vec<serde_json::Value> {
        self.run(&["consume", topic]).lines().map(super::json).collect()
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> serde_json::Value {
        self.objects(&["job", "show", name]).remove(0)
    }

    #[track_caller]
    pub fn objects(&self, arguments: &[&str]) -> Vec<serde_json::Value> {
        self.run(&[arguments, &["--output", "json"]].concat()).lines().map(super::json).collect()
    }

    /// Asserts that the command exits with 1, prints no data, and says `wanted`.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], stdin: &str, wanted: &str) {
        let ran = self.attempt(arguments, stdin);
        assert!(
            ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains(wanted),
            "wanted `{wanted}`: {ran:?}"
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the node's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

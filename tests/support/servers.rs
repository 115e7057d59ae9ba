//! A real PostgreSQL or S3 server.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{free_address, repository, succeed, until};

pub struct Server {
    kind: &'static str,
    pub address: String,
    pub folder: TempDir,
    child: Option<Child>,
}

impl Server {
    pub fn stopped(kind: &'static str) -> Self {
        Self { kind, address: free_address(), folder: TempDir::new().unwrap(), child: None }
    }

    pub fn postgres() -> Self {
        let mut server = Self::stopped("postgres");
        server.resume();
        server
    }

    pub fn s3(bucket: &str) -> Self {
        let mut server = Self::stopped("s3");
        fs::create_dir(server.folder.path().join(bucket)).unwrap();
        server.resume();
        server
    }

    pub fn s3_variables(address: &str) -> Vec<(String, String)> {
        let endpoint = format!("http://{address}");
        let variables = [
            ("ENDPOINT", &*endpoint),
            ("ALLOW_HTTP", "true"),
            ("ACCESS_KEY_ID", "logmill"),
            ("SECRET_ACCESS_KEY", "hunter2"),
        ];
        variables.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())).into()
    }

    pub fn postgres_url(address: &str) -> String {
        format!("postgres://postgres:hunter2@{address}/postgres")
    }

    /// Returns once it answers.
    pub fn resume(&mut self) {
        let (mut command, path) = (Command::new(repository("tools/scripts/servers")), self.folder.path().join("log"));
        command.arg(self.kind).arg(self.folder.path()).arg(self.address.rsplit(':').next().unwrap());
        let log = File::create(&path).unwrap();
        self.child = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        until("the server answers", || {
            assert!(self.child.as_mut().unwrap().try_wait().unwrap().is_none(), "{:?}", fs::read_to_string(&path));
            TcpStream::connect(&self.address).is_ok()
                && (self.kind == "s3" || self.psql("SELECT 1").output().unwrap().status.success())
        });
    }

    /// As a crash. PostgreSQL's own way to that takes its backends along.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process(Pid::from_child(&child), if self.kind == "s3" { Signal::KILL } else { Signal::QUIT });
            child.wait().unwrap();
        }
    }

    fn psql(&self, statement: &str) -> Command {
        let mut psql = Command::new("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, &Self::postgres_url(&self.address)])
            .env("PGTZ", "UTC");
        psql
    }

    /// Each row has `|` between its values.
    #[track_caller]
    pub fn query(&self, statement: &str) -> Vec<String> {
        succeed(&mut self.psql(statement)).lines().map(str::to_owned).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

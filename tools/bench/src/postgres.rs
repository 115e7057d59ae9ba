//! Runs a real PostgreSQL on the local machine, and connects to any server that speaks its protocol.

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::Outcome;
use crate::process::{Process, free_addresses};

const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub async fn connect(url: &str) -> Outcome<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub struct Postgres {
    pub url: String,
    process: Process,
    _folder: TempDir,
}

impl Postgres {
    /// Returns once the server takes connections. `tuning` holds extra settings as space-separated `name=value` pairs.
    pub async fn start(tuning: &str) -> Outcome<Self> {
        let (folder, address) = (TempDir::new()?, free_addresses(1)?.remove(0));
        let mut start = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers"));
        start.arg("postgres").arg(folder.path()).arg(address.rsplit(':').next().unwrap_or_default());
        start.args(["-c", "max_wal_size=4GB"]).stderr(Stdio::null());
        start.args(tuning.split_whitespace().flat_map(|setting| ["-c", setting]));
        let url = format!("postgres://postgres:hunter2@{address}/postgres");
        let mut server = Self { url, process: Process::spawn(&mut start)?, _folder: folder };
        while let Err(cause) = connect(&server.url).await {
            if server.process.0.try_wait()?.is_some() {
                return Err(format!("PostgreSQL did not start: {cause}").into());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(server)
    }
}

impl Drop for Postgres {
    /// SIGQUIT makes the server end its other processes and free its shared memory, which SIGKILL would not.
    fn drop(&mut self) {
        let server = &mut self.process.0;
        if matches!(server.try_wait(), Ok(None)) && kill_process(Pid::from_child(server), Signal::QUIT).is_ok() {
            let _ = server.wait();
        }
    }
}

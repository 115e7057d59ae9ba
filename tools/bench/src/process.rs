//! Child processes that do not outlive the benchmark.

use std::net::TcpListener;
use std::process::{Child, Command};
use std::time::Duration;

use crate::Outcome;

/// A process is idle once it uses less than `IDLE_SHARE` of one core for `IDLE_SPAN`.
const IDLE_SHARE: f64 = 0.05;
const IDLE_SPAN: Duration = Duration::from_millis(500);
const MOST_BUSY_SPANS: u32 = 1200;

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Outcome<Self> {
        let name = command.get_program().to_owned();
        Ok(Self(command.spawn().map_err(|cause| format!("cannot run {}: {cause}", name.display()))?))
    }

    /// A size from Linux's `/proc/PID/status`, such as `VmRSS`.
    pub fn mebibytes(&self, field: &str) -> Outcome<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).ok_or("the process has ended")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }

    /// Resets the peak, `VmHWM`, to the current resident size.
    pub fn forget_peak(&self) -> Outcome {
        Ok(std::fs::write(format!("/proc/{}/clear_refs", self.0.id()), "5")?)
    }

    /// Returns the user and kernel CPU time of all the process's threads.
    pub fn cpu_seconds(&self) -> Outcome<f64> {
        cpu_seconds(&std::fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?)
    }

    /// Waits until background work such as compaction has ended, and returns `cpu_seconds`.
    pub async fn wait_until_idle(&self) -> Outcome<f64> {
        for _ in 0..MOST_BUSY_SPANS {
            let before = self.cpu_seconds()?;
            tokio::time::sleep(IDLE_SPAN).await;
            let after = self.cpu_seconds()?;
            if after - before < IDLE_SHARE * IDLE_SPAN.as_secs_f64() {
                return Ok(after);
            }
        }
        Err(format!("a process was still busy {:?} after its work had ended", IDLE_SPAN * MOST_BUSY_SPANS).into())
    }

    /// Returns the part of `cpu_seconds` that a JVM has spent on JIT compilation.
    pub fn compiling_seconds(&self) -> Outcome<f64> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        stats.filter(|stat| stat.contains(" CompilerThre")).map(|stat| cpu_seconds(&stat)).sum()
    }
}

pub fn own_cpu_seconds() -> Outcome<f64> {
    cpu_seconds(&std::fs::read_to_string("/proc/self/stat")?)
}

fn cpu_seconds(stat: &str) -> Outcome<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Runs a command to its end. Its output is shown only if it fails.
pub fn run(command: &mut Command) -> Outcome {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|cause| format!("cannot run {name}: {cause}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{name} failed: {}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat())).into())
}

pub fn free_addresses(count: u64) -> Outcome<Vec<String>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}

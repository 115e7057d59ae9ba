//! Counts what a process does. Unlike times, counts hardly drift with the machine's speed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Outcome;
use crate::process::Process;

#[derive(Clone, Copy)]
pub struct Counts {
    /// The bytes that were passed to `write` and its relatives.
    pub bytes_written: u64,
    pub context_switches: u64,
    /// The switches in which a thread waited. The others are preemptions, which depend on what else runs.
    pub voluntary_switches: u64,
}

/// A reading of a process's counters in `/proc`.
pub struct Counters {
    bytes_written: u64,
    /// Each thread's switches, and how many of them were not voluntary.
    switches_by_thread: HashMap<OsString, [u64; 2]>,
}

/// Adds up the values on those lines of a `/proc` file whose names end with `suffix`.
fn total(file: &str, suffix: &str) -> u64 {
    let fields = file.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.ends_with(suffix));
    fields.filter_map(|(_, value)| value.trim().parse::<u64>().ok()).sum()
}

impl Counters {
    /// Returns nothing if the kernel keeps no account of I/O.
    pub fn read(process: &Process) -> Outcome<Option<Self>> {
        let folder = format!("/proc/{}", process.0.id());
        let Ok(io) = fs::read_to_string(format!("{folder}/io")) else { return Ok(None) };
        let switches_by_thread = fs::read_dir(format!("{folder}/task"))?.flatten().filter_map(|thread| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            Some((
                thread.file_name(),
                ["_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|name| total(&status, name)),
            ))
        });
        Ok(Some(Self { bytes_written: total(&io, "wchar"), switches_by_thread: switches_by_thread.collect() }))
    }

    /// Linux shows switches only for living threads, so those of a thread that has ended in between are left out.
    pub fn since(&self, earlier: &Self) -> Counts {
        let [context_switches, preemptions] = [0, 1].map(|kind| {
            let before = |thread| earlier.switches_by_thread.get(thread).map_or(0, |counts| counts[kind]);
            self.switches_by_thread.iter().map(|(thread, now)| now[kind].saturating_sub(before(thread))).sum::<u64>()
        });
        let voluntary_switches = context_switches.saturating_sub(preemptions);
        Counts { bytes_written: self.bytes_written - earlier.bytes_written, context_switches, voluntary_switches }
    }
}

/// The file in which strace lists a process's system calls. Tracing slows the process, so its times mean nothing.
#[derive(Clone)]
pub struct Trace(pub PathBuf);

impl Trace {
    /// Returns the command that runs `program`, under strace if there is a trace. The program is the child either way.
    pub fn command(trace: Option<&Self>, program: &Path) -> Command {
        let Some(Self(file)) = trace else { return Command::new(program) };
        let mut strace = Command::new("strace");
        strace.args(["-D", "-f", "-qq", "-e", "signal=none", "-e", "raw=all", "-o"]).arg(file).arg(program);
        strace
    }

    /// Returns how many system calls have begun so far.
    pub fn calls(&self) -> Outcome<u64> {
        Ok(fs::read_to_string(&self.0)?.lines().filter(|line| !line.contains(" resumed>")).count() as u64)
    }
}

/// Returns how many heap allocations the node at this address has made.
pub fn allocations(address: &str) -> Outcome<u64> {
    let (mut node, mut page) = (TcpStream::connect(address)?, String::new());
    node.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    node.read_to_string(&mut page)?;
    let count = page.lines().find_map(|line| line.strip_prefix("logmill_allocations_total")?.rsplit(' ').next());
    Ok(count.ok_or("the node's metrics have no count of allocations")?.parse::<f64>()? as u64)
}

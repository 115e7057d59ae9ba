//! What any test may need, also in a binary that starts no node of its own.

use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// Only a test that would otherwise hang waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// A path in the repository.
pub fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs a program to its end, and returns its stdout.
#[track_caller]
pub fn succeed(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {stdout}\n{stderr}");
    stdout
}

/// Looks again and again until it is so, in a test that has no runtime.
#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_so() {
        assert!(began.elapsed() < DEADLINE, "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Reserves a port among all test processes until this one ends, by holding a socket that is named after it.
fn reserve(port: u32) -> bool {
    let name = SocketAddr::from_abstract_name(format!("logmill-test-port-{port}")).unwrap();
    UnixDatagram::bind_addr(&name).map(std::mem::forget).is_ok()
}

/// Below the ports that the system hands out, so that nothing takes it while its node restarts.
pub fn free_address() -> String {
    let ports = (0..20_000).map(|tried| 10_000 + (std::process::id() % 400 * 50 + tried) % 20_000);
    let mut addresses = ports.filter(|port| reserve(*port)).map(|port| format!("127.0.0.1:{port}"));
    addresses.find(|address| TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()).unwrap()
}

/// `LOGMILL_SEEDS=100..200` takes the place of `usual`.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("LOGMILL_SEEDS") else { return usual };
    let (from, to) = seeds.split_once("..").expect("LOGMILL_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

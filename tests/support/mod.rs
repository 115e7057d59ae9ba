mod answers;
mod certs;
mod cluster;
mod namespaces;
mod process;
mod relay;
mod servers;
mod traffic;

use std::time::Duration;

pub use answers::{assert_same_rows, seeds};
pub use certs::Certs;
pub use cluster::Cluster;
pub use logmill_story::{Setup, Simulated, batch};
pub use namespaces::Namespaces;
pub use process::{Process, free_address, logmill};
pub use relay::{Moment, Relay};
pub use servers::Server;
pub use traffic::Traffic;

/// Only a test that would otherwise hang waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Looks again and again until `probe` finds something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    tokio::time::timeout(DEADLINE, looking).await.unwrap_or_else(|_| panic!("it never happened: {what}"))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

pub fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap_or_else(|cause| panic!("{cause}: {text}"))
}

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

/// The path of `tests/processor`, built as Wasm.
pub fn scripted_module() -> &'static str {
    static BUILT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        succeed(std::process::Command::new(repository("tools/scripts/wasm")).arg("logmill-scripted"))
    });
    BUILT.trim_end()
}

/// As [`eventually`], for a test that has no runtime.
#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_so() {
        assert!(began.elapsed() < DEADLINE, "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

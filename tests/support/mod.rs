mod answers;
mod basics;
mod certs;
mod cluster;
mod namespaces;
mod process;
mod relay;
mod servers;
mod traffic;

use std::time::Duration;

pub use answers::assert_same_rows;
pub use basics::{DEADLINE, free_address, repository, seeds, succeed, until};
pub use certs::Certs;
pub use cluster::Cluster;
pub use logmill_story::{Setup, Simulated, batch};
pub use namespaces::Namespaces;
pub use process::{Process, logmill};
pub use relay::{Moment, Relay};
pub use servers::Server;
pub use traffic::Traffic;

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

/// The path of `tests/processor`, built as Wasm.
pub fn scripted_module() -> &'static str {
    static BUILT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        succeed(std::process::Command::new(repository("tools/scripts/wasm")).arg("logmill-scripted"))
    });
    BUILT.trim_end()
}

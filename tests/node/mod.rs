//! One node under the loads and faults that a job, a client, a disk or a clock can bring.

mod clock;
mod disk;
mod jobs;
mod memory;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::{Certs, Process};

fn start(flags: &str) -> Process {
    let mut node = Process::stopped();
    node.flags = flags.split_whitespace().map(str::to_owned).collect();
    node.resume();
    node
}

async fn get(node: &Process, path: &str) -> reqwest::Response {
    Certs::make(&[]).http(None).get(format!("http://{}/{path}", node.address)).send().await.unwrap()
}

/// What the files under `path` whose names end so take on disk. Files with several names count once.
fn disk_bytes(path: &Path, ending: &str) -> u64 {
    let (mut folders, mut sizes) = (vec![path.to_owned()], std::collections::BTreeMap::new());
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(metadata) if metadata.is_dir() => folders.push(entry.path()),
                Ok(metadata) if entry.path().to_string_lossy().ends_with(ending) => {
                    sizes.insert(metadata.ino(), metadata.blocks() * 512);
                }
                _ => {}
            }
        }
    }
    sizes.values().sum()
}

//! Nodes in network namespaces of their own, on a bridge. The test itself runs in new user, network and mount
//! namespaces, so it needs no root and changes nothing outside.

use std::path::Path;
use std::process::Command;

use super::Process;

const INSIDE: &str = "LOGMILL_TEST_NAMESPACE";

pub struct Namespaces;

fn run(line: &str) {
    let mut words = line.split_whitespace();
    let ran = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(ran.status.success(), "{line}: {ran:?}");
}

impl Namespaces {
    /// Runs the calling test again inside the namespaces, and gives `None` once that has passed.
    pub fn enter() -> Option<Self> {
        if std::env::var_os(INSIDE).is_some() {
            return Some(Self);
        }
        let test = std::thread::current().name().unwrap().to_owned();
        let mut again = Command::new("unshare");
        again
            .args(["--map-root-user", "--net", "--mount"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", &test]);
        let ran = again
            .env(INSIDE, "1")
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        assert!(ran.status.success() && printed.contains("1 passed"), "{printed}");
        None
    }

    pub fn nodes(&self, count: u64) -> Vec<Process> {
        for line in ["mount -t tmpfs tmpfs /run", "ip link add hub up type bridge", "ip link set lo up"] {
            run(line);
        }
        run("ip address add 10.7.0.100/24 dev hub");
        let node = |id| {
            run(&format!("ip netns add node{id}"));
            run(&format!("ip link add to{id} up master hub type veth peer name eth0 netns node{id}"));
            run(&format!("ip -netns node{id} address add 10.7.0.{id}/24 dev eth0"));
            run(&format!("ip -netns node{id} link set eth0 up"));
            let mut node = Process::stopped();
            (node.address, node.namespace) = (format!("10.7.0.{id}:7450"), Some(format!("node{id}")));
            node.flags.push("--insecure".to_owned());
            node
        };
        (1..=count).map(node).collect()
    }

    /// What `from` sends to `to` goes to a network card that does not exist.
    pub fn cut(&self, from: u64, to: u64) {
        run(&format!("ip -netns node{from} neighbour replace 10.7.0.{to} lladdr 02:00:00:00:00:99 dev eth0"));
    }

    pub fn mend(&self, from: u64) {
        run(&format!("ip -netns node{from} neighbour flush dev eth0 nud all"));
    }

    /// Puts a file system of this size, in memory, at `folder`.
    pub fn set_disk_size(&self, folder: &Path, size: &str) {
        let is_new = std::fs::create_dir(folder).is_ok();
        run(&format!(
            "mount -t tmpfs -o {}size={size} tmpfs {}",
            if is_new { "" } else { "remount," },
            folder.display()
        ));
    }
}

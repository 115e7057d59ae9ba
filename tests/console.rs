//! The web console in Chromium, and the demo that shows it. `tests/browser` has the steps.

use std::process::{Command, Stdio};

use logmill_client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Certs, eventually, logmill, repository, succeed};

#[test]
#[ignore = "it needs a browser"]
fn it_works_in_a_real_browser() {
    succeed(Command::new(repository("tools/scripts/console")).args(["test", env!("CARGO_BIN_EXE_logmill")]));
}

#[tokio::test]
async fn the_demo_keeps_running_with_live_results_and_serves_every_file_of_the_console() {
    let mut demo = tokio::process::Command::from(logmill(["demo", "--keep"]));
    let mut demo = demo.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(demo.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let (client, http) =
        (Client::new(url.trim_start_matches("http://").trim_end_matches('/')).unwrap(), Certs::make(&[]).http(None));
    eventually("a window closes", async || {
        (client.job("busiest_hours").await.unwrap().records.written > 0).then_some(())
    })
    .await;
    for file in std::fs::read_dir(repository("broker/gateways/console")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let served = http.get(format!("{url}console/{name}")).send().await.unwrap().text().await.unwrap();
        assert!(name.ends_with(".d.ts") || served == std::fs::read_to_string(&file).unwrap(), "{name}");
    }
    kill_process(Pid::from_raw(demo.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().success());
}

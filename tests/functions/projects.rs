//! The examples, and the project that `logmill function new` writes.

use std::process::Command;

use serde_json::json;

use crate::support::{Process, repository, scripted_module, succeed};

#[test]
fn the_examples_give_their_results() {
    for example in ["fraud", "sales"] {
        let mut run = Command::new(repository(&format!("examples/{example}/run")));
        assert!(succeed(run.env("LOGMILL_BIN", env!("CARGO_BIN_EXE_logmill"))).contains("---"));
    }
}

#[test]
fn a_new_project_passes_its_tests_and_runs_as_the_manual_says() {
    // That installs the target.
    scripted_module();
    let node = Process::start();
    let manual = include_str!("../../docs/functions.md").split("```sh\n").nth(1).and_then(|it| it.split("```").next());
    let script =
        manual.unwrap().replace("logmill serve &\n", "").replace("rustup target add wasm32-unknown-unknown\n", "");
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_logmill")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-euc", &script]).current_dir(node.folder.path()).env_remove("CARGO_TARGET_DIR");
    // This keeps the compiled dependencies from one run to the next.
    shell.env("CARGO_BUILD_BUILD_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/new-project"));
    shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    assert!(succeed(shell.env("LOGMILL_SERVER", &node.address)).contains("2 passed"));
    assert_eq!(node.values("totals").pop(), Some(json!({ "user": "a", "clicks": 2 })));
    node.refuses(&["function", "new", "counter"], "", "exists");
}

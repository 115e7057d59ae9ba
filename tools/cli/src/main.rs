//! The `logmill` binary: a node, and the commands that talk to one.

fn main() -> std::process::ExitCode {
    logmill::Embedded::new().run_command_line()
}

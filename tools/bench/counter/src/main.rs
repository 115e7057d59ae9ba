//! The `logmill` binary with the counter processor built in.

fn main() -> std::process::ExitCode {
    logmill::Embedded::new().processor::<logmill_counter::Counter>("counter").run_command_line()
}

//! The `logmill sql` command.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use logmill_client::Client;

use super::shell;
use super::sql_script::{read_script, run_script};
use crate::failure::Outcome;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Statements, with `;` between them. Without any, a shell starts, or stdin is read if it is no terminal
    #[arg(allow_hyphen_values = true, value_parser = not_a_flag)]
    statements: Option<String>,

    /// Read the statements from a file
    #[arg(short, long, conflicts_with = "statements")]
    file: Option<PathBuf>,
}

/// Statements may begin with a `--` comment, but a mistyped flag must not pass for one.
fn not_a_flag(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') { Err("there is no such option") } else { Ok(text.to_owned()) }
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let file = args.file.as_deref().filter(|path| path.as_os_str() != "-");
    let script = match (args.statements, file) {
        (Some(statements), _) => statements,
        (None, None) if io::stdin().is_terminal() => return shell::run(client, output).await,
        (None, file) => read_script(file)?,
    };
    run_script(client, output, &script, file).await
}

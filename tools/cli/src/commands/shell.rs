//! The interactive SQL shell.

use std::path::PathBuf;

use logmill_client::Client;
use logmill_types::statements;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::sql_script::run_script;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, note};

const HELP: &str =
    "End a statement with `;`. Try SHOW TABLES; DESCRIBE name; or SELECT. Ctrl-C cancels, and Ctrl-D leaves.";

pub async fn run(client: &Client, output: Output) -> Outcome {
    let no_terminal = |cause: ReadlineError| Failure::new(format!("cannot use the terminal: {cause}"));
    client.cluster().await?;
    let mut editor = DefaultEditor::new().map_err(no_terminal)?;
    // History is a convenience, so a home folder that cannot hold it is no error.
    let history = std::env::home_dir().map(|home: PathBuf| home.join(".logmill_history"));
    history.iter().for_each(|path| _ = editor.load_history(path));
    note(HELP);

    let mut script = String::new();
    loop {
        let line = match editor.readline(if script.is_empty() { "logmill> " } else { "      -> " }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                script.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(no_terminal(cause)),
        };
        match line.trim().trim_end_matches(';').to_lowercase().as_str() {
            "exit" | "quit" | "\\q" if script.is_empty() => return Ok(()),
            "help" | "\\?" if script.is_empty() => note(HELP),
            _ => script = script + &line + "\n",
        }
        match statements::split(&script).last() {
            Some(last) if !last.terminated => continue,
            Some(_) => {
                if !statements::split(&script).iter().any(|statement| statement.names_a_secret()) {
                    let _ = editor.add_history_entry(script.trim_end());
                    history.iter().for_each(|path| _ = editor.append_history(path));
                }
                tokio::select! {
                    outcome = run_script(client, output, &script, None) => match outcome {
                        Err(Failure::Error(error)) => note(format_args!("error: {error}")),
                        other => other?,
                    },
                    _ = tokio::signal::ctrl_c() => note("cancelled"),
                }
            }
            None => {}
        }
        script.clear();
    }
}

//! The `logmill test` command.

use std::path::{Path, PathBuf};

use logmill_client::Result;
use logmill_story::{Difference, Setup, Story};
use logmill_types::units::counted;
use serde_json::json;

use super::sql_script::read_script;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, harmless, note, print};

#[derive(clap::Args)]
#[command(after_help = "A file has commands, each followed by the lines that it should print, after `> `:

  sql CREATE TABLE clicks (page STRING)
  produce clicks {\"page\":\"/\"} ;; {\"page\":\"/\"}
  view hits AS SELECT page, count(*) AS n FROM clicks GROUP BY page
  > / 2

docs/testing.md has all the commands.")]
pub struct Args {
    /// Each runs on a node of its own
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Cut the node's power after every command
    #[arg(long)]
    power_cuts: bool,
}

fn read(path: &Path) -> Result<Story> {
    let beside = |name: &str| read_script(Some(&path.with_file_name(name)));
    Story::parse(&read_script(Some(path))?, beside).map_err(|error| error.context(path.display()))
}

pub async fn run(output: Output, args: Args) -> Outcome {
    let (stories, mut has_failed) = (args.files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?, false);
    for (path, story) in args.files.iter().zip(stories) {
        let (file, differences) = (path.to_string_lossy(), story.tell(Setup::for_users(), args.power_cuts).await?);
        for difference @ Difference { line, command, expected, printed } in &differences {
            let fields =
                json!({"file": file, "line": line, "command": command, "expected": expected, "printed": printed});
            match output.result(&fields, || print(harmless(&format!("{file}:{difference}")))) {
                Ok(()) | Err(Failure::ClosedPipe) => {}
                failed => return failed,
            }
        }
        let commands = counted(story.command_count() as u64, "command");
        match differences.len() {
            0 => note(format_args!("{file}: {commands} passed")),
            failed => note(format_args!("{file}: {failed} of {commands} failed")),
        }
        has_failed |= !differences.is_empty();
    }
    if has_failed { Err(Failure::Differs) } else { Ok(()) }
}

//! The `logmill apply` command. The node plans the steps, and this runs them one statement at a time.

use std::path::PathBuf;
use std::time::Duration;

use logmill_client::{Client, Error, SqlEvent};
use logmill_types::statements;
use logmill_types::units::counted;
use serde::{Deserialize, Serialize};

use super::sql_script::{read_script, rows_of};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Progress, harmless, note};

const RECHECK_AFTER: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Files of CREATE, ALTER … SET and COMMENT ON statements, in any order. `-` is stdin
    #[arg(required = true)]
    files: Vec<PathBuf>,

    /// Only show the plan, and exit with 3 if it would change anything
    #[arg(long)]
    dry_run: bool,

    /// Also drop the tables, views, jobs, sinks and indexes that the files lack, and reset the settings and
    /// annotations that they lack. A table's topic is kept
    #[arg(long)]
    prune: bool,
}

#[derive(Deserialize, Serialize)]
struct Step {
    /// The statement's number among all, from 1. A drop has none.
    #[serde(skip_serializing)]
    statement: String,
    action: String,
    kind: String,
    name: String,
    detail: String,
    #[serde(skip_serializing)]
    sql: String,
}

/// The statements of all files, and where each one is.
#[derive(Default)]
struct Script {
    text: String,
    places: Vec<String>,
}

impl Script {
    fn read(files: &[PathBuf]) -> Outcome<Self> {
        let mut script = Self::default();
        for file in files {
            for statement in statements::split(&read_script(Some(file.as_path()).filter(|it| it.as_os_str() != "-"))?) {
                let place = script.places.push_mut(format!("{}, line {}", file.display(), statement.line));
                // An open quote or comment would swallow the next file.
                if statements::split(&format!("{}\n;x", statement.text)).len() != 2 {
                    return Err(Failure::new(format!("{place}: a quote or a comment is never closed")));
                }
                script.text += &format!("{}\n;\n", statement.text);
            }
        }
        Ok(script)
    }

    /// Says which statement a step comes from.
    fn locate(&self, step: &Step) -> String {
        let place = step.statement.parse().ok().and_then(|number: usize| self.places.get(number.checked_sub(1)?));
        let subject = (!step.name.is_empty()).then(|| format!("{} `{}`", step.kind, step.name));
        place.cloned().into_iter().chain(subject).collect::<Vec<_>>().join(": ")
    }
}

/// Returns the plan. Unless this is a dry run, it first waits for any rebuild that an interrupted run has left.
async fn plan(client: &Client, script: &Script, args: &Args) -> Outcome<Vec<Step>> {
    let statement =
        format!("EXPLAIN APPLY '{}'{}", script.text.replace('\'', "''"), if args.prune { " PRUNE" } else { "" });
    let mut progress = Progress::start();
    loop {
        let steps: Vec<Step> = rows_of(client, &statement).await?;
        let Some(wait) = steps.iter().find(|step| step.action == "wait" && !args.dry_run) else { return Ok(steps) };
        progress.show(|| harmless(&wait.detail));
        tokio::time::sleep(RECHECK_AFTER).await;
    }
}

async fn run_step(client: &Client, step: &Step) -> Result<(), Error> {
    for statement in statements::split(&step.sql) {
        let mut result = client.sql(statement.text).await?;
        while let Some(event) = result.next().await? {
            if let SqlEvent::Notice(notice) = event {
                note(harmless(&notice));
            }
        }
    }
    Ok(())
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let script = Script::read(&args.files)?;
    if script.places.is_empty() {
        return Err(Failure::new("the files have no statement".to_owned()));
    }
    let steps = plan(client, &script, &args).await?;
    let refused: Vec<_> = steps.iter().filter(|step| step.action == "refused").collect();
    if !refused.is_empty() {
        refused.iter().for_each(|step| note(harmless(&format!("{}: {}", script.locate(step), step.detail))));
        return Err(Failure::new(format!(
            "nothing was changed, since {} cannot be applied",
            counted(refused.len() as u64, "statement")
        )));
    }
    let shown = output.list(&steps, ["action", "kind", "name", "detail"], |step| {
        [&step.action, &step.kind, &step.name, &step.detail].map(String::clone)
    });
    // The steps must still run if nobody reads the plan.
    if !matches!(shown, Err(Failure::ClosedPipe)) {
        shown?;
    }
    let changes: Vec<_> = steps.iter().filter(|step| step.action != "unchanged").collect();
    let count = counted(changes.len() as u64, "change");
    if changes.is_empty() {
        note("nothing to change");
        return Ok(());
    } else if args.dry_run {
        note(format_args!("{count} to make. This was a dry run"));
        return Err(Failure::Differs);
    }
    for (done, step) in changes.iter().enumerate() {
        let context = format!("stopped after {done} of {count}, at {}", script.locate(step));
        run_step(client, step).await.map_err(|error| error.context(context))?;
    }
    note(format_args!("made {count}"));
    Ok(())
}

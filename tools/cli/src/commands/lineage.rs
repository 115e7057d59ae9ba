//! The `logmill lineage` command.

use logmill_client::{Client, ErrorKind};
use serde::{Deserialize, Serialize};

use super::sql_script::{quoted_name, rows_of};
use crate::failure::Outcome;
use crate::output::{Output, note};

#[derive(clap::Args)]
pub struct Args {
    /// A table, a view, a job, a sink or a topic, or one of its columns
    #[arg(value_name = "NAME[.COLUMN]")]
    name: String,

    /// Show where its data goes, and not where it comes from
    #[arg(long)]
    downstream: bool,
}

/// A step that data takes. The owner and the labels are those of the target.
#[derive(Deserialize, Serialize)]
struct Edge {
    source_kind: String,
    source: String,
    source_column: String,
    target_kind: String,
    target: String,
    target_column: String,
    owner: String,
    labels: String,
}

fn place(kind: &str, name: &str, column: &str) -> String {
    if column.is_empty() { format!("{name} ({kind})") } else { format!("{name}.{column}") }
}

pub async fn run(client: &Client, output: Output, Args { name, downstream }: Args) -> Outcome {
    let ask = async |name: String| {
        rows_of::<Edge>(client, &format!("SHOW LINEAGE {name}{}", if downstream { " DOWNSTREAM" } else { "" })).await
    };
    // A name may itself have a dot, so it is first tried whole.
    let edges = match (ask(quoted_name(&name)).await, name.rsplit_once('.')) {
        (Err(error), Some((table, column))) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden) => {
            ask(format!("{}.{}", quoted_name(table), quoted_name(column))).await?
        }
        (edges, _) => edges?,
    };
    if edges.is_empty() {
        note(if downstream { "nothing is made from it" } else { "it is computed from no other column" });
        return Ok(());
    }
    output.list(&edges, ["from", "to", "owner", "labels"], |it| {
        let from = place(&it.source_kind, &it.source, &it.source_column);
        [from, place(&it.target_kind, &it.target, &it.target_column), it.owner.clone(), it.labels.clone()]
    })
}

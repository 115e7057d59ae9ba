//! The `logmill erase` command.

use logmill_client::Client;
use serde::{Deserialize, Serialize};

use super::sql_script::{quoted_name, rows_of};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, note};

#[derive(clap::Args)]
pub struct Args {
    table: String,

    /// The records to erase, as a SQL condition such as "email = 'ann@example.com'"
    #[arg(long = "where", value_name = "CONDITION")]
    condition: String,
}

#[derive(Deserialize, Serialize)]
struct Finding {
    result: String,
    kind: String,
    name: String,
    detail: String,
}

pub async fn run(client: &Client, output: Output, Args { table, condition }: Args) -> Outcome {
    let report: Vec<Finding> =
        rows_of(client, &format!("ERASE FROM {} WHERE {condition}", quoted_name(&table))).await?;
    output.list(&report, ["result", "kind", "name", "detail"], |it| {
        [&it.result, &it.kind, &it.name, &it.detail].map(String::clone)
    })?;
    if report.iter().any(|it| it.result == "not reached") {
        note("the cluster may still have some of the data: see what was not reached");
        return Err(Failure::Differs);
    }
    Ok(())
}

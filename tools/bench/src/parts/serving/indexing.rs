//! Measures the CPU that a keyed view takes with its index, and that of a twin whose DOUBLE key gets no index.

use std::collections::BTreeSet;

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::accounts::{self, Accounts};
use crate::logmill::{self, Logmill};
use crate::report::{Figures, Measure, Table};
use crate::workload::Event;
use crate::{Args, Outcome, postgres};

pub const WITH: &str = "with the index";
pub const WITHOUT: &str = "without it";

/// The number of keys in the benchmark's other running counts.
const FEW_KEYS: u64 = 1000;

/// Fails unless the view accounts for every event, with each amount under the right key.
async fn check_totals(session: &Client, accounts: Accounts, events: u64) -> Outcome {
    let query = "SELECT sum(n), sum((CAST(account AS BIGINT) % 1000 + 1) * total) FROM totals";
    let row = session.query_one(query, &[]).await?;
    let weighted: i64 = (0..events).map(|event| (accounts.key_of(event) % 1000 + 1) * accounts.amount_of(event)).sum();
    let (found, expected) = ([row.try_get::<_, i64>(0)?, row.try_get::<_, i64>(1)?], [events as i64, weighted]);
    if found == expected { Ok(()) } else { Err(format!("`totals` sums to {found:?}, and not {expected:?}").into()) }
}

/// Whether the view's key is indexed. Only then can the view have an index on another column.
async fn has_index(session: &Client) -> Outcome<bool> {
    match session.batch_execute("CREATE INDEX ON totals (n)").await {
        Ok(()) => Ok(true),
        Err(refusal) if refusal.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}

/// Returns the nanoseconds of CPU for each stored event, from the view's creation until a new node is idle again.
async fn cost(accounts: Accounts, events: u64, is_indexed: bool) -> Outcome<f64> {
    // A record's key must be the text of the view's key, such as `7.0`. Otherwise only the twin would shuffle its rows.
    let (key_type, key_ending) = if is_indexed { ("BIGINT", "") } else { ("DOUBLE", ".0") };
    let keyed = accounts.events_in(0..events).map(|Event { user, json }| Event { user: user + key_ending, json });
    let node = Logmill::start(1).await?;
    node.sql(&accounts::table(key_type)).await?;
    logmill::load(&node.client, "payments", keyed).await?;
    let session = postgres::connect(&node.pg_url()).await?;
    rustix::fs::sync();

    let before = node.first_node().wait_until_idle().await?;
    node.sql(accounts::VIEW).await?;
    session.batch_execute("WAIT totals").await?;
    let spent = node.first_node().wait_until_idle().await? - before;

    check_totals(&session, accounts, events).await?;
    if has_index(&session).await? != is_indexed {
        return Err("this comparison needs an index for a BIGINT key, and none for a DOUBLE key".into());
    }
    Ok(spent * 1e9 / events as f64)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    figures.forget(Table::Indexing);
    for keys in args.state_keys.iter().copied().chain([FEW_KEYS]).collect::<BTreeSet<_>>() {
        let mut costs = [Vec::new(), Vec::new()];
        for is_indexed in (0..args.repeats).flat_map(|_| [false, true]) {
            costs[usize::from(is_indexed)].push(cost(Accounts { keys }, 4 * args.events, is_indexed).await?);
        }
        for (name, costs) in [WITHOUT, WITH].into_iter().zip(costs) {
            figures.record((Table::Indexing, &super::case(keys), name), Measure::Cost, costs)?;
        }
    }
    Ok(())
}

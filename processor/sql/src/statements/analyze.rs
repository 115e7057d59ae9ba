//! Runs EXPLAIN ANALYZE, which says where a running job or a query spends its time.

use std::time::Instant;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
use logmill_types::Result;
use logmill_types::admin::{JobInfo, SqlReply};
use logmill_types::units::{counted, format_duration};

use super::text_rows;
use crate::binder::Settings;
use crate::error::SqlResult;
use crate::session::Session;

pub(crate) const COLUMNS: [&str; 4] = ["operator", "rows", "cpu_ms", "state_bytes"];

fn millis(micros: u64) -> String {
    format!("{:.1}", micros as f64 / 1e3)
}

pub(super) async fn of_job(session: &Session, name: &str) -> Result<SqlReply> {
    let JobInfo { operators, read_rate, arrival_rate, lag, catch_up_seconds, explanation, .. } =
        session.broker.job_info(name).await?;
    let rows = operators
        .into_iter()
        .map(|it| [it.name, it.rows.to_string(), millis(it.cpu_micros), it.state_bytes.to_string()]);
    let outlook = match catch_up_seconds {
        _ if lag == 0 => "It has caught up".to_owned(),
        Some(seconds) => format!("It needs about {} for its lag of {lag}", format_duration(seconds as i64 * 1000)),
        None => format!("It is not gaining on its lag of {lag}"),
    };
    let rates = format!("It reads {} a second, while {arrival_rate} arrive. {outlook}.", counted(read_rate, "record"));
    Ok(SqlReply { notices: vec![rates, explanation], ..text_rows(COLUMNS, rows) })
}

/// Adds a row for each operator that measures its work, inputs first.
fn add_operators(plan: &dyn ExecutionPlan, rows: &mut Vec<[String; 4]>) {
    plan.children().into_iter().for_each(|input| add_operators(&**input, rows));
    let Some(metrics) = plan.metrics().filter(|metrics| metrics.output_rows().is_some()) else { return };
    let name = datafusion::physical_plan::displayable(plan).one_line().to_string();
    let (count, nanos) = (metrics.output_rows().unwrap_or(0), metrics.elapsed_compute().unwrap_or(0));
    let memory = ["peak_mem_used", "build_mem_used"].iter().find_map(|name| metrics.sum_by_name(name));
    let memory = memory.map_or(0, |memory| memory.as_usize());
    rows.push([
        name.trim().replacen("Exec", "", 1),
        count.to_string(),
        millis(nanos as u64 / 1000),
        memory.to_string(),
    ]);
}

pub(super) async fn of_query(session: &Session, query: &Query) -> Result<SqlReply> {
    let (began, query) = (Instant::now(), session.plan(query, Settings::default()).await?);
    let (plan, batches) = query.start(query.plan.clone()).await?;
    let count = batches.try_fold(0, async |count, batch| Ok(count + batch.num_rows() as u64)).await.sql()?;
    let mut rows = Vec::new();
    add_operators(&*plan, &mut rows);
    let took = millis(began.elapsed().as_micros() as u64);
    let summary = format!("It gave {} in {took} ms, which includes reading its tables.", counted(count, "row"));
    Ok(SqlReply { notices: [vec![summary], query.findings.notices()].concat(), ..text_rows(COLUMNS, rows) })
}

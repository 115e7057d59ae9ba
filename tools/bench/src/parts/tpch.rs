//! Keeps TPC-H's 22 queries up to date together, and compares the cost of a change with running them again in DuckDB.

use serde_json::{Value, json};

use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{DUCKDB, LOGMILL};
use crate::{Args, Outcome};

pub const MEMORY_MEBIBYTES: f64 = 4096.0;
const CHANGED_SHARE: f64 = 0.001;

pub const BUILD: &str = "create the views over all rows";
pub const CHANGE: &str = "change 0.1% of the rows";

fn require_right(suite: &mut Program) -> Outcome {
    let verdict: Value = suite.ask("check")?;
    if verdict["right"] == 22 { Ok(()) } else { Err(format!("TPC-H differs from DuckDB: {verdict}").into()) }
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let logmill = Logmill::start_with(1, &["--memory", "4GiB"]).await?;
    let (node, mut suite) = (logmill.first_node(), Program::tpc(logmill.pg_address())?);
    eprintln!("TPC-H has {} rows", suite.ask::<u64>(&format!("load tpch {}", args.tpch_scale))?);
    let loaded = node.wait_until_idle().await?;
    let refusals: Value = suite.ask("create")?;
    if refusals != json!({}) {
        return Err(format!("some of TPC-H's queries were refused: {refusals}").into());
    }
    suite.ask::<Value>("wait")?;
    figures.record((Table::TpcH, BUILD, LOGMILL), Measure::CpuSeconds, [node.wait_until_idle().await? - loaded])?;
    figures.record((Table::TpcH, BUILD, LOGMILL), Measure::PeakMemory, [node.mebibytes("VmHWM")?])?;
    require_right(&mut suite)?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    node.forget_peak()?;
    for _ in 0..args.repeats {
        let before = node.wait_until_idle().await?;
        suite.ask::<u64>(&format!("change {CHANGED_SHARE}"))?;
        suite.ask::<Value>("wait")?;
        ours.push(node.wait_until_idle().await? - before);
        theirs.push(suite.ask("rerun")?);
    }
    figures.record((Table::TpcH, CHANGE, LOGMILL), Measure::CpuSeconds, ours)?;
    figures.record((Table::TpcH, CHANGE, LOGMILL), Measure::PeakMemory, [node.mebibytes("VmHWM")?])?;
    figures.record((Table::TpcH, CHANGE, DUCKDB), Measure::CpuSeconds, theirs)?;
    require_right(&mut suite)
}

//! Decides whether a recomputation would give the same rows as a job, and which of those rows the view should have yet.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Volatility, lit};
use logmill_catalog::Job;
use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::names::fold_case;
use logmill_types::step::TaskSummary;
use logmill_types::time::{END, Millis, format_time, is_time, shifted};

use super::cannot_judge;
use crate::batch::TopicTable;
use crate::error::SqlResult;
use crate::plan::{Call, Emit, Keeping, Measure, Numbering, Op, Plan, Start};
use crate::streaming::{Kind, Streaming};
use crate::window::Bound;

fn operators(plan: &Plan) -> impl Iterator<Item = &Op> {
    plan.nodes.iter().map(|node| &node.op)
}

fn calls(op: &Op) -> &[Call] {
    match op {
        Op::Aggregate { calls, .. } => calls,
        Op::Over(over) => &over.calls,
        Op::OverWindow(over) => &over.calls,
        _ => &[],
    }
}

pub(super) fn require_repeatable(plan: &Plan) -> Result<()> {
    let is_estimate =
        |call: &Call| matches!(call.measure, Measure::DistinctEstimate | Measure::Percentile { approximate: true, .. });
    let obstacle = |op: &Op| match op {
        _ if plan.state_ttl.is_some() && op.can_forget() => Some("`state_ttl` makes it forget keys by the clock"),
        _ if calls(op).iter().any(|call| !call.is_retired && is_estimate(call)) => {
            Some("it has an approximate aggregate")
        }
        Op::Pattern(_) => Some("the batch engine has no MATCH_RECOGNIZE"),
        Op::Temporal(_) | Op::Lookup(_) => Some("the batch engine has no temporal join"),
        Op::Rank(rank) if rank.keeping == Keeping::First => {
            Some("its rows depend on the order in which records arrived")
        }
        Op::Over(over) if !over.sequence.waits => Some("its rows depend on the order in which records arrived"),
        _ => None,
    };
    operators(plan).find_map(obstacle).map_or(Ok(()), |why| Err(cannot_judge(why)))
}

pub(crate) fn require_deterministic(plan: &LogicalPlan) -> Result<()> {
    let mut found = None;
    let mut look = |expr: &Expr| {
        if let Expr::ScalarFunction(call) = expr
            && call.func.signature().volatility != Volatility::Immutable
        {
            found = Some(call.name().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut look))).sql()?;
    found.map_or(Ok(()), |name| Err(cannot_judge(format!("it is not deterministic, since it calls `{name}()`"))))
}

pub(super) fn breaks_ties(plan: &Plan) -> bool {
    let picks = |op: &Op| {
        matches!(op, Op::Over(_) | Op::OverWindow(_) | Op::AsOfJoin(_))
            || matches!(op, Op::Rank(rank) if rank.numbering == Numbering::RowNumber)
    };
    operators(plan).any(|op| picks(op) || calls(op).iter().any(|call| !call.order.is_empty()))
}

/// Fails for a replaced job, unless the check covers only windows that began after all of the old definition's records.
pub(super) fn require_one_definition(job: &Job, plan: &Plan, from: Option<(&Column, Millis)>) -> Result<()> {
    let Some(mixed_until) = job.mixed_until else { return Ok(()) };
    let delay = plan.sources().iter().filter_map(|source| Some(source.event_time.as_ref()?.delay)).max();
    let keeps_only_windows =
        plan.windows().len() == 1 && operators(plan).all(|op| !op.has_state() || closes_windows(op));
    let has_starts = plan.columns().iter().any(|column| fold_case(&column.name) == "window_start");
    let clean_from =
        delay.filter(|_| keeps_only_windows && has_starts && is_time(mixed_until)).map(|delay| mixed_until + delay + 1);
    let why = "some of its rows may come from an earlier definition";
    match clean_from {
        Some(clean_from) if from.is_some_and(|(_, from)| from >= clean_from) => Ok(()),
        Some(clean_from) => {
            Err(cannot_judge(why).with_help(format!("verify the later ones, with --from {}", format_time(clean_from))))
        }
        None => {
            Err(cannot_judge(why)
                .with_help("run its statement again without `rebuild = false`, which corrects them all"))
        }
    }
}

/// Which rows the view should have. Each may be limited to those of the windows that end by some time.
pub(super) enum Due {
    Exactly(Option<Millis>),
    /// Rows are never retracted, so the view may have later rows too. Without a time, no row is known to be due.
    AtLeast(Option<Millis>),
}

fn closes_windows(op: &Op) -> bool {
    match op {
        Op::Aggregate { .. } | Op::Rank(_) | Op::OverWindow(_) => op.waits_for_watermark(),
        Op::Join(join) => op.waits_for_watermark() && join.sides[0].reach.is_none(),
        Op::Session { .. } | Op::SessionMerger { .. } => true,
        _ => false,
    }
}

/// Whether every windowed row first reaches an operator that holds it until its window ends.
fn holds_all_windows(plan: &Plan) -> bool {
    let mut is_open = Vec::new();
    for node in &plan.nodes {
        let takes_open = node.inputs.iter().any(|port| is_open[port.node]);
        is_open.push(match &node.op {
            Op::Scan(scan) => scan.source.window.is_some(),
            Op::Windows { .. } => true,
            op @ (Op::Aggregate { .. } | Op::Rank(_) | Op::OverWindow(_)) if op.waits_for_watermark() => false,
            op if op.waits_for_watermark() || op.has_state() && takes_open => return false,
            _ => takes_open,
        });
    }
    is_open.last() == Some(&false)
}

pub(super) fn due(plan: &Plan, summary: &TaskSummary) -> Result<Due> {
    let (watermark, options) = (summary.status.watermark, plan.options);
    if !plan.follows_watermark() || watermark == END || summary.next_output_at.is_none() {
        return Ok(Due::Exactly(None));
    }
    let closed_by = |emit| match emit {
        Emit::Update => None,
        Emit::Close => Some(watermark),
        Emit::Final => Some(shifted(watermark, -options.grace)).max(options.closed_until),
    };
    let waiting = || operators(plan).filter(|op| op.waits_for_watermark());
    let mut ends = waiting().map(|op| match op {
        Op::Aggregate { closing: Some(closing), .. } => closed_by(closing.emit),
        _ => closed_by(Emit::Final),
    });
    if let Some(end) = ends.next().filter(|first| ends.all(|end| end == *first) && holds_all_windows(plan)) {
        return Ok(Due::Exactly(end));
    }
    if plan.write().is_some_and(|write| write.rows_change) {
        let why = "its rows can change, and depend on rows that wait for the watermark";
        return Err(
            cannot_judge(why).with_help("make those a view of their own, or verify it after `logmill job finish`")
        );
    }
    let lag = options.grace + waiting().map(Op::lag).sum::<Millis>();
    Ok(Due::AtLeast(waiting().all(closes_windows).then(|| shifted(watermark, -lag))))
}

/// Leaves out the windows that the job does not write: those before its start, and those that end after `closed_by`.
pub(super) fn limit_windows(plan: LogicalPlan, start: Start, closed_by: Option<Millis>) -> Result<LogicalPlan> {
    let limit = |node: LogicalPlan| {
        let is_fixed = match &node {
            LogicalPlan::TableScan(scan) if TopicTable::of(scan).is_some_and(|table| table.window.is_some()) => true,
            LogicalPlan::Extension(extension) => match Streaming::of(extension).map(|node| &*node.kind) {
                Some(Kind::Windows { .. }) => true,
                Some(Kind::Sessions { .. }) => false,
                _ => return Ok(Transformed::no(node)),
            },
            _ => return Ok(Transformed::no(node)),
        };
        let schema = node.schema();
        let compared = |bound: Bound, time: Millis, compare: fn(Expr, Expr) -> Expr| {
            let (table, field) = schema.qualified_field(schema.fields().len() - Bound::ALL.len() + bound as usize);
            let time = ScalarValue::Int64(Some(time)).cast_to(field.data_type())?;
            datafusion::common::Result::<_>::Ok(compare(Expr::Column((table, field).into()), lit(time)))
        };
        let mut conditions = Vec::new();
        if let (Start::Latest(time) | Start::At(time), true) = (start, is_fixed) {
            conditions.push(compared(Bound::Start, time, Expr::gt_eq)?);
        }
        if let Some(time) = closed_by {
            conditions.push(if is_time(time) { compared(Bound::End, time, Expr::lt_eq)? } else { lit(time > 0) });
        }
        match conditions.into_iter().reduce(Expr::and) {
            Some(condition) => Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(condition, node.into())?))),
            None => Ok(Transformed::no(node)),
        }
    };
    Ok(plan.transform_up_with_subqueries(limit).sql()?.data)
}

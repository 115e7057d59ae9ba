//! Turns a query into a job's plan. This module plans one-stage queries: what is read, what is written, and under which
//! key. Any other query becomes a graph.

mod graph;
mod shape;
mod source;
mod target;

use std::collections::BTreeSet;

use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Analyzer;
use logmill_formats::{Column, ColumnType};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use self::graph::{filters_by_clock, plan_graph};
use self::shape::{Grouping, QueryShape, storable};
use self::source::{check_watermark, narrow_source};
pub(crate) use self::target::Target;
use self::target::{assigned, key_mismatch, key_positions};
use crate::batch::TopicTable;
use crate::error::SqlResult;
use crate::expr::Expr;
use crate::plan::{Aggregate, Body, Emit, JobOptions, JobPlan, KeySource, Plan, Start, VERSION, is_written_once};
use crate::query::PlannedQuery;
use crate::table::{EventTime, Reading, TableDef, TableKey, find_column};
use crate::window::ViewTime;

/// The id of the one stateful operator. The source is 1.
const KEYED_OPERATOR: u32 = 2;

#[derive(Default)]
pub(crate) struct JobSettings {
    pub options: JobOptions,
    pub state_ttl: Option<Millis>,
}

pub(crate) struct PlannedJob {
    pub plan: Plan,
    /// The tables that the job reads, in order of first use.
    pub tables: Vec<TopicTable>,
    /// The table definition for reading the job's output, if the job is a view.
    pub view: TableDef,
}

/// One of the query's columns.
struct Output {
    column: Column,
    value: Expr,
    /// The position of the source or grouping column, if this output is only a copy of it.
    repeats: Option<usize>,
}

pub(crate) fn plan_job(query: &PlannedQuery, settings: &JobSettings, target: Option<Target<'_>>) -> Result<PlannedJob> {
    let coerced =
        Analyzer::new().execute_and_check(query.plan.clone(), query.state.config_options(), |_, _| {}).sql()?;
    let needs_clock = settings.state_ttl.is_some() || target.is_none() && filters_by_clock(&coerced);
    match QueryShape::of(&coerced).ok().filter(|shape| !needs_clock && shape.is_simple()) {
        Some(shape) => plan_one_stage(query, &coerced, shape, settings.options, target),
        None => plan_graph(query, coerced, settings, target.as_ref()),
    }
}

fn plan_one_stage(
    query: &PlannedQuery,
    coerced: &LogicalPlan,
    QueryShape { source, mut filters, grouping, columns }: QueryShape,
    mut options: JobOptions,
    target: Option<Target<'_>>,
) -> Result<PlannedJob> {
    check_watermark(&source)?;
    if source.table.changing_key().is_some() {
        options.start = Start::Earliest;
    }

    let mut outputs: Vec<Output> = Vec::new();
    for (at, ((value, _), name)) in columns.into_iter().zip(query.column_names.clone()).enumerate() {
        let data_type = coerced.schema().field(at).data_type();
        let own = Column::new(name.clone(), storable(&name, data_type)?);
        let column =
            target.as_ref().map_or(Ok(own.clone()), |target| assigned(&own, data_type.is_null(), target, at))?;
        let repeats = match &grouping {
            Some(grouping) => grouping.restored.iter().position(|restored| *restored == value),
            None => value.as_column(),
        };
        let repeats = repeats.filter(|_| keeps_values_apart(&own.kind, &column.kind));
        outputs.push(Output { repeats, value: value.cast(data_type, &column.kind.arrow())?, column });
    }

    let columns: Vec<_> = outputs.iter().map(|output| output.column.clone()).collect();
    check_names(&columns)?;

    let target_key = target.as_ref().map(|target| key_positions(target, &columns)).transpose()?;
    let values = outputs.iter().map(|output| output.value.clone()).collect();
    let (mut body, key) = match (grouping, source.table.changing_key()) {
        (Some(grouping), _) => aggregate_body(grouping, &outputs, target_key, &options)?,
        (None, Some(key)) => {
            target_key.iter().try_for_each(|target_key| check_same_key(&source, key, target_key, &outputs))?;
            filters.iter().chain(&values).try_for_each(require_deterministic)?;
            let in_source = |name: &Option<String>| find_column(&source.table.def.columns, name.as_ref()?).ok();
            let selected_as = key.selected_as.iter().map(|name| repeated_as(in_source(name)?, &outputs)).collect();
            let written = TableKey { from_record: true, selected_as, ..key.clone() };
            (Body::Latest { id: KEYED_OPERATOR, key: key.clone(), values }, Some(written))
        }
        (None, None) => (Body::Append { values, key: target_key.unwrap_or_default() }, None),
    };

    // Such a view has its table's partitions, each in the same order, so it can have the same watermark.
    let keeps_order = matches!(body, Body::Append { .. }) && source.window.is_none();
    let def = &source.table.def;
    let mut event_time = def.event_time.clone().filter(|time| keeps_order && !time.from_view).and_then(|time| {
        let column = repeated_as(find_column(&def.columns, &time.column).ok()?, &outputs)?;
        Some(EventTime { column, ..time })
    });
    if let Body::Aggregate(aggregate) = &mut body
        && target.is_none()
        && is_written_once(&options)
    {
        let bounds = outputs.iter().filter_map(|output| match aggregate.keys.get(output.repeats?)?.source {
            KeySource::Window(bound) => Some((source.window?.0, bound, output.column.name.as_str())),
            KeySource::Value(_) => None,
        });
        (aggregate.view_time, event_time) =
            ViewTime::choose(bounds).map(|(time, column)| (time, EventTime::of_view(column))).unzip();
    }
    let view = TableDef { columns: columns.clone(), key, event_time, reading: Reading::default() };
    let narrow = narrow_source(&source, &mut filters, &mut body)?;
    let plan = JobPlan { version: VERSION, source: narrow, filters, body, columns, options, encoding: None };
    if options.emit == Emit::Final && !plan.follows_watermark() {
        return Err(final_needs_windows());
    }
    Ok(PlannedJob { plan: Plan::OneStage(Box::new(plan)), tables: vec![source], view })
}

pub(super) fn final_needs_windows() -> Error {
    Error::invalid("`emit = 'final'` needs windows, and the query does not end by grouping by one")
        .with_help("add window_start and window_end to GROUP BY, or leave the option out")
}

pub(super) fn check_names(columns: &[Column]) -> Result<()> {
    let mut seen = BTreeSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(second) => {
            Err(Error::invalid(format!("two columns are named `{}`", second.name)).with_help("rename one with AS"))
        }
        None if columns.is_empty() => Err(Error::invalid("the query selects no column")),
        None => Ok(()),
    }
}

/// The name of the first output that repeats column `at`.
fn repeated_as(at: usize, outputs: &[Output]) -> Option<String> {
    outputs.iter().find(|output| output.repeats == Some(at)).map(|output| output.column.name.clone())
}

/// Whether different values are still different after the cast, as those of a key must be.
fn keeps_values_apart(from: &ColumnType, to: &ColumnType) -> bool {
    match (from, to) {
        (ColumnType::Timestamp { digits: from }, ColumnType::Timestamp { digits: to }) => from <= to,
        (ColumnType::Float, ColumnType::Double) => true,
        (_, ColumnType::Float | ColumnType::Double) => from == to,
        _ => true,
    }
}

/// Checks that the target spells its key as the source does, since an output record keeps its input row's key text.
fn check_same_key(source: &TopicTable, key: &TableKey, target_key: &[usize], outputs: &[Output]) -> Result<()> {
    let is_same = |((column, selected_as), at): ((&Column, &Option<String>), &usize)| {
        let own = selected_as.as_ref().and_then(|name| find_column(&source.table.def.columns, name).ok());
        let repeats = own.is_some() && outputs[*at].repeats == own;
        repeats && (key.columns.len() == 1 || outputs[*at].column.name == column.name)
    };
    let same = !target_key.is_empty()
        && key.columns.len() == target_key.len()
        && key.columns.iter().zip(&key.selected_as).zip(target_key).all(is_same);
    if same { Ok(()) } else { Err(key_mismatch(key.columns.iter())) }
}

pub(super) fn require_deterministic(expr: &Expr) -> Result<()> {
    if expr.is_deterministic() {
        return Ok(());
    }
    Err(Error::invalid(
        "`now()` or a random function is applied to rows that can change, so a row could not be taken back",
    )
    .with_help("use it before the aggregate, or in the SELECT that reads the view"))
}

fn aggregate_body(
    Grouping { mut keys, calls, having, .. }: Grouping,
    outputs: &[Output],
    target_key: Option<Vec<usize>>,
    options: &JobOptions,
) -> Result<(Body, Option<TableKey>)> {
    for output in outputs.iter().rev() {
        if let Some(key) = output.repeats.and_then(|at| keys.get_mut(at)) {
            key.column.name.clone_from(&output.column.name);
        }
    }
    let is_window = |at: usize| matches!(keys[at].source, KeySource::Window(_));
    let windowed = (0..keys.len()).any(is_window);

    let output_key: Vec<_> = match target_key {
        None => keys.iter().map(|key| key.column.name.clone()).zip(0..).collect(),
        Some(positions) => {
            let named = |at: &usize| {
                Some((outputs[*at].column.name.clone(), outputs[*at].repeats.filter(|key| *key < keys.len())?))
            };
            let chosen = positions.iter().map(named).collect::<Option<Vec<_>>>().filter(|chosen| !chosen.is_empty());
            // Any one of a window's bounds gives the others.
            let covers = |chosen: &Vec<(String, usize)>| {
                (0..keys.len()).all(|key| chosen.iter().any(|(_, at)| *at == key || is_window(*at) && is_window(key)))
            };
            let written_once = windowed && is_written_once(options) && positions.is_empty();
            match chosen.filter(covers) {
                Some(chosen) => chosen,
                None if written_once => keys.iter().map(|key| key.column.name.clone()).zip(0..).collect(),
                None => return Err(key_mismatch(keys.iter().map(|key| &key.column))),
            }
        }
    };
    if output_key.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() < output_key.len() {
        return Err(Error::invalid("two columns of GROUP BY would have the same name in the key")
            .with_help("select both, under different names"));
    }

    let rows_change = !(windowed && is_written_once(options));
    let values: Vec<_> = outputs.iter().map(|output| output.value.clone()).collect();
    having.iter().chain(&values).filter(|_| rows_change).try_for_each(require_deterministic)?;
    let columns = keys.iter().map(|key| key.column.clone()).collect();
    let selected_as = (0..keys.len()).map(|at| repeated_as(at, outputs)).collect();
    let key = TableKey { columns, selected_as, from_record: true, rows_change };
    let aggregate = Aggregate { id: KEYED_OPERATOR, keys, calls, having, values, output_key, view_time: None };
    Ok((Body::Aggregate(aggregate), Some(key)))
}

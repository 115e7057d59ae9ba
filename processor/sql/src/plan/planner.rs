//! From a query to a job's plan. One that has a single stage is planned here: what is read, what is written, and under
//! which key. Any other becomes a graph.

use std::collections::BTreeSet;

use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Analyzer;
use logmill_formats::{Column, ColumnType};
use logmill_proto::catalog::fold_case;
use logmill_proto::time::Millis;
use logmill_proto::{Error, Result};

use super::graph::plan_graph;
use super::shape::{Grouping, Shape, storable};
use super::{Aggregate, Body, Emit, Expr, JobOptions, JobPlan, KeySource, Plan, Source, Start, VERSION};
use crate::batch::{Field, TopicTable};
use crate::error::SqlResult;
use crate::session::PlannedQuery;
use crate::table::{BoundTable, EventTime, Reading, TableDef, TableKey, find_column, include_column};
use crate::window::ViewTime;

/// The id of the one stateful operator. The source is 1.
const KEYED_OPERATOR: u32 = 2;

/// The table that a job inserts into, and the position there of each of the query's columns.
pub(crate) struct Target<'a> {
    pub table: &'a BoundTable,
    pub positions: &'a [usize],
}

#[derive(Default)]
pub(crate) struct JobSettings {
    pub options: JobOptions,
    pub state_ttl: Option<Millis>,
}

pub(crate) struct PlannedJob {
    pub plan: Plan,
    /// Those that it reads, in order of their first use.
    pub tables: Vec<TopicTable>,
    /// How to read what it writes, if it is a view.
    pub view: TableDef,
}

/// One of the query's columns.
struct Output {
    column: Column,
    value: Expr,
    /// The column of the source or the grouping that it repeats, if it does no more.
    repeats: Option<usize>,
}

pub(crate) fn plan_job(query: &PlannedQuery, settings: &JobSettings, target: Option<Target<'_>>) -> Result<PlannedJob> {
    let coerced =
        Analyzer::new().execute_and_check(query.plan.clone(), query.state.config_options(), |_, _| {}).sql()?;
    match Shape::of(&coerced, query).ok().filter(|shape| settings.state_ttl.is_none() && shape.is_simple()) {
        Some(shape) => plan_one_stage(query, &coerced, shape, settings.options, target),
        None => plan_graph(query, coerced, settings, target.as_ref()),
    }
}

fn plan_one_stage(
    query: &PlannedQuery,
    coerced: &LogicalPlan,
    Shape { source, mut filters, grouping, columns }: Shape,
    mut options: JobOptions,
    target: Option<Target<'_>>,
) -> Result<PlannedJob> {
    check_watermark(&source)?;
    if source.table.changing_key().is_some() {
        options.start = Start::Earliest;
    }

    let mut outputs: Vec<Output> = Vec::new();
    for (at, ((value, _), name)) in columns.into_iter().zip(query.column_names()).enumerate() {
        let data_type = coerced.schema().field(at).data_type();
        let own = Column::new(name.clone(), storable(&name, data_type)?);
        let column =
            target.as_ref().map_or(Ok(own.clone()), |target| assigned(&own, data_type.is_null(), target, at))?;
        let repeats = match &grouping {
            Some(grouping) => grouping.restored.iter().position(|restored| *restored == value),
            None => value.as_column(),
        };
        outputs.push(Output {
            repeats: repeats.filter(|_| keeps_values_apart(&own.kind, &column.kind)),
            value: value.cast(data_type, &column.kind.arrow())?,
            column,
        });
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
    let mut event_time = source
        .table
        .def
        .event_time
        .clone()
        .filter(|time| matches!(body, Body::Append { .. }) && source.window.is_none() && !time.from_view)
        .and_then(|time| {
            Some(EventTime {
                column: repeated_as(find_column(&source.table.def.columns, &time.column).ok()?, &outputs)?,
                ..time
            })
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
    let plan = JobPlan {
        version: VERSION,
        source: narrow_source(&source, &mut filters, &mut body)?,
        filters,
        body,
        columns,
        options,
    };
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
    match columns.iter().find(|column| !seen.insert(fold_case(&column.name))) {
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

/// Fails if the table is in a window that would never close.
pub(super) fn check_watermark(source: &TopicTable) -> Result<()> {
    let (name, def) = (&source.table.entry.name, &source.table.def);
    let Some((_, time)) = source.window else { return Ok(()) };
    let column = &def.columns[time].name;
    let watermark = format!("WATERMARK FOR {column} AS {column} - INTERVAL '30' SECOND");
    match &def.event_time {
        Some(declared) if declared.column == *column => Ok(()),
        Some(declared) => Err(Error::invalid(format!(
            "the watermark of `{name}` is for `{}`, so windows by `{column}` would never close",
            declared.column
        ))
        .with_help(format!("declare another table WITH (topic = '{}') that has `{watermark}`", source.topic.name))),
        None => Err(Error::invalid(format!("`{name}` has no watermark, so its windows would never close")).with_help(
            match source.table.entry.is_view {
                true => format!("declare a table WITH (topic = '{name}') that has `{watermark}`"),
                false => format!("add `{watermark}` to the table"),
            },
        )),
    }
}

/// The target's column for the query's column `at`, if that can take its values without a CAST.
pub(super) fn assigned(own: &Column, is_null: bool, target: &Target<'_>, at: usize) -> Result<Column> {
    let column = &target.table.def.columns[target.positions[at]];
    let (from, to) = (own.kind.arrow(), column.kind.arrow());
    let fits = match (&own.kind, &column.kind) {
        (ColumnType::Decimal { scale: from, .. }, ColumnType::Decimal { scale: to, .. }) => from <= to,
        (ColumnType::Timestamp { .. } | ColumnType::Date, ColumnType::Timestamp { .. }) => true,
        (ColumnType::Array(_), ColumnType::Array(_))
        | (ColumnType::Map(..), ColumnType::Map(..))
        | (ColumnType::Row(_), ColumnType::Row(_)) => arrow::compute::can_cast_types(&from, &to),
        _ => is_null || from == to || from.is_integer() && to.is_numeric() || from.is_numeric() && to.is_floating(),
    };
    if !fits {
        return Err(Error::invalid(format!(
            "`{}` is {}, and column `{}` is {}",
            own.name, own.kind, column.name, column.kind
        ))
        .with_help(format!("columns are matched by position. If this is meant, write CAST(… AS {})", column.kind)));
    }
    Ok(column.clone())
}

/// The position among the outputs of each column of the target's primary key.
pub(super) fn key_positions(target: &Target<'_>, outputs: &[Column]) -> Result<Vec<usize>> {
    let position = |column: &Column| {
        outputs.iter().position(|output| output.name == column.name).ok_or_else(|| {
            Error::invalid(format!(
                "the query gives no value for `{}`, which is in the table's primary key",
                column.name
            ))
        })
    };
    target.table.def.key.iter().flat_map(|key| &key.columns).map(position).collect()
}

pub(super) fn key_mismatch<'a>(key: impl Iterator<Item = &'a Column>) -> Error {
    let names: Vec<_> = key.map(|column| column.name.as_str()).collect();
    Error::invalid(format!(
        "the query's rows change by the key ({}), and the table's primary key is not that",
        names.join(", ")
    ))
    .with_help("select those columns as they are, into a table that has them as its PRIMARY KEY. Or create a view")
}

/// An output record keeps the key text of its input row, so the target must spell that key the same way.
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
    if output_key.iter().map(|(name, _)| fold_case(name)).collect::<BTreeSet<_>>().len() < output_key.len() {
        return Err(Error::invalid("two columns of GROUP BY would have the same name in the key")
            .with_help("select both, under different names"));
    }

    let rows_change = !(windowed && is_written_once(options));
    let values: Vec<_> = outputs.iter().map(|output| output.value.clone()).collect();
    having.iter().chain(&values).filter(|_| rows_change).try_for_each(require_deterministic)?;
    let key = TableKey {
        columns: keys.iter().map(|key| key.column.clone()).collect(),
        selected_as: (0..keys.len()).map(|at| repeated_as(at, outputs)).collect(),
        from_record: true,
        rows_change,
    };
    Ok((
        Body::Aggregate(Aggregate { id: KEYED_OPERATOR, keys, calls, having, values, output_key, view_time: None }),
        Some(key),
    ))
}

pub(super) fn is_written_once(options: &JobOptions) -> bool {
    options.emit == Emit::Final || options.emit == Emit::Close && options.grace == 0
}

fn narrow_source(source: &TopicTable, filters: &mut [Expr], body: &mut Body) -> Result<Source> {
    let over_source: Vec<&mut Expr> = match body {
        Body::Append { values, .. } | Body::Latest { values, .. } => values.iter_mut().collect(),
        Body::Aggregate(Aggregate { keys, calls, .. }) => {
            let keys = keys
                .iter_mut()
                .filter_map(|key| if let KeySource::Value(expr) = &mut key.source { Some(expr) } else { None });
            keys.chain(calls.iter_mut().filter_map(|call| Some(&mut call.argument.as_mut()?.0))).collect()
        }
    };
    let mut references: Vec<_> = filters.iter_mut().chain(over_source).flat_map(Expr::columns_mut).collect();
    let (mut narrow, width) = (whole_source(&source.table), source.table.def.columns.len());
    for reference in &mut references {
        **reference = match source.fields[**reference] {
            Field::Column(at) => at,
            Field::Window(bound) => width + bound as usize,
        };
    }
    let uses_bounds = references.iter().any(|at| **at >= width);
    narrow_columns(&mut narrow, references)?;

    let groups_by_window = matches!(body, Body::Aggregate(aggregate) if aggregate.is_windowed());
    let window = source.window.map(|(window, _)| window);
    Ok(Source { window, row_per_window: window.is_some() && (uses_bounds || !groups_by_window), ..narrow })
}

/// One that has all of the table's columns, and no window.
pub(super) fn whole_source(BoundTable { entry, def }: &BoundTable) -> Source {
    let TableDef { columns, reading, event_time, .. } = def.clone();
    Source {
        table: entry.name.clone(),
        columns,
        reading,
        event_time,
        window: None,
        row_per_window: false,
        later_windows: Vec::new(),
    }
}

/// Leaves a source its event time and the columns that are referred to, and renumbers the references. Any past its
/// columns are to a window's bounds.
pub(super) fn narrow_columns(source: &mut Source, references: Vec<&mut usize>) -> Result<()> {
    let (all, mut bounds) = (std::mem::take(&mut source.columns), Vec::new());
    if let Some(event_time) = &source.event_time {
        source.columns.push(Column { required: true, ..all[find_column(&all, &event_time.column)?].clone() });
    }
    for reference in references {
        match all.get(*reference) {
            Some(column) => *reference = include_column(&mut source.columns, column),
            None => bounds.push(reference),
        }
    }
    bounds.into_iter().for_each(|reference| *reference = *reference - all.len() + source.columns.len());
    Ok(())
}

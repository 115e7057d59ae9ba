//! From a query's shape to a job's plan: what is read, what is written, and under which key.

use std::collections::BTreeSet;

use datafusion::optimizer::Analyzer;
use logmill_formats::{Column, ColumnType};
use logmill_proto::catalog::fold_case;
use logmill_proto::{Error, Result};

use super::shape::{Grouping, Shape, storable, unsupported};
use super::{Aggregate, Body, Emit, Expr, JobOptions, JobPlan, KeySource, Source, Start, VERSION};
use crate::batch::{Field, TopicTable};
use crate::error::SqlResult;
use crate::session::PlannedQuery;
use crate::table::{BoundTable, Reading, TableDef, TableKey, find_column, include_column};

/// The id of the one stateful operator. The source is 1.
const KEYED_OPERATOR: u32 = 2;

/// The table that a job inserts into, and the position there of each of the query's columns.
pub(crate) struct Target<'a> {
    pub table: &'a BoundTable,
    pub positions: &'a [usize],
}

pub(crate) struct PlannedJob {
    pub plan: JobPlan,
    pub source: TopicTable,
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

pub(crate) fn plan_job(
    query: &PlannedQuery,
    mut options: JobOptions,
    target: Option<Target<'_>>,
) -> Result<PlannedJob> {
    let coerced =
        Analyzer::new().execute_and_check(query.plan.clone(), query.state.config_options(), |_, _| {}).sql()?;
    let Shape { source, mut filters, grouping, columns } = Shape::of(&coerced, query)?;
    check_source(&source, grouping.is_some())?;
    if source.table.changing_key().is_some() {
        options.start = Start::Earliest;
    }

    let mut outputs: Vec<Output> = Vec::new();
    for (at, ((value, _), name)) in columns.into_iter().zip(query.column_names()).enumerate() {
        let data_type = coerced.schema().field(at).data_type();
        let own = Column::new(name.clone(), storable(&name, data_type)?);
        let column =
            target.as_ref().map_or(Ok(own.clone()), |target| assigned(&own, data_type.is_null(), target, at))?;
        if outputs.iter().any(|output| fold_case(&output.column.name) == fold_case(&column.name)) {
            return Err(Error::invalid(format!("two columns are named `{name}`")).with_help("rename one with AS"));
        }
        let repeats = match &grouping {
            Some(grouping) => grouping.restored.iter().position(|restored| *restored == value),
            None => value.as_column(),
        };
        outputs.push(Output {
            repeats: repeats.filter(|_| keeps_values_apart(own.kind, column.kind)),
            value: value.cast(data_type, &column.kind.arrow())?,
            column,
        });
    }

    if outputs.is_empty() {
        return Err(Error::invalid("the query selects no column"));
    }

    let target_key = target.as_ref().map(|target| key_positions(target, &outputs)).transpose()?;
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

    let columns: Vec<_> = outputs.into_iter().map(|output| output.column).collect();
    let view = TableDef { columns: columns.clone(), key, event_time: None, reading: Reading::default() };
    let plan = JobPlan {
        version: VERSION,
        source: narrow_source(&source, &mut filters, &mut body)?,
        filters,
        body,
        columns,
        options,
    };
    if options.emit == Emit::Final && !plan.follows_watermark() {
        return Err(Error::invalid("`emit = 'final'` needs windows, and the query does not group by one")
            .with_help("add window_start and window_end to GROUP BY, or leave the option out"));
    }
    Ok(PlannedJob { plan, source, view })
}

/// The name of the first output that repeats column `at`.
fn repeated_as(at: usize, outputs: &[Output]) -> Option<String> {
    outputs.iter().find(|output| output.repeats == Some(at)).map(|output| output.column.name.clone())
}

/// Whether different values are still different after the cast, as those of a key must be.
fn keeps_values_apart(from: ColumnType, to: ColumnType) -> bool {
    match (from, to) {
        (ColumnType::Timestamp { digits: from }, ColumnType::Timestamp { digits: to }) => from <= to,
        (ColumnType::Float, ColumnType::Double) => true,
        (_, ColumnType::Float | ColumnType::Double) => from == to,
        _ => true,
    }
}

fn check_source(source: &TopicTable, aggregates: bool) -> Result<()> {
    let (name, def) = (&source.table.entry.name, &source.table.def);
    if source.table.changing_key().is_some() && (aggregates || source.window.is_some()) {
        let help = match source.table.entry.is_view {
            true => {
                "read the view's own input, or make it a windowed view WITH (emit = 'final'), whose rows never change"
            }
            false => {
                "declare another table on its topic without PRIMARY KEY, to count every record. A typed SELECT can aggregate this one"
            }
        };
        return Err(
            unsupported(&format!("a window or an aggregate over `{name}`, whose rows can change")).with_help(help)
        );
    }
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
fn assigned(own: &Column, is_null: bool, target: &Target<'_>, at: usize) -> Result<Column> {
    let column = &target.table.def.columns[target.positions[at]];
    let (from, to) = (own.kind.arrow(), column.kind.arrow());
    let fits = match (own.kind, column.kind) {
        (ColumnType::Decimal { scale: from, .. }, ColumnType::Decimal { scale: to, .. }) => from <= to,
        (ColumnType::Timestamp { .. } | ColumnType::Date, ColumnType::Timestamp { .. }) => true,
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
fn key_positions(target: &Target<'_>, outputs: &[Output]) -> Result<Vec<usize>> {
    let position = |column: &Column| {
        outputs.iter().position(|output| output.column.name == column.name).ok_or_else(|| {
            Error::invalid(format!(
                "the query gives no value for `{}`, which is in the table's primary key",
                column.name
            ))
        })
    };
    target.table.def.key.iter().flat_map(|key| &key.columns).map(position).collect()
}

fn key_mismatch<'a>(key: impl Iterator<Item = &'a Column>) -> Error {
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

fn require_deterministic(expr: &Expr) -> Result<()> {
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
    Ok((Body::Aggregate(Aggregate { id: KEYED_OPERATOR, keys, calls, having, values, output_key }), Some(key)))
}

fn is_written_once(options: &JobOptions) -> bool {
    options.emit == Emit::Final || options.emit == Emit::Close && options.grace == 0
}

/// Finds the columns that the query uses, and renumbers its expressions to refer to those alone.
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
    let references: Vec<_> = filters.iter_mut().chain(over_source).flat_map(Expr::columns_mut).collect();

    let (def, mut columns) = (&source.table.def, Vec::new());
    if let Some(event_time) = &def.event_time {
        columns.push(Column { required: true, ..def.columns[find_column(&def.columns, &event_time.column)?].clone() });
    }
    let mut bounds = Vec::new();
    for reference in references {
        match source.fields[*reference] {
            Field::Column(at) => *reference = include_column(&mut columns, &def.columns[at]),
            Field::Window(bound) => bounds.push((reference, bound)),
        }
    }
    let uses_bounds = !bounds.is_empty();
    bounds.into_iter().for_each(|(reference, bound)| *reference = columns.len() + bound as usize);

    let groups_by_window = matches!(body, Body::Aggregate(aggregate) if aggregate.is_windowed());
    Ok(Source {
        table: source.table.entry.name.clone(),
        reading: def.reading.clone(),
        event_time: def.event_time.clone(),
        window: source.window.map(|(window, _)| window),
        row_per_window: source.window.is_some() && (uses_bounds || !groups_by_window),
        columns,
    })
}

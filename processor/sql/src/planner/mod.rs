//! Translates DataFusion's logical plan into a job's plan. Each kind of node has one translation, whatever its context.
//! A plan that cannot be run correctly is rejected here, with the reason.

mod aggregate;
mod as_of;
mod clock_filter;
mod deduplication;
mod interval;
mod join;
mod layout;
mod order;
mod output;
mod over;
mod over_window;
mod pattern;
mod prune;
mod rank;
mod relation;
mod rewrites;
mod scan;
mod share;
mod source;
mod target;
mod temporal;
mod types;
mod upserts;
mod values;

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::{NullHandling, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{self as df, LogicalPlan};
use logmill_formats::Column;
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorKind, Result};

use self::deduplication::Deduplications;
use self::layout::Layout;
use self::relation::{Base, Facts, Relation, Role};
pub(crate) use self::target::Target;
use self::types::storable;
use crate::batch::TopicTable;
use crate::expr::Expr;
use crate::expr::convert::unsupported;
use crate::functions::constant;
use crate::optimizer::{self, Sizes};
use crate::plan::{Emit, Input, JobOptions, Keying, Node, Op, Plan, Port, Route};
use crate::query::PlannedQuery;
use crate::streaming::{Kind, Streaming};
use crate::table::TableDef;
use crate::window::Window;

/// The size limit of a graph. Each stateful node has a cache and timers in every task.
const MAX_NODES: usize = 500;

pub(crate) struct JobSettings {
    pub options: JobOptions,
    pub state_ttl: Option<Millis>,
    /// As [`Plan::is_optimized`].
    pub is_optimized: bool,
    pub sizes: Sizes,
}

pub(crate) struct PlannedJob {
    pub plan: Plan,
    /// The tables that the job reads, in order of first use.
    pub tables: Vec<TopicTable>,
    /// The table definition for reading the job's output, if the job is a view.
    pub view: TableDef,
    /// What the user should know about the plan's cost.
    pub warnings: Vec<String>,
}

struct Planner<'a> {
    query: &'a PlannedQuery,
    options: JobOptions,
    /// Whether the job is a view, whose filters on `now()` follow the clock. Any other job tests each row once.
    is_view: bool,
    is_optimized: bool,
    /// A key that `state_ttl` forgets needs its earlier row, so such a job has no upserts.
    may_upsert: bool,
    may_broadcast: bool,
    /// Whether it has broadcast a side of a join unasked.
    has_broadcast: bool,
    nodes: Vec<Node>,
    inputs: Vec<Input>,
    tables: Vec<TopicTable>,
    /// Windows that an input's rows are given after its scan, and that can make its records late.
    later_windows: Vec<(usize, Window)>,
    deduplications: Deduplications,
    warnings: Vec<String>,
}

impl Port {
    fn local(node: usize) -> Self {
        Self { node, route: Route::Local }
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    value.cast_to(&DataType::Float64).ok().filter(|_| value.data_type().is_numeric())?.try_into().ok()
}

/// The length of an interval that has no months.
fn fixed_nanos(value: &ScalarValue) -> Option<i64> {
    let ScalarValue::IntervalMonthDayNano(Some(interval)) = value else { return None };
    let nanos = i64::from(interval.days).checked_mul(86_400_000_000_000)?.checked_add(interval.nanoseconds)?;
    Some(nanos).filter(|nanos| interval.months == 0 && *nanos != i64::MIN)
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

pub(crate) fn plan_job(query: &PlannedQuery, settings: &JobSettings, target: Option<Target<'_>>) -> Result<PlannedJob> {
    let follows_clock = target.is_none() && clock_filter::filters_by_clock(&query.plan);
    let plan = match settings.is_optimized && !follows_clock && optimizer::is_one_stage(&query.plan, false)? {
        true => optimizer::analyzed(query.plan.clone())?,
        false => optimizer::for_job(query.plan.clone(), settings.is_optimized.then_some(&settings.sizes))?,
    };
    let plan = if target.is_none() { clock_filter::into_filters(plan)? } else { plan };
    let translate = |may_broadcast| translate(query, &plan, settings, target.as_ref(), (may_broadcast, Vec::new()));
    let (mut planned, has_broadcast) = translate(settings.is_optimized)?;
    if target.is_some() {
        return Ok(planned);
    }
    // A broadcast must not cost a view its key or its event time.
    if has_broadcast
        && let (shuffled, _) = translate(false)?
        && shuffled.view.encode() != planned.view.encode()
    {
        planned = shuffled;
    }
    match order::of_result(&query.plan, &query.column_names) {
        Ok(order) => planned.view.order = order,
        Err(_) if matches!(query.plan.inputs()[..], [LogicalPlan::Limit(_)]) => {}
        Err(value) => planned
            .warnings
            .push(format!("SELECT on the view does not follow its ORDER BY, since the view does not select {value}")),
    }
    Ok(planned)
}

/// Also returns whether it has broadcast a side of a join unasked. The deduplications `at_once` do not wait.
fn translate(
    query: &PlannedQuery,
    plan: &LogicalPlan,
    settings: &JobSettings,
    target: Option<&Target<'_>>,
    (may_broadcast, at_once): (bool, Vec<usize>),
) -> Result<(PlannedJob, bool)> {
    let JobSettings { options, state_ttl, is_optimized, .. } = *settings;
    let (nodes, inputs, tables, later_windows, has_broadcast, warnings) = Default::default();
    let (is_view, may_upsert) = (target.is_none(), is_optimized && state_ttl.is_none());
    let mut planner = Planner {
        query,
        options,
        is_view,
        is_optimized,
        may_upsert,
        may_broadcast,
        has_broadcast,
        nodes,
        inputs,
        tables,
        later_windows,
        deduplications: Deduplications::without_waiting(at_once.clone()),
        warnings,
    };
    let relation = match plan {
        // Nothing else reads the last projection, so its random values need not be computed ahead.
        LogicalPlan::Projection(last) if is_optimized && is_view => {
            let input = planner.relation(&last.input, true)?;
            let is_stream = matches!(input.base, Base::Table(_)) && !input.facts.changes;
            if is_stream { input.project(last)? } else { planner.project(input, last)? }
        }
        _ => planner.relation(plan, true)?,
    };
    let needless = planner.deduplications.needless(&planner.nodes);
    if !needless.is_empty() && options.emit != Emit::Final {
        return translate(query, plan, settings, target, (may_broadcast, [at_once, needless].concat()));
    }
    if planner.inputs.is_empty() {
        return Err(Error::invalid("a materialized view or a job must read a table")
            .with_help("for constant rows, use CREATE VIEW or a table"));
    }
    let is_final = !relation.facts.changes && planner.inputs.iter().any(|input| input.holds_watermark);
    if options.emit == Emit::Final && !is_final {
        return Err(Error::invalid("`emit = 'final'` needs windows, and the query does not end by grouping by one")
            .with_help("add window_start and window_end to GROUP BY, or leave the option out"));
    }
    let (view, view_time) = match planner.write_latest(&relation, target)? {
        Some(view) => (view, None),
        None => planner.output(relation, target)?,
    };
    let Planner { mut nodes, inputs, tables, later_windows, options, has_broadcast, warnings, .. } = planner;
    for scan in nodes.iter_mut().filter_map(|node| if let Op::Scan(scan) = &mut node.op { Some(scan) } else { None }) {
        scan.source.later_windows =
            later_windows.iter().filter(|(input, _)| *input == scan.input).map(|(_, window)| *window).collect();
    }
    let mut nodes = share::share(nodes);
    prune::prune(&mut nodes)?;
    let names = |def: &TableDef| def.columns.iter().map(|column| column.name.clone()).collect();
    let named: BTreeMap<_, _> =
        tables.iter().map(|TopicTable { table, .. }| (table.entry.name.clone(), names(&table.def))).collect();
    let mut plan =
        Plan { state_ttl, view_time, is_optimized, tables: Vec::from_iter(named), ..Plan::new(inputs, nodes, options) };
    plan.sizes.clone_from(&settings.sizes);
    plan.views = Vec::from_iter(BTreeMap::from_iter(query.views.iter().map(|view| (view.name.clone(), view.revision))));
    if let Some(id) = plan.upserting_aggregate().filter(|_| may_upsert)
        && let Op::Aggregate { calls, upserts, .. } = &mut plan.nodes[id].op
    {
        // Without its earlier results, it could not tell that one of these has stayed the same.
        *upserts = !calls.iter().any(|call| call.retracts || call.reads_bag());
    }
    Ok((PlannedJob { plan, tables, view, warnings }, has_broadcast))
}

impl Planner<'_> {
    fn add(&mut self, op: Op, inputs: Vec<Port>, keying: Keying, columns: Vec<Column>) -> Result<usize> {
        self.nodes.push(Node { op, inputs, keying, columns, name: None });
        if self.nodes.len() > MAX_NODES {
            let problem = format!("the query needs more than {MAX_NODES} operators");
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("split it into views"));
        }
        Ok(self.nodes.len() - 1)
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Warns that `what` happens, if that is because the rows have lost their event time.
    fn warn_of_lost_time(&mut self, what: &str, input: &Facts) {
        if let Some(cause) = input.time_lost_by {
            self.warn(format!("{what}, so the state grows without limit. The event time is lost in {cause}"));
        }
    }

    fn wait_for(&mut self, role: &Role) {
        role.inputs.iter().for_each(|input| self.inputs[*input].holds_watermark = true);
    }

    /// Records that an operator relies on never receiving a row that is behind the watermark.
    fn wait_in_order(&mut self, role: &Role) {
        self.wait_for(role);
        role.unchecked.iter().for_each(|input| self.inputs[*input].is_sequenced = true);
    }

    /// Plans a logical node. `is_last` is true if no stateful operator follows it.
    #[recursive::recursive]
    fn relation(&mut self, plan: &LogicalPlan, is_last: bool) -> Result<Relation> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                self.table(&TopicTable::of(scan).ok_or_else(|| unsupported("a table function"))?)
            }
            LogicalPlan::SubqueryAlias(alias) => self.relation(&alias.input, is_last),
            LogicalPlan::Projection(projection) => {
                let input = self.relation(&projection.input, is_last)?;
                self.project(input, projection)
            }
            LogicalPlan::Filter(filter) => self.filter(filter, is_last),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, is_last),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Window(window) => self.over(window, &[], false),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::AsOfJoin(join) => self.as_of_join(join),
            LogicalPlan::Sort(sort) => self.relation(&sort.input, is_last),
            LogicalPlan::Extension(extension) if let Some(node) = Streaming::of(extension) => {
                let schema = node.input.schema();
                let input = match &*node.kind {
                    Kind::Pattern(_) => self.pattern_input(&node.input)?,
                    _ => self.relation(&node.input, false)?,
                };
                match &*node.kind {
                    Kind::Windows { window, time } => self.windows(input, *window, |rows| rows.value(time, schema)),
                    Kind::Sessions { gap, partition, time } => self.sessions(input, *gap, partition, time, schema),
                    Kind::Pattern(pattern) => self.pattern(input, pattern, [schema, plan.schema()]),
                }
            }
            LogicalPlan::Values(values) => self.values(&values.values, plan.schema()),
            LogicalPlan::EmptyRelation(empty) => {
                self.values(&vec![Vec::new(); usize::from(empty.produce_one_row)], plan.schema())
            }
            LogicalPlan::RecursiveQuery(_) => Err(unsupported("WITH RECURSIVE")),
            other => Err(unsupported(&format!("`{}`", other.display()))),
        }
    }

    fn filter(&mut self, filter: &df::Filter, is_last: bool) -> Result<Relation> {
        let (conditions, schema) = (split_conjunction(&filter.predicate), filter.input.schema());
        let (by_clock, others): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| self.is_view && clock_filter::calls_now(condition));
        let mut relation = match &*filter.input {
            LogicalPlan::Window(window) => self.over(window, &others, false)?,
            input => self.relation(input, is_last && by_clock.is_empty())?,
        };
        // A predicate that need not be split keeps its original form, so that a job replacement recognises it.
        let tested_once =
            if by_clock.is_empty() { Some(filter.predicate.clone()) } else { conjunction(others.into_iter().cloned()) };
        if let Some(predicate) = tested_once {
            let predicate = relation.scope(schema).convert(&predicate)?;
            relation.filters.push(predicate);
        }
        if by_clock.is_empty() { Ok(relation) } else { self.clock_filter(relation, &by_clock, schema) }
    }

    fn project(&mut self, input: Relation, projection: &df::Projection) -> Result<Relation> {
        let relation = input.project(projection)?;
        // A random value is computed now, so that all of its uses agree.
        if relation.columns.iter().any(|(expr, _)| expr.is_random()) {
            return Ok(Layout::new(self, relation)?.finish(self)?.1);
        }
        Ok(relation)
    }

    fn union(&mut self, union: &df::Union) -> Result<Relation> {
        let column = |field: &arrow::datatypes::FieldRef| {
            Ok(Column::new(field.name(), storable(field.name(), field.data_type())?))
        };
        let columns = union.schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        let (mut ports, mut facts) = (Vec::new(), Facts::default());
        for input in &union.inputs {
            let input = self.relation(input, false)?;
            let (mut layout, mut roles) = (Layout::new(self, input)?, Vec::new());
            for (at, column) in columns.iter().enumerate() {
                let value = layout.relation.column(at)?.cast(column.kind.clone())?;
                roles.extend(layout.relation.role(&value).map(|role| (at, role)));
                layout.push(value);
            }
            facts.roles = if ports.is_empty() { roles } else { shared_roles(facts.roles, &roles) };
            facts.changes |= layout.relation.facts.changes;
            facts.time_lost_by = facts.time_lost_by.or(layout.relation.facts.time_lost_by);
            ports.push(Port::local(layout.node(self)?));
        }
        let mut relation =
            Relation::new(Base::Node(self.add(Op::Union, ports, Keying::default(), columns.clone())?), columns, facts);
        relation.add_fields(0.., union.schema.fields())?;
        Ok(relation)
    }

    fn unnest(&mut self, unnest: &df::Unnest) -> Result<Relation> {
        let input = self.relation(&unnest.input, false)?;
        let arrays: Vec<_> = unnest.list_type_columns.iter().map(|(at, _)| *at).collect();
        let is_plain = unnest.list_type_columns.iter().all(|(_, list)| list.depth == 1)
            && unnest.schema.fields().len() == input.columns.len();
        if !is_plain || !unnest.struct_type_columns.is_empty() {
            return Err(unsupported("UNNEST of a ROW, or of two levels at once")
                .with_help("unnest one array, and select its elements' fields"));
        }
        let (mut layout, mut elements) = (Layout::new(self, input)?, Vec::new());
        for at in &arrays {
            let array = layout.relation.column(*at)?;
            let logmill_formats::ColumnType::Array(item) = &array.column.kind else {
                return Err(unsupported("UNNEST of what is no array"));
            };
            elements.push(Column::new(format!("element of {}", array.column.name), (**item).clone()));
            layout.push(array);
        }
        layout.reserve();
        let keeps_null = unnest.options.null_handling != NullHandling::Drop;
        let keeps_empty = unnest.options.null_handling == NullHandling::PreserveAndExpandEmpty;
        let mut relation =
            layout.through(self, Op::Unnest { arrays: arrays.len(), keeps_null, keeps_empty }, None, elements)?;
        let (width, first) = (relation.columns.len(), relation.over.len() - arrays.len());
        for (at, field) in (first..).zip(arrays.iter().map(|at| unnest.schema.field(*at))) {
            relation.add_stored(at, field.name(), field.data_type())?;
        }
        relation.select(
            (0..width).map(|at| arrays.iter().position(|array| *array == at).map_or(at, |number| width + number)),
        );
        relation.facts.key = None;
        Ok(relation)
    }
}

/// The roles that two inputs of a union agree on.
fn shared_roles(own: Vec<(usize, Role)>, other: &[(usize, Role)]) -> Vec<(usize, Role)> {
    let shared = own.into_iter().filter_map(|(at, role)| {
        let (_, theirs) = other.iter().find(|(theirs, other)| {
            *theirs == at && (other.meaning == role.meaning || other.is_time() && role.is_time())
        })?;
        let meaning = if theirs.meaning == role.meaning { role.meaning } else { relation::Meaning::EventTime };
        let inputs = [&role.inputs[..], &theirs.inputs].concat();
        let unchecked = [&role.unchecked[..], &theirs.unchecked].concat();
        Some((at, Role { meaning, inputs, unchecked }))
    });
    shared.collect()
}

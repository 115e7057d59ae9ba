//! Binds one SELECT. All clauses are first bound over FROM's columns, and then the plan nodes are added in SQL's order.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, OrderByExpr, Select, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind,
    Value, WildcardAdditionalOptions,
};
use logmill_types::{Error, Result};

use super::aggregates::Clauses;
use super::comparisons::sort_expr;
use super::grouping::{Grouped, Grouping, missing_column};
use super::over::{Window, add_windows};
use super::query::Tail;
use super::relation::{Named, Output, Relation, Rows, compute, filter, same_name};
use super::scope::{Calls, Scope, Step};
use super::typed::Typed;
use super::unnest::add_unnests;
use super::{Binder, Purpose, dotted, refuse, unsupported};
use crate::batch::TopicTable;
use crate::error::SqlResult;
use crate::table::{SortedBy, find_column};

/// A query's clauses after WHERE, once they are bound.
#[derive(Default)]
struct Bound {
    outputs: Vec<Output>,
    grouping: Option<Grouping>,
    having: Option<Expr>,
    /// QUALIFY, or the condition by which DISTINCT ON keeps a key's first row.
    qualify: Option<Expr>,
    is_distinct: bool,
    order: Vec<(Typed, OrderByExpr)>,
    calls: Calls,
}

impl Bound {
    /// The expressions that are computed after the aggregate.
    fn later_exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let values = self.outputs.iter_mut().map(|it| &mut it.value).chain(self.order.iter_mut().map(|it| &mut it.0));
        let calls = self.calls.0.iter_mut().filter(|(step, ..)| *step > Step::Aggregate).map(|(.., call)| call);
        values.map(|value| &mut value.expr).chain(&mut self.having).chain(&mut self.qualify).chain(calls)
    }

    /// Rewrites the later expressions over the aggregate's columns. Returns the name of a column that is not available.
    fn move_over(&mut self, plan: &LogicalPlan, grouped: &Grouped) -> Result<Option<String>> {
        let (calls, mut missing) = (self.calls.names(), None);
        for expr in self.later_exprs() {
            *expr = grouped.rewrite(std::mem::take(expr))?;
            missing = missing.or_else(|| missing_column(expr, plan, &calls));
        }
        for Output { value, .. } in self.outputs.iter_mut().filter(|it| it.value.constant().is_none()) {
            *value = value.with_expr(value.expr.clone());
        }
        Ok(missing)
    }
}

/// If the relation is a view whose query ends with ORDER BY, returns that order.
fn order_of_view(input: &Relation) -> Vec<(Typed, OrderByExpr)> {
    let LogicalPlan::TableScan(scan) = &input.plan else { return Vec::new() };
    let Some(TopicTable { table, window: None, .. }) = TopicTable::of(scan) else { return Vec::new() };
    let column = |by: &SortedBy| {
        let value = input.columns.get(find_column(&table.def.columns, &by.column).ok()?)?.value.clone();
        let sort = by.descending.then_some(ast::OrderBySort::Desc);
        let options = ast::OrderByOptions { sort, nulls_first: Some(by.nulls_first) };
        Some((
            value,
            OrderByExpr { expr: ast::Expr::Identifier(ast::Ident::new(&by.column)), options, with_fill: None },
        ))
    };
    table.def.order.iter().map_while(column).collect()
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, tail: &Tail<'_>) -> Result<Rows> {
        let is_distributed =
            !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty();
        refuse([
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "SELECT INTO"),
            (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "this word after SELECT"),
            (select.exclude.is_some(), "EXCLUDE after the last column"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (is_distributed, "CLUSTER BY, DISTRIBUTE BY or SORT BY"),
            (select.flavor != SelectFlavor::Standard, "FROM before SELECT"),
        ])?;
        // The setting is for the outermost SELECT, which is the first to be bound.
        let is_row_by_row = std::mem::take(&mut self.settings.is_row_by_row);
        let is_outermost = std::mem::take(&mut self.is_outermost);
        let mut input = self.from(select)?;
        let view_order = order_of_view(&input);
        let condition =
            select.selection.as_ref().map(|it| Scope::new(self, &input, "WHERE").filter_condition(it)).transpose()?;
        input.plan = filter(input.plan, condition)?;

        let mut scope = Scope::new(self, &input, "SELECT");
        scope.windows = &select.named_window;
        let items = scope.within("SELECT", Step::Unnest, |scope| {
            select.projection.iter().map(|item| scope.item(item)).collect::<Result<Vec<_>>>()
        });
        scope.outputs = Some(items?.concat())
            .filter(|all| !all.is_empty())
            .ok_or_else(|| Error::invalid("the query selects no column"))?;
        if is_row_by_row && !scope.calls.0.is_empty() {
            return Err(
                unsupported("an aggregate, a window function or UNNEST in SET").with_help("compute it in a subquery")
            );
        }
        let grouping = scope.within("GROUP BY", Step::Row, |scope| scope.group_by(&select.group_by))?;
        let mut condition = |clause, step, written: &Option<ast::Expr>| {
            scope.within(clause, step, |scope| written.as_ref().map(|it| scope.filter_condition(it)).transpose())
        };
        let having = condition("HAVING", Step::Aggregate, &select.having)?;
        let mut qualify = condition("QUALIFY", Step::Window, &select.qualify)?;
        let mut order = scope.order_by(tail)?;
        if let Some(Distinct::On(keys)) = &select.distinct {
            refuse([
                (qualify.is_some(), "DISTINCT ON beside QUALIFY"),
                (scope.calls.of(Step::Unnest).next().is_some(), "DISTINCT ON beside UNNEST"),
            ])?;
            qualify = Some(scope.within("DISTINCT ON", Step::Aggregate, |scope| scope.is_first_of_key(keys, &order))?);
            if scope.binder.settings.purpose != Purpose::Query && !tail.has_limit() {
                // The keys alone order a view's rows. The rest of ORDER BY only chooses which row is kept.
                let is_selected = |(value, _): &&(Typed, _)| scope.outputs.iter().any(|it| it.value.expr == value.expr);
                let selected = order.iter().take(keys.len()).take_while(is_selected).count();
                order.truncate(if is_outermost { selected } else { 0 });
            }
        }
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        let keeps_rows =
            grouping.is_none() && having.is_none() && scope.calls.0.is_empty() && select.distinct.is_none();
        if order.is_empty() && keeps_rows && (is_outermost || tail.has_limit()) && !tail.keeps_ties {
            order = view_order;
        }
        let bound = Bound { outputs: scope.outputs, calls: scope.calls, grouping, having, qualify, is_distinct, order };
        self.add_steps(input, bound, tail)
    }

    /// ORDER BY and LIMIT over all columns of a result, such as a union's.
    pub(super) fn select_all(&mut self, input: Relation, tail: &Tail<'_>) -> Result<Rows> {
        let mut scope = Scope::new(self, &input, "ORDER BY");
        scope.outputs = input.clone().into_rows().outputs;
        let bound =
            Bound { order: scope.order_by(tail)?, outputs: scope.outputs, calls: scope.calls, ..Bound::default() };
        self.add_steps(input, bound, tail)
    }

    fn add_steps(&mut self, input: Relation, mut bound: Bound, tail: &Tail<'_>) -> Result<Rows> {
        let mut plan = input.plan.clone();
        let is_aggregate = bound.having.is_some() || bound.calls.of(Step::Aggregate).next().is_some();
        if let Some(grouping) = bound.grouping.take().or(is_aggregate.then(Grouping::default)) {
            let used: Vec<_> = bound
                .later_exprs()
                .flat_map(|expr| expr.column_refs().into_iter().cloned().map(Expr::Column).collect::<Vec<_>>())
                .collect();
            let carried = grouping.dependent_columns(&input).filter(|column| used.contains(&column.value.expr));
            let carried = carried.map(Named::output).collect();
            let grouped;
            (plan, grouped) = grouping.add_to(plan, &bound.calls, carried)?;
            if let Some(name) = bound.move_over(&plan, &grouped)? {
                return Err(Error::invalid(format!("`{name}` is neither in GROUP BY nor inside an aggregate"))
                    .with_help(format!("add it to GROUP BY, or write an aggregate such as max({name})")));
            }
        }
        plan = add_windows(filter(plan, bound.having.take())?, &bound.calls)?;
        plan = add_unnests(filter(plan, bound.qualify.take())?, &bound.calls)?;
        if bound.is_distinct {
            bound.calls = Calls::default();
            let grouped;
            (plan, grouped) = Grouping::by(bound.outputs.clone()).add_to(plan, &bound.calls, Vec::new())?;
            if let Some(name) = bound.move_over(&plan, &grouped)? {
                return Err(Error::invalid(format!(
                    "with DISTINCT, ORDER BY can use only what is selected, and not `{name}`"
                )));
            }
        }
        self.sort_and_limit(plan, bound, tail)
    }

    fn sort_and_limit(
        &mut self,
        plan: LogicalPlan,
        Bound { mut outputs, order, .. }: Bound,
        tail: &Tail<'_>,
    ) -> Result<Rows> {
        // A value that is both selected and sorted by is computed once, since it may be random.
        let values: Vec<_> = order.iter().map(|(value, _)| ("sort key", &value.expr)).collect();
        let (mut plan, columns) = compute(plan, &values, &[])?;
        let mut keys = Vec::new();
        for ((value, by), column) in order.iter().zip(columns) {
            for output in outputs.iter_mut().filter(|it| it.value.expr == value.expr) {
                output.value = value.with_expr(column.clone());
            }
            keys.push(sort_expr(self.sort_key(value.with_expr(column))?, by)?);
        }
        let (skip, mut fetch) = self.limits(tail)?;
        if let Some(places) = fetch.take_if(|_| tail.keeps_ties) {
            refuse([(skip > 0 || keys.is_empty(), "WITH TIES beside OFFSET, or without ORDER BY,")])?;
            plan = self.first_places(plan, keys.clone(), places)?;
        }
        if !keys.is_empty() {
            plan = LogicalPlan::Sort(Sort { expr: keys, input: plan.into(), fetch: None });
        }
        if skip > 0 || fetch.is_some() {
            plan = LogicalPlanBuilder::from(plan).limit(skip, fetch).and_then(LogicalPlanBuilder::build).sql()?;
        }
        Ok(Rows { plan, outputs })
    }

    fn first_places(&mut self, plan: LogicalPlan, order: Vec<SortExpr>, places: usize) -> Result<LogicalPlan> {
        let input = Relation { plan, columns: Vec::new() };
        let mut scope = Scope::new(self, &input, "FETCH");
        let clauses = Clauses::over("rank()", Window::new(Vec::new(), order));
        let place = scope.window_function("rank", Vec::new(), &clauses)?;
        filter(add_windows(input.plan.clone(), &scope.calls)?, Some(place.expr.lt_eq(lit(places as i64))))
    }
}

impl Scope<'_, '_> {
    fn item(&mut self, item: &SelectItem) -> Result<Vec<Output>> {
        match item {
            SelectItem::UnnamedExpr(expr) => Ok(vec![self.named(expr)?]),
            SelectItem::ExprWithAlias { expr, alias } => {
                Ok(vec![Output { name: alias.value.clone(), value: self.expression(expr)? }])
            }
            SelectItem::Wildcard(options) => self.wildcard(None, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let table = dotted(name);
                match self.input.has_table(&table) {
                    true => self.wildcard(Some(&table), options),
                    false => Err(Error::invalid(format!("no table here is named `{table}`"))),
                }
            }
            other => Err(unsupported(format!("`{other}`"))),
        }
    }

    fn wildcard(&mut self, table: Option<&str>, options: &WildcardAdditionalOptions) -> Result<Vec<Output>> {
        let has_other_clause =
            options.opt_ilike.is_some() || options.opt_rename.is_some() || options.opt_alias.is_some();
        refuse([(has_other_clause, "this clause after `*`")])?;
        let mut outputs: Vec<_> = self.input.columns_in(table).map(Named::output).collect();
        let position = |outputs: &[Output], name: &ast::Ident| {
            let at = outputs.iter().position(|output| same_name(&output.name, &name.value));
            at.ok_or_else(|| Error::invalid(format!("`*` has no column `{}`", name.value)))
        };
        let excluded = options.opt_exclude.iter().flat_map(|exclude| match exclude {
            ExcludeSelectItem::Single(name) => std::slice::from_ref(name),
            ExcludeSelectItem::Multiple(names) => names,
        });
        let excepted = options
            .opt_except
            .iter()
            .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
        for name in excluded.flat_map(|name| &name.0).filter_map(|part| part.as_ident()).chain(excepted) {
            outputs.remove(position(&outputs, name)?);
        }
        for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let at = position(&outputs, &replacement.column_name)?;
            outputs[at].value = self.expression(&replacement.expr)?;
        }
        Ok(outputs)
    }

    /// Resolves an ordinal, as in `ORDER BY 2`, to its output. Returns `None` if the expression is not a number.
    pub(super) fn output_at(&self, expr: &ast::Expr) -> Result<Option<Output>> {
        let ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) = expr else {
            return Ok(None);
        };
        let output = digits.parse::<usize>().ok().and_then(|number| self.outputs.get(number.checked_sub(1)?));
        output.cloned().map(Some).ok_or_else(|| {
            Error::invalid(format!("{} names column {digits}, and {} are selected", self.clause(), self.outputs.len()))
        })
    }

    /// Binds a sort expression. A bare name resolves to an output first, and then to an input column.
    fn sort_value(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let is_named =
            |output: &&Output| matches!(expr, ast::Expr::Identifier(name) if same_name(&output.name, &name.value));
        let mut named: Vec<_> = self.outputs.iter().filter(is_named).collect();
        if named.iter().any(|output| output.name == expr.to_string().trim_matches(['"', '`'])) {
            named.retain(|output| output.name == expr.to_string().trim_matches(['"', '`']));
        }
        match named[..] {
            [first, ..] if named.iter().all(|other| other.value.expr == first.value.expr) => Ok(first.value.clone()),
            [first, ..] => {
                Err(Error::invalid(format!("`{}` in {} could be either of two columns", first.name, self.clause())))
            }
            [] => self.output_at(expr)?.map_or_else(|| self.expression(expr), |output| Ok(output.value)),
        }
    }

    fn order_by(&mut self, tail: &Tail<'_>) -> Result<Vec<(Typed, OrderByExpr)>> {
        self.within("ORDER BY", Step::Unnest, |scope| {
            tail.order.iter().map(|by| Ok((scope.sort_value(&by.expr)?, by.clone()))).collect()
        })
    }

    fn is_first_of_key(&mut self, keys: &[ast::Expr], order: &[(Typed, OrderByExpr)]) -> Result<Expr> {
        let keys = keys.iter().map(|key| self.sort_value(key)).collect::<Result<Vec<_>>>()?;
        let is_key = |value: &Typed| keys.iter().any(|key| key.expr == value.expr);
        let (leading, rest) = order.split_at(order.iter().take_while(|(value, _)| is_key(value)).count());
        if !rest.is_empty() && !keys.iter().all(|key| leading.iter().any(|(value, _)| value.expr == key.expr)) {
            return Err(Error::invalid("ORDER BY must begin with the values of DISTINCT ON"));
        }
        for value in keys.iter().chain(order.iter().map(|(value, _)| value)) {
            self.allow(self.calls.step_of(&value.expr), "a window function")?;
        }
        let partition = keys.iter().map(|key| self.binder.sort_key(key.clone())).collect::<Result<_>>()?;
        let order = rest.iter().map(|(value, by)| sort_expr(self.binder.sort_key(value.clone())?, by));
        let clauses = Clauses::over("place in DISTINCT ON", Window::new(partition, order.collect::<Result<_>>()?));
        Ok(self.window_function("row_number", Vec::new(), &clauses)?.expr.eq(lit(1i64)))
    }
}

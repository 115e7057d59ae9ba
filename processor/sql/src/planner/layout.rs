//! Lays out an operator's input rows: first the key, then the values that it reads, then the values that it passes on.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr as Df, SortExpr};
use logmill_formats::Column;
use logmill_types::Result;

use super::Planner;
use super::relation::{Base, Facts, Relation, Role, Value};
use super::require_deterministic;
use crate::expr::Expr;
use crate::plan::{Calc, Clock, Keying, Op, Port, Route, SortColumn};

pub(super) struct Layout {
    pub relation: Relation,
    values: Vec<Value>,
    /// The values before this position are reserved, and are not reused for other purposes.
    shared_from: usize,
}

/// Where an operator's keys are.
pub(super) struct Keys {
    pub keying: Keying,
    pub route: Route,
    /// The position of each key, in the query's order.
    pub positions: Vec<usize>,
    /// The window's end, if the keys identify a window.
    pub window_end: Option<(Clock, Role)>,
}

impl Layout {
    pub fn new(planner: &mut Planner<'_>, relation: Relation) -> Result<Self> {
        planner.follow_latest(relation).map(Self::of)
    }

    /// Starts a layout of the relation as it is. A keyed table's rows are then its raw records, without retractions.
    pub fn of(relation: Relation) -> Self {
        Self { relation, values: Vec::new(), shared_from: 0 }
    }

    /// Appends a value, even if the layout already contains it.
    pub fn push(&mut self, value: Value) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }

    /// Reserves the values added so far, which the operator will not pass on.
    pub fn reserve(&mut self) {
        self.shared_from = self.values.len();
    }

    fn position(&self, expr: &Expr) -> Option<usize> {
        (self.shared_from..self.values.len()).find(|at| self.values[*at].expr == *expr && !expr.is_random())
    }

    pub fn place(&mut self, value: Value) -> usize {
        self.position(&value.expr).unwrap_or_else(|| self.push(value))
    }

    pub fn place_expr(&mut self, expr: &Df, schema: &DFSchema) -> Result<usize> {
        self.relation.value(expr, schema).map(|value| self.place(value))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.values.iter().map(|value| &value.expr)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.values.iter().map(|value| value.column.clone()).collect()
    }

    /// Puts `keys` first. If the rows are already partitioned by some of the keys, that partitioning is kept.
    pub fn key_by(&mut self, keys: Vec<Value>) -> Keys {
        let roles: Vec<_> = keys.iter().map(|key| self.relation.role(key)).collect();
        let among_keys = |column: &usize| keys.iter().position(|key| key.expr.as_column() == Some(*column));
        let spread = self.relation.facts.spread.as_ref();
        let settled = spread.and_then(|spread| spread.iter().map(among_keys).collect::<Option<Vec<_>>>());
        let route = if settled.is_some() { Route::Local } else { Route::ByKey };
        let is_hashed = |at: &usize| !roles[*at].as_ref().is_some_and(Role::is_window);
        let mut order = settled.unwrap_or_else(|| (0..keys.len()).filter(is_hashed).collect());
        let hashed = order.len();
        order.extend((0..keys.len()).filter(|at| !order.contains(at)).collect::<Vec<_>>());

        let mut positions = vec![0; keys.len()];
        order.iter().for_each(|at| positions[*at] = self.push(keys[*at].clone()));
        let ends =
            roles.into_iter().zip(&positions).filter_map(|(role, at)| Some((role.as_ref()?.window_end(*at)?, role?)));
        let window_end = ends.min_by_key(|(end, _)| end.start_of.is_some());
        Keys { keying: Keying { hashed, width: order.len() }, route, positions, window_end }
    }

    pub fn sort_by(&mut self, order: &[SortExpr], schema: &DFSchema) -> Result<Vec<SortColumn>> {
        let column = |by: &SortExpr| {
            Ok(SortColumn { at: self.place_expr(&by.expr, schema)?, descending: !by.asc, nulls_first: by.nulls_first })
        };
        order.iter().map(column).collect()
    }

    /// Returns the columns that break ties in a sort. For a table's rows, those are the partition and the offset.
    pub fn tie_breakers(&mut self, descending: bool) -> Vec<SortColumn> {
        let key = self.relation.facts.key.clone().unwrap_or_default();
        key.into_iter().map(|(_, at)| SortColumn { at: self.place_base(at), descending, nulls_first: false }).collect()
    }

    fn place_base(&mut self, at: usize) -> usize {
        self.place(self.relation.base_column(at))
    }

    /// Rewrites the relation over the laid-out rows, which follow `first` other columns. The caller must set its base.
    pub fn carry(&mut self, first: usize) -> Result<Relation> {
        let mut positions = Vec::new();
        for at in 0..self.relation.columns.len() {
            positions.push(self.relation.column(at).map(|value| self.place(value))?);
        }
        let facts = self.relation.facts.clone();
        let key = facts.key.map(|key| key.into_iter().map(|(name, at)| (name, first + self.place_base(at))).collect());
        let moved = |at: usize| Some(first + self.position(&Expr::column(at))?);
        let arrivals = (self.shared_from..self.values.len()).filter(|at| self.values[*at].expr.is_now());
        let arrivals = arrivals.filter_map(|at| Some((first + at, self.relation.role(&self.values[at])?)));
        let spread = facts.spread.and_then(|spread| spread.into_iter().map(moved).collect());
        let roles = facts.roles.into_iter().filter_map(|(at, role)| Some((moved(at)?, role))).chain(arrivals).collect();
        let facts = Facts { key, spread, roles, ..facts };
        let placeholders = vec![Column::new("", logmill_formats::ColumnType::Boolean); first];
        let mut carried = Relation::new(Base::Node(0), [placeholders, self.columns()].concat(), facts);
        for (at, (name, data_type)) in positions.into_iter().zip(&self.relation.names_and_types) {
            carried.add_stored(first + at, name, data_type)?;
        }
        Ok(carried)
    }

    pub fn calc(&self) -> Result<Calc> {
        let (filters, values) = (&self.relation.filters, self.values.iter().map(|value| &value.expr));
        if self.relation.facts.changes {
            filters.iter().chain(values.clone()).try_for_each(require_deterministic)?;
        }
        Ok(Calc { filters: filters.clone(), values: values.cloned().map(Some).collect(), keeps_retractions: false })
    }

    /// The node that writes the rows as they are laid out so far.
    pub fn node(&self, planner: &mut Planner<'_>) -> Result<usize> {
        let calc = self.calc()?;
        let is_as_it_is = calc.filters.is_empty()
            && self.values.iter().map(|value| value.expr.as_column()).eq((0..self.relation.over.len()).map(Some));
        match &self.relation.base {
            Base::Table(table) => planner.scan(table, calc, None, self.columns()),
            Base::Node(node) if is_as_it_is => Ok(*node),
            Base::Node(node) => {
                planner.add(Op::Calc(calc), vec![Port::local(*node)], Keying::default(), self.columns())
            }
        }
    }

    /// Lays out the query's columns too, and returns the relation over the node that writes it all.
    pub fn finish(mut self, planner: &mut Planner<'_>) -> Result<(usize, Relation)> {
        let carried = self.carry(0)?;
        self.node(planner).map(|node| (node, Relation { base: Base::Node(node), ..carried }))
    }

    /// Like `finish`, but the rows go through an operator that appends the `added` columns.
    pub fn through(
        self,
        planner: &mut Planner<'_>,
        op: Op,
        keys: Option<&Keys>,
        added: Vec<Column>,
    ) -> Result<Relation> {
        let (node, mut relation) = self.finish(planner)?;
        let (route, keying) = keys.map_or((Route::Local, Keying::default()), |keys| (keys.route, keys.keying));
        relation.over.extend(added);
        relation.base = Base::Node(planner.add(op, vec![Port { node, route }], keying, relation.over.clone())?);
        (relation.facts.in_order, relation.facts.shows_key) = (false, false);
        relation.facts.spread = keys.map(|_| (0..keying.hashed).collect()).or(relation.facts.spread);
        Ok(relation)
    }
}

//! Runs a plan, one row at a time.

mod expr;
mod join;
mod patterns;
mod select;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use logmill_engine::connection::{SqlValue, TextValue};
use logmill_types::Result;
use recursive::recursive;

use self::join::HashTable;
use self::patterns::Patterns;
use self::select::sort;
use crate::Oid;
use crate::catalog::Catalog;
use crate::convert::{cast, to_sql_value};
use crate::error::bad_value;
use crate::limits::{Budget, check_value_size};
use crate::plan::{Body, Column, Expr, Plan, Query, Scan, SetOperation, Slot};
use crate::types::{UNKNOWN, element_of, is_object_name};
use crate::value::{Row, Rows, Value, bytes_of};

/// The memory that a row takes beyond its values.
const ROW_OVERHEAD: usize = 48;

pub fn run(plan: &Plan, catalog: &Catalog, parameters: &[TextValue]) -> Result<Vec<Vec<SqlValue>>> {
    if parameters.len() != plan.parameters.len() {
        let (wanted, given) = (plan.parameters.len(), parameters.len());
        return Err(bad_value(format_args!("the query takes {wanted} parameters, but was given {given}")));
    }
    let mut evaluator = Evaluator::new(catalog, plan.slot_count);
    for (text, kind) in parameters.iter().zip(&plan.parameters) {
        let value = text.as_ref().map(|text| evaluator.read(text, *kind)).transpose()?;
        evaluator.parameters.push(value.into());
    }
    for (text, kind) in &plan.object_names {
        let value = evaluator.read(text, *kind)?;
        evaluator.object_names.push(value);
    }
    let rows = evaluator.query(&plan.query)?;
    let convert = |row: &Row| {
        row.iter().zip(&plan.query.columns).map(|(value, (_, kind))| to_sql_value(value, *kind, catalog)).collect()
    };
    rows.iter().map(convert).collect()
}

/// When a slot last changed. Versions rise across all slots, so the latest of several shows whether any has changed.
type Version = u64;

struct Evaluator<'a> {
    catalog: &'a Catalog<'a>,
    parameters: Vec<Value>,
    object_names: Vec<Value>,
    slots: Vec<(Option<Row>, Version)>,
    latest_version: Version,
    budget: Budget,
    patterns: Patterns,
    tables: HashMap<Oid, Rows>,
    working_tables: HashMap<Slot, Rows>,
    // These are keyed by the address of a part of the plan, which does not move while the query runs.
    results: HashMap<*const Query, (Version, Rows)>,
    hash_tables: HashMap<*const Scan, (Version, Rc<HashTable>)>,
    sets: HashMap<*const Expr, Option<HashSet<Value>>>,
}

impl<'a> Evaluator<'a> {
    fn new(catalog: &'a Catalog<'a>, slot_count: usize) -> Self {
        Self {
            catalog,
            parameters: Vec::new(),
            object_names: Vec::new(),
            slots: vec![(None, 0); slot_count],
            latest_version: 0,
            budget: Budget::default(),
            patterns: Patterns::default(),
            tables: HashMap::new(),
            working_tables: HashMap::new(),
            results: HashMap::new(),
            hash_tables: HashMap::new(),
            sets: HashMap::new(),
        }
    }

    fn read(&mut self, text: &str, kind: Oid) -> Result<Value> {
        self.cast(&text.into(), UNKNOWN, kind)
    }

    fn cast(&mut self, value: &Value, from: Oid, to: Oid) -> Result<Value> {
        if let Some(text) = value.text().filter(|_| element_of(to).is_some()) {
            check_value_size(text.len() * size_of::<Value>() / 2)?;
        }
        // Looking up a name takes far longer than other casts, and each item of an array is looked up.
        let looks_up = |kind: Oid| is_object_name(element_of(kind).unwrap_or(kind));
        if looks_up(from) || looks_up(to) {
            self.budget.work(20 + 10 * value.heap_bytes())?;
        }
        cast(value, from, to, self.catalog)
    }

    fn set(&mut self, slot: Slot, row: Option<Row>) {
        self.latest_version += 1;
        self.slots[slot] = (row, self.latest_version);
    }

    fn version_of(&mut self, columns: &[Column]) -> Result<Version> {
        self.budget.work(columns.len())?;
        Ok(columns.iter().map(|column| self.slots[column.slot].1).max().unwrap_or_default())
    }

    /// Counts the memory of values that will be kept.
    fn keep(&mut self, values: Vec<Value>) -> Result<Vec<Value>> {
        self.budget.allocate(ROW_OVERHEAD + bytes_of(&values))?;
        Ok(values)
    }

    /// Counts the work of hashing or comparing each of these rows once.
    fn count_pass(&mut self, rows: &[Row]) -> Result<()> {
        self.budget.work(rows.iter().map(|row| 1 + bytes_of(row) / size_of::<Value>()).sum())
    }

    /// Returns a query's rows, which are computed again only if an outer row that it reads has changed.
    fn cached_query(&mut self, query: &Query) -> Result<Rows> {
        let version = self.version_of(&query.outer_columns)?;
        if let Some((_, rows)) = self.results.get(&(query as *const _)).filter(|(known, _)| *known == version) {
            return Ok(rows.clone());
        }
        let rows = Rc::new(self.query(query)?);
        self.results.insert(query, (version, rows.clone()));
        Ok(rows)
    }

    #[recursive]
    fn query(&mut self, query: &Query) -> Result<Vec<Row>> {
        let mut rows = match &query.body {
            Body::Select(select) => self.select(select)?,
            Body::Values(rows) => rows.iter().map(|row| Ok(self.kept(row)?.into())).collect::<Result<_>>()?,
            Body::Combine(branches) => self.combine(branches, query)?,
            Body::Recursive { slot, seed, step, distinct } => self.recurse(*slot, seed, step, *distinct, query)?,
        };
        if !query.order.is_empty() {
            self.budget.work(rows.len().saturating_mul(query.order.len()))?;
            sort(&mut rows, |row| row, &query.order);
        }
        if let Some(columns) = &query.distinct_on {
            let mut seen = HashSet::new();
            rows.retain(|row| seen.insert(columns.iter().map(|column| row[*column].clone()).collect::<Vec<_>>()));
        }
        let offset = self.count(query.offset.as_ref())?.unwrap_or(0);
        let limit = self.count(query.limit.as_ref())?.unwrap_or(usize::MAX);
        let width = query.columns.len();
        let visible = |row: Row| if row.len() == width { row } else { row[..width].into() };
        Ok(rows.into_iter().skip(offset).take(limit).map(visible).collect())
    }

    fn count(&mut self, expr: Option<&Expr>) -> Result<Option<usize>> {
        let count = expr.map(|expr| self.eval(expr)).transpose()?.and_then(|value| value.integer());
        count.map(usize::try_from).transpose().map_err(|_| bad_value("LIMIT and OFFSET cannot be negative"))
    }

    /// Runs one side of a set operation, and casts its rows to the types of the whole.
    fn branch(&mut self, branch: &Query, whole: &Query) -> Result<Vec<Row>> {
        let rows = self.query(branch)?;
        let kinds = || branch.columns.iter().zip(&whole.columns).map(|((_, from), (_, to))| (*from, *to));
        if kinds().all(|(from, to)| from == to) {
            return Ok(rows);
        }
        let convert =
            |row: &Row| row.iter().zip(kinds()).map(|(value, (from, to))| self.cast(value, from, to)).collect();
        rows.iter().map(convert).collect()
    }

    fn combine(&mut self, branches: &[(SetOperation, Query)], whole: &Query) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (operation, branch) in branches {
            let other = self.branch(branch, whole)?;
            if matches!(operation, SetOperation::UnionAll | SetOperation::Union) {
                rows.extend(other);
            } else {
                let other: HashSet<Row> = other.into_iter().collect();
                self.count_pass(&rows)?;
                rows.retain(|row| other.contains(row) == (*operation == SetOperation::Intersect));
            }
            if *operation != SetOperation::UnionAll {
                self.count_pass(&rows)?;
                let mut seen = HashSet::new();
                rows.retain(|row| seen.insert(row.clone()));
            }
        }
        Ok(rows)
    }

    fn recurse(&mut self, slot: Slot, seed: &Query, step: &Query, distinct: bool, whole: &Query) -> Result<Vec<Row>> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        let mut added = self.branch(seed, whole)?;
        loop {
            added.retain(|row| !distinct || seen.insert(row.clone()));
            if added.is_empty() {
                return Ok(rows);
            }
            rows.extend(added.iter().cloned());
            self.working_tables.insert(slot, Rc::new(added));
            self.set(slot, None);
            added = self.branch(step, whole)?;
        }
    }
}

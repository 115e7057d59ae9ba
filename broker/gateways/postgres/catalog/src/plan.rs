//! A catalog query whose names and types have been resolved.
//!
//! Each item of each FROM clause has a slot of its own, which holds its current row while the query runs. A column is a
//! position in a slot, so a correlated subquery reads an outer row just as it reads its own.

use std::sync::Arc;

use crate::Oid;
use crate::catalog::SystemTable;
use crate::functions::{AggregateKind, Function};
use crate::value::Value;

pub type Slot = usize;
/// The name and type of each column of a result.
pub type Heading = Vec<(String, Oid)>;

pub struct Plan {
    pub query: Query,
    pub parameters: Vec<Oid>,
    /// Literals such as `'orders'::regclass`, which are looked up when the query starts.
    pub object_names: Vec<(String, Oid)>,
    pub slot_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column {
    pub slot: Slot,
    pub index: usize,
}

#[derive(Clone, PartialEq)]
pub enum Expr {
    Constant(Value),
    Parameter(usize),
    /// An entry of [`Plan::object_names`].
    ObjectName(usize),
    Column(Column),
    Call(Operator, Vec<Expr>),
    Subquery(SubqueryKind, Arc<Query>),
}

#[derive(Clone, PartialEq)]
pub enum Operator {
    And,
    Or,
    Not,
    /// Its operands are pairs of a condition and a result, and then the default result.
    Case,
    /// As `Case`, after a first operand that is compared with the first of each pair.
    Switch,
    Coalesce,
    NullIf,
    NotDistinct,
    Between,
    Compare(Comparison),
    /// Compares a value with the items of an array, as ANY or ALL does.
    Quantified {
        comparison: Comparison,
        all: bool,
    },
    /// `= ANY` of an array that is the same for every row, and so is hashed once.
    InSet,
    Array,
    Field(usize),
    Cast {
        from: Oid,
        to: Oid,
    },
    /// A function, with the types of its arguments.
    Function(&'static Function, Vec<Oid>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Matches { syntax: PatternSyntax, negated: bool },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PatternSyntax {
    Like { ignores_case: bool, escape: Option<char> },
    Regex { ignores_case: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub enum SubqueryKind {
    Scalar,
    Exists,
    Array,
}

impl Expr {
    /// Returns the columns that the expression reads, including those that its subqueries read from outside.
    pub fn columns(&self) -> Vec<Column> {
        let (mut columns, mut pending) = (Vec::new(), vec![self]);
        while let Some(expr) = pending.pop() {
            match expr {
                Self::Column(column) => columns.push(*column),
                Self::Call(_, operands) => pending.extend(operands),
                Self::Subquery(_, query) => columns.extend(&query.outer_columns),
                Self::Constant(_) | Self::Parameter(_) | Self::ObjectName(_) => {}
            }
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

pub struct Query {
    pub body: Body,
    /// The result's columns. The body's rows may have more, for sorting.
    pub columns: Heading,
    pub order: Vec<(usize, Direction)>,
    /// Only the first row is kept of those that agree in these columns.
    pub distinct_on: Option<Vec<usize>>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
    /// What it reads from the queries around it. Its result can be reused until one of those slots changes.
    pub outer_columns: Vec<Column>,
}

impl PartialEq for Query {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    /// Starts with no rows, and applies each operation in turn.
    Combine(Vec<(SetOperation, Query)>),
    /// Runs `step` on the rows that it last added, until it adds none.
    Recursive {
        slot: Slot,
        seed: Box<Query>,
        step: Box<Query>,
        distinct: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum SetOperation {
    UnionAll,
    Union,
    Intersect,
    Except,
}

/// A SELECT, whose fields are in the order in which they apply.
pub struct Select {
    pub steps: Vec<JoinStep>,
    /// The slots that `steps` fill.
    pub slots: Vec<Slot>,
    /// The keys of GROUP BY. A query with aggregates but no such clause has an empty list.
    pub group_by: Option<Vec<Expr>>,
    pub computed: Computed,
    pub having: Option<Expr>,
    pub outputs: Vec<Expr>,
}

/// The calls in a SELECT that do not map one row to one value. Each list's results are the columns of a slot.
#[derive(Default)]
pub struct Computed {
    pub aggregate_slot: Slot,
    pub aggregates: Vec<Aggregate>,
    pub window_slot: Slot,
    pub row_numbers: Vec<RowNumber>,
    pub set_slot: Slot,
    /// Calls of set-returning functions. Each gives its rows as an array.
    pub sets: Vec<Expr>,
}

#[derive(PartialEq)]
pub struct Aggregate {
    pub kind: AggregateKind,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<(Expr, Direction)>,
}

#[derive(PartialEq)]
pub struct RowNumber {
    pub partition_by: Vec<Expr>,
    pub order: Vec<(Expr, Direction)>,
}

/// A step of a join. The steps after it run once for each row that it yields.
pub enum JoinStep {
    Scan(Scan),
    Filter(Vec<Expr>),
    /// The nullable side of an outer join. If its steps yield nothing, it yields once with its slots empty.
    Optional {
        steps: Vec<JoinStep>,
        slots: Vec<Slot>,
    },
}

/// Reads the rows of a source that pass `filters`, through a hash table in which `keys` must equal `probes`.
pub struct Scan {
    pub slot: Slot,
    pub source: Source,
    /// What the source reads from other slots.
    pub outer_columns: Vec<Column>,
    pub filters: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub probes: Vec<Expr>,
}

pub enum Source {
    Table(&'static SystemTable),
    Query(Arc<Query>),
    /// The rows that the recursive query with this slot added last.
    WorkingTable(Slot),
    /// A call that gives its rows as an array.
    Function {
        call: Expr,
        returns_records: bool,
        with_ordinality: bool,
    },
}

//! Finds the values that a filter allows each column, and from those the ranges of an index that a query must read.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::array::{Array, AsArray};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, SortExpr};
use logmill_engine::tables::KeyRange;
use logmill_formats::{Column, ColumnType};

use super::{Cells, IndexLayout, PRIMARY, UNKNOWN, is_indexable};
use crate::cell;
use crate::functions::LibraryCall;

/// Stands for NULL in a key. It is above every cell, as NULL is in ORDER BY.
pub(super) const NULL_LAST: u8 = 0xff;

/// A filter with more alternatives than this restricts nothing.
const MAX_ALTERNATIVES: usize = 32_768;

/// The limit on the alternatives that two lists with AND between them are multiplied to.
const MAX_PRODUCT: usize = 1024;

/// The cells between two bounds. It includes NULL only if a bound does.
#[derive(Clone, Debug, PartialEq)]
struct Interval(Bound<Vec<u8>>, Bound<Vec<u8>>);

impl Interval {
    fn point(cell: Vec<u8>) -> Self {
        Self(Included(cell.clone()), Included(cell))
    }

    fn as_point(&self) -> Option<&[u8]> {
        if let Self(Included(low), Included(high)) = self { (low == high).then_some(low) } else { None }
    }

    /// Returns the least key of the interval and the least key above it, after `prefix`.
    fn keys(&self, prefix: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let key = |cell: &[u8]| [prefix, cell].concat();
        let from = match &self.0 {
            Included(cell) => key(cell),
            Excluded(cell) => after(key(cell)),
            Unbounded => key(&[]),
        };
        let to = match &self.1 {
            Included(cell) => after(key(cell)),
            Excluded(cell) => key(cell),
            Unbounded => key(&[NULL_LAST]),
        };
        (from, to)
    }

    fn intersect(self, other: Self) -> Self {
        let (own, theirs) = (self.keys(&[PRIMARY]), other.keys(&[PRIMARY]));
        Self(if own.0 >= theirs.0 { self.0 } else { other.0 }, if own.1 <= theirs.1 { self.1 } else { other.1 })
    }
}

/// The least key above all that begin with `prefix`, whose first byte is below 0xFF.
fn after(mut prefix: Vec<u8>) -> Vec<u8> {
    while prefix.pop_if(|byte| *byte == u8::MAX).is_some() {}
    prefix.last_mut().into_iter().for_each(|byte| *byte += 1);
    prefix
}

/// What a filter allows. Each row that passes lies within one of the alternatives, for all the columns that it names.
#[derive(Clone, Debug)]
pub(crate) struct Restriction {
    alternatives: Vec<BTreeMap<String, Interval>>,
    /// Whether each row that lies within an alternative also passes.
    is_exact: bool,
}

impl Restriction {
    /// The restriction of a query without a filter.
    pub fn none() -> Self {
        Self { alternatives: vec![BTreeMap::new()], is_exact: true }
    }

    fn unknown() -> Self {
        Self { is_exact: false, ..Self::none() }
    }

    /// Finds what the filter says about `columns`.
    #[recursive::recursive]
    pub fn of(filter: &Expr, columns: &[Column]) -> Self {
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                Self::of(left, columns).and(Self::of(right, columns))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                let (mut left, right) = (Self::of(left, columns), Self::of(right, columns));
                left.alternatives.extend(right.alternatives);
                let is_exact = left.is_exact && right.is_exact;
                if left.alternatives.len() > MAX_ALTERNATIVES { Self::unknown() } else { Self { is_exact, ..left } }
            }
            _ if let Some((column, intervals)) = intervals(filter, columns)
                && intervals.len() <= MAX_ALTERNATIVES =>
            {
                let alternative = |interval| BTreeMap::from([(column.name.clone(), interval)]);
                Self { alternatives: intervals.into_iter().map(alternative).collect(), is_exact: true }
            }
            _ => Self::unknown(),
        }
    }

    fn and(self, other: Self) -> Self {
        let (own, theirs) = (self.alternatives.len(), other.alternatives.len());
        if own.min(theirs) > 1 && own * theirs > MAX_PRODUCT {
            return Self { is_exact: false, ..if own < theirs { self } else { other } };
        }
        let both = |(own, theirs): (&BTreeMap<String, Interval>, &BTreeMap<String, Interval>)| {
            let mut both = own.clone();
            for (column, interval) in theirs.clone() {
                let interval = both.remove(&column).into_iter().fold(interval, Interval::intersect);
                both.insert(column, interval);
            }
            both
        };
        let pairs = self.alternatives.iter().flat_map(|own| other.alternatives.iter().map(move |theirs| (own, theirs)));
        Self { alternatives: pairs.map(both).collect(), is_exact: self.is_exact && other.is_exact }
    }

    /// Returns the least value that a column of whole numbers or times can have, if there is one.
    pub fn least(&self, column: &str) -> Option<i64> {
        let least = |alternative: &BTreeMap<String, Interval>| match &alternative.get(column)?.0 {
            Included(low) | Excluded(low) if low[..] != [NULL_LAST] => Some(cell::int(low)),
            _ => None,
        };
        self.alternatives.iter().map(least).min().flatten()
    }

    /// Returns the ranges in an index over `columns`, how many columns narrow each range at least, and whether the
    /// ranges hold only rows that pass.
    fn ranges(&self, number: u8, columns: &[Option<&str>]) -> (Vec<KeyRange>, usize, bool) {
        let (mut spans, mut least_used, mut is_exact) = (Vec::new(), columns.len(), self.is_exact);
        for alternative in &self.alternatives {
            let intervals: Vec<_> = columns.iter().map_while(|name| alternative.get((*name)?)).collect();
            let points: Vec<_> = intervals.iter().map_while(|interval| interval.as_point()).collect();
            let (prefix, last) = ([&[number][..], &points.concat()].concat(), intervals.get(points.len()));
            let (from, to) = last.map_or_else(|| (prefix.clone(), after(prefix.clone())), |last| last.keys(&prefix));
            let used = points.len() + usize::from(last.is_some());
            (least_used, is_exact) = (least_used.min(used), is_exact && used == alternative.len());
            spans.extend((from < to).then_some((from, to, number == PRIMARY && points.len() == columns.len())));
        }
        if number != PRIMARY {
            spans.push((vec![number, UNKNOWN], vec![number, UNKNOWN + 1], false));
        }
        spans.sort();
        spans.dedup_by(|next, kept| {
            let overlaps = next.0 < kept.1;
            if overlaps {
                (kept.1, kept.2) = (kept.1.clone().max(next.1.clone()), kept.2 && next.2);
            }
            overlaps
        });
        let range = |(from, to, is_one): (Vec<u8>, Vec<u8>, bool)| KeyRange {
            from: from.into(),
            to: (!is_one).then(|| to.into()),
        };
        (spans.into_iter().map(range).collect(), least_used, is_exact)
    }

    /// Whether all rows that pass have one value in the column.
    fn fixes(&self, column: &str) -> bool {
        let mut points = self.alternatives.iter().map(|alternative| alternative.get(column)?.as_point());
        points.next().flatten().is_some_and(|first| points.all(|point| point == Some(first)))
    }
}

/// Returns the column that a condition compares with constants, and the intervals in which exactly it holds.
fn intervals<'a>(condition: &Expr, columns: &'a [Column]) -> Option<(&'a Column, Vec<Interval>)> {
    let points = |operand: &Expr, values: Vec<ScalarValue>| {
        let column = column_of(operand, columns)?;
        let cells =
            values.iter().filter(|value| !value.is_null()).map(|value| cell_of(value, column).map(Interval::point));
        Some((column, cells.collect::<Option<_>>()?))
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (operand, op, value) = match right.as_literal() {
                Some(value) => (left, *op, value),
                None => (right, op.swap()?, left.as_literal()?),
            };
            let column = column_of(operand, columns)?;
            let cell = cell_of(value, column).filter(|_| !value.is_null())?;
            let interval = match op {
                Operator::Eq => Interval::point(cell),
                Operator::Lt => Interval(Unbounded, Excluded(cell)),
                Operator::LtEq => Interval(Unbounded, Included(cell)),
                Operator::Gt => Interval(Excluded(cell), Unbounded),
                Operator::GtEq => Interval(Included(cell), Unbounded),
                _ => return None,
            };
            Some((column, vec![interval]))
        }
        Expr::IsNull(operand) => Some((column_of(operand, columns)?, vec![Interval::point(vec![NULL_LAST])])),
        Expr::InList(InList { expr, list, negated: false }) => {
            points(expr, list.iter().map(|item| item.as_literal().cloned()).collect::<Option<_>>()?)
        }
        Expr::Like(Like { negated: false, expr, pattern, escape_char: None, case_insensitive: false }) => {
            let prefix =
                pattern.as_literal()?.try_as_str()??.strip_suffix('%').filter(|it| !it.contains(['%', '_', '\\']))?;
            let column = column_of(expr, columns).filter(|column| column.kind == ColumnType::String)?;
            // Without the byte that ends it, a text's cell is a prefix of the cells of all longer texts.
            let low = cell_of(&prefix.into(), column)?;
            let high = after(low[..low.len() - 1].to_vec());
            Some((column, vec![Interval(Included(low), Excluded(high))]))
        }
        _ => match LibraryCall::of(condition)? {
            (call, [operand, list, order]) if call.function.name == "any of" && order.as_literal()? == &"=".into() => {
                let list = list.as_literal()?.to_array().ok()?;
                let items = list.as_list_opt::<i32>().filter(|list| list.is_valid(0))?.value(0);
                let values = (0..items.len()).map(|at| ScalarValue::try_from_array(&items, at).ok());
                points(operand, values.collect::<Option<_>>()?)
            }
            _ => None,
        },
    }
}

/// Whole numbers have the same cells whatever their type, so a cast to BIGINT does not hide their column.
fn column_of<'a>(operand: &Expr, columns: &'a [Column]) -> Option<&'a Column> {
    match operand {
        Expr::Column(own) => columns.iter().find(|column| column.name == own.name && is_indexable(&column.kind)),
        Expr::Cast(cast) if *cast.field.data_type() == ColumnType::BigInt.arrow() => {
            column_of(&cast.expr, columns).filter(|column| column.kind.is_integer())
        }
        _ => None,
    }
}

fn cell_of(value: &ScalarValue, column: &Column) -> Option<Vec<u8>> {
    let kind = ColumnType::holding(&value.data_type())?;
    if kind.arrow() != column.kind.arrow() && !(kind.is_integer() && column.kind.is_integer()) {
        return None;
    }
    let mut cell = Vec::new();
    Cells::new(&[value.to_array().ok()?], &[Column::new("", kind)]).ok()?.write(0, &mut cell);
    Some(cell)
}

/// The part of a table's index that a query reads.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub ranges: Vec<KeyRange>,
    pub is_secondary: bool,
    pub is_descending: bool,
    /// Whether the ranges leave any key out.
    pub is_narrowed: bool,
    /// How many rows the query is likely to take.
    pub likely_rows: Option<usize>,
    /// Whether `likely_rows` rows are certain to be enough.
    pub is_enough: bool,
}

impl Selection {
    /// Chooses the index that the filter narrows by most columns. `first` has the LIMIT, and the order that it is in.
    pub fn new(layout: &IndexLayout, restriction: &Restriction, first: Option<(usize, &[SortExpr])>) -> Self {
        let key: Vec<_> = layout.key_columns.iter().map(Option::as_deref).collect();
        let (mut ranges, mut most_used, is_exact) = restriction.ranges(PRIMARY, &key);
        let (is_whole_key, mut is_secondary) = (ranges.iter().all(|range| range.to.is_none()), false);
        for (number, columns) in (1..).zip(&layout.secondary).filter(|_| !is_whole_key) {
            let names: Vec<_> = columns.iter().map(|column| Some(column.name.as_str())).collect();
            let (own, used, _) = restriction.ranges(number, &names);
            if used > most_used {
                (ranges, most_used, is_secondary) = (own, used, true);
            }
        }
        let (rows, order) = first.unzip();
        let order = order.unwrap_or_default();
        let direction = direction(&key, restriction, order).filter(|_| is_exact && !is_secondary);
        Self {
            ranges,
            is_secondary,
            is_descending: direction == Some(false),
            is_narrowed: most_used > 0,
            likely_rows: rows.filter(|_| order.is_empty() || direction.is_some()),
            is_enough: rows.is_some() && direction.is_some(),
        }
    }

    /// Whether the ranges include a row's key. They must not be those of a secondary index.
    pub fn includes(&self, key: &[u8]) -> bool {
        let last = self.ranges[..self.ranges.partition_point(|range| range.from[..] <= *key)].last();
        last.is_some_and(|KeyRange { from, to }| to.as_ref().map_or(from == key, |to| *key < to[..]))
    }

    /// Keeps only `key` and the keys that are read before it.
    pub fn keep_through(&mut self, key: &[u8]) {
        self.split(key, self.is_descending, true);
    }

    /// Leaves out `key` and the keys that are read before it.
    pub fn skip_through(&mut self, key: &[u8]) {
        self.split(key, !self.is_descending, false);
    }

    /// Keeps the keys that are above `key`, or else those below it.
    fn split(&mut self, key: &[u8], keeps_above: bool, keeps_key: bool) {
        let border = Bytes::from(if keeps_above == keeps_key { key.to_vec() } else { [key, &[0]].concat() });
        self.ranges.retain_mut(|KeyRange { from, to }| {
            let Some(to) = to else { return (*from >= border) == keeps_above };
            if keeps_above {
                *from = from.clone().max(border.clone())
            } else {
                *to = to.clone().min(border.clone())
            }
            from < to
        });
    }
}

/// Returns whether the index gives `order` when it is read in ascending order, or else in descending order. Returns
/// `None` if it does neither.
fn direction(key: &[Option<&str>], restriction: &Restriction, order: &[SortExpr]) -> Option<bool> {
    let is_fixed = |name: Option<&str>| name.is_some_and(|name| restriction.fixes(name));
    let order = order.iter().map(|by| (by.expr.try_as_col().map(|column| column.name.as_str()), by));
    let mut pairs =
        order.filter(|(name, _)| !is_fixed(*name)).zip(key.iter().filter(|name| !is_fixed(**name))).peekable();
    let is_ascending = pairs.peek().is_none_or(|((_, by), _)| by.asc);
    let fits = |((name, by), own): ((Option<&str>, &SortExpr), &Option<&str>)| {
        own.is_some() && name == *own && by.asc == is_ascending && by.nulls_first != is_ascending
    };
    pairs.all(fits).then_some(is_ascending)
}

//! The stored form of a call of an aggregate function.

use logmill_formats::{Column, ColumnType};
use serde::{Deserialize, Serialize};

use super::SortColumn;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub measure: Measure,
    /// The argument's column and type, or `None` for `count(*)`.
    pub argument: Option<(usize, ColumnType)>,
    /// Only rows in which this column is true count.
    pub filter: Option<usize>,
    pub keeps_nulls: bool,
    pub distinct: bool,
    /// The columns that `min` and `max` compare before the value, so that they return the first and the last value.
    pub order: Vec<SortColumn>,
    /// Whether the call's input can contain retractions.
    pub retracts: bool,
    pub result: Column,
    /// Whether a job replacement has removed the call. It keeps its slot in each group's state, but takes no rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retired: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<SharedSet>,
}

/// The set of values that a DISTINCT call shares with others. Each value has a bit for each call that has seen it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SharedSet {
    /// The position of the set's first call.
    pub number: usize,
    pub bit: usize,
}

impl Call {
    /// Creates a call that has no argument and takes every row.
    pub fn new(measure: Measure, result: Column) -> Self {
        let (argument, filter, keeps_nulls, distinct, order, retracts, is_retired, set) = Default::default();
        Self { measure, argument, filter, keeps_nulls, distinct, order, retracts, result, is_retired, set }
    }

    /// The columns of its input that it uses.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.argument.iter().map(|(at, _)| *at).chain(self.filter).chain(self.order.iter().map(|by| by.at))
    }

    /// Whether the result is computed from the bag of input values. The call's scalar state then counts those values.
    pub fn reads_bag(&self) -> bool {
        match self.measure {
            Measure::Basic(function) => self.retracts && matches!(function, Function::Min | Function::Max),
            _ => true,
        }
    }

    pub fn keeps_elements(&self) -> bool {
        self.distinct || self.reads_bag()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Measure {
    Basic(Function),
    Array,
    Concatenation {
        separator: String,
    },
    Percentile {
        fraction: f64,
        approximate: bool,
    },
    DistinctEstimate,
    /// The first value at which this fraction of them has been reached.
    DiscretePercentile {
        fraction: f64,
        descending: bool,
    },
    /// The most frequent value. Of several, it is the first in their order.
    Mode {
        descending: bool,
    },
    BitAnd,
    BitOr,
    BitXor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Function {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Variance { of_sample: bool, root: bool },
}

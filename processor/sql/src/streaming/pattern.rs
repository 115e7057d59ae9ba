//! MATCH_RECOGNIZE as a node of the logical plan. It outputs the partition keys and the terms.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub(crate) struct PatternQuery {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub program: Vec<Instruction>,
    pub variables: Vec<(String, Condition)>,
    /// The terms, each with the variable whose rows it reads.
    pub terms: Vec<(Option<usize>, TermQuery)>,
    pub term_types: Vec<(String, DataType)>,
    pub within: Option<Millis>,
    pub skip: Skip,
}

#[derive(Debug)]
pub(crate) enum Condition {
    Always,
    OfRow(Expr),
    /// A condition over the terms, with the terms' schema.
    OfTerms(Expr, DFSchema),
}

#[derive(Debug)]
pub(crate) enum TermQuery {
    First(Expr, usize),
    Last(Expr, usize),
    Aggregate(Expr),
    Classifier,
}

impl PatternQuery {
    /// The columns of PARTITION BY, and then the terms.
    pub(super) fn schema(&self, input: &DFSchema) -> DfResult<DFSchema> {
        let keys = self.partition.iter().map(|key| Ok((key.qualified_name().1, key.get_type(input)?)));
        let columns = keys.chain(self.term_types.iter().cloned().map(Ok)).collect::<DfResult<Vec<_>>>()?;
        let fields = columns.into_iter().map(|(name, kind)| Field::new(name, kind, true));
        DFSchema::from_unqualified_fields(fields.collect(), std::collections::HashMap::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Instruction {
    /// Consumes a row that passes this variable's test.
    Row(usize),
    /// Continues at both instructions, and prefers the first.
    Split(usize, usize),
    Jump(usize),
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(usize),
    ToLast(usize),
}

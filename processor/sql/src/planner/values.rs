//! Plans constant rows.

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr as Df;
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, ErrorKind, Result};

use super::relation::{Base, Facts, Relation, Value};
use super::types::storable;
use super::{Planner, require_deterministic};
use crate::plan::{Calc, Keying, Op};

/// They are part of the plan, and are written in one step.
const MAX_CONSTANT_VALUES: usize = 20_000;

impl Planner<'_> {
    /// Plans rows of constants. Each gets its number, which is its key.
    pub(super) fn values(&mut self, rows: &[Vec<Df>], schema: &DFSchema) -> Result<Relation> {
        if rows.len() * schema.fields().len() > MAX_CONSTANT_VALUES {
            let problem = format!("VALUES in a view can have at most {MAX_CONSTANT_VALUES} values");
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("put the rows in a table"));
        }
        let columns = schema.fields().iter().map(|it| Ok(Column::new(it.name(), storable(it.name(), it.data_type())?)));
        let columns = columns.chain([Ok(Column::new("_row", ColumnType::BigInt))]).collect::<Result<Vec<_>>>()?;
        let (nothing, mut calcs) = (Relation::new(Base::Node(0), Vec::new(), Facts::default()), Vec::new());
        for (number, row) in (1i64..).zip(rows) {
            let values =
                nothing.values(row.iter().chain([&datafusion::logical_expr::lit(number)]), &DFSchema::empty())?;
            let stored = |(value, column): (Value, &Column)| {
                require_deterministic(&value.expr).map_err(|_| {
                    Error::invalid("VALUES in a view cannot call `now()` or a random function")
                        .with_help("insert the rows into a table")
                })?;
                Ok(Some(value.cast(column.kind.clone())?.expr))
            };
            calcs.push(Calc {
                values: values.into_iter().zip(&columns).map(stored).collect::<Result<_>>()?,
                ..Calc::default()
            });
        }
        let node = self.add(Op::Values(calcs), Vec::new(), Keying::default(), columns.clone())?;
        let facts = Facts { key: Some(vec![("_row".to_owned(), columns.len() - 1)]), ..Facts::default() };
        let mut relation = Relation::new(Base::Node(node), columns, facts);
        relation.add_fields(0.., schema.fields()).map(|()| relation)
    }
}

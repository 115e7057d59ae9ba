//! Writes each row once, and keeps nothing.

use logmill_engine::Stop;
use logmill_formats::Column;
use logmill_runtime::{LatenessFilter, StepBuilder};

use super::Operator;
use super::source::SourceRows;
use super::strings::Strings;
use crate::plan::JobPlan;

pub(super) struct Append {
    columns: Vec<Column>,
    /// The positions of the target's primary key, if it has one.
    key: Vec<usize>,
}

impl Append {
    pub fn new(plan: &JobPlan, key: &[usize]) -> Self {
        Self { columns: plan.columns.clone(), key: key.to_vec() }
    }
}

impl Operator for Append {
    fn process(
        &mut self,
        mut rows: SourceRows<'_>,
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        let (values, origins) = (std::mem::take(&mut rows.values), std::mem::take(&mut rows.origins));
        let mut reject = |row: usize, reason| rows.reject(origins[row], reason);
        let objects = Strings::of_rows(&self.columns, &values, &mut reject)?;
        let keys = (!self.key.is_empty() && !values.is_empty()).then(|| {
            let columns = self.key.iter().map(|at| (self.columns[*at].name.as_str(), &values[*at]));
            Strings::of_keys(columns, origins.len(), &mut reject)
        });
        let keys = keys.transpose()?;

        let admitted = rows.admit(lateness, step);
        for row in (0..origins.len()).filter(|row| admitted[origins[*row]]) {
            step.write(lateness.partition(), keys.as_ref().map(|keys| keys.get(row)), Some(objects.get(row)))?;
        }
        Ok(())
    }
}

//! From groups to output records: their functions' results, HAVING, the selected columns, and the key.

use arrow::array::ArrayRef;
use bytes::Bytes;
use logmill_engine::Stop;
use logmill_formats::{Column, ColumnType};
use logmill_runtime::StepBuilder;
use logmill_types::{Error, Result};

use super::accumulator::Accumulator;
use super::groups::Group;
use super::keys;
use super::value::{Value, key_arrays, to_array};
use crate::expr::{Calc, Calculated};
use crate::functions::{StepClock, too_much_text};
use crate::operators::strings::Strings;
use crate::plan::{Aggregate, JobPlan, KeySource};
use crate::window::Window;

pub(super) struct ResultWriter {
    aggregate: Aggregate,
    window: Option<Window>,
    key_kinds: Vec<ColumnType>,
    calc: Calc,
    columns: Vec<Column>,
}

impl ResultWriter {
    pub fn new(plan: &JobPlan, aggregate: &Aggregate, clock: &StepClock) -> Result<Self> {
        Ok(Self {
            calc: Calc::new(&aggregate.row_columns(), &aggregate.having, &aggregate.values, clock)?,
            key_kinds: aggregate.value_keys().map(|(column, _)| column.kind.clone()).collect(),
            aggregate: aggregate.clone(),
            window: plan.source.window,
            columns: plan.columns.clone(),
        })
    }

    /// Writes each group's row, and sets its `withheld`. With `replacing`, the groups have been due before unless
    /// they are new, so a row that is gone is deleted.
    pub fn write(&self, groups: &mut [(Bytes, Group)], replacing: bool, step: &mut StepBuilder) -> Result<(), Stop> {
        if groups.is_empty() {
            return Ok(());
        }
        let mut failures: Vec<Option<String>> = vec![None; groups.len()];
        let mut fail = |group: usize, reason| _ = failures[group].get_or_insert(reason);
        let inputs = self.inputs(groups, &mut fail)?;
        let key_columns = self.aggregate.output_key.iter().map(|(name, at)| (name.as_str(), &inputs[*at]));
        let keys = Strings::of_keys(key_columns, groups.len(), &mut fail)?;
        let calculated = match self.calc.run(inputs.clone(), groups.len())? {
            Some(calculated) => calculated,
            None if groups.len() == 1 => Calculated { failed: vec![(0, too_much_text())], ..Default::default() },
            None => {
                let half = groups.len().div_ceil(2);
                return groups.chunks_mut(half).try_for_each(|half| self.write(half, replacing, step));
            }
        };
        calculated.failed.into_iter().for_each(|(group, reason)| fail(group, reason));
        let kept = calculated.kept;
        let rows = Strings::of_rows(&self.columns, &calculated.values, |row, reason| fail(kept[row], reason))?;

        let mut rows = kept.iter().zip(rows.iter()).peekable();
        for (at, ((state_key, group), failure)) in groups.iter_mut().zip(failures).enumerate() {
            let (key_group, key) = (step.key_group(keys::hash(state_key)), keys.get(at));
            let row = rows.next_if(|(group, _)| **group == at).map(|(_, row)| row).filter(|_| failure.is_none());
            if let Some(reason) = failure {
                let inputs: Vec<_> = inputs.iter().map(|column| column.slice(at, 1)).collect();
                let shown = Strings::of_rows(&self.aggregate.row_columns(), &inputs, |_, _| {})?;
                step.fail_result(key_group, key, shown.iter().next().unwrap_or_default(), &reason)?;
            }
            let had_row = replacing && group.stored_size.is_some() && !group.withheld;
            if row.is_some() || had_row {
                step.replace(key_group, Some(key), row)?;
            }
            group.withheld = row.is_none();
        }
        Ok(())
    }

    /// The groups' keys, and then their calls' results.
    fn inputs(&self, groups: &[(Bytes, Group)], mut fail: impl FnMut(usize, String)) -> Result<Vec<ArrayRef>> {
        let mut values = key_arrays(groups.iter().map(|(key, _)| keys::group_key(key)), &self.key_kinds)?.into_iter();
        let ends: Vec<_> = groups.iter().map(|(key, _)| keys::window_end(key)).collect();
        let keys = self.aggregate.keys.iter().map(|key| match key.source {
            KeySource::Value(_) => values.next(),
            KeySource::Window(bound) => self.window.map(|window| window.bound(bound, &ends)),
        });
        let keys = keys.collect::<Option<Vec<_>>>();
        let mut inputs = keys.ok_or_else(|| Error::internal("the plan groups by a window that its source lacks"))?;

        for (at, call) in self.aggregate.calls.iter().enumerate() {
            let (empty, is_used) = (Accumulator::new(call), self.aggregate.uses_call(at));
            let results = groups.iter().enumerate().map(|(row, (_, group))| {
                let accumulator = group.accumulators.get(at).filter(|_| is_used).unwrap_or(&empty);
                accumulator.result(call).unwrap_or_else(|| {
                    fail(row, format!("`{}` is too large for {}", call.result.name, call.result.kind));
                    Value::Null
                })
            });
            inputs.push(to_array(&results.collect::<Vec<_>>(), &call.result.kind)?);
        }
        Ok(inputs)
    }
}

//! What SELECT does with the rows of its join: grouping, numbering, and computing its columns.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use logmill_types::Result;

use super::{Evaluator, ROW_OVERHEAD};
use crate::plan::{Aggregate, Direction, Expr, Select, Slot};
use crate::value::{Row, Value};

/// The rows that a SELECT's slots hold at one moment.
type Tuple = Vec<(Slot, Option<Row>)>;

impl Evaluator<'_> {
    pub(super) fn select(&mut self, select: &Select) -> Result<Vec<Row>> {
        let mut tuples: Vec<Tuple> = Vec::new();
        self.join(&select.steps, &mut |evaluator| {
            let tuple: Tuple = select.slots.iter().map(|slot| (*slot, evaluator.slots[*slot].0.clone())).collect();
            evaluator.budget.allocate(ROW_OVERHEAD + size_of_val(tuple.as_slice()))?;
            tuples.push(tuple);
            Ok(())
        })?;
        if let Some(keys) = &select.group_by {
            tuples = self.group(select, keys, tuples)?;
        }
        if !select.computed.row_numbers.is_empty() {
            self.number_rows(select, &mut tuples)?;
        }
        let mut rows = Vec::new();
        for tuple in &tuples {
            self.restore(tuple)?;
            if select.computed.sets.is_empty() {
                rows.push(self.kept(&select.outputs)?.into());
                continue;
            }
            // Set-returning functions advance together, and those that end early give NULL.
            let sets = self.eval_all(&select.computed.sets)?;
            for position in 0..sets.iter().map(|set| set.items().len()).max().unwrap_or_default() {
                self.budget.work(sets.len())?;
                let items = sets.iter().map(|set| set.items().get(position).cloned().into());
                self.set(select.computed.set_slot, Some(items.collect()));
                rows.push(self.kept(&select.outputs)?.into());
            }
        }
        Ok(rows)
    }

    fn restore(&mut self, tuple: &Tuple) -> Result<()> {
        tuple.iter().for_each(|(slot, row)| self.set(*slot, row.clone()));
        self.budget.work(1 + tuple.len())
    }

    /// Returns the positions of the tuples in each group, in the order in which the groups first appear.
    fn partition(&mut self, tuples: &[Tuple], keys: &[Expr]) -> Result<Vec<Vec<usize>>> {
        let (mut groups, mut positions) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (position, tuple) in tuples.iter().enumerate() {
            self.restore(tuple)?;
            let group = *positions.entry(self.kept(keys)?).or_insert(groups.len());
            groups.resize_with(positions.len(), Vec::new);
            groups[group].push(position);
        }
        Ok(groups)
    }

    fn sort_tuples(&mut self, tuples: &[Tuple], members: &[usize], order: &[(Expr, Direction)]) -> Result<Vec<usize>> {
        if order.is_empty() {
            return Ok(members.to_vec());
        }
        let mut keyed = Vec::new();
        for &member in members {
            self.restore(&tuples[member])?;
            keyed.push((self.kept(order.iter().map(|(key, _)| key))?, member));
        }
        let order: Vec<_> = order.iter().map(|(_, direction)| *direction).enumerate().collect();
        sort(&mut keyed, |(key, _)| key, &order);
        Ok(keyed.into_iter().map(|(_, member)| member).collect())
    }

    /// Returns the first tuple of each group that passes HAVING, with the group's aggregates added.
    fn group(&mut self, select: &Select, keys: &[Expr], tuples: Vec<Tuple>) -> Result<Vec<Tuple>> {
        let groups = if keys.is_empty() { vec![(0..tuples.len()).collect()] } else { self.partition(&tuples, keys)? };
        let mut grouped = Vec::new();
        for members in groups {
            let results = select.computed.aggregates.iter().map(|call| self.aggregate(call, &tuples, &members));
            let results = results.collect::<Result<_>>()?;
            let mut tuple = members.first().map(|first| tuples[*first].clone()).unwrap_or_default();
            tuple.push((select.computed.aggregate_slot, Some(self.keep(results)?.into())));
            self.restore(&tuple)?;
            if self.holds(select.having.as_ref())? {
                grouped.push(tuple);
            }
        }
        Ok(grouped)
    }

    fn aggregate(&mut self, call: &Aggregate, tuples: &[Tuple], members: &[usize]) -> Result<Value> {
        let mut rows = Vec::new();
        for member in self.sort_tuples(tuples, members, &call.order)? {
            self.restore(&tuples[member])?;
            if self.holds(call.filter.as_ref())? {
                rows.push(self.kept(&call.arguments)?);
            }
        }
        if call.distinct {
            let mut seen = BTreeSet::new();
            rows.retain(|row| seen.insert(row.clone()));
            if call.order.is_empty() {
                rows = seen.into_iter().collect();
            }
        }
        call.kind.apply(&rows)
    }

    fn number_rows(&mut self, select: &Select, tuples: &mut [Tuple]) -> Result<()> {
        let mut numbers = vec![Vec::new(); tuples.len()];
        for window in &select.computed.row_numbers {
            for members in self.partition(tuples, &window.partition_by)? {
                for (member, number) in self.sort_tuples(tuples, &members, &window.order)?.into_iter().zip(1_i64..) {
                    numbers[member].push(Value::from(number));
                }
            }
        }
        for (tuple, numbers) in tuples.iter_mut().zip(numbers) {
            tuple.push((select.computed.window_slot, Some(numbers.into())));
        }
        Ok(())
    }
}

/// Sorts items by some of their values. Equal items keep their order.
pub fn sort<T>(items: &mut [T], values: impl Fn(&T) -> &[Value], order: &[(usize, Direction)]) {
    items.sort_by(|left, right| {
        let mut orderings = order.iter().map(|(column, direction)| {
            let (left, right) = (&values(left)[*column], &values(right)[*column]);
            let is_reversed =
                if left.is_null() || right.is_null() { direction.nulls_first } else { direction.descending };
            if is_reversed { right.cmp(left) } else { left.cmp(right) }
        });
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    });
}

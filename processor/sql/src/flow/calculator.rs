//! Expressions over rows of cells. Only the columns that they use are turned into Arrow's.

use logmill_formats::Column;
use logmill_types::Result;

use super::operators::Output;
use crate::cell::columns::to_arrays;
use crate::expr::{Calc, Calculated, Expr};
use crate::functions::{StepClock, too_much_text};

pub(super) struct Calculator {
    over: Vec<Column>,
    used: Vec<usize>,
    /// `None` if there is nothing to compute.
    calc: Option<Calc>,
}

impl Calculator {
    pub fn new(over: &[Column], filters: &[Expr], values: &[Expr], clock: &StepClock) -> Result<Self> {
        let mut exprs = [filters, values].concat();
        let mut used: Vec<_> = exprs.iter().flat_map(Expr::columns).collect();
        used.sort_unstable();
        used.dedup();
        exprs.iter_mut().flat_map(Expr::columns_mut).for_each(|at| *at = used.partition_point(|other| other < at));
        let (columns, (filters, values)) =
            (used.iter().map(|at| over[*at].clone()).collect::<Vec<_>>(), exprs.split_at(filters.len()));
        let calc = (!exprs.is_empty()).then(|| Calc::new(&columns, filters, values, clock)).transpose()?;
        Ok(Self { over: over.to_vec(), used, calc })
    }

    /// Computes as many of the first rows as make a bearable amount of text, and also says how many that is.
    /// Those that fail are reported.
    pub fn run(&self, rows: &[&[u8]], weights: &[i64], out: &mut Output) -> Result<(Calculated, usize)> {
        let mut count = rows.len();
        let Some(calc) = &self.calc else {
            return Ok((Calculated { kept: (0..count).collect(), ..Default::default() }, count));
        };
        let calculated = loop {
            match calc.run(to_arrays(&rows[..count], &self.over, &self.used)?, count)? {
                Some(calculated) => break calculated,
                None if count == 1 => break Calculated { failed: vec![(0, too_much_text())], ..Default::default() },
                None => count /= 2,
            }
        };
        for (row, reason) in &calculated.failed {
            out.fail(rows[*row], weights[*row], &self.over, reason.clone())?;
        }
        Ok((calculated, count))
    }

    /// Whether each row passes the filters. One that makes them fail does not.
    pub fn test<'a>(&self, rows: impl Iterator<Item = (&'a [u8], i64)>, out: &mut Output) -> Result<Vec<bool>> {
        let (rows, weights): (Vec<_>, Vec<_>) = rows.unzip();
        let mut passes = vec![false; rows.len()];
        self.run(&rows, &weights, out)?.0.kept.into_iter().for_each(|row| passes[row] = true);
        Ok(passes)
    }
}

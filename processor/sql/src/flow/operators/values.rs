//! VALUES. The task that owns the empty key writes the rows in its first step, and notes that it has.

use logmill_formats::Column;
use logmill_types::{Error, Result};

use super::stateless::Project;
use super::{Context, Operator, Output};
use crate::flow::rows::{Rows, Work};
use crate::functions::StepClock;
use crate::plan::Calc;

const WRITTEN: &[u8] = &[1];

pub(super) struct Values(Option<Rows>);

impl Values {
    pub fn new(rows: &[Calc], columns: &[Column], clock: &StepClock) -> Result<Self> {
        let mut out = Output::default();
        for row in rows {
            Project::new(&[], columns, row, clock)?.run(&[&[]], &[1], &mut out)?;
        }
        match out.failures.pop() {
            Some((_, reason)) => Err(Error::invalid(format!("a row of VALUES cannot be computed: {reason}"))),
            None => Ok(Self(Some(out.rows))),
        }
    }
}

impl Operator for Values {
    fn take(&mut self, _: &mut Work<'_>, _: &mut Context<'_>) -> Result<()> {
        Err(Error::internal("VALUES has no input"))
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some(rows) = self.0.take() else { return Ok(()) };
        let mut group = cx.store.group_of(&[], cx.state)?;
        if group.is_empty() {
            group.put(WRITTEN, &[])?;
            cx.out.rows.append(rows);
        }
        Ok(())
    }
}

//! Maintains the copies of a table's `idle_timeout` in plans and in the views that inherit the table's watermark.

use logmill_catalog::Catalog;
use logmill_runtime::IdleRules;
use logmill_types::Result;
use logmill_types::names::fold_case;
use logmill_types::time::Millis;

use super::{Op, Plan, Scan};
use crate::table::EventTime;

impl Plan {
    /// Calls `visit` with each table's name, and each copy of the event time that it has declared.
    fn visit_event_times(&mut self, mut visit: impl FnMut(&str, &mut EventTime)) {
        let mut visit = |table: &str, time: &mut Option<EventTime>| {
            time.iter_mut().filter(|time| !time.from_view).for_each(|time| visit(table, time));
        };
        for node in &mut self.nodes {
            if let Op::Scan(scan) = &mut node.op {
                visit(&scan.source.table, &mut scan.source.event_time);
                visit(&scan.source.table, &mut self.inputs[scan.input].event_time);
            }
        }
    }

    /// Adds default timeouts for `idle_advance`, since the clock moves the watermark only once all partitions are idle.
    pub fn complete_idle_timeouts(&mut self) {
        if self.options.idle_advance {
            self.visit_event_times(|_, time| _ = time.idle_timeout.get_or_insert(IdleRules::USUAL_TIMEOUT));
        }
    }

    /// Sets a table's timeout in the plan. Returns whether the plan reads that table with its watermark.
    pub fn set_idle_timeout(&mut self, table: &str, timeout: Option<Millis>) -> bool {
        let mut is_read = false;
        self.visit_event_times(|name, time| {
            if fold_case(name) == fold_case(table) {
                (time.idle_timeout, is_read) = (timeout, true);
            }
        });
        self.complete_idle_timeouts();
        is_read
    }

    /// The position of each input that has no timeout, with the statement that gives it one.
    pub fn inputs_without_idle_timeout(&self, catalog: &Catalog) -> Result<Vec<(usize, String)>> {
        let mut found = Vec::new();
        for Scan { input, source, .. } in self.scans() {
            if source.event_time.as_ref().is_some_and(|time| time.idle_timeout.is_none() && !time.from_view) {
                let (table, seconds) = (declaring_table(catalog, &source.table)?, IdleRules::USUAL_TIMEOUT / 1000);
                let is_plain = table.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let table = if is_plain { table } else { format!("\"{table}\"") };
                found.push((*input, format!("ALTER TABLE {table} SET (idle_timeout = '{seconds}s')")));
            }
        }
        found.sort();
        found.dedup_by_key(|(input, _)| *input);
        Ok(found)
    }
}

/// Finds the table that declares the watermark. A view that only filters inherits it from its source.
fn declaring_table(catalog: &Catalog, name: &str) -> Result<String> {
    let mut table = catalog.table(name)?;
    while table.is_view
        && let Some(source) = Plan::of(catalog.job(&table.name)?)?.sources().first()
    {
        table = catalog.table(&source.table)?;
    }
    Ok(table.name.clone())
}

//! Brings the rows of an aggregate's groups up to date, with retractions or with upserts.

use std::borrow::Cow;

use logmill_formats::Column;
use logmill_runtime::store::Group;
use logmill_types::Result;

use super::Totals;
use crate::cell::{self, NULL};
use crate::flow::operators::stateless::Project;
use crate::flow::operators::{Context, Output};
use crate::flow::rows::{PIECE_BYTES, Rows};
use crate::plan::Call;

/// What is known of a row that has yet to go through the output's filters and expressions.
struct Staged {
    had_row: bool,
    /// What its totals say now, unless its group is gone.
    has_row: Option<bool>,
}

/// The output's filters and expressions, which an aggregate that upserts computes itself. It can then note in each
/// group whether its row stands, and needs no earlier results to delete it.
struct Upserts {
    project: Project,
    rows: Rows,
    staged: Vec<Staged>,
}

pub(super) struct Results {
    pub calls: Vec<Call>,
    shown: Option<Vec<usize>>,
    columns: Vec<Column>,
    key_width: usize,
    upserts: Option<Upserts>,
    results: Vec<u8>,
}

/// A result that was written before its call was added is NULL.
#[inline]
fn show<'a>(shown: &Option<Vec<usize>>, results: &'a [u8]) -> Cow<'a, [u8]> {
    let Some(shown) = shown else { return results.into() };
    let cells: Vec<_> = cell::cells(results).collect();
    shown.iter().flat_map(|at| cells.get(*at).copied().unwrap_or(NULL)).copied().collect()
}

impl Results {
    pub fn new(
        (calls, shown): (Vec<Call>, Option<Vec<usize>>),
        (columns, key_width): (Vec<Column>, usize),
        upserts: Option<Project>,
    ) -> Self {
        let upserts = upserts.map(|project| Upserts { project, rows: Rows::default(), staged: Vec::new() });
        Self { calls, shown, columns, key_width, upserts, results: Vec::new() }
    }

    /// Writes or stages the group's row, and returns whether its totals must be saved for that. With `stays` false,
    /// the group is about to be removed.
    #[inline]
    pub fn write(&mut self, totals: &mut Totals, group: &mut Group<'_>, stays: bool, out: &mut Output) -> Result<bool> {
        let (key, had_row) = (group.key(), totals.has_row);
        self.results.clear();
        let has_results = (totals.sum.rows > 0 || key.is_empty())
            && match totals.results(&self.calls, group, &mut self.results)? {
                Ok(()) => true,
                Err(reason) => out.fail(key, 1, &self.columns, reason).map(|()| false)?,
            };
        let new = has_results.then(|| show(&self.shown, &self.results));
        let Some(upserts) = &mut self.upserts else {
            out.replace(key, had_row.then(|| show(&self.shown, &totals.written)).as_deref(), new.as_deref());
            totals.has_row = has_results;
            std::mem::swap(&mut totals.written, &mut self.results);
            return Ok(true);
        };
        // This guess spares most groups a second visit.
        totals.has_row = has_results && (had_row || !upserts.project.has_filters());
        match new {
            Some(new) => {
                upserts.rows.push(1, &[key, &new]);
                upserts.staged.push(Staged { had_row, has_row: stays.then_some(totals.has_row) });
                out.effort += key.len() + new.len();
            }
            None if had_row => upserts.project.write_deletion(key, out),
            None => {}
        }
        Ok(totals.has_row != had_row)
    }

    /// Whether any part may change a row. A replacement may have added calls, and elements come in several parts.
    #[inline]
    pub fn compares_each_time(&self) -> bool {
        self.upserts.is_none() && (self.shown.is_some() || self.calls.iter().any(Call::keeps_elements))
    }

    pub fn is_full(&self) -> bool {
        self.upserts.as_ref().is_some_and(|upserts| upserts.rows.size() >= PIECE_BYTES)
    }

    /// Writes the staged rows. Call it before any of their groups is written again.
    pub fn flush(&mut self, totals: &mut Totals, cx: &mut Context<'_>) -> Result<()> {
        let Some(upserts) = self.upserts.as_mut().filter(|upserts| !upserts.staged.is_empty()) else { return Ok(()) };
        let (staged_rows, staged) = (std::mem::take(&mut upserts.rows), std::mem::take(&mut upserts.staged));
        let ((rows, weights), mut done): ((Vec<_>, Vec<_>), _) = (staged_rows.iter().unzip(), 0);
        while done < rows.len() {
            let (kept, count) = upserts.project.run(&rows[done..], &weights[done..], cx.out)?;
            let mut kept = kept.into_iter().peekable();
            for (at, (row, Staged { had_row, has_row })) in
                rows[done..].iter().zip(&staged[done..]).take(count).enumerate()
            {
                let (key, stands) = (|| cell::split(row, self.key_width).0, kept.next_if_eq(&at).is_some());
                if *had_row && !stands {
                    upserts.project.write_deletion(key(), cx.out);
                }
                if has_row.is_some_and(|has_row| has_row != stands) {
                    let mut group = cx.store.group_of(key(), cx.state)?;
                    if totals.load(&self.calls, &mut group)? {
                        totals.has_row = stands;
                        totals.save(&mut group)?;
                    }
                }
            }
            done += count;
        }
        Ok(())
    }
}

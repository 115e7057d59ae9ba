//! Recomputes a view on the batch engine, from the records that its job has used, and compares the rows.

mod inputs;
mod rows;
mod scope;

use std::sync::Arc;

use logmill_catalog::Job;
use logmill_catalog::operation::{Cut, topic_offsets};
use logmill_engine::Period;
use logmill_formats::{Column, ColumnType};
use logmill_types::admin::{RecordCounts, RowDifference, Verdict, VerifyReply};
use logmill_types::names::fold_case;
use logmill_types::step::Counts;
use logmill_types::time::Millis;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Result};

pub(crate) use self::inputs::origin;
use self::rows::{Collector, Difference, Surplus};
use self::scope::Due;
pub(crate) use self::scope::require_deterministic;
use crate::batch::Pinned;
use crate::binder::{Purpose, Settings};
use crate::plan::Plan;
use crate::session::Session;
use crate::syntax::{self, Statement};
use crate::window::Zone;

const REPLY_BYTES: usize = 256 << 10;

fn cannot_judge(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Conflict, why)
}

/// Returns the column that a verification period filters on.
fn time_column(columns: &[Column]) -> Option<usize> {
    let times = || (0..columns.len()).filter(|at| matches!(columns[*at].kind, ColumnType::Timestamp { .. }));
    times().find(|at| fold_case(&columns[*at].name) == "window_start").or_else(|| times().next())
}

pub(crate) async fn run(session: Session, job: &Job, cut: &Cut, period: Period) -> Result<Vec<VerifyReply>> {
    let (plan, output) = (Plan::of(job)?, session.catalog.topic(&job.output_topic)?.clone());
    if output.owner.is_none() {
        return Err(cannot_judge(format!("it writes to `{}`, which others may write too", output.name))
            .with_help("verify a view"));
    }
    let view = session.table(&job.name)?.def;
    let (mut session, mut notes) = (session.as_of(&plan)?, Vec::new());
    let time = time_column(&view.columns).filter(|_| period.from.or(period.until).is_some());
    if time.is_none() && period.from.or(period.until).is_some() {
        return Err(
            cannot_judge("it has no TIMESTAMP column for a period to go by").with_help("leave out --from and --until")
        );
    }
    notes.extend(time.map(|at| format!("The period goes by `{}`.", view.columns[at].name)));
    scope::require_repeatable(&plan)?;
    scope::require_one_definition(job, &plan, time.map(|at| &view.columns[at]).zip(period.from))?;
    let due = scope::due(&plan, &cut.summary)?;
    inputs::require_whole(&session, job, &plan, cut).await?;
    let unread = inputs::pin(&mut session, job, cut).await?;
    if session.broker.bounds(&output).await?.iter().any(|bounds| bounds.start > 0) {
        return Err(cannot_judge("its own topic has been trimmed"));
    }
    let offsets = cut.ends[0].iter().map(|end| 0..*end).collect();
    session.pinned.insert(output.id, Arc::new(Pinned { offsets, ..Pinned::default() }));

    let select = format!("SELECT * FROM \"{}\"", job.name);
    let (Statement::CreateJob(create), Statement::Select(select)) =
        (syntax::parse(&job.program.source)?, syntax::parse(&select)?)
    else {
        return Err(Error::internal("its definition is no view's"));
    };
    let zone = create.options.parsed("window_timezone", Zone::parse)?;
    let query =
        session.plan(create.query(), Settings { purpose: Purpose::Verification, zone, ..Settings::default() }).await?;
    let select = session.plan(&select, Settings::default()).await?;
    scope::require_deterministic(&query.plan)?;
    let collector = Collector::new(&session, &view.columns, time, period)?;
    let expected = async |closed_by: Option<Millis>| {
        let limited = scope::limit_windows(query.plan.clone(), plan.options.start, closed_by)?;
        collector.collect(&query, limited).await
    };
    let written = collector.collect(&select, select.plan.clone()).await?;
    let Difference { missing, unexpected, matched } = match due {
        Due::Exactly(closed_by) => collector.difference(expected(closed_by).await?, written).await?,
        Due::AtLeast(closed_by) => {
            let all = collector.difference(expected(None).await?, written.clone()).await?;
            let missing = match closed_by {
                Some(_) => collector.difference(expected(closed_by).await?, written).await?.missing,
                None => Surplus::default(),
            };
            let waiting = all.missing.count().saturating_sub(missing.count());
            notes.extend((waiting > 0).then(|| {
                format!("Left unjudged, since they may wait for the watermark: {}.", counted(waiting, "row"))
            }));
            Difference { missing, ..all }
        }
    };
    let unlisted = missing.unlisted + unexpected.unlisted;
    notes.extend((unlisted > 0).then(|| format!("Different too, and not listed: {}.", counted(unlisted, "row"))));
    if missing.count() + unexpected.count() > 0 && scope::breaks_ties(&plan) {
        notes.push(
            "Where an ORDER BY leaves a tie, the job and the batch engine may each choose another row.".to_owned(),
        );
    }
    let Counts { read, processed, late, rejected, written, errors } = cut.summary.counts;
    let records = Some(RecordCounts { read, processed, late, rejected, written, errors });
    let verdict = Verdict { matched, offsets: topic_offsets(cut.offsets(job)), notes, records, unread };
    let unreadable =
        select.findings.first_skipped().map(|first| serde_json::json!({ "unreadable": first }).to_string());
    let unreadable = unreadable.map(|row| RowDifference { missing: false, row });
    Ok(replies(differences(missing, true).chain(differences(unexpected, false)).chain(unreadable), verdict))
}

fn differences(rows: Surplus<'_>, missing: bool) -> impl Iterator<Item = RowDifference> {
    rows.listed.into_iter().map(move |row| RowDifference { missing, row: row.text() })
}

fn replies(differences: impl Iterator<Item = RowDifference>, verdict: Verdict) -> Vec<VerifyReply> {
    let (mut replies, mut last, mut bytes) = (Vec::new(), VerifyReply::default(), 0);
    for difference in differences {
        if bytes >= REPLY_BYTES {
            replies.push(std::mem::take(&mut last));
            bytes = 0;
        }
        bytes += last.differences.push_mut(difference).row.len();
    }
    replies.push(VerifyReply { verdict: Some(verdict), ..last });
    replies
}

//! Runs EXPLAIN, SHOW and DESCRIBE.

use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::access::Resource;
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::units::format_duration;

use super::{create_job, replace, sinks, text_rows};
use crate::binder::{Purpose, Settings};
use crate::error::SqlResult;
use crate::plan::Plan;
use crate::planner::{JobSettings, plan_job};
use crate::session::Session;
use crate::syntax::{Explain, Kind};

pub(super) async fn explain(session: &Session, what: Explain) -> Result<SqlReply> {
    let lines = match what {
        Explain::Create(create) if create.or_replace && session.catalog.job(&create.name).is_ok() => {
            replace::preview(session, create).await?
        }
        Explain::Create(create) => create_job::plan(session, create, None).await?.0.plan.explain()?,
        Explain::Sink(create) => sinks::explain_new(session, &create)?,
        Explain::Existing(name) => match session.job(&name)? {
            job if job.program.engine == EngineKind::Sql => Plan::of(job)?.explain()?,
            job => sinks::explain(&session.catalog, job)?,
        },
        Explain::Query(query) => {
            let as_job = session.plan(&query, Settings { purpose: Purpose::Job, ..Settings::default() }).await?;
            let sizes = create_job::sizes(session, &as_job, None).await?;
            match plan_job(&as_job, &JobSettings { options: Default::default(), state_ttl: None, is_optimized: true, sizes }, None) {
                Ok(job) => job.plan.explain()?,
                Err(refusal) => {
                    let query = session.plan(&query, Settings::default()).await?;
                    let in_batch = crate::streaming::lower(query.plan.clone()).map_err(|_| refusal.clone())?;
                    let in_batch = crate::optimizer::for_query(in_batch)?;
                    let optimized = crate::functions::while_folding(|| query.state.optimize(&in_batch)).sql()?;
                    let plan = optimized.display_indent().to_string();
                    let verdict = format!("It runs only as a typed SELECT: {}", refusal.message());
                    std::iter::once(verdict).chain(plan.lines().map(str::to_owned)).collect()
                }
            }
        }
    };
    Ok(text_rows(["plan"], lines.into_iter().map(|line| [line])))
}

pub(super) fn show(session: &Session, kind: Kind) -> SqlReply {
    if matches!(kind, Kind::Job | Kind::Sink) {
        let jobs = session.catalog.jobs.values().filter(|job| session.sees(Resource::Job, &job.name));
        let jobs = jobs.filter(|job| job.is_sink() || kind == Kind::Job).map(|job| {
            let destination = job.program.requirements.destination.as_ref();
            let writes = destination.map_or(&job.output_topic, |(connector, _)| connector).clone();
            let inputs: Vec<_> = job.inputs.iter().map(|input| input.topic.as_str()).collect();
            [job.name.clone(), inputs.join(", "), writes]
        });
        return text_rows(["name", "reads", "writes"], jobs);
    }
    let tables = session.tables().filter(|table| table.is_view || kind == Kind::Table).map(|table| {
        let kind = if table.is_view { Kind::View } else { Kind::Table };
        [table.name.clone(), kind.noun().to_owned(), table.topic.clone()]
    });
    text_rows(["name", "kind", "topic"], tables)
}

/// A row for each column, and then for each column of the key that the rows lack.
pub(super) fn describe(session: &Session, name: &str) -> Result<SqlReply> {
    let def = session.table(name)?.def;
    let (key, selected_as) = def.key.as_ref().map_or((&[][..], &[][..]), |key| (&key.columns, &key.selected_as));
    let describe = |column: &Column, place: Option<String>| {
        let time = def.event_time.as_ref().filter(|time| time.column == column.name);
        [
            column.name.clone(),
            format!("{}{}", column.kind, if column.required { " NOT NULL" } else { "" }),
            place.unwrap_or_default(),
            time.map(|time| format!("{} - {}", time.column, format_duration(time.delay))).unwrap_or_default(),
            if def.key.is_some() { "upsert" } else { "append" }.to_owned(),
        ]
    };
    let place = |at: usize| format!("{} of {}", at + 1, key.len());
    let own = def.columns.iter().map(|column| {
        describe(column, selected_as.iter().position(|name| name.as_ref() == Some(&column.name)).map(place))
    });
    let unselected = (0..key.len()).filter(|at| selected_as[*at].is_none());
    let unselected = unselected.map(|at| describe(&key[at], Some(place(at) + ", not selected")));
    Ok(text_rows(["column", "type", "key", "watermark", "mode"], own.chain(unselected)))
}

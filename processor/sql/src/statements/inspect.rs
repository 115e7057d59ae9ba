//! Runs EXPLAIN, SHOW and DESCRIBE.

use logmill_formats::Column;
use logmill_types::access::Resource;
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::units::format_duration;
use logmill_types::{Error, Result};

use super::{analyze, apply, create_job, replace, sinks, text_rows};
use crate::binder::{Purpose, Settings};
use crate::error::SqlResult;
use crate::lineage::{Lineage, Place};
use crate::plan::Plan;
use crate::plan::explain::list;
use crate::planner::{JobSettings, plan_job};
use crate::session::Session;
use crate::syntax::{self, Explain, Kind};
use crate::table::{TableDef, find_column};

pub(super) async fn explain(session: &Session, what: Explain) -> Result<SqlReply> {
    let lines = match what {
        Explain::Create(create) if create.or_replace && session.catalog.job(&create.name).is_ok() => {
            replace::preview(session, create).await?
        }
        Explain::Create(create) => create_job::plan(session, create, None).await?.0.plan.explain()?,
        Explain::Sink(create) => sinks::explain_new(session, &create)?,
        Explain::Existing(name) if session.catalog.view(&name).is_some() => {
            let syntax::Statement::Select(all) =
                syntax::parse(&format!("SELECT * FROM {}", syntax::quote_name(&name)))?
            else {
                return Err(Error::internal("the query for a view's rows cannot be built"));
            };
            return Box::pin(explain(session, Explain::Query(all))).await;
        }
        Explain::Existing(name) => match session.job(&name)? {
            job if job.program.engine == EngineKind::Sql => Plan::of(job)?.explain()?,
            job => sinks::explain(&session.catalog, job)?,
        },
        Explain::AnalyzeJob(name) => return analyze::of_job(session, &name).await,
        Explain::AnalyzeQuery(query) => return analyze::of_query(session, &query).await,
        Explain::Apply { script, prunes } => return Box::pin(apply::explain(session, &script, prunes)).await,
        Explain::Query(query) => {
            let as_job = session.plan(&query, Settings { purpose: Purpose::Job, ..Settings::default() }).await?;
            let sizes = create_job::sizes(session, &as_job, None).await?;
            match plan_job(
                &as_job,
                &JobSettings { options: Default::default(), state_ttl: None, is_optimized: true, sizes },
                None,
            ) {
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
        let kind = if table.is_view { Kind::MaterializedView } else { Kind::Table };
        [table.name.clone(), kind.noun().to_owned(), table.topic.clone()]
    });
    let views = session.views().filter(|_| kind != Kind::MaterializedView);
    let mut rows: Vec<_> =
        tables.chain(views.map(|view| [view.name.clone(), "plain view".to_owned(), String::new()])).collect();
    rows.sort_by_key(|[name, ..]| logmill_types::names::fold_case(name));
    text_rows(["name", "kind", "topic"], rows)
}

/// Lists the edges that lead to a table, a view, a sink or a column, or away from it. Without a name, it lists all.
pub(super) async fn lineage(
    session: &Session,
    of: Option<(String, Option<String>)>,
    is_downstream: bool,
) -> Result<SqlReply> {
    let lineage = Lineage::of(session).await?;
    let edges = match of {
        None => lineage.edges().collect(),
        Some((name, column)) => {
            let places =
                || lineage.edges().flat_map(|(from, to)| [from, to]).filter(|it| it.name.eq_ignore_ascii_case(&name));
            let other = places().find(|place| {
                place.column.as_ref().map(|it| it.to_lowercase()) == column.as_ref().map(|it| it.to_lowercase())
            });
            let start = match (Place::of(session, &name), other) {
                (None, Some(other)) => other.clone(),
                (place, _) => {
                    let columns = session.columns(&name).await?;
                    let place = place.ok_or_else(|| Error::internal("a table has no place"))?;
                    let at = column.map(|column| find_column(&columns, &column)).transpose()?;
                    at.map_or(place.clone(), |at| place.with_column(&columns[at].name))
                }
            };
            lineage.around(&start, is_downstream)
        }
    };
    let rows = edges.into_iter().map(|(from, to)| {
        let [source, target] =
            [from, to].map(|it| [it.kind.to_owned(), it.name.clone(), it.column.clone().unwrap_or_default()]);
        let (annotation, [a, b, c], [d, e, f]) = (lineage.annotation(session, to), source, target);
        [a, b, c, d, e, f, annotation.owner, list(annotation.labels)]
    });
    let names = ["source_kind", "source", "source_column", "target_kind", "target", "target_column", "owner", "labels"];
    Ok(text_rows(names, rows))
}

/// A row for each column, and then for each column of the key that the rows lack.
///
/// The comment, the owner and the labels are shown only if there are any. Those of the whole table are a notice.
pub(super) async fn describe(session: &Session, name: &str) -> Result<SqlReply> {
    let is_plain = session.catalog.view(name).is_some();
    let def = match is_plain {
        true => TableDef { columns: session.columns(name).await?, ..TableDef::default() },
        false => session.table(name)?.def,
    };
    let (key, selected_as) = def.key.as_ref().map_or((&[][..], &[][..]), |key| (&key.columns, &key.selected_as));
    let describe = |column: &Column, place: Option<String>| {
        let time = def.event_time.as_ref().filter(|time| time.column == column.name);
        [
            column.name.clone(),
            format!("{}{}", column.kind, if column.required { " NOT NULL" } else { "" }),
            place.unwrap_or_default(),
            time.map(|time| format!("{} - {}", time.column, format_duration(time.delay))).unwrap_or_default(),
            if def.key.is_some() {
                "upsert"
            } else if is_plain {
                ""
            } else {
                "append"
            }
            .to_owned(),
        ]
    };
    let place = |at: usize| format!("{} of {}", at + 1, key.len());
    let own = def.columns.iter().map(|column| {
        describe(column, selected_as.iter().position(|name| name.as_ref() == Some(&column.name)).map(place))
    });
    let unselected = (0..key.len()).filter(|at| selected_as[*at].is_none());
    let unselected = unselected.map(|at| describe(&key[at], Some(place(at) + ", not selected")));
    let rows: Vec<_> = own.chain(unselected).collect();

    let lineage =
        if session.catalog.annotations.is_empty() { Lineage::default() } else { Lineage::of(session).await? };
    let table = Place::of(session, name).ok_or_else(|| Error::internal("a table has no place"))?;
    let texts = |place: &Place| {
        let annotation = lineage.annotation(session, place);
        [annotation.comment, annotation.owner, list(annotation.labels)]
    };
    let annotations: Vec<_> = rows.iter().map(|[column, ..]| texts(&table.with_column(column))).collect();
    let mut reply = if annotations.iter().flatten().all(String::is_empty) {
        text_rows(["column", "type", "key", "watermark", "mode"], rows)
    } else {
        let rows = rows.into_iter().zip(annotations).map(|([a, b, c, d, e], [f, g, h])| [a, b, c, d, e, f, g, h]);
        text_rows(["column", "type", "key", "watermark", "mode", "comment", "owner", "labels"], rows)
    };
    let own = ["comment", "owner", "labels"].into_iter().zip(texts(&table)).filter(|(_, text)| !text.is_empty());
    reply.notices.extend(own.map(|(name, text)| format!("{name}: {text}")));
    Ok(reply)
}

//! Where each table, view, sink and column gets its data from, and the owners and labels that flow along with it.
//!
//! Nothing of this is stored. It is worked out from the definitions that the user may see.

mod columns;

use std::collections::BTreeSet;

use logmill_catalog::{Annotation, Job};
use logmill_formats::Column;
use logmill_types::access::Resource;
use logmill_types::jobs::EngineKind;
use logmill_types::{Error, Result};

use crate::binder::{Purpose, Settings};
use crate::plan::Plan;
use crate::session::Session;
use crate::syntax::{self, JobBody, Statement, tables_read};
use crate::table::{BoundTable, Derivation, find_column};

/// A topic, a table, a view, a job or a sink, or one of its columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub name: String,
    pub kind: &'static str,
    pub column: Option<String>,
}

impl Place {
    fn new(kind: &'static str, name: &str) -> Self {
        Self { name: name.to_owned(), kind, column: None }
    }

    pub fn with_column(&self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self.clone() }
    }

    fn whole(&self) -> Self {
        Self { column: None, ..self.clone() }
    }

    /// Returns the place of a table or a view.
    pub fn of(session: &Session, name: &str) -> Option<Self> {
        let catalog = &session.catalog;
        let kind =
            catalog.table(name).map_or("view", |table| if table.is_view { "materialized view" } else { "table" });
        Some(Self::new(kind, catalog.relation_name(name)?))
    }
}

/// The edges, each from where data comes from to where it goes.
#[derive(Default)]
pub(crate) struct Lineage(BTreeSet<(Place, Place)>);

impl Lineage {
    pub async fn of(session: &Session) -> Result<Self> {
        let (session, mut lineage) = (&Session { has_postgres_names: false, ..session.clone() }, Self::default());
        for entry in session.tables().filter(|table| !table.is_view) {
            let (def, table) = (BoundTable::new(entry.clone())?.def, Place::new("table", &entry.name));
            // A topic is shown as the view that writes it, or else as the table with its name.
            let first =
                session.table(&entry.topic).ok().filter(|it| it.entry.topic == entry.topic && it.entry != *entry);
            match first.zip(Place::of(session, &entry.topic)) {
                Some((first, source)) => {
                    for Column { name, .. } in &def.columns {
                        let same = find_column(&first.def.columns, name).ok().map(|at| &first.def.columns[at].name);
                        lineage.0.extend(same.map(|same| (source.with_column(same), table.with_column(name))));
                    }
                    lineage.0.insert((source, table.clone()))
                }
                None => lineage.0.insert((Place::new("topic", &entry.topic), table.clone())),
            };
            for (column, derivation) in &def.reading.derived {
                if let Derivation::Computed { over, .. } = derivation {
                    lineage.0.extend(over.iter().map(|it| (table.with_column(&it.name), table.with_column(column))));
                }
            }
        }
        for view in session.views() {
            lineage.add_query(session, &view.source, Place::new("view", &view.name)).await?;
        }
        for job in session.catalog.jobs.values().filter(|job| session.sees(Resource::Job, &job.name)) {
            lineage.add_job(session, job).await?;
        }
        let is_seen = |place: &Place| match place.kind {
            "sink" | "job" | "processor" => true,
            "topic" | "view" => session.sees(Resource::Topic, &place.name),
            _ => session.table(&place.name).is_ok(),
        };
        lineage.0.retain(|(from, to)| is_seen(from) && is_seen(to));
        Ok(lineage)
    }

    async fn add_job(&mut self, session: &Session, job: &Job) -> Result<()> {
        let topic = |name: &str| match session.catalog.table(name) {
            Ok(table) if table.is_view => Place::new("materialized view", name),
            _ => Place::new("topic", name),
        };
        match job.program.engine {
            EngineKind::Sql => {
                let place = Place::of(session, &job.name).filter(|_| job.output_topic == job.name);
                let session = session.as_of(&Plan::of(job)?)?;
                self.add_query(&session, &job.program.source, place.unwrap_or(Place::new("job", &job.name))).await?;
            }
            EngineKind::Sink => {
                let sink = Place::new("sink", &job.name);
                let plan = logmill_connectors::Plan::decode(&job.program.plan)?;
                for table in job.tables.iter().filter_map(|name| Place::of(session, name)) {
                    let columns = crate::table::TableDef::decode(&table.name, &plan.table)?.columns;
                    self.0.extend(columns.iter().map(|it| (table.with_column(&it.name), sink.with_column(&it.name))));
                    self.0.insert((table, sink.clone()));
                }
            }
            _ => {
                let own = Place::new("processor", &job.name);
                self.0.extend(job.inputs.iter().map(|input| (topic(&input.topic), own.clone())));
                let outputs = job.program.requirements.side_outputs.iter().chain([&job.output_topic]);
                self.0.extend(outputs.map(|name| (own.clone(), topic(name))));
            }
        }
        Ok(())
    }

    /// Adds the edges of a view or a job. If its query cannot be planned for this user, its columns have none.
    async fn add_query(&mut self, session: &Session, source: &str, own: Place) -> Result<()> {
        let statement = syntax::parse(source)?;
        let query = statement.defining_query().ok_or_else(|| Error::internal("a definition is no query"))?;
        self.0.extend(tables_read(query).iter().filter_map(|name| Some((Place::of(session, name)?, own.clone()))));
        let (target, columns) = match &statement {
            Statement::CreateJob(syntax::CreateJob { body: JobBody::Insert(insert), .. }) => {
                let Some(table) = Place::of(session, &insert.table) else { return Ok(()) };
                self.0.insert((own, table.clone()));
                let found = crate::statements::insert::target_columns(session, &insert.table, &insert.columns);
                (table, found.map(|(it, positions)| positions.iter().map(|at| it.def.columns[*at].clone()).collect()))
            }
            _ => (own.clone(), session.columns(&own.name).await),
        };
        let planned = session.plan(query, Settings { purpose: Purpose::Job, ..Settings::default() }).await;
        let planned = match planned {
            Ok(planned) => Ok(planned),
            Err(_) => session.plan(query, Settings::default()).await,
        };
        let (Ok(columns), Ok(planned)) = (columns, planned) else { return Ok(()) };
        for (column, origins) in columns.iter().zip(columns::origins(&planned.plan, &planned.views)) {
            let origins =
                origins.iter().filter_map(|(table, column)| Some(Place::of(session, table)?.with_column(column)));
            self.0.extend(origins.map(|origin| (origin, target.with_column(&column.name))));
        }
        Ok(())
    }

    pub fn edges(&self) -> impl Iterator<Item = &(Place, Place)> {
        self.0.iter()
    }

    /// Returns the edges that lead to a place, or away from it, nearest first. A table's include its columns'.
    pub fn around(&self, start: &Place, is_downstream: bool) -> Vec<&(Place, Place)> {
        let ends = |(from, to): &'_ (Place, Place)| {
            if is_downstream { (from.clone(), to.clone()) } else { (to.clone(), from.clone()) }
        };
        let own =
            self.0.iter().map(|edge| ends(edge).0).filter(|near| start.column.is_none() && near.whole() == *start);
        let mut reached: Vec<_> = BTreeSet::from_iter(own.chain([start.clone()])).into_iter().collect();
        let (mut edges, mut next) = (Vec::new(), 0);
        while let Some(place) = reached.get(next).cloned() {
            for edge in self.0.iter().filter(|(from, to)| place == *if is_downstream { from } else { to }) {
                reached.extend(Some(ends(edge).1).filter(|far| !reached.contains(far)));
                edges.push(edge);
            }
            next += 1;
        }
        edges
    }

    /// Returns a place's own comment, its labels with all those upstream, and its owner or else the nearest upstream.
    pub fn annotation(&self, session: &Session, place: &Place) -> Annotation {
        let declared = |place: &Place| match place.kind {
            "table" | "view" | "materialized view" => session.catalog.annotation(&place.name, place.column.as_deref()),
            _ => Annotation::default(),
        };
        let mut annotation = declared(place);
        let (mut owners, mut seen) = (BTreeSet::new(), BTreeSet::new());
        let mut pending = vec![(place, false)];
        while let Some((place, is_owned)) = pending.pop().filter(|_| !session.catalog.annotations.is_empty()) {
            let Annotation { owner, labels, .. } = declared(place);
            annotation.labels.extend(labels);
            let is_nearest = !is_owned && !owner.is_empty();
            owners.extend(is_nearest.then_some(owner));
            let is_owned = is_owned || is_nearest;
            let sources = self.0.iter().filter(|(from, to)| to == place && seen.insert((from, is_owned)));
            pending.extend(sources.map(|(from, _)| (from, is_owned)));
        }
        Annotation { owner: Vec::from_iter(owners).join(", "), ..annotation }
    }
}

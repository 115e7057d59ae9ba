//! Finds what the catalog has and a script lacks, which `--prune` drops or resets.

use std::collections::BTreeSet;

use logmill_catalog::Annotation;
use logmill_types::access::Resource;
use logmill_types::jobs::EngineKind;
use logmill_types::names::fold_case;

use super::{Wanted, kind_of};
use crate::plan::explain::list;
use crate::session::Session;
use crate::statements::show_create::own_settings;
use crate::syntax::{Kind, Statement, quote_name};

/// Returns a DROP for everything that SQL has defined, that the user can see, and that the script lacks.
pub(super) fn drops(session: &Session, wanted: &[Wanted]) -> Vec<String> {
    let catalog = &session.catalog;
    let jobs =
        catalog.jobs.values().filter(|job| session.sees(Resource::Job, &job.name) && catalog.table(&job.name).is_err());
    let jobs = jobs.filter_map(|job| match job.program.engine {
        EngineKind::Sql => Some((Kind::Job, &job.name)),
        EngineKind::Sink => Some((Kind::Sink, &job.name)),
        _ => None,
    });
    let indexes = session.tables().flat_map(|table| &table.indexes).map(|index| (Kind::Index, &index.name));
    let relations = session.views().map(|view| &view.name).chain(session.tables().map(|table| &table.name));
    let is_incoming = |name: &str| catalog.operations_under_way().any(|it| it.incoming() == Some(name));
    let relations = relations.filter(|name| !is_incoming(name)).map(|name| (kind_of(session, name), name));
    let kept: BTreeSet<_> = wanted.iter().filter(|it| it.defines).map(Wanted::identity).collect();
    let gone = jobs
        .chain(indexes)
        .chain(relations)
        .filter(|(kind, name)| !kept.contains(&(*kind == Kind::Index, fold_case(name))));
    let statement = |(kind, name): (Kind, &String)| {
        format!("DROP {} {}{}", kind.phrase(), quote_name(name), if kind == Kind::Table { " KEEP TOPIC" } else { "" })
    };
    gone.map(statement).collect()
}

/// Returns each option that the script sets: its table or view, its column if it has one, and its name.
fn options_set(wanted: &[Wanted]) -> BTreeSet<(String, Option<String>, String)> {
    let mut set = BTreeSet::new();
    for Wanted { statement, name, .. } in wanted {
        let mut add = |column: Option<&String>, option: &str| {
            set.insert((fold_case(name), column.map(|it| fold_case(it)), option.to_owned()));
        };
        match statement {
            Statement::CreateTable(create) => {
                create.options.iter().for_each(|(option, _)| add(None, option));
                create.body.comments.iter().for_each(|(column, _)| add(Some(column), "comment"));
            }
            Statement::SetOptions(it) => it.options.iter().for_each(|(option, _)| add(it.column.as_ref(), option)),
            _ => {}
        }
    }
    set
}

/// Returns a RESET for the annotations and topic settings that the script's tables and views have, and it does not set.
pub(super) fn resets(session: &Session, wanted: &[Wanted]) -> Vec<String> {
    let (catalog, set, mut statements) = (&session.catalog, options_set(wanted), Vec::new());
    let used = |it: &Annotation| {
        let all =
            [("comment", it.comment.is_empty()), ("owner", it.owner.is_empty()), ("labels", it.labels.is_empty())];
        all.into_iter().filter(|(_, is_empty)| !is_empty).map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
    };
    for name in wanted.iter().filter(|it| it.defines && it.kind != Kind::Index).map(|it| fold_case(&it.name)) {
        let all = catalog.annotations.get(&name).cloned().unwrap_or_default();
        let mut own = used(&all.own);
        own.retain(|option| !set.contains(&(name.clone(), None, option.clone())));
        if let Ok(table) = catalog.table(&name) {
            // Any table of a topic may set it.
            let sharers: Vec<_> =
                catalog.tables.iter().filter(|(_, it)| it.topic == table.topic).map(|it| it.0).collect();
            let is_set =
                |setting: &String| sharers.iter().any(|it| set.contains(&(it.to_string(), None, setting.clone())));
            own.extend(
                own_settings(session, table).iter().map(|(setting, _)| setting.clone()).filter(|it| !is_set(it)),
            );
        }
        let columns = all.columns.iter().map(|(column, annotation)| {
            let mut options = used(annotation);
            options.retain(|option| !set.contains(&(name.clone(), Some(fold_case(column)), option.clone())));
            (format!(" ALTER COLUMN {}", quote_name(column)), options)
        });
        for (column, options) in [(String::new(), own)].into_iter().chain(columns).filter(|(_, it)| !it.is_empty()) {
            let (table, options) =
                (catalog.relation_name(&name).unwrap_or(&name), options.iter().map(|it| quote_name(it)));
            statements.push(format!("ALTER TABLE {}{column} RESET ({})", quote_name(table), list(options)));
        }
    }
    statements
}

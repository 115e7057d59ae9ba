//! Changes of definitions inside a transaction, which tools such as dbt depend on.
//!
//! A CREATE, a rename or a comment takes effect at once, and a rollback undoes it. A DROP, and the TRUNCATE of a table
//! without a key, cannot be undone, so they wait for the commit. A dropped table is renamed if a new one needs its name.

use futures::TryStreamExt;
use logmill_catalog::Change;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorCode, ErrorKind, Offset, PartitionId, Result};

use crate::session::Session;
use crate::statements::{self, drop, indexes, modify, rename};
use crate::syntax::{Kind, Statement, quote_name, quote_text, tables_read};

pub(super) enum Step {
    /// The statement that undoes one which has taken effect.
    Undo(String),
    /// A table that was created empty. It is dropped with its topic, unless another client has written there.
    UndoTable(String),
    /// A materialized view to wait for, so that it has its rows once the transaction has committed.
    Wait(String),
    Drop(Change),
    /// A table that is to be dropped with its topic and has made way for a new one, and its name until then.
    Renamed(String, String),
    Trim(Vec<(PartitionId, Offset)>),
}

pub(super) fn not_atomic(problem: String) -> Error {
    Error::from(ErrorCode::NotAtomic).with_message(problem)
}

/// Returns the table that the change drops together with the topic of its name, and whether it cascades.
fn dropped_with_topic(change: &Change) -> Option<(&str, bool)> {
    let Change::All(parts) = change else { return None };
    match &parts[..] {
        [Change::DropTable { name, cascade }, Change::DeleteTopic { name: topic }] if name == topic => {
            Some((name, *cascade))
        }
        _ => None,
    }
}

fn drops(steps: &[Step]) -> Vec<Change> {
    let mut drops = Vec::new();
    for step in steps {
        match step {
            Step::Drop(change) => drops.push(change.clone()),
            Step::Renamed(table, renamed) => {
                for change in &mut drops {
                    let Some((_, cascade)) = dropped_with_topic(change).filter(|(name, _)| name == table) else {
                        continue;
                    };
                    let name = renamed.clone();
                    *change = Change::All(vec![
                        Change::DropTable { name: name.clone(), cascade },
                        Change::DeleteTopic { name },
                    ]);
                }
            }
            _ => {}
        }
    }
    drops
}

/// Renames the table that an earlier DROP is to remove, if the statement creates one with its name.
pub(super) async fn make_way(session: &Session, steps: &[Step], statement: &Statement) -> Result<Option<Step>> {
    let (Statement::CreateTable(create), drops) = (statement, drops(steps)) else { return Ok(None) };
    let mut dropped = drops.iter().filter_map(dropped_with_topic).map(|(name, _)| name);
    let Some(table) = dropped.find(|name| fold_case(name) == fold_case(&create.name)) else { return Ok(None) };
    let renamed = format!("{table}.dropped-{}", session.catalog.version.0);
    rename::run(session, table, &renamed, session.broker.new_caller().request, |_| true).await?;
    Ok(Some(Step::Renamed(table.to_owned(), renamed)))
}

/// Fails if an earlier statement has dropped the table or the view, which is still there until the commit.
pub(super) fn require_not_dropped(session: &Session, steps: &[Step], name: &str) -> Result<()> {
    let (drops, exists) = (drops(steps), |session: &Session| session.catalog.relation_name(name).is_some());
    if drops.is_empty() || !exists(session) || exists(&session.after(Change::All(drops))?) {
        return Ok(());
    }
    Err(not_atomic(format!("`{name}` is dropped only when this transaction commits, so its name cannot be used yet")))
}

fn renaming(from: &str, to: &str) -> String {
    format!("ALTER TABLE {} RENAME TO {}", quote_name(from), quote_name(to))
}

/// Fails if the statement could see something that an earlier one has removed only as of the commit.
pub(super) fn require_unaffected(session: &Session, steps: &[Step], statement: &Statement) -> Result<()> {
    let has_trim = steps.iter().any(|step| matches!(step, Step::Trim(_)));
    let only_table = match statement {
        Statement::Drop { .. } => return Ok(()),
        Statement::Insert(insert) if tables_read(&insert.query).is_empty() => &insert.table,
        _ if has_trim => return Err(not_atomic(
            "a table without a key is truncated when the transaction commits, so only INSERT … VALUES and COPY can follow".to_owned(),
        )),
        Statement::CreateTable(create) => &create.name,
        Statement::CreateIndex(create) => &create.table,
        Statement::SetOptions(set) => &set.table,
        _ if steps.iter().any(|step| matches!(step, Step::Drop(_))) => return Err(not_atomic(
            "a DROP takes effect when its transaction commits, so only statements that read no table can follow it".to_owned(),
        )),
        _ => return Ok(()),
    };
    require_not_dropped(session, steps, only_table)
}

/// Returns the step of a statement that waits for the commit, after checking that it would succeed now.
pub(super) async fn deferred(session: &Session, steps: &[Step], statement: &Statement) -> Result<Option<Vec<Step>>> {
    match statement {
        Statement::Drop { kind, name, if_exists, cascade, topic } => {
            if *kind == Kind::Table && topic.is_none() {
                drop::require_no_rows_left(session, name).await?;
            }
            let change = match drop::change(&session.after(Change::All(drops(steps)))?, *kind, name, *cascade, *topic) {
                Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => return Ok(Some(Vec::new())),
                planned => planned?.0,
            };
            session.broker.try_change(Change::All([drops(steps), vec![change.clone()]].concat())).await?;
            Ok(Some(vec![Step::Drop(change)]))
        }
        Statement::Modify(modify) => Ok(modify::trim(session, modify).await?.map(|starts| vec![Step::Trim(starts)])),
        _ => Ok(None),
    }
}

/// Returns the steps of a definition that is about to take effect. It fails if a rollback could not undo that.
pub(super) fn undoing(session: &Session, statement: &Statement, title: &str) -> Result<Vec<Step>> {
    let catalog = &session.catalog;
    let dropping = |kind: Kind, name: &str| Step::Undo(format!("DROP {} {}", kind.phrase(), quote_name(name)));
    let is_new = |name: &str| catalog.relation_name(name).is_none();
    let if_new = |name: &str, steps: Vec<Step>| if is_new(name) { steps } else { Vec::new() };
    Ok(match statement {
        Statement::CreateTable(create) => if_new(&create.name, vec![Step::UndoTable(create.name.clone())]),
        Statement::CreateTableAs(create) => if_new(&create.name, vec![dropping(Kind::Table, &create.name)]),
        Statement::CreateView(create) if !create.or_replace || is_new(&create.name) => {
            if_new(&create.name, vec![dropping(Kind::View, &create.name)])
        }
        Statement::CreateJob(create)
            if create.kind() == Kind::MaterializedView && (!create.or_replace || is_new(&create.name)) =>
        {
            if_new(&create.name, vec![dropping(create.kind(), &create.name), Step::Wait(create.name.clone())])
        }
        Statement::CreateIndex(create) => match indexes::change(session, create).and_then(|it| session.after(it)) {
            Ok(_) => vec![dropping(Kind::Index, &indexes::name_of(create))],
            Err(_) => Vec::new(),
        },
        Statement::Rename { from, to, .. } => {
            let from = catalog.relation_name(from).unwrap_or(from);
            vec![Step::Undo(renaming(to, from))]
        }
        Statement::SetOptions(set) if set.is_comment => {
            let all = catalog.annotations.get(&fold_case(&set.table)).cloned().unwrap_or_default();
            let (target, before) = match &set.column {
                Some(column) => (
                    format!("COLUMN {}.{}", quote_name(&set.table), quote_name(column)),
                    all.columns
                        .iter()
                        .find(|(name, _)| name.eq_ignore_ascii_case(column))
                        .map_or("", |(_, it)| &it.comment),
                ),
                None => (format!("TABLE {}", quote_name(&set.table)), all.own.comment.as_str()),
            };
            vec![Step::Undo(format!("COMMENT ON {target} IS {}", quote_text(before)))]
        }
        _ => return Err(not_atomic(format!("this {title} cannot be undone, so it cannot be part of a transaction"))),
    })
}

/// Does the steps that have waited for the commit.
pub(super) async fn commit(session: &Session, steps: Vec<Step>) -> Result<()> {
    let (broker, drops) = (&session.broker, drops(&steps));
    for step in &steps {
        if let Step::Trim(starts) = step {
            broker.trim(starts.clone()).await?;
        }
    }
    if !drops.is_empty() {
        broker.change(broker.new_caller().request, Change::All(drops)).await?;
    }
    let session = session.refreshed().await?;
    for step in steps {
        if let Step::Wait(view) = step
            && session.catalog.job(&view).is_ok()
        {
            // The view exists whether or not it catches up, and `job show` says why it does not.
            let _ = broker.catch_up(&view).await;
        }
    }
    Ok(())
}

/// Undoes the steps, last first. A step that fails is left, since another client has come to depend on it.
pub(super) async fn roll_back(session: Session, steps: Vec<Step>) {
    for step in steps.into_iter().rev() {
        let undone = async {
            let session = session.refreshed().await?;
            let statement = match step {
                Step::Undo(statement) => statement,
                Step::Renamed(table, renamed) => renaming(&renamed, &table),
                Step::UndoTable(name) => {
                    let topic = session.catalog.topic(&session.table(&name)?.entry.topic)?;
                    let is_empty = session.broker.bounds(topic).await.is_ok_and(|all| all.iter().all(|it| it.end == 0));
                    format!("DROP TABLE {}{}", quote_name(&name), if is_empty { "" } else { " KEEP TOPIC" })
                }
                _ => return Ok(Vec::new()),
            };
            let caller = session.broker.new_caller();
            statements::execute(session, &statement, caller).await?.try_collect::<Vec<_>>().await
        };
        let _: Result<_> = undone.await;
    }
}

//! Runs CREATE TABLE AS. The table is filled under another name and then renamed, so nobody sees a part of its rows.

use futures::TryStreamExt;
use logmill_catalog::{Change, Table};
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::encode::RowEncoder;
use super::{create_table, rename, views};
use crate::batch::in_pieces;
use crate::binder::Settings;
use crate::session::Session;
use crate::syntax::NamedQuery;
use crate::table::TableDef;

/// Returns the notices of the query.
pub(super) async fn run(session: &Session, create: &NamedQuery, request: RequestId) -> Result<Vec<String>> {
    let (name, broker) = (&create.name, &session.broker);
    create.options.allow_only(&["partitions"])?;
    if let Some(existing) = session.catalog.relation_name(name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("table or view `{existing}` already exists")));
    }
    let def = TableDef { columns: views::columns_of(session, create).await?, owns_topic: true, ..TableDef::default() };
    let loading = format!("{name}.loading");
    let table = |name: &str| Table {
        name: name.to_owned(),
        topic: name.to_owned(),
        is_view: false,
        definition: def.encode(),
        indexes: Vec::new(),
    };
    let partitions = create_table::partitions(&create.options)?;
    let new = |name: &str| {
        let topic =
            Change::CreateTopic { name: name.to_owned(), partitions: partitions.unwrap_or(1), config: [].into() };
        Change::All(vec![topic, Change::CreateTable { table: table(name), partitions }])
    };
    broker.try_change(new(name)).await.map_err(|error| error.with_kind(ErrorKind::Conflict))?;
    let discard = || async {
        let drops = vec![
            Change::DropTable { name: loading.clone(), cascade: false },
            Change::DeleteTopic { name: loading.clone() },
        ];
        broker.change(broker.new_caller().request, Change::All(drops)).await
    };
    // An earlier statement was interrupted, or is still running and will fail.
    if session.table(&loading).is_ok_and(|table| table.def.owns_topic) {
        discard().await?;
    }
    broker.change(broker.new_caller().request, new(&loading)).await?;
    let filling = session.refreshed().await?;
    let topic = filling.catalog.topic(&loading)?.id;
    let is_own = |session: &Session| session.catalog.topic(&loading).is_ok_and(|it| it.id == topic);
    let filled = async {
        let notices = fill(&filling, create, &loading).await?;
        rename::run(&session.refreshed().await?, &loading, name, request, is_own).await.map(|_| notices)
    };
    let outcome = filled.await;
    if outcome.is_err() && is_own(&session.refreshed().await?) {
        discard().await?;
    }
    outcome
}

async fn fill(session: &Session, create: &NamedQuery, table: &str) -> Result<Vec<String>> {
    let table = session.table(table)?;
    let positions: Vec<_> = (0..table.def.columns.len()).collect();
    let query = session.plan(&create.query, Settings::default()).await?;
    let mut rows = in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        let mut encoder = RowEncoder::new(session, &table).await?;
        encoder.insert(&batch, &positions)?;
        for (partition, held) in encoder.finish().batches {
            session.broker.append(partition, held.batch).await?;
        }
    }
    Ok(query.findings.notices())
}

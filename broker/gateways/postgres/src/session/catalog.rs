//! Runs a query over `pg_catalog` or `information_schema`.

use std::sync::Arc;

use logmill_engine::connection::{SqlValue, StatementKind, TextValue};
use logmill_pg_catalog::{CatalogQuery, Context};
use logmill_types::Error;

use super::Session;
use crate::failure::Outcome;
use crate::types::{Format, Scalar, TEXT, Type};

impl Session {
    pub(super) async fn query_catalog(
        &mut self,
        query: &Arc<CatalogQuery>,
        values: &[TextValue],
        formats: &[i16],
    ) -> Outcome<Vec<Vec<SqlValue>>> {
        let watch = self.watch(StatementKind::Query);
        let context = Context {
            tables: self.interrupts.call(watch, &mut self.socket, self.sql.tables()).await??,
            user: self.settings.get("session_authorization").to_owned(),
            process_id: self.interrupts.process_id,
            settings: self.settings.all().map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect(),
        };
        let (query, values, formats) = (query.clone(), values.to_vec(), formats.to_vec());
        // The evaluator never yields, so it must not hold up the node's other work on this thread.
        let running = tokio::task::spawn_blocking(move || run(&query, &context, &values, &formats));
        let finished = self.interrupts.call(self.watch(StatementKind::Query), &mut self.socket, running).await?;
        finished.map_err(|_| Error::internal("the catalog query panicked: see the node's log"))?
    }
}

fn run(query: &CatalogQuery, context: &Context, values: &[TextValue], formats: &[i16]) -> Outcome<Vec<Vec<SqlValue>>> {
    let mut rows = query.run(context, &values[..values.len().min(query.parameters.len())])?;
    for (at, (_, oid)) in query.columns.iter().enumerate() {
        if let (Scalar::Reference(name), Format::Binary) = (Type::new(*oid).scalar, Format::at(formats, at))
            && let Some(lookup) = CatalogQuery::prepare(&format!("SELECT $1::{name}::pg_catalog.oid"), &[TEXT])
        {
            let lookup = lookup?;
            rows.iter_mut().filter_map(|row| row.get_mut(at)).try_for_each(|it| resolve(it, &lookup, context))?;
        }
    }
    Ok(rows)
}

/// Replaces a name of a type such as `regclass` by its id, which is what the binary format holds.
fn resolve(value: &mut SqlValue, lookup: &CatalogQuery, context: &Context) -> Outcome {
    match value {
        SqlValue::Array(items) => return items.iter_mut().try_for_each(|item| resolve(item, lookup, context)),
        SqlValue::Text(name) if name == "-" => *value = SqlValue::Integer(0),
        SqlValue::Text(name) => {
            if let Some(id) = lookup.run(context, &[Some(name.clone())])?.into_iter().flatten().next() {
                *value = id;
            }
        }
        _ => {}
    }
    Ok(())
}

//! Binds the window table functions TUMBLE, HOP, CUMULATE and SESSION.

use datafusion::sql::sqlparser::ast::{Ident, TableAlias};
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};

use super::Binder;
use super::comparisons::comparison_key;
use super::relation::{Output, Relation, Rows, columns_of, point_at, same_name, unqualified};
use super::scope::Scope;
use super::tables::alias_or;
use super::typed::Typed;
use crate::streaming::{Kind, Streaming};
use crate::syntax::{WindowCall, WindowData, WindowKind};
use crate::window::Bound;

impl Binder<'_> {
    pub(super) fn windows(
        &mut self,
        WindowCall { data, time_column, kind }: WindowCall,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let (input, alias) = match (&data, &kind) {
            // A table scan assigns windows to its rows itself.
            (WindowData::Named(table, has_schema), WindowKind::Regular(window))
                if self.is_stored_table(table, *has_schema) =>
            {
                return self.scan(table, alias, Some((window.in_zone(self.settings.zone), &time_column)), None);
            }
            (WindowData::Named(table, has_schema), _) => {
                (self.named_table(table, *has_schema, None)?, Some(alias_or(alias, table)))
            }
            (WindowData::Query(query), _) => {
                (self.query(query, &[]).and_then(|rows| self.relation(rows, None))?, alias.cloned())
            }
        };
        let scope = Scope::new(self, &input, "a window");
        let column = |name: &String| scope.column(&[Ident::new(name)]).map(|column| column.value);
        let time = column(&time_column)?;
        if !matches!(time.kind, ColumnType::Timestamp { .. }) {
            return Err(Error::invalid(format!("a window needs a TIMESTAMP, and `{time_column}` is not one")));
        }
        let partition = if let WindowKind::Session { partition, .. } = &kind { &partition[..] } else { &[] };
        let key = |name: &String| Ok(Output { name: name.clone(), value: comparison_key(column(name)?)? });
        let keys = partition.iter().map(key).collect::<Result<Vec<_>>>()?;

        // The new bounds hide those of an earlier window, although one of those may still be the time column.
        let (bounds, Rows { plan, mut outputs }) = (Bound::ALL.map(Bound::column), input.into_rows());
        outputs.retain(|output| !bounds.iter().any(|bound| same_name(&bound.name, &output.name)));
        let used = [Output { name: time_column, value: time }].into_iter().chain(keys);
        let used = used.map(|it| Output { name: format!("{} for the window", it.name), ..it });
        let plan = Rows { plan, outputs: outputs.iter().cloned().chain(used).collect() }.project()?;
        let mut columns = columns_of(&plan);
        point_at(&mut outputs, columns.by_ref());
        let time = columns.next().unwrap_or_default();
        let kind = match kind {
            WindowKind::Regular(window) => Kind::Windows { window: window.in_zone(self.settings.zone), time },
            WindowKind::Session { gap, .. } => Kind::Sessions { gap, partition: columns.collect(), time },
        };
        outputs.extend(
            bounds.map(|bound| Output { value: Typed::new(unqualified(&bound.name), &bound.kind), name: bound.name }),
        );
        self.relation(Rows { plan: Streaming::plan(kind, plan)?, outputs }, alias.as_ref())
    }
}

//! Answers a prepared `SELECT columns FROM t WHERE key = $1` from the table's index, without planning it again.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SelectItem, SetExpr, TableFactor, Value};
use logmill_catalog::{Catalog, Table, Topic};
use logmill_engine::Broker;
use logmill_engine::connection::{SqlValue, TextValue};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;
use parking_lot::Mutex;

use super::values::rows_of;
use crate::binder::table_name;
use crate::functions::sql_cast;
use crate::index::{Cells, IndexLayout, look_up, put_plain, row_key_prefix};
use crate::session::Session;
use crate::syntax::parse_type;
use crate::table::{RecordDecoder, find_column, include_column};

pub(super) struct LookUp {
    table: Arc<Table>,
    topic: Arc<Topic>,
    layout: Arc<IndexLayout>,
    /// The parameter that each of the key's columns must equal.
    parameters: Vec<usize>,
    decoder: Mutex<RecordDecoder>,
    /// Each of the result's columns, with its position among those that are decoded.
    outputs: Vec<(usize, Column)>,
}

/// Returns the name in `id` or in `t.id`. The query has been bound, so `t` is its table unless that is a ROW.
fn column_name<'a>(expr: &'a Expr, columns: &[Column]) -> Option<&'a str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(names) if let [table, name] = &names[..] => {
            find_column(columns, &table.value).is_err().then_some(&name.value)
        }
        _ => None,
    }
}

/// Returns the position of the parameter in `$1`, and the type if it is cast, as in `$1::BIGINT`.
fn parameter(expr: &Expr) -> Option<(usize, Option<ColumnType>)> {
    match expr {
        Expr::Value(value) if let Value::Placeholder(name) = &value.value => {
            Some((name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?, None))
        }
        // A type with a length or with digits could change the value.
        Expr::Cast { expr, data_type, .. }
            if !data_type.to_string().contains('(') && !data_type.to_string().starts_with("CHAR") =>
        {
            parameter(expr)
                .filter(|(_, cast)| cast.is_none())
                .map(|(at, _)| at)
                .zip(parse_type(data_type).ok().map(Some))
        }
        _ => None,
    }
}

#[recursive::recursive]
fn equalities<'a>(condition: &'a Expr, found: &mut Vec<[&'a Expr; 2]>) -> Option<()> {
    match condition {
        Expr::Nested(inner) => equalities(inner, found),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            equalities(left, found).and(equalities(right, found))
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            found.push(if parameter(left).is_some() { [right, left] } else { [left, right] });
            Some(())
        }
        _ => None,
    }
}

impl LookUp {
    /// Returns `None` unless the query has just that form. `types` are those of its parameters.
    pub fn of(session: &Session, query: &Query, types: &[ColumnType]) -> Option<Self> {
        let SetExpr::Select(select) = &*query.body else { return None };
        let ([from], Some(condition)) = (&select.from[..], &select.selection) else { return None };
        let TableFactor::Table { name, alias, .. } = &from.relation else { return None };
        let items: Vec<_> = select.projection.iter().map(ToString::to_string).collect();
        let alias = alias.as_ref().filter(|it| it.columns.is_empty()).map(|it| format!(" {it}")).unwrap_or_default();
        // Any other clause would be in the query's own text.
        let (bare, text) =
            (format!("SELECT {} FROM {name}{alias} WHERE {condition}", items.join(", ")), query.to_string());
        let limit = text.strip_prefix(&bare)?;
        if !limit.is_empty()
            && limit.strip_prefix(" LIMIT ").is_none_or(|rows| rows.parse::<std::num::NonZeroU32>().is_err())
        {
            return None;
        }
        let table = session.table(&table_name(name)).ok()?;
        let topic = session.access(&table).ok()?.topic;
        let (layout, columns) = (IndexLayout::of(&table.entry, &topic)?, &table.def.columns);
        let column = |expr| Some(&columns[find_column(columns, column_name(expr, columns)?).ok()?]);

        let mut pairs = Vec::new();
        equalities(condition, &mut pairs).filter(|()| pairs.len() == layout.key_columns.len())?;
        let parameter_of = |name: &Option<String>| {
            let (own, value) = pairs
                .iter()
                .find_map(|[left, right]| Some((column(left).filter(|it| Some(&it.name) == name.as_ref())?, right)))?;
            let (at, cast) = parameter(value)?;
            let fits = |kind: &ColumnType| *kind == own.kind || *kind == ColumnType::BigInt && own.kind.is_integer();
            let is_exact =
                matches!(own.kind, ColumnType::String | ColumnType::Uuid | ColumnType::Date) || own.kind.is_integer();
            let given = types.get(at)?;
            (is_exact && (fits(given) || given.is_integer() && own.kind.is_integer()) && cast.as_ref().is_none_or(fits))
                .then_some(at)
        };
        let parameters = layout.key_columns.iter().map(parameter_of).collect::<Option<_>>()?;

        let mut selected = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(_) if item.to_string() == "*" => selected.extend(columns),
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => selected.push(column(expr)?),
                _ => return None,
            }
        }
        let mut decoded = Vec::new();
        let outputs = selected.into_iter().map(|it| (include_column(&mut decoded, it), it.clone())).collect();
        let decoder = Mutex::new(RecordDecoder::new(&table.def.reading, decoded).ok()?);
        Some(Self { table: table.entry, topic, layout, parameters, decoder, outputs })
    }

    pub fn is_current(&self, catalog: &Catalog) -> bool {
        catalog.table(&self.table.name).is_ok_and(|it| Arc::ptr_eq(it, &self.table) || *it == self.table)
            && catalog.topic(&self.topic.name).is_ok_and(|it| Arc::ptr_eq(it, &self.topic) || *it == self.topic)
    }

    fn key(&self, values: &[TextValue]) -> Option<Vec<u8>> {
        let mut key = row_key_prefix();
        for (at, column) in self.parameters.iter().zip(&self.layout.key.columns) {
            let text = values.get(*at)?.as_deref()?;
            if put_plain(&mut key, text, &column.kind).is_none() {
                let texts: ArrayRef = Arc::new(StringArray::from(vec![text]));
                let value = sql_cast(&texts, &column.kind).ok()?;
                Cells::new(&[value], std::slice::from_ref(column)).ok()?.write(0, &mut key);
            }
        }
        Some(key)
    }

    /// Returns the row, if there is one. Returns `None` for anything unusual, which the planned query then handles.
    pub async fn run(
        &self,
        broker: &dyn Broker,
        catalog: &Catalog,
        values: &[TextValue],
    ) -> Result<Option<Vec<Vec<SqlValue>>>> {
        let Some(key) = self.key(values) else { return Ok(None) };
        let table = (&*self.layout, &*self.topic);
        let Some(found) = look_up((broker, catalog.version), table, vec![key.into()], usize::MAX).await? else {
            return Ok(None);
        };
        let mut latest = None;
        for found in &found {
            let Some(record) = found.only_record()? else { return Ok(None) };
            latest = [latest, Some(record)].into_iter().flatten().max_by_key(|record| record.version);
        }
        let Some(record) = latest.filter(|record| record.value.is_some()) else { return Ok(Some(Vec::new())) };
        let decoded = self.decoder.lock().decode(std::iter::once(record), &catalog.registry)?;
        if !decoded.refused.is_empty() || !decoded.deletes.is_empty() {
            return Ok(None);
        }
        rows_of(self.outputs.iter().map(|(at, column)| (decoded.rows.column(*at), column)), 1).map(Some)
    }
}

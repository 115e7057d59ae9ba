//! Resolves a table's computed and metadata columns.

use datafusion::common::DFSchema;
use datafusion::sql::sqlparser::ast;
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use crate::binder::{Binder, Purpose, Settings};
use crate::error::SqlResult;
use crate::expr::convert::convert_over;
use crate::session::Session;
use crate::syntax::Declared;
use crate::table::{Derivation, Metadata, include_column};

fn metadata(column: &Column, from: &str) -> Result<Derivation> {
    let (_, metadata) =
        Metadata::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(from)).ok_or_else(|| {
            Error::invalid(format!("a record has no metadata `{from}`"))
                .with_help(format!("it has: {}", Metadata::NAMED.map(|(name, _)| name).join(", ")))
        })?;
    match (metadata.kind(), &column.kind) {
        (ColumnType::Timestamp { .. }, ColumnType::Timestamp { digits: 3.. })
        | (ColumnType::Int, ColumnType::BigInt)
        | (ColumnType::String, ColumnType::Bytes) => {}
        (own, declared) if own == *declared => {}
        (own, declared) => {
            return Err(Error::invalid(format!("metadata `{from}` is {own}, and the column is {declared}")));
        }
    }
    Ok(Derivation::Metadata(metadata))
}

/// Binds a computed column over `plain`, the columns that are not computed.
fn computed(session: &Session, name: &str, syntax: &ast::Expr, plain: &[Column]) -> Result<(Column, Derivation)> {
    if syntax.to_string().eq_ignore_ascii_case("proctime()") {
        return Ok((Column::new(name, Metadata::StoredAt.kind()), Derivation::Metadata(Metadata::StoredAt)));
    }
    let schema = DFSchema::try_from(Column::schema(plain)).sql()?;
    let settings = Settings { purpose: Purpose::Job, ..Settings::default() };
    let planned = Binder::new(session, settings, Vec::new(), Default::default()).bind_over(plain, syntax)?;
    let ((mut expr, data_type), mut over) = (convert_over(planned, &schema)?, Vec::new());
    if !expr.is_deterministic() {
        return Err(Error::invalid("it would differ each time that the record is read")
            .with_help("PROCTIME() alone gives when the record was stored"));
    }
    expr.columns_mut().for_each(|at| *at = include_column(&mut over, &plain[*at]));
    let kind = ColumnType::holding(&data_type)
        .ok_or_else(|| Error::invalid(format!("a column cannot have the type {data_type}")))?;
    Ok((Column::new(name, kind), Derivation::Computed { expr, over }))
}

/// Returns the name and the expression of each computed column.
pub(super) fn computed_texts(declared: &[(String, Declared)]) -> impl Iterator<Item = (String, String)> {
    declared.iter().filter_map(|(name, it)| {
        if let Declared::Computed(it) = it { Some((name.clone(), it.to_string())) } else { None }
    })
}

type Derived = Vec<(String, Derivation)>;

/// Returns all of the table's columns, and the derivation of each one that is not a record field.
pub(super) fn resolve_columns(session: &Session, declared: Vec<(String, Declared)>) -> Result<(Vec<Column>, Derived)> {
    let plain = declared.iter().filter_map(|(_, declared)| match declared {
        Declared::Field(column) | Declared::Metadata(column, _) => Some(column.clone()),
        Declared::Computed(_) => None,
    });
    let (plain, mut columns, mut derived): (Vec<_>, _, _) = (plain.collect(), Vec::new(), Vec::new());
    for (name, declared) in declared {
        let resolved = match declared {
            Declared::Field(column) => Ok((column, None)),
            Declared::Metadata(column, from) => metadata(&column, &from).map(|derivation| (column, Some(derivation))),
            Declared::Computed(expr) => {
                computed(session, &name, &expr, &plain).map(|(column, derivation)| (column, Some(derivation)))
            }
        };
        let (column, derivation) = resolved.map_err(|error| error.context(format!("column `{name}`")))?;
        columns.push(column);
        derived.extend(derivation.map(|derivation| (name, derivation)));
    }
    Ok((columns, derived))
}

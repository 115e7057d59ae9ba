//! Plans how a job reads one table, with only the columns that it uses.

use logmill_formats::Column;
use logmill_types::{Error, Result};

use crate::batch::TopicTable;
use crate::plan::Source;
use crate::table::{BoundTable, TableDef, find_column, include_column};

/// Fails if the table is read through a window that no watermark would ever close.
pub(super) fn check_watermark(source: &TopicTable) -> Result<()> {
    let (name, def) = (&source.table.entry.name, &source.table.def);
    let Some((_, time)) = source.window else { return Ok(()) };
    let column = &def.columns[time].name;
    let watermark = format!("WATERMARK FOR {column} AS {column} - INTERVAL '30' SECOND");
    match &def.event_time {
        Some(declared) if declared.column == *column => Ok(()),
        Some(declared) => Err(Error::invalid(format!(
            "the watermark of `{name}` is for `{}`, so windows by `{column}` would never close",
            declared.column
        ))
        .with_help(format!("declare another table WITH (topic = '{}') that has `{watermark}`", source.topic.name))),
        None => Err(Error::invalid(format!("`{name}` has no watermark, so its windows would never close")).with_help(
            match source.table.entry.is_view {
                true => format!("declare a table WITH (topic = '{name}') that has `{watermark}`"),
                false => format!("add `{watermark}` to the table"),
            },
        )),
    }
}

/// Returns a source that has all of the table's columns and no window.
pub(super) fn whole_source(BoundTable { entry, def }: &BoundTable) -> Source {
    let TableDef { columns, reading, event_time, .. } = def.clone();
    Source { table: entry.name.clone(), columns, reading, event_time, ..Source::default() }
}

/// Narrows a source to its event time and the referenced columns, and renumbers the references. A reference past the
/// source's columns is to a window bound.
pub(super) fn narrow_columns(source: &mut Source, references: Vec<&mut usize>) -> Result<()> {
    let (all, mut bounds) = (std::mem::take(&mut source.columns), Vec::new());
    if let Some(event_time) = &source.event_time {
        source.columns.push(Column { required: true, ..all[find_column(&all, &event_time.column)?].clone() });
    }
    for reference in references {
        match all.get(*reference) {
            Some(column) => *reference = include_column(&mut source.columns, column),
            None => bounds.push(reference),
        }
    }
    bounds.into_iter().for_each(|reference| *reference = *reference - all.len() + source.columns.len());
    Ok(())
}

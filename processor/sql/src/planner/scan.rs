//! Plans the reading of a table or a view, and windows.

use logmill_formats::Column;
use logmill_types::{Error, Result};

use super::Planner;
use super::layout::Layout;
use super::relation::{Base, Facts, Meaning, Relation, Role, Value};
use super::source::{check_watermark, whole_source};
use crate::batch::{AsOf, Field, TopicTable};
use crate::expr::Expr;
use crate::plan::{Calc, Changes, Input, Keying, Op, Port, Route, Scan, Source};
use crate::table::{Derivation, Metadata, TableKey, find_column};
use crate::window::{Bound, Window};

/// The rows of a table scan. They have the source's columns, and then room for a window's bounds.
#[derive(Clone)]
pub(super) struct TableRows {
    pub input: usize,
    pub source: Source,
    /// The table's key, if its rows can change.
    pub key: Option<TableKey>,
    pub as_of: Option<AsOf>,
}

impl TableRows {
    /// The key's columns that its rows have, each with its position in the key.
    pub fn key_columns(&self) -> Vec<(usize, usize)> {
        let selected = self.key.iter().flat_map(|key| &key.selected_as).zip(0..);
        selected
            .filter_map(|(name, part)| Some((find_column(&self.source.columns, name.as_ref()?).ok()?, part)))
            .collect()
    }
}

fn bound_roles(first: usize, window: Option<Window>, inputs: &[usize]) -> impl Iterator<Item = (usize, Role)> {
    let role =
        move |bound| Role { meaning: Meaning::Bound(bound, window), inputs: inputs.to_vec(), unchecked: Vec::new() };
    (first..).zip(Bound::ALL.map(role))
}

impl Relation {
    /// Adds the bounds of a window, which are the base's last columns. `inputs` are the watermarks that close it, if any do.
    pub(super) fn add_bounds(&mut self, window: Option<Window>, inputs: Option<&[usize]>) -> Result<()> {
        let first = self.over.len() - Bound::ALL.len();
        for (at, column) in (first..).zip(Bound::ALL.map(Bound::column)) {
            self.add_stored(at, &column.name, &column.kind.arrow())?;
        }
        // Only the newest window closes a group, so an earlier window's end becomes an ordinary event time.
        self.facts.roles.retain(|(_, role)| role.is_time() || !role.is_window());
        for (_, role) in self.facts.roles.iter_mut().filter(|(_, role)| role.is_window()) {
            role.meaning = Meaning::EventTime;
        }
        self.facts.roles.extend(inputs.into_iter().flat_map(|inputs| bound_roles(first, window, inputs)));
        if window.is_some_and(|window| window.per_record() > 1) {
            self.facts.key.iter_mut().for_each(|key| key.push((Bound::End.column().name, first + Bound::End as usize)));
        }
        Ok(())
    }
}

impl Planner<'_> {
    fn input(&mut self, table: &TopicTable) -> Result<usize> {
        let (topic, event_time) = (&table.topic.name, &table.table.def.event_time);
        self.tables.push(table.clone());
        let Some(at) = self.inputs.iter().position(|input| input.topic == *topic) else {
            self.inputs.push(Input { topic: topic.clone(), event_time: event_time.clone(), ..Input::default() });
            return Ok(self.inputs.len() - 1);
        };
        let known = &mut self.inputs[at].event_time;
        if known.is_some() && event_time.is_some() && known != event_time {
            let problem = format!("it reads topic `{topic}` through two tables that have different watermarks");
            let help =
                "a partition has one watermark in a job. Use one of the tables twice, or make a view of the other";
            return Err(Error::invalid(problem).with_help(help));
        }
        *known = known.take().or(event_time.clone());
        Ok(at)
    }

    pub(super) fn table(&mut self, table: &TopicTable) -> Result<Relation> {
        let (input, def, mut source) = (self.input(table)?, &table.table.def, whole_source(&table.table));
        let (key, mut facts) = (table.table.changing_key().cloned(), Facts::default());
        if key.is_none() {
            let position =
                [("_partition", Metadata::Partition), ("_offset", Metadata::Offset)].map(|(name, metadata)| {
                    let column = Column::new(format!("record{name}").replace('_', " "), metadata.kind());
                    source.reading.derived.push((column.name.clone(), Derivation::Metadata(metadata)));
                    source.columns.push(column);
                    (name.to_owned(), source.columns.len() - 1)
                });
            facts.key = Some(position.into());
            let time = def.event_time.as_ref().map(|time| find_column(&def.columns, &time.column)).transpose()?;
            facts.roles.extend(
                time.map(|at| (at, Role { meaning: Meaning::EventTime, inputs: vec![input], unchecked: vec![input] })),
            );
            let is_arrival = |at: &usize| {
                def.reading.derivation(&def.columns[*at]) == Some(&Derivation::Metadata(Metadata::StoredAt))
            };
            let arrival = Role { meaning: Meaning::Arrival, inputs: Vec::new(), unchecked: Vec::new() };
            facts.roles.extend((0..def.columns.len()).filter(is_arrival).map(|at| (at, arrival.clone())));
        }
        facts.changes = key.is_some();
        facts.time_lost_by = (key.is_some() && def.event_time.is_some()).then_some("the table's primary key");
        let follows_events = def.reading.has_change_events() && table.as_of.is_none();
        source.reading.follows_events = follows_events;
        let over = source.columns.iter().cloned().chain(Bound::ALL.map(Bound::column)).collect();
        let rows = TableRows { input, source, key, as_of: table.as_of.clone() };
        let mut relation = Relation::new(Base::Table(Box::new(rows)), over, facts);
        let own = table.fields.iter().filter_map(|field| if let Field::Column(at) = field { Some(*at) } else { None });
        for at in own.chain(table.window.map(|(_, time)| time)) {
            relation.add_stored(at, &def.columns[at].name, &def.columns[at].kind.arrow())?;
        }
        // Filters and expressions need the values that an update leaves out, so the rows are completed first.
        if follows_events {
            relation = self.follow_latest(relation)?;
        }
        let Some((window, _)) = table.window else { return Ok(relation) };
        if !relation.facts.changes {
            check_watermark(table)?;
        }
        // The time column is included a second time, because a bound with the same name could hide it.
        let last = relation.columns.len() - 1;
        let mut relation = self.windows(relation, window, |relation| relation.column(last))?;
        relation.select((0..last).chain(last + 1..relation.columns.len()));
        Ok(relation)
    }

    /// Adds the node that reads a table. `columns` are those of its rows.
    pub(super) fn scan(
        &mut self,
        table: &TableRows,
        calc: Calc,
        changes: Option<Changes>,
        columns: Vec<Column>,
    ) -> Result<usize> {
        if table.as_of.is_some() && changes.is_none() {
            return Err(misplaced_as_of());
        }
        let scan = Scan { input: table.input, source: table.source.clone(), calc, changes };
        self.add(Op::Scan(Box::new(scan)), Vec::new(), Keying::default(), columns)
    }

    /// Returns the node that emits a keyed table's `Changes`, and a relation over rows that have the changes' values
    /// after `first` other columns.
    pub(super) fn changes(
        &mut self,
        relation: Relation,
        table: &TableRows,
        changes: Changes,
        first: usize,
    ) -> Result<(usize, Relation)> {
        let mut layout = Layout::of(relation);
        let carried = layout.carry(first)?;
        if layout.columns().is_empty() {
            // A row with no values is a delete.
            layout.push(layout.relation.base_column(0));
        }
        let columns = changes.columns(table.source.reading.follows_events, &layout.columns());
        let over = [&carried.over[..first], &layout.columns()].concat();
        Ok((self.scan(table, layout.calc()?, Some(changes), columns)?, Relation { over, ..carried }))
    }

    /// Makes the records of a keyed table into insertions and retractions. Any other relation stays as it is.
    pub(super) fn follow_latest(&mut self, relation: Relation) -> Result<Relation> {
        let Base::Table(table) = relation.base.clone() else { return Ok(relation) };
        let Some(key) = table.key.clone() else { return Ok(relation) };
        if table.as_of.is_some() {
            return Err(misplaced_as_of());
        }
        let in_key =
            |(expr, _): &(Expr, _)| table.key_columns().into_iter().find(|(at, _)| expr.as_column() == Some(*at));
        let (parts, width): (Vec<_>, _) = (relation.columns.iter().map(in_key).collect(), key.columns.len());
        let (node, mut latest) =
            self.changes(relation, &table, Changes { key: key.clone(), by_event_time: false }, width)?;
        latest.over[..width].clone_from_slice(&key.columns);
        for (column, (_, part)) in
            latest.columns.iter_mut().zip(parts).filter_map(|(column, part)| Some((column, part?)))
        {
            column.0 = Expr::column(part);
        }
        let follows_events = table.source.reading.follows_events;
        let op =
            if follows_events { Op::ChangeEvents } else { Op::Latest { in_order: key.from_record, upserts: false } };
        let port = Port { node, route: Route::ByKey };
        latest.base = Base::Node(self.add(op, vec![port], Keying { hashed: width, width }, latest.over.clone())?);
        let names = key.columns.iter().map(|column| column.name.clone());
        let (key, spread) = (Some(names.zip(0..).collect()), Some((0..width).collect()));
        let time_lost_by = latest.facts.time_lost_by;
        Ok(Relation {
            facts: Facts { changes: true, in_order: true, key, spread, time_lost_by, ..Facts::default() },
            ..latest
        })
    }

    /// Assigns windows to each row, and adds their bounds as columns. Windows over changing rows never close.
    pub(super) fn windows(
        &mut self,
        relation: Relation,
        window: Window,
        time: impl Fn(&Relation) -> Result<Value>,
    ) -> Result<Relation> {
        let mut relation = self.follow_latest(relation)?;
        let time = time(&relation)?;
        let role = match relation.role(&time).filter(Role::is_time) {
            None if !relation.facts.changes => return Err(no_event_time("a window", &time)),
            role => role,
        };
        if role.is_none() {
            self.warn_of_lost_time(&format!("the windows by `{}` never close", time.column.name), &relation.facts);
        }
        if let Base::Table(table) = &mut relation.base
            && table.source.window.is_none()
        {
            table.source.window = Some(window);
        } else {
            self.later_windows.extend(role.iter().flat_map(|role| &role.unchecked).map(|input| (*input, window)));
            let mut layout = Layout::of(relation);
            let op = Op::Windows { window, time: time.clock(layout.place(time.clone())), by_slice: false };
            relation = layout.through(self, op, None, Bound::ALL.map(Bound::column).into())?;
        }
        relation.add_bounds(Some(window), role.as_ref().map(|role| &role.inputs[..])).map(|()| relation)
    }
}

pub(super) fn no_event_time(what: &str, time: &Value) -> Error {
    Error::invalid(format!("{what} must go by an event time, and no watermark follows `{}`", time.column.name)).with_help(
        "use a table's WATERMARK column or a window's window_time, as it is. A regular join or a GROUP BY without a window loses it",
    )
}

pub(super) fn misplaced_as_of() -> Error {
    Error::invalid(
        "FOR SYSTEM_TIME AS OF can only follow a table with a primary key, on the right of JOIN or LEFT JOIN",
    )
}

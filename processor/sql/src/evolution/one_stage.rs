//! Lets a new one-stage plan reuse the state of an old one.

use logmill_types::Result;

use super::meaning::{Meaning, Meanings};
use super::misfit_of;
use crate::expr::Expr;
use crate::plan::explain::{list, names};
use crate::plan::{Aggregate, Body, Call, Emit, JobOptions, JobPlan, KeySource, is_written_once};

impl JobPlan {
    /// Returns the name of the plan's operator for use in messages.
    pub(super) fn title(&self) -> String {
        match &self.body {
            Body::Append { .. } => "write".to_owned(),
            Body::Latest { key, .. } => format!("follow the latest row of each ({})", names(&key.columns)),
            Body::Aggregate(body) => format!("aggregate by ({})", list(body.keys.iter().map(|key| &key.column.name))),
        }
    }
}

/// Whether the state still says which groups have a row in the topic.
fn keeps_track(old: &JobOptions, new: &JobOptions) -> bool {
    match (old.emit == Emit::Update, new.emit == Emit::Update) {
        (false, false) => is_written_once(old) || !is_written_once(new),
        (old, new) => old == new,
    }
}

/// Returns the column names in the hashed key and in the record key. Only a key of several columns includes names.
fn spelling(aggregate: &Aggregate) -> [Vec<&str>; 2] {
    let hashed = aggregate.value_keys().map(|(column, _)| column.name.as_str()).collect();
    let written = aggregate.output_key.iter().map(|(name, _)| name.as_str()).collect();
    [hashed, written].map(|names: Vec<_>| if names.len() > 1 { names } else { Vec::new() })
}

pub(super) fn adopt(old: &JobPlan, new: &mut JobPlan) -> Result<Vec<String>> {
    let (refuse, mut meanings) = (|why: &str| Err(misfit_of(&old.title(), why)), Meanings::default());
    let (before, after) = match (&old.body, &mut new.body) {
        (Body::Aggregate(before), Body::Aggregate(after)) => (before, after),
        (Body::Latest { key: before, .. }, Body::Latest { key: after, .. }) => {
            let is_same = (&before.columns, before.from_record) == (&after.columns, after.from_record);
            return if is_same { Ok(Vec::new()) } else { refuse("the table has another key") };
        }
        _ => return refuse("the new query has no such operator"),
    };
    let over = [meanings.of_source(&old.source), meanings.of_source(&new.source)];
    let mut keys = |aggregate: &Aggregate, over: &[Meaning]| -> Vec<_> {
        let each = aggregate.keys.iter().map(|key| match &key.source {
            KeySource::Value(expr) => (meanings.of_expr(expr, over), key.column.kind.clone()),
            KeySource::Window(bound) => (meanings.of(bound), key.column.kind.clone()),
        });
        each.collect()
    };
    if keys(before, &over[0]) != keys(after, &over[1]) {
        return refuse(&format!("the new query groups by ({})", list(after.keys.iter().map(|key| &key.column.name))));
    }
    let positions = |aggregate: &Aggregate| aggregate.output_key.iter().map(|(_, at)| *at).collect::<Vec<_>>();
    if spelling(before) != spelling(after) || positions(before) != positions(after) {
        return refuse("the columns of its key have other names");
    }
    if before.is_windowed() && meanings.of_time(&old.source) != meanings.of_time(&new.source) {
        return refuse("the new query has other windows");
    }
    if before.is_windowed() && !keeps_track(&old.options, &new.options) {
        return refuse("with the new `emit` and `grace` it could not tell which windows it has written");
    }

    let mut meaning = |call: &Call, over: &[Meaning]| {
        let argument = call.argument.as_ref().map(|(expr, kind)| (meanings.of_expr(expr, over), kind));
        meanings.of((call.function, argument, call.distinct, &call.result.kind))
    };
    let known: Vec<_> = before.calls.iter().map(|call| meaning(call, &over[0])).collect();
    let mut slots = before.calls.iter().map(retired).collect::<Result<Vec<_>>>()?;
    let (mut positions, mut added) = (Vec::new(), Vec::new());
    for call in std::mem::take(&mut after.calls) {
        let wanted = meaning(&call, &over[1]);
        let slot = known.iter().position(|known| *known == wanted);
        positions.push(slot.unwrap_or(slots.len()));
        match slot {
            Some(slot) => slots[slot] = call,
            None => added.push(slots.push_mut(call).result.name.clone()),
        }
    }
    let (width, uses) =
        (after.keys.len(), after.having.iter_mut().chain(&mut after.values).flat_map(Expr::columns_mut));
    uses.filter(|at| **at >= width).for_each(|at| *at = width + positions[*at - width]);
    after.calls = slots;
    Ok(added)
}

/// Returns a call of the same kind whose argument is NULL, so that it takes no more input.
fn retired(call: &Call) -> Result<Call> {
    let argument = call.argument.as_ref().map(|(_, kind)| Expr::null(&kind.arrow()).map(|null| (null, kind.clone())));
    Ok(Call { argument: argument.transpose()?, ..call.clone() })
}

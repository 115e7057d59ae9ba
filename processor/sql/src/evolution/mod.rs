//! Decides whether a new plan can reuse an old plan's state, and whether it can keep writing to the same topic.

mod changed_meaning;
mod graph;
mod meaning;
mod one_stage;
mod spread;
mod views;

use logmill_types::{Error, ErrorKind, Result};

pub(crate) use self::changed_meaning::changed_meaning;
pub(crate) use self::spread::Spread;
pub(crate) use self::views::{check_readers, follow_on, take_over};
use crate::plan::{Body, Plan};

/// Builds the error that says why a replacement cannot keep the state.
pub(crate) fn misfit(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Conflict, why.to_string())
}

fn misfit_of(operator: &str, why: impl std::fmt::Display) -> Error {
    misfit(format!("the state of the operator \"{operator}\" does not fit: {why}"))
}

impl Plan {
    /// The first operator that keeps state.
    fn stateful(&self) -> Result<Option<String>> {
        match self {
            Self::OneStage(plan) => Ok((!matches!(plan.body, Body::Append { .. })).then(|| plan.title())),
            Self::Graph(graph) => {
                graph.nodes.iter().position(|node| node.op.has_state()).map(|id| graph.title(id)).transpose()
            }
        }
    }

    pub fn keeps_state(&self) -> Result<bool> {
        Ok(self.stateful()?.is_some())
    }

    /// The first operator that `state_ttl` would make wrong.
    pub fn forgets_under_changes(&self) -> Result<Option<String>> {
        let Self::Graph(graph) = self else { return Ok(None) };
        graph.forgets_under_changes().map(|id| graph.title(id)).transpose()
    }

    /// Adapts this plan to read the state of `old`. Returns the names of the aggregates that start empty.
    pub fn adopt_state(&mut self, old: &Self) -> Result<Vec<String>> {
        (self.options_mut().start, self.options_mut().closed_until) = (old.options().start, old.options().closed_until);
        let stateful = [old.stateful()?, self.stateful()?];
        if old.state_ttl().is_some() != self.state_ttl().is_some()
            && let [Some(operator), _] = &stateful
        {
            let reason = "only a job that has had `state_ttl` from its start knows when a key was touched";
            return Err(misfit_of(operator, reason));
        }
        match (old, self, stateful) {
            (Self::OneStage(old), Self::OneStage(new), [Some(_), Some(_)]) => one_stage::adopt(old, new),
            (Self::Graph(old), Self::Graph(new), _) => graph::adopt(old, new),
            (.., [None, None]) => Ok(Vec::new()),
            (.., [None, Some(operator)]) => {
                Err(misfit_of(&operator, "it is new, and has seen none of the earlier records"))
            }
            (.., [Some(operator), None]) => Err(misfit_of(&operator, "the new query has no such operator")),
            (.., [Some(operator), Some(_)]) => Err(misfit_of(&operator, "the new query runs in other stages")),
        }
    }
}

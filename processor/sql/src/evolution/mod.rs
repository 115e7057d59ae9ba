//! Decides whether a new plan can reuse an old plan's state, and whether it can keep writing to the same topic.

mod adopt;
mod changed_meaning;
mod meaning;
mod spread;
mod views;

use logmill_types::{Error, ErrorKind, Result};

pub(crate) use self::changed_meaning::changed_meaning;
pub(crate) use self::spread::Spread;
pub(crate) use self::views::{check_readers, follow_on, take_over};
use crate::plan::Plan;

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
        self.nodes.iter().position(|node| node.op.has_state()).map(|id| self.title(id)).transpose()
    }

    /// The first operator that `state_ttl` would make wrong.
    pub fn wrong_under_ttl(&self) -> Result<Option<String>> {
        self.forgets_under_changes().map(|id| self.title(id)).transpose()
    }

    /// Adapts this plan to read the state of `old`. Returns the names of the aggregates that start empty.
    pub fn adopt_state(&mut self, old: &Self) -> Result<Vec<String>> {
        (self.options.start, self.options.closed_until) = (old.options.start, old.options.closed_until);
        self.text_key.clone_from(&old.text_key);
        match [old.stateful()?, self.stateful()?] {
            [Some(operator), _] if old.state_ttl.is_some() != self.state_ttl.is_some() => Err(misfit_of(
                &operator,
                "only a job that has had `state_ttl` from its start knows when a key was touched",
            )),
            [None, Some(operator)] => Err(misfit_of(&operator, "it is new, and has seen none of the earlier records")),
            _ => adopt::adopt(old, self),
        }
    }
}

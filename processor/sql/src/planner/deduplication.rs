//! Decides which deduplications by the first event time wait for the watermark.
//!
//! One that waits writes each row once and keeps its event time, but writes it later. One that does not wait writes
//! at once, and corrects its rows. So a deduplication waits only if what follows it needs an event time.

use crate::plan::Node;

/// The deduplications of a query, numbered in the order in which the planner meets them.
#[derive(Default)]
pub(super) struct Deduplications {
    /// Those that an earlier attempt has found to have no need to wait.
    at_once: Vec<usize>,
    met: usize,
    /// The number and the node of each one that waits.
    pub nodes: Vec<(usize, usize)>,
}

impl Deduplications {
    pub fn without_waiting(at_once: Vec<usize>) -> Self {
        Self { at_once, ..Self::default() }
    }

    /// Returns the number of the next deduplication, unless it is known not to wait.
    pub fn next_that_waits(&mut self) -> Option<usize> {
        self.met += 1;
        Some(self.met).filter(|number| !self.at_once.contains(number))
    }

    /// Returns those that wait although no later operator does.
    pub fn needless(&self, nodes: &[Node]) -> Vec<usize> {
        let mut is_awaited = vec![false; nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev() {
            let needs_time = is_awaited[id] || node.op.waits_for_watermark();
            node.inputs.iter().for_each(|port| is_awaited[port.node] |= needs_time);
        }
        self.nodes.iter().filter(|(_, node)| !is_awaited[*node]).map(|(number, _)| *number).collect()
    }
}

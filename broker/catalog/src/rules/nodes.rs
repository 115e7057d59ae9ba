//! The catalog's rules for nodes.

use std::sync::Arc;

use logmill_types::limits::MAX_NODES;
use logmill_types::{Error, ErrorKind, NodeId, Result};

use super::{Draft, conflict, replicas};
use crate::nodes::{MAX_NODE_ID, Node, NodeChange, Role};

/// Recovery skips this many versions and ids. Lost nodes may have used some that shards know, and none may be reused.
const RECOVERY_GAP: u64 = 1 << 20;

impl Draft {
    pub(super) fn change_nodes(&mut self, change: NodeChange) -> Result<()> {
        let nodes = &mut self.catalog.nodes;
        match change {
            NodeChange::Found(founders) if nodes.is_empty() => {
                nodes.extend(founders.into_iter().map(|node| (node.id, Arc::new(node))));
            }
            NodeChange::Found(_) => {}
            _ if nodes.is_empty() => return Err(Error::unavailable("the cluster is still being founded")),
            NodeChange::Admit(node) => self.admit(node)?,
            NodeChange::Describe(node) => {
                if let Some(row) = nodes.get_mut(&node.id).filter(|row| row.directory == node.directory) {
                    *row = Arc::new(Node { role: row.role, ..node });
                }
            }
            NodeChange::Announce(abilities) => drop(self.catalog.abilities.insert(abilities.node, Arc::new(abilities))),
            NodeChange::SetRole(id, role) => self.set_role(id, role)?,
            NodeChange::Abandon(lost) => {
                for node in nodes.values_mut().filter(|node| node.role != Role::Removed).map(Arc::make_mut) {
                    // A surviving node that was leaving may hold the only copy of a shard, so it stays.
                    let kept = if node.role == Role::Leaving { Role::Serving } else { node.role };
                    node.role = if lost.contains(&node.id) { Role::Removed } else { kept };
                }
                self.catalog.version.0 += RECOVERY_GAP;
                self.catalog.last_id += RECOVERY_GAP;
                for operation in self.catalog.operations_under_way().cloned().collect::<Vec<_>>() {
                    self.abandon(&operation, conflict("the cluster was recovered".to_owned(), "begin it again"))?;
                }
                let jobs: Vec<_> = self.catalog.jobs.keys().cloned().collect();
                jobs.iter().try_for_each(|job| self.pause_job(job))?;
            }
        }
        let holders: Vec<_> =
            self.catalog.nodes.values().filter(|node| node.role.holds_replicas()).map(|node| &**node).collect();
        if holders.is_empty() {
            return Err(conflict("no node would be left to hold the data".to_owned(), "let another node --join first"));
        }
        self.catalog.replicas.resize(self.shards as usize, Vec::new());
        replicas::rebalance(&mut self.catalog.replicas, &holders);
        Ok(())
    }

    fn admit(&mut self, node: Node) -> Result<()> {
        let (nodes, id) = (&mut self.catalog.nodes, node.id);
        let others = nodes.values().filter(|other| other.id != node.id && other.role != Role::Removed);
        if !(1..=MAX_NODE_ID).contains(&node.id.0) || others.clone().count() >= MAX_NODES {
            return Err(Error::invalid(format!(
                "a cluster has at most {MAX_NODES} nodes, with ids from 1 to {MAX_NODE_ID}"
            )));
        }
        if let Some(other) = others.clone().find(|other| other.address == node.address) {
            let help = format!("give --node-id {0} to replace it, or run `logmill cluster remove-node {0}`", other.id);
            return Err(conflict(format!("{} is the address of node {}", node.address, other.id), help));
        }
        if nodes.get(&node.id).is_none_or(|known| known.directory != node.directory) {
            nodes.insert(node.id, Arc::new(Node { admitted: self.catalog.version, role: Role::Serving, ..node }));
            self.catalog.abilities.remove(&id);
        }
        Ok(())
    }

    fn set_role(&mut self, id: NodeId, role: Role) -> Result<()> {
        let absent = || {
            Error::new(ErrorKind::NotFound, format!("the cluster has no node {id}"))
                .with_help("`logmill cluster status` shows the nodes")
        };
        let node = self.catalog.nodes.get_mut(&id).ok_or_else(absent)?;
        match (node.role, role) {
            (Role::Removed, Role::Leaving | Role::Removed) | (Role::Serving | Role::Maintenance, Role::Removed) => {}
            (Role::Removed, _) => return Err(absent()),
            (Role::Leaving, Role::Serving | Role::Maintenance) => {
                return Err(conflict(format!("node {id} is being removed"), "let that end, and then --join it again"));
            }
            _ => Arc::make_mut(node).role = role,
        }
        Ok(())
    }
}

//! Shares a stateful subplan that appears several times in a query, such as a CTE, so that it is computed once.

use std::collections::HashMap;

use crate::plan::{Calc, Keying, Node, Op, Port, Route};

fn is_random(op: &Op) -> bool {
    let of = |calc: &Calc| calc.filters.iter().chain(calc.values.iter().flatten()).any(|expr| expr.is_random());
    match op {
        Op::Scan(scan) => of(&scan.calc),
        Op::Calc(calc) => of(calc),
        _ => false,
    }
}

/// Maps each node to the first node with the same output, if the node is stateful or follows a stateful node.
fn stand_ins(nodes: &[Node]) -> Vec<usize> {
    let (mut known, mut first_alike, mut is_stateful) = (HashMap::new(), Vec::<usize>::new(), Vec::<bool>::new());
    for (id, node) in nodes.iter().enumerate() {
        let inputs: Vec<_> = node.inputs.iter().map(|port| (first_alike[port.node], port.route)).collect();
        let form = serde_json::to_string(&(&node.op, inputs, node.keying, &node.columns)).ok();
        first_alike.push(form.filter(|_| !is_random(&node.op)).map_or(id, |form| *known.entry(form).or_insert(id)));
        is_stateful.push(node.op.has_state() || node.inputs.iter().any(|port| is_stateful[port.node]));
    }
    (0..nodes.len()).map(|id| if is_stateful[id] { first_alike[id] } else { id }).collect()
}

/// Merges duplicate nodes. A shared node is local to all of its readers, so a shuffle from it starts at an extra node.
pub(super) fn share(mut nodes: Vec<Node>) -> Vec<Node> {
    let (stand_ins, mut readers) = (stand_ins(&nodes), vec![0; nodes.len()]);
    readers[nodes.len() - 1] = 1;
    for (id, node) in nodes.iter_mut().enumerate().rev() {
        for port in node.inputs.iter_mut().take(if readers[id] > 0 { usize::MAX } else { 0 }) {
            port.node = stand_ins[port.node];
            readers[port.node] += 1;
        }
    }
    let (mut kept, mut new_ids) = (Vec::<Node>::new(), vec![0; nodes.len()]);
    for (id, mut node) in nodes.into_iter().enumerate().filter(|(id, _)| readers[*id] > 0) {
        for port in &mut node.inputs {
            let is_shared = readers[port.node] > 1;
            port.node = new_ids[port.node];
            if is_shared && port.route != Route::Local {
                let (inputs, columns) = (vec![Port { route: Route::Local, ..*port }], kept[port.node].columns.clone());
                port.node = kept.len();
                kept.push(Node { op: Op::Union, inputs, keying: Keying::default(), columns, name: None });
            }
        }
        new_ids[id] = kept.len();
        kept.push(node);
    }
    kept
}
